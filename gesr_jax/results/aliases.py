"""Finds waves that are too fast for the rows to follow.

Some frequency threads any noise on a few rows, or the digits that a digitised figure left behind.
"""

import math

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, values
from gesr_jax.problem.problem import Problem

# A variable star is seen once in many cycles too. So such a wave must cut the loss to a fifth.
PRICE_A_ROW = 0.5 * math.log(5)
_WAVES = {op.SIN.token, op.COS.token, op.TAN.token}


def price_of_aliases(tree: Node, problem: Problem, rows: float) -> float:
    """In nats, for a formula with a wave that has fewer than two points to a cycle."""
    phases = (
        values(own.children[0], problem.columns) for own in tree.walk() if own.token in _WAVES
    )
    return PRICE_A_ROW * rows * any(map(_is_too_fast, phases))


@np.errstate(all="ignore")
def _is_too_fast(phases: np.ndarray) -> bool:
    points = np.unique(phases)
    # Two points are a switch, which a wave only rescales. The median ignores gaps between runs.
    return len(points) > 2 and bool(np.median(np.diff(points)) > math.pi)
