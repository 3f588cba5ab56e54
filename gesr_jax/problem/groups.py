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
    labels, codes = _distinct_labels(inputs.as_vector(groups, "groups", len(used))[used])
    if None in labels:
        row = np.flatnonzero(used)[np.argmax(codes == labels.index(None))]
        raise ValueError(f"groups has no label in row {row}.")
    order = tuple({str(label): label for label in labels}.values())
    if not 2 <= len(order) <= MOST_GROUPS:
        raise ValueError(
            f"groups has {len(order)} labels; it needs from 2 to the limit of {MOST_GROUPS}."
        )
    numbers = _places(labels, order)[codes]
    counts = np.bincount(numbers)
    if counts.min() < LEAST_ROWS:
        smallest = order[counts.argmin()]
        raise ValueError(
            f"Each group needs {LEAST_ROWS} rows, but {smallest!r} has {counts.min()}."
        )
    return numbers, order


def places(groups: Any, order: Sequence[Any], rows: int) -> np.ndarray:
    """Where in `order` each row's label is. One label stands for all rows."""
    given = [groups] * rows if np.ndim(groups) == 0 else groups
    labels, codes = _distinct_labels(inputs.as_vector(given, "groups", rows))
    return _places(labels, order)[codes]


def _places(labels: list[Any], order: Sequence[Any]) -> np.ndarray:
    known = {str(label): index for index, label in enumerate(order)}
    for unknown in (label for label in labels if str(label) not in known):
        raise ValueError(f"There is no group {unknown!r}. The groups are: {', '.join(known):.300}.")
    return np.array([known[str(label)] for label in labels], int)


def indicators(numbers: np.ndarray, count: int) -> np.ndarray:
    """[count, N] bool."""
    return np.asarray(numbers[None] == np.arange(count)[:, None])


def _distinct_labels(array: np.ndarray) -> tuple[list[Any], np.ndarray]:
    """In their order of appearance, and each row's place among them."""

    def plain(label: Any) -> Any:
        if isinstance(label, bool | str):
            return label
        if isinstance(label, numbers.Real):
            return None if label != label else int(label) if label % 1 == 0 else float(label)  # type: ignore[call-overload]
        return None if str(label) in ("None", "<NA>", "NaT") else str(label)

    cells = list(array) if array.dtype.kind in "mM" else array.tolist()
    # As keys, True would be 1, and one NaN would not be another.
    texts = cells if array.dtype.kind in "biu" else list(map(repr, cells))
    firsts = dict(zip(texts, cells, strict=True))
    place = {text: index for index, text in enumerate(firsts)}
    return list(map(plain, firsts.values())), np.fromiter(map(place.__getitem__, texts), int)
