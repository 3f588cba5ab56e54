"""Errors on the columns as well as on the target: orthogonal distance regression."""

import dataclasses

import numpy as np

from gesr_jax.language.tree import Node, values
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.refit import Fitted

PROJECTIONS, REFITS = 8, 12
NUDGE = 1e-4  # of a column's error, for a finite difference


class ErrorsInVariables(Evidence):
    """Least squares on the rows, once each has moved to the nearest point of a guide.

    This is the Gauss-Helmert model. Refitting, with each fit as the next guide, converges to the
    orthogonal distance regression. Without `sigma`, the target's error is what is left unexplained.
    """

    @np.errstate(all="ignore")
    def __init__(self, table: Problem, guide: Node) -> None:
        assert table.x_sigma is not None
        errors = np.pad(table.x_sigma, ((0, len(table.columns) - len(table.x_sigma)), (0, 0)))
        moves = np.zeros_like(errors)  # in units of the errors
        for _ in range(PROJECTIONS):
            columns = table.columns + moves * errors
            effects = _effects(guide, columns, errors)
            y = table.y + np.sum(effects * moves, axis=0)
            residuals, from_columns = y - values(guide, columns), np.sum(effects**2, axis=0)
            variances = from_columns + _target_variances(table, residuals, from_columns)
            moves = np.nan_to_num(effects * residuals / variances).clip(-5, 5)
            moves *= np.isfinite(values(guide, table.columns + moves * errors))[None]
        weights = variances.min() / variances
        sigma = float(np.sqrt(variances.min() / weights.mean()))
        moved = {"columns": columns, "y": y, "weights": weights / weights.mean()}
        super().__init__(dataclasses.replace(table, **moved, sigma=sigma))
        self.table, self._linearised_at = table, guide

    def _anew(self, problem: Problem) -> Evidence:
        return ErrorsInVariables(problem, self._linearised_at)

    def about(self, tree: Node) -> Evidence:
        evidence = ErrorsInVariables(self.table, tree)
        evidence.least_correlation = self.least_correlation
        return evidence

    def final_fit(self, fitted: Fitted) -> tuple[Fitted, Evidence]:
        for _ in range(REFITS):
            start, evidence = fitted.tree, self.about(fitted.tree)
            if (fitted := evidence.fit(start)).tree == start:
                break
        return fitted, evidence


def _effects(tree: Node, columns: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """[D, N]: how far the formula moves when each column is off by its error."""
    effects = np.zeros_like(columns)
    for column in tree.columns():
        step = np.zeros_like(columns)
        step[column] = NUDGE * errors[column]
        effects[column] = (values(tree, columns + step) - values(tree, columns - step)) / NUDGE / 2
    return np.nan_to_num(effects, posinf=0, neginf=0)


def _target_variances(table: Problem, residuals: np.ndarray, others: np.ndarray) -> np.ndarray:
    """As given, or else those that bring the mean chi-square nearest to 1."""
    if table.sigma is not None:
        return table.sigma**2 / table.weights
    squares = np.nan_to_num(residuals**2)
    variance = max(float(np.mean(squares * table.weights)), 1e-300)
    least = 1e-6 * variance
    for _ in range(30):
        chi_square = float(np.mean(squares / (others + variance / table.weights)))
        variance = max(variance * chi_square, least)
    return variance / table.weights
