"""The experiment that each row belongs to."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gesr_jax.problem import inputs

MOST_GROUPS, LEAST_ROWS = 64, 3


def take_out(X: Any, groups: Any) -> tuple[Any, Any]:
    """X and the labels. Text names the column of X that holds them."""
    if not isinstance(groups, str):
        return X, groups
    if not (inputs.is_pandas(X, "DataFrame") or isinstance(X, Mapping)) or groups not in X:
        raise ValueError(f"groups names the column {groups!r}, which X does not have.")
    rest = X.drop(columns=groups) if hasattr(X, "drop") else {k: X[k] for k in X if k != groups}
    return rest, X[groups]


def numbered(groups: Any, used: np.ndarray) -> tuple[np.ndarray, tuple[Any, ...]]:
    """The group of each row that is `used`, and the labels in their order of appearance."""
    labels = _labels(groups, len(used))
    for row in (row for row in np.flatnonzero(used) if labels[row] is None):
        raise ValueError(f"groups has no label in row {row}.")
    kept = [label for label, is_used in zip(labels, used, strict=True) if is_used]
    order = tuple({str(label): label for label in kept}.values())
    if not 2 <= len(order) <= MOST_GROUPS:
        raise ValueError(
            f"groups has {len(order)} labels; it needs from 2 to the limit of {MOST_GROUPS}."
        )
    numbers = places(kept, order, len(kept))
    counts = np.bincount(numbers)
    if counts.min() < LEAST_ROWS:
        smallest = order[counts.argmin()]
        raise ValueError(
            f"Each group needs {LEAST_ROWS} rows, but {smallest!r} has {counts.min()}."
        )
    return numbers, order


def places(groups: Any, order: Sequence[Any], rows: int) -> np.ndarray:
    """Where in `order` each row's label is. One label stands for all rows."""
    known = {str(label): index for index, label in enumerate(order)}
    labels = _labels([groups] * rows if np.ndim(groups) == 0 else groups, rows)
    for unknown in (label for label in dict.fromkeys(labels) if str(label) not in known):
        raise ValueError(f"There is no group {unknown!r}. The groups are: {', '.join(known):.300}.")
    return np.array([known[str(label)] for label in labels], int)


def indicators(numbers: np.ndarray, count: int) -> np.ndarray:
    """[count, N]."""
    return (numbers[None] == np.arange(count)[:, None]).astype(float)


def _labels(groups: Any, rows: int) -> list[Any]:
    def plain(label: Any) -> Any:
        if isinstance(label, bool | str):
            return label
        if isinstance(label, numbers.Real):
            return None if label != label else int(label) if label % 1 == 0 else float(label)  # type: ignore[call-overload]
        return None if str(label) in ("None", "<NA>", "NaT") else str(label)

    array = inputs.as_vector(groups, "groups", rows)
    return list(map(plain, array if array.dtype.kind in "mM" else array.tolist()))
