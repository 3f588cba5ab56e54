"""Reads a file's cells as numbers, labels or dates, or says which cell is in the way."""

import functools
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gesr_jax.cli import numerals
from gesr_jax.cli.dates import are_dates, read_dates
from gesr_jax.cli.margins import data_rows
from gesr_jax.cli.sheets import Sheet, bare, listed
from gesr_jax.problem.labels import are_quantities, is_number, label_of, place_of, why_not_levels

LEAST_FILLED = 0.8  # of the rows; a column of text with more gaps is taken for notes
_NO_NAME = re.compile(r"(Unnamed: [0-9.]+)?")  # pandas calls an index so after a round trip


class FileTable:
    def __init__(
        self,
        sheet: Sheet,
        decimal: str | None = None,
        date_format: str | None = None,
        has_target: bool = True,
    ) -> None:
        self.names, self.source, self._date_format = sheet.names, sheet.source, date_format
        self._sheet, columns = sheet, sheet.columns
        written = (cells for at, cells in enumerate(columns) if at not in sheet.stored_as_numbers)
        self._decimal = decimal or numerals.decimal_mark(written)
        values = [numerals.read_numbers(cells, self._mark(at)) for at, cells in enumerate(columns)]
        # Predictions line up with the file's rows, so none is left out for them.
        kept = data_rows(sheet, values) if has_target else slice(None)
        self._sheet = sheet._replace(columns=[c[kept] for c in columns], places=sheet.places[kept])
        self._values, self.rows = [column[kept] for column in values], len(self._sheet.places)

    def find(self, name: str) -> str:
        """The header's own spelling of a column name."""
        matches = [other for other in self.names if other == name]
        wanted = bare(name).casefold()
        matches = matches or [other for other in self.names if bare(other).casefold() == wanted]
        if len(matches) != 1:
            raise ValueError(
                f"{self.source} has {len(matches) or 'no'} columns named {name!r}. "
                f"Its columns are: {', '.join(self.names)[:300]}."
            )
        return matches[0]

    def features(self, besides: Sequence[str], with_labels: bool = False) -> list[str]:
        """The other columns of numbers, or also of labels and dates. Warns of those left out."""
        kept = []
        for at, (name, cells) in enumerate(zip(self.names, self._sheet.columns, strict=True)):
            if _NO_NAME.fullmatch(name) and name not in besides and any(cells.tolist()):
                warnings.warn(f"Leaving out column {at + 1}, which has no name.", stacklevel=2)
            elif name and name not in besides:
                cause = "holds no numbers" if self._is_text(at) else None
                if cause and with_labels:
                    cause = (why := self._why_no_feature(cells)) and f"{cause} and {why}"
                if cause:
                    warnings.warn(f"Leaving out column {name!r}, which {cause}.", stacklevel=2)
                kept += [name] * (not cause)
        return kept

    def holds_dates(self, name: str) -> bool:
        return are_dates(self._cells(name), self._date_format)

    def holds_labels(self, name: str) -> bool:
        """Whether it has text, and no cell that looks like a number."""
        found = self._is_text(self._index(name)) and set(filter(None, _labels(self._cells(name))))
        return bool(found and not are_quantities(found))

    def complete_rows(
        self,
        names: Sequence[str],
        weights: str | None = None,
        may_drop: bool = False,
        labels: str | None = None,
        categorical: Collection[str] = (),
        dates: Collection[str] = (),
        optional: Collection[str] = (),
    ) -> dict[str, Any]:
        """The columns by name. A row whose `weights` is 0 may hold anything, and is left out.

        `labels` stay as they are written. The `optional` columns may have gaps.
        """
        counts = self._column(weights, True) != 0 if weights else np.ones(self.rows, bool)
        columns, known = self._read(names, counts, categorical, dates)
        if labels:
            columns[labels] = cells = self.labels(labels)
            known[labels] = np.array([cell is not None and cell == cell for cell in cells])
        is_partial = counts & ~np.all([counts, *(known.pop(name) for name in optional)], axis=0)
        if is_partial.any():
            warnings.warn(f"Using what there is of {self._described(is_partial)}.", stacklevel=2)
        gaps = np.flatnonzero(counts & ~np.all([counts, *known.values()], axis=0))
        if gaps.size and not may_drop:
            name = next(name for name, is_present in known.items() if not is_present[gaps[0]])
            advice = f" --drop-incomplete leaves out the {self._described(gaps)}."
            raise self._cell_error(name, gaps[0], "date" if name in dates else "number", advice)
        if gaps.size:
            warnings.warn(f"Leaving out {self._described(gaps)}.", stacklevel=2)
        counts[gaps] = False
        if not counts.any():
            condition = " of weight above 0" if weights else ""
            raise ValueError(f"{self.source} has no complete row{condition}.")
        return {name: column[counts] for name, column in columns.items()}

    def labels(self, name: str) -> Any:
        """A column as it is written, with None where it is empty."""
        cells = self._cells(name)
        return np.array([c or None for c in cells.tolist()]) if cells.dtype.kind == "T" else cells

    def all_rows(
        self, names: Iterable[str], categories: Mapping[str, Sequence[str]], dates: Collection[str]
    ) -> tuple[dict[str, Any], Any]:
        """The columns by name, with NaN in their gaps, and the rows that have one."""
        columns, known = self._read(names, True, categories, dates)
        for name in columns.keys() & categories.keys():
            column, levels = columns[name], categories[name]
            if unseen := [label for label in column.categories if place_of(label, levels) is None]:
                row = column.isin(unseen).argmax()
                raise ValueError(
                    f"{self._place(row)}: column {self.find(name)!r} holds the unseen level "
                    f"{column[row]!r:.60}. The known levels are {', '.join(map(repr, levels))}."
                )
        gaps = np.flatnonzero(~np.all([*known.values()], axis=0))
        if gaps.size:
            warnings.warn(f"Giving nan for {self._described(gaps)}.", stacklevel=2)
        if skipped := np.ptp(self._sheet.places) + 1 - self.rows:
            warnings.warn(f"Giving nothing for {skipped} line(s) that hold no row.", stacklevel=2)
        return columns, gaps

    def _read(
        self,
        names: Iterable[str],
        counts: Any,
        categorical: Collection[str],
        dates: Collection[str],
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The columns, and which rows of each are present."""
        columns, known = {}, {}
        for name in names:
            if name in categorical:
                import pandas as pd

                columns[name] = pd.Categorical(_labels(self._cells(name)))
                known[name] = columns[name].notna()
                continue
            columns[name] = self._dates(name) if name in dates else self._column(name, counts)
            known[name] = np.isfinite(columns[name])
        return columns, known

    def _why_no_feature(self, cells: np.ndarray) -> str | None:
        counts = Counter(filter(None, _labels(cells)))
        if counts.total() < LEAST_FILLED * self.rows:
            return f"is empty in {self.rows - counts.total()} of {self.rows} rows"
        if len(counts) < 2:
            return "is the same in every row"
        if not are_dates(cells, self._date_format):
            return "has a unit in every cell" if are_quantities(counts) else why_not_levels(counts)
        try:
            unread = np.isnat(read_dates(cells, self._date_format)).sum()
        except ValueError as error:
            return str(error)
        return f"lacks a date in {unread} of {self.rows} rows" if unread else None

    def _place(self, row: int) -> str:
        return f"{self._sheet.unit} {self._sheet.places[row]} of {self.source}"

    def _described(self, rows: np.ndarray) -> str:
        places = self._sheet.places[rows]
        plural = "s" * (len(places) > 1)
        return f"{len(places)} incomplete row{plural} ({listed(self._sheet.unit, places)})"

    def _index(self, name: str) -> int:
        return self.names.index(self.find(name))

    def _cells(self, name: str) -> np.ndarray:
        return self._sheet.columns[self._index(name)]

    def _mark(self, at: int) -> str:
        return "." if at in self._sheet.stored_as_numbers else self._decimal or "."

    def _is_text(self, at: int) -> bool:
        cells = self._sheet.columns[at]
        has_no_number = cells.dtype.kind == "T" and np.isnan(self._values[at]).all()
        return bool(has_no_number) or are_dates(cells, self._date_format)

    def _dates(self, name: str) -> np.ndarray:
        try:
            return read_dates(self._cells(name), self._date_format)
        except ValueError as error:
            raise ValueError(f"Column {self.find(name)!r} of {self.source} {error}.") from None

    def _column(self, name: str, counts: Any) -> np.ndarray:
        """NaN where there is no number. One in another notation is never taken for a gap."""
        at, cells = self._index(name), self._cells(name)
        if cells.dtype.kind != "T":
            return cells
        is_mark_known = self._decimal or at in self._sheet.stored_as_numbers
        row = None if is_mark_known else numerals.maybe_thousands(cells, self._sheet.separator)
        if row is not None:
            raise ValueError(
                f"{self._place(row)} holds {cells[row]}, which could be a fraction or thousands. "
                f"Pass --decimal with the file's decimal mark."
            )
        for unread in np.flatnonzero(np.isinf(self._values[at]) & counts):
            raise self._cell_error(name, int(unread), "number")
        return self._values[at]

    def _cell_error(self, name: str, row: int, kind: str, advice: str = "") -> ValueError:
        cell, mark = str(self._cells(name)[row]), self._mark(self._index(name))
        cause = f"holds {cell!r:.60}, not a {kind}" if cell else "is empty"
        if cell and not label_of(cell):
            cause = f"holds {cell!r}, which marks a missing value"
        elif kind == "number" and numerals.OTHER_MARK[mark] in cell and is_number(cell):
            cause = f"holds {cell!r}, but the decimal mark is {mark!r}; remove other marks"
        elif kind == "number" and is_number(cell):
            cause = f"holds {cell!r:.60}, which is too large, or not written as plainly as -1234.5"
        return ValueError(f"{self._place(row)}: column {self.find(name)!r} {cause}.{advice}")


def _labels(cells: np.ndarray) -> list[str | None]:
    return list(map(functools.cache(label_of), cells.tolist()))
