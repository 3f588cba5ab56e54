"""Products of powers of the target, the columns and some functions of them."""

import itertools
from collections.abc import Iterator

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, values, variable
from gesr_jax.problem.knowledge.substitutions import nearest_exponents
from gesr_jax.problem.problem import Problem

MOST_DEGREE = 7  # above it, the monomials of a few columns are dependent to the last digit
FUNCTION_SIZE, PAIR_SIZE = 1.5, 2.5  # where a column has size 1
NEARLY_WHOLE = 0.15  # how far the sums in a law may have biased a factor's exponent
WIDEST = 1e5  # a function's largest value over its median, beyond which one row is all of it


class Monomials:
    """A monomial is a row of exponents. Axes: T monomials, A bases, N rows.

    The first base is the target to a `power`, over a monomial with the exponents `common`, which
    keeps the degrees low. The others are `trees`, of which the first are the columns.
    """

    def __init__(
        self, table: Problem, operators: frozenset[int], power: int, rounding: float
    ) -> None:
        self.rounding = rounding  # the relative error of their values
        self.rows = table.rows
        columns = list(map(variable, table.searched_columns))
        sizes = dict.fromkeys(columns, 1.0)
        for function, size in _functions(columns):
            magnitudes = np.abs(values(function, table.columns))
            if function.token in operators and magnitudes.max() < WIDEST * np.median(magnitudes):
                sizes[function] = size
        self.power, self.trees, self._column_count = power, list(sizes), len(columns)
        self._sizes = np.array([0, *sizes.values()])  # [A]
        bases = np.array([table.y**power, *(values(tree, table.columns) for tree in self.trees)])
        self.common = np.zeros(len(self.trees), int)  # [A - 1]
        self.common[: self._column_count] = _whole_exponents(
            bases[0], bases[1 : self._column_count + 1]
        )
        bases[0] /= (bases[1:] ** self.common[:, None]).prod(axis=0)
        self.scales = np.sqrt(np.mean(bases**2, axis=1))  # [A], so that no product overflows
        self._logarithms = np.log(np.abs(bases) / self.scales[:, None] + 1e-300)
        self._is_negative = (bases < 0).astype(np.float32)

    def values(self, exponents: np.ndarray) -> np.ndarray:
        """[T, N], of the bases over their `scales`."""
        used = exponents.any(axis=0)
        products = np.exp(exponents[:, used] @ self._logarithms[used])
        if self._is_negative[used].any():
            products *= 1 - 2 * ((exponents[:, used] @ self._is_negative[used]).astype(np.int8) & 1)
        return products

    def sizes_of(self, exponents: np.ndarray) -> np.ndarray:
        return np.abs(exponents) @ self._sizes

    def lowest(self, count: int) -> np.ndarray:
        """Those of lowest degree in the columns alone."""
        columns = range(1, self._column_count + 1)
        by_degree = (
            np.bincount(np.array(factors, int), minlength=len(self._sizes))
            for degree in range(MOST_DEGREE + 1)
            for factors in itertools.combinations_with_replacement(columns, degree)
        )
        return np.array(list(itertools.islice(by_degree, count)), np.int8)

    def factors(self) -> np.ndarray:
        """1, each base but the target, and the inverse of each column."""
        singles = np.eye(len(self._sizes), dtype=np.int8)
        return np.vstack([0 * singles[0], singles[1:], -singles[1 : self._column_count + 1]])


def divisors(exponents: np.ndarray) -> np.ndarray:
    """These monomials without one of their bases, and with one power less of it."""
    places, bases = np.nonzero(exponents)
    without, lower = exponents[places], exponents[places]
    entries = np.arange(len(places)), bases
    without[entries] = 0
    lower[entries] -= np.sign(lower[entries])
    return np.vstack([without, lower])


def with_and_without_target(exponents: np.ndarray) -> np.ndarray:
    """Each distinct monomial of the other bases, alone and times the target."""
    both = np.vstack([exponents, exponents])
    both[:, 0] = np.repeat([0, 1], len(exponents))
    return both[np.sort(np.unique(keys(both), return_index=True)[1])]


def keys(exponents: np.ndarray) -> np.ndarray:
    """A number for each monomial, such that a product's is the sum of its factors'."""
    return exponents @ np.random.default_rng(0).integers(2**55, size=exponents.shape[1])


def _whole_exponents(target: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """Those of the nearest product of powers; 0 where a column does not seem to be a factor."""
    exponents = nearest_exponents(target, columns)
    is_factor = (np.abs(exponents - exponents.round()) < NEARLY_WHOLE) & columns.all(axis=1)
    return np.where(is_factor & (np.abs(exponents) < 2 * MOST_DEGREE), exponents.round(), 0)


def _functions(columns: list[Node]) -> Iterator[tuple[Node, float]]:
    for operator, column in itertools.product((op.SIN, op.COS, op.EXP, op.LOG, op.SQRT), columns):
        yield call(operator, column), FUNCTION_SIZE
    for pair in itertools.combinations(columns, 2):
        for operator, inner in itertools.product((op.SIN, op.COS), (op.ADD, op.SUB, op.MUL)):
            yield call(operator, call(inner, *pair)), PAIR_SIZE
        squares = (call(op.SQUARE, column) for column in pair)
        yield call(op.SQRT, call(op.ADD, *squares)), PAIR_SIZE
