"""Builds the tree of a linear combination from its coefficients and terms."""

from collections.abc import Iterable

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, sum_of


def scaled_term(coefficient: float, term: Node) -> Node:
    """A term that is a number stands for the intercept, and the coefficient takes its place."""
    factor = constant(coefficient)
    return factor if term.is_number else call(op.MUL, factor, term)


def linear_combination(coefficients: Iterable[float], terms: Iterable[Node]) -> Node:
    """Coefficients beyond the last term are not used."""
    return sum_of(map(scaled_term, coefficients, terms))
