"""Decides whether a line that starts with #, % or // is a comment, or a row with such a label."""

import re
from collections.abc import Iterable

import numpy as np

from gesr_jax.problem.labels import is_number

COMMENTS = ("#", "%", "//")
_AROUND_A_STEM = "#%/ 0123456789"


class CommentRule:
    """It goes by the first cells of the rows of numbers among a file's `first_lines`."""

    def __init__(self, first_lines: Iterable[list[str]]) -> None:
        unmarked = (cells for cells in first_lines if not cells[0].startswith(COMMENTS))
        starts = [cells[0] for cells in unmarked if any(map(is_number, cells))]
        self._stems = {start.strip(_AROUND_A_STEM) for start in starts}
        self._has_labels = not any(map(is_number, starts))

    def is_comment(self, cells: list[str]) -> bool:
        if not cells[0].startswith(COMMENTS):
            return False
        is_spreadsheet_error = re.fullmatch(r"#N/A|#[A-Z/0]+[!?]", cells[0])
        return not (is_spreadsheet_error or self._is_label(*cells))

    def _is_label(self, first: str, *rest: str) -> bool:
        """Such as #7. But #R7 is R7 commented out, if there is an R6."""
        if not (self._has_labels and rest and re.match(r"(#|%|//) ?\w", first)):
            return False
        if not self._stems:  # every row of numbers starts with a mark
            return True
        is_commented = first.strip(_AROUND_A_STEM) in self._stems or re.match(r"(#|//) \D", first)
        return not is_commented and any(map(is_number, rest))


def doubtful_labels(labels: np.ndarray) -> np.ndarray:
    """The rows that were kept, but could have been meant as comments. Empty if most start so."""
    is_marked = np.any([np.strings.startswith(labels, mark) for mark in COMMENTS], axis=0)
    return np.flatnonzero(is_marked & (labels != "#N/A") & (is_marked.mean() <= 0.5))
