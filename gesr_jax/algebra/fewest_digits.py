"""Finds the way to write an exact law that takes the fewest nodes and digits.

The fewest nodes alone favour `3.7096774/((b + 1.6129032)/a + 2.7419355)`. Its author wrote
`2.3*a/(1.7*a + 0.62*b + 1)`, and the round numbers show that.
"""

import functools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from gesr_jax.algebra.normal_form import (
    GROUP,
    Algebra,
    Base,
    Product,
    Sum,
    add,
    collected,
    number,
    scaled,
)
from gesr_jax.algebra.published import as_published
from gesr_jax.algebra.simplification import (
    positivity_on,
    to_tree,
    to_unfactored_tree,
    where_defined,
)
from gesr_jax.language import operators as op
from gesr_jax.language.exact import exact_numbers
from gesr_jax.language.tree import Node, constant, frozen

# In nodes. An exact number has a cost of its own, in nats.
DIGIT_COST, COMPOUND_FRACTION_COST, NODES_A_NAT = 1.0, 4.5, 0.5
SPARE_DIGITS = 2  # a number is round only if it has so many fewer than the fit resolves
STEP_COST = 0.6  # so that 0.25*u**2 does not become (0.5*u)**2
MOST_EXPANDED = 10


def with_fewest_digits(tree: Node, columns: np.ndarray, tolerance: float) -> Node:
    """By a best-first search over equal forms. Its numbers are only good to `tolerance`."""
    best, is_positive = tree, positivity_on(columns)
    with where_defined():
        forms = _EqualForms(Algebra(is_positive, expand=False), tolerance)
        bracketed = forms.algebra.read(tree)
        # Multiplying out and factoring anew gives other brackets.
        expanded = Algebra(is_positive, expand=True).read(tree)
        cost, found = forms.cheapest([bracketed, expanded, forms.algebra.read(to_tree(expanded))])
        for published in (*as_published(tree, columns), *as_published(found, columns)):
            if (other := forms.cost_of(published, ()) + STEP_COST) < cost:
                cost, found = other, published
        if cost <= forms.cost_of(tree, bracketed):
            # A free 1 in a bracket would leave its scale undetermined.
            best = found.map_free(lambda value: (frozen if abs(value) == 1 else constant)(value))
    return best


class _EqualForms:
    def __init__(self, algebra: Algebra, tolerance: float) -> None:
        self.algebra, self._tolerance = algebra, tolerance
        self._most_digits = max(round(-math.log10(tolerance)) - SPARE_DIGITS, 1)
        self._roundest = functools.cache(self._find_roundest)

    def cheapest(self, starts: list[Sum]) -> tuple[float, Node]:
        costs, steps = dict[Sum, tuple[float, Node]](), dict[Sum, int]()

        def reach(forms: Iterable[Sum], count: int) -> None:
            for form in (form for form in map(self._rounded, forms) if form not in costs):
                trees = (to_tree(form, pull_scale=False), to_unfactored_tree(form))
                costs[form] = min((self.cost_of(t, form) + STEP_COST * count, t) for t in trees)
                steps[form] = count

        reach(starts, 0)
        for _ in range(MOST_EXPANDED):
            if form := min(steps, key=costs.__getitem__, default=None):
                reach(self._neighbours(form), steps.pop(form) + 1)
        return min(costs.values(), key=lambda entry: entry[0])

    def cost_of(self, tree: Node, form: Sum) -> float:
        cost = tree.size + COMPOUND_FRACTION_COST * _compound_fractions(form)
        for node in tree.walk():
            for place, child in enumerate(node.children):
                is_plain_power = (node.token, place) == (op.POW.token, 1) and child.value % 0.5 == 0
                if child.is_number and abs(child.value) != 1 and not is_plain_power:
                    cost += self._roundest(abs(child.value))[0]
        return cost

    def _find_roundest(self, size: float) -> tuple[float, float]:
        """The cost of the cheapest number that passes for it, and that number."""
        decimals = (
            (DIGIT_COST * digits, float(f"{size:.{digits}g}"))
            for digits in range(1, self._most_digits + 1)
        )
        exact = ((NODES_A_NAT * each.cost, value) for value, each in exact_numbers().items())
        close = (o for o in (*decimals, *exact) if abs(o[1] - size) <= self._tolerance * size)
        return min(close, default=(DIGIT_COST * (self._most_digits + 1), size))

    def _rounded(self, total: Sum) -> Sum:
        """So that a coefficient of 1 is left out, and equal ones can share a bracket."""

        def base(old: Base) -> Base:
            return Base(old.token, tuple(map(self._rounded, old.arguments)))

        return collected(
            (collected((base(b), e) for b, e in p), math.copysign(self._roundest(abs(c))[1], c))
            for p, c in total
        )

    def _neighbours(self, total: Sum) -> Iterator[Sum]:
        """The equal sums that have one term written in another way."""
        for term in total:
            (product, coefficient), others = term, tuple(t for t in total if t is not term)
            yield from (add(others, new) for new in _with_scale_under_root(product, coefficient))
            for base, exponent in product:
                rest = tuple(factor for factor in product if factor[0] != base)
                for factor in self._equal_factors(base, exponent, abs(coefficient)):
                    yield add(others, self.algebra.times(((rest, coefficient),), factor))

    def _equal_factors(self, base: Base, exponent: float, scale: float) -> Iterator[Sum]:
        """Some of them take in the term's `scale`."""

        def with_arguments(*arguments: Sum, times: float = 1.0) -> Sum:
            return ((((Base(base.token, arguments), exponent),), times),)

        for place, argument in enumerate(base.arguments):
            for new in self._neighbours(argument):
                yield with_arguments(*base.arguments[:place], new, *base.arguments[place + 1 :])
        if base.token == op.EXP.token and scale != 1:
            (argument,) = base.arguments
            yield with_arguments(add(argument, number(math.log(scale))), times=1 / scale)
        if base.token == GROUP:
            (argument,) = base.arguments
            for unit in {scale ** (-1 / exponent), *(abs(c) for _, c in argument)} - {1}:
                yield with_arguments(scaled(argument, 1 / unit), times=unit**exponent)
            if divisor := _common_denominator(argument):
                terms = add(*(self.algebra.term(p + divisor, c) for p, c in argument))
                numerator = self.algebra.power(terms, exponent)
                yield self.algebra.times(
                    numerator, self.algebra.power(((divisor, 1.0),), -exponent)
                )


def _with_scale_under_root(product: Product, coefficient: float) -> Iterator[Sum]:
    """1.414*sqrt(g)*sqrt(h) as sqrt(2*g*h)."""
    roots = tuple(factor for factor in product if factor[1] % 1 == 0.5)
    if roots and abs(coefficient) != 1:
        half = 0.5 if any(exponent > 0 for _, exponent in roots) else -0.5
        inside = tuple((base, exponent / half) for base, exponent in roots)
        root = Base(GROUP, (((inside, abs(coefficient) ** (1 / half)),),)), half
        rest = [factor for factor in product if factor not in roots]
        yield ((collected([*rest, root]), math.copysign(1, coefficient)),)


def _common_denominator(total: Sum) -> Product:
    below = sorted((-e, base) for product, _ in total for base, e in product if e < 0)
    return collected({base: exponent for exponent, base in below}.items())


def _compound_fractions(total: Sum, is_below: bool = False) -> int:
    """The sums in a denominator that hold fractions. One like 1 - (v/c)**2 is usual."""
    count = int(is_below and len(total) > 1 and bool(_common_denominator(total)))
    match total:
        case [((), _), (ratio, _)] if not any(base.arguments for base, _ in ratio):
            count &= all(exponent < 0 for _, exponent in ratio)
    for base, exponent in (factor for product, _ in total for factor in product):
        is_divisor = base.token == GROUP and is_below != (exponent < 0)
        count += sum(_compound_fractions(argument, is_divisor) for argument in base.arguments)
    return count
