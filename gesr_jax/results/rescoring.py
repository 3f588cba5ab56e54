"""Scores formulas on rows that they were not fitted to."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gesr_jax.language.tree import values
from gesr_jax.problem import categories as encoding, inputs
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.problem import Problem
from gesr_jax.results.outcome import AnyFormula
from gesr_jax.results.scores import loss_and_r2


def rescored(
    front: Sequence[AnyFormula], X: Any, y: Any, weights: Any, groups: Any
) -> tuple[AnyFormula, tuple[AnyFormula, ...]]:
    """The best on these rows, and all of them."""
    everyone = [formula for member in front for formula in (member, *member.rivals)]
    used = sorted({column for member in everyone for column in member.tree.columns()})
    columns = front[0].columns_of(X, groups, used)
    if front[0].outcome or encoding.holds_labels(inputs.as_vector(y, "y", columns.shape[1])):
        y = front[0].target_of(y, columns.shape[1])  # by the fitted table's labels, or not at all
    problem = check_problem(columns.T, y, weights)

    def scored(formula: AnyFormula) -> AnyFormula:
        loss, r2 = loss_and_r2(formula.numeric_tree, problem, formula.extras.loss)
        return dataclasses.replace(
            formula,
            loss=math.inf if math.isnan(loss) else loss,
            r2=-math.inf if math.isnan(r2) else r2,
            description_length=None,
            probability=None,
            uncertainty=dataclasses.replace(formula.uncertainty, reduced_chi_square=None),
            rivals=tuple(map(scored, formula.rivals)),
        )

    new = tuple(map(scored, front))
    return _smallest_near_lowest(new, problem), new


def _smallest_near_lowest(front: tuple[AnyFormula, ...], problem: Problem) -> AnyFormula:
    """Rows are compared in pairs, since all formulas share their noise."""
    floor = problem.target_floor if problem.spans_decades else None
    sqrt_weights = problem.error_weights(floor) / (1 if floor else np.abs(problem.y).max() or 1)
    with np.errstate(all="ignore"):
        loss = front[0].extras.loss
        predictions = (values(member.numeric_tree, problem.columns) for member in front)
        if loss == Loss():
            errors = [((predicted - problem.y) * sqrt_weights) ** 2 for predicted in predictions]
        else:
            errors = [problem.weights * loss.of_rows(p, problem.y) for p in predictions]
        lowest = min(errors, key=lambda rows: np.nan_to_num(rows.mean(), nan=np.inf, posinf=np.inf))
        for formula, row_losses in zip(front, errors, strict=True):
            excess = row_losses - lowest
            # One outlier makes the standard error as large as the excess itself.
            allowed = min(excess.std() / math.sqrt(problem.rows), lowest.mean())
            if excess.mean() <= allowed + problem.precision**2:
                return formula
    return front[0]
