"""A formula that the user wrote, with the starts and bounds of its named constants, checked."""

import math
import numbers
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.language.parsing import parse_named
from gesr_jax.language.tree import Node, constant, frozen, variable
from gesr_jax.problem.group_constants import GroupConstants
from gesr_jax.problem.options import suggestion
from gesr_jax.problem.problem import Problem


class Model(NamedTuple):
    """Axes: C named constants."""

    tree: Node  # the named constants are its only free leaves, and each holds its place in `names`
    names: list[str]  # distinct, in order of first appearance
    start: np.ndarray | None
    bounds: np.ndarray  # [2, C]: lower and upper
    varying: tuple[str, ...] = ()  # those that differ by group

    @classmethod
    def of(cls, tree: Node) -> "Model":
        """In which each free leaf is a constant of its own, without bounds."""
        places = range(len(tree.free_values()))
        bounds = np.outer([-np.inf, np.inf], np.ones(len(places)))
        return cls(tree.with_free_values(places), list(map(str, places)), None, bounds)

    @property
    def ties(self) -> list[int]:
        """Which of `names` each free leaf holds."""
        return constants_in(self.tree)

    @property
    def labels(self) -> list[str]:
        """The name of each free leaf; one name may stand several times."""
        return [self.names[place] for place in self.ties]

    def at(self, point: np.ndarray) -> Node:
        return self.tree.with_free_values(point[self.ties])

    def substituted(self, change: Callable[[int], Node]) -> Node:
        """The tree, with what `change` gives for each constant's place."""
        return self.tree.map_free(lambda place: change(int(place)))

    def printed(self, values: Mapping[str, float], width: int) -> Node:
        """A constant that differs by group prints by name, as a variable after `width` columns."""
        named = {name: variable(column) for column, name in enumerate(self.varying, width)}
        leaves = [named.get(name) or constant(values[name]) for name in self.names]
        return self.substituted(leaves.__getitem__)

    def holding(self, fixed: Mapping[str, float]) -> "Model":
        """With these constants turned into numbers."""
        kept = [place for place, name in enumerate(self.names) if name not in fixed]
        tree = self.substituted(
            lambda c: constant(kept.index(c)) if c in kept else frozen(fixed[self.names[c]])
        )
        start = None if self.start is None else self.start[kept]
        varying = tuple(name for name in self.varying if name not in fixed)
        return Model(tree, [self.names[c] for c in kept], start, self.bounds[:, kept], varying)

    def by_group(self, problem: Problem) -> "Model":
        """With a constant such as ka[3] for each group, over the groups' indicator columns."""
        labels = problem.group_labels
        parts = [[f"{n}[{g}]" for g in labels] if n in self.varying else [n] for n in self.names]
        counts = list(map(len, parts))
        places = np.split(np.arange(sum(counts)), np.cumsum(counts))
        make = GroupConstants.of(problem).make
        tree = self.substituted(
            lambda c: make(places[c].tolist()) if counts[c] > 1 else constant(places[c][0])
        )
        start = None if self.start is None else np.repeat(self.start, counts)
        names = [name for part in parts for name in part]
        return Model(tree, names, start, np.repeat(self.bounds, counts, axis=1))


def constants_in(node: Node) -> list[int]:
    """The place of each free leaf's constant, in a part of a model's tree."""
    return [int(place) for place in node.free_values()]


def check_models(
    texts: Sequence[str], problem: Problem, start: Any, bounds: Any, fixed: Any, shared: Any
) -> list[Model]:
    """Each name that an option gives must stand in at least one of the formulas."""
    columns, options = problem.names, {"start": start, "bounds": bounds, "fixed": fixed}
    for option, mapping in options.items():
        if mapping is not None and not isinstance(mapping, Mapping):
            raise TypeError(f"{option} must be a dict by constant name, got {mapping!r}.")
    fixed, shared = fixed or {}, _shared(shared, problem)
    # With a start, a misspelt column is refused; without one it can only be taken for a constant.
    constants = None if start is None else [*start, *fixed]
    parsed = [parse_named(problem.with_known_indicators(t), columns, constants) for t in texts]
    known = list(dict.fromkeys(label for _, labels in parsed for label in labels))
    for option, given in (*options.items(), ("shared", shared)):
        for name in (name for name in given or () if name not in known):
            cause = "a column" if name in columns else "not in the formula"
            raise ValueError(
                f"{option} names {name!r}, which is {cause}.{suggestion(str(name), known)}"
            )
    limits = {name: _bounds(name, (bounds or {}).get(name, (None, None))) for name in known}
    for option, mapping in (("start", start), ("fixed", fixed)):
        for name, value in (mapping or {}).items():
            _check_value(f"{option}[{name!r}]", value, *limits[name])

    def model(text: str, tree: Node, labels: list[str]) -> Model:
        names = list(dict.fromkeys(labels))
        if start is None and len(names) > 1 and not tree.columns():
            listed = ", ".join(columns)
            raise ValueError(f"The formula {text!r} uses none of the columns: {listed:.300}.")
        return Model(
            tree.with_free_values(map(names.index, labels)),
            names,
            None if start is None else np.array([start.get(name, 0) for name in names], float),
            np.array([limits[name] for name in names], float).reshape(-1, 2).T,
            tuple(name for name in names if problem.group_labels and name not in shared),
        )

    return [model(text, *read).holding(fixed) for text, read in zip(texts, parsed, strict=True)]


def _shared(shared: Any, problem: Problem) -> list[str]:
    if shared is None:
        return []
    if not isinstance(shared, Iterable):
        raise TypeError(f"shared must be a list of constants' names, got {shared!r}.")
    if not problem.group_labels:
        raise ValueError("shared names the constants that groups have in common. Give groups too.")
    return [shared] if isinstance(shared, str) else list(shared)


def _check_value(what: str, value: Any, low: float, high: float) -> None:
    if not (isinstance(value, numbers.Real) and math.isfinite(value)):
        raise ValueError(f"{what} must be a finite number, got {value!r}.")
    if not low <= float(value) <= high:
        raise ValueError(f"{what} is {value}, outside its bounds {low} to {high}.")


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
