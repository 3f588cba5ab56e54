"""`gesr_jax.fit_ode`, for differential equations that the user wrote."""

import dataclasses
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gesr_jax.dynamics import pieces as cutting
from gesr_jax.dynamics.assembly import pattern_warning, sizes_of
from gesr_jax.dynamics.estimate import Estimate, estimate_of
from gesr_jax.dynamics.first_guesses import first_guesses
from gesr_jax.dynamics.grid import Grid
from gesr_jax.dynamics.integrator import Integrator
from gesr_jax.dynamics.record import Roles, Run, read_runs
from gesr_jax.dynamics.scatter import check_kinds, first_scatter
from gesr_jax.dynamics.shooting import FINEST, Shooting, Shot
from gesr_jax.dynamics.smoothing import smoothed
from gesr_jax.dynamics.system import System
from gesr_jax.dynamics.table import LEAST_NOISE, time_control
from gesr_jax.dynamics.written import WrittenSystem, check_equations, check_written, uses_time
from gesr_jax.dynamics.written_formulas import equation_of, reordered
from gesr_jax.engine import recording
from gesr_jax.engine.clock import Clock
from gesr_jax.fitting import Bounds
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.dates import Calendar
from gesr_jax.problem.options import check_whole, suggestion
from gesr_jax.problem.problem import Problem
from gesr_jax.results.data_warning import DataWarning

FIRST_STEPS, FIRST_SUBSTEPS = 24, 32  # of the fits from each first guess
MOST_SUBSTEPS, TOLERANCE = 2048, 1e-8  # of the final fit
REWEIGHTINGS = 3
SPARE_SAMPLES = 3  # beyond all unknowns, from where a state's own errors tell its noise


def fit_ode(
    equations: Mapping[str, str],
    t: Any,
    states: Any,
    start: Mapping[str, float] | None = None,
    *,
    bounds: Bounds | None = None,
    fixed: Mapping[str, float] | None = None,
    varying: Sequence[str] | bool | None = None,
    names: Sequence[str] | None = None,
    controls: Any = None,
    trajectory: Any = None,
    weights: Any = None,
    sigma: Any = None,
    noise: str = "auto",
    time_unit: str = "days",
    max_steps: int = 200,
) -> System:
    """Fits the named constants of differential equations, and each trajectory's start.

    The arguments from `names` to `time_unit` are those of `discover_ode`.

    Args:
        equations: By state, the text of its derivative, such as {"x": "r*x*(1 - x/K)"}. It may use
            the states, the controls and the time. Every other name is a constant.
        t: The times or dates.
        states: The measured states, as for `discover_ode`. Columns without names are the first
            states of `equations`. A state that has no column, or only NaN, is never measured.
        start: A starting value for every constant; without it they are taken from the data. The
            name of an unmeasured state stands for its first value, here and in the next two.
        bounds: (lower, upper) by constant; None for a side that is open.
        fixed: Values for constants that are not to be fitted.
        varying: The constants that differ by trajectory, or True for all.
        max_steps: The most steps of the optimiser.

    Warns:
        DataWarning: If samples were left out, or the errors are more than noise.
        RuntimeWarning: If the fit has not converged, or the data cannot separate some constants.

    Raises:
        ValueError: If the data or an option is unusable, or no start can be simulated.
    """
    texts, max_steps = check_equations(equations), check_whole("max_steps", max_steps, 1)
    clock, calendar, notes = Clock(math.inf), Calendar(time_unit), list[str]()
    sampled = {"t": t, "controls": controls, "weights": weights, "trajectory": trajectory}
    roles, runs = read_runs(states, names, calendar, list(texts), **sampled, sigma=sigma)
    roles, runs = _measured(roles, runs, list(texts))
    for time in dict.fromkeys(["t", t if isinstance(t, str) else "t"]):
        if uses_time(texts.values(), [*texts, *roles.controls], time, start, bounds, fixed):
            roles = roles._replace(controls=(*roles.controls, time))
            runs = [run._replace(values=np.vstack([run.values, run.t])) for run in runs]
    runs, labels = cutting.numbered(cutting.in_order(roles, runs, 2, notes))
    kinds, pieces = check_kinds(noise, runs, sigma is not None), cutting.Pieces.of(runs)
    order = [*roles.states, *(name for name in texts if name not in roles.states)]
    unmeasured = np.ones((len(order) - len(roles.states), len(pieces.whole.t)))
    grid = Grid(roles, pieces, unmeasured, labels)
    table = _table(grid, grid.guess, [*order, *roles.controls])
    given = {"start": start, "bounds": bounds, "fixed": fixed}
    written = check_written([texts[name] for name in order], table, grid.measured, varying, **given)
    _check_no_column_is_fitted(written, roles, start)
    _check_enough(written, grid)
    # A first value is all that tells how large an unmeasured state is.
    sizes = np.nan_to_num(written.start[written.start_places[0, grid.measured :]])
    unmeasured *= np.where(sizes, sizes, grid.sizes[: grid.measured].mean())[:, None]
    grid = Grid(roles, pieces, unmeasured, labels)

    with np.errstate(all="ignore"):
        curves = smoothed(pieces, grid.measured).curves
        scatter = first_scatter(kinds, grid, curves[0], LEAST_NOISE)
        shooting = Shooting(grid, scatter, Integrator(clock), FIRST_SUBSTEPS)
        guesses = first_guesses(written, grid, curves[1])
        shooting, shot = _fitted(written, shooting, guesses, kinds, max_steps)
        estimate = estimate_of(shot, shooting, written.bounds[0] == written.bounds[1])
        table = _table(grid, shot.nodes, table.names)
        slopes = dict(zip(roles.states, curves[1], strict=True))
        formulas = [
            equation_of(written, s, shot, estimate, table, slopes) for s in range(len(order))
        ]
        is_patterned = shooting.scatter.patterned(shooting.errors(shot))
    if is_patterned.any():
        also = "constants may differ by trajectory" if len(labels) > 1 else "a term may be wrong"
        notes.append(pattern_warning(formulas[: grid.measured], is_patterned, also))
    diagnostics = _diagnostics(written, shot, estimate)
    places = [order.index(name) for name in texts]
    system = System(
        tuple(reordered(formulas[place], places) for place in places),
        tuple(texts),
        roles.controls,
        time_control(roles, pieces),
        1,
        dict(zip(roles.states, estimate.noise, strict=True)),
        sizes_of(shot.nodes[places]),
        len(guesses),
        "converged" if shot.has_converged else "max_steps",
        clock.elapsed(),
        clock.compile_seconds,
        (*notes, *diagnostics),
        recording.versions(),
        tuple(first.reordered(places) for first in estimate.starts),
        dict(zip(roles.states, estimate.noise_models, strict=True)),
        time_unit=calendar.unit,
        time_origin=calendar.origin,
    )
    for message in system.warnings:
        warnings.warn(message, DataWarning if message in notes else RuntimeWarning, stacklevel=2)
    return system


def _measured(roles: Roles, runs: list[Run], states: list[str]) -> tuple[Roles, list[Run]]:
    """Without the columns that hold no value at all."""
    for name in (name for name in roles.states if name not in states):
        raise ValueError(f"names has {name!r}, which has no equation.{suggestion(name, states)}")
    for name in (name for name in roles.controls if name in states):
        raise ValueError(f"{name!r} is a control, and cannot have an equation.")
    is_seen = np.any([run.precisions.any(axis=1) for run in runs], axis=0)
    if not is_seen.any():
        raise ValueError("states holds no finite value.")
    rows = np.r_[is_seen, np.ones(len(roles.controls), bool)]
    runs = [r._replace(values=r.values[rows], precisions=r.precisions[is_seen]) for r in runs]
    return roles._replace(states=tuple(np.compress(is_seen, roles.states).tolist())), runs


def _table(grid: Grid, nodes: np.ndarray, names: Sequence[str]) -> Problem:
    columns = np.vstack([nodes, grid.controls[0]])[:, grid.samples]
    table = check_problem(dict(zip(names, columns, strict=True)), grid.t[grid.samples])
    groups = grid.trajectories[grid.samples]
    return dataclasses.replace(table, groups=groups, group_labels=grid.labels).with_indicators()


def _check_no_column_is_fitted(written: WrittenSystem, roles: Roles, start: Any) -> None:
    constants = {name for model in written.plain for name in model.names} - set(start or ())
    for name in (name for name in roles.unread if name in constants):
        raise ValueError(
            f"{name!r} is a column, but would be fitted as a constant. If it is an input, name it "
            f"in controls. If it is a constant, give it a start or another name."
        )


def _unknowns(written: WrittenSystem, grid: Grid) -> int:
    return int(np.sum(written.bounds[0] < written.bounds[1])) + grid.measured * len(grid.firsts)


def _check_enough(written: WrittenSystem, grid: Grid) -> None:
    if (count := grid.is_seen.sum()) <= (unknowns := _unknowns(written, grid)):
        raise ValueError(
            f"Too few samples: {count} measured values cannot determine {unknowns} constants and "
            f"starts, and the noise. Fix some constants, or give more samples."
        )


def _fitted(
    written: WrittenSystem, first: Shooting, guesses: list[np.ndarray], kinds: list[str], steps: int
) -> tuple[Shooting, Shot]:
    """The best of the fits from all guesses, under the noise that its own errors show."""
    grid, fits = first.grid, []
    for guess in guesses:
        nodes, start_places = grid.guess.copy(), written.start_places[grid.trajectories].T
        nodes[start_places >= 0] = guess[start_places[start_places >= 0]]
        field = written.field(guess, grid)
        fits.append(first.fit_by_continuation(field, nodes, min(steps, FIRST_STEPS)))
    shots = [shot for shot in first.run(fits) if shot]
    if not shots:
        raise ValueError(
            "The equations could not be simulated from any start: they are undefined at the "
            "samples, blow up between two of them, or are very stiff. Check them, or give a start."
        )
    shot = min(shots, key=lambda shot: shot.loss + shot.gap)
    shooting = dataclasses.replace(first, most_substeps=MOST_SUBSTEPS, tolerance=TOLERANCE)
    field = written.field(shot.constants, grid)
    enough, least = _unknowns(written, grid) + SPARE_SAMPLES, 100 * FINEST
    for reweighting in range(1 + REWEIGHTINGS):
        found = reweighting and shooting.likeliest_noise(field, shot, kinds, least, enough=enough)
        if found:
            shooting, shot, _ = found
        shot = shooting.run([shooting.fit(field, shot.constants, shot.nodes, steps)])[0] or shot
        if not shot.has_converged and reweighting:
            break
    return shooting, shot


def _diagnostics(written: WrittenSystem, shot: Shot, estimate: Estimate) -> list[str]:
    messages = []
    if not shot.has_converged:
        messages.append("The fit has not converged. Give a start, bounds, or more max_steps.")
    if (shot.inaccuracy > 30).any():
        messages.append(
            "The equations are too stiff to be integrated accurately between the samples."
        )
    if names := ", ".join(np.compress(estimate.null_space.any(axis=1), written.names)):
        messages.append(f"The data cannot determine or separate these: {names}. Fix one of them.")
    return messages
