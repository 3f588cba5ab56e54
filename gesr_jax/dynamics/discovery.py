"""`gesr_jax.discover_ode`."""

import dataclasses
import inspect
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gesr_jax.api import check_callback, search
from gesr_jax.dynamics.equation import NOTHING, Equation
from gesr_jax.dynamics.pieces import in_pieces
from gesr_jax.dynamics.record import read_runs
from gesr_jax.dynamics.scheduler import EquationSearch, checkpoint_for, run_schedule
from gesr_jax.dynamics.surrogate import Surrogates
from gesr_jax.dynamics.system import System
from gesr_jax.dynamics.table import VELOCITY, TrajectoryTable
from gesr_jax.engine import recording
from gesr_jax.engine.clock import Clock
from gesr_jax.engine.displays import check_progress
from gesr_jax.evolution.hardware import place
from gesr_jax.language import operators as op
from gesr_jax.language.parsing import parse_named
from gesr_jax.language.tree import Node, values, variable
from gesr_jax.problem.knowledge.checking import informed
from gesr_jax.problem.knowledge.constraints import Constraints, as_constraints
from gesr_jax.problem.knowledge.units import Units
from gesr_jax.problem.options import SIZE_LIMIT, Options, check_options, check_whole, suggestion
from gesr_jax.problem.problem import Problem, check_problem
from gesr_jax.results import uncertainty
from gesr_jax.results.formula import Formula, make_formula
from gesr_jax.selection.diagnostics import DataWarning
from gesr_jax.selection.evidence import Evidence

DEFAULT_SECONDS = 30.0
FEWEST_SAMPLES, MOST_SAMPLES, SAMPLES_A_SECOND = 1000, 10_000, 2500  # an equation
FIRST_LOOK = 0.75  # of an equation's share of the time: the most before any search
_REFUSED = {
    "groups": "Label several trajectories with `trajectory`; they share their constants.",
    "loss": "Its errors are weighed by their covariance, which needs the squared loss.",
    "sigma": "It estimates each state's noise. Give weights if the samples differ in quality.",
}


def discover_ode(
    t: Any,
    states: Any,
    *,
    names: Sequence[str] | None = None,
    order: int = 1,
    controls: Any = None,
    derivatives: Any = None,
    known: Mapping[str, str] | None = None,
    trajectory: Any = None,
    weights: Any = None,
    time_limit: float | None = None,
    max_evaluations: int | None = None,
    progress: bool | str = True,
    **options: Any,
) -> System:
    """Finds the differential equations that noisy trajectories follow.

    For several trajectories, `states` is a list. Each other argument that has a value for every
    sample is then a list too, or serves them all. Where `states` is a DataFrame or a dict, such an
    argument may instead name its columns.

    Args:
        t: The times, evenly spaced or not.
        states: [samples, states]: an array, a DataFrame or a dict of columns.
        names: Of the states. By default those of the columns, or x0, x1, ...
        order: 2 for accelerations from positions alone. The velocity of `x` is called `x_dot`.
        controls: Inputs that the equations may use, and that have no equation of their own.
        derivatives: Measured left-hand sides: of all states, or a dict for some.
        known: By state, terms that its equation has, such as {"v": "-9.81 * sin(x)"}.
        trajectory: Each sample's label, where one table holds several trajectories.
        weights: Of each sample, as the inverse of its variance. Those of weight 0 are ignored.
        time_limit: Seconds for all equations, not counting one-off compilation. By default 30,
            or no limit if `max_evaluations` is given.
        max_evaluations: For all equations. Alone, it makes the result repeatable.
        progress: As for `search`.
        options: Those of `search`, but for `groups`, `loss` and `sigma`. `template`, `guesses` and
            `constraints` may be dicts by state. `units` gives those of "t" and of every column.

    Warns:
        DataWarning: If samples were left out, or an equation does not explain its state.

    Raises:
        ValueError: If the data or an option is unusable. The message names the cause.
        TypeError: If an option is unknown.
    """
    _check_names_of(options)
    if time_limit is None and max_evaluations is None:
        time_limit = DEFAULT_SECONDS
    plain = {
        name: options[name]
        for name in inspect.signature(check_options).parameters.keys() & options.keys()
    }
    plain.setdefault("max_size", SIZE_LIMIT)  # a sum may be longer than what is searched for
    checked = check_options(time_limit=time_limit, max_evaluations=max_evaluations, **plain)
    clock, order = Clock(checked.time_limit), check_whole("order", order, 1, 2)
    options["progress"] = check_progress(progress)
    callback = check_callback(options.pop("callback", None))
    place(options.get("backend", "auto"), 1)  # checked now, since there may be no search
    roles, runs = read_runs(t, states, names, controls, derivatives, weights, trajectory)
    affordable = SAMPLES_A_SECOND * checked.time_limit / len(roles.states)
    most = int(np.clip(affordable, FEWEST_SAMPLES, MOST_SAMPLES))
    table = TrajectoryTable.of(roles, in_pieces(roles, runs, most), order)

    with op.using(checked.custom), clock.catching_interrupts(), np.errstate(all="ignore"):
        searches = _searches(table, known, options, checked, clock)
        with warnings.catch_warnings(action="ignore", category=DataWarning):
            reason = run_schedule(searches, checked, clock, callback)
        formulas = [equation_search.equation.formula() for equation_search in searches]
    unexplained = [
        equation_search.target
        for equation_search in searches
        if not equation_search.equation.is_explained
    ]
    pattern = (
        f"A pattern is left in the errors of {', '.join(unexplained)}, so what was found may be "
        f"only an approximation. A state or an input may be missing, the noise may be correlated, "
        f"or the search may need longer."
    )
    system = System(
        (*_velocities(table), *formulas),
        table.states,
        roles.controls,
        table.time_control(),
        order,
        dict(zip(roles.states, table.smooth.noise.tolist(), strict=True)),
        tuple(
            float(column.std() or abs(column[0]) or 1)
            for column in table.columns[: len(table.states)]
        ),
        sum(equation_search.evaluations for equation_search in searches),
        reason,
        clock.elapsed(),
        clock.compile_seconds,
        (*table.pieces.notes, *table.diagnostics(), *[pattern] * bool(unexplained)),
        recording.versions(),
    )
    for message in system.warnings:
        warnings.warn(message, DataWarning, stacklevel=2)
    return system


def _check_names_of(options: dict[str, Any]) -> None:
    names = {
        parameter for f in (search, discover_ode) for parameter in inspect.signature(f).parameters
    }
    names -= {"X", "y", "unknown", "options", *_REFUSED}
    for name in options.keys() - names:
        advice = f" {_REFUSED[name]}" if name in _REFUSED else suggestion(name, names)
        raise TypeError(f"discover_ode() has no option {name!r}.{advice}")


def _searches(
    table: TrajectoryTable, known: Any, options: dict[str, Any], checked: Options, clock: Clock
) -> list[EquationSearch]:
    if not (known is None or isinstance(known, Mapping)):
        raise TypeError(
            f"known must be a dict by state, such as {{'x': '-0.5 * x'}}, got {known!r}."
        )
    states, parts = table.roles.states, []
    for index, state in enumerate(states):  # all is checked before any work is done
        target = f"d{table.states[index - len(states)]}/dt"
        given = {name: options.get(name) for name in ("template", "guesses", "constraints")}
        settings = {name: _for_state(name, value, state, states) for name, value in given.items()}
        settings["guesses"] = (
            [settings["guesses"]]
            if isinstance(settings["guesses"], str)
            else settings["guesses"] or ()
        )
        settings["constraints"] = settings["constraints"] and as_constraints(
            settings["constraints"]
        )
        settings["units"] = options.get("units") and _units(options["units"], table, state, target)
        problem = informed(
            _problem(table, table.derivative(index), target), checked, "squared", **settings
        )
        settings = (
            options | settings | {"checkpoint": checkpoint_for(options.get("checkpoint"), index)}
        )
        parts.append(
            (problem, _known_terms(_for_state("known", known, state, states), problem), settings)
        )

    surrogates, searches = Surrogates(table), []
    reserve = least_left = min(0.05 * checked.time_limit, 0.1 * len(states))

    def out_of_time() -> bool:
        return clock.seconds_left() < least_left

    for index, (problem, terms, settings) in enumerate(parts):
        if checked.time_limit < math.inf:  # the first equations must leave the others their share
            least_left = max(
                clock.seconds_left() * (1 - FIRST_LOOK / (len(parts) - index)), reserve
            )
        equation = Equation(problem, table, surrogates, index, terms, checked, out_of_time)
        searches.append(EquationSearch(equation, table.names, problem.target, settings))
    least_left = reserve
    return searches


def _problem(table: TrajectoryTable, y: np.ndarray, target: str) -> Problem:
    problem = check_problem(dict(zip(table.names, table.columns, strict=True)), {target: y})
    return dataclasses.replace(problem, labelled=table.roles.labelled)


def _for_state(option: str, value: Any, state: str, states: tuple[str, ...]) -> Any:
    fields = {field.name for field in dataclasses.fields(Constraints)}
    if not isinstance(value, Mapping) or (option == "constraints" and value.keys() <= fields):
        return value
    value = {
        n if n in states else str(n).removesuffix(VELOCITY): setting for n, setting in value.items()
    }
    for name in value.keys() - set(states):
        known = [*states, *fields] if option == "constraints" else states
        raise ValueError(
            f"{option} names {name!r}, which is no state.{suggestion(str(name), known)}"
        )
    return value.get(state)


def _known_terms(text: str | None, problem: Problem) -> Node:
    if text is None:
        return NOTHING
    tree, strangers = parse_named(text, problem.names, None)
    if strangers:
        raise ValueError(
            f"known: {strangers[0]!r} is none of {', '.join(problem.names)}. Known terms take "
            f"numbers; for a coefficient that is to be fitted, give a template."
        )
    if not math.isfinite(values(tree, problem.columns).sum()):
        raise ValueError(f"known: {text!r} is undefined on some samples.")
    return tree


def _units(given: Any, table: TrajectoryTable, state: str, target: str) -> Units:
    units = given if isinstance(given, Units) else Units(given)
    for name in {"t", *table.roles.states} - units.columns.keys():
        raise ValueError(
            f"units lacks {name!r}. Give the units of 't', the states and the controls."
        )

    def rate(name: str, order: int) -> str:
        return f"({units.columns[name] or 1}) / ({units.columns['t'] or 1})**{order}"

    velocities = zip(table.states[len(table.roles.states) :], table.roles.states, strict=False)
    columns = {
        name: unit for name, unit in units.columns.items() if name != "t" or name in table.names
    }
    columns |= {name: rate(position, 1) for name, position in velocities}
    return dataclasses.replace(units, columns=columns | {target: rate(state, table.order)})


def _velocities(table: TrajectoryTable) -> list[Formula]:
    """The equations that only say what the velocities of a second-order system are."""
    count, formulas = len(table.roles.states), []
    for index, name in enumerate(table.states[:-count]):
        tree = variable(count + index)
        problem = _problem(table, table.columns[count + index], f"d{name}/dt")
        spread = uncertainty.of_found(tree, Evidence(problem))
        assert spread
        formulas.append(make_formula(tree, problem, spread))
    return formulas
