"""Judges a right-hand side in the integral form, weighted by the covariance of its errors.

Over each step, the change in a state equals the integral of its right-hand side. Noise enters
both sides, and neighbouring steps share samples, so the errors have a banded covariance. With
that divided out they are independent, and description length means what it does for a table.

A formula is evaluated on the smoothed states, and carried along its tangent towards the samples.
Smoothing alone would blunt sharp turns, and the samples alone would bias every curved term. The
tangent stops short by the noise that a pilot formula's errors reveal, or else a term that is 0 all
along the trajectory could earn its place by cancelling that noise.
"""

import dataclasses
import math
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky_banded
from scipy.linalg.lapack import dtbtrs

from gesr_jax.dynamics.stencils import Stencils
from gesr_jax.dynamics.table import LEAST_NOISE, Table
from gesr_jax.language.tree import Node, values
from gesr_jax.problem.problem import Problem
from gesr_jax.results.criterion import Criterion
from gesr_jax.results.refit import Fitted, Rows
from gesr_jax.results.uncertainty import Uncertainty

LEAST_CHI_SQUARE = (
    0.5  # a row; the noise is only estimated, but fitting closer than this earns little
)
LEAST_EVIDENCE, NUDGE = 50, 1e-3
MOST_LINES = 8  # pieces; the errors of more lines average out
DRIFTS = 10.0 ** -np.arange(0, 11, 0.75)  # of the most that the errors allow


@dataclasses.dataclass(frozen=True)
class Pilot:
    """A right-hand side that is near enough to tell how noise passes through the true one."""

    level: np.ndarray  # [N]: its values
    slopes: np.ndarray  # [C, N]: in each column
    is_final: bool = False  # whether its errors are all that no formula will explain


class WeakCriterion(Criterion):
    """Judges what is to be added to `known`. The `problem` holds the smoothed table."""

    def __init__(self, problem: Problem, table: Table, state: int, known: Node, pilot: Pilot):
        super().__init__(problem)
        self.stencils = stencils = table.stencils_for(state)
        measured, effects = table.measured(state), _effects(table, state, pilot)
        left = stencils.difference @ table.samples(state)
        left = left if measured is None else stencils.integral @ measured
        errors = left - stencils.integral @ (pilot.level + np.sum(pilot.slopes * table.offsets, 0))

        # Besides the samples' noise, the state may drift: by chance, or by what the pilot lacks.
        spans = stencils.integral @ (1 / table.pieces.whole.weights)
        spans = np.abs(spans) + 1e-9 * np.abs(spans).mean()
        band = _covariance(effects)
        band[0] += (stencils.doubt @ pilot.level) ** 2
        if measured is not None:
            band[0] += (LEAST_NOISE * (np.abs(measured).max() or 1)) ** 2 / 10
        drifts = [0, *(np.mean(errors**2 / spans) * DRIFTS)]
        trials = [_factor(band, drift * spans) for drift in drifts]
        surprises = [_surprise(own, errors) for own in trials]
        best = int(np.argmin(surprises))
        self.drift_evidence = surprises[0] - surprises[best]  # nats
        self._drift, self._factor, self._scale = drifts[best], trials[best], 1.0

        self._shared, self._relief = _shared_errors(table, pilot, stencils, self._factor)
        self.offsets = table.offsets.copy()
        pulls = _solved(self._factor, _solved(self._factor, errors), "T")
        for column, source, operator in table.sources:
            if source in effects:
                noise = operator @ (table.deviations(source) * (effects[source].T @ pulls))
                self.offsets[column] -= noise
                left = left - stencils.integral @ (pilot.slopes[column] * noise)
        columns = np.tile(problem.columns, 2)
        columns[: len(self.offsets), problem.rows :] += NUDGE * self.offsets
        target = self.whitened(left) - self._blended(values(known, columns))
        level = self.whitened(stencils.integral.sum(axis=1))
        self.mean = float(level @ target / (level @ level))
        self._scale = math.sqrt(max(np.sum((target - self.mean * level) ** 2), len(target)))
        ones = np.ones(columns.shape[1])
        self.rows = Rows(columns, target / self._scale, ones, blend=self._blended)
        self.floor, self._expected_loss = 1e-30, LEAST_CHI_SQUARE * len(target) / self._scale**2
        # Errors that follow one another are a pattern, which more terms could chase for ever.
        memory = _memory(self.whitened(errors), self._expected_loss) if pilot.is_final else 1
        self._evidence = max(len(target) / memory**2, min(len(target), LEAST_EVIDENCE))

    @property
    def evidence(self) -> float:
        return self._evidence

    def noise(self, fitted: Fitted) -> float:
        return max(fitted.loss, self._expected_loss) / self.evidence

    def whitened(self, errors: np.ndarray) -> np.ndarray:
        apart = _solved(self._factor, errors) / self._scale
        return apart - self._shared @ (self._relief @ apart) if self._shared.size else apart

    def drift(self, errors: np.ndarray) -> np.ndarray:
        """[N]: the likeliest addition to the derivative, for whitened `errors`."""
        rates = self._drift * self._scale * _solved(self._factor, errors, "T")
        return np.interp(np.arange(self.problem.rows), self.stencils.places, rates)

    def widened(self, spread: Uncertainty, scatter: float) -> Uncertainty:
        """For errors that are not independent, and a derivative that has that `scatter`."""
        factor = spread.factor * math.sqrt(self.problem.rows / self.evidence)
        return dataclasses.replace(spread, factor=factor, noise=scatter)

    def _blended(self, doubled: np.ndarray) -> np.ndarray:
        smooth, nudged = np.split(doubled, 2, axis=-1)
        return self.whitened(self.stencils.integral @ (smooth + (nudged - smooth) / NUDGE).T).T


def _effects(table: Table, state: int, pilot: Pilot) -> dict[int, Any]:
    """By state, [R, N]: on the errors, of one deviation of noise in each of its samples."""
    stencils = table.stencils_for(state)
    effects = {state: stencils.difference}
    for column, source, operator in table.sources:
        if pilot.slopes[column].any():
            through = stencils.integral @ sparse.diags_array(pilot.slopes[column]) @ operator
            effects[source] = effects[source] - through if source in effects else -through
    return {s: own @ sparse.diags_array(table.deviations(s)) for s, own in effects.items()}


def _covariance(effects: dict[int, Any]) -> np.ndarray:
    """Its lower bands."""
    stacked = sparse.hstack(list(effects.values()), "csr")
    lower = sparse.tril(stacked @ stacked.T, format="coo")
    band = np.zeros((np.max(lower.row - lower.col, initial=0) + 1, lower.shape[0]))
    band[lower.row - lower.col, lower.col] = lower.data
    band[0] *= 1 + 1e-11
    return band


def _shared_errors(
    table: Table, pilot: Pilot, stencils: Stencils, factor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """A straight line's own error is common to all rows. Taking A @ B off them divides it out."""
    t, moves = table.pieces.whole.t, []
    for state in np.flatnonzero(table.smooth.is_straight):
        for piece in table.pieces.slices[:MOST_LINES]:
            ramp = (t[piece] - t[piece].mean()) / t[piece].std()
            for shape in (1, ramp):
                moves.append(np.zeros_like(t))
                moves[-1][piece] = shape * table.deviations(state)[piece] / len(ramp) ** 0.5
                moves[-1] *= pilot.slopes[state]
    effects = _solved(factor, stencils.integral @ np.reshape(moves, (-1, len(t))).T)
    directions, sizes, _ = np.linalg.svd(effects, full_matrices=False)
    return directions, (1 - 1 / np.hypot(1, sizes))[:, None] * directions.T


def _factor(band: np.ndarray, diagonal: np.ndarray) -> np.ndarray:
    return cholesky_banded(np.vstack([band[0] + diagonal, band[1:]]), lower=True)


def _solved(factor: np.ndarray, right: np.ndarray, transposed: str = "N") -> np.ndarray:
    if not right.size:
        return right
    return dtbtrs(factor, right.reshape(len(right), -1), "L", transposed)[0].reshape(right.shape)


def _surprise(factor: np.ndarray, errors: np.ndarray) -> float:
    """Minus the log likelihood, with the covariance free to scale."""
    chi_square = np.mean(_solved(factor, errors) ** 2)
    scale = max(chi_square, LEAST_CHI_SQUARE)
    return float(np.log(factor[0]).sum() + len(errors) / 2 * (np.log(scale) + chi_square / scale))


def _memory(errors: np.ndarray, least_square: float) -> float:
    """The integrated autocorrelation time, counting only what chance would not give."""
    square, total = max(errors @ errors, least_square), 1.0
    for lag in range(1, len(errors) // 10):
        likeness = errors[lag:] @ errors[:-lag] / square - 2 / math.sqrt(len(errors))
        if likeness <= 0 or total > 100:
            break
        total += 2 * likeness
    return total
