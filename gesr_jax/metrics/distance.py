"""The size of a formula, and the edits that turn one formula's tree into another's."""

from gesr_jax.metrics.reading import FormulaLike, Tree, read
from gesr_jax.metrics.simplifying import PRECISION, as_tree, simplified

MAX_CELLS = 4_000_000  # in all the tables of one comparison


def size(formula: FormulaLike, *, preprocessed: bool = False) -> int:
    """The number of operators, variables and constants in the formula's binary tree.

    With `preprocessed`, the number in the tree that `tree_edit_distance` compares.
    """
    return (skeleton(formula) if preprocessed else read(formula)).size


def tree_edit_distance(
    found: FormulaLike, truth: FormulaLike, *, precision: int = PRECISION
) -> int:
    """The fewest insertions, removals and substitutions of nodes between two formulas.

    Both are simplified first, with constants read to `precision` digits, and then every
    constant becomes the same placeholder: `2*x + 1` is at distance 0 from `5 + 3*x`.
    """
    return zhang_shasha(skeleton(found, precision), skeleton(truth, precision))


def normalised_edit_distance(
    found: FormulaLike, truth: FormulaLike, *, precision: int = PRECISION
) -> float:
    """min(1, tree edit distance / nodes in the preprocessed truth): 0 is the truth's form."""
    target = skeleton(truth, precision)
    return min(1.0, zhang_shasha(skeleton(found, precision), target) / target.size)


def skeleton(formula: FormulaLike, precision: int = PRECISION) -> Tree:
    return _abstracted(as_tree(simplified(read(formula), precision)))


def _abstracted(tree: Tree) -> Tree:
    """Forgets the constants before sorting, so that their values cannot decide the order."""
    children = [_abstracted(child) for child in tree.children]
    if tree.label != "^":
        # Largest first is also the order in which Zhang-Shasha does least work.
        children.sort(key=lambda child: (-child.size, child))
    return Tree(tree.label, tuple(children))


class _Postorder:
    def __init__(self, tree: Tree) -> None:
        self.labels: list[str] = []
        self.starts: list[int] = []  # of each node's subtree: its leftmost leaf
        self._visit(tree)
        # A key root is the highest node over its leftmost leaf.
        self.key_roots = sorted({start: node for node, start in enumerate(self.starts)}.values())
        self.rows = sum(root - self.starts[root] + 1 for root in self.key_roots)

    def _visit(self, tree: Tree) -> None:
        start = len(self.labels)
        for child in tree.children:
            self._visit(child)
        self.labels.append(tree.label)
        self.starts.append(start)


def zhang_shasha(first: Tree, second: Tree) -> int:
    """The edit distance of two ordered trees, every edit costing 1."""
    if first == second:
        return 0
    a, b = _Postorder(first), _Postorder(second)
    if a.rows * b.rows > MAX_CELLS:
        raise ValueError(
            f"Comparing these formulas takes {a.rows * b.rows:,} steps, more than the limit of "
            f"{MAX_CELLS:,}. Use smaller or less deeply nested ones."
        )
    subtrees = [[0] * len(b.labels) for _ in a.labels]
    for a_root in a.key_roots:
        for b_root in b.key_roots:
            _compare_forests(a, a_root, b, b_root, subtrees)
    return subtrees[-1][-1]


def _compare_forests(
    a: _Postorder, a_root: int, b: _Postorder, b_root: int, subtrees: list[list[int]]
) -> None:
    """Fills `subtrees` for the pairs of nodes on the leftmost paths under two key roots."""
    a_start, b_start = a.starts[a_root], b.starts[b_root]
    forests = [list(range(b_root - b_start + 2))]  # [i][j]: the first i nodes against the first j
    for i in range(a_start, a_root + 1):
        above, row, a_before = forests[-1], [len(forests)], a.starts[i] - a_start
        for column, j in enumerate(range(b_start, b_root + 1)):
            b_before = b.starts[j] - b_start
            gap = min(above[column + 1], row[column]) + 1
            if a_before or b_before:
                row.append(min(gap, forests[a_before][b_before] + subtrees[i][j]))
            else:
                subtrees[i][j] = min(gap, above[column] + (a.labels[i] != b.labels[j]))
                row.append(subtrees[i][j])
        forests.append(row)
