"""`gesr_jax.discover_ode`."""

import dataclasses
import inspect
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.api import check_callback, search
from gesr_jax.dynamics.equation import Equation
from gesr_jax.dynamics.pieces import in_pieces
from gesr_jax.dynamics.record import read_runs
from gesr_jax.dynamics.search import EquationSearch, evaluations_wanted
from gesr_jax.dynamics.surrogate import Surrogates
from gesr_jax.dynamics.system import System
from gesr_jax.dynamics.table import VELOCITY, TrajectoryTable
from gesr_jax.dynamics.weak_form import NOTHING
from gesr_jax.engine import loop, recording
from gesr_jax.engine.clock import Clock
from gesr_jax.engine.config import Config
from gesr_jax.engine.displays import check_progress
from gesr_jax.engine.search import Search
from gesr_jax.engine.setup import check_config, check_setup
from gesr_jax.evolution.hardware import place
from gesr_jax.language import operators as op
from gesr_jax.language.parsing import parse_named
from gesr_jax.language.tree import Node, values, variable
from gesr_jax.problem.knowledge.checking import informed
from gesr_jax.problem.knowledge.constraints import Constraints, as_constraints
from gesr_jax.problem.knowledge.units import Units
from gesr_jax.problem.options import SIZE_LIMIT, Options, check_options, check_whole, suggestion
from gesr_jax.problem.problem import Problem, check_problem
from gesr_jax.results.data_warning import DataWarning
from gesr_jax.results.formula import Formula, make_formula
from gesr_jax.selection import error_bars
from gesr_jax.selection.evidence import Evidence

DEFAULT_SECONDS = 30.0
FEWEST_SAMPLES, MOST_SAMPLES, SAMPLES_A_SECOND = 1000, 10_000, 2500  # an equation
FIRST_LOOK = 0.75  # of an equation's share of the time: the most before any search
_REFUSED = {
    "groups": "Label several trajectories with `trajectory`; they share their constants.",
    "loss": "Its errors are weighed by their covariance, which needs the squared loss.",
    "sigma": "It estimates each state's noise. Give weights if the samples differ in quality.",
    **dict.fromkeys(("noise", "x_sigma"), "It estimates each state's noise."),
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
    names_of_plain = inspect.signature(check_options).parameters.keys() & options.keys()
    plain = {name: options.pop(name) for name in names_of_plain}
    plain.setdefault("prior", "uniform")  # the corpus holds laws, not right-hand sides
    plain["noise"] = "constant"  # the weak form has its own model of the errors
    searched = check_options(time_limit=time_limit, max_evaluations=max_evaluations, **plain)
    # A sum may be longer than what is searched for.
    max_size = searched.max_size if "max_size" in plain else SIZE_LIMIT
    checked = dataclasses.replace(searched, max_size=max_size)
    clock, order = Clock(checked.time_limit), check_whole("order", order, 1, 2)
    shows, callback = check_progress(progress), check_callback(options.pop("callback", None))
    config, checkpoint = check_config(options.get("config")), options.pop("checkpoint", None)
    if not (checkpoint is None or isinstance(checkpoint, str | os.PathLike)):
        raise TypeError(f"checkpoint must be a path, got {checkpoint!r}.")
    devices = place(options.get("backend", "auto"), 1).devices
    sampled = {"t": t, "controls": controls, "derivatives": derivatives, "weights": weights}
    roles, runs = read_runs(states, names, **sampled, trajectory=trajectory)
    affordable = SAMPLES_A_SECOND * checked.time_limit / len(roles.states)
    most = int(np.clip(affordable, FEWEST_SAMPLES, MOST_SAMPLES))
    table = TrajectoryTable(roles, in_pieces(roles, runs, most), order)

    with op.using(checked.custom), clock.catching_interrupts(), np.errstate(all="ignore"):
        targets = _checked_targets(table, known, options, checked)
        equations = _first_candidates(table, targets, checked, config, clock)
        searches = _searches(equations, targets, searched, config, clock, checkpoint)
        limit = loop.run(searches, checked.max_evaluations, clock, devices, shows, callback)
        for done, task in enumerate(searches):  # each leaves the later ones their share
            seconds = clock.seconds_left() if checked.time_limit < math.inf else 0
            share = max(seconds, 0) / (len(searches) - done)
            task.equation.reserve = seconds - share
            task.end_round(reserve=seconds - share / 2)
        formulas = [equation.formula() for equation in equations]
    if limit != "interrupted" and all(task.is_finished for task in searches):
        limit = None
    unexplained = [f.target for f, e in zip(formulas, equations, strict=True) if not e.is_explained]
    pattern = (
        f"A pattern is left in the errors of {', '.join(unexplained)}, so what was found may be "
        f"only an approximation. A state or an input may be missing, the noise may be correlated, "
        f"or the search may need longer."
    )
    state_columns = table.columns[: len(table.states)]
    system = System(
        (*_velocities(table), *formulas),
        table.states,
        roles.controls,
        table.time_control(),
        order,
        dict(zip(roles.states, table.smooth.noise.tolist(), strict=True)),
        tuple(float(column.std() or abs(column[0]) or 1) for column in state_columns),
        sum(task.evaluations for task in searches),
        limit or ("exact" if unexplained else "explained"),
        clock.elapsed(),
        clock.compile_seconds,
        (*table.pieces.notes, *table.diagnostics(), *[pattern] * bool(unexplained)),
        recording.versions(),
    )
    for message in system.warnings:
        warnings.warn(message, DataWarning, stacklevel=2)
    return system


def _check_names_of(options: dict[str, Any]) -> None:
    names = {*inspect.signature(search).parameters, *inspect.signature(discover_ode).parameters}
    names -= {"X", "y", "unknown", "options", *_REFUSED}
    for name in options.keys() - names:
        advice = f" {_REFUSED[name]}" if name in _REFUSED else suggestion(name, names)
        raise TypeError(f"discover_ode() has no option {name!r}.{advice}")


class _Target(NamedTuple):
    """One derivative, and what was given for it."""

    problem: Problem
    known_terms: Node
    settings: dict[str, Any]  # for `check_setup`


def _checked_targets(
    table: TrajectoryTable, known: Any, options: dict[str, Any], checked: Options
) -> list[_Target]:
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
        problem = _problem(table, table.derivative(index), name)
        problem = informed(problem, checked, "squared", **given)
        terms = _known_terms(_for_state("known", known, state, states), problem)
        targets.append(_Target(problem, terms, options | given))
    return targets


def _first_candidates(
    table: TrajectoryTable, targets: list[_Target], options: Options, config: Config, clock: Clock
) -> list[Equation]:
    """Each equation with what its sources propose, which often leaves nothing to search for."""
    surrogates, equations = Surrogates(table), []
    reserve = min(0.05 * options.time_limit, 0.1 * len(targets))
    for index, (problem, terms, _) in enumerate(targets):
        # The first equations must leave the others their share.
        seconds = clock.seconds_left() if options.time_limit < math.inf else 0
        others = max(seconds * (1 - FIRST_LOOK / (len(targets) - index)), reserve)
        given = (problem, table, surrogates, index, terms, options)
        equations.append(equation := Equation(*given, clock.seconds_left, others))
        equation.consult(config.dynamics.sources)
        equation.reserve = reserve
    return equations


def _searches(
    equations: list[Equation],
    targets: list[_Target],
    options: Options,
    config: Config,
    clock: Clock,
    checkpoint: Any,
) -> list[EquationSearch]:
    wanted = [i for i, e in enumerate(equations) if evaluations_wanted(e, config.dynamics)]
    count, searches = max(len(wanted), 1), []
    # The loop keeps to the whole budget. Its shares size the generations, and the time to polish.
    seconds, evaluations = options.time_limit / count / 2, options.max_evaluations / count
    options = dataclasses.replace(options, time_limit=seconds, max_evaluations=evaluations)
    for index in wanted:
        equation, (problem, _, settings) = equations[index], targets[index]
        columns, y, sigma = equation.rows_to_search(np.random.default_rng(options.seed))
        X = dict(zip(problem.names, columns, strict=False))
        settings = settings | {"config": dataclasses.replace(config, patience=None)}
        setup = check_setup(check_problem(X, {problem.target: y}, sigma=sigma), options, **settings)
        path = checkpoint and Path(checkpoint).with_stem(f"{Path(checkpoint).stem}-{index}")
        others = [other for other in equations if other is not equation]
        search = Search(setup, clock, path)
        searches.append(EquationSearch(equation, search, others, config.dynamics))
    return searches


def _problem(table: TrajectoryTable, y: np.ndarray, target: str) -> Problem:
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
    units = given if isinstance(given, Units) else Units(given)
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


def _velocities(table: TrajectoryTable) -> list[Formula]:
    """The equations that only say what the velocities of a second-order system are."""
    count, formulas = len(table.roles.states), []
    for index, name in enumerate(table.states[:-count]):
        tree = variable(count + index)
        problem = _problem(table, table.columns[count + index], f"d{name}/dt")
        spread = error_bars.of_found(tree, Evidence(problem))
        assert spread
        formulas.append(make_formula(tree, problem, spread))
    return formulas
