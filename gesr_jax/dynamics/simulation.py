"""Integrates a system with SciPy's LSODA, which copes with stiff ones too."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from gesr_jax.dynamics.record import named_columns
from gesr_jax.language.jacobian import Program
from gesr_jax.language.tree import Node
from gesr_jax.problem import inputs
from gesr_jax.problem.dates import Calendar

BLOWN_UP = 1e100
# A simulation has stalled if so many steps pass neither a time of `t` nor this share of its span.
PATIENCE, LEAST_PROGRESS = 3000, 1e-3

Derivatives = Callable[[float, np.ndarray], Any]  # of the time and the states


class SimulationWarning(RuntimeWarning):
    """A simulation blew up, stalled, or reached a state where its equations are undefined."""


def by_name(given: Any, names: Sequence[str], what: str) -> list[Any]:
    """From a dict, a Series or a DataFrame, in the order of `names`."""
    for name in names:
        if name not in given:
            raise ValueError(f"{what} lacks {name!r}. It needs {', '.join(names)}.")
    return [given[name] for name in names]


def checked_start(start: Any, names: Sequence[str]) -> np.ndarray:
    is_named = isinstance(start, Mapping) or (hasattr(start, "keys") and names[0] in start)
    start = by_name(start, names, "start") if is_named else start
    array = np.atleast_1d(inputs.as_array(start, "start"))
    if array.shape != (len(names),):
        listed = ", ".join(names)
        raise ValueError(f"start needs a value for each of {listed}; got shape {array.shape}.")
    if not np.isfinite(floats := inputs.as_floats(array, "start")).all():
        raise ValueError(f"start must be finite, got {floats.tolist()}.")
    return floats


def checked_times(t: Any, calendar: Calendar) -> np.ndarray:
    times = calendar.numbers(np.atleast_1d(inputs.as_array(t, "t")))
    steps = np.diff(times)
    is_ordered = (steps >= 0).all() or (steps <= 0).all()
    if times.ndim != 1 or not (times.size and np.isfinite(times).all() and is_ordered):
        raise ValueError("t must be a vector of finite times that only rise, or only fall.")
    return times


def signals(controls: Any, names: Sequence[str], t: np.ndarray) -> list[Callable[[float], float]]:
    """Each control as a function of time. Values at the times `t` are joined by straight lines."""
    if controls is not None and not names:
        raise ValueError("This system has no controls.")
    if controls is None or hasattr(controls, "keys"):
        given = by_name({} if controls is None else controls, names, "controls")
    elif callable(controls):
        given = [lambda now, i=i: np.atleast_1d(controls(now))[i] for i in range(len(names))]
    else:
        given = list(named_columns(controls, "controls", "u", names)[0].values())

    def joined(samples: Any, name: str) -> Callable[[float], float]:
        what, order = f"The control {name!r}", np.argsort(t, kind="stable")
        if np.ndim(samples) == 0:
            samples = np.full(len(t), samples)
        else:
            samples = inputs.as_vector(samples, what, len(t), "t")
        times, levels = t[order], inputs.as_floats(samples, what)[order]
        inputs.check_finite(levels, what)
        return lambda now: float(np.interp(now, times, levels))

    named = zip(given, names, strict=True)
    return [signal if callable(signal) else joined(signal, name) for signal, name in named]


def are_sampled(controls: Any) -> bool:
    """Whether any is known only at the times of a simulation."""
    given = [controls[name] for name in controls] if hasattr(controls, "keys") else [controls]
    return any(np.ndim(control) for control in given)


def right_hand_side(
    trees: Sequence[Node], controls: Sequence[Callable[[float], float]]
) -> Derivatives:
    programs = [(Program(tree), tree.free_values()) for tree in trees]

    def derivatives(now: float, state: np.ndarray) -> list[float]:
        columns = np.array([*state, *(control(now) for control in controls)], float)
        return [program.values(point, columns) for program, point in programs]

    return derivatives


def simulated(
    derivatives: Derivatives,
    start: np.ndarray,
    t: np.ndarray,
    has_controls: bool,
    tolerance: float,
    sizes: np.ndarray,
    band: int | None = None,
) -> tuple[np.ndarray, str]:
    """The states [len(t), S], and what went wrong, if anything. From there on they are NaN.

    With `band`, a state acts only on those within so many places of it.
    """
    from scipy.integrate import LSODA

    states, done = np.full((len(t), len(start)), np.nan), int(np.sum(t == t[0]))
    states[:done], distances = start[None], np.abs(t - t[0])
    # A long step could pass over a brief pulse in a control.
    longest = np.abs(np.diff(t)).max(initial=0) if has_controls and len(t) > done else np.inf
    with np.errstate(all="ignore"), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "lsoda")
        how = {"rtol": tolerance, "atol": tolerance * sizes, "lband": band, "uband": band}
        solver = LSODA(derivatives, t[0], start, t[-1], max_step=longest, **how)
        steps, mark = 0, t[0]
        while done < len(t):
            before, steps = (solver.t, np.abs(solver.y / sizes).max()), steps + 1
            solver.step()
            is_bounded = np.abs(solver.y).max() < BLOWN_UP
            if solver.status == "failed" or steps > PATIENCE or not is_bounded:
                return states, _failure_message(*before, is_stalled=steps > PATIENCE)
            reached = int(np.searchsorted(distances, abs(solver.t - t[0]), side="right"))
            if reached > done:
                states[done:reached] = solver.dense_output()(t[done:reached]).T
            if reached > done or abs(solver.t - mark) > LEAST_PROGRESS * distances[-1]:
                done, steps, mark = reached, 0, solver.t
    return states, ""


def _failure_message(now: float, size: float, is_stalled: bool) -> str:
    cause = "left the states for which its equations are defined"
    cause = "blew up" if size > 1e6 else "stalled" if is_stalled else cause
    advice = " If it is only long, give more times in t." * (cause == "stalled")
    return f"The simulation {cause} at t = {now:.6g}. Later states are NaN.{advice}"
