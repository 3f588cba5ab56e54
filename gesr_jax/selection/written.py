"""Fits the named constants of a formula that the user wrote."""

import dataclasses
import itertools
import math
from collections.abc import Iterable, Iterator

import numpy as np

from gesr_jax.language.tree import values
from gesr_jax.problem.model import Model
from gesr_jax.problem.problem import Problem
from gesr_jax.results.formula import Formula, make_formula
from gesr_jax.selection import error_bars
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.refit import LeastSquares

DRAWS, GUESSES, GUESS_STEPS, GUESS_ROWS = 600, 24, 40, 500  # when the user gives no start
TOLERANCE = 1e-15
RUNAWAY = 1e7  # times its start


@np.errstate(all="ignore")
def fit_model(model: Model, problem: Problem, max_steps: int) -> Formula:
    fit = _ModelFit(model, problem)
    start = model.start if model.start is not None else _guess(model, problem)
    if fit.loss(start) == math.inf:
        undefined = np.sum(~np.isfinite(values(model.at(start), problem.columns)))
        where = f"undefined on {undefined} of {problem.rows} rows" if undefined else "too large"
        raise ValueError(f"At its starting constants the formula is {where}. Give another start.")
    point = fit.best_of(fit.descents(start, max_steps))
    if start.size and max_steps > 10:
        point = fit.sharpened(point, slack=1e-4 * fit.evidence.floor)
    held = list(itertools.compress(model.names, fit.against_bounds(point, fit.linearise(point)[1])))
    tree = model.at(point)
    uncertainty = error_bars.of_written(tree, model.labels, fit.evidence, held)
    # Constants on their way to infinity end up where only their ratio still matters.
    has_run_away = np.abs(point) > RUNAWAY * np.where(start, np.abs(start), 1)
    if np.any(uncertainty.undetermined & has_run_away):
        is_exact = fit.evidence.is_exact(fit.loss(point))
        uncertainty = dataclasses.replace(uncertainty, converged=is_exact)
    return make_formula(tree, problem, uncertainty)


def _guess(model: Model, problem: Problem) -> np.ndarray:
    """The best end of a few short fits: from ones, at random, and from the best of many draws."""
    rng = np.random.default_rng(0)
    fit = _ModelFit(model, problem.sample(GUESS_ROWS, rng))
    table = np.vstack([fit.evidence.problem.columns[model.tree.columns()], fit.evidence.problem.y])
    # Rates, widths and amplitudes tend to be near a column's spread or size, or their inverse.
    sizes = np.concatenate([np.abs(table).mean(axis=1), np.ptp(table, axis=1) / 4])
    sizes = sizes[sizes > 1e-300]
    units = np.concatenate([np.ones(len(sizes) + 1), sizes, 1 / sizes])
    # A centre tends to be where the target is at its highest or lowest.
    centres = table[:, [table[-1].argmax(), table[-1].argmin()]].ravel()

    def starts() -> Iterator[np.ndarray]:
        count = len(model.names)
        yield np.ones(count)
        draws = rng.choice(units, (DRAWS, count)) * rng.lognormal(0, 0.7, (DRAWS, count))
        draws *= rng.choice([1, 1, -1], draws.shape)
        draws = np.where(rng.random(draws.shape) < 0.25, rng.choice(centres, draws.shape), draws)
        yield from draws[: GUESSES // 2]
        yield from sorted(draws[GUESSES // 2 :], key=fit.loss)[: GUESSES // 2]

    inside = (np.clip(start, *model.bounds) for start in starts())
    return fit.best_of(next(fit.descents(start, GUESS_STEPS)) for start in inside)


class _ModelFit(LeastSquares):
    def __init__(self, model: Model, problem: Problem) -> None:
        self.evidence = Evidence(problem)
        super().__init__(model.tree, self.evidence.rows, model.ties, model.bounds)

    def descents(self, start: np.ndarray, steps: int) -> Iterator[np.ndarray]:
        """With steps measured by each constant's size, then by its effect: they stall apart."""
        for units in (np.where(start, np.abs(start), 1), None):
            yield self.minimise(start, steps, tolerance=TOLERANCE, units=units)[0]

    def best_of(self, points: Iterable[np.ndarray]) -> np.ndarray:
        """A later one must be clearly lower, since mirror-image fits tie but for rounding."""
        best, *others = points
        for point in others:
            if self.loss(point) < (1 - 1e-6) * self.loss(best) - self.evidence.floor:
                best = point
        return best
