"""Chooses what some islands refine on a noisy table, where the best formula may be a long one.

Other islands look for laws. They favour small parents, and restart unless the loss falls by a
fifth. Over hundreds of rows a fall of a hundredth is already evidence, and many of those add up.
"""

import math

import numpy as np

from gesr_jax.evolution.hall_of_fame import Elite, HallOfFame
from gesr_jax.evolution.island_configs import IslandConfig
from gesr_jax.language.tree import values
from gesr_jax.problem.measures import node_price
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem


def refining_configs(
    hall_of_fame: HallOfFame, sample: Problem, options: Options, count: int
) -> list[IslandConfig]:
    """For the transforms whose elites describe the sample most briefly, in that order."""
    loss = sample.knowledge.loss
    price = node_price(sample.rows) * loss.power / 2

    @np.errstate(all="ignore")
    def score(elite: Elite) -> float:
        predicted = values(elite.formula(), sample.columns)
        squares = (predicted - sample.y) ** 2
        losses = squares if loss.is_least_squares else loss.of_rows(predicted, sample.y)
        total = np.log(np.sum(sample.weights * losses)) + price * elite.size
        return math.inf if np.isnan(total) else float(total)

    scores = {
        transform: score(min(by_size.values(), key=lambda elite: elite.score(price)))
        for (transform, rows), by_size in hall_of_fame.by_transform.items()
        if by_size and rows == sample.rows and not transform.relaxed
    }
    return [
        IslandConfig(transform, options.operators, options.max_size, node_price=price)
        for transform in sorted(scores, key=scores.__getitem__)[:count]
    ]
