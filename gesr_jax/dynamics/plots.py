"""Plots of a simulation beside the samples: against time, and in the phase plane."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.dynamics.fitted import FittedSystem
from gesr_jax.dynamics.record import Roles, Run, named_columns
from gesr_jax.dynamics.simulation import by_name, checked_times
from gesr_jax.extras import needed
from gesr_jax.problem import inputs
from gesr_jax.results.plots import GUIDE, MODEL, axes, label, scatter

ARROWS = 24  # along each axis


class Paths(NamedTuple):
    t: np.ndarray
    simulated: np.ndarray  # [S, N]
    measured: np.ndarray  # [S, N], or [0, N]; velocities are numerical


def paths(system: FittedSystem, t: Any, states: Any, start: Any, controls: Any) -> Paths:
    if states is None and start is None:
        raise ValueError("Give the measured states, or a start to simulate from.")
    if states is None:
        times = checked_times(t)
        return Paths(times, system.simulate(start, times, controls).T, np.empty((0, len(times))))
    from gesr_jax.dynamics.pieces import in_pieces
    from gesr_jax.dynamics.smoothing import smoothed

    names = tuple(system.noise)
    table, is_named = named_columns(states, "states", "x")
    if not (is_named and (system.equations[0].labelled or names[0] in table)):
        table = named_columns(states, "states", "x", names)[0]
    values = np.array([inputs.as_floats(x, "states") for x in by_name(table, names, "states")])
    t = table.get(t, t) if isinstance(t, str) else t
    times = inputs.as_floats(inputs.as_vector(t, "t", values.shape[1], "states"), "t")
    if controls is None and system.controls:
        controls = table
    if system.controls and not callable(controls) and not hasattr(controls, "keys"):
        controls = named_columns(controls, "controls", "u", system.controls)[0]
    given: Any = controls if hasattr(controls, "keys") else {}
    sampled = [name for name in system.controls if np.ndim(given.get(name))]
    signals = [inputs.as_vector(given[name], name, len(times), "t") for name in sampled]
    values = np.vstack([values, *signals])

    run = Run(times, values.astype(float), np.ones(len(times)))
    pieces = in_pieces(Roles(names, tuple(sampled), (), True), [run], len(times), least=1)
    curves, (times, values, _) = smoothed(pieces, len(names)).curves[: system.order], pieces.whole
    rows = slice(int(np.argmax(np.diff(times, append=-np.inf) < 0)) + 1)  # the first trajectory
    if sampled:
        controls = dict(controls) | dict(zip(sampled, values[len(names) :, rows], strict=True))
    first = curves[..., 0].ravel() if start is None else start
    measured = np.vstack([values[: len(names)], *curves[1:]])[:, rows]
    return Paths(times[rows], system.simulate(first, times[rows], controls).T, measured)


def series(system: FittedSystem, drawn: Paths, ax: Any) -> Any:
    names = tuple(system.noise)
    if ax is None:
        size = (7, 1 + 1.4 * len(names))
        pyplot = needed("matplotlib.pyplot", "plot")
        ax = pyplot.subplots(len(names), sharex=True, figsize=size, layout="constrained")[1]
    if len(panels := np.atleast_1d(ax).ravel()) != len(names):
        raise ValueError(f"ax must hold {len(names)} axes, one for each state.")
    for index, panel in enumerate(map(axes, panels)):
        if len(drawn.measured):
            scatter(panel, drawn.t, drawn.measured[index], "measured")
        _line(panel, drawn.t, drawn.simulated[index], drawn)
        label(panel, "t" * (index == len(names) - 1), names[index], "")
    _legend(panels[0])
    return panels


def phase(system: FittedSystem, drawn: Paths, pair: Sequence[str] | None, ax: Any) -> Any:
    """A system of one state gets its derivative against that state."""
    names, ax = system.states, axes(ax)
    if len(names) == 1:
        if system.controls:
            raise ValueError("One state with controls has no phase portrait. Use plot_series.")
        seen = drawn.measured if len(drawn.measured) else drawn.simulated
        line = np.linspace(np.nanmin(seen), np.nanmax(seen), 400)
        ax.axhline(0, color=GUIDE, linewidth=1)
        ax.plot(line, system[0].predict(line), color=MODEL)
        label(ax, names[0], system[0].target, "The phase portrait")
        return ax
    pair = pair or (names[0], names[len(names) // 2 if system.order == 2 else 1])
    if len(pair) != 2 or not set(pair) <= set(names):
        raise ValueError(f"pair must be two of {', '.join(names)}; got {pair!r}.")
    both = [names.index(name) for name in pair]
    if len(drawn.measured):
        scatter(ax, drawn.measured[both[0]], drawn.measured[both[1]], "measured")
    _line(ax, drawn.simulated[both[0]], drawn.simulated[both[1]], drawn)
    if len(names) == 2 and not system.controls and both[0] != both[1]:
        grid = np.meshgrid(*(np.linspace(a, b, ARROWS) for a, b in (ax.get_xlim(), ax.get_ylim())))
        flow = system.predict(np.column_stack([grid[index].ravel() for index in both])).T[both]
        flow = np.ma.masked_invalid(flow).reshape(2, ARROWS, ARROWS)
        ax.streamplot(*grid, *flow, color=GUIDE, linewidth=0.4, density=0.7, zorder=0)
    label(ax, pair[0], pair[1], "")
    _legend(ax)
    return ax


def _legend(ax: Any) -> None:
    ax.legend(frameon=False, ncols=2, loc="lower center", bbox_to_anchor=(0.5, 1))


def _line(ax: Any, x: np.ndarray, y: np.ndarray, drawn: Paths) -> None:
    """A blow-up should show, but not flatten the samples."""
    ax.autoscale_view()
    scales = not len(drawn.measured)
    ax.plot(x, y, color=MODEL, linewidth=0.9, label="simulated", scalex=scales, scaley=scales)
