"""A task is a random formula with a table drawn from it, as a search would see the table."""

import random
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gesr_jax.algebra.normal_form import Algebra
from gesr_jax.algebra.simplification import to_tree
from gesr_jax.editors.architecture import Architecture
from gesr_jax.editors.symbols import COLUMNS
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, thawed, variable
from gesr_jax.training.formulas import Laws, random_tree
from gesr_jax.training.long_laws import CorpusLaws, NestedLaws
from gesr_jax.training.recipe import DataSettings
from gesr_jax.training.skeletons import is_benchmark

FEWEST_ROWS, SHORTEST = 16, 4
# A function whose argument ranges more widely than this is noise, or a step, on a few dozen rows.
WIDEST_ARGUMENT = {"sin": 25, "cos": 25, "tan": 3, "exp": 14, "expneg": 14, "tanh": 20, "erf": 12}
MOST_ATTEMPTS = 2000  # in a row, before the settings are blamed


class Task(NamedTuple):
    law: Node  # without an outer scale and offset, which every candidate gets for free
    columns: np.ndarray  # [D, N] float64, of which some may be idle
    target: np.ndarray  # [N]
    weights: np.ndarray  # [N]


class Tasks(Iterator[Task]):
    """An endless, seeded stream. No law in it has the skeleton of a benchmark formula."""

    def __init__(self, rng: random.Random, settings: DataSettings, model: Architecture) -> None:
        self.rng, self.numbers = rng, np.random.default_rng(rng.getrandbits(64))
        self.settings, self.model = settings, model
        self.operators = [op.BY_NAME[name] for name in settings.operators]
        shares = {NestedLaws: settings.nested, CorpusLaws: settings.corpus}
        self._laws = Laws(rng, self.operators)
        self._long_laws = {kind(rng, self.operators): s for kind, s in shares.items() if s}

    def __next__(self) -> Task:
        is_law = self.rng.random() < self.settings.natural
        laws = self._laws
        if self._long_laws:
            laws = laws.pick(self._long_laws | {laws: 1 - sum(self._long_laws.values())})
        is_nested = is_law and isinstance(laws, NestedLaws)
        for _ in range(MOST_ATTEMPTS):
            tree = laws.draw() if is_law else self.random_tree(self.rng.randint(1, COLUMNS))
            if (law := self._law(tree)) and (task := self._task(law, is_nested)):
                return task
        raise ValueError("data.operators and model.length allow too few formulas to train on.")

    def random_tree(self, columns: int) -> Node:
        size = 3 + int((self.model.length - 2) * self.rng.random() ** 1.5)
        return random_tree(self.rng, self.operators, size, columns)

    def _law(self, tree: Node) -> Node | None:
        """None if the formula is not fit to train on."""
        if not SHORTEST <= tree.size <= self.model.length + 4:
            return None
        try:
            law = as_written(tree)
            is_usable = SHORTEST <= law.size <= self.model.length and not is_benchmark(law)
            return law if is_usable else None
        except (ArithmeticError, ValueError):
            return None  # a constant part of it is undefined

    def _task(self, law: Node, is_nested: bool) -> Task | None:
        law, count = self._among_idle_columns(law)
        most = self.model.rows
        rows = most if self.rng.random() < 0.7 else self.rng.randint(FEWEST_ROWS, most)
        drawn = (self._rows_in_domain(law, count, rows, is_nested) for _ in range(3))
        if (table := next(filter(None, drawn), None)) is None:
            return None
        columns, target = table
        sizes = np.abs(target)
        low, high = np.sort(sizes)[[rows // 10, -1 - rows // 10]]
        is_relative = self.rng.random() < (0.67 if high > 50 * low else 0.33)
        errors = sizes + low + 1e-30 if is_relative else np.full(rows, target.std())
        if self.rng.random() < self.settings.noisy:
            noise = 10 ** self.rng.uniform(-3, -1) * self.numbers.standard_normal(rows)
            target = target + noise * errors
        return Task(law, columns, target / sizes.max(), (errors.min() / errors) ** 2)

    def _among_idle_columns(self, tree: Node) -> tuple[Node, int]:
        used = tree.columns()
        idle = int(1 + self.rng.expovariate(0.6)) if self.rng.random() < self.settings.idle else 0
        count = min(len(used) + idle, COLUMNS)
        places = self.rng.sample(range(count), len(used))
        return tree.map_columns(lambda column: variable(places[used.index(column)])), count

    def _rows_in_domain(
        self, tree: Node, count: int, rows: int, is_nested: bool
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """None unless the formula is defined on enough rows, and so few rows can show it."""
        # A sum under a root or a logarithm is often negative, so more rows are drawn for it.
        odds = [36, 40, 6, 18] if is_nested else [48, 16, 12, 24]
        drawn = 8 * rows if is_nested else 3 * rows // 2
        style = self.rng.choices(["positive", "signed", "decades", "mixed"], odds)[0]
        is_shared = self.rng.random() < 0.4
        ranges = [self._range(style)] * count if is_shared else map(self._range, [style] * count)
        low, high, is_log = np.array(list(ranges)).T[..., None]
        columns = low + (high - low) * self.numbers.random((count, drawn))
        columns = np.where(is_log > 0, 10 ** (columns * is_log), columns)
        with np.errstate(all="ignore"):
            target = _checked_values(tree, columns)
        kept = np.flatnonzero(np.abs(target) < 1e20)[:rows]
        if len(kept) < rows:
            return None
        sizes = np.sort(np.abs(target[kept]))
        is_varied = target[kept].std() > 3e-3 * sizes[-1] > 1e-20
        if not (is_varied and sizes[-1] < 1e5 * sizes[rows // 2]):
            return None
        return columns[:, kept], target[kept]

    def _range(self, style: str) -> tuple[float, float, bool]:
        """The ends of a column, and whether they are logarithms."""
        rng = self.rng
        if style == "mixed":
            style = rng.choices(["positive", "from zero", "signed", "decades"], [5, 2, 2, 1])[0]
        if style == "decades":
            low = rng.uniform(-2.5, 1)
            return low, low + rng.uniform(1, 2.5), True
        high = rng.lognormvariate(1.2, 0.7)
        if rng.random() < 0.1:
            high *= 10 ** rng.uniform(-1, 2)
        if style == "positive":
            return high / (1.3 + rng.expovariate(0.3)), high, False
        return (0.01 if style == "from zero" else -0.6) * high, 0.6 * high, False


def as_written(tree: Node) -> Node:
    """In few nodes, taking variables to be positive, and without an outer scale and offset."""
    algebra = Algebra(lambda base: base.token >= op.FIRST_VARIABLE, expand=False)
    with np.errstate(all="ignore"):
        return thawed(_without_linear_scaling(to_tree(algebra.read(tree))))


def _checked_values(tree: Node, columns: np.ndarray) -> np.ndarray:
    """The formula's values, or NaN throughout if some function's argument is too wide."""

    def visit(node: Node) -> np.ndarray:
        if node.is_number:
            return np.full(columns.shape[1], node.value)
        if not node.children:
            return columns[node.column]
        operator, arguments = op.BY_TOKEN[node.token], list(map(visit, node.children))
        widest = WIDEST_ARGUMENT.get(operator.name)
        if widest and np.mean(np.abs(arguments[0]) > widest) > 0.05:
            return arguments[0] * np.nan
        return operator.apply(np, *arguments)

    return visit(tree)


def _without_linear_scaling(tree: Node) -> Node:
    while tree.token in (op.ADD.token, op.SUB.token, op.MUL.token):
        varying = [child for child in tree.children if not child.is_number]
        if len(varying) != 1:
            break
        tree = varying[0]
    return _without_factor(tree)


def _without_factor(tree: Node) -> Node:
    """Products are written with their coefficient first."""
    if tree.token not in (op.MUL.token, op.DIV.token):
        return tree
    first, second = tree.children
    if tree.token == op.MUL.token and first.is_number:
        return second
    return Node(tree.token, (_without_factor(first), second))
