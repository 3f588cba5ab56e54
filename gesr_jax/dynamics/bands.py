"""Bands around a simulation, from simulations with constants and starts drawn from their errors.

Axes: S states, D draws, R directions of the constants' errors.
"""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from gesr_jax.dynamics.simulation import simulated
from gesr_jax.language.jacobian import Program
from gesr_jax.results.uncertainty import Uncertainty

DRAWS, TOLERANCE = 1000, 1e-6
FASTEST = 1e4  # of a state's size over the whole time; a draw that blows up must not stop the rest


def drawn_paths(
    uncertainties: Sequence[Uncertainty],
    start: np.ndarray,
    start_factor: np.ndarray,
    are_joint: bool,
    count: int,
    t: np.ndarray,
    controls: Sequence[Callable[[float], float]],
    sizes: np.ndarray,
) -> np.ndarray:
    """[len(t), D, S]; NaN from where they fail. `start_factor` is [S, R + S], or [S, 0].

    If the errors `are_joint`, the factors of all equations have the same R columns.
    """
    rng, widths = np.random.default_rng(0), [u.factor.shape[1] for u in uncertainties]
    normal = rng.standard_normal((sum(widths) + start_factor.shape[1], -(-count // 2)))
    normal = np.hstack([normal, -normal])
    if (spare := max(u.spare_rows for u in uncertainties)) and all(
        u.reduced_chi_square is None for u in uncertainties
    ):  # the noise was estimated, so the constants have Student's distribution
        normal /= np.sqrt(rng.chisquare(spare, normal.shape[1]) / spare)[None]
    programs = []
    for index, uncertainty in enumerate(uncertainties):
        first = 0 if are_joint else sum(widths[:index])
        moves = uncertainty.owners @ uncertainty.factor @ normal[first : first + widths[index]]
        constants = np.reshape(uncertainty.tree.free_values(), (-1, 1)) + moves
        programs.append((Program(uncertainty.tree), constants))
    starts = start[:, None] + start_factor @ normal[: start_factor.shape[1]]
    limit = FASTEST * (sizes + np.abs(start)) / (np.ptp(t) or 1)

    def derivatives(now: float, flat: np.ndarray) -> np.ndarray:
        states = flat.reshape(-1, len(start))
        columns: Any = [*states.T, *(np.float64(control(now)) for control in controls)]
        rates = np.empty_like(states)
        for state, (program, constants) in enumerate(programs):
            rates[:, state] = program.values(constants, columns)
        return np.nan_to_num(rates).clip(-limit, limit).ravel()

    every, pulsed = np.tile(sizes, starts.shape[1]), bool(controls)
    paths, _ = simulated(derivatives, starts.T.ravel(), t, pulsed, TOLERANCE, every, len(start) - 1)
    return paths.reshape(len(t), -1, len(start))


def central_interval(paths: np.ndarray, level: float) -> tuple[np.ndarray, np.ndarray]:
    """Over the draws. One that failed could have gone either way."""
    lowest, highest = (np.where(np.isnan(paths), end, paths) for end in (-np.inf, np.inf))
    quantile = functools.partial(np.quantile, axis=1, method="nearest")
    return quantile(lowest, (1 - level) / 2), quantile(highest, (1 + level) / 2)
