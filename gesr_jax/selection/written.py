"""Fits the named constants of a formula that the user wrote."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy import optimize

from gesr_jax.language.jacobian import Program
from gesr_jax.language.tree import values
from gesr_jax.problem.model import Model
from gesr_jax.problem.problem import Problem
from gesr_jax.results.formula import Formula, make_formula
from gesr_jax.selection import error_bars
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.refit import JacobianSVD, r_factor_of

DRAWS, GUESSES, GUESS_STEPS, GUESS_ROWS = 600, 24, 40, 500  # when the user gives no start
TOLERANCE = 1e-15
RUNAWAY = 1e7  # times its start


def fit_model(model: Model, problem: Problem, max_steps: int) -> Formula:
    fit = _LeastSquares(model, problem)
    start = model.start if model.start is not None else _guess(model, problem)
    if fit.loss(start) == math.inf:
        undefined = ~np.isfinite(values(model.at(start), problem.columns))
        where = (
            f"undefined on {undefined.sum()} of {problem.rows} rows"
            if undefined.any()
            else "too large"
        )
        raise ValueError(f"At its starting constants the formula is {where}. Give another start.")
    point = fit.minimise(start, max_steps) if start.size else start
    held = [n for n, at in zip(model.names, fit.against_bounds(point), strict=True) if at]
    tree = model.at(point)
    spread = error_bars.of_written(tree, model.labels, fit.evidence, held)
    # Constants on their way to infinity end up where only their ratio still matters.
    if np.any(spread.undetermined & (np.abs(point) > RUNAWAY * np.where(start, np.abs(start), 1))):
        spread = dataclasses.replace(spread, converged=fit.evidence.is_exact(fit.loss(point)))
    return make_formula(tree, problem, spread)


def _guess(model: Model, problem: Problem) -> np.ndarray:
    """The best end of a few short fits: from ones, at random, and from the best of many draws."""
    rng = np.random.default_rng(0)
    fit = _LeastSquares(model, problem.sample(GUESS_ROWS, rng))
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

    best = np.clip(np.ones(len(model.names)), model.lower, model.upper)
    for start in starts():
        start = np.clip(start, model.lower, model.upper)
        if start.size and fit.loss(start) < math.inf:
            best = fit.better(best, fit.descend(start, GUESS_STEPS, "trf"))
    return best


class _LeastSquares:
    def __init__(self, model: Model, problem: Problem) -> None:
        self.model, self.evidence = model, Evidence(problem)
        self._program, self._owners = Program(model.tree), error_bars.owners_of(model.labels)
        self._leaves = [model.names.index(label) for label in model.labels]

    def errors(self, point: np.ndarray) -> np.ndarray:
        columns, y, sqrt_weights, *_ = self.evidence.rows
        return (self._program.values(point[self._leaves], columns) - y) * sqrt_weights

    def jacobian(self, point: np.ndarray) -> np.ndarray:
        columns, _, sqrt_weights, *_ = self.evidence.rows
        return (
            self._program.jacobian(point[self._leaves], columns, sqrt_weights)[1].T @ self._owners
        )

    def loss(self, point: np.ndarray) -> float:
        return self.evidence.loss(self.model.at(point))

    def better(self, old: np.ndarray, new: np.ndarray) -> np.ndarray:
        """`old` unless `new` is clearly lower, since mirror-image fits tie but for rounding."""
        return new if self.loss(new) < (1 - 1e-6) * self.loss(old) - self.evidence.floor else old

    def minimise(self, start: np.ndarray, steps: int) -> np.ndarray:
        # The two methods shape their trust regions differently, and stall in different places.
        point = self.descend(start, steps, "trf")
        if self._is_unbounded() and self.evidence.problem.rows >= len(start):
            point = self.better(point, self.descend(start, steps, "lm"))
        return self._sharpened(point) if steps > 10 else point

    def descend(self, start: np.ndarray, steps: int, method: str) -> np.ndarray:
        # SciPy's tolerances and first radius suit constants near 1, so each is given its own unit.
        unit = np.where(start != 0, np.abs(start), 1)
        limits: dict[str, Any] = {"ftol": TOLERANCE, "xtol": TOLERANCE, "gtol": TOLERANCE}
        with np.errstate(all="ignore"):
            solution = optimize.least_squares(
                lambda z: np.nan_to_num(self.errors(z * unit), nan=1e100).clip(-1e100, 1e100),
                start / unit,
                lambda z: (self.jacobian(z * unit) * unit).clip(-1e100, 1e100),
                bounds=(self.model.lower / unit, self.model.upper / unit),
                method=method,
                x_scale="jac" if method == "lm" else 1.0,
                max_nfev=steps,
                **limits,
            )
        end = np.clip(solution.x * unit, self.model.lower, self.model.upper)
        return end if self.loss(end) <= self.loss(start) else start

    def against_bounds(self, point: np.ndarray) -> np.ndarray:
        """Which constants a step on their own would carry through a bound that is right there."""
        with np.errstate(all="ignore"):
            jacobian = self.jacobian(point)
            step = -(jacobian.T @ self.errors(point)) / np.sum(jacobian**2, axis=0)
            room = np.where(step > 0, self.model.upper - point, point - self.model.lower)
            return room <= 1e-4 * np.abs(step)

    def _sharpened(self, point: np.ndarray) -> np.ndarray:
        """Gauss-Newton steps, which go on gaining digits after the loss has stopped showing it."""
        held = self.against_bounds(point)
        nearest = np.where(
            point - self.model.lower < self.model.upper - point, self.model.lower, self.model.upper
        )
        trial, promised = np.where(held, nearest, point), math.inf
        ceiling = self.loss(point) * (1 + 1e-9) + 1e-4 * self.evidence.floor
        for _ in range(30):
            if not self.loss(trial) <= ceiling:
                break
            with np.errstate(all="ignore"):
                matrix = np.column_stack([self.jacobian(trial) * ~held, self.errors(trial)])
                padded = np.vstack([matrix, np.zeros((matrix.shape[1],) * 2)])
                step, left = JacobianSVD.of(r_factor_of(padded)).step()
            if not left < promised:
                break
            point, promised = trial, left
            trial = np.clip(point + step, self.model.lower, self.model.upper)
        return point

    def _is_unbounded(self) -> bool:
        return bool(np.isinf(self.model.lower).all() and np.isinf(self.model.upper).all())
