"""Finds a formula's columns in new rows: by name where both have names, or else by position."""

from typing import Any, NamedTuple

import numpy as np

from gesr_jax.problem import groups as grouping
from gesr_jax.problem import inputs
from gesr_jax.results.extras import Extras


class ColumnLayout(NamedTuple):
    """Of the table that a formula was fitted to."""

    names: tuple[str, ...]
    labelled: bool  # whether the names are the user's
    numbered: bool  # whether the columns bore pandas' labels 0, 1, ...
    extras: Extras

    def read(self, X: Any, used: list[int], groups: Any, needs_groups: bool) -> np.ndarray:
        """[D, N], with zeros in the columns that are not `used`, then the groups' indicators."""
        column, known = self.extras.group_column, self.extras.groups
        column = column if column and hasattr(X, "keys") and column in X else None
        groups = None if isinstance(groups, str) and groups == column else groups
        X, labels = grouping.take_out(X, column if groups is None else None)
        columns, labels = self._columns(X, used), groups if labels is None else labels
        if not known or (labels is None and not (needs_groups or self.extras.varying)):
            return columns
        if labels is None:
            raise ValueError("Its constants differ by group. Pass groups=, with each row's label.")
        numbers = grouping.places(labels, known, columns.shape[1])
        padded = np.pad(columns, ((0, len(self.names) - len(columns)), (0, 0)))
        return np.vstack([padded, grouping.indicators(numbers, len(known))])

    def _columns(self, X: Any, used: list[int]) -> np.ndarray:
        table = inputs.split_columns(X, vector_is_column=len(self.names) == 1)
        labels = self._labels_of(table)
        if labels is None and len(table.columns) != len(self.names):
            raise ValueError(
                f"X has {len(table.columns)} columns, but the fitted table had {len(self.names)}."
            )
        used = [column for column in used if column < len(self.names)]
        columns = np.zeros((max(used, default=0) + 1, len(table.columns[0])))
        for index in used:
            name = self.names[index]
            if labels and (count := labels.count(name)) != 1:
                raise ValueError(f"The formula needs one column named {name!r}, but X has {count}.")
            column = table.columns[labels.index(name) if labels else index]
            columns[index] = inputs.as_floats(column, f"Column {name!r} of X")
        return columns

    def _labels_of(self, table: inputs.Inputs) -> list[str] | None:
        """The names by which its columns are matched, or None if they go by position."""
        if table.numbers is not None and self.numbered:
            return [f"x{number}" for number in table.numbers]
        if table.numbers is not None and all(name.isdecimal() for name in self.names):
            return list(map(str, table.numbers))
        is_named = self.labelled or set(self.names) <= set(table.labels or ())
        return table.labels if is_named else None
