"""Makes a `Problem` of the user's table, or says what is wrong with the table."""

import itertools
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import numpy as np

from gesr_jax.problem import categories as encoding, groups as grouping, inputs
from gesr_jax.problem.problem import FLOAT32_PRECISION, FLOAT64_PRECISION, SMALLEST_TARGET, Problem


def check_problem(
    X: Any,
    y: Any,
    weights: Any = None,
    sigma: Any = None,
    vector_is_column: bool = False,
    groups: Any = None,
    x_sigma: Any = None,
) -> Problem:
    """Rows of weight 0 are left out, whatever they hold. Labels become indicator columns."""
    group_column = groups if isinstance(groups, str) else None
    X, labels = grouping.take_out(X, groups)
    table = inputs.split_columns(X, vector_is_column)
    inputs.check_names(table.names)
    rows = len(table.columns[0])
    if rows == 0:
        raise ValueError("X has no rows.")
    raw_y = inputs.as_vector(y, "y", rows)
    weights, sigma, heaviest = _checked_weights(weights, sigma, rows)
    used = weights > 0
    names, columns, categories = _encoded(table, used)
    outcome: tuple[str, ...] = ()
    used_y, weights = (raw_y, weights) if used.all() else (raw_y[used], weights[used])
    if encoding.holds_labels(used_y, dtype := inputs.categorical_dtype(y)):
        outcome = encoding.outcome_of(used_y, dtype)
    target = _checked_column(raw_y, "y", used, outcome)
    if 0 < max(target.max(), -target.min()) < SMALLEST_TARGET:
        raise ValueError(f"y is below {SMALLEST_TARGET} in every row. Give it in a smaller unit.")
    measured = [c for n, c in zip(table.names, table.columns, strict=True) if n not in categories]
    is_single = _is_single(raw_y) or (bool(measured) and all(map(_is_single, measured)))
    if x_sigma is not None:
        x_sigma = _checked_x_sigma(x_sigma, table.names, used, names)
    numbers, order = (None, ()) if labels is None else grouping.numbered(labels, used)
    mean_weight = weights.mean()
    return Problem(
        names,
        columns,
        target,
        weights if mean_weight == 1 else weights / mean_weight,
        FLOAT32_PRECISION if is_single else FLOAT64_PRECISION,
        table.labels is not None,
        None if sigma is None else float(sigma / np.sqrt(mean_weight)),
        inputs.name_of(y),
        table.labels is None and table.numbers is not None,
        _copies(columns),
        numbers,
        order,
        group_column,
        x_sigma=x_sigma,
        categories=categories,
        outcome=outcome,
        trials=float(heaviest * mean_weight),
    )


def _checked_weights(weights: Any, sigma: Any, rows: int) -> tuple[np.ndarray, float | None, float]:
    """Weights of at most 1; for a row of weight 1, its error if any, and its weight as given."""
    if sigma is None and weights is None:
        return np.ones(rows), None, 1.0
    if sigma is None:
        weights = inputs.per_row(weights, "weights", rows)
        if not weights.any():
            raise ValueError("weights is 0 in every row. At least one weight must be above zero.")
        return weights / weights.max(), None, weights.max()
    if weights is not None:
        raise ValueError("Give weights or sigma, not both: sigma sets the weights to 1 / sigma^2.")
    sigma = inputs.per_row(sigma, "sigma", rows)
    if not sigma.all():
        raise ValueError(f"sigma is 0 in row {np.argmin(sigma)}; every error must be positive.")
    return (sigma.min() / sigma) ** 2, float(sigma.min()), 1.0


def _encoded(
    table: inputs.Inputs, used: np.ndarray
) -> tuple[tuple[str, ...], np.ndarray, encoding.Categories]:
    """Names and [D, N] numbers, with indicators in place of each column of labels."""
    given = dict(zip(table.names, table.columns, strict=True))
    categories = {
        name: encoding.levels_of(column[used], dtype, f"Column {name!r} of X")
        for (name, column), dtype in zip(given.items(), table.dtypes, strict=True)
        if column.dtype.kind == "O" and encoding.holds_labels(column[used], dtype)
    }
    names = {
        name: encoding.indicator_levels({name: categories[name]}) if name in categories else [name]
        for name in given
    }
    every = tuple(itertools.chain.from_iterable(names.values()))
    inputs.check_names(every, "X, with an indicator for each level,")
    columns = np.empty((len(every), used.sum()))
    for name, column in given.items():
        floats = _checked_column(column, f"Column {name!r} of X", used, categories.get(name, ()))
        if name not in categories:
            columns[every.index(name)] = floats
            continue
        for indicator, (_, level) in encoding.indicator_levels({name: categories[name]}).items():
            columns[every.index(indicator)] = floats == categories[name].index(level)
    return every, columns, categories


def _checked_column(
    column: np.ndarray, what: str, used: np.ndarray, levels: tuple[str, ...]
) -> np.ndarray:
    """The numbers of the rows `used`, or their places among the `levels` if there are any."""
    if levels:
        floats = encoding.codes(np.where(used, column, np.nan), levels, what)
    else:
        floats = inputs.as_floats(column, what)
    inputs.check_finite(floats, what, used)
    return floats if used.all() else floats[used]


def _checked_x_sigma(
    x_sigma: Any, names: list[str], used: np.ndarray, encoded: tuple[str, ...]
) -> np.ndarray:
    """[D, N], from errors by column name, a table like X, or those of a lone column."""
    if isinstance(x_sigma, Mapping):
        by_name = {str(name): errors for name, errors in x_sigma.items()}
    elif inputs.as_array(x_sigma, "x_sigma").ndim < 2:
        if len(names) > 1:
            raise ValueError(
                f"X has {len(names)} columns, so x_sigma must name those that have errors, such "
                f"as {{{names[0]!r}: 0.1}}, or have the shape of X."
            )
        by_name = {names[0]: x_sigma}
    else:
        table = inputs.split_columns(x_sigma, what="x_sigma")
        if table.labels is None and len(table.columns) != len(names):
            raise ValueError(f"x_sigma has {len(table.columns)} columns, but X has {len(names)}.")
        inputs.check_names(table.labels or names, "x_sigma")
        by_name = dict(zip(table.labels or names, table.columns, strict=True))
    errors = np.zeros((len(encoded), used.sum()))
    for name, given in by_name.items():
        if name not in names:
            known = ", ".join(names)
            raise ValueError(f"x_sigma names {name!r}, which is no column of X ({known:.200}).")
        sizes = inputs.per_row(given, f"x_sigma of {name!r}", len(used), used)
        if name in encoded:
            errors[encoded.index(name)] = sizes
        elif sizes.any():
            raise ValueError(f"x_sigma gives errors to {name!r}, which is categorical.")
    return errors


def _is_single(column: np.ndarray) -> bool:
    """Whether its values were rounded to float32's digits."""
    return column.dtype == np.float32 and not np.array_equal(column, np.round(column))


def _copies(columns: np.ndarray) -> dict[int, int]:
    copies = {}
    firsts: dict[bytes, list[int]] = defaultdict(list)
    for index, column in enumerate(columns):
        alike = firsts[column[:: len(column) // 256 + 1].tobytes()]
        first = next((other for other in alike if np.array_equal(columns[other], column)), None)
        if first is None:
            alike.append(index)
        else:
            copies[index] = first
    return copies
