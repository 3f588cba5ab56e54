"""Finds sinusoids whose fitted frequency is too high for the rows to follow.

Some frequency fits any noise on a few rows, or the digits that a digitised figure left behind.
"""

import math

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, values

# Nats. A variable star too is seen once in many cycles, so a clear signal or more rows outweigh it.
PRICE = 25.0
_PERIODIC = {operator.token for operator in op.OPERATORS if operator.is_periodic}


def price_of_aliases(tree: Node, columns: np.ndarray) -> float:
    """For a formula with such a sinusoid: one that has fewer than two points to a cycle."""
    phases = (node.children[0] for node in tree.walk() if node.token in _PERIODIC)
    fitted = (phase for phase in phases if phase.free_values())
    return PRICE * any(_is_too_fast(values(phase, columns)) for phase in fitted)


@np.errstate(all="ignore")
def _is_too_fast(phases: np.ndarray) -> bool:
    points = np.unique(phases)
    # Two points are a switch, which a sine only rescales. The median ignores gaps between runs.
    return len(points) > 2 and bool(np.median(np.diff(points)) > math.pi)
