"""A smooth function of the state that takes up whatever pattern a formula leaves in the errors.

It is a kernel regression in the integral form. Each region of the state space is visited many
times, so it gives the search far cleaner derivatives than smoothing along time can.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy.spatial.distance import cdist

from gesr_jax.dynamics.table import TrajectoryTable
from gesr_jax.dynamics.weak_form import WeakFormEvidence
from gesr_jax.language.tree import values
from gesr_jax.selection.refit import Fitted

CENTRES, SPREAD_ROWS = 100, 384
WIDTHS = (0.45, 1.2)  # of the kernel, as shares of the typical distance from the mean state
SIZES = 10.0 ** np.arange(-5, 0.6, 0.25)  # under the prior, as shares of the derivative's deviation


class Pattern(NamedTuple):
    log_odds: float  # nats by which it beats no pattern at all
    width: float
    weights: np.ndarray  # [M]: of the kernels
    factor: np.ndarray  # [M, K]: their covariance is factor @ factor.T
    errors: np.ndarray  # what it leaves, whitened


class Surrogates:
    def __init__(self, table: TrajectoryTable) -> None:
        self._table, columns = table, table.columns
        self._centre = columns.mean(axis=1, keepdims=True)
        self._unit = np.where(np.ptp(columns, axis=1) > 0, columns.std(axis=1), np.inf)[:, None]
        self._unit *= len(columns) ** 0.5
        self.spread_rows = _farthest_points(self._scaled(columns), SPREAD_ROWS)
        count = min(CENTRES, max(columns.shape[1] // 4, 2))
        self._centres = self._scaled(columns[:, self.spread_rows[:count]])
        self._kernels = functools.cache(self._of_width)
        self._features = functools.lru_cache(len(WIDTHS))(self._whitened_kernels)

    def pattern(self, fitted: Fitted, evidence: WeakFormEvidence) -> Pattern:
        errors = -evidence.rows.errors(values(fitted.tree, evidence.rows.columns))
        noise, patterns = evidence.noise(fitted), []
        variances = (SIZES[:, None] * (evidence.problem.y.std() or 1)) ** 2
        for width in WIDTHS:
            features, powers, vectors = self._features(evidence, width)
            projections = vectors.T @ (features.T @ errors)
            ratios = variances * powers[None] / noise
            shares = variances / noise / (1 + ratios)
            log_odds = (shares @ projections**2 / noise - np.log1p(ratios).sum(axis=1)) / 2
            best = int(np.argmax(log_odds))
            weights = vectors @ (shares[best] * projections)
            factor = vectors * np.sqrt(noise * shares[[best]])
            remaining = errors - features @ weights
            patterns.append(Pattern(log_odds[best], width, weights, factor, remaining))
        return max(patterns, key=lambda pattern: pattern.log_odds)

    def values(self, pattern: Pattern) -> np.ndarray:
        return pattern.weights @ self._kernels(pattern.width)[0]

    def gradient(self, pattern: Pattern) -> np.ndarray:
        """[C, N]."""
        points = self._scaled(self._table.columns)
        weighted = pattern.weights[:, None] * self._kernels(pattern.width)[0]
        towards = self._centres.T @ weighted - points.T * weighted.sum(axis=0, keepdims=True)
        return towards / pattern.width**2 / self._unit

    def standard_errors(self, pattern: Pattern, rows: np.ndarray) -> np.ndarray:
        """The standard error of its value on those rows."""
        return np.linalg.norm(pattern.factor.T @ self._kernels(pattern.width)[0][:, rows], axis=0)

    def _scaled(self, columns: np.ndarray) -> np.ndarray:
        return ((columns - self._centre) / self._unit).T

    def _whitened_kernels(self, evidence: WeakFormEvidence, width: float) -> tuple[np.ndarray, ...]:
        """The whitened kernels [R, M], and their eigenvectors with the power of each."""
        (kernels, mixing), offsets = self._kernels(width), evidence.offsets / self._unit
        along = np.sum(self._scaled(self._table.columns).T * offsets, axis=0, keepdims=True)
        moved = kernels * (1 + (self._centres @ offsets - along) / width**2)
        features = evidence.whitened(evidence.stencils.integral @ moved.T)
        powers, vectors = np.linalg.eigh(mixing.T @ (features.T @ features) @ mixing)
        return features, np.maximum(powers, 1e-13 * powers[-1]), mixing @ vectors

    def _of_width(self, width: float) -> tuple[np.ndarray, np.ndarray]:
        """The kernels [M, N], and the combinations of them that are independent under the prior."""

        def kernels(points: np.ndarray) -> np.ndarray:
            return np.exp(cdist(self._centres, points, "sqeuclidean") / (-2 * width**2))

        powers, vectors = np.linalg.eigh(kernels(self._centres))
        kept = powers > 1e-9 * powers[-1]
        mixing = vectors[:, kept] / powers[None, kept] ** 0.5
        return kernels(self._scaled(self._table.columns)), mixing


def _farthest_points(points: np.ndarray, count: int) -> np.ndarray:
    """Each is the farthest from those before, so a brief transient counts like a long rest."""
    chosen, distances = [0], np.full(len(points), np.inf)
    while len(chosen) < min(count, len(points)):
        distances = np.minimum(distances, cdist(points[chosen[-1:]], points, "sqeuclidean")[0])
        distances[chosen[-1]] = -1
        chosen.append(int(np.argmax(distances)))
    return np.array(chosen)
