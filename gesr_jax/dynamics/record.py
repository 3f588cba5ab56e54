"""The user's trajectories as checked numbers, before their times are put in order."""

import contextlib
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.problem import inputs
from gesr_jax.problem.dates import Calendar
from gesr_jax.problem.options import suggestion

MOST_COLUMNS = 32


class Roles(NamedTuple):
    """What the rows of a run's `values` are, in this order."""

    states: tuple[str, ...]
    controls: tuple[str, ...]
    derivatives: tuple[str, ...]  # the states whose left-hand side was measured
    labelled: bool
    unread: tuple[str, ...] = ()  # the table's other columns, beside written equations


class Run(NamedTuple):
    """One trajectory, or one unbroken piece of it."""

    t: np.ndarray  # [N]
    values: np.ndarray  # [C, N]
    weights: np.ndarray  # [N]
    precisions: np.ndarray  # [S, N]: the weight of each state's value; 0 where it is missing
    trajectories: np.ndarray  # [N]: the label of each sample's, and later its place among those

    @classmethod
    def plain(cls, t: np.ndarray, values: np.ndarray, states: int) -> "Run":
        """With all samples alike."""
        return cls(t, values, np.ones(len(t)), np.ones((states, len(t))), np.zeros(len(t), int))

    def at(self, rows: Any) -> "Run":
        return Run(*(part[..., rows] for part in self))


def read_runs(
    states: Any,
    names: Sequence[str] | None,
    calendar: Calendar,
    written: Sequence[str] | None = None,
    **given: Any,
) -> tuple[Roles, list[Run]]:
    """`given` are the other arguments of `discover_ode` that have a value for every sample.

    `written` are the states that the user has equations for. Other columns are then ignored.
    """
    given.setdefault("derivatives", None)
    if given["sigma"] is not None and given["weights"] is not None:
        raise ValueError("Give weights or sigma, not both: sigma sets the weights to 1 / sigma^2.")
    count = len(states) if _are_several(given["t"], states) else None
    each = {name: _for_each(name, argument, count) for name, argument in given.items()}
    roles: Roles | None = None
    runs: list[Run] = []
    for index, table in enumerate(states if count else [states]):
        parts = {name: arguments[index] for name, arguments in each.items()}
        try:
            its_roles, its_runs = _read(table, names, written, roles, calendar, index, parts)
        except ValueError as error:
            raise ValueError(f"Trajectory {index}: " * bool(count) + str(error)) from None
        roles, runs = roles or its_roles, runs + its_runs
    assert roles
    return roles, runs


def _are_several(t: Any, states: Any) -> bool:
    if not isinstance(states, list | tuple):
        return getattr(states, "ndim", 0) == 3
    if not states:
        raise ValueError("states is empty.")
    is_vector = hasattr(t, "__len__") and not isinstance(t, str) and np.ndim(next(iter(t), 0)) == 0
    is_sequence = not hasattr(states[0], "keys")
    if is_vector and is_sequence and np.shape(states[0]) == (len(t),) != (len(states),):
        raise ValueError(
            "states is a list of vectors, which could be states or trajectories. Give a dict of "
            "states, or a list of times for the trajectories."
        )
    is_table = not is_sequence or np.ndim(states[0]) == 2
    return is_table or (isinstance(t, list | tuple) and bool(t) and np.ndim(t[0]) == 1)


def _for_each(what: str, value: Any, count: int | None) -> list[Any]:
    """One value may serve every trajectory."""
    if count and isinstance(value, Mapping) and value:
        each = [_for_each(repr(name), entry, count) for name, entry in value.items()]
        return [dict(zip(value, entries, strict=True)) for entries in zip(*each, strict=True)]
    head = value[:1] if isinstance(value, list | tuple) else ()
    is_list = any(np.ndim(entry) or hasattr(entry, "keys") for entry in head)
    stack_rank = 3 if what in ("controls", "derivatives", "sigma") else 2
    is_stack = isinstance(value, np.ndarray) and value.ndim == stack_rank
    if not (count and (is_list or is_stack)):
        return [value] * (count or 1)
    if len(value) != count:
        raise ValueError(f"states holds {count} trajectories, but {what} holds {len(value)}.")
    return list(value)


def _read(
    table: Any,
    names: Sequence[str] | None,
    written: Sequence[str] | None,
    first: Roles | None,
    calendar: Calendar,
    index: int,
    given: dict[str, Any],
) -> tuple[Roles, list[Run]]:
    t, controls, derivatives = given["t"], given["controls"], given["derivatives"]
    weights, trajectory = given["weights"], given["trajectory"]
    states, labelled = named_columns(table, "states", "x")
    rows = len(next(iter(states.values())))

    def taken(value: Any, what: str) -> np.ndarray:
        if isinstance(value, int) and hasattr(table, "keys"):
            value = str(value) if labelled else f"x{value}"
        if not isinstance(value, str):
            return inputs.as_vector(value, what, rows, "states")
        if value not in states:
            raise ValueError(f"{what}: there is no column {value!r}.{suggestion(value, states)}")
        return states.pop(value)

    times = calendar.numbers(taken(t, "t"))
    if (wanted := _as_names(controls)) is not None:
        time_name = t if isinstance(t, str) else None
        controls = {key: times if key == time_name else taken(key, "controls") for key in wanted}
    controls = _sampled(controls, times, calendar)
    labels = None if trajectory is None else taken(trajectory, "trajectory")
    shares = inputs.per_row(1 if weights is None else taken(weights, "weights"), "weights", rows)
    sigma = _sigma_columns(given["sigma"], lambda value: taken(value, "sigma"))
    if isinstance(derivatives, Mapping):
        derivatives = {str(key): taken(derivatives[key], "derivatives") for key in derivatives}
    elif wanted := _as_names(derivatives):
        derivatives = np.column_stack([taken(column, "derivatives") for column in wanted])
    unread: tuple[str, ...] = ()
    if states and names is not None:
        states, labelled = named_columns(states, "states", "x", names)
    elif states and written:
        unread = tuple(name for name in states if labelled and name not in written)
        states, labelled = _of_written(states, labelled, written), True
    if derivatives is not None and not isinstance(derivatives, Mapping):
        # Columns with names of their own must be named after the states, or they could be swapped.
        is_named = named_columns(derivatives, "derivatives", "x")[1]
        headings = None if is_named else list(states)
        derivatives = named_columns(derivatives, "derivatives", "x", headings)[0]

    roles = Roles(tuple(states), tuple(controls), tuple(derivatives or ()), labelled, unread)
    roles = _checked(roles, first)
    columns = [(repr(name), states[name]) for name in roles.states]
    columns += [(repr(name), controls[name]) for name in roles.controls]
    columns += [(f"The derivative of {name!r}", derivatives[name]) for name in roles.derivatives]
    values = [inputs.as_floats(inputs.as_vector(c, w, rows, "states"), w) for w, c in columns]
    is_present = np.isfinite(values[: len(roles.states)])
    precisions = shares * is_present
    if sigma is not None:
        precisions = _precisions(sigma, roles.states, is_present)
        shares = _weights_from(precisions)
    run = Run(times, np.array(values), shares, precisions, np.full(rows, index, object))
    if labels is None:
        return roles, [run]
    texts, run = labels.astype(str), run._replace(trajectories=labels.astype(object))
    return roles, [run.at(texts == label) for label in dict.fromkeys(texts.tolist())]


def _of_written(
    columns: dict[str, np.ndarray], labelled: bool, states: Sequence[str]
) -> dict[str, np.ndarray]:
    if not labelled:
        if len(columns) > len(states):
            raise ValueError(f"states has {len(columns)} columns, for {len(states)} equation(s).")
        return dict(zip(states, columns.values(), strict=False))
    others = [name for name in columns if name not in states]
    for name in (name for name in states if name not in columns):
        # A misspelt column would quietly turn its state into one that was never measured.
        if alike := [other for other in others if other.casefold() == name.casefold()]:
            raise ValueError(f"The state {name!r} has no column. Did you mean {alike[0]!r}?")
    if len(others) == len(columns):
        raise ValueError(f"None of the columns {', '.join(columns):.200} has an equation.")
    return {name: columns[name] for name in states if name in columns}


def _sigma_columns(sigma: Any, taken: Callable[[Any], np.ndarray]) -> Any:
    """With the columns that it names taken out of the table."""
    if hasattr(sigma, "keys") and not inputs.is_pandas(sigma, "Series"):
        once = functools.cache(taken)  # one column may serve several states
        return {str(state): _sigma_columns(sigma[state], once) for state in sigma}
    return taken(sigma) if isinstance(sigma, str) else sigma


def _precisions(sigma: Any, states: tuple[str, ...], is_present: np.ndarray) -> np.ndarray:
    """[S, N], from errors by state, a table like the states, or errors that serve all states."""
    if np.ndim(sigma) == 2:
        sigma = named_columns(sigma, "sigma", "x", states)[0]
    elif not isinstance(sigma, dict):
        sigma = dict.fromkeys(states, sigma)
    if sigma.keys() != set(states):
        raise ValueError(f"sigma must name the measured states {states}, got {tuple(sigma)}.")
    precisions = np.zeros(is_present.shape)
    for row, state, used in zip(precisions, states, is_present, strict=True):
        errors = inputs.per_row(sigma[state], f"sigma of {state!r}", len(used), used)
        if not errors.all():
            raise ValueError(f"sigma of {state!r} is 0 somewhere; every error must be positive.")
        row[used] = errors**-2.0
    return precisions


def _weights_from(precisions: np.ndarray) -> np.ndarray:
    """[N]: one for each sample, which is all that the smoothing and the weak form take."""
    shares = precisions / np.maximum(precisions.max(axis=1, keepdims=True), 1e-300)
    return np.asarray(shares.sum(axis=0) / np.maximum((shares > 0).sum(axis=0), 1))


def _as_names(value: Any) -> list[str] | None:
    if isinstance(value, str):
        return [value]
    are_names = isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    return list(value) if are_names else None


def _sampled(controls: Any, times: np.ndarray, calendar: Calendar) -> dict[str, np.ndarray]:
    """Each may be given by its values, a function of time, or one number. Dates count as `t`'s."""

    def values(control: Any) -> Any:
        if callable(control):
            return [control(now) for now in times]
        if np.ndim(control) == 1 and calendar.unit:
            with contextlib.suppress(ValueError):  # which is raised later, under its own name
                return calendar.numbers(inputs.as_array(control, "controls"))
        return np.full(len(times), control) if np.ndim(control) == 0 else control

    if isinstance(controls, Mapping):
        columns = {name: values(control) for name, control in controls.items()}
        return named_columns(columns, "controls", "u")[0] if columns else {}
    return {} if controls is None else named_columns(values(controls), "controls", "u")[0]


def named_columns(
    table: Any, what: str, letter: str, names: Sequence[str] | None = None
) -> tuple[dict[str, np.ndarray], bool]:
    """Also whether the names are the user's own."""
    split = inputs.split_columns(table, vector_is_column=True, what=what)
    count = len(split.columns)
    if count > inputs.MAX_COLUMNS:
        advice = f"It must be [samples, {what}], not transposed."
        raise ValueError(f"{what} has {count} columns. {advice}")
    names = names.replace(",", " ").split() if isinstance(names, str) else names
    if names is not None and len(names) != count:
        raise ValueError(f"{what} has {count} columns, but there are {len(names)} names of states.")
    labels = split.labels if names is None else list(map(str, names))
    inputs.check_names(labels or ["x"], what)
    keys = labels or [f"{letter}{index}" for index in range(count)]
    return dict(zip(keys, split.columns, strict=True)), labels is not None


def _checked(roles: Roles, first: Roles | None) -> Roles:
    if not roles.states:
        raise ValueError("states has no column beside the times and the controls.")
    names = (*roles.states, *roles.controls)
    if (count := len(names)) > MOST_COLUMNS:
        raise ValueError(f"There are {count} states and controls; the limit is {MOST_COLUMNS}.")
    inputs.check_names(names, "states, with controls,")
    for name in set(roles.derivatives) - set(roles.states):
        raise ValueError(
            f"derivatives: {name!r} is no state. Give them by the names {roles.states}."
        )
    if first and list(map(set, roles[:3])) != list(map(set, first[:3])):
        raise ValueError(f"its columns are {names}, unlike those of the first.")
    return first or roles
