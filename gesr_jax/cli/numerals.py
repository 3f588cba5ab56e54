"""Reads a file's column of numbers, with a decimal point or a decimal comma."""

import contextlib
import functools
import math
import re
from collections import Counter
from collections.abc import Iterable
from itertools import islice

import numpy as np

from gesr_jax.problem.labels import NUMBER, is_number

TRUTH, OTHER_MARK = {"true": 1.0, "false": 0.0}, {".": ",", ",": "."}
VOTES, BLOCK = 100, 1000  # of each column, for the decimal mark; cells searched at a time
_THOUSANDS = r"[-+]?[1-9][0-9]{0,2}[.,][0-9]{3}$"
_PROVEN_MARK = re.compile(rf"(?m)^(?!{_THOUSANDS})(?=[^\n.,]*([.,])){NUMBER.pattern}$")


def looks_numeric(cell: str) -> bool:
    return is_number(cell) or cell.lower() in TRUTH


def decimal_mark(columns: Iterable[np.ndarray]) -> str | None:
    """The one that most numbers prove; 1,234 alone could be either."""
    votes: Counter[str] = Counter()
    for cells in (cells for cells in columns if cells.dtype.kind == "T"):
        blocks = (cells[start : start + BLOCK].tolist() for start in range(0, len(cells), BLOCK))
        proofs = (proof for block in blocks for proof in _PROVEN_MARK.findall("\n".join(block)))
        votes.update(islice(proofs, VOTES))
    return max(votes, key=votes.__getitem__, default=None)


def maybe_thousands(cells: np.ndarray, separator: str) -> int | None:
    """The first row in doubt. Where decimal commas are usual, so are points between thousands."""
    text = "\n".join(cells.tolist())
    has_small_integers = separator in ("\t", "") and re.search(r"(?m)^-?\d{1,3}$", text)
    is_suspect = separator == ";" or has_small_integers
    match = re.search(f"(?m)^{'' if is_suspect else '(?=.*,)'}{_THOUSANDS}", text)
    return text.count("\n", 0, match.start()) if match else None


def read_numbers(cells: np.ndarray, mark: str) -> np.ndarray:
    """NaN for text and gaps, and infinity for a number that cannot be read."""
    if cells.dtype.kind != "T":
        return cells

    @functools.lru_cache(1000)
    def number(cell: str) -> float:
        if NUMBER.fullmatch(cell) and OTHER_MARK[mark] not in cell:
            return float(cell.replace(",", "."))
        return TRUTH.get(cell.lower(), math.inf if is_number(cell) else math.nan)

    texts = cells.tolist()
    if not re.search(f"[^-+0-9eE{mark}]", "".join(texts)):
        with contextlib.suppress(ValueError):
            return np.array(texts if mark == "." else [t.replace(",", ".") for t in texts], float)
    return np.array(list(map(number, texts)))
