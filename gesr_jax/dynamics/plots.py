"""Plots of a simulation beside the samples: against time, and in the phase plane."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.dynamics.fitted import FittedSystem, Start
from gesr_jax.dynamics.pieces import Pieces, in_order
from gesr_jax.dynamics.record import Roles, Run, named_columns
from gesr_jax.dynamics.simulation import by_name, checked_times
from gesr_jax.dynamics.smoothing import smoothed
from gesr_jax.extras import needed
from gesr_jax.problem import inputs
from gesr_jax.results.plots import GUIDE, MODEL, axes, label, scatter

ARROWS = 24  # along each axis
SMOOTH = 300  # points that a curve through few samples is drawn with


class Paths(NamedTuple):
    t: np.ndarray  # [T], finer than the samples where those are few
    simulated: np.ndarray  # [S, T]
    band: tuple[np.ndarray, ...]  # the lower and upper [S, T], or neither
    sample_times: np.ndarray  # [N]
    measured: dict[str, np.ndarray]  # [N] by state, with NaN in gaps; velocities are numerical


def paths(
    system: FittedSystem, t: Any, states: Any, start: Any, controls: Any, level: float | None = None
) -> Paths:
    if states is None and start is None and not system.starts:
        raise ValueError("Give the measured states, or a start to simulate from.")
    measured: dict[str, np.ndarray] = {}
    if states is None:
        times = fine = checked_times(t, system.calendar)
    else:
        run, controls = _first_run(system, t, states, controls)
        curves = smoothed(Pieces.of([run]), len(system.noise)).curves[: system.order]
        seen = np.where(run.precisions > 0, run.values[: len(system.noise)], np.nan)
        names = system.states if system.order == 2 else system.noise
        times, measured = run.t, dict(zip(names, np.vstack([seen, *curves[1:]]), strict=True))
        if start is None:
            smooth = dict(zip(names, curves[..., 0].ravel(), strict=True))
            system, start = _with_start(system, times[0], smooth)
        parts = max(SMOOTH // len(times), 1) if len(times) < SMOOTH / 4 else 1
        fine = np.interp(np.arange(parts * (len(times) - 1) + 1) / parts, range(len(times)), times)
        if hasattr(controls, "keys"):
            controls = {
                name: np.interp(fine, times, u) if np.ndim(u) else u for name, u in controls.items()
            }
    drawn = system.simulate(start, fine, controls, level=level)
    simulated, *band = [drawn] if level is None else drawn
    return Paths(fine, simulated.T, tuple(side.T for side in band), times, measured)


def _first_run(system: FittedSystem, t: Any, states: Any, controls: Any) -> tuple[Run, Any]:
    """Also the controls, with the values of those that were sampled at its times."""
    names = tuple(system.noise)
    table, is_named = named_columns(states, "states", "x")
    if not (is_named and (system.equations[0].labelled or names[0] in table)):
        is_whole = len(table) == len(system.states) and system.order == 1
        table = named_columns(states, "states", "x", system.states if is_whole else names)[0]
    values = np.array([inputs.as_floats(x, "states") for x in by_name(table, names, "states")])
    t = table.get(t, t) if isinstance(t, str) else t
    times = system.calendar.numbers(inputs.as_vector(t, "t", values.shape[1], "states"))
    if controls is None and system.controls:
        controls = table
    if system.controls and not callable(controls) and not hasattr(controls, "keys"):
        controls = named_columns(controls, "controls", "u", system.controls)[0]
    given: Any = controls if hasattr(controls, "keys") else {}
    sampled = [name for name in system.controls if np.ndim(given.get(name)) and name != system.time]
    signals = [inputs.as_vector(given[name], name, len(times), "t") for name in sampled]
    run = Run.plain(times, np.vstack([values, *signals]).astype(float), len(names))
    run = run._replace(precisions=1.0 * np.isfinite(values))
    run = in_order(Roles(names, tuple(sampled), (), True), [run], 2, [])[0]
    if len(given) and system.controls:
        controls = {
            name: given[name] for name in system.controls if name in given and name != system.time
        }
        controls |= dict(zip(sampled, run.values[len(names) :], strict=True))
    return run, controls


def _with_start(
    system: FittedSystem, time: float, smooth: dict[str, float]
) -> tuple[FittedSystem, Any]:
    """With None for a fitted one, if these samples may well be those that it was fitted to."""
    if not system.starts:
        return system, smooth

    def distance(start: Start) -> float:
        fitted = dict(zip(system.states, start.state, strict=True))
        gaps = (
            abs(fitted[n] - smooth[n]) / (5 * system.noise[n] + 1e-6 * abs(fitted[n]) + 1e-300)
            for n in system.noise
        )
        return max(gaps) if start.t == time else np.inf

    nearest = min(system.starts, key=distance)
    if distance(nearest) <= 1:
        # Trajectories may start alike, so their start does not tell whose constants to take.
        varies = any(equation.extras.varying for equation in system.equations)
        return system if varies else system.for_trajectory(nearest.trajectory), None
    if len(smooth) < len(system.states):
        raise ValueError("Not every state is measured, so give a start to simulate from.")
    return system, smooth


def series(system: FittedSystem, drawn: Paths, ax: Any) -> Any:
    names = system.states[: len(system.states) // system.order]
    if ax is None:
        size = (7, 1 + 1.4 * len(names))
        pyplot = needed("matplotlib.pyplot", "plot")
        ax = pyplot.subplots(len(names), sharex=True, figsize=size, layout="constrained")[1]
    if len(panels := np.atleast_1d(ax).ravel()) != len(names):
        raise ValueError(f"ax must hold {len(names)} axes, one for each state.")
    time = "t" + f" in {system.time_unit}" * bool(system.time_unit)
    time += f" since {(system.time_origin or '')[:10]}" * bool(system.time_origin)
    for index, panel in enumerate(map(axes, panels)):
        if is_measured := names[index] in drawn.measured:
            scatter(panel, drawn.sample_times, drawn.measured[names[index]], "measured")
        _line(panel, drawn.t, drawn.simulated[index], is_measured)
        if drawn.band:
            _band(panel, drawn.t, *(side[index] for side in drawn.band))
        label(panel, time * (index == len(names) - 1), names[index], "")
    _legend(panels[0])
    return panels


def phase(system: FittedSystem, drawn: Paths, pair: Sequence[str] | None, ax: Any) -> Any:
    """A system of one state gets its derivative against that state."""
    names, ax = system.states, axes(ax)
    if len(names) == 1:
        if system.controls:
            raise ValueError("One state with controls has no phase portrait. Use plot_series.")
        seen = drawn.measured.get(names[0], drawn.simulated)
        line = np.linspace(np.nanmin(seen), np.nanmax(seen), 400)
        ax.axhline(0, color=GUIDE, linewidth=1)
        ax.plot(line, system[0].predict(line), color=MODEL)
        label(ax, names[0], system[0].target, "The phase portrait")
        return ax
    pair = pair or (names[0], names[len(names) // 2 if system.order == 2 else 1])
    if len(pair) != 2 or not set(pair) <= set(names):
        raise ValueError(f"pair must be two of {', '.join(names)}; got {pair!r}.")
    both = [names.index(name) for name in pair]
    if are_measured := set(pair) <= drawn.measured.keys():
        scatter(ax, drawn.measured[pair[0]], drawn.measured[pair[1]], "measured")
    _line(ax, drawn.simulated[both[0]], drawn.simulated[both[1]], are_measured)
    if len(names) == 2 and not system.controls and both[0] != both[1]:
        grid = np.meshgrid(*(np.linspace(a, b, ARROWS) for a, b in (ax.get_xlim(), ax.get_ylim())))
        flow = system.predict(np.column_stack([grid[index].ravel() for index in both])).T[both]
        flow = np.ma.masked_invalid(flow).reshape(2, ARROWS, ARROWS)
        ax.streamplot(*grid, *flow, color=GUIDE, linewidth=0.4, density=0.7, zorder=0)
    label(ax, pair[0], pair[1], "")
    _legend(ax)
    return ax


def _band(ax: Any, t: np.ndarray, lower: np.ndarray, upper: np.ndarray) -> None:
    """It may be unbounded, and then fills the axes."""
    low, high = ax.get_ylim()
    lower, upper = (side.clip(2 * low - high, 2 * high - low) for side in (lower, upper))
    ax.fill_between(t, lower, upper, color=MODEL, alpha=0.18, linewidth=0)


def _legend(ax: Any) -> None:
    ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))


def _line(ax: Any, x: np.ndarray, y: np.ndarray, has_samples: bool) -> None:
    """A blow-up should show, but not flatten the samples."""
    ax.autoscale_view()
    scales = not has_samples
    ax.plot(x, y, color=MODEL, linewidth=0.9, label="simulated", scalex=scales, scaley=scales)
