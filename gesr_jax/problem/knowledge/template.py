"""A formula with holes, such as f(x0) * g(x1, x2) + b * x3."""

import math
from collections import Counter
from collections.abc import Callable, Collection, Sequence
from typing import NamedTuple

from gesr_jax.language import operators as op
from gesr_jax.language.parsing import HOLE, parse_template
from gesr_jax.language.tree import Node, call, constant, sum_of


class Template(NamedTuple):
    """It is static under `jit`."""

    tree: Node  # a hole has the columns that it may use as its children
    names: tuple[str, ...]  # of the holes and constants, from the left
    width: int  # further columns stand for constants that differ by group

    def holes(self) -> list[Node]:
        return [node for node in self.tree.walk() if node.token == HOLE]

    def parts(self, tree: Node) -> list[Node] | None:
        """What stands for each name; None unless the formula has this form."""
        found: list[Node] = []

        def match(form: Node, node: Node) -> bool:
            if form.token in (HOLE, op.CONSTANT):
                found.append(node)
                used = {column for column in node.columns() if column < self.width}
                is_constant = node.is_number or (bool(node.columns()) and not used)
                return is_constant or (form.token == HOLE and used <= set(form.columns()))
            is_same = (form.token, form.value) == (node.token, node.value)
            return is_same and all(map(match, form.children, node.children))

        return found if match(self.tree, tree) else None

    def changed(self, tree: Node, change: Callable[[Node], Node]) -> Node:
        """With `change` applied to what is in each hole."""

        def visit(form: Node, node: Node) -> Node:
            if form.token == HOLE:
                return change(node)
            if not form.children:
                return node
            return node._replace(children=tuple(map(visit, form.children, node.children)))

        return visit(self.tree, tree) if self.parts(tree) is not None else tree

    def with_exact_numbers(self, tree: Node) -> Node:
        """Evolution holds the template's own numbers, such as pi or 0.1, only as float32."""

        def visit(form: Node, node: Node) -> Node:
            if form.token != node.token or not (form.children or form.token == op.FROZEN):
                return node
            if form.children:
                return node._replace(children=tuple(map(visit, form.children, node.children)))
            return form if math.isclose(form.value, node.value, rel_tol=1e-6) else node

        return visit(self.tree, tree)

    def filled(self, fill: Callable[[Node], Node]) -> Node:
        def visit(form: Node) -> Node:
            if form.token in (HOLE, op.CONSTANT):
                return fill(form) if form.children else constant(1)
            return form.map_children(visit)

        return visit(self.tree)

    def starters(self) -> list[Node]:
        """With each hole a constant, and with each linear in its columns."""

        def linear(hole: Node) -> Node:
            terms = (call(op.MUL, constant(0.3), column) for column in hole.children)
            return sum_of([constant(1), *terms])

        return [self.filled(lambda _: constant(1)), self.filled(linear)]


def check_template(
    text: str, names: Sequence[str], max_size: int, operators: Collection[int] = ()
) -> Template:
    tree, labels = parse_template(text, names, operators)
    template = Template(tree, tuple(labels), len(names))
    if not template.holes():
        raise ValueError(
            f"The template {text!r} has no unknown function such as f({names[0]}). "
            f"gesr_jax.fit fits the constants of a whole formula."
        )
    name, uses = Counter(labels).most_common(1)[0]
    if uses > 1:
        raise ValueError(f"{name!r} stands {uses} times in the template; each name may stand once.")
    if (size := template.starters()[0].size) > max_size:
        raise ValueError(f"The template has {size} nodes, more than max_size={max_size}.")
    return template
