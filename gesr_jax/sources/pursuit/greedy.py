"""Orthogonal matching pursuit with backward steps, under a Cauchy loss.

Squared errors would spend every term on the few rows beside a pole.
"""

import functools
import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gesr_jax.sources.pursuit.dictionaries import Dictionary

NODE_PRICE = 0.05  # in log loss; the smallest term must gain a little more than chance would
TYPICAL = 0.7  # the quantile of the errors that is the scale of the loss
COLUMN_SIZE = 4  # that of a term that is one column, or its inverse
PARALLEL = 1e-7  # radians
REPEATED_SHARE = 0.6  # of the size of a term in the sum, which counts again in a multiple of it
ROUNDING = 1e-11  # of the target's typical size
REDUNDANT = 1e-11  # of a term's square, left beside the terms already chosen

Term = tuple[int, ...]  # a product of places in the dictionary; () is the constant


class Tuning(NamedTuple):
    steps: int = 16
    patience: int = 3  # steps without a better sum
    terms: int | None = None  # the first of the dictionary, from which it chooses; None for all
    factors: int = 800  # the first terms, which may also multiply one that is in the sum
    splits: bool = False  # whether they may also replace a factor, and any term multiply a column
    price: float = NODE_PRICE
    entry_price: float = NODE_PRICE  # in choosing the next term


class Response(NamedTuple):
    """Axes: N rows, F constants on which the values depend."""

    values: np.ndarray  # [N]
    jacobian: np.ndarray | None = None  # [F, N]; a step in those constants is fitted with the sum
    rounding: np.ndarray | float = 0.0  # [N], where it may exceed that of the values themselves
    deviations: np.ndarray | float = 1.0  # [N], to which the errors are proportional


class SparseSum(NamedTuple):
    score: float  # the log loss, plus the price of the nodes
    terms: list[Term]
    coefficients: np.ndarray  # of the terms in the table's units
    is_exact: bool
    loss_increases: np.ndarray  # if each term were removed
    step: np.ndarray  # [F], of Gauss-Newton in the target's constants


@np.errstate(all="ignore")
def sparse_sum(
    target: Response, dictionary: Dictionary, tuning: Tuning, first: Iterable[Term] = ()
) -> SparseSum:
    """A constant and a few terms that describe `target`. It starts from the terms `first`."""
    pursuit, sums = _Pursuit(target, dictionary, tuning, [(), *first]), list[SparseSum]()
    while True:
        sums.append(latest := pursuit.pruned())
        best = min(range(len(sums)), key=lambda place: sums[place].score)
        if latest.is_exact:
            return latest
        if len(sums) > min(tuning.steps, best + tuning.patience) or not pursuit.extend():
            return sums[best]


class _Pursuit:
    def __init__(
        self, target: Response, dictionary: Dictionary, tuning: Tuning, terms: list[Term]
    ) -> None:
        self._target, self._dictionary, self._terms = target.values, dictionary, terms
        self._tuning, self._rounding, self._deviations = tuning, target.rounding, target.deviations
        self._jacobian = [] if target.jacobian is None else list(target.jacobian)
        self._values = functools.cache(lambda term: dictionary.values[[*term]].prod(axis=0))
        self._tried: set[frozenset[Term]] = set()
        self._least_scale = max(ROUNDING * median(np.abs(self._target)), 1e-300)
        self._errors = self._target - median(self._target)
        self._reweight()

    def pruned(self) -> SparseSum:
        """Refits, and drops the terms that no longer pay, but for a new one that may yet."""
        self._solve()
        self._reweight()
        while True:
            solved, loss_increases = self._solve()
            loss_increases = loss_increases[: len(self._terms)]
            loss = ((self._errors * self._weights) ** 2).sum()
            floor = (((self._least_scale + self._rounding) * self._weights) ** 2).sum()
            sizes = np.array(list(map(self._size, self._terms)))
            changes = np.log1p(loss_increases / max(loss, floor)) - self._tuning.price * sizes
            changes[[0] if loss < floor else [0, -1]] = 0
            if not changes.min() < 0:
                break
            del self._terms[int(changes.argmin())]
        scale, units = self._scale(), [self._dictionary.units[[*t]].prod() for t in self._terms]
        score = 2 * np.log(scale + self._errors**2 / scale).mean()
        score += self._tuning.price * sizes.sum()
        slack = 100 * (self._least_scale + self._rounding + ROUNDING * np.abs(self._target))
        is_exact = bool((np.abs(self._errors) < slack).all())
        coefficients, step = solved[: len(units)] / units, -solved[len(units) :]
        terms = self._terms.copy()
        return SparseSum(float(score), terms, coefficients, is_exact, loss_increases, step)

    def extend(self) -> bool:
        """Adds the term that promises most, unless all those sums have been tried."""
        multiplicands = dict.fromkeys(self._terms if self._tuning.factors else [()])
        if self._tuning.splits:
            shorter = [t[:i] + t[i + 1 :] for t in multiplicands for i in range(len(t))]
            multiplicands |= dict.fromkeys(shorter)
        may_pair = self._tuning.splits and not self._jacobian
        if may_pair and (half := self._half_of_pair(list(multiplicands))):
            self._terms.append(half)
            self._solve()
        multiples = itertools.starmap(self._multiples, self._by_factors(multiplicands))
        for _, term in sorted(itertools.chain(*multiples)):
            if (terms := frozenset([*self._terms, term])) not in self._tried:
                self._tried.add(terms)
                self._terms.append(term)
                return True
        return False

    def _half_of_pair(self, multiplicands: list[Term]) -> Term | None:
        """One of two terms that would make the sum exact, though neither may promise much alone.

        They are parallel once the sum and its errors are projected out, so they sort together.
        """
        errors = self._errors * self._weights
        probes = np.random.default_rng(0).standard_normal((len(errors), 3))
        axes = np.linalg.qr(np.column_stack([self._basis, errors, probes]))[0][:, -4:]
        axes, groups = axes.T * self._weights, self._by_factors(multiplicands)
        blocks = (_inner_products(self._table(terms), axes, others) for others, terms in groups)
        along, unit, *across = np.hstack(list(itertools.chain(*blocks)))
        order = np.argsort(keys := across[0] / unit)
        differences = np.abs(np.diff(np.array([along, *across])[:, order] / unit[order]))
        misfits = np.nan_to_num(
            (differences[1] + differences[2] + 1e-12) / differences[0], nan=np.inf
        )
        if not misfits.min(initial=np.inf) < PARALLEL:
            return None
        products = ((*t, p) for others, ts in groups for t in ts for p in range(len(others.sizes)))
        alike = np.isclose(keys, keys[order[misfits.argmin()]], PARALLEL, 0)
        smallest: Term = min(itertools.compress(products, alike), key=self._size)
        return tuple(sorted(smallest))

    def _by_factors(self, terms: Iterable[Term]) -> list[tuple[Dictionary, list[Term]]]:
        """The terms that each part of the dictionary may multiply, so that it is read once."""
        tuning, by_count = self._tuning, dict[int | None, list[Term]]()
        for term in terms:
            takes_any = not term or (tuning.splits and self._size(term) <= COLUMN_SIZE)
            by_count.setdefault(tuning.terms if takes_any else tuning.factors, []).append(term)
        return [(self._dictionary.subset(slice(n)), alike) for n, alike in by_count.items()]

    def _multiples(self, others: Dictionary, terms: list[Term]) -> Iterator[tuple[float, Term]]:
        """The two best products of each term and one of the `others`, each with its score."""
        errors, weighted = self._errors * self._weights, self._table(terms) * self._weights
        products = _inner_products(weighted, np.vstack([errors, self._basis.T]), others)
        full_squares = np.array([others.squares @ row for row in weighted**2])
        left_squares = full_squares - np.einsum("hkt,hkt->ht", products[:, 1:], products[:, 1:])
        is_independent = left_squares > REDUNDANT * full_squares
        gains = np.where(is_independent, products[:, 0] ** 2 / left_squares, 0)
        scores = np.log(np.maximum(1 - gains / (errors @ errors), 1e-13))
        for term, gain, score in zip(terms, gains, scores, strict=True):
            score += self._tuning.entry_price * (others.sizes + REPEATED_SHARE * self._size(term))
            for place in np.argpartition(score, min(2, len(score) - 1))[:2].tolist():
                if gain[place] > 0:
                    yield float(score[place]), tuple(sorted((*term, place)))

    def _solve(self) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, and the rise in loss that each term's removal would cause."""
        table = np.array([*map(self._values, self._terms), *self._jacobian])
        weighted = table * self._weights
        norms = np.sqrt((weighted * weighted).sum(axis=1)) + 1e-300
        self._basis, r_factor = np.linalg.qr(weighted.T / norms)
        # Its columns have length 1, so no singular value is below 0.6 of the determinant.
        is_regular = len(table) <= len(r_factor) and abs(r_factor.diagonal().prod()) > 1e-11
        inverse = np.linalg.inv(r_factor) if is_regular else np.linalg.pinv(r_factor, rcond=1e-13)
        solved = inverse @ (self._target * self._weights @ self._basis)
        self._errors = self._target - solved / norms @ table
        return solved / norms, solved**2 / (inverse**2).sum(axis=1)

    def _reweight(self) -> None:
        self._weights = 1 / np.hypot(self._errors, self._scale() + self._rounding)

    def _scale(self) -> np.ndarray | float:
        typical = np.sort(np.abs(self._errors) / self._deviations)[int(TYPICAL * len(self._errors))]
        return np.maximum(float(typical) * self._deviations, self._least_scale)

    def _table(self, terms: list[Term]) -> np.ndarray:
        return np.array(list(map(self._values, terms)))

    def _size(self, term: Term) -> int:
        return sum(self._dictionary.sizes.item(place) + 1 for place in term) + 2


def median(values: np.ndarray) -> float:
    """NumPy's takes several times as long on so few rows."""
    ordered, middle = np.sort(values), len(values) // 2
    return float(ordered[middle] + ordered[~middle]) / 2


def _inner_products(factors: np.ndarray, vectors: np.ndarray, others: Dictionary) -> np.ndarray:
    """[H, K, T]: of `vectors` [K, N] with each of `factors` [H, N] times each of the `others`."""
    products = np.concatenate(factors[:, None] * vectors) @ others.values.T
    return products.reshape(len(factors), len(vectors), -1)
