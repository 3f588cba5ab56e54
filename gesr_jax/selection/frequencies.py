"""The prior of a fitted frequency: the rows should show its cycles, and be able to follow them.

Some high frequency fits any noise on a few rows, and a low one imitates any smooth bend.
"""

import math

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, values

# Nats. A variable star too is seen once in many cycles, so a clear signal or more rows outweigh it.
ALIAS_PRICE = 25.0
# Some wave takes a little from any smooth misfit, so one must bring the loss down by a sixth.
WAVE_PRICE, PRICE_A_ROW, MOST_ROWS = 3.0, 0.5 * math.log(1.2), 200
PART_CYCLE_PRICE = 20.0  # for under three quarters of a cycle
LEAST_ARC = 0.3  # radians
_PERIODIC = {operator.token for operator in op.OPERATORS if operator.is_periodic}


def price_of_frequencies(tree: Node, columns: np.ndarray) -> float:
    """In nats, for the least likely of its waves."""
    phases = [node.children[0] for node in tree.walk() if node.token in _PERIODIC]
    prices = (_price(values(phase, columns), bool(phase.free_values())) for phase in phases)
    return max(prices, default=0.0)


@np.errstate(all="ignore")
def _price(phases: np.ndarray, is_fitted: bool) -> float:
    points, price = np.unique(phases), WAVE_PRICE + PRICE_A_ROW * min(len(phases), MOST_ROWS)
    if not is_fitted:  # one that stays within a turn is of an angle, if it sweeps some arc
        return price * bool(np.abs(points).max() > 2 * math.pi or np.ptp(points) < LEAST_ARC)
    # Two points are a switch, which a sine only rescales. The median ignores gaps between runs.
    if len(points) > 2 and np.median(np.diff(points)) > math.pi:
        return price + ALIAS_PRICE
    return price + PART_CYCLE_PRICE * bool(np.ptp(points) < 1.5 * math.pi)
