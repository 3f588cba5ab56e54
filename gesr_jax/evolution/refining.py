"""Chooses what some islands refine on a noisy table, where the best formula may be a long one.

Other islands look for laws. They favour small parents, and restart unless the loss falls by a
fifth. Over hundreds of rows a fall of a hundredth is already evidence, and many of those add up.
"""

import math

import numpy as np

from gesr_jax.evolution.leaders import Leader, Leaders
from gesr_jax.evolution.plans import Plan
from gesr_jax.language.tree import values
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.views import View

SHARE = 0.5  # of the islands
NATS_A_NODE = 3  # about what description length asks, with the constants' digits
WAIT_AFTER_GROWTH = 0.3  # of the usual wait, since a larger sample starts with fitted parents


def refining_plans(leaders: Leaders, sample: Problem, options: Options, count: int) -> list[Plan]:
    """For the views whose leaders describe the sample most briefly, in that order."""
    if sample.groups is not None or not sample.knowledge.loss.is_least_squares:
        return []
    price = 2 * NATS_A_NODE / sample.rows

    def length(leader: Leader) -> float:
        with np.errstate(all="ignore"):
            errors = values(leader.formula(), sample.columns) - sample.y
            total = np.log(np.sum(sample.weights * errors**2)) + price * leader.size
        return math.inf if np.isnan(total) else float(total)

    lengths: dict[View, float] = {
        view: length(
            min(book.values(), key=lambda leader: math.log(leader.loss) + price * leader.size)
        )
        for (view, rows), book in leaders.books.items()
        if book and rows == sample.rows
    }
    views = sorted(lengths, key=lengths.__getitem__)[:count]
    return [Plan(view, options.operators, options.max_size, node_price=price) for view in views]
