"""The errors of a fit by shooting: of its constants, its starts and its samples."""

import math
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.dynamics.fitted import Start
from gesr_jax.dynamics.scatter import Scatter
from gesr_jax.dynamics.shooting import UNDETERMINED, Shooting, Shot, r_factor_of_shot
from gesr_jax.problem.noise import NoiseModel
from gesr_jax.selection.refit import JacobianSVD

QUIET = 0.5  # of the mean squared weighted error; a state below it owes its weight to the others
ROUNDING = 1e-14  # of a state's size; the banded solve leaves a fixed start with such errors


class Estimate(NamedTuple):
    """All of a system's constants together. Axes: C constants, R directions that are determined."""

    factor: np.ndarray  # [C, R]: the covariance is factor @ factor.T
    null_space: np.ndarray  # [C, C - R]
    spare_rows: int
    reduced_chi_square: float | None
    has_converged: bool
    starts: tuple[Start, ...]
    noise: list[float]  # by measured state: the deviation of a typical sample
    noise_models: list[NoiseModel]

    def fields_for(self, places: slice | list[int]) -> dict[str, Any]:
        """Of one equation's `Uncertainty`. All keep the same columns, and so their covariances."""
        return {
            "factor": self.factor[places],
            "null_space": self.null_space[places],
            "undetermined": self.null_space[places].any(axis=1),
            "spare_rows": self.spare_rows,
            "reduced_chi_square": self.reduced_chi_square,
            "converged": self.has_converged,
        }


def estimate_of(shot: Shot, shooting: Shooting, is_fixed: np.ndarray | None = None) -> Estimate:
    """Correlated errors widen it. The constants that `is_fixed` marks have no error."""
    grid, scatter, errors = shooting.grid, shooting.scatter, shooting.errors(shot)
    is_free = np.ones(len(shot.constants), bool) if is_fixed is None else ~is_fixed
    columns = shot.residuals[:, np.append(is_free, True)]
    svd = JacobianSVD.of(r_factor_of_shot(shot._replace(residuals=columns)))
    is_seen, count = svd.singular_values > UNDETERMINED, int(scatter.counts.sum())
    free_starts = np.count_nonzero(shot.links.variances[grid.is_start])
    spare = max(count - int(is_seen.sum() + free_starts), 1)
    correlation, is_given = scatter.correlation(errors), scatter.kind == "sigma"
    variance = 1 if is_given else shot.loss / spare * _variance_correction(scatter, errors)
    deviation = math.sqrt(variance * (1 + correlation) / (1 - correlation))

    factor, null_space = (np.zeros((len(is_free), n.sum())) for n in (is_seen, ~is_seen))
    factor[is_free] = deviation * svd.vectors[is_seen].T / svd.singular_values[is_seen]
    null_space[is_free] = svd.vectors[~is_seen].T * (np.abs(svd.vectors[~is_seen].T) > 1e-4)
    for part in (factor, null_space):
        part[is_free] /= svd.norms[:, None]
    # The weights were set before the last fit, and took no account of the constants.
    ratios = np.sqrt(scatter.variances(errors) * count / spare) ** (not is_given)
    along = "t" if correlation else None
    models = [
        NoiseModel(model.kind, model.size * ratio, model.floor, correlation, along)
        for model, ratio in zip(scatter.models, ratios.tolist(), strict=True)
    ]
    chi_square, noise = shot.loss / spare if is_given else None, (ratios * scatter.typical).tolist()
    starts = _starts(shot, shooting, factor, null_space, deviation)
    return Estimate(
        factor, null_space, spare, chi_square, shot.has_converged, starts, noise, models
    )


def _variance_correction(scatter: Scatter, errors: np.ndarray) -> float:
    """By which states that scatter far less than their weights say lower the mean square."""
    counts, squares = scatter.counts, scatter.chi_squares(errors)
    if not (mean := squares.sum() / counts.sum()):
        return 1.0
    is_noisy = squares / counts > QUIET * mean
    return float(squares[is_noisy].sum() / counts[is_noisy].sum() / mean)


def _starts(
    shot: Shot, shooting: Shooting, factor: np.ndarray, null_space: np.ndarray, deviation: float
) -> tuple[Start, ...]:
    grid, starts = shooting.grid, []
    for node, covariance in zip(grid.firsts, shot.smoother.covariances(grid.firsts), strict=True):
        variances, directions = np.linalg.eigh(covariance)
        start_factor = deviation * directions * np.sqrt(variances.clip(0))
        whole = np.hstack([shot.moves[node, :, :-1] @ factor, start_factor])
        whole = np.where(np.abs(whole) < ROUNDING, 0, whole) * grid.sizes[:, None]
        # Only an unmeasured state's first value is a constant, which it then follows exactly.
        is_free = (shot.links.effects[node] @ np.abs(null_space)).any(axis=1)
        label, rows = grid.labels[grid.trajectories[node]], tuple(map(tuple, whole.tolist()))
        state, undetermined = tuple(shot.nodes[:, node].tolist()), tuple(is_free.tolist())
        starts.append(Start(label, float(grid.t[node]), state, rows, undetermined))
    return tuple(starts)
