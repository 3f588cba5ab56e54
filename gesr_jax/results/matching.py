"""Finds a formula's columns in new rows: by name where both have names, or else by position."""

from typing import TYPE_CHECKING, Any

import numpy as np

from gesr_jax.problem import groups as grouping
from gesr_jax.problem import inputs

if TYPE_CHECKING:
    from gesr_jax.results.formula import Formula


def columns_for(
    formula: "Formula", X: Any, used: list[int] | None = None, groups: Any = None
) -> np.ndarray:
    """[D, N], and then the groups' indicators."""
    groups = None if isinstance(groups, str) and groups == _groups_in(formula, X) else groups
    X, labels = grouping.take_out(X, _groups_in(formula, X) if groups is None else None)
    columns, labels = _table_columns(formula, X, used), groups if labels is None else labels
    if not formula.groups or (labels is None and used is None and not formula._extras.varying):
        return columns
    if labels is None:
        raise ValueError("Its constants differ by group. Pass groups=, with each row's label.")
    numbers = grouping.places(labels, formula.groups, columns.shape[1])
    padded = np.pad(columns, ((0, len(formula.names) - len(columns)), (0, 0)))
    return np.vstack([padded, grouping.indicators(numbers, len(formula.groups))])


def _groups_in(formula: "Formula", X: Any) -> str | None:
    column = formula._extras.group_column
    return column if column and hasattr(X, "keys") and column in X else None


def _table_columns(formula: "Formula", X: Any, used: list[int] | None) -> np.ndarray:
    """[D, N], with zeros in the columns that are not `used`, by default by the formula."""
    table = inputs.split_columns(X, vector_is_column=len(formula.names) == 1)
    labels = _labels_of(formula, table)
    if labels is None and len(table.columns) != len(formula.names):
        raise ValueError(
            f"X has {len(table.columns)} columns, but the fitted table had {len(formula.names)}."
        )
    used = [column for column in used or formula._tree.columns() if column < len(formula.names)]
    columns = np.zeros((max(used, default=0) + 1, len(table.columns[0])))
    for index in used:
        name = formula.names[index]
        if labels and (count := labels.count(name)) != 1:
            raise ValueError(f"The formula needs one column named {name!r}, but X has {count}.")
        column = table.columns[labels.index(name) if labels else index]
        columns[index] = inputs.as_floats(column, f"Column {name!r} of X")
    return columns


def _labels_of(formula: "Formula", table: inputs.Inputs) -> list[str] | None:
    """The names by which its columns are matched, or None if they go by position."""
    if table.numbers is not None and formula._numbered:
        return [f"x{number}" for number in table.numbers]
    if table.numbers is not None and all(name.isdecimal() for name in formula.names):
        return list(map(str, table.numbers))
    is_named = formula._labelled or set(formula.names) <= set(table.labels or ())
    return table.labels if is_named else None
