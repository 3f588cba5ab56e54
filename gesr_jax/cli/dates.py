"""Reads a file's column of dates, unless the order of day and month is open."""

import re
from itertools import islice

import numpy as np

from gesr_jax.problem.labels import GAPS

_MONTH = (
    r"(?:jan(?:uary)?|feb(?:ruary)?|mar(?:ch)?|apr(?:il)?|may|june?|july?|aug(?:ust)?|"
    r"sep(?:t|tember)?|oct(?:ober)?|(?:nov|dec)(?:ember)?)\.?"
)
_TIME = r"(?:,?[ T]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?: ?(?:Z|UTC|[-+]\d\d:?\d\d))?)?"
_YEAR_LAST = r"(?P<first>\d\d?)(?P<mark>[-./])(?P<second>\d\d?)(?P=mark)(?P<year>\d\d|\d{4})"
_DATE = re.compile(
    rf"(?ai)(?:\d{{4}}[-./]\d\d?[-./]\d\d?|\d{{4}}-(?:0[1-9]|1[0-2])|{_YEAR_LAST}|"
    rf"\d\d?[- ]{_MONTH}[- ](?:\d\d|\d{{4}})|{_MONTH}(?: \d\d?,)? \d{{4}}){_TIME}"
)
SAMPLE = 20  # cells, by which a column is judged


def are_dates(cells: np.ndarray, date_format: str | None = None) -> bool:
    """Whether most of its first cells are."""
    if cells.dtype.kind != "T":
        return False
    sample = list(islice((cell for cell in cells if cell not in GAPS), SAMPLE))
    count = sum(bool(_DATE.fullmatch(cell)) for cell in sample)
    if date_format and sample:
        count = max(count, np.isfinite(_parsed(sample, format=date_format)).sum())
    return bool(2 * count > len(sample))


def read_dates(cells: np.ndarray, date_format: str | None = None) -> np.ndarray:
    """In UTC, and NaT where there is none. An error's text carries on from the column's name."""
    texts = list(map(str, cells.tolist()))
    if date_format and np.isfinite(dates := _parsed(texts, format=date_format)).any():
        return dates
    if not are_dates(cells) and not GAPS.issuperset(texts):
        first = next(text for text in texts if text not in GAPS)
        raise ValueError(f"should hold dates such as 2024-03-31, but starts with {first!r:.60}")
    found = list(map(_DATE.fullmatch, texts))
    texts = [date[0] if date else "" for date in found]
    return _parsed(texts, format="mixed", dayfirst=_is_day_first([*filter(None, found)]))


def _is_day_first(dates: list[re.Match[str]]) -> bool:
    year_last = [date for date in dates if date["year"]]
    is_day_first = any(int(date["first"]) > 12 or date["mark"] == "." for date in year_last)
    is_month_first = any(int(date["second"]) > 12 for date in year_last)
    # A spreadsheet that expects the other order converts 3/1/2024 wrongly, and leaves 13/1/2024.
    is_mixed = len(year_last) < len(dates)
    for date in year_last:
        if is_mixed or is_day_first == is_month_first or len(date["year"]) == 2:
            raise ValueError(
                f"has dates such as {date[0]!r}, which can be read in several ways; write all "
                f"alike and pass --date-format, such as '%d/%m/%Y' or '%m/%d/%y %H:%M'"
            )
    return is_day_first


def _parsed(texts: list[str], format: str, dayfirst: bool = False) -> np.ndarray:
    import pandas as pd

    try:
        dates = pd.to_datetime(texts, format=format, dayfirst=dayfirst, errors="coerce", utc=True)
    except (ValueError, re.error) as error:
        raise ValueError(f"--date-format {format!r} is unusable: {error}") from None
    return dates.tz_localize(None).to_numpy("datetime64[us]")
