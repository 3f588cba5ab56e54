"""Finds a formula whose values rest on rounding error, as when it divides by sin(2*pi).

Another library, or exact arithmetic, would give other values for it.
"""

from typing import Any

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, values
from gesr_jax.selection.evidence import Evidence

ROWS = 2000
ROUNDING = 4e-16  # of each intermediate value
MOST_SHARE, NEGLIGIBLE = 1e-4, 1e-12  # of its loss, and of the variance, that rounding may make
_EXACT = {op.STEP.token, op.MIN.token, op.MAX.token, op.ABS.token, op.RELU.token}


@np.errstate(all="ignore")
def rests_on_rounding(tree: Node, loss: float, evidence: Evidence) -> bool:
    """By stochastic arithmetic: each value that a machine would round is moved as much."""
    rng, columns = np.random.default_rng(0), evidence.rows.columns[:, :ROWS]

    def perturbed(node: Node) -> Any:
        if not (node.children or node.is_number):
            return columns[node.column]
        if node.is_number:  # the data's own numbers are what they are, but pi is not
            value = np.float64(node.value)
            is_rounded = node.token == op.FROZEN and node.value % 0.25
        else:
            value = op.BY_TOKEN[node.token].apply(np, *map(perturbed, node.children))
            is_rounded = node.token not in _EXACT and (value % 1 != 0)
        return value * (1 + ROUNDING * np.sign(is_rounded * 1.0) * rng.choice([-1, 1]))

    moved = (perturbed(tree) - values(tree, columns)) * evidence.rows.sqrt_weights[:ROWS]
    return bool(np.nansum(moved**2) > MOST_SHARE * loss + max(NEGLIGIBLE, evidence.floor))
