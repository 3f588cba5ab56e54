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

import numpy as np

from gesr_jax.dynamics.covariance import Pilot, Whitener, bands_of, noise_effects, shared_effects
from gesr_jax.dynamics.table import LEAST_NOISE, TrajectoryTable
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, frozen, values
from gesr_jax.problem.noise import NoiseModel
from gesr_jax.problem.problem import Problem
from gesr_jax.results.uncertainty import Uncertainty
from gesr_jax.selection.error_bars import of_written
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.refit import Fitted, Rows
from gesr_jax.selection.snapping import folded

NOTHING = frozen(0)
# For each row. The noise is only an estimate, but to fit closer than this earns little.
LEAST_CHI_SQUARE = 0.5
LEAST_EVIDENCE, TANGENT_STEP = 50, 1e-3
DRIFTS = 10.0 ** -np.arange(0, 11, 0.75)  # of the most that the errors allow


class WeakFormEvidence(Evidence):
    """Judges what is to be added to `known`. The `problem` holds the smoothed table."""

    def __init__(
        self, problem: Problem, table: TrajectoryTable, state: int, known: Node, pilot: Pilot
    ):
        super().__init__(problem)
        self._known, self.log_unit = known, 0.0
        self.stencils = stencils = table.stencils_for(state)
        measured, effects = table.measured_derivative(state), noise_effects(table, state, pilot)
        left = stencils.difference @ table.samples(state)
        left = left if measured is None else stencils.integral @ measured
        predicted = pilot.level + np.sum(pilot.gradient * table.offsets, 0)
        errors = left - stencils.integral @ predicted

        # Besides the samples' noise, the state may drift: by chance, or by what the pilot lacks.
        spans = stencils.integral @ (1 / table.pieces.whole.weights)
        spans = np.abs(spans) + 1e-9 * np.abs(spans).mean()
        band, shared = bands_of(effects), shared_effects(table, state, pilot)
        band[0] += (stencils.truncation @ pilot.level) ** 2
        if measured is not None:
            band[0] += (LEAST_NOISE * (np.abs(measured).max() or 1)) ** 2 / 10
        drifts = [0, *(np.mean(errors**2 / spans) * DRIFTS)]
        trials = [Whitener(band, drift * spans, shared) for drift in drifts]
        negative_log_likelihoods = [_negative_log_likelihood(trial, errors) for trial in trials]
        best = int(np.argmin(negative_log_likelihoods))
        self.drift_evidence = negative_log_likelihoods[0] - negative_log_likelihoods[best]  # nats
        self._drift, self._whitener, self._scale = drifts[best], trials[best], 1.0

        self.offsets = table.offsets.copy()
        multipliers = self._whitener.adjoint(self._whitener(errors))
        for column, source, operator in table.noisy_columns:
            if source in effects:
                noise = operator @ (table.deviations(source) * (effects[source].T @ multipliers))
                self.offsets[column] -= noise
                left = left - stencils.integral @ (pilot.gradient[column] * noise)
        columns = np.tile(problem.columns, 2)
        columns[: len(self.offsets), problem.rows :] += TANGENT_STEP * self.offsets
        target = self.whitened(left) - self._weak_form(values(known, columns))
        level = self.whitened(stencils.integral.sum(axis=1))
        self.mean = float(level @ target / (level @ level))
        self._scale = math.sqrt(max(np.sum((target - self.mean * level) ** 2), len(target)))
        ones = np.ones(columns.shape[1])
        self.rows = Rows(columns, target / self._scale, ones, linear_map=self._weak_form)
        self.floor, self._expected_loss = 1e-30, LEAST_CHI_SQUARE * len(target) / self._scale**2
        # Errors that follow one another are a pattern, which more terms could chase for ever.
        lag = 1.0
        if pilot.is_final:
            lag = _autocorrelation_time(self.whitened(errors), self._expected_loss)
        self._effective_rows = max(len(target) / lag**2, min(len(target), LEAST_EVIDENCE))

    @property
    def effective_rows(self) -> float:
        return self._effective_rows

    def noise(self, fitted: Fitted) -> float:
        return max(fitted.loss, self._expected_loss) / self.effective_rows

    def whitened(self, errors: np.ndarray) -> np.ndarray:
        return self._whitener(errors) / self._scale

    def drift(self, errors: np.ndarray) -> np.ndarray:
        """[N]: the likeliest addition to the derivative, for whitened `errors`."""
        rates = self._drift * self._scale * self._whitener.adjoint(errors)
        return np.interp(np.arange(self.problem.rows), self.stencils.places, rates)

    def negligible(self, fitted: Fitted) -> float:
        return 1e-4 * self.noise(fitted)

    def saving_on_outliers(self, tree: Node, loss: float) -> float:
        return 0.0  # spikes were taken out of the trajectories

    def reported(
        self, tree: Node, error_bars: Uncertainty, fitted: Fitted
    ) -> tuple[Node, Uncertainty]:
        """With the known terms, and error bars that allow for correlated errors."""
        whole, error_bars = with_known_terms(tree, error_bars, self._known, self)
        factor = error_bars.factor * math.sqrt(self.problem.rows / self.effective_rows)
        return whole, dataclasses.replace(error_bars, factor=factor)

    def _weak_form(self, doubled: np.ndarray) -> np.ndarray:
        smooth, stepped = np.split(doubled, 2, axis=-1)
        along_tangent = smooth + (stepped - smooth) / TANGENT_STEP
        return self.whitened(self.stencils.integral @ along_tangent.T).T


def added(known: Node, tree: Node) -> Node:
    return folded(call(op.ADD, known, tree))


def with_known_terms(
    tree: Node, error_bars: Uncertainty, known: Node, evidence: Evidence
) -> tuple[Node, Uncertainty]:
    """The whole right-hand side. Its noise is the scatter of the numerical derivative about it."""
    whole, problem = added(known, tree), evidence.problem
    if known != NOTHING:
        if tree == NOTHING:  # that 0 is no constant of the formula
            error_bars = of_written(tree, [], evidence, [])
        error_bars = dataclasses.replace(error_bars, tree=call(op.ADD, known, error_bars.tree))
    noise = NoiseModel(size=float(np.std(values(whole, problem.columns) - problem.y)))
    return whole, dataclasses.replace(error_bars, noise=noise)


def _negative_log_likelihood(whitener: Whitener, errors: np.ndarray) -> float:
    """Minus the log likelihood, with the covariance free to scale."""
    chi_square = np.mean(whitener(errors) ** 2)
    scale = max(chi_square, LEAST_CHI_SQUARE)
    return float(whitener.log_size + len(errors) / 2 * (np.log(scale) + chi_square / scale))


def _autocorrelation_time(errors: np.ndarray, least_square: float) -> float:
    """The integrated autocorrelation time, counting only what chance would not give."""
    square, total = max(errors @ errors, least_square), 1.0
    for lag in range(1, len(errors) // 10):
        correlation = errors[lag:] @ errors[:-lag] / square - 2 / math.sqrt(len(errors))
        if correlation <= 0 or total > 100:
            break
        total += 2 * correlation
    return total
