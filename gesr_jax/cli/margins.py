"""Finds the rows of a table that hold no data: units, footnotes, totals and other statistics.

`cells` are its columns as they are written, and `values` their numbers, with NaN for text.
"""

import re
import warnings
from collections.abc import Sequence
from decimal import Decimal
from typing import Any

import numpy as np

from gesr_jax.cli.sheets import Sheet, listed
from gesr_jax.problem.labels import GAPS

Columns = Sequence[np.ndarray]
LEAST_SUMMED, MOST_UNLABELLED = 5, 3  # rows that an unlabelled total sums up; rows from it on
LEAST_COMPARED = 4  # rows whose statistic earns a notice; among fewer, chance gives too many
MOST_CHECKED = 10  # runs of labelled rows, and rows of a run
ROUNDED, EXACT = 0.05, 1e-4  # how far a statistic may be off, in its column's standard deviations
_STATISTIC = re.compile(
    r"(?i)\b((grand ?|sub)?tota(l|ls|le|al)|sums?|means?|averages?|avg|median|m(in|ax)imum|"
    r"variance|std|st\.? ?dev\w*|standard (deviation|error)|overall|summe|gesamt\w*|mittelwert|"
    r"somme|moyenne|suma|soma|promedio|итого|всего|合计|合計|平均|합계)\b|^[Σ∑]$"
)
_MAYBE_A_NAME = re.compile(
    r"(?i)(s\.?[de]\.?|sem|min|max|n|count|range|all|mode|var|iqr|q[13]|skew\w*|kurtosis|"
    r"[0-9]*%? ?(cv|rsd|ci))\W*"
)


def data_rows(sheet: Sheet, values: Columns, has_target: bool) -> np.ndarray | slice:
    """Warns of the others. A row to predict may well be a lone date, or the mean of the rest."""
    is_text = _text_rows(sheet.columns, values, has_target)
    is_summary, is_labelled, is_alike = _summary_rows(sheet, values, has_target)
    is_data = ~(is_text | is_summary)
    is_below = (is_summary[::-1].cumsum()[::-1] == 0) & is_summary.any()
    blocks = np.cumsum(np.diff(sheet.places, prepend=sheet.places[0]) > 1)  # between empty lines
    is_last = blocks == blocks[-1]
    is_below |= is_last & (has_target and is_last.sum() <= MOST_UNLABELLED < np.sum(blocks == 0))
    notices = {
        "Leaving out {}, taken for units or a note.": is_text,
        "Leaving out {}, taken for a total or statistic.": is_summary & ~is_text,
        "Keeping {}, labelled like a total or mean, since the numbers do not add up to one.": (
            is_labelled & is_data
        ),
        "Keeping {}, equal to a statistic of the other rows. Remove what is no data.": is_alike,
        "Keeping {}, below the last total or gap. Remove what is no data.": is_below & is_data,
    }
    for notice, rows in notices.items():
        if rows.any():
            warnings.warn(notice.format(listed(sheet.unit, sheet.places[rows])), stacklevel=2)
    return slice(None) if is_data.all() else is_data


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


def _summary_rows(sheet: Sheet, values: Columns, may_be_unlabelled: bool) -> np.ndarray:
    """[3, rows]: which are statistics of the others, have the label of one, or only equal one."""
    numeric = [at for at, name in enumerate(sheet.names) if name and np.isfinite(values[at]).any()]
    found, _, is_alike = flags = np.zeros((3, len(sheet.places)), bool)
    if not numeric:
        return flags
    table = np.column_stack([values[at] for at in numeric]).astype(float, copy=False)
    table[np.isinf(table)] = np.nan
    for at, cells in enumerate(sheet.columns):
        if cells.dtype.kind == "T":
            texts = np.flatnonzero(np.isnan(values[at]))
            flags[:2] |= _labelled(cells, texts, table, is_side_note=at > numeric[-1])
    rows = np.flatnonzero(~found & ~np.isnan(table).all(axis=1) & may_be_unlabelled)
    for count in range(max(len(rows) - MOST_UNLABELLED, LEAST_COMPARED), len(rows)):
        tests = (_agreement(table[row], table[rows[:count]], EXACT) for row in rows[count:])
        equals = np.array([test.all(axis=1) & (test.shape[1] > 1) for test in tests])
        # Means alone are kept, since the centre points of a designed experiment are means too.
        if count >= LEAST_SUMMED and equals.any(axis=1).all() and not equals[:, 0].all():
            found[rows[count:]] = True
            break
        is_alike[rows[count]] = _is_rounded_statistic(table[rows[count]], table[rows[:count]])
    if len(rows) > LEAST_COMPARED:
        is_alike[rows[0]] = _is_rounded_statistic(table[rows[0]], table[rows[1:]])
    return flags


def _is_rounded_statistic(row: np.ndarray, others: np.ndarray) -> bool:
    """Whether each of its numbers is one, to its last digit."""
    exponents = [Decimal(str(x)).normalize().as_tuple().exponent for x in np.nan_to_num(row)]
    rounding = 0.5 * 10.0 ** np.array(exponents)
    equals = _agreement(row, others, ROUNDED, rounding).any(axis=0)
    return bool(equals.size > 1 and equals.all())


def _labelled(
    cells: np.ndarray, texts: np.ndarray, table: np.ndarray, is_side_note: bool
) -> np.ndarray:
    """Runs of such labels count if most have the right numbers. A bare "Total" may end a table."""
    labels, flags = cells[texts].tolist(), np.zeros((2, len(cells)), bool)
    clear = set(filter(_STATISTIC.search, distinct := set(labels)))
    words = clear | set(filter(_MAYBE_A_NAME.fullmatch, distinct))
    named = texts[[label in words for label in labels]]
    if not named.size:
        return flags
    found, is_clear = flags
    is_clear[texts] = [label in clear for label in labels]
    runs = np.split(named, np.flatnonzero(np.diff(named) > 1) + 1)
    others, starts = np.delete(table, named, axis=0), [0, *(run[-1] + 1 for run in runs[:-1])]

    def is_right(run: np.ndarray, start: int) -> bool:
        parts = (table[start : run[0]], others)
        tests = (
            _agreement(table[row], part, ROUNDED).any(axis=0)
            for row in run[:MOST_CHECKED]
            for part in parts
        )
        return len({*cells[run]}) == len(run) and any(2 * t.sum() > t.size for t in tests)

    checked = [pair for pair in zip(runs, starts, strict=True) if is_clear[pair[0]].any()]
    votes = [is_right(*pair) for pair in checked[:MOST_CHECKED]]
    for run, _ in checked if 2 * sum(votes) > len(votes) else ():
        found[run] = True
    last, last_labels = runs[-1], {*cells[runs[-1]]}
    is_no_level = sum(map(last_labels.__contains__, labels)) == len(last_labels)
    if len(others) and is_no_level and np.isnan(table[last[-1] + 1 :]).all():
        ends = np.fmin.reduce(others), np.fmax.reduce(others)
        is_end = any(np.array_equal(table[last[0]], end) for end in ends)
        is_bare = _STATISTIC.fullmatch(cells[last[0]].strip(":=. "))  # unlike "Total nitrogen"
        found[last] |= bool(is_bare and not is_side_note) or is_end or is_right(last, 0)
        is_clear[last] |= len(last) > 1
    return flags


@np.errstate(all="ignore")
def _agreement(row: np.ndarray, others: np.ndarray, share: float, most: Any = np.inf) -> np.ndarray:
    """[statistics, its numbers that could tell]: which are the others' mean, sum or spread."""
    counts, total = np.sum(~np.isnan(others), axis=0), np.nansum(others, axis=0)
    spread = np.sqrt(np.nansum((others - total / counts) ** 2, axis=0) / counts)
    statistics = [total / counts, total, spread, spread * np.sqrt(counts / (counts - 1))]
    error = np.abs(np.array(statistics) - row)
    tolerance = np.clip(most, EXACT * spread, share * spread)
    return (error <= tolerance)[:, (counts > 2) & (spread > 0) & (np.abs(row) > 0)]
