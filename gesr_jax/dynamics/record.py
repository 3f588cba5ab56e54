"""The user's trajectories as checked numbers, before their times are put in order."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.problem import inputs
from gesr_jax.problem.options import suggestion

MOST_COLUMNS = 32


class Roles(NamedTuple):
    """What the rows of a run's `values` are, in this order."""

    states: tuple[str, ...]
    controls: tuple[str, ...]
    measured: tuple[str, ...]  # the states whose left-hand side was measured
    labelled: bool


class Run(NamedTuple):
    """One trajectory, or one unbroken piece of it."""

    t: np.ndarray  # [N]
    values: np.ndarray  # [C, N]
    weights: np.ndarray  # [N]

    def at(self, rows: Any) -> "Run":
        return Run(self.t[rows], self.values[:, rows], self.weights[rows])


def read_runs(states: Any, names: Sequence[str] | None, **given: Any) -> tuple[Roles, list[Run]]:
    """`given` are the other arguments of `discover_ode` that have a value for every sample."""
    count = len(states) if _are_several(given["t"], states) else None
    each = {name: _for_each(name, argument, count) for name, argument in given.items()}
    roles: Roles | None = None
    runs: list[Run] = []
    for index, table in enumerate(states if count else [states]):
        parts = {name: arguments[index] for name, arguments in each.items()}
        try:
            its_roles, its_runs = _read(table, names, roles, parts)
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
    stack_rank = 3 if what in ("controls", "derivatives") else 2
    is_stack = isinstance(value, np.ndarray) and value.ndim == stack_rank
    if not (count and (is_list or is_stack)):
        return [value] * (count or 1)
    if len(value) != count:
        raise ValueError(f"states holds {count} trajectories, but {what} holds {len(value)}.")
    return list(value)


def _read(
    table: Any, names: Sequence[str] | None, first: Roles | None, given: dict[str, Any]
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

    times = taken(t, "t")
    if (wanted := _as_names(controls)) is not None:
        time_name = t if isinstance(t, str) else None
        controls = {key: times if key == time_name else taken(key, "controls") for key in wanted}
    controls = _sampled(controls, times)
    labels = None if trajectory is None else taken(trajectory, "trajectory")
    shares = inputs.per_row(1 if weights is None else taken(weights, "weights"), "weights", rows)
    if isinstance(derivatives, Mapping):
        derivatives = {str(key): taken(derivatives[key], "derivatives") for key in derivatives}
    elif wanted := _as_names(derivatives):
        derivatives = np.column_stack([taken(column, "derivatives") for column in wanted])
    if states and names is not None:
        states, labelled = named_columns(states, "states", "x", names)
    if derivatives is not None and not isinstance(derivatives, Mapping):
        # Columns with names of their own must be named after the states, or they could be swapped.
        is_named = named_columns(derivatives, "derivatives", "x")[1]
        headings = None if is_named else list(states)
        derivatives = named_columns(derivatives, "derivatives", "x", headings)[0]

    roles = Roles(tuple(states), tuple(controls), tuple(derivatives or ()), labelled)
    roles = _checked(roles, first)
    columns = [(repr(name), states[name]) for name in roles.states]
    columns += [(repr(name), controls[name]) for name in roles.controls]
    columns += [(f"The derivative of {name!r}", derivatives[name]) for name in roles.measured]
    values = [inputs.as_floats(inputs.as_vector(c, w, rows, "states"), w) for w, c in columns]
    run = Run(inputs.as_floats(times, "t"), np.array(values), shares)
    if labels is None:
        return roles, [run]
    texts = labels.astype(str)
    return roles, [run.at(texts == label) for label in dict.fromkeys(texts.tolist())]


def _as_names(value: Any) -> list[str] | None:
    if isinstance(value, str):
        return [value]
    are_names = isinstance(value, list | tuple) and all(isinstance(item, str) for item in value)
    return list(value) if are_names else None


def _sampled(controls: Any, times: np.ndarray) -> dict[str, np.ndarray]:
    """Each may be given by its values, a function of time, or one number."""

    def values(control: Any) -> Any:
        if callable(control):
            return [control(now) for now in inputs.as_floats(times, "t")]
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
    for name in set(roles.measured) - set(roles.states):
        raise ValueError(
            f"derivatives: {name!r} is no state. Give them by the names {roles.states}."
        )
    if first and list(map(set, roles[:3])) != list(map(set, first[:3])):
        raise ValueError(f"its columns are {names}, unlike those of the first.")
    return first or roles
