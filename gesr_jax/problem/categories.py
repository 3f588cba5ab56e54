"""Columns of labels as 0/1 indicator columns, and a target of two labels as 0 and 1."""

import itertools
import re
import unicodedata
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gesr_jax.problem import inputs, labels

Categories = Mapping[str, tuple[str, ...]]  # the levels of each categorical column
MOST_SPELLINGS = 1000  # so many are refused whatever they hold, so the rest are not read


def holds_labels(column: np.ndarray, dtype: Any = None) -> bool:
    """Whether it has text and no number. Under a categorical `dtype`, "4" is no number."""
    if column.dtype.kind != "O":
        return False
    texts: dict[str, None] = {}
    for cell in column:
        if isinstance(cell, str):
            texts[cell] = None
        elif not inputs.is_missing(cell):
            return False
    names = list(filter(None, map(labels.label_of, itertools.islice(texts, MOST_SPELLINGS))))
    is_numeric = any(map(labels.is_number, names)) or labels.are_quantities(names)
    return bool(names) and (dtype is not None or not is_numeric)


def levels_of(column: np.ndarray, dtype: Any, what: str) -> tuple[str, ...]:
    """Those that occur, in the order of a categorical `dtype`, or else alphabetical."""
    counts = _counts(column, dtype)
    if cause := labels.why_not_levels(counts):
        raise ValueError(f"{what} {cause}. Leave it out, or merge its rare labels.")
    spellings: dict[str, str] = {}
    for level in counts:
        plain = unicodedata.normalize("NFKC", level).casefold().rstrip(".")
        if (other := spellings.setdefault(plain, level)) != level:
            message = f"{what} has both {other!r} and {level!r}, which count as different levels."
            warnings.warn(message, stacklevel=2)
    return tuple(counts)


def outcome_of(column: np.ndarray, dtype: Any) -> tuple[str, ...]:
    """The two labels of a target, for 0 and for 1."""
    levels = list(_counts(column, dtype))
    if len(levels) > 2:  # Yes, yes and no
        levels = list({level.casefold(): level for level in reversed(levels)}.values())[::-1]
    if len(levels) != 2:
        raise ValueError(
            f"y holds text, so it needs exactly two labels, such as yes and no; it has "
            f"{len(levels)}: {_listed(levels)}."
        )
    return tuple(levels) if dtype is not None and dtype.ordered else labels.event_last(*levels)


def _counts(column: np.ndarray, dtype: Any) -> Counter[str]:
    cells: Counter[Any] = Counter(cell for cell in column if isinstance(cell, str))
    if len(cells) > MOST_SPELLINGS:
        return cells
    counts: Counter[str] = Counter()
    for cell in sorted(cells, key=_alphabetical) if dtype is None else dtype.categories:
        if cells[cell] and (label := labels.label_of(cell)):
            counts[label] += cells[cell]
    return counts


def _alphabetical(text: str) -> tuple[str, str]:
    return text.strip().casefold(), text


def codes(column: np.ndarray, levels: Sequence[str], what: str) -> np.ndarray:
    """[N] floats: the place of each cell among the levels, or NaN for a gap."""
    places: dict[Any, float] = {}
    cells = column.tolist()
    for row, cell in enumerate(cells):
        if cell not in places:
            label = labels.label_of(cell)
            if (place := np.nan if label is None else labels.place_of(label, levels)) is None:
                raise ValueError(
                    f"{what} holds the unseen level {label!r:.60} in row {row}. "
                    f"The known levels are {_listed(levels)}."
                )
            places[cell] = place
    return np.array([places[cell] for cell in cells], float)


def indicator_levels(categories: Categories) -> dict[str, tuple[str, str]]:
    """The column and the level behind each indicator, by its name.

    Every level has one, so that a short formula can single out any. Of two levels the first has
    none, since it would only give each formula a second spelling.
    """
    return {
        f"{column}={level}": (column, level)
        for column, levels in categories.items()
        for level in levels[len(levels) == 2 :]
    }


def indicator(places: np.ndarray, place: int) -> np.ndarray:
    """From `codes`; NaN in their gaps."""
    return np.where(np.isnan(places), np.nan, places == place)


def source_names(names: Sequence[str], categories: Categories) -> list[str]:
    """For each name, the table's column that it comes from."""
    behind = indicator_levels(categories)
    return [behind[name][0] if name in behind else name for name in names]


def with_known_indicators(text: str, names: Sequence[str], categories: Categories) -> str:
    """A formula's text, in which any level may be named, over the indicators that exist.

    A misspelt level is refused here, since a parser would take it for a constant to fit.
    """

    def known(match: re.Match[str]) -> str:
        name = match[0][1:-1].replace("``", "`") if match[0].startswith("`") else match[0]
        column = next((c for c in categories if f"{name}=".startswith(f"{c}=")), None)
        if name in names or column is None:
            return match[0]
        levels = categories[column]
        quoted = ["`" + f"{column}={level}".replace("`", "``") + "`" for level in levels]
        place = labels.place_of(name[len(column) + 1 :].strip(), levels)
        if place is None:
            raise ValueError(
                f"The formula uses {name!r}, but the column {column!r} is categorical, and a "
                f"formula names one of its levels: {', '.join(quoted):.300}."
            )
        return f"(1 - {quoted[1]})" if (len(levels), place) == (2, 0) else quoted[place]

    words = r"`(?:[^`]|``)*`|(?<![\w.])[^\W\d]\w*+(?!\s*\()"
    return re.sub(words, known, text) if categories and isinstance(text, str) else text


def _listed(levels: Sequence[str]) -> str:
    more = ", ..." * (len(levels) > labels.MOST_LEVELS)
    return ", ".join(f"{level!r:.40}" for level in levels[: labels.MOST_LEVELS]) + more
