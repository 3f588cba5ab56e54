"""A formula that the user wrote, with the starts and bounds of its named constants, checked."""

import math
import numbers
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.language.parsing import parse_named
from gesr_jax.language.tree import Node
from gesr_jax.problem.options import suggestion


class Model(NamedTuple):
    tree: Node  # the named constants are its only free leaves
    labels: list[str]  # the name of each free leaf; one name may stand several times
    names: list[str]  # distinct, in order of first appearance
    start: np.ndarray | None
    bounds: np.ndarray  # [2, C]: lower and upper

    @property
    def ties(self) -> list[int]:
        """Which of `names` each free leaf holds."""
        return [self.names.index(label) for label in self.labels]

    def at(self, point: np.ndarray) -> Node:
        return self.tree.with_free_values(point[self.ties])


def check_model(text: str, columns: Sequence[str], start: Any, bounds: Any) -> Model:
    for option, mapping in (("start", start), ("bounds", bounds)):
        if mapping is not None and not isinstance(mapping, Mapping):
            raise TypeError(f"{option} must be a dict by constant name, got {mapping!r}.")
    # With a start, a misspelt column is refused; without one it can only be taken for a constant.
    tree, labels = parse_named(text, columns, None if start is None else list(start))
    names = list(dict.fromkeys(labels))
    for option, mapping in (("start", start), ("bounds", bounds)):
        for name in mapping or {}:
            if name not in names:
                cause = "a column" if name in columns else "not in the formula"
                advice = suggestion(str(name), names)
                raise ValueError(f"{option} names {name!r}, which is {cause}.{advice}")
    if start is None and len(names) > 1 and not tree.columns():
        listed = ", ".join(columns)
        raise ValueError(f"The formula {text!r} uses none of the columns: {listed:.300}.")

    limits = [_bounds(name, (bounds or {}).get(name, (None, None))) for name in names]
    box = np.array(limits, float).reshape(-1, 2).T
    if start is None:
        return Model(tree, labels, names, None, box)
    for name, (low, high) in zip(names, limits, strict=True):
        value = start[name]
        if not (isinstance(value, numbers.Real) and math.isfinite(value)):
            raise ValueError(f"start[{name!r}] must be a finite number, got {value!r}.")
        if not low <= start[name] <= high:
            raise ValueError(f"start[{name!r}] is {value}, outside its bounds {low} to {high}.")
    return Model(tree, labels, names, np.array([start[n] for n in names], float), box)


def _bounds(name: str, pair: Any) -> tuple[float, float]:
    try:
        low, high = pair
        low = -math.inf if low is None else float(low)
        high = math.inf if high is None else float(high)
    except (TypeError, ValueError):
        raise ValueError(f"bounds[{name!r}] must be (lower, upper), got {pair!r}.") from None
    if not low < high:
        raise ValueError(f"bounds[{name!r}] must have lower < upper, got {pair!r}.")
    return low, high
