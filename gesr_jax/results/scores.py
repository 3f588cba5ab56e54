"""A formula's loss and R², as they are reported."""

import dataclasses

import numpy as np

from gesr_jax.language.tree import Node, values
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.measures import relative_weights
from gesr_jax.problem.problem import Problem


@np.errstate(all="ignore")
def loss_and_r2(tree: Node, problem: Problem, loss: Loss | None = None) -> tuple[float, float]:
    y, weights, loss = problem.y, problem.weights, loss or problem.knowledge.loss
    unit = max(y.max(), -y.min()) or 1.0  # raw squares may overflow
    if problem.knowledge.loss == Loss("relative"):  # back to the user's own weights
        weights = weights / relative_weights(y / np.abs(y).min()) ** 2
        weights /= weights.mean()
        problem = dataclasses.replace(problem, weights=weights)
    lacks_indicators = max(tree.columns(), default=0) >= len(problem.columns)
    centre = problem.total(lambda part: np.sum(part.weights * ((part.y - y[0]) / unit))) / len(y)

    def sums(part: Problem) -> np.ndarray:
        predicted = values(tree, (part.with_indicators() if lacks_indicators else part).columns)
        squares = ((predicted - part.y) / unit) ** 2, ((part.y - y[0]) / unit - centre) ** 2
        losses = 0 if loss == Loss() else loss.of_rows(predicted, part.y)
        return np.array([np.sum(part.weights * terms) for terms in (*squares, losses)])

    error, variance, mean = problem.total(sums) / len(y)
    r2 = 1 - error / variance if variance else error < 1e-28
    if loss == Loss():
        return float(error * unit * unit), float(r2)
    if loss == Loss("logistic"):
        # The share of the deviance that it explains, which for a y of 0 and 1 is McFadden's.
        saturated, flat = (
            np.mean(weights * loss.of_rows(np.log(share / (1 - share)), y))
            for share in (y, np.mean(weights * y))
        )
        r2 = 1 - (mean - saturated) / (flat - saturated) if variance else 0
    return float(mean), float(r2)
