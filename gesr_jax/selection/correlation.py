"""Errors that are correlated along a column, as when an instrument drifts or runs differ.

Neighbouring rows then repeat each other, so a closer fit is less evidence than it seems.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.language.tree import Node
from gesr_jax.selection.evidence import Evidence

# Smooth residuals may also mean that the law is yet to be found, so a closer fit always counts.
LEAST_SHARE, LEAST_ROWS = 0.25, 12
MOST_DRIFT = 10  # times the leader's loss; a larger misfit is no drift of the errors
LEAST_POINTS = 5  # fewer values of a column are kinds, and no order
MOST_ROWS = 100_000  # that are sorted; they are neighbours, since a sample would thin them out


class Correlation(NamedTuple):
    """Of AR(1) errors."""

    value: float = 0.0
    column: int | None = None

    @property
    def share(self) -> float:
        """The effective sample size, over the rows."""
        return (1 - self.value) / (1 + self.value)


@np.errstate(all="ignore")
def correlation_of(tree: Node, evidence: Evidence) -> Correlation:
    """The strongest along any column, if the evidence allows for one and it is significant."""
    problem = evidence.problem
    if evidence.least_correlation is None or not problem.names:
        return Correlation()
    # A table that is sorted by its target has that order among ties, which is no correlation.
    rows = np.random.default_rng(0).permutation(min(problem.rows, MOST_ROWS))
    errors = evidence.residuals(tree)[rows]
    groups = () if problem.groups is None else (problem.groups[rows],)
    products = np.zeros(len(problem.names))
    for place, points in enumerate(problem.columns[: len(problem.names), rows]):
        if len(np.unique(points[:1000])) >= LEAST_POINTS:
            ordered = errors[np.lexsort((points, *groups))]
            products[place] = ordered[1:] @ ordered[:-1]
    value, column = float(products.max() / (errors @ errors)), int(products.argmax())
    is_significant = value > evidence.least_correlation / np.sqrt(len(rows))
    if evidence.is_exact(errors @ errors) or not is_significant:
        return Correlation()
    return Correlation(value, column)


def discount(share: float, excess: Any, evidence: Evidence) -> Any:
    """The part of a formula's cost of errors over the leader's, in nats, that does not count."""
    most = 0.5 * evidence.effective_rows * math.log(MOST_DRIFT)
    return (1 - share) * np.minimum(excess, most)


def independent_share(leader: Node, evidence: Evidence) -> float:
    """Of the rows, that counts when formulas are compared."""
    share = correlation_of(leader, evidence).share
    return min(max(share, LEAST_SHARE, LEAST_ROWS / evidence.problem.rows), 1)
