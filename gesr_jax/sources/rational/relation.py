"""Finds a few monomials that add up to 0 on every row, by sparse Bayesian learning.

On positive columns, monomials are nearly parallel, so a greedy choice takes the wrong ones. Here
every monomial has a prior variance, and is judged after the covariance of all the others has been
whitened away. That magnifies the last digits of the data, in which only the true ones agree
(Wipf and Nagarajan, "Iterative reweighted l1 and l2 methods for finding sparse solutions", 2010).

The relation is y Q - P = 0. One more row holds the total of Q, which must be 1. That rules out the
relations that hold whatever y is, such as sin(x)**2 + cos(x)**2 = 1. So the right-hand side, here
called the goal, is 1 in that row and 0 in all others.
"""

from typing import NamedTuple

import numpy as np

from gesr_jax.sources.rational.monomials import Monomials, divisors, keys, with_and_without_target

MOST_SHARED_DEGREE = 2
JITTER = 1e-13  # of a covariance's mean diagonal, so that its Cholesky factor exists
# Each of these is a share of the table's digits, so that it suits 6 of them as well as 15.
SOLVED = 0.2  # to which the likeliest monomials must reach the whitened goal
SLACK = 0.2  # that may be lost as monomials that only fit rounding are dropped
LEAST_GAP = 0.3  # that must be lost without any one term of a law


class LearningSettings(NamedTuple):
    iterations: int = 10
    first: int = 400  # monomials of the columns to start with, each also times the target
    extra: int = 400  # monomials that are held beside those
    parents: int = 10  # the likeliest, whose neighbours are screened in each iteration
    plain_parents: int = 12  # those of lowest degree, likewise
    probes: int = 8  # random directions, from which a neighbour's whitened length is estimated
    newcomers: int = 300  # of the neighbours
    price: float = 0.25  # of a unit of size, in the logarithm of a variance
    least_variance: float = 0.3  # times the mean, so that a monomial can come back
    speed: float = 1.5  # the exponent of a variance's update
    most_terms: int = 24


class Relation(NamedTuple):
    exponents: np.ndarray  # [T, A]
    coefficients: np.ndarray  # [T], of the monomials' `values`


def sparse_relation(
    monomials: Monomials, settings: LearningSettings, rng: np.random.Generator
) -> Relation | None:
    """One that holds the target, and is exact."""
    learner = _Learner(monomials, settings)
    for iteration in range(settings.iterations):
        learner.update()
        if (likeliest := learner.solving()) is not None:
            relation = _smallest_relation(likeliest, monomials)
            if relation and len(relation.coefficients) <= settings.most_terms:
                return _in_lowest_terms(relation, monomials)
        if 0 < iteration < settings.iterations - 1:
            learner.grow(rng)
    return None


def _in_lowest_terms(relation: Relation, monomials: Monomials) -> Relation:
    """If P and Q share a factor, what is left without it is among the divisors of their terms."""
    exponents = relation.exponents
    for _ in range(MOST_SHARED_DEGREE):
        exponents = with_and_without_target(np.vstack([exponents, divisors(exponents)]))
    smallest = np.argsort(monomials.sizes_of(exponents), kind="stable")[: 2 * monomials.rows // 3]
    lower = _smallest_relation(exponents[smallest], monomials)
    return lower if lower and len(lower.coefficients) < len(relation.coefficients) else relation


def _smallest_relation(exponents: np.ndarray, monomials: Monomials) -> Relation | None:
    """These may hold it many times, each with another factor, so the largest are dropped first."""
    exponents = exponents[np.argsort(monomials.sizes_of(exponents), kind="stable")]
    table = _extended(exponents, monomials)
    table *= _row_scales(table)
    kept, goal = list(range(len(table))), np.eye(table.shape[1])[-1]
    if (closest := _distance(goal, table)) > monomials.rounding:
        return None
    tolerance, gap = max(closest, 1e-17) / monomials.rounding**SLACK, np.inf
    for place in reversed(range(len(table))):
        others = [other for other in kept if other != place]
        if (distance := _distance(goal, table[others])) < tolerance:
            kept = others
        else:
            gap = min(gap, distance)
    # A Padé approximant can be as close as a law, but each of its terms adds only a digit or two.
    if gap * monomials.rounding**LEAST_GAP < _distance(goal, table[kept]):
        return None
    lengths = np.linalg.norm(table[kept], axis=1)
    coefficients = np.linalg.lstsq(table[kept].T / lengths, goal, rcond=0)[0] / lengths
    return Relation(exponents[kept], coefficients)


class _Learner:
    """Axes: T monomials, the likeliest first; N rows, and that of the total of Q."""

    def __init__(self, monomials: Monomials, settings: LearningSettings) -> None:
        self._monomials, self._settings = monomials, settings
        lowest, self._factors = monomials.lowest(settings.first), monomials.factors()
        self._plain = lowest[: settings.plain_parents]
        self._exponents = with_and_without_target(lowest)
        self._most = len(self._exponents) + settings.extra
        self._values = _extended(self._exponents, monomials)
        scales = _row_scales(self._values)
        self._whitening, self._whitened = np.diag(scales), self._values * scales
        self._variances = 1 / _squares(self._whitened)
        self._whiten()
        self._variances = 1 / _squares(self._whitened)

    def update(self) -> None:
        """Raises the variances of the monomials that point to the goal, and lowers the others."""
        self._whiten()
        settings, squares = self._settings, _squares(self._whitened)
        cosines = np.abs(self._whitened @ self._goal()) / np.sqrt(squares)
        shares = self._variances * squares * cosines**settings.speed
        shares *= np.exp(-settings.price * self._monomials.sizes_of(self._exponents))
        shares += settings.least_variance * shares.mean()
        self._variances = shares / shares.sum() * len(self._whitening) / squares
        self._keep(np.argsort(-shares))

    def solving(self) -> np.ndarray | None:
        """The likeliest monomials, if they reach the goal."""
        count = len(self._whitening) // 2
        distance = _distance(self._goal(), self._whitened[:count])
        return self._exponents[:count] if distance < self._monomials.rounding**SOLVED else None

    def grow(self, rng: np.random.Generator) -> None:
        """Takes in the best products of a likely monomial, or a divisor of one, and one base."""
        monomials, settings, goal = self._monomials, self._settings, self._goal()
        likeliest, factors = self._exponents[: settings.parents], self._factors
        parents = with_and_without_target(np.vstack([likeliest, divisors(likeliest), self._plain]))
        directions = np.vstack([goal, rng.standard_normal((settings.probes, len(goal)))])
        probes = directions @ self._whitening
        # The extra row is linear in the others, so each product is screened without being formed.
        weights = monomials.values(parents)[:, None] * probes[:, :-1]
        weights += _denominators(parents, monomials)[:, None] * probes[:, -1:]
        products = np.concatenate(weights) @ monomials.values(factors).T
        squares = np.square(products, out=products).reshape(len(parents), len(probes), -1)
        gains = len(goal) * squares[:, 0] / squares[:, 1:].mean(axis=1)
        sizes = np.add.outer(monomials.sizes_of(parents), monomials.sizes_of(factors))
        order = np.argsort(sizes - gains, axis=None)[: 6 * settings.newcomers]  # most are repeats
        new_keys = np.add.outer(keys(parents), keys(factors)).ravel()[order]
        firsts = np.sort(np.unique(new_keys, return_index=True)[1])
        is_new = ~np.isin(new_keys[firsts], keys(self._exponents))
        parent, factor = np.divmod(order[firsts[is_new][: settings.newcomers]], len(factors))
        self._add(parents[parent] + factors[factor])

    def _add(self, exponents: np.ndarray) -> None:
        values = _extended(exponents, self._monomials)
        whitened, rows = values @ self._whitening.T, len(self._whitening)
        squares = _squares(whitened)
        shares = np.abs(whitened @ self._goal()) * np.sqrt(rows / squares) * rows / self._most
        is_finite = np.isfinite(shares)
        self._keep(slice(self._most - len(exponents)))
        self._exponents = np.vstack([self._exponents, exponents[is_finite]])
        self._values = np.vstack([self._values, values[is_finite]])
        self._whitened = np.vstack([self._whitened, whitened[is_finite]])
        self._variances = np.append(self._variances, (shares / squares)[is_finite])

    def _keep(self, places: np.ndarray | slice) -> None:
        self._exponents, self._values = self._exponents[places], self._values[places]
        self._whitened, self._variances = self._whitened[places], self._variances[places]

    def _whiten(self) -> None:
        """Goes on from the last whitening, since the covariance itself is singular in float64."""
        scaled = self._whitened * np.sqrt(self._variances)[:, None]
        rounding = self._monomials.rounding**2 / 10 * (self._variances @ self._values**2)
        covariance = scaled.T @ scaled + self._whitening * rounding @ self._whitening.T
        covariance += JITTER * covariance.diagonal().mean() * np.eye(len(covariance))
        step = np.linalg.inv(np.linalg.cholesky(covariance))
        self._whitening, self._whitened = step @ self._whitening, self._whitened @ step.T

    def _goal(self) -> np.ndarray:
        """The whitened right-hand side, of length 1."""
        return self._whitening[:, -1] / np.linalg.norm(self._whitening[:, -1])


def _extended(exponents: np.ndarray, monomials: Monomials) -> np.ndarray:
    """[T, N + 1]: their values, and what each adds to the total of Q."""
    return np.c_[monomials.values(exponents), _denominators(exponents, monomials).sum(axis=1)]


def _denominators(exponents: np.ndarray, monomials: Monomials) -> np.ndarray:
    """[T, N]: what each adds to Q."""
    return exponents[:, :1] * monomials.values(exponents * (np.arange(exponents.shape[1]) > 0))


def _row_scales(table: np.ndarray) -> np.ndarray:
    """So that no row of a `table` [T, N] is large for being beside a pole."""
    return (1 / _squares(table) @ table**2 + 1e-300) ** -0.5


def _distance(vector: np.ndarray, spanning: np.ndarray) -> float:
    return abs(np.asarray(np.linalg.qr(np.c_[spanning.T, vector], "r")).item(-1))


def _squares(vectors: np.ndarray) -> np.ndarray:
    return np.einsum("tn,tn->t", vectors, vectors)
