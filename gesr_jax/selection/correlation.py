"""Errors that are correlated along a column, as when an instrument drifts or runs differ.

Neighbouring rows then repeat each other, so a closer fit is less evidence than it seems.
"""

import math
import weakref
from typing import NamedTuple

import numpy as np

from gesr_jax.language.tree import Node
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.distances import distance_keys
from gesr_jax.selection.evidence import Evidence

# Smooth residuals may also mean that the law is yet to be found, so a closer fit always counts.
LEAST_SHARE, LEAST_ROWS = 0.25, 12
MOST_DRIFT = 10  # times the leader's loss; a larger misfit is no drift of the errors
CLEAR = 0.3  # of the variance
LEAST_POINTS = 5  # fewer values of a column are kinds, and no order
MOST_ROWS = 100_000  # that are sorted; they are neighbours, since a sample would thin them out
SIGNIFICANT = 2.5  # standard errors of an autocorrelation
PAIRED_ROWS = 1000  # that are compared with their nearest neighbour

_Orders = tuple[np.ndarray, dict[int, np.ndarray]]
_ORDERS = weakref.WeakKeyDictionary[Problem, _Orders]()  # sorting takes longer than the test
_PAIRS = weakref.WeakKeyDictionary[Problem, np.ndarray]()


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
    rows, orders = _ORDERS.get(problem) or _ORDERS.setdefault(problem, _orders(problem))
    errors = evidence.residuals(tree)[rows]
    products = np.zeros(len(problem.names))
    for place, order in orders.items():
        ordered = errors[order]
        products[place] = ordered[1:] @ ordered[:-1]
    value, column = float(products.max() / (errors @ errors)), int(products.argmax())
    is_significant = value > evidence.least_correlation / np.sqrt(len(rows))
    if evidence.is_exact(errors @ errors) or not is_significant:
        return Correlation()
    return Correlation(value, column)


def _orders(problem: Problem) -> _Orders:
    """The rows that are examined, and their order along each column that has one."""
    # A table that is sorted by its target has that order among ties, which is no correlation.
    rows = np.random.default_rng(0).permutation(min(problem.rows, MOST_ROWS))
    groups = () if problem.groups is None else (problem.groups[rows],)
    return rows, {
        place: np.lexsort((points, *groups))
        for place, points in enumerate(problem.columns[: len(problem.names), rows])
        if len(np.unique(points[:1000])) >= LEAST_POINTS
    }


def discounts(
    leader: Node, place: int, losses: np.ndarray, costs: np.ndarray, evidence: Evidence
) -> np.ndarray:
    """The nats that each formula's cost of errors loses, beside the leader's at that `place`.

    Correlation excuses a slightly worse fit. It does not excuse missing most of a clear signal.
    """
    most, explained = 0.5 * evidence.effective_rows * math.log(MOST_DRIFT), 1 - losses[place]
    misses = (explained > CLEAR) & (1 - losses < explained / 2)
    excess = np.where(misses, 0, np.clip(costs - costs[place], -most, most))
    return (1 - independent_share(leader, evidence)) * excess


def independent_share(leader: Node, evidence: Evidence) -> float:
    """Of the rows, that counts when formulas are compared."""
    share = correlation_of(leader, evidence).share
    return min(max(share, LEAST_SHARE, LEAST_ROWS / evidence.problem.rows), 1)


@np.errstate(all="ignore")
def cost_of_smooth_misfit(tree: Node, evidence: Evidence) -> float:
    """The nats by which a formula would fall behind if it left twice the smooth misfit.

    That is the part of each error which the nearest row, in all columns at once, shares.
    """
    problem = evidence.problem
    if problem not in _PAIRS:
        _PAIRS[problem] = _nearest_pairs(problem)
    errors = evidence.residuals(tree)[_PAIRS[problem]]
    shared = np.corrcoef(errors)[0, 1] - SIGNIFICANT / math.sqrt(errors.shape[1])
    if not shared > 0:
        return 0.0
    return 0.5 * independent_share(tree, evidence) * evidence.effective_rows * math.log1p(shared)


def _nearest_pairs(problem: Problem) -> np.ndarray:
    """[2, P] row numbers: some rows, and the nearest to each among them."""
    rows = np.random.default_rng(0).permutation(problem.rows)[:PAIRED_ROWS]
    distances = distance_keys(problem.columns[:, rows])
    np.fill_diagonal(distances, np.inf)
    return np.stack([rows, rows[distances.argmin(axis=1)]])
