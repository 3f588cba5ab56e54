"""How the samples' noise reaches the errors of the integral form, and how to divide it out."""

import dataclasses
from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import cholesky_banded
from scipy.linalg.lapack import dtbtrs

from gesr_jax.dynamics.table import TrajectoryTable

MOST_LINES = 8  # pieces; the errors of more lines average out


@dataclasses.dataclass(frozen=True)
class Pilot:
    """A right-hand side that is near enough to tell how noise passes through the true one."""

    level: np.ndarray  # [N]: its values
    gradient: np.ndarray  # [C, N]: in each column
    is_final: bool = False  # whether its errors are all that no formula will explain


class Whitener:
    """For a covariance of `bands` and a `diagonal`, plus the few errors that all rows share."""

    def __init__(self, bands: np.ndarray, diagonal: np.ndarray, shared: np.ndarray) -> None:
        self._factor = cholesky_banded(np.vstack([bands[0] + diagonal, bands[1:]]), lower=True)
        self._directions, sizes, _ = np.linalg.svd(self._solved(shared), full_matrices=False)
        self._shrinkage = (1 - 1 / np.hypot(1, sizes))[:, None] * self._directions.T
        self.log_size = float(np.log(self._factor[0]).sum() + np.log(np.hypot(1, sizes)).sum())

    def __call__(self, errors: np.ndarray) -> np.ndarray:
        """[R] or [R, K], made independent and of unit variance."""
        return self._shrunk(self._solved(errors))

    def adjoint(self, whitened: np.ndarray) -> np.ndarray:
        """Of whitened errors, this gives the inverse covariance times the errors."""
        return self._solved(self._shrunk(whitened), "T")

    def _shrunk(self, errors: np.ndarray) -> np.ndarray:
        if not self._shrinkage.size:
            return errors
        return errors - self._directions @ (self._shrinkage @ errors)

    def _solved(self, right: np.ndarray, transposed: str = "N") -> np.ndarray:
        if not right.size:
            return right
        columns = right.reshape(len(right), -1)
        return dtbtrs(self._factor, columns, "L", transposed)[0].reshape(right.shape)


def noise_effects(table: TrajectoryTable, state: int, pilot: Pilot) -> dict[int, Any]:
    """By state, [R, N]: on the errors, of one deviation of noise in each of its samples."""
    stencils = table.stencils_for(state)
    effects = {state: stencils.difference}
    for column, source, operator in table.noisy_columns:
        if pilot.gradient[column].any():
            through = stencils.integral @ sparse.diags_array(pilot.gradient[column]) @ operator
            effects[source] = effects[source] - through if source in effects else -through
    return {s: effect @ sparse.diags_array(table.deviations(s)) for s, effect in effects.items()}


def bands_of(effects: dict[int, Any]) -> np.ndarray:
    """The lower bands of the covariance that they cause."""
    stacked = sparse.hstack(list(effects.values()), "csr")
    lower = sparse.tril(stacked @ stacked.T, format="coo")
    band = np.zeros((np.max(lower.row - lower.col, initial=0) + 1, lower.shape[0]))
    band[lower.row - lower.col, lower.col] = lower.data
    band[0] *= 1 + 1e-11
    return band


def shared_effects(table: TrajectoryTable, state: int, pilot: Pilot) -> np.ndarray:
    """[R, K]: of a standard error in the level and the slope of each state that is a line."""
    t, moves = table.pieces.whole.t, []
    for line in np.flatnonzero(table.smooth.is_straight).tolist():
        for piece in table.pieces.slices[:MOST_LINES]:
            ramp = (t[piece] - t[piece].mean()) / t[piece].std()
            for shape in (1, ramp):
                moves.append(np.zeros_like(t))
                moves[-1][piece] = shape * table.deviations(line)[piece] / len(ramp) ** 0.5
                moves[-1] *= pilot.gradient[line]
    return table.stencils_for(state).integral @ np.reshape(moves, (-1, len(t))).T
