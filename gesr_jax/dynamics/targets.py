"""What the user knows of each equation, checked."""

import dataclasses
import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.dynamics.table import VELOCITY, TrajectoryTable
from gesr_jax.dynamics.weak_form import NOTHING
from gesr_jax.language.parsing import parse_named
from gesr_jax.language.tree import Node, values
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.knowledge.checking import informed
from gesr_jax.problem.knowledge.constraints import Constraints, as_constraints
from gesr_jax.problem.knowledge.units import Units, as_units
from gesr_jax.problem.options import Options, suggestion
from gesr_jax.problem.problem import Problem


class Target(NamedTuple):
    """One derivative, and what was given for it."""

    problem: Problem
    known_terms: Node
    settings: dict[str, Any]  # for `check_setup`


def checked_targets(
    table: TrajectoryTable, known: Any, options: dict[str, Any], checked: Options
) -> list[Target]:
    if not (known is None or isinstance(known, Mapping)):
        example = {"x": "-0.5 * x"}
        raise TypeError(f"known must be a dict by state, such as {example}, got {known!r}.")
    states, targets = table.roles.states, []
    for index, state in enumerate(states):
        name = f"d{table.states[index - len(states)]}/dt"
        template, guesses, constraints = (
            _for_state(option, options.get(option), state, states)
            for option in ("template", "guesses", "constraints")
        )
        given = {
            "template": template,
            "guesses": [guesses] if isinstance(guesses, str) else guesses or (),
            "constraints": constraints and as_constraints(constraints),
            "units": options.get("units") and _units(options["units"], table, state, name),
        }
        problem = problem_of(table, table.derivative(index), name)
        problem = informed(problem, checked, "squared", **given)
        terms = _known_terms(_for_state("known", known, state, states), problem)
        targets.append(Target(problem, terms, options | given))
    return targets


def problem_of(table: TrajectoryTable, y: np.ndarray, target: str) -> Problem:
    problem = check_problem(dict(zip(table.names, table.columns, strict=True)), {target: y})
    return dataclasses.replace(problem, labelled=table.roles.labelled)


def _for_state(option: str, value: Any, state: str, states: tuple[str, ...]) -> Any:
    fields = {field.name for field in dataclasses.fields(Constraints)}
    if not isinstance(value, Mapping) or (option == "constraints" and value.keys() <= fields):
        return value
    value = {key if key in states else str(key).removesuffix(VELOCITY): value[key] for key in value}
    for name in value.keys() - set(states):
        known = [*states, *fields] if option == "constraints" else states
        advice = suggestion(str(name), known)
        raise ValueError(f"{option} names {name!r}, which is no state.{advice}")
    return value.get(state)


def _known_terms(text: str | None, problem: Problem) -> Node:
    if text is None:
        return NOTHING
    tree, unknown = parse_named(text, problem.names, None)
    if unknown:
        raise ValueError(
            f"known: {unknown[0]!r} is none of {', '.join(problem.names)}. Known terms take "
            f"numbers; for a coefficient that is to be fitted, give a template."
        )
    if not math.isfinite(values(tree, problem.columns).sum()):
        raise ValueError(f"known: {text!r} is undefined on some samples.")
    return tree


def _units(given: Any, table: TrajectoryTable, state: str, target: str) -> Units:
    units = as_units(given)
    for name in {"t", *table.roles.states} - units.columns.keys():
        raise ValueError(
            f"units lacks {name!r}. Give the units of 't', the states and the controls."
        )

    def rate(name: str, order: int) -> str:
        return f"({units.columns[name] or 1}) / ({units.columns['t'] or 1})**{order}"

    velocities = zip(table.states[len(table.roles.states) :], table.roles.states, strict=False)
    uses_time = "t" in table.names
    columns = {name: unit for name, unit in units.columns.items() if name != "t" or uses_time}
    columns |= {name: rate(position, 1) for name, position in velocities}
    return dataclasses.replace(units, columns=columns | {target: rate(state, table.order)})
