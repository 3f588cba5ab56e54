"""Finds the rows of a table that hold no data: units, footnotes, totals and other statistics.

`cells` are its columns as they are written, and `values` their numbers, with NaN for text.
"""

import re
import warnings
from collections.abc import Sequence

import numpy as np

from gesr_jax.cli.sheets import Sheet, listed
from gesr_jax.problem.labels import GAPS

Columns = Sequence[np.ndarray]
LEAST_SUMMED, MOST_UNLABELLED = 5, 3  # rows that an unlabelled total sums up; rows from it on
ROUNDED, EXACT = 0.05, 1e-4  # how far a statistic may be off, in its column's standard deviations
_STATISTIC = re.compile(
    r"(?i)\b((grand|sub)?tota(l|ls|le|al)|sums?|means?|averages?|avg|median|m(in|ax)imum|variance|"
    r"std|st\.? ?dev\w*|standard (deviation|error)|overall|summe|gesamt\w*|mittelwert|somme|"
    r"moyenne|suma|soma|promedio|итого|всего|合计|合計|平均|합계)\b|^[Σ∑]$"
)
_MAYBE_A_NAME = re.compile(r"(?i)(s\.?[de]\.?|sem|min|max|n|count|range|all|iqr|%? ?(cv|rsd))\W*")


def data_rows(sheet: Sheet, values: Columns, has_target: bool) -> np.ndarray | slice:
    """Warns of the others. A row to predict may well be a lone date, or the mean of the rest."""
    is_text = _text_rows(sheet.columns, values, has_target)
    is_summary = _summary_rows(sheet.columns, values, has_target) & ~is_text
    for rows, why in (
        (is_text, "units or a note"),
        (is_summary, "a total or statistic"),
    ):
        if rows.any():
            where = listed(sheet.unit, sheet.places[rows])
            warnings.warn(f"Leaving out {where}, taken for {why}.", stacklevel=2)
    return ~(is_text | is_summary) if (is_text | is_summary).any() else slice(None)


def _text_rows(cells: Columns, values: Columns, may_have_notes: bool) -> np.ndarray:
    """Before the first number and after the last: text in place of numbers, or a lone cell."""
    is_bare = np.all([np.isnan(column) for column in values], axis=0)
    found, with_numbers = np.zeros(len(is_bare), bool), np.flatnonzero(~is_bare)
    numeric = {at for at, column in enumerate(values) if np.isnan(column).mean() <= 0.5}
    for row in np.flatnonzero(is_bare) if numeric else ():
        if not with_numbers[0] < row < with_numbers[-1]:
            filled = {at for at, column in enumerate(cells) if str(column[row]) not in GAPS}
            is_note = may_have_notes and row > with_numbers[-1] and len(filled) == 1
            found[row] = is_note or bool(filled & numeric)
    return found


def _summary_rows(cells: Columns, values: Columns, may_be_unlabelled: bool) -> np.ndarray:
    """Those whose label names a statistic, and last rows that are the sum or mean of the others."""
    numeric = [column for column in values if np.isfinite(column).any()]
    found = np.zeros(len(values[0]), bool)
    if not numeric:
        return found
    table = np.column_stack(numeric).astype(float, copy=False)
    table[np.isinf(table)] = np.nan
    for column, numbers in zip(cells, values, strict=True):
        if column.dtype.kind == "T":
            found |= _labelled(column, np.flatnonzero(np.isnan(numbers)), table)
    rows = np.flatnonzero(~found & ~np.isnan(table).all(axis=1))
    for count in range(max(len(rows) - MOST_UNLABELLED, LEAST_SUMMED), len(rows)):
        agrees = _agreement(table[rows[count]], table[rows[:count]], EXACT)
        if may_be_unlabelled and len(agrees) > 1 and agrees.all():
            found[rows[count:]] = True
    return found


def _labelled(cells: np.ndarray, texts: np.ndarray, table: np.ndarray) -> np.ndarray:
    """A run of such labels counts if it ends the table, or if every run has the right numbers."""
    labels, found = dict(zip(texts, cells[texts].tolist(), strict=True)), np.zeros(len(cells), bool)
    clear = set(filter(_STATISTIC.search, set(labels.values())))
    words = clear | set(filter(_MAYBE_A_NAME.fullmatch, set(labels.values())))
    named = np.array([row for row, label in labels.items() if label in words], int)
    if not named.size:
        return found
    runs = np.split(named, np.flatnonzero(np.diff(named) > 1) + 1)
    others, starts = np.delete(table, named, axis=0), [0, *(run[-1] + 1 for run in runs)]

    def is_right(run: np.ndarray, start: int) -> bool:
        parts = (table[start : run[0]], others)
        tests = (_agreement(table[row], part, ROUNDED) for row in run[:10] for part in parts)
        return len({*cells[run]}) == len(run) and any(2 * t.sum() > len(t) for t in tests)

    found[named] = bool(clear) and all(map(is_right, runs, starts))
    last = runs[-1]
    is_no_level = np.isin(cells[named], cells[last]).sum() == len({*cells[last]})
    if len(others) and is_no_level and np.isnan(table[last[-1] + 1 :]).all():
        ends = np.fmin.reduce(others), np.fmax.reduce(others)
        is_end = any(np.array_equal(table[last[0]], end) for end in ends)
        found[last] |= len(last) > 1 or cells[last[0]] in clear or is_end or is_right(last, 0)
    return found


@np.errstate(all="ignore")
def _agreement(row: np.ndarray, others: np.ndarray, tolerance: float) -> np.ndarray:
    """For each of its numbers that could tell: whether it is the others' sum, mean or spread."""
    counts, total = np.sum(~np.isnan(others), axis=0), np.nansum(others, axis=0)
    spread = np.sqrt(np.nansum((others - total / counts) ** 2, axis=0) / counts)
    statistics = [total, total / counts, spread, spread * np.sqrt(counts / (counts - 1))]
    error = np.abs(np.array(statistics) - row).min(axis=0)
    return (error <= tolerance * spread)[(counts > 2) & (spread > 0) & (np.abs(row) > 0)]
