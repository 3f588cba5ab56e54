"""Finds whether a formula diverges between the rows of a table, or just beyond them."""

import functools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, values
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.distances import distance_keys, in_unit_box

ROWS, PROBES, NEIGHBOURS = 500, 2000, 8
BEYOND = 0.1  # of a column's range, or of the distance to 0 if that is less
MARGIN = 3  # ranges of the target, outside its range
PAIRS, HALVINGS = 8, 14
PLANE = 2  # in so few columns the rows outline their region, such as v < c; in more they do not
# Laws have poles too. So one is not forbidden, but must bring the loss down by a third.
PRICE, PRICE_A_ROW = 5.0, 0.5 * math.log(1.5)
MOST_ROWS = 2000


class PoleFinder:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.has_pole = functools.cache(self._has_pole)

    def price(self, tree: Node, rows: float) -> float:
        """In nats."""
        return (PRICE + PRICE_A_ROW * rows) * self.has_pole(tree)

    def _has_pole(self, tree: Node) -> bool:
        return _meets_singularity(tree, self._box) and (
            self._diverges(tree, self._probes)
            or (len(tree.columns()) > PLANE and bool(np.isnan(values(tree, self._mixed)).any()))
            or any(self._diverges(tree, self._zeros_of(divisor)) for divisor in _divisors(tree))
        )

    def _diverges(self, tree: Node, points: np.ndarray) -> bool:
        outputs, problem = values(tree, points), self._problem
        # Log-odds, and what a user's loss compares with the target, need not be on its scale.
        has_own_scale = problem.knowledge.loss.needs_raw_target
        usual = values(tree, problem.columns) if has_own_scale else problem.y
        reach = MARGIN * np.ptp(usual)
        return not np.all((usual.min() - reach <= outputs) & (outputs <= usual.max() + reach))

    @functools.cached_property
    def _probes(self) -> np.ndarray:
        """Rows, points on the line or in the box between neighbours, and some further out.

        They keep near the rows, since columns that go together leave most of their box empty.
        """
        rng = np.random.default_rng(0)
        rows = self._problem.sample(ROWS, rng).columns
        if rows.shape[1] >= MOST_ROWS:  # a sample has some rows of every group
            rows = rows[:, :: rows.shape[1] // ROWS]
        with np.errstate(all="ignore"):
            ranges, scaled = np.ptp(rows, axis=1, keepdims=True), in_unit_box(rows)
            nearest = np.argsort(distance_keys(rows), axis=1)[:, : NEIGHBOURS + 1]
            anchors = np.resize(np.arange(rows.shape[1]), PROBES)
            other = nearest[anchors, rng.integers(nearest.shape[1], size=PROBES)]
            shares = rng.uniform(-0.5, 1.5, (len(rows), PROBES)).clip(0, 1)  # corners, often
            shares = shares[:1] if len(rows) <= PLANE else shares
            between = rows[:, anchors] + shares * (rows[:, other] - rows[:, anchors])
            outwards = 2 * (scaled - scaled.mean(axis=1, keepdims=True)).clip(-0.5, 0.5)
            beyond = rows + BEYOND * outwards * np.minimum(ranges, np.abs(rows))
        points = np.hstack([rows, between, beyond])
        # Nothing lies between the two values of a switch, or between groups.
        switches = [len(np.unique(column)) <= 2 for column in rows]
        points[switches] = np.hstack([rows, rows[:, anchors], rows])[switches]
        return points

    @functools.cached_property
    def _box(self) -> np.ndarray:
        """Points in a box a little larger than the rows', many of them on its faces."""
        columns = self._problem.columns
        low, high = (extreme(columns, axis=1, keepdims=True) for extreme in (np.min, np.max))
        low, high = (
            end + BEYOND * np.minimum(high - low, np.abs(end)) * side
            for end, side in ((low, -1), (high, 1))
        )
        shares = np.random.default_rng(0).uniform(-0.2, 1.2, (len(columns), PROBES)).clip(0, 1)
        return np.asarray(low * (1 - shares) + high * shares)

    @functools.cached_property
    def _mixed(self) -> np.ndarray:
        """All over the rows' box. A formula may be far off there, but must have a value."""
        rng, named = np.random.default_rng(0), len(self._problem.names)
        points = self._problem.columns[:, rng.integers(self._problem.rows, size=PROBES)]
        for mixed, column in zip(points[:named], self._problem.columns, strict=False):
            choices = [*rng.choice(column, 16), *[column.min(), column.max()] * 4]
            mixed[:] = rng.choice(choices, PROBES)
        return points

    def _zeros_of(self, divisor: Node) -> np.ndarray:
        """Points very near where it changes sign, by bisection."""
        outputs, points = values(divisor, self._probes), self._probes
        above, below = (np.flatnonzero(side) for side in (outputs > 0, outputs < 0))
        count = min(len(above), len(below), PAIRS)
        high = points[:, above[np.argsort(np.abs(outputs[above]))[:count]]]
        low = points[:, below[np.argsort(np.abs(outputs[below]))[:count]]]
        for _ in range(HALVINGS if count else 0):
            middle = high / 2 + low / 2
            is_above = values(divisor, middle)[None] > 0
            high, low = np.where(is_above, middle, high), np.where(is_above, low, middle)
        return high


def _divisors(tree: Node) -> Iterator[Node]:
    for node in (node for node in tree.walk() if node.children):
        operator = op.BY_TOKEN[node.token]
        # A logarithm diverges too slowly to count.
        if operator.pole is not None and not operator.is_transcendental:
            yield from _factors(node.children[operator.pole])
        elif operator is op.POW and node.children[1].value < 0:
            yield from _factors(node.children[0])
        elif operator is op.TAN:
            yield call(op.COS, *node.children)


def _factors(node: Node) -> Iterator[Node]:
    """The parts whose zeros it shares, since a square does not change sign at them."""
    if node.children and node.token != op.DIV.token and (count := op.BY_TOKEN[node.token].factors):
        for child in node.children[:count]:
            yield from _factors(child)
    elif not node.is_number:
        yield node


@np.errstate(all="ignore")
def _meets_singularity(tree: Node, points: np.ndarray) -> bool:
    """Whether a divisor, or what stands under a root or logarithm, can reach 0 among the points.

    A mere steep rise, as of a power law over many decades, is no pole.
    """

    def visit(node: Node) -> tuple[Any, bool, bool]:
        """Its values, whether it or a part of it reaches 0, and the answer for it."""
        if not node.children:
            found = np.float64(node.value) if node.is_number else points[node.column]
            return found, found.min() <= 0 <= found.max(), False
        operator = op.BY_TOKEN[node.token]
        arguments, vanish, meet = zip(*map(visit, node.children), strict=True)
        found = operator.apply(np, *arguments)
        may_diverge = operator.pole is not None or operator is op.POW
        meets = operator is op.TAN or (may_diverge and vanish[operator.pole or 0])
        low, high = np.min(found), np.max(found)  # NaN if any is
        return found, low <= 0 <= high or any(vanish), meets or np.isnan(low) or any(meet)

    return bool(visit(tree)[2])
