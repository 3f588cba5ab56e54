"""Scores formulas on rows that they were not fitted to."""

import dataclasses
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from gesr_jax.language.tree import values
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.problem import Problem, check_problem
from gesr_jax.results.formula import Formula
from gesr_jax.results.matching import columns_for
from gesr_jax.results.scores import loss_and_r2


def rescored(
    front: Sequence[Formula], X: Any, y: Any, weights: Any, groups: Any
) -> tuple[Formula, tuple[Formula, ...]]:
    """The best on these rows, and all of them."""
    everyone = [own for member in front for own in (member, *member.rivals)]
    used = sorted({column for own in everyone for column in own._tree.columns()})
    problem = check_problem(columns_for(front[0], X, used, groups).T, y, weights)

    def scored(formula: Formula) -> Formula:
        loss, r2 = loss_and_r2(formula._numeric, problem, formula._extras.loss)
        return dataclasses.replace(
            formula,
            loss=math.inf if math.isnan(loss) else loss,
            r2=-math.inf if math.isnan(r2) else r2,
            description_length=None,
            _uncertainty=dataclasses.replace(formula._uncertainty, reduced_chi_square=None),
            rivals=tuple(map(scored, formula.rivals)),
        )

    new = tuple(map(scored, front))
    return _smallest_near_lowest(new, problem), new


def _smallest_near_lowest(front: tuple[Formula, ...], problem: Problem) -> Formula:
    """Rows are compared in pairs, since all formulas share their noise."""
    floor = problem.target_floor if problem.spans_decades else None
    root = problem.error_weights(floor) / (1 if floor else np.abs(problem.y).max() or 1)
    with np.errstate(all="ignore"):
        predictions, loss = (
            (values(own._numeric, problem.columns) for own in front),
            front[0]._extras.loss,
        )
        if loss == Loss():
            errors = [((own - problem.y) * root) ** 2 for own in predictions]
        else:
            errors = [problem.weights * loss.of_rows(own, problem.y) for own in predictions]
        lowest = min(errors, key=lambda own: np.nan_to_num(own.mean(), nan=np.inf, posinf=np.inf))
        for formula, own in zip(front, errors, strict=True):
            excess = own - lowest
            # One wild row makes the standard error as large as the excess itself.
            allowed = min(excess.std() / math.sqrt(problem.rows), lowest.mean())
            if excess.mean() <= allowed + problem.precision**2:
                return formula
    return front[0]
