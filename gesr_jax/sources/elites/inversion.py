"""Turns a formula with one wrong part into the inverses that leave only that part to be found.

This is semantic backpropagation (Pawlak, Wieloch and Krawiec, 2015). If evolution is stuck on
`log(a + b*junk) - cos(c + d)`, then `(exp(y + cos(c + d)) - a)/b` gives the values that the junk
should have, and those may be a short sum.
"""

import math
from collections.abc import Iterator, Sequence

from gesr_jax.algebra.normal_form import GROUP, Base, Product, Sum, add, number, scaled
from gesr_jax.algebra.simplification import to_tree, where_defined
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, frozen
from gesr_jax.sources.elites.reading import is_fitted


def inverses_of(forms: Sequence[Sum], target: Node) -> list[Node]:
    """As `pursuit.inverses` describes them."""
    found: list[Node] = []
    for form in forms:
        with where_defined():
            found += _through_sum(target, form)
    return list(dict.fromkeys(found))


def _through_sum(inverse: Node, total: Sum) -> Iterator[Node]:
    """Given that `inverse` is about `total`. Any one term may be wrong, or all that were fitted."""
    yield inverse
    yield _less(inverse, tuple(term for term in total if term[0] and not is_fitted(term[0])))
    for product, coefficient in (term for term in total if term[0]):
        others = tuple(term for term in total if term[0] != product)
        # An offset is often only there to make up for the wrong part.
        for kept in dict.fromkeys([others, tuple(term for term in others if term[0])]):
            yield from _through_product(_less(inverse, kept), product, coefficient)


def _through_product(inverse: Node, product: Product, coefficient: float) -> Iterator[Node]:
    """Likewise for the factors."""
    yield inverse
    yield _over(inverse, tuple(factor for factor in product if not is_fitted((factor,))))
    for base, exponent in (factor for factor in product if factor[0].arguments):
        yield (rest := _over(inverse, tuple(factor for factor in product if factor[0] != base)))
        rest = rest if coefficient > 0 else call(op.DIV, rest, frozen(-1))
        if exponent != 1:
            rest = call(op.POW, rest, _number(1 / exponent))
        yield from _through_function(rest, base, abs(coefficient) ** (1 / exponent))


def _through_function(inverse: Node, base: Base, scale: float) -> Iterator[Node]:
    """Given that `inverse` is about `scale` times `base`."""
    argument = base.arguments[0]
    if base.token in (GROUP, op.ABS.token):
        yield from _through_sum(inverse, scaled(argument, scale))
    elif base.token == op.EXP.token:
        yield from _through_sum(call(op.LOG, inverse), add(argument, number(math.log(scale))))
    elif base.token == op.LOG.token:
        yield from _through_sum(call(op.EXP, call(op.MUL, inverse, _number(1 / scale))), argument)


def _less(inverse: Node, terms: Sum) -> Node:
    return call(op.SUB, inverse, to_tree(terms)) if terms else inverse


def _over(inverse: Node, factors: Product) -> Node:
    return call(op.DIV, inverse, to_tree(((factors, 1.0),))) if factors else inverse


def _number(value: float) -> Node:
    return frozen(value) if value % 0.5 == 0 else constant(value)
