"""Trees as SymPy expressions. They are built node by node, so names stay mere text."""

from collections.abc import Sequence
from typing import Any

from gesr_jax.language import operators as op
from gesr_jax.language.exact import exact_form
from gesr_jax.language.tree import Node


def to_sympy(tree: Node, names: Sequence[str]) -> Any:
    import sympy

    def convert(node: Node) -> Any:
        if node.children:
            return op.BY_TOKEN[node.token].symbolic(sympy, *map(convert, node.children))
        if not node.is_number:
            return sympy.Symbol(names[node.column])
        exact = exact_form(node.value) if node.token == op.FROZEN else None
        if exact is None:
            return sympy.Float(node.value)
        numerator = -exact.numerator if node.value < 0 else exact.numerator
        return sympy.Rational(numerator, exact.denominator) * sympy.pi**exact.pi_power

    return convert(tree)
