"""A formula's loss and R², as they are reported."""

import numpy as np

from gesr_jax.language.tree import Node, values
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.measures import relative_weights
from gesr_jax.problem.problem import Problem


def loss_and_r2(tree: Node, problem: Problem, loss: Loss | None = None) -> tuple[float, float]:
    y, weights, predicted = problem.y, problem.weights, values(tree, problem.columns)
    unit, loss = np.abs(y).max() or 1.0, loss or problem.knowledge.loss  # raw squares may overflow
    with np.errstate(all="ignore"):
        if problem.knowledge.loss == Loss("relative"):  # back to the user's own weights
            weights = weights / relative_weights(y / np.abs(y).min()) ** 2
            weights /= weights.mean()
        error = np.mean(weights * ((predicted - y) / unit) ** 2)
        centred = (y - y[0]) / unit
        variance = np.mean(weights * (centred - np.mean(weights * centred)) ** 2)
        r2 = 1 - error / variance if variance else error < 1e-28
        if loss == Loss():
            return float(error * unit * unit), float(r2)
        mean = np.mean(weights * loss.of_rows(predicted, y))
        if loss == Loss("logistic"):
            # The share of the deviance that it explains, which for a y of 0 and 1 is McFadden's.
            saturated, flat = (
                np.mean(weights * loss.of_rows(np.log(share / (1 - share)), y))
                for share in (y, np.mean(weights * y))
            )
            r2 = 1 - (mean - saturated) / (flat - saturated) if variance else 0
        return float(mean), float(r2)
