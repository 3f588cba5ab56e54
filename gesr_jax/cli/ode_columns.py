"""Chooses the columns that `gesr ode` uses: the time, the states, the controls and the errors."""

from __future__ import annotations

import argparse
import re
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gesr_jax.cli.reading import open_table
from gesr_jax.cli.values import pairs

if TYPE_CHECKING:
    from gesr_jax.cli.tables import FileTable


def table_and_time(options: argparse.Namespace) -> tuple[FileTable, str]:
    if options.time:
        table = open_table(options, options.time)
        return table, table.find(options.time)
    if str(options.file) == "-":  # which can be read only once
        raise ValueError("For standard input, name the column of times with --time.")
    for time in ("time", "t", "date"):
        try:
            table = open_table(options, time)
            if (found := table.find(time)) != "T":  # more likely a temperature
                return table, found
        except ValueError as error:
            if f"named {time!r}" not in str(error):
                raise
    raise ValueError(f"{options.file} has no column 'time' or 't'. Name its times with --time.")


def read_columns(
    options: argparse.Namespace, table: FileTable, time: str
) -> tuple[dict[str, Any], dict[str, Any]]:
    """The columns, and the arguments that say which are no states."""
    find = table.find
    weights, trajectory = (name and find(name) for name in (options.weights, options.trajectory))
    controls, sigma = list(map(find, options.controls)), _sigma(options.sigma, find)
    given = sigma.values() if isinstance(sigma, dict) else [sigma]
    errors = [error for error in given if isinstance(error, str)]
    others = [*controls, *derivative_columns(options, find).values(), *filter(None, [weights])]
    written = [_column_or_name(state, table) for state in texts_by_state(options.equation, str)]
    states = options.states or [state for state in written if state in table.names]
    if written and not states:
        raise ValueError(f"None of the columns {', '.join(table.names):.200} has an equation.")
    states = list(map(find, states or table.features([time, *others, *errors, trajectory])))
    _check_no_column_is_fitted(options, table, [*states, time, *others, *errors, trajectory])
    dates = [time] * table.holds_dates(time)
    used = [*states, time, *others, *errors]
    optional = dict.fromkeys([*states, *errors])
    columns = table.complete_rows(used, weights, True, trajectory, (), dates, optional)
    sampled = {"controls": controls, "weights": weights, "trajectory": trajectory, "sigma": sigma}
    return columns, sampled | {"noise": options.noise, "time_unit": options.time_unit}


def texts_by_state(arguments: list[str], find: Callable[[str], str]) -> dict[str, list[str]]:
    texts: dict[str, list[str]] = {}
    for state, sign, text in (argument.partition("=") for argument in arguments):
        if not sign:
            raise ValueError(f"Expected STATE=FORMULA, got {state!r}.")
        texts.setdefault(find(state.strip()), []).append(text)
    return texts


def derivative_columns(options: argparse.Namespace, find: Callable[[str], str]) -> dict[str, str]:
    return {find(state): find(column) for state, column in pairs(options.derivatives)}


def _check_no_column_is_fitted(options: argparse.Namespace, table: FileTable, read: Any) -> None:
    given = [name for name, _ in pairs(options.start + options.fixed)]
    equations = texts_by_state(options.equation, str)
    texts = " ".join(text for each in equations.values() for text in each)
    for name in (n for n in table.names if n not in (*read, *given, *equations, "t")):
        if name.isidentifier() and re.search(rf"\b{name}\b(?! *\()", texts):
            raise ValueError(
                f"{name!r} is a column, but would be fitted as a constant. If it is an input, give "
                f"--controls {name}. If it is a constant, give it a --start or another name."
            )


def _column_or_name(state: str, table: FileTable) -> str:
    """A column that differs only in its letters' case is read, so that the fit can remark on it."""
    alike = (name for name in table.names if name.casefold() == state.casefold())
    return state if state in table.names else next(alike, state)


def _sigma(arguments: list[str], find: Callable[[str], str]) -> Any:
    def error(text: str) -> Any:
        try:
            return float(text)
        except ValueError:
            return find(text.strip())

    if len(arguments) == 1 and "=" not in arguments[0]:
        return error(arguments[0])
    return {find(state): error(text) for state, text in pairs(arguments)} or None
