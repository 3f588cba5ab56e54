"""The terms from which a sparse sum is chosen, with their values on the rows."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, frozen, quotient, variable
from gesr_jax.problem.knowledge.substitutions import monomial
from gesr_jax.sources.enumeration.small_formulas import (
    NUMBERS,
    SmallFormulas,
    first_of_each,
    random_projection,
)

MOST_DEGREE = 6
PLAIN_COST = 3  # that of one function of one column
_REDUCIBLE = [o.token for o in (op.MUL, op.DIV, op.SQUARE, op.SQRT, op.EXP, op.EXPNEG)]


class Dictionary(NamedTuple):
    """Axes: T terms, N rows. The smallest come first, and none is a multiple of another."""

    values: np.ndarray  # [T, N], over their `units`
    squares: np.ndarray  # [T, N], of those
    units: np.ndarray  # [T]
    sizes: np.ndarray  # [T]
    labels: np.ndarray  # [T], for `Dictionaries.tree`

    def subset(self, places: slice | np.ndarray) -> "Dictionary":
        return Dictionary._make(part[places] for part in self)


class Dictionaries:
    """Those of one table. A label counts the small formulas, the monomials, then the logarithms."""

    @np.errstate(all="ignore")
    def __init__(
        self, columns: np.ndarray, searched: list[int], operators: frozenset[int], most: int
    ) -> None:
        self._searched = searched
        self._formulas = formulas = SmallFormulas(columns[searched], operators, 8 * most)
        signs = (1, -1) if op.DIV.token in operators else (1,)
        every = monomial_exponents(len(searched), signs)
        powers = np.array(list(itertools.islice(every, most // 4)))
        self._powers, first_monomial = powers, len(formulas.costs)
        self._first_logarithm = first_monomial + len(powers)

        singles = _single_terms(formulas)[:most]
        every_power = columns[searched, None] ** np.arange(-MOST_DEGREE, MOST_DEGREE + 1)[:, None]
        products = every_power[np.arange(len(searched)), powers + MOST_DEGREE].prod(axis=1)
        sizes = (np.minimum(abs(powers), 3) + (powers != 0)).sum(axis=1) - 1
        self.summands = _dictionary(
            np.vstack([products, formulas.values[singles]]),
            np.append(sizes, formulas.costs[singles]),
            np.append(first_monomial + np.arange(len(powers)), singles),
        )
        is_plain = (self.summands.labels >= first_monomial) | (self.summands.sizes <= PLAIN_COST)
        self.plain = self.summands.subset(is_plain)
        # Squares of sums give one polynomial many forms, most of them long.
        with_squares = np.setdiff1d(singles, _single_terms(formulas, squared_sums=False))
        others = np.flatnonzero(~is_plain & ~np.isin(self.summands.labels, with_squares))
        self._plain_first = np.append(np.flatnonzero(is_plain), others)

        factors = np.flatnonzero(~np.isin(formulas.nodes[:, 0], _REDUCIBLE))[len(NUMBERS) : most]
        exponents = self.plain.subset(slice(most // 8 * (op.EXP.token in operators)))
        self.logarithms = _dictionary(
            np.vstack(
                [np.log(abs(formulas.values[factors])), exponents.values * exponents.units[:, None]]
            ),
            np.append(formulas.costs[factors], exponents.sizes + 2),
            np.append(self._first_logarithm + factors, exponents.labels),
        )

    @functools.cached_property
    def plain_first(self) -> Dictionary:
        return self.summands.subset(self._plain_first)

    @property
    def column_logarithms(self) -> list[tuple[int]]:
        """As terms of a sum over `logarithms`."""
        return [(place,) for place in np.flatnonzero(self.logarithms.sizes == 1).tolist()]

    def tree(self, label: int) -> Node:
        """A logarithm is written without the `abs` that its argument may need."""
        if label >= self._first_logarithm:
            return call(op.LOG, self.tree(label - self._first_logarithm))
        if (place := label - len(self._formulas.costs)) >= 0:
            tree = monomial(None, dict(enumerate(self._powers[place].tolist())))
        else:
            tree = self._formulas.tree(label)
        return tree.map_columns(lambda column: variable(self._searched[column]))

    def product(self, places: tuple[int, ...], dictionary: Dictionary) -> Node:
        return quotient([self.tree(dictionary.labels[p]) for p in places] or [frozen(1)], [])

    def is_logarithm(self, label: int) -> bool:
        return label >= self._first_logarithm


def _dictionary(values: np.ndarray, sizes: np.ndarray, labels: np.ndarray) -> Dictionary:
    units = np.maximum(values.max(axis=1), -values.min(axis=1))
    keys = np.abs(values @ random_projection(values.shape[1]) / units)
    usable = np.flatnonzero(np.isfinite(keys))
    usable = usable[np.argsort(sizes[usable], kind="stable")]
    kept = usable[first_of_each(keys[usable])]
    scaled = values[kept]
    scaled /= units[kept, None]
    return Dictionary(scaled, scaled**2, units[kept], sizes[kept], labels[kept])


def _single_terms(formulas: SmallFormulas, squared_sums: bool = True) -> np.ndarray:
    """The places of those that are neither a number nor a sum, even when multiplied out."""
    tokens, left, right = formulas.nodes.T
    is_single = np.arange(len(tokens)) >= len(NUMBERS)
    for cost in range(2, formulas.costs.max() + 1):
        is_quotient = (is_single[left] | (left == 0)) & (right >= len(NUMBERS))
        is_single &= (formulas.costs != cost) | np.select(
            [tokens == op.MUL.token, tokens == op.DIV.token, tokens == op.SQUARE.token],
            [is_single[left] & is_single[right], is_quotient, is_single[left] | squared_sums],
            ~np.isin(tokens, (op.ADD.token, op.SUB.token)),
        )
    return np.flatnonzero(is_single)


def monomial_exponents(count: int, signs: tuple[int, ...]) -> Iterator[list[int]]:
    """Of the monomials in so many columns, by rising degree."""
    for degree in range(1, MOST_DEGREE + 1):
        for factors in itertools.combinations_with_replacement(range(count), degree):
            used = sorted(set(factors))
            for chosen in itertools.product(signs, repeat=len(used)):
                sign = dict(zip(used, chosen, strict=True))
                yield [sign.get(column, 0) * factors.count(column) for column in range(count)]
