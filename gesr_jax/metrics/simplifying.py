"""Takes a metric's tree to its canonical form, and back to a tree in SymPy's shape."""

import contextlib
from collections.abc import Iterator
from fractions import Fraction

import numpy as np

from gesr_jax.algebra.arithmetic import as_float, as_fraction
from gesr_jax.algebra.canonical import ExactAlgebra, TooMuchWork
from gesr_jax.algebra.normal_form import GROUP, NAMED, Base, Sum, Term, number, scaled, single
from gesr_jax.language import operators as op
from gesr_jax.metrics import reading
from gesr_jax.metrics.reading import NUMBER, Tree

PRECISION = 15
MAX_EXPANDED_NODES = 256
UNDEFINED = single(Base(NAMED, name="undefined"))


def simplified(tree: Tree, precision: int = PRECISION, drops_small: bool = True) -> Sum:
    """The formula multiplied out or, if that is too large, with its products left standing."""
    if not (isinstance(precision, int | np.integer) and 1 <= precision <= PRECISION):
        raise ValueError(f"precision must be a whole number from 1 to 15, got {precision!r}.")

    def form(multiplies_out: bool) -> Sum:
        algebra = ExactAlgebra(int(precision), drops_small, multiplies_out)
        return algebra.finished(_read(tree, algebra))

    with np.errstate(all="ignore"), contextlib.suppress(ArithmeticError):
        # Start again past the limit, since where the work ran out depends on the order of writing.
        with contextlib.suppress(TooMuchWork):
            if as_tree(expanded := form(multiplies_out=True)).size <= MAX_EXPANDED_NODES:
                return expanded
        return form(multiplies_out=False)
    return UNDEFINED


def _read(tree: Tree, algebra: ExactAlgebra) -> Sum:
    if tree.label == NUMBER:
        return algebra.finished(number(as_fraction(tree.value)))
    if tree.label in ("+", "-"):
        return algebra.sum(_terms(tree, algebra))
    arguments = [_read(child, algebra) for child in tree.children]
    if operator := op.BY_NAME.get(tree.label):
        return algebra.apply(operator, *arguments)
    return single(Base(NAMED, tuple(map(algebra.finished, arguments)), tree.label), Fraction(1))


def _terms(tree: Tree, algebra: ExactAlgebra) -> Iterator[Term]:
    pending = [(tree, 1)]
    while pending:
        node, sign = pending.pop()
        if node.label in ("+", "-"):
            left, right = node.children
            pending += [(left, sign), (right, sign if node.label == "+" else -sign)]
        else:
            yield from scaled(algebra.finished(_read(node, algebra)), sign)


def as_tree(form: Sum) -> Tree:
    """With sums and products of any length, powers and functions."""
    terms = []
    for product, coefficient in form:
        parts = [_power_tree(base, exponent) for base, exponent in product]
        if coefficient != 1 or not parts:
            parts.append(reading.number(as_float(coefficient)))
        terms.append(_joined("*", parts))
    return _joined("+", terms) if terms else reading.number(0)


def _joined(label: str, parts: list[Tree]) -> Tree:
    return parts[0] if len(parts) == 1 else Tree(label, tuple(parts))


def _power_tree(base: Base, exponent: Fraction) -> Tree:
    arguments = tuple(map(as_tree, base.arguments))
    if base.token == GROUP:
        tree = arguments[0]
    else:
        tree = Tree(base.name or op.BY_TOKEN[base.token].name, arguments)
    return tree if exponent == 1 else Tree("^", (tree, reading.number(as_float(exponent))))
