"""`gesr_jax.discover_ode`."""

import dataclasses
import inspect
import math
import os
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from gesr_jax.api import check_callback, search
from gesr_jax.dynamics import pieces as cutting
from gesr_jax.dynamics.assembly import CONSTANTS_DIFFER, NOT_SIMULATED, assembled, pattern_warning, velocities
from gesr_jax.dynamics.dates import Calendar
from gesr_jax.dynamics.equation import Equation
from gesr_jax.dynamics.grid import Grid
from gesr_jax.dynamics.integrator import Integrator
from gesr_jax.dynamics.posterior import Judged, SystemForm
from gesr_jax.dynamics.record import read_runs
from gesr_jax.dynamics.reporting import Reported, ranked_systems
from gesr_jax.dynamics.scatter import check_kinds, first_scatter
from gesr_jax.dynamics.search import EquationSearch, evaluations_wanted
from gesr_jax.dynamics.selection import SystemSelection
from gesr_jax.dynamics.shooting import Shooting
from gesr_jax.dynamics.smoothing import smoothed
from gesr_jax.dynamics.surrogate import Surrogates
from gesr_jax.dynamics.system import System
from gesr_jax.dynamics.table import LEAST_NOISE, TrajectoryTable
from gesr_jax.dynamics.targets import Target, checked_targets
from gesr_jax.dynamics.varying import differ, with_common_constants, with_varying_constants
from gesr_jax.engine import loop
from gesr_jax.engine.clock import Clock
from gesr_jax.engine.config import Config
from gesr_jax.engine.displays import check_progress
from gesr_jax.engine.search import Search
from gesr_jax.engine.setup import check_config, check_setup
from gesr_jax.evolution.hardware import place
from gesr_jax.language import operators as op
from gesr_jax.problem.options import SIZE_LIMIT, Options, check_options, check_switch, check_whole, suggestion
from gesr_jax.problem.problem import check_problem
from gesr_jax.results.data_warning import DataWarning

DEFAULT_SECONDS = 30.0
FEWEST_SAMPLES, MOST_SAMPLES, SAMPLES_A_SECOND = 1000, 10_000, 2500  # an equation
# Shares of the time limit: the most for the weak form's first candidates; what is kept for choosing
# among whole systems after the search, for constants by trajectory, and for the error bars.
MOST_VARYING = 40
FIRST_LOOK, SECOND_LOOK, LAST_LOOK, VARYING, REPORTING = 0.3, 0.6, 0.15, 0.25, 0.04
LONGEST_SIMULATION = 300  # samples, after which it starts afresh
MOST_SIMULATED = 12  # states; the cost of shooting grows with their cube
_REFUSED = {
    "groups": "Label several trajectories with `trajectory`. With varying=True, their constants "
    "may differ.",
    "loss": "Its errors are those of a simulation. For outliers, give noise='heavy-tailed'.",
    "x_sigma": "Give the states' errors as sigma. Times and controls are taken to be exact.",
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
    sigma: Any = None,
    noise: str = "auto",
    varying: bool = False,
    time_unit: str = "days",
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
        t: The times or dates, evenly spaced or not; at least 6 in a trajectory.
        states: [samples, states]: an array, a DataFrame or a dict of columns. NaN marks a
            value that is missing.
        names: Of the states. By default those of the columns, or x0, x1, ...
        order: 2 for accelerations from positions alone. The velocity of `x` is called `x_dot`.
        controls: Inputs that the equations may use, and that have no equation of their own.
        derivatives: Measured left-hand sides: of all states, or a dict for some.
        known: By state, terms that its equation has, such as {"v": "-9.81 * sin(x)"}.
        trajectory: Each sample's label, where one table holds several trajectories.
        weights: Of each sample, as the inverse of its variance. Those of weight 0 are ignored.
        sigma: The measurement errors, in place of `weights`: one for all, one for each sample, a
            table like `states`, or a dict of those by state.
        noise: The model of the states' errors, as for `search`.
        varying: Whether constants may differ by trajectory. The evidence decides which do.
        time_unit: What rates are measured in, if `t` holds dates: from "seconds" to "years".
        time_limit: Seconds for all equations, not counting one-off compilation. By default 30,
            or no limit if `max_evaluations` is given.
        max_evaluations: For all equations. Alone, it makes the result repeatable.
        progress: As for `search`.
        options: Those of `search`, but for `groups`, `loss` and `x_sigma`. `template`, `guesses` and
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
    # The prior ranks whole systems. Until then, length alone keeps unusual formulas in the running.
    prior = check_options(prior=plain.get("prior", "science")).prior
    plain |= {"prior": "uniform", "noise": "constant"}  # the weak form models its own errors
    searched = check_options(time_limit=time_limit, max_evaluations=max_evaluations, **plain)
    # A sum may be longer than what is searched for.
    checked = dataclasses.replace(searched, max_size=plain.get("max_size", SIZE_LIMIT))
    clock, order = Clock(checked.time_limit), check_whole("order", order, 1, 2)
    shows, callback = check_progress(progress), check_callback(options.pop("callback", None))
    config, checkpoint = check_config(options.get("config")), options.pop("checkpoint", None)
    if not (checkpoint is None or isinstance(checkpoint, str | os.PathLike)):
        raise TypeError(f"checkpoint must be a path, got {checkpoint!r}.")
    devices, calendar = place(options.get("backend", "auto"), 1).devices, Calendar(time_unit)
    sampled = {"t": t, "controls": controls, "derivatives": derivatives, "weights": weights}
    roles, runs = read_runs(states, names, calendar, **sampled, sigma=sigma, trajectory=trajectory)
    notes: list[str] = []
    runs = cutting.without_spikes(cutting.in_order(roles, runs, cutting.SHORTEST_RUN, notes), notes)
    runs, labels = cutting.numbered(runs)
    kinds = check_kinds(noise, runs, sigma is not None)
    if check_switch("varying", varying) and (len(runs) < 2 or roles.measured):
        raise ValueError("varying needs several trajectories, and no measured derivatives.")
    affordable = SAMPLES_A_SECOND * checked.time_limit / len(roles.states)
    most = int(np.clip(affordable, FEWEST_SAMPLES, MOST_SAMPLES))
    pieces = cutting.in_pieces(runs, most, notes)
    complete = cutting.in_pieces(list(map(cutting.mostly_complete, runs)), most, [])
    table = TrajectoryTable(roles, complete, order)

    with op.using(checked.custom), clock.catching_interrupts(), np.errstate(all="ignore"):
        targets = checked_targets(table, known, options, checked)
        equations = _first_candidates(table, targets, checked, config, clock)
        unit = checked.time_limit if checked.time_limit < math.inf else 0
        selection, do_differ, kept, rows = None, False, 0.0, complete.whole.trajectories
        # Measured derivatives are better evidence than a simulation, and need no smooth trajectory.
        if config.dynamics.simulated and not roles.measured and len(table.states) <= MOST_SIMULATED:
            integrator = Integrator(clock, checked.custom)
            form, shooting = _simulation(table, pieces, labels, targets, kinds, prior, integrator)
            selection = SystemSelection(form, shooting, kinds, equations, config.dynamics, clock)
            selection.reserve = (1 - SECOND_LOOK) * unit
            selection.update()
            selection.reserve = REPORTING * unit
            do_differ = 1 < len(labels) <= MOST_VARYING and differ(selection, rows)
            selection.reserve += VARYING * unit * do_differ
            kept = selection.reserve + min(LAST_LOOK * unit, clock.elapsed())
        searches = _searches(equations, selection, targets, searched, config, clock, checkpoint)
        for task in searches:
            task.seconds_kept = kept / len(searches)
        limit = loop.run(searches, checked.max_evaluations, clock, devices, shows, callback)
        for done, task in enumerate(searches):  # each leaves the later ones their share
            seconds = clock.seconds_left() - kept if unit else 0
            share = max(seconds, 0) / (len(searches) - done)
            task.equation.reserve = kept + seconds - share
            task.end_round(reserve=kept + seconds - share / 2)
        systems: list[Judged] = []
        reported: list[Reported] = []
        if selection:
            selection.update()
            selection.reserve = REPORTING * unit
            varied = with_varying_constants(selection, rows) if do_differ else selection
            if varied is not selection and not varying:
                systems = with_common_constants(varied, selection)
                notes.append(CONSTANTS_DIFFER)
            elif varied.best():
                selection, systems = varied, varied.ranked()
            given = (selection.independent_share, selection.posterior, equations[0].options)
            reported = ranked_systems(systems, *given, lambda: clock.seconds_left() < 0)
        formulas = () if reported else tuple(equation.formula() for equation in equations)
    if limit != "interrupted" and all(task.is_finished for task in searches):
        limit = None
    notes += table.diagnostics()
    best = systems[0] if reported else None
    is_open = best.patterned if best else [not equation.is_explained for equation in equations]
    if any(is_open):
        notes.append(pattern_warning([target.problem.target for target in targets], is_open, False))
    elif selection and not best:
        notes.append(NOT_SIMULATED)
    is_explained = not any(is_open) and CONSTANTS_DIFFER not in notes and bool(best or not selection)
    reason = limit or ("explained" if is_explained else "exact")
    evaluations = sum(task.evaluations for task in searches)
    system = assembled(table, velocities(table), formulas, reported, evaluations, reason, clock, notes, calendar)
    for message in system.warnings:
        warnings.warn(message, DataWarning, stacklevel=2)
    return system


def _check_names_of(options: dict[str, Any]) -> None:
    names = {*inspect.signature(search).parameters, *inspect.signature(discover_ode).parameters}
    names -= {"X", "y", "unknown", "options", *_REFUSED}
    for name in options.keys() - names:
        advice = f" {_REFUSED[name]}" if name in _REFUSED else suggestion(name, names)
        raise TypeError(f"discover_ode() has no option {name!r}.{advice}")


def _first_candidates(
    table: TrajectoryTable, targets: list[Target], options: Options, config: Config, clock: Clock
) -> list[Equation]:
    """Each equation with what its sources propose, which often leaves nothing to search for."""
    surrogates, equations, limit = Surrogates(table), [], options.time_limit
    for index, (problem, terms, _) in enumerate(targets):
        # The first equations must leave the others their share.
        others = limit * (1 - FIRST_LOOK * (index + 1) / len(targets)) if limit < math.inf else 0
        given = (problem, table, surrogates, index, terms, options)
        equations.append(equation := Equation(*given, clock.seconds_left, others))
        equation.consult(config.dynamics.sources, equation.is_settled)
        equation.reserve = min(0.05 * limit, 0.1 * len(targets))
    return equations


def _simulation(
    table: TrajectoryTable,
    pieces: cutting.Pieces,
    labels: tuple[Any, ...],
    targets: list[Target],
    kinds: list[str],
    prior: str,
    integrator: Integrator,
) -> tuple[SystemForm, Shooting]:
    """`pieces` also hold the samples that the table lacks for being incomplete."""
    is_same = len(pieces.whole.t) == len(table.pieces.whole.t)
    curves = (table.smooth if is_same else smoothed(pieces, len(targets))).curves
    unmeasured = curves[1 : table.order].reshape(-1, curves.shape[-1])
    grid = Grid(table.roles, pieces, unmeasured, labels, LONGEST_SIMULATION)
    problems = tuple(
        dataclasses.replace(problem, knowledge=dataclasses.replace(problem.knowledge, prior=prior))
        for problem, *_ in targets
    )
    form = SystemForm(problems, tuple(target.known_terms for target in targets), grid)
    return form, Shooting(grid, first_scatter(kinds, grid, curves[0], LEAST_NOISE), integrator)


def _searches(
    equations: list[Equation],
    selection: SystemSelection | None,
    targets: list[Target],
    options: Options,
    config: Config,
    clock: Clock,
    checkpoint: Any,
) -> list[EquationSearch]:
    indices = range(len(equations))
    wanted = [i for i in indices if evaluations_wanted(i, equations, selection, config.dynamics)]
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
        search = Search(setup, clock, path)
        searches.append(EquationSearch(index, equations, selection, search, config.dynamics))
    return searches
