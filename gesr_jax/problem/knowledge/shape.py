"""Bounds and monotonicity, checked on lines through a box. That is a dense test, and no proof."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, values
from gesr_jax.problem.knowledge.constraints import Constraints, column_of, interval

ON_DEVICE, WHILE_POLISHING, AT_LAST = (8, 16), (48, 33), (128, 1025)  # lines, and points on each
ROUNDING = 1e-12


class Probes(NamedTuple):
    columns: np.ndarray  # [D, lines * points]
    directions: np.ndarray  # [lines * points - 1]: 1 if the next value must not be lower, -1, or 0


@dataclasses.dataclass(frozen=True, eq=False)
class Shape:
    lower: float
    upper: float
    directions: dict[int, int]  # by column: 1 for increasing, -1 for decreasing
    box: np.ndarray  # [D, 2]
    _probes: dict[tuple[int, int], Probes] = dataclasses.field(default_factory=dict, init=False)

    def probes(self, density: tuple[int, int]) -> Probes:
        if density not in self._probes:
            self._probes[density] = self._drawn(*density)
        return self._probes[density]

    def violations(self, tree: Node, is_last: bool) -> Iterator[str]:
        columns, directions = self.probes(AT_LAST if is_last else WHILE_POLISHING)
        outputs = values(tree, columns)
        if not np.isfinite(outputs).all() or (is_last and _has_pole(tree, columns)):
            yield "being finite over its ranges"
            return
        if outputs.min() < self.lower or outputs.max() > self.upper:
            yield "sign or bounds"
        if (directions * np.diff(outputs) < -ROUNDING * np.abs(outputs[1:])).any():
            yield "increasing or decreasing"

    def _drawn(self, lines: int, points: int) -> Probes:
        """Lines run along a column: half through corners, the rest through random points."""
        rng, (low, high) = np.random.default_rng(0), self.box.T[..., None, None]
        varying = np.flatnonzero(self.box[:, 0] < self.box[:, 1]).tolist()
        along = list(self.directions) or varying or [0]
        shares = rng.random((len(self.box), lines, 1))
        shares[:, : lines // 2] = shares[:, : lines // 2].round()
        shares, directions = np.repeat(shares, points, axis=2), np.zeros((lines, points))
        for line in range(lines):
            column = along[line % len(along)]
            inner = (np.arange(points - 2) + rng.random(points - 2)) / (points - 2)
            shares[column, line] = [0, *inner, 1]
            directions[line, :-1] = self.directions.get(column, 0)
        with np.errstate(all="ignore"):
            # On a range of several decades, every third line is even in the logarithm.
            is_even = (low <= 0) | (high < 100 * low) | (np.arange(lines) % 3 > 0)[None, :, None]
            columns = np.where(is_even, low + shares * (high - low), low * (high / low) ** shares)
        columns = np.clip(columns, low, high).reshape(len(self.box), -1)
        return Probes(columns, directions.ravel()[:-1])


def _has_pole(tree: Node, columns: np.ndarray) -> bool:
    """A divisor that takes both signs in the box is 0 somewhere between the probes."""

    def vanishes(node: Node) -> bool:
        outputs = values(node, columns)
        count = op.BY_TOKEN[node.token].factors if node.children else 0
        return outputs.min() < 0 < outputs.max() or any(map(vanishes, node.children[:count]))

    def divisor(node: Node) -> Node | None:
        if node.token == op.TAN.token:
            return node._replace(token=op.COS.token)
        if node.token == op.POW.token and values(node.children[1], columns).min() < 0:
            return node.children[0]
        pole = op.BY_TOKEN[node.token].pole if node.children else None
        return None if pole is None else node.children[pole]

    return any(vanishes(part) for part in map(divisor, tree.walk()) if part)


def check_shape(given: Constraints, names: Sequence[str], columns: np.ndarray) -> Shape | None:
    lower, upper = interval(given.bounds or (None, None), "bounds")
    if given.sign not in (None, "positive", "negative"):
        raise ValueError(f"sign must be 'positive' or 'negative', got {given.sign!r}.")
    lower = max(lower, 0) if given.sign == "positive" else lower
    upper = min(upper, 0) if given.sign == "negative" else upper
    if lower >= upper:
        raise ValueError(
            f"sign={given.sign!r} and bounds={given.bounds} leave no room for a formula."
        )
    for name in set(given.increasing) & set(given.decreasing):
        raise ValueError(f"{name!r} cannot be both increasing and decreasing.")
    directions = {column_of(name, names, "increasing"): 1 for name in given.increasing}
    directions |= {column_of(name, names, "decreasing"): -1 for name in given.decreasing}
    box = np.column_stack([columns.min(axis=1), columns.max(axis=1)])
    for name, pair in (given.ranges or {}).items():
        column, ends = column_of(str(name), names, "ranges"), interval(pair, f"ranges[{name!r}]")
        box[column] = np.where(np.isfinite(ends), ends, box[column])
        if box[column, 0] > box[column, 1] or math.inf in map(abs, filter(None, pair)):
            raise ValueError(f"ranges[{name!r}] must be finite and hold something, got {pair!r}.")
    if directions or math.isfinite(lower) or math.isfinite(upper):
        return Shape(lower, upper, directions, box)
    if given.ranges:
        raise ValueError("ranges is where sign, bounds, increasing or decreasing hold; give one.")
    return None
