"""Tells labels from numbers, gaps and identifiers. The command line loads this before NumPy."""

import numbers
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from typing import Any

MOST_LEVELS = 32
NUMBER = re.compile(r"[-+]?(?:[0-9]+(?:[.,][0-9]*)?|[.,][0-9]+)(?:[eE][-+]?[0-9]+)?")
# What R, pandas, spreadsheets and databases write. "None" is too often a level of a treatment.
GAPS = frozenset(("", "NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "?"))
_EVENTS = {
    *("yes", "y", "true", "t", "1", "on", "+", "positive", "pos", "present", "case", "success"),
    *("pass", "passed", "ja", "oui", "si", "sí"),
}
_NON_EVENTS = {
    *("no", "n", "false", "f", "0", "off", "-", "negative", "neg", "absent", "control", "none"),
    *("normal", "healthy", "benign"),
}


def is_number(text: str) -> bool:
    """Also true of 1,234.5, (3) and 12 %, so that they are refused and not taken for labels."""
    if re.fullmatch(r"[0-9]{1,2}\.[0-9]{1,2}\.[0-9]{2,4}", text):  # a date
        return False
    return bool(NUMBER.fullmatch(re.sub(r"[\s.,'%$€£()]|-$", "", text.replace("\u2212", "-"))))


def are_quantities(texts: Iterable[str]) -> bool:
    """Whether all are numbers with one and the same unit, such as 12 kg."""
    parts = [re.fullmatch(rf"(?:{NUMBER.pattern})\s*([^\d\s.,+-].*)", text) for text in texts]
    return all(parts) and len({part[1] for part in parts if part}) == 1


def label_of(cell: Any) -> str | None:
    """A cell as a level's name, without surrounding blanks; None for a gap."""
    if isinstance(cell, numbers.Real) and not isinstance(cell, bool) and cell % 1 == 0:
        return str(int(float(cell)))  # pandas holds the code 4 as 4.0 beside a gap
    text = unicodedata.normalize("NFC", str(cell)).strip()
    return None if cell is None or text in GAPS else text


def why_not_levels(counts: Counter[str]) -> str | None:
    """`counts` holds the rows of each label."""
    rows, lone = counts.total(), sum(count == 1 for count in counts.values())
    if len(counts) > 2 and 2 * lone > rows:
        return f"has {len(counts)} different labels in {rows} rows, as an identifier does"
    if len(counts) > MOST_LEVELS:
        return f"has {len(counts)} different labels; the limit is {MOST_LEVELS}"
    return None


def place_of(label: str, levels: Sequence[str]) -> int | None:
    """Letter case is ignored, unless it tells levels apart, as in the genotypes AA and Aa."""
    if label in levels:
        return levels.index(label)
    folded = [level.casefold() for level in levels]
    is_found = label.casefold() in folded and len(set(folded)) == len(folded)
    return folded.index(label.casefold()) if is_found else None


def event_last(first: str, second: str) -> tuple[str, str]:
    """Two outcomes as 0 and 1. They keep their order, unless their words say otherwise."""

    def rank(label: str, other: str) -> int:
        negation = rf"(no|not|non|un|in)[-_ ]?{re.escape(other)}"
        return (label in _EVENTS) - (label in _NON_EVENTS or bool(re.fullmatch(negation, label)))

    one, two = first.casefold(), second.casefold()
    return (second, first) if rank(one, two) > rank(two, one) else (first, second)
