"""Chooses what some islands refine on a noisy table, where the best formula may be a long one.

Other islands look for laws. They favour small parents, and restart unless the loss falls by a
fifth. Over hundreds of rows a fall of a hundredth is already evidence, and many of those add up.
"""

import math

import numpy as np

from gesr_jax.evolution.hall_of_fame import Elite, HallOfFame
from gesr_jax.evolution.island_configs import IslandConfig
from gesr_jax.language.tree import values
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.transforms import DataTransform

SHARE = 0.5  # of the islands
NATS_A_NODE = 3  # about what description length asks, with the constants' digits
WAIT_AFTER_GROWTH = 0.3  # of the usual wait, since a larger sample starts with fitted parents


def refining_configs(
    hall_of_fame: HallOfFame, sample: Problem, options: Options, count: int
) -> list[IslandConfig]:
    """For the views whose leaders describe the sample most briefly, in that order."""
    if sample.groups is not None or not sample.knowledge.loss.is_least_squares:
        return []
    price = 2 * NATS_A_NODE / sample.rows

    def length(elite: Elite) -> float:
        with np.errstate(all="ignore"):
            errors = values(elite.formula(), sample.columns) - sample.y
            total = np.log(np.sum(sample.weights * errors**2)) + price * elite.size
        return math.inf if np.isnan(total) else float(total)

    lengths: dict[DataTransform, float] = {
        transform: length(
            min(by_size.values(), key=lambda elite: math.log(elite.loss) + price * elite.size)
        )
        for (transform, rows), by_size in hall_of_fame.by_transform.items()
        if by_size and rows == sample.rows
    }
    transforms = sorted(lengths, key=lengths.__getitem__)[:count]
    return [
        IslandConfig(transform, options.operators, options.max_size, node_price=price)
        for transform in transforms
    ]
