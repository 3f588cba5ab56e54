"""Dates and durations as numbers."""

import datetime
import warnings

import numpy as np

from gesr_jax.problem import inputs
from gesr_jax.problem.labels import is_number
from gesr_jax.problem.options import suggestion

SECONDS = {"seconds": 1, "minutes": 60, "hours": 3600, "days": 86_400, "weeks": 604_800}
SECONDS["years"] = 31_557_600  # of 365.25 days


class Calendar:
    """Counts `unit`s from `origin`: by default, the earliest of the first dates that it sees."""

    def __init__(self, unit: str | None = "days", origin: str | None = None) -> None:
        if unit is not None and not (isinstance(unit, str) and unit in SECONDS):
            advice = suggestion(str(unit), SECONDS)
            raise ValueError(
                f"time_unit must be one of {', '.join(SECONDS)}; got {unit!r}.{advice}"
            )
        self._unit, self.origin = unit, origin
        self.unit: str | None = None  # until it has had a use

    def numbers(self, times: np.ndarray, what: str = "t") -> np.ndarray:
        """Numbers stay as they are. A missing date is NaN."""
        times = _as_dates(times, what)
        if times.dtype.kind not in "mM":
            return inputs.as_floats(times, what)
        if self._unit is None:
            raise ValueError("t holds dates or durations, but the system was fitted to numbers.")
        self.unit = self._unit
        if times.dtype.kind == "M":
            times = times.astype("datetime64[us]")
            if self.origin is None and not np.isnat(times).all():
                self.origin = str(np.datetime_as_string(times[~np.isnat(times)].min(), "auto"))
            times = times - np.datetime64(self.origin or "NaT", "us")
        microseconds = times.astype("timedelta64[us]") / np.timedelta64(1, "us")
        return np.asarray(microseconds / (1e6 * SECONDS[self._unit]))


def _as_dates(times: np.ndarray, what: str) -> np.ndarray:
    """From Python's and pandas' objects, and from ISO 8601 text. Zones are turned into UTC."""
    if times.dtype.kind != "O" or times.ndim != 1:
        return times
    cells = [None if inputs.is_missing(cell) or cell != cell else cell for cell in times]
    cells = [getattr(cell, "start_time", cell) for cell in cells]  # of a pandas Period
    first = next((cell for cell in cells if cell is not None), None)
    if isinstance(first, datetime.timedelta):
        return np.array(cells, "timedelta64[us]")
    if not isinstance(first, datetime.date | str) or (isinstance(first, str) and is_number(first)):
        return times
    try:
        with warnings.catch_warnings(action="ignore"):  # NumPy remarks on each zone that it drops
            return np.array(cells, "datetime64[us]")
    except (TypeError, ValueError) as error:
        advice = "Write dates as 2024-03-31, or 2024-03-31 14:30."
        raise ValueError(f"{what} holds neither numbers nor dates: {error}. {advice}") from None
