"""Turns arrays, lists and DataFrames into float64 columns, or says which cell is in the way."""

import numbers
import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.language.operators import MAX_COLUMNS
from gesr_jax.problem.labels import NUMBER, are_quantities, is_number


class Inputs(NamedTuple):
    """The columns of an `X`, not yet checked to be numbers."""

    columns: list[np.ndarray]
    dtypes: list[Any]  # of each column: its pandas CategoricalDtype, or None
    labels: list[str] | None  # None if X has no names of its own
    numbers: list[int] | None = None  # its labels, if all are whole numbers, as pandas' default is

    @property
    def names(self) -> list[str]:
        return self.labels or [f"x{column}" for column in range(len(self.columns))]


def is_pandas(value: Any, kind: str) -> bool:
    # Whoever holds a DataFrame has imported pandas; others need not wait for it.
    return "pandas" in sys.modules and isinstance(value, getattr(sys.modules["pandas"], kind))


def categorical_dtype(values: Any) -> Any:
    """That of a pandas category, which may be the one column of a table; otherwise None."""
    if is_pandas(values, "DataFrame") or isinstance(values, Mapping):
        _, values = next(iter(values.items()))
    dtype = getattr(values, "dtype", None)
    return dtype if is_pandas(dtype, "CategoricalDtype") else None


def split_columns(X: Any, vector_is_column: bool = False, what: str = "X") -> Inputs:
    if is_pandas(X, "Series") and vector_is_column:
        X = X.to_frame()
    if is_pandas(X, "DataFrame") or isinstance(X, Mapping):
        labels = list(X.keys())
        columns = [as_array(column, f"column {label!r}") for label, column in X.items()]
        numbered = labels == list(range(len(labels)))
        whole = all(isinstance(label, numbers.Integral) for label in labels)
        names = None if numbered else [str(label) for label in labels]
        dtypes = [categorical_dtype(column) for _, column in X.items()]
        inputs = Inputs(columns, dtypes, names, list(map(int, labels)) if whole else None)
    else:
        array = as_array(X, what)
        if array.ndim == 1 and vector_is_column:
            array = array[:, None]
        if array.ndim != 2:
            raise ValueError(
                f"{what} must be [rows, features], got shape {array.shape}. "
                f"For one feature, pass {what}.reshape(-1, 1)."
            )
        inputs = Inputs(list(array.T), [None] * array.shape[1], None)
    if not inputs.columns:
        raise ValueError(f"{what} has no columns.")
    for name, column in zip(inputs.names, inputs.columns, strict=True):
        if column.ndim != 1 or column.shape != inputs.columns[0].shape:
            raise ValueError(
                f"Column {name!r} of {what} has shape {column.shape}, but every column must be a "
                f"vector of the same length."
            )
    return inputs


def check_names(names: Sequence[str], what: str = "X") -> None:
    if len(names) > MAX_COLUMNS:
        raise ValueError(f"{what} has {len(names)} columns; the limit is {MAX_COLUMNS}.")
    name, count = Counter(names).most_common(1)[0]
    if count > 1:
        raise ValueError(f"{what} has {count} columns named {name!r}. Give each its own name.")


def as_array(values: Any, what: str) -> np.ndarray:
    if isinstance(values, np.ma.MaskedArray):
        return np.where(np.ma.getmaskarray(values), np.nan, values.data)
    if hasattr(values, "toarray"):
        raise TypeError(f"{what} is sparse. Pass {what}.toarray().")
    try:
        array = np.asarray(values)
    except ValueError:
        shapes = [np.shape(np.asarray(row, object)) for row in values]
        row = next((i for i, shape in enumerate(shapes) if shape != shapes[0]), 0)
        raise ValueError(f"Row {row} of {what} does not have the shape of the others.") from None
    # One string makes NumPy turn all of a list into text, which would hide where it is.
    return np.asarray(values, object) if array.dtype.kind in "UST" else array


def name_of(y: Any) -> str:
    """The label of a Series, or of a DataFrame or dict with one column."""
    label = y.name if is_pandas(y, "Series") else None
    if is_pandas(y, "DataFrame") or isinstance(y, Mapping):
        label = next(iter(y), None)
    return label if isinstance(label, str) else "y"


def as_vector(values: Any, what: str, rows: int, beside: str = "X") -> np.ndarray:
    if isinstance(values, Mapping) and len(values) == 1:
        (values,) = values.values()
    array = as_array(values, what)
    if array.ndim == 2 and array.shape[1] == 1:
        array = array[:, 0]
    if array.ndim != 1:
        raise ValueError(f"{what} must have one value a row, got shape {array.shape}.")
    if len(array) != rows:
        raise ValueError(f"{beside} has {rows} rows but {what} has {len(array)}.")
    return array


def per_row(values: Any, what: str, rows: int, used: np.ndarray | None = None) -> np.ndarray:
    """Finite numbers that are not negative, one a row or one for all, of the rows `used`."""
    array = as_array(values, what)
    array = np.full(rows, array) if array.ndim == 0 else array
    floats = as_floats(as_vector(array, what, rows), what)
    floats = floats if used is None else np.where(used, floats, 0)
    check_finite(floats, what)
    if (floats < 0).any():
        raise ValueError(f"{what} is negative in row {np.argmax(floats < 0)}.")
    return floats if used is None else floats[used]


def as_floats(column: np.ndarray, what: str) -> np.ndarray:
    """A float64 copy or view, with NaN for missing values. Rows are counted from 0."""
    if column.dtype.kind in "mM":
        raise ValueError(f"{what} holds dates or durations. Convert them to numbers in some unit.")
    if column.dtype.kind == "c":
        raise ValueError(f"{what} holds complex numbers; only real ones can be searched.")
    if column.dtype.kind != "O":
        with np.errstate(over="ignore"):
            return column.astype(np.float64, copy=False)
    _refuse_text(column, what)
    return np.array([_as_float(cell, what, row) for row, cell in enumerate(column)], np.float64)


def _refuse_text(column: np.ndarray, what: str) -> None:
    """One stray cell makes pandas read a whole column as text, so that cell is the one to name."""
    texts = {row: cell for row, cell in enumerate(column) if isinstance(cell, str)}
    if not texts:
        return
    strays = (row for row, cell in texts.items() if "," in cell or not NUMBER.fullmatch(cell))
    row, advice = next(strays, next(iter(texts))), ""
    if any(map(is_number, texts.values())) or are_quantities(texts.values()):
        advice = " Convert the text to numbers, or if it is labels, to a pandas category."
    raise ValueError(f"{what} holds text in row {row}, not a number: {texts[row]!r:.60}.{advice}")


def is_missing(cell: Any) -> bool:
    if isinstance(cell, float | np.floating):
        return bool(cell != cell)
    return cell is None or ("pandas" in sys.modules and cell is sys.modules["pandas"].NA)


def _as_float(cell: Any, what: str, row: int) -> float:
    if isinstance(cell, numbers.Real | Decimal | np.bool_):
        try:
            return float(cell)
        except OverflowError:
            return np.inf
    if is_missing(cell):
        return np.nan
    kind = "text" if isinstance(cell, bytes) else type(cell).__name__
    raise ValueError(f"{what} holds {kind} in row {row}, not a number: {cell!r:.60}.")


def check_finite(column: np.ndarray, what: str, used: np.ndarray | bool = True) -> None:
    bad = np.flatnonzero(~np.isfinite(column) & used)
    if bad.size:
        kind = "NaN (a missing value)" if np.isnan(column[bad[0]]) else "infinity"
        others = f", and {bad.size - 1} more rows are not finite" if bad.size > 1 else ""
        raise ValueError(f"{what} holds {kind} in row {bad[0]}{others}. Drop or fill such rows.")
