"""How well the data determine a formula's constants, by linearising it about its fit."""

import dataclasses
import statistics

import numpy as np

from gesr_jax.language.jacobian import Program
from gesr_jax.language.tree import Node
from gesr_jax.problem.noise import NoiseModel


@dataclasses.dataclass(frozen=True, eq=False)
class Uncertainty:
    """Axes: C named constants, F free leaves of `tree`, R directions that the data determine."""

    tree: Node  # the formula, with a free leaf wherever a named constant stands
    owners: np.ndarray  # [F, C]: 1 where the leaf is that constant
    values: dict[str, float]
    snapped: dict[str, float]  # the value that each snapped constant takes when it is fitted
    factor: np.ndarray  # [C, R]: the covariance is factor @ factor.T
    null_space: np.ndarray  # [C, C - R]: the directions that the data do not determine
    undetermined: np.ndarray  # [C] bool
    spare_rows: int  # the degrees of freedom
    reduced_chi_square: float | None  # None unless the rows' errors were given
    noise: NoiseModel
    converged: bool
    ranges: np.ndarray | None = None  # [2, D]: each column's least and greatest value in the table
    profile: dict[str, tuple[float, float]] = dataclasses.field(default_factory=dict)

    def labels(self) -> list[str]:
        """The name of each free leaf."""
        return [list(self.values)[int(np.argmax(row))] for row in self.owners]

    def covariance(self) -> np.ndarray:
        with np.errstate(all="ignore"):
            matrix = self.factor @ self.factor.T
        matrix[self.undetermined] = matrix[:, self.undetermined] = np.nan
        matrix[self.undetermined, self.undetermined] = np.inf
        return matrix

    def standard_errors(self) -> np.ndarray:
        return np.where(self.undetermined, np.inf, np.hypot.reduce(self.factor, axis=1, initial=0))

    def nearest_in_range(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The nearest points [D, N] in the table's ranges, and the distances in such ranges."""
        nearest, distances = columns.copy(), np.zeros_like(columns)
        for column in self.tree.columns() if self.ranges is not None else ():
            low, high = self.ranges[:, column]  # type: ignore[index]
            nearest[column] = columns[column].clip(low, high)
            distances[column] = np.abs(columns[column] - nearest[column]) / (high - low or np.inf)
        return nearest, distances

    def half_width(self, columns: np.ndarray, level: float, noise: np.ndarray | None) -> np.ndarray:
        """Of the interval for new rows with that `noise`; by default that of the fitted table."""
        from scipy import special

        quantile = normal_quantile(level)
        if self.reduced_chi_square is None and self.noise.kind not in ("logistic", "binomial"):
            if not self.spare_rows:
                return np.full(columns.shape[1], np.inf)
            quantile = special.stdtrit(self.noise.degrees(self.spare_rows), (1 + level) / 2)
        with np.errstate(all="ignore"):
            ones = np.ones(columns.shape[1])
            values, jacobian = Program(self.tree).jacobian(self.tree.free_values(), columns, ones)
            noise = self.noise.deviations(values) if noise is None else noise
            jacobian = jacobian.T @ self.owners
            spread = np.hypot.reduce(jacobian @ self.factor, axis=1, initial=0)
            # Where an undetermined direction changes the value, its parts no longer cancel.
            uncancelled = np.abs(jacobian) @ np.abs(self.null_space)
            unknown = np.abs(jacobian @ self.null_space) > 1e-6 * uncancelled
            return np.where(unknown.any(axis=1), np.inf, quantile * np.hypot(spread, noise))


def normal_quantile(level: float) -> float:
    """The half width of a central interval, in standard deviations."""
    if not 0 < level < 1:
        raise ValueError(f"level must be between 0 and 1, such as 0.95; got {level!r}.")
    return statistics.NormalDist().inv_cdf((1 + level) / 2)
