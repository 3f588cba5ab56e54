"""Orthogonal matching pursuit with backward steps, under a Cauchy loss.

Squared errors would spend every term on the few rows beside a pole.
"""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from gesr_jax.sources.pursuit.dictionaries import Dictionary

NODE_PRICE = 0.05  # in log loss; the smallest term must gain a little more than chance would
TYPICAL = 0.7  # the quantile of the errors that is the scale of the loss
MOST_STEPS, PATIENCE = 16, 3
FACTORS = 800  # the smallest terms, which may also multiply one that is already in the sum
SHARED = 0.6  # of such a term's size counts again
ROUNDING = 1e-11  # of the target's typical size
REDUNDANT = 1e-11  # of a term's square, left beside the terms already chosen

Term = tuple[int, ...]  # a product of places in the dictionary; () is the constant


class SparseSum(NamedTuple):
    score: float  # the log loss, plus the price of the nodes
    terms: list[Term]
    coefficients: np.ndarray  # of the terms in the table's units
    is_exact: bool


@np.errstate(all="ignore")
def sparse_sum(
    target: np.ndarray, dictionary: Dictionary, first: Iterable[Term] = (), multiplies: bool = True
) -> SparseSum:
    """A constant and a few terms that describe `target` [N]. It starts from the terms `first`."""
    pursuit, sums = _Pursuit(target, dictionary, [(), *first]), list[SparseSum]()
    while True:
        sums.append(latest := pursuit.pruned())
        best = min(range(len(sums)), key=lambda place: sums[place].score)
        if latest.is_exact:
            return latest
        if len(sums) > min(MOST_STEPS, best + PATIENCE) or not pursuit.extend(multiplies):
            return sums[best]


class _Pursuit:
    def __init__(self, target: np.ndarray, dictionary: Dictionary, terms: list[Term]) -> None:
        self._target, self._dictionary, self._terms = target, dictionary, terms
        self._tried: set[frozenset[Term]] = set()
        self._least_scale = max(ROUNDING * float(np.median(np.abs(target))), 1e-300)
        self._errors = target - np.median(target)
        self._reweigh()

    def pruned(self) -> SparseSum:
        """Refits, and drops the terms that no longer pay, but for a new one that may yet."""
        self._solve()
        self._reweigh()
        while True:
            coefficients, rises = self._solve()
            loss = np.sum((self._errors * self._weights) ** 2)
            floor = np.sum((self._least_scale * self._weights) ** 2)
            sizes = np.array(list(map(self._size, self._terms)))
            changes = np.log1p(rises / max(loss, floor)) - NODE_PRICE * sizes
            changes[[0] if loss < floor else [0, -1]] = 0
            if not changes.min() < 0:
                break
            del self._terms[int(changes.argmin())]
        scale, units = self._scale(), [self._dictionary.units[[*t]].prod() for t in self._terms]
        score = 2 * np.mean(np.log(scale + self._errors**2 / scale)) + NODE_PRICE * sizes.sum()
        slack = 100 * (self._least_scale + ROUNDING * np.abs(self._target))
        is_exact = bool((np.abs(self._errors) < slack).all())
        return SparseSum(float(score), self._terms.copy(), coefficients / units, is_exact)

    def extend(self, multiplies: bool) -> bool:
        """Adds the term that promises most, unless all those sums have been tried."""
        held = self._terms if multiplies else [()]
        for _, term in sorted(pair for old in held for pair in self._multiples(old)):
            if (terms := frozenset([*self._terms, term])) not in self._tried:
                self._tried.add(terms)
                self._terms.append(term)
                return True
        return False

    def _multiples(self, term: Term) -> Iterator[tuple[float, Term]]:
        """The two best products of this term and another, each with its score."""
        others = self._dictionary.subset(slice(FACTORS if term else None))
        errors, held = self._errors * self._weights, self._values(term) * self._weights
        products = others.values @ (np.column_stack([errors, self._basis]) * held[:, None])
        whole = others.squares @ held**2
        rest = whole - np.einsum("tk,tk->t", products[:, 1:], products[:, 1:])
        gains = np.where(rest > REDUNDANT * whole, products[:, 0] ** 2 / rest, 0)
        scores = np.log(np.maximum(1 - gains / (errors @ errors), 1e-13))
        scores += NODE_PRICE * (others.sizes + SHARED * self._size(term))
        for place in np.argpartition(scores, min(2, len(scores) - 1))[:2].tolist():
            if gains[place] > 0:
                yield float(scores[place]), tuple(sorted((*term, place)))

    def _solve(self) -> tuple[np.ndarray, np.ndarray]:
        """The coefficients, and the rise in loss that each term's removal would cause."""
        table = np.array(list(map(self._values, self._terms)))
        norms = np.linalg.norm(table * self._weights, axis=1)
        self._basis, r_factor = np.linalg.qr((table * self._weights).T / norms)
        inverse = np.linalg.pinv(r_factor, rcond=1e-13)
        solved = inverse @ (self._target * self._weights @ self._basis)
        self._errors = self._target - solved / norms @ table
        return solved / norms, solved**2 / np.sum(inverse**2, axis=1)

    def _reweigh(self) -> None:
        self._weights = 1 / np.hypot(self._errors, self._scale())

    def _scale(self) -> float:
        typical = np.sort(np.abs(self._errors))[int(TYPICAL * len(self._errors))]
        return max(float(typical), self._least_scale)

    def _values(self, term: Term) -> np.ndarray:
        return np.asarray(self._dictionary.values[[*term]].prod(axis=0))

    def _size(self, term: Term) -> int:
        return int(np.sum(self._dictionary.sizes[[*term]] + 1)) + 2
