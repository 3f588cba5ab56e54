"""Fits the named constants of a formula that the user wrote, under a model of the errors."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, values, variable
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.model import Model
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.descent import ModelDescent
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.noise_models import evidence_under, most_probable
from gesr_jax.selection.other_losses import HUBER_DEVIATIONS, OUTLIER, LossEvidence, Winsorized
from gesr_jax.selection.separable import least_squares_about
from gesr_jax.selection.starts import starts_for

ROUNDS, SETTLED = 30, 1e-11  # of refitting under new weights, until the loss falls by this share
SHRINKINGS = 6
ROUGH_STEPS = 60  # for a fit that only guides the model of the errors


class WrittenFit(NamedTuple):
    written: Model
    model: Model  # with a constant for each group
    point: np.ndarray
    evidence: Evidence  # that gives the error bars
    descent: ModelDescent  # of the loss that was minimised

    @property
    def tree(self) -> Node:
        return self.model.at(self.point)


@np.errstate(all="ignore")
def fit_model(written: Model, table: Problem, kinds: Sequence[str], max_steps: int) -> WrittenFit:
    """`table` has its groups' indicators, and `kinds` are those of the errors to choose among."""
    model, loss = written.by_group(table), table.knowledge.loss
    evidence = Evidence(table) if loss.is_least_squares else LossEvidence(table, loss)
    descent = ModelDescent(model, evidence.rows, evidence.floor)
    is_rough = loss.is_robust or table.x_sigma is not None
    steps = min(max_steps, ROUGH_STEPS) if is_rough else max_steps
    point = descent.lowest(_usable(descent, _starts(written, evidence, descent)), steps)
    fit = WrittenFit(written, model, point, evidence, descent)
    if len(kinds) > 1 and not is_rough and evidence.is_exact(descent.plain.loss(point)):
        return fit  # there are no errors to choose a model of
    return under(most_probable(kinds, table, [constant(evidence.mean), fit.tree]), fit, max_steps)


@np.errstate(all="ignore")
def under(chosen: Evidence, fit: WrittenFit, max_steps: int) -> WrittenFit:
    """Refitted for that kind of errors, whose weights may depend on the fit in their turn."""
    table, model, point = chosen.table, fit.model, fit.point
    if _is_fixed(chosen) and _is_fixed(fit.evidence) and chosen.rows.loss == fit.descent.rows.loss:
        return fit._replace(evidence=chosen)
    kind = chosen.noise_kind if table.knowledge.loss == Loss() else "constant"
    for index in range(ROUNDS):
        evidence, descent = _objective(kind, table, model, model.at(point))
        before = descent.plain.loss(point)
        if index:
            point = descent.nearest(point, max_steps)
        else:  # other weights may favour another minimum
            starts = [point, *_starts(fit.written, evidence, descent)]
            point = descent.lowest(_usable(descent, starts), max_steps)
        if before - descent.plain.loss(point) <= SETTLED * before + evidence.floor < math.inf:
            break
    evidence.least_correlation = chosen.least_correlation
    return WrittenFit(fit.written, model, point, evidence, descent)


def _objective(
    kind: str, table: Problem, model: Model, guide: Node
) -> tuple[Evidence, ModelDescent]:
    """The evidence about a fit, and the loss that the next fit minimises."""
    evidence = evidence_under(kind, table, [guide]).about(guide)
    if not isinstance(evidence, Winsorized):
        return evidence, ModelDescent(model, evidence.rows, evidence.floor)
    if table.sigma is not None:
        return _standardised(table, table.sigma, model, guide)
    robust = evidence.final_fit(evidence.fit(guide, steps=0))[1]
    return evidence, ModelDescent(model, robust.rows, robust.floor)


def _standardised(
    table: Problem, sigma: float, model: Model, guide: Node
) -> tuple[Evidence, ModelDescent]:
    """A robust loss of each error over its row's sigma, so that outliers are far for their row."""
    loss, scales = table.knowledge.loss, np.sqrt(table.weights)
    if loss.name != "absolute" and loss.delta is None:
        loss = Loss("huber", HUBER_DEVIATIONS * sigma)
    evidence = Winsorized(table, guide, OUTLIER * sigma / scales, loss)
    scaled = table.with_exact_columns(scales[None]).with_target(table.y * scales)
    robust = LossEvidence(dataclasses.replace(scaled, weights=np.ones(table.rows)), loss)
    tree = call(op.MUL, model.tree, variable(len(table.columns)))
    return evidence, ModelDescent(model._replace(tree=tree), robust.rows, robust.floor)


def _is_fixed(evidence: Evidence) -> bool:
    """Whether its rows are the table's, whatever the fit."""
    return evidence.problem is evidence.table and evidence.relative is None


def _starts(written: Model, evidence: Evidence, descent: ModelDescent) -> list[np.ndarray]:
    """The user's, or else from a least-squares problem like the loss's.

    Least squares may predict negative counts, so its target is drawn towards the mean until not.
    """
    if descent.model.start is not None:
        return [descent.model.start]
    rows, loss = evidence.rows._replace(loss=None), evidence.rows.loss
    if loss and (loss.name == "logistic" or (loss.function and not loss.is_centred)):
        rows = least_squares_about(evidence.rows, evidence.mean)  # y is not what it predicts
    for _ in range(SHRINKINGS if loss else 1):
        starts = starts_for(written, evidence.table, rows)
        if min(map(descent.plain.loss, starts)) < math.inf:
            break
        rows = rows._replace(y=(rows.y + evidence.mean) / 2)
    return starts


def _usable(descent: ModelDescent, starts: list[np.ndarray]) -> list[np.ndarray]:
    if usable := [start for start in starts if descent.plain.loss(start) < math.inf]:
        return usable
    predicted = values(descent.model.at(starts[0]), descent.rows.columns)
    where = "outside the range of its loss" if descent.rows.loss else "too large"
    if undefined := np.sum(~np.isfinite(predicted)):
        where = f"undefined on {undefined} of {len(predicted)} rows"
    if not starts[0].size:
        raise ValueError(f"The formula is {where}.")
    if descent.model.start is None:
        raise ValueError(f"At the best start that was found the formula is {where}. Give a start.")
    raise ValueError(
        f"At its starting constants the formula is {where}. Give another start, or none."
    )
