"""Finds the rows of a table that hold no data: units, footnotes, totals and other statistics.

The data end at a row whose label names a statistic and whose numbers are that statistic. The label
or the numbers alone earn only a notice: "total" may be a category, and a centre point is a mean.
"""

import re
import warnings
from collections import Counter
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from gesr_jax.cli.comments import doubtful_labels
from gesr_jax.cli.sheets import Sheet, listed
from gesr_jax.problem.labels import GAPS

MOST_CHECKED, LAST_ROWS = 20, 3  # rows that are compared with the others: labelled, and unlabelled
LEAST_COMPARED = 4  # rows whose statistic earns a notice; among fewer, chance gives too many
EXACT, ROUNDED = 1e-4, 0.05  # limits of the rounding error, in a column's standard deviations
HALF = 0.5 + 1e-6  # of a digit; 7.15 is rounded to 7.2, which in floats is a little further off
_WORD = re.compile(
    r"(?i)\b(?:(?P<sum>(grand ?|sub)?tota(l|ls|le|al)|sums?|overall|summe|gesamt\w*|somme|s[ou]ma|"
    r"итого|всего|合计|合計|합계)|(?P<mean>means?|averages?|avg|mittelwert|moyenne|promedio|平均)|"
    r"(?P<median>median)|(?P<std>std|st\.? ?dev\w*|standard deviation)|standard error|variance)\b"
)
_SHORT = re.compile(
    r"(?i)(?:(?P<sum>[Σ∑]|all)|(?P<std>s\.?d)|(?P<min>min(imum)?)|(?P<max>max(imum)?)|s\.?em?|n|"
    r"count|range|mode|var|iqr|q[13]|(25|50|75)%|skew\w*|kurtosis|[0-9]*%? ?(cv|rsd|ci))\W*"
)


def data_rows(sheet: Sheet, values: Sequence[np.ndarray]) -> np.ndarray | slice:
    """Warns of the others. `values` are the columns as numbers, with NaN for text."""
    numeric = [at for at, name in enumerate(sheet.names) if name and np.isfinite(values[at]).any()]
    if not numeric:
        return slice(None)
    table = np.column_stack([values[at] for at in numeric]).astype(float, copy=False)
    rows, notes = np.flatnonzero(~np.isnan(table).all(axis=1)), []
    mostly_numeric = {at for at in numeric if np.isnan(values[at]).mean() <= 0.5}
    for row in (*range(rows[0]), *range(rows[-1] + 1, len(table))) if mostly_numeric else ():
        texts = {at for at, cells in enumerate(sheet.columns) if str(cells[row]) not in GAPS}
        notes += [row] * bool(texts & mostly_numeric or (row > rows[-1] and len(texts) == 1))
    labelled = _labelled(sheet, values, rows)
    rows, footer = np.split(rows, [_end_of_data(sheet, table, rows, labelled)])
    _notice(sheet, notes, "Leaving out {}, taken for units or a note.")
    _notice(sheet, footer, "Leaving out {}, taken for a total or statistic.")
    for reason, kept in _kept_in_doubt(sheet, table, rows, labelled, 0 not in numeric):
        _notice(sheet, kept, f"Keeping {{}}, {reason}. Remove what is no data.")
    left_out = [*notes, *footer]
    return np.delete(np.arange(len(table)), left_out) if left_out else slice(None)


def _notice(sheet: Sheet, rows: Any, text: str) -> None:
    if len(rows):
        warnings.warn(text.format(listed(sheet.unit, sheet.places[rows])), stacklevel=3)


def _kept_in_doubt(
    sheet: Sheet, table: np.ndarray, rows: np.ndarray, labelled: Any, starts_with_labels: bool
) -> Iterator[tuple[str, Any]]:
    """Each reason to think that a kept row is no data, with the rows for which it holds."""
    yield "labelled like a total or mean", sorted(row for row in labelled if row <= rows[-1])

    ends = [rows[0], *rows[LEAST_COMPARED:][-LAST_ROWS:]] * (len(rows) > LEAST_COMPARED)
    others = {row: table[:row] if row > rows[0] else table[rows[1:]] for row in ends}
    alike = [row for row in others if _is_a_statistic(table[row], others[row])]
    yield "equal to a statistic of the other rows", alike

    gaps = np.flatnonzero(np.diff(sheet.places[rows]) > 1) + 1
    if gaps.size and len(rows) - gaps[-1] <= LAST_ROWS < gaps[0]:
        yield "below the last empty line or comment", rows[gaps[-1] :]

    if starts_with_labels and sheet.columns[0].dtype.kind == "T":
        yield "whose label starts with #, % or //", doubtful_labels(sheet.columns[0])


def _labelled(sheet: Sheet, values: Sequence[np.ndarray], rows: np.ndarray) -> dict[int, Any]:
    """The rows with a statistic's label, and its name in NumPy unless the label is a category."""
    found = {}
    for cells, numbers in zip(sheet.columns, values, strict=True):
        texts = rows[~np.isfinite(numbers[rows])]
        counts = Counter(labels := list(map(str, cells[texts].tolist())))
        words = {label: word for label in counts if (word := _WORD.search(label))}
        # An abbreviation may be a name, a unit or an answer, so it counts only in a closing run.
        for row in rows[::-1]:
            label = str(cells[row])
            if counts[label] != 1 or not (word := words.get(label) or _SHORT.fullmatch(label)):
                break
            words[label] = word
        for row, label in zip(texts, labels, strict=True):
            if label in words:
                found[row] = words[label].lastgroup if counts[label] == 1 else None
    return found


def _end_of_data(sheet: Sheet, table: np.ndarray, rows: np.ndarray, labelled: Any) -> int:
    """How many rows a labelled row is the statistic of, or else all. Only labels may follow it."""
    plain = np.setdiff1d(rows, list(labelled), assume_unique=True)
    for row in sorted(filter(labelled.get, labelled))[-MOST_CHECKED:] if plain.size else ():
        # A total row often holds the mean of a column that cannot be added up.
        statistics = labelled[row], *["mean"] * (labelled[row] == "sum")
        for end in row, min(row, plain.max(initial=0) + 1):  # `n` may stand above `Mean`
            others = table[:end] if end > rows[0] else table[plain]
            agrees = _agreement(table[row], others, statistics)
            if 2 * agrees.sum() > agrees.size:
                if (below := sheet.places[plain[plain > row]]).size:
                    raise ValueError(
                        f"{sheet.unit} {sheet.places[row]} of {sheet.source} holds a total or "
                        f"statistic, but numbers follow on {listed(sheet.unit, below)}. "
                        f"Remove the rows that are no data."
                    )
                return int(np.sum(rows < end))
    return len(rows)


def _is_a_statistic(row: np.ndarray, others: np.ndarray) -> bool:
    kinds = ("sum", "mean", "std"), ("min",), ("max",)
    tests = (_agreement(row, others, statistics) for statistics in kinds)
    return any(test.size > 1 and test.all() for test in tests)


def _agreement(row: np.ndarray, others: np.ndarray, statistics: tuple[str, ...]) -> np.ndarray:
    """Which of the row's numbers are a statistic of the others, to their last digit."""
    numbers = np.nan_to_num(row, posinf=0, neginf=0)
    digit = 10.0 ** np.array([Decimal(str(x)).normalize().as_tuple().exponent for x in numbers])
    with warnings.catch_warnings(action="ignore"):  # of columns that are empty or overflow
        counts, spread = np.sum(~np.isnan(others), axis=0), np.nanstd(others, axis=0)
        expected = [getattr(np, f"nan{name}")(others, axis=0) for name in statistics]
        expected += [spread * np.sqrt(counts / (counts - 1))] * ("std" in statistics)
        # The rounding errors of the terms add up in a sum.
        rounding = digit * HALF * (np.sqrt(counts) if statistics == ("sum", "mean") else 1)
        tolerance = np.clip(rounding, EXACT * spread, ROUNDED * spread)
        agrees = np.any(np.abs(np.array(expected) - numbers) <= tolerance, axis=0)
    return agrees[(counts > 1) & (spread > 0) & (numbers != 0)]
