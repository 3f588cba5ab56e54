"""How the samples scatter about a simulation: its model, its likelihood, and whether it is noise.

Axes: S states, M nodes. Errors and expected values are [S, M], and count where a state is seen.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gesr_jax.dynamics.grid import Grid
from gesr_jax.dynamics.record import Run
from gesr_jax.problem.noise import NoiseModel, check_noise

# Minus the log prior of each kind, and nats a sample, since a wrong system errs unevenly too.
PRICES = {"constant": (0.0, 0.0), "proportional": (3.0, 0.03), "counts": (3.0, 0.03)}
FLOORS = (1e-3, 1e-2, 0.05, 0.3)  # of proportional errors, over the state's root mean square
POOLED = 2  # samples' worth of all states' scatter, so that no one state can be fitted exactly
MOST_POOLED = 3  # times its own variance, for a state with too many samples to be fitted exactly
STUDENT_DEGREES = 3
EXACT = 1e-6  # of a state's size; smaller errors are those of rounding, or of a good integrator
SIGNIFICANT, PATTERN = 2.5, 3.3  # standard errors: of a correlation that counts; that is a pattern
LEAST_SHARE, FEWEST_INDEPENDENT, ENOUGH_INDEPENDENT = 0.25, 12, 100


class Scatter:
    """One kind of noise, with each state's size estimated from `errors`, and at least `least`.

    Under "sigma" the grid's precisions are the inverse variances themselves. A state with over
    `enough` samples borrows little of the others' scatter.
    """

    def __init__(
        self,
        kind: str,
        grid: Grid,
        expected: np.ndarray,
        errors: np.ndarray,
        least: float,
        floors: Sequence[float] = FLOORS,
        enough: float = math.inf,
    ) -> None:
        self.kind, self._grid, measured = kind, grid, slice(grid.measured)
        self._seen, precisions = grid.is_seen[measured], grid.precisions[measured]
        self.counts, sizes = self._seen.sum(axis=1), grid.sizes[measured]
        self._has_enough = self.counts > enough
        errors = errors[measured] * np.sqrt(precisions)
        # A simulation that is far off must not set the weights.
        is_near = np.abs(expected - grid.guess) < grid.sizes[:, None]
        rows = zip(np.where(is_near, expected, grid.guess), errors, self._seen, strict=False)
        found, each = zip(*(_shape(kind, floors, *row) for row in rows), strict=True)
        shapes = np.array(each)
        levels = np.sqrt(np.mean(shapes**2, axis=1))
        if kind == "sigma":
            self._relative = np.sqrt(self.counts / precisions.sum(axis=1)) / sizes
        else:
            scatter = self._scatter(errors / shapes * (levels / sizes)[:, None])
            self._relative = np.maximum(scatter, least)
        self.typical = self._relative * sizes  # [measured]: the deviation of a sample of weight 1
        name, scales = "constant" if kind == "sigma" else kind, self.typical / levels
        self.models = [NoiseModel(name, *pair) for pair in zip(scales.tolist(), found, strict=True)]

        self.deviations = np.outer(grid.sizes * np.median(self._relative), np.ones(len(grid.t)))
        self.deviations[measured] = scales[:, None] * shapes
        self.weights = np.sqrt(grid.precisions) / (1 if kind == "sigma" else self.deviations)
        if kind == "heavy-tailed":  # one round of reweighting for Student's t
            squares = (errors / self.deviations[measured]) ** 2
            self.weights[measured] *= np.sqrt((STUDENT_DEGREES + 1) / (STUDENT_DEGREES + squares))
        # [M, S]: the variance of a process noise as large as the samples', over each interval
        self.drifts = (self.deviations.T / grid.sizes[None]) ** 2 * grid.spans[:, None] / grid.step

    def chi_square_at(self, share: float) -> float:
        """Of errors that are this share of each state's size."""
        return float(self.counts @ (share / self._relative) ** 2)

    def chi_squares(self, errors: np.ndarray) -> np.ndarray:
        """[measured]."""
        return np.sum((errors * self.weights) ** 2, axis=1)[: len(self.counts)]

    def variances(self, errors: np.ndarray) -> np.ndarray:
        """[measured]: of the weighted errors."""
        return self._pooled(self.chi_squares(errors))

    def cost(self, errors: np.ndarray, least: float) -> float:
        """Minus the log likelihood. To fit closer than `least` of a state's size earns nothing."""
        variances = np.maximum(self.variances(errors), (least / self._relative) ** 2)
        levels = np.maximum(variances, self.kind == "sigma")
        spare = np.maximum(self.counts - self._grid.is_start.sum(), 1)
        cost = spare @ (np.log(levels) + variances / levels - 1) / 2
        cost -= np.log(self.weights[self._grid.is_seen]).sum()
        return float(cost)

    @property
    def price(self) -> float:
        """Minus the log prior of its kind."""
        price, price_a_sample = PRICES.get(self.kind, (0, 0))
        return float(price + price_a_sample * self.counts.sum())

    def is_exact(self, errors: np.ndarray) -> bool:
        return bool(np.sum((errors * self.weights) ** 2) <= self.chi_square_at(EXACT))

    def correlation(self, errors: np.ndarray, constants: int = 0) -> float:
        """From sample to sample, over all states; 0 unless it is significant.

        Each of the fitted `constants` takes up a smooth part of the errors, which lowers the
        estimate by about one over the samples (Durbin and Watson).
        """
        value = float(self._correlations(errors) @ self.counts / self.counts.sum())
        value = min(value + constants / self.counts.sum(), max(value, 0.9))
        is_significant = value > SIGNIFICANT / math.sqrt(self.counts.sum())
        return value * (is_significant and not self.is_exact(errors))

    def independent_share(self, errors: np.ndarray, constants: int = 0) -> float:
        """Of the samples, that counts when systems are compared."""
        value, count = self.correlation(errors, constants), self.counts.sum()
        least = max(min(LEAST_SHARE, ENOUGH_INDEPENDENT / count), FEWEST_INDEPENDENT / count)
        return float(min(max((1 - value) / (1 + value), least), 1))

    def patterned(self, errors: np.ndarray) -> np.ndarray:
        """[measured]: the states whose errors are more than independent noise."""
        squares = self.chi_squares(errors) / self.counts
        scores = self._correlations(errors) * np.sqrt(self.counts)
        if self.kind == "sigma":
            scores = np.maximum(scores, (np.cbrt(squares) - 1) * np.sqrt(4.5 * self.counts))
        scores *= np.sqrt(squares) * self._relative > EXACT
        is_shared = scores.sum() > PATTERN * math.sqrt(len(scores))
        return np.asarray(scores > (1 if is_shared else PATTERN))

    def _correlations(self, errors: np.ndarray) -> np.ndarray:
        """[measured]."""
        series = [row[seen] for row, seen in zip(errors * self.weights, self._seen, strict=False)]
        return np.array([each[1:] @ each[:-1] / (each @ each + 1e-300) for each in series])

    def _scatter(self, errors: np.ndarray) -> np.ndarray:
        """[measured]: their deviation, which under heavy tails is that of the bulk."""
        if self.kind != "heavy-tailed":
            return np.sqrt(self._pooled(np.sum(errors**2, axis=1)))
        rows = zip(np.abs(errors), self._seen, strict=True)
        return np.array([1.4826 * np.median(row[seen]) for row, seen in rows])

    def _pooled(self, squares: np.ndarray) -> np.ndarray:
        most = np.where(self._has_enough, MOST_POOLED * squares / self.counts, np.inf)
        common = np.minimum(squares.sum() / self.counts.sum(), most)
        return np.asarray((squares + POOLED * common) / (self.counts + POOLED))


def _shape(
    kind: str, floors: Sequence[float], expected: np.ndarray, errors: np.ndarray, seen: np.ndarray
) -> tuple[float, np.ndarray]:
    """One state's floor, and its deviations [M] but for their size."""
    if kind != "proportional":
        shape = NoiseModel(kind, 1).deviations(expected)
        return 0.0, np.maximum(shape, 0.03 * shape.max() or 1)

    def cost(floor: float) -> float:
        shape = np.abs(expected[seen]) + floor
        variance = np.mean((errors[seen] / shape) ** 2)
        return float(np.log(variance + 1e-300) / 2 + np.log(shape).mean())

    level = math.sqrt(np.mean(expected**2)) or 1
    floor = min((share * level for share in floors), key=cost)
    return floor, np.abs(expected) + floor


def first_scatter(kinds: Sequence[str], grid: Grid, curves: np.ndarray, least: float) -> Scatter:
    """From the errors of smooth `curves` [measured, N] through the samples."""
    errors = np.zeros_like(grid.guess)
    errors[: grid.measured, grid.samples] = curves - grid.guess[: grid.measured, grid.samples]
    trials = [Scatter(kind, grid, grid.guess + errors, errors, least) for kind in kinds]
    return min(trials, key=lambda trial: trial.cost(errors, least) + trial.price)


def check_kinds(noise: Any, runs: Sequence[Run], has_sigma: bool) -> list[str]:
    """Those to choose among. Heavy tails and shares count only where they are asked for."""
    samples = np.concatenate([r.values[: len(r.precisions)][r.precisions > 0] for r in runs])
    kinds = check_noise(noise, samples, ["sigma"] * has_sigma)
    if has_sigma:
        if noise == "heavy-tailed":
            raise ValueError("For heavy-tailed errors, give weights in place of sigma.")
        return ["sigma"]
    if len(kinds) == 1:  # correlated errors are always allowed for
        return ["constant" if kinds[0] == "correlated" else kinds[0]]
    are_counts = samples.min() >= 0 and not (samples % 1).any()
    return [kind for kind in kinds if kind in PRICES and (kind != "counts" or are_counts)]
