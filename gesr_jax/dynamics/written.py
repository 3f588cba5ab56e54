"""Equations that the user wrote, with the starts and bounds of their constants, checked.

Axes: S states, the measured ones first; C constants, then the first values of unmeasured states.
"""

import dataclasses
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.dynamics.field import VectorField
from gesr_jax.dynamics.grid import Grid
from gesr_jax.language.parsing import parse_named
from gesr_jax.language.printing import to_text
from gesr_jax.language.tree import Node, variable
from gesr_jax.problem.model import Model, check_models
from gesr_jax.problem.options import suggestion
from gesr_jax.problem.problem import Problem


class WrittenSystem(NamedTuple):
    plain: list[Model]  # by state, before any constant differs by trajectory
    models: list[Model]  # by state
    names: list[str]  # [C]
    start: np.ndarray  # [C]; NaN where none was given
    bounds: np.ndarray  # [2, C]; equal for a first value that is fixed
    start_places: np.ndarray  # [trajectories, S], as for `VectorField`

    def places(self, state: int) -> list[int]:
        """Of the constants of that state's equation, among all."""
        return [self.names.index(name) for name in self.models[state].names]

    def trees(self) -> list[Node]:
        """Each free leaf holds the place of its constant."""
        return [model.at(np.array(self.places(s), float)) for s, model in enumerate(self.models)]

    def field(self, constants: np.ndarray, grid: Grid) -> VectorField:
        return VectorField(
            self.trees(), constants, grid, self.bounds, self.start_places, is_precise=True
        )


def check_equations(equations: Any) -> dict[str, str]:
    example = {"x": "a*x - b*x*y", "y": "c*x*y - d*y"}
    is_dict = isinstance(equations, Mapping) and equations
    if not (is_dict and all(isinstance(part, str) for pair in equations.items() for part in pair)):
        raise TypeError(
            f"equations must be a dict of each state's right-hand side as text, such as "
            f"{example}; got {equations!r:.200}."
        )
    for name in equations:
        if derivative := re.fullmatch(r"d(.+?) ?/ ?dt|(.+)'", name):
            state = derivative[1] or derivative[2]
            raise ValueError(f"The keys of equations are the states: {state!r}, not {name!r}.")
    return dict(equations)


def uses_time(texts: Iterable[str], names: Sequence[str], time: str, *by_constant: Any) -> bool:
    """Whether that name stands in the equations, and is neither a column nor a known constant."""
    taken = [*names, *(n for given in by_constant if isinstance(given, Mapping) for n in given)]
    return time not in taken and any(time in parse_named(text, names, None)[1] for text in texts)


def check_written(
    texts: Sequence[str], table: Problem, measured: int, varying: Any, **options: Any
) -> WrittenSystem:
    """`table` has a column for each state and control. `options` are start, bounds and fixed."""
    unmeasured, labels = table.names[measured : len(texts)], table.group_labels
    of_constants, of_states = {}, {}
    for option, given in options.items():
        if not (given is None or isinstance(given, Mapping)):
            raise TypeError(f"{option} must be a dict by constant name, got {given!r}.")
        for name in (name for name in given or () if name in table.names[:measured]):
            raise ValueError(f"{option} names the measured state {name!r}, whose start is fitted.")
        of_constants[option] = {n: v for n, v in (given or {}).items() if n not in unmeasured}
        of_states[option] = {n: v for n, v in (given or {}).items() if n in unmeasured}
    ungrouped = dataclasses.replace(table, group_labels=())
    plain = _models(texts, ungrouped, **of_constants)
    known = list(dict.fromkeys(name for model in plain for name in model.names))
    varying = _varying(varying, known, len(labels))
    plain = [m._replace(varying=tuple(n for n in m.names if n in varying)) for m in plain]
    models = [model.by_group(table) if model.varying else model for model in plain]
    entries = {
        name: (np.nan if model.start is None else model.start[place], *model.bounds[:, place])
        for model in models
        for place, name in enumerate(model.names)
    }
    start_places = np.full((len(labels), len(texts)), -1)
    for state, name in enumerate(unmeasured, measured):
        entry = _first_value(name, dataclasses.replace(ungrouped, names=("",)), **of_states)
        for trajectory, label in enumerate(labels):
            start_places[trajectory, state] = len(entries)
            entries[f"the start of {name}" + f" in {label}" * (len(labels) > 1)] = entry
    start, *bounds = np.array(list(entries.values()), float).reshape(-1, 3).T
    return WrittenSystem(plain, models, list(entries), start, np.array(bounds), start_places)


def _models(
    texts: Sequence[str], table: Problem, start: Any, bounds: Any, fixed: Any
) -> list[Model]:
    # A right-hand side may use no column, which `check_models` would take for a misspelling.
    with_a_column = [f"({text}) + {to_text(variable(0), table.names)}" for text in texts]
    for text in texts:
        parse_named(text, table.names, [*start, *fixed] if start else None)  # errors in its words
    models = check_models(with_a_column, table, start or None, bounds, fixed, None)
    return [model._replace(tree=model.tree.children[0]) for model in models]


def _first_value(name: str, table: Problem, **options: Mapping[str, Any]) -> tuple[float, ...]:
    """Its start, and its bounds."""
    start, bounds, fixed = ({"first": o[name]} if name in o else None for o in options.values())
    try:
        (model,) = check_models(["first"], table, start, bounds, fixed, None)
    except ValueError as error:
        raise ValueError(str(error).replace("'first'", repr(name))) from None
    if fixed:
        return (float(fixed["first"]),) * 3
    return (start["first"] if start else np.nan, *model.bounds[:, 0])


def _varying(varying: Any, known: list[str], trajectories: int) -> list[str]:
    if varying is None or varying is False:
        return []
    if not (varying is True or isinstance(varying, Iterable)):
        raise TypeError(f"varying must be a list of constants' names, or True; got {varying!r}.")
    names = known if varying is True else [varying] if isinstance(varying, str) else list(varying)
    for name in (name for name in names if name not in known):
        advice = suggestion(str(name), known)
        raise ValueError(f"varying names {name!r}, which is no fitted constant.{advice}")
    if names and trajectories < 2:
        raise ValueError("varying needs several trajectories. Label them with `trajectory`.")
    return names
