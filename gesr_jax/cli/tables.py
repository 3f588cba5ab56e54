"""Reads a file's cells as numbers, or says which cell is in the way."""

import argparse
import contextlib
import functools
import math
import re
import warnings
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

from gesr_jax.cli.sheets import TRUTH, Sheet, bare, looks_numeric, read_sheet
from gesr_jax.problem.labels import NUMBER, are_quantities, label_of, place_of, why_not_levels

_MARKED = re.compile(rf"(?m)^(?=[^\n.,]*([.,])){NUMBER.pattern}$")
_MAYBE_THOUSANDS = re.compile(r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_WHOLE = re.compile(r"(?m)^[-+]?[0-9]{1,3}$")
_DATE = re.compile(r"[0-9]{1,4}([-./])[0-9]{1,2}\1[0-9]{1,4}\b")
NAMED_ROWS = 10
LEAST_LABELLED = 0.8  # of the rows; a column of text with more gaps is taken for notes


def add_file_options(parser: argparse.ArgumentParser) -> Any:
    add = parser.add_argument_group("reading the file").add_argument
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, if ambiguous")
    add("--sheet", metavar="NAME", help="of an Excel file, if ambiguous")
    add("--encoding", metavar="NAME", help="of a text file (default: utf-8)")
    return add


def open_table(options: argparse.Namespace, column: str) -> "FileTable":
    """The header is the line that names `column`, in any letter case."""
    sheet = read_sheet(options.file, column, options.sheet, options.encoding)
    return FileTable(sheet, options.decimal)


class FileTable:
    def __init__(self, sheet: Sheet, decimal: str | None = None) -> None:
        self._sheet, self.names, self.source = sheet, sheet.names, sheet.source
        self.rows, self._decimal = len(sheet.places), decimal or self._decimal_mark()
        self._other_mark = "," if self._decimal == "." else "."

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
        """The other columns of numbers, or also of levels. Warns of those that it leaves out."""
        kept = []
        for index, (name, cells) in enumerate(zip(self.names, self._sheet.columns, strict=True)):
            if name and name in besides:
                continue
            cause = "holds no numbers" if _is_text(cells) else None
            if cause and with_labels:
                why = self._why_no_category(cells)
                cause = why and f"{cause} and {why}"
            if name and not cause:
                kept.append(name)
            elif name:
                warnings.warn(f"Leaving out column {name!r}, which {cause}.", stacklevel=2)
            elif len(cells) >= self.rows:
                warnings.warn(f"Leaving out column {index + 1}, which has no name.", stacklevel=2)
        return kept

    def holds_labels(self, name: str) -> bool:
        """Whether it has text, and no cell that looks like a number."""
        cells = self._cells(name)
        if not _is_text(cells):
            return False
        found = set(filter(None, _labels(cells)))
        return bool(found) and not are_quantities(found)

    def complete_rows(
        self,
        names: Sequence[str],
        weights: str | None = None,
        may_drop: bool = False,
        labels: str | None = None,
        categorical: Collection[str] = (),
        texts: Collection[str] = (),
        optional: Collection[str] = (),
    ) -> dict[str, Any]:
        """The columns by name. A row whose `weights` is 0 may hold anything, and is left out.

        `labels` and `texts` stay as they are written. The `optional` columns may have gaps.
        """
        import numpy as np

        counts = self._column(weights, True) != 0 if weights else np.ones(self.rows, bool)
        columns, known = self._read(names, counts, categorical)
        for name in filter(None, [labels, *texts]):
            columns[name] = cells = self.labels(name)
            known[name] = np.array([cell is not None and cell == cell for cell in cells])
        is_partial = counts & ~np.all([counts, *(known.pop(name) for name in optional)], axis=0)
        if is_partial.any():
            rows = self._described(np.flatnonzero(is_partial))
            warnings.warn(f"Using what there is of {rows}.", stacklevel=2)
        gaps = np.flatnonzero(counts & ~np.all([counts, *known.values()], axis=0))
        if gaps.size and not may_drop:
            name = next(name for name, is_present in known.items() if not is_present[gaps[0]])
            advice = f"--drop-incomplete leaves out the {self._described(gaps)}."
            raise self._cell_error(name, gaps[0], advice)
        if gaps.size:
            warnings.warn(f"Leaving out {self._described(gaps)}.", stacklevel=2)
        counts[gaps] = False
        if not counts.any():
            condition = " of weight above 0" if weights else ""
            raise ValueError(f"{self.source} has no complete row{condition}.")
        return {name: column[counts] for name, column in columns.items()}

    def labels(self, name: str) -> Any:
        """A column as it is written, with None where it is empty."""
        import numpy as np

        cells = self._cells(name)
        if isinstance(cells, str):
            return np.array([cell or None for cell in cells.split("\n")])
        return cells

    def all_rows(
        self, names: Iterable[str], categories: Mapping[str, Sequence[str]]
    ) -> tuple[dict[str, Any], Any]:
        """The columns by name, with NaN in their gaps, and the rows that have one."""
        import numpy as np

        columns, known = self._read(names, True, categories)
        for name in columns.keys() & categories.keys():
            self._check_levels(name, columns[name], categories[name])
        gaps = np.flatnonzero(~np.all([*known.values()], axis=0))
        if gaps.size:
            warnings.warn(f"Giving nan for {self._described(gaps)}.", stacklevel=2)
        places = self._sheet.places
        if skipped := places[-1] - places[0] + 1 - len(places):
            warnings.warn(f"Giving nothing for {skipped} line(s) that hold no row.", stacklevel=2)
        return columns, gaps

    def _read(
        self, names: Iterable[str], counts: Any, categorical: Collection[str]
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        """The columns, and which rows of each are present."""
        import numpy as np

        columns, known = {}, {}
        for name in names:
            if name in categorical:
                import pandas as pd

                columns[name] = pd.Categorical(_labels(self._cells(name)))
                known[name] = columns[name].notna()
            else:
                columns[name] = self._column(name, counts)
                known[name] = np.isfinite(columns[name])
        return columns, known

    def _check_levels(self, name: str, column: Any, levels: Sequence[str]) -> None:
        unseen = [label for label in column.categories if place_of(label, levels) is None]
        if unseen:
            row, known = column.isin(unseen).argmax(), ", ".join(map(repr, levels))
            raise ValueError(
                f"{self._place(row)}: column {self.find(name)!r} holds the unseen level "
                f"{column[row]!r:.60}. The known levels are {known}."
            )

    def _why_no_category(self, cells: str) -> str | None:
        counts = Counter(filter(None, _labels(cells)))
        if counts.total() < LEAST_LABELLED * self.rows:
            return f"is empty in {self.rows - counts.total()} of {self.rows} rows"
        if are_quantities(counts):
            return "has a unit in every cell"
        if all(map(_DATE.match, counts)):
            return "looks like dates"
        return why_not_levels(counts) if len(counts) > 1 else "is the same in every row"

    def _place(self, row: int) -> str:
        return f"{self._sheet.unit} {self._sheet.places[row]} of {self.source}"

    def _described(self, rows: Any) -> str:
        places = ", ".join(str(self._sheet.places[row]) for row in rows[:NAMED_ROWS])
        plural, more = "s" * (len(rows) > 1), ", ..." * (len(rows) > NAMED_ROWS)
        where = f"{self._sheet.unit.lower()}{plural} {places}{more}"
        return f"{len(rows)} incomplete row{plural} ({where})"

    def _cells(self, name: str) -> Any:
        return self._sheet.columns[self.names.index(self.find(name))]

    def _column(self, name: str, counts: Any) -> Any:
        """NaN where there is no number. One in another notation is never taken for a gap."""
        import numpy as np

        text = self._cells(name)
        if not isinstance(text, str):
            return text
        if not re.search(f"[^-+0-9eE\n{self._decimal}]", text):
            with contextlib.suppress(ValueError):
                return np.array(text.replace(",", ".").split("\n"), float)
        cells = text.split("\n")
        values = np.array([self._number(cell) for cell in cells])
        for row in np.flatnonzero(np.isnan(values) & counts):
            if looks_numeric(cells[row]):
                raise self._cell_error(name, int(row))
        return values

    def _number(self, cell: str) -> float:
        if NUMBER.fullmatch(cell) and self._other_mark not in cell:
            return float(cell.replace(",", "."))
        return TRUTH.get(cell.lower(), math.nan)

    def _cell_error(self, name: str, row: int, advice: str = "") -> ValueError:
        cells = self._cells(name)
        cell = cells.split("\n")[row] if isinstance(cells, str) else str(cells[row])
        cause = f"holds {cell!r:.60}, not a number" if cell else "is empty"
        if cell and not label_of(cell):
            cause = f"holds {cell!r}, which marks a missing value"
        elif self._other_mark in cell and looks_numeric(cell):
            cause = f"holds {cell!r}, but the decimal mark is {self._decimal!r}; remove other marks"
        elif math.isinf(self._number(cell)):
            cause = f"holds {cell!r}, which is too large"
        return ValueError(
            f"{self._place(row)}: column {self.find(name)!r} {cause}. {advice}".strip()
        )

    def _decimal_mark(self) -> str:
        """The mark that some number proves; 1,234 alone could be either."""
        unsure = None
        for text in (column for column in self._sheet.columns if isinstance(column, str)):
            # Where decimal commas are usual, so are points between thousands.
            separator = self._sheet.separator
            is_suspect = separator == ";" or (separator == "\t" and _WHOLE.search(text))
            for match in _MARKED.finditer(text):
                if not _MAYBE_THOUSANDS.fullmatch(match[0]):
                    return match[1]
                if not unsure and (match[1] == "," or is_suspect):
                    unsure = self._sheet.places[text.count("\n", 0, match.start())], match[0]
        if unsure:
            raise ValueError(
                f"{self._sheet.unit} {unsure[0]} of {self.source} holds {unsure[1]}, which could "
                f"be a fraction or thousands. Pass --decimal with the file's decimal mark."
            )
        return "."


def _is_text(cells: Any) -> bool:
    return isinstance(cells, str) and not any(map(looks_numeric, cells.split("\n")))


def _labels(cells: Any) -> list[str | None]:
    return list(
        map(functools.cache(label_of), cells.split("\n") if isinstance(cells, str) else cells)
    )
