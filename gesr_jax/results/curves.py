"""The numbers behind a plot: a table's rows, and formulas along one of its columns."""

import dataclasses
import itertools
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.language.tree import values
from gesr_jax.problem import inputs
from gesr_jax.problem.categories import indicator_levels
from gesr_jax.results.fitted import FittedFormula
from gesr_jax.results.outcome import SearchOutcome
from gesr_jax.results.summary import gives_log_odds

MOST_POINTS = 5000
DECADES = 3  # positive values that span so many get a logarithmic axis


class Series(NamedTuple):
    """Rows that share a curve."""

    name: str
    rows: np.ndarray  # [N] bool
    group: Any


@dataclasses.dataclass(frozen=True)
class Points:
    """The rows to draw. Without a `result`, the formula stands alone."""

    formula: FittedFormula
    result: SearchOutcome | None
    columns: np.ndarray  # [D, N], then the groups' indicators
    measured: np.ndarray  # [N]
    sigma: np.ndarray | None  # [N]
    x_sigma: dict[str, np.ndarray]

    @property
    def predicted(self) -> np.ndarray:
        return expected(self.formula, self.columns)

    @property
    def is_relative(self) -> bool:
        return spans_decades(self.measured)

    @property
    def measured_columns(self) -> list[int]:
        return measured_columns(self.formula)

    def series(self) -> list[Series]:
        """One for each group and level that the formula tells apart."""
        formula, width = self.formula, len(self.formula.names)
        switches = [c for c in formula.numeric_tree.columns() if c not in self.measured_columns]
        kinds, members = np.unique(self.columns[switches].T > 0, axis=0, return_inverse=True)
        found, prefix = [], f"{formula.extras.group_column}=" * bool(formula.extras.group_column)
        for number, kind in enumerate(kinds):
            on = set(itertools.compress(switches, kind))
            groups = [formula.groups[column - width] for column in on if column >= width]
            name = ", ".join([*(f"{prefix}{group}" for group in groups), *_levels(formula, on)])
            group = [*groups, *formula.groups, None][0]
            found.append(Series(name, members.ravel() == number, group))
        return found[::-1]

    def slice(self, series: Series, column: int, along: np.ndarray) -> np.ndarray:
        """[D, len(along)], with the other columns at their medians."""
        typical = np.nanquantile(self.columns, 0.5, axis=1, method="lower")
        switches = [*_indicators(self.formula), *range(len(self.formula.names), len(typical))]
        typical[switches] = self.columns[switches, np.argmax(series.rows)]
        columns = np.repeat(typical[:, None], len(along), axis=1)
        columns[column] = along
        return columns

    @np.errstate(all="ignore")
    def moved(self, column: int) -> tuple[np.ndarray, np.ndarray | None]:
        """Partial residuals: the measurements as if made on the slices, and their errors."""
        if len(self.measured_columns) == 1 or gives_log_odds(self.formula):
            return self.measured, self.sigma
        sliced = self.columns.copy()
        for series in self.series():
            sliced[:, series.rows] = self.slice(series, column, self.columns[column, series.rows])
        on_slice = expected(self.formula, sliced)
        if not self.is_relative:
            return self.measured + (on_slice - self.predicted), self.sigma
        factor = on_slice / self.predicted
        return self.measured * factor, None if self.sigma is None else self.sigma * np.abs(factor)

    def band(self, series: Series, columns: np.ndarray) -> list[np.ndarray]:
        """The 95% confidence band of the curve."""
        X = dict(zip(self.formula.names, columns, strict=False))
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the plot goes beyond the data on purpose
            ends = (self.result or self.formula).prediction_interval(X, 0.95, 0, series.group)
        return [_on_scale_of_target(self.formula, end) for end in ends]


def points(
    found: FittedFormula | SearchOutcome,
    X: Any,
    y: Any,
    groups: Any = None,
    weights: Any = None,
    sigma: Any = None,
    x_sigma: Any = None,
) -> Points:
    formula, result = (found.best, found) if isinstance(found, SearchOutcome) else (found, None)
    try:
        columns = _columns([formula, *(result.candidates if result else ())], X, groups)
    except ValueError:  # the table need only serve the best formula
        columns, result = _columns([formula], X, groups), None
    count = columns.shape[1]
    measured = formula.target_of(y, count)
    counts = inputs.per_row(1 if weights is None else weights, "weights", count) > 0
    used = np.isfinite(measured) & counts
    if not used.any():
        raise ValueError("There is no row to draw: each lacks its y, or has a weight of 0.")
    if used.sum() > MOST_POINTS:
        used[np.random.default_rng(0).permutation(np.flatnonzero(used))[MOST_POINTS:]] = False
    errors = None if sigma is None else inputs.per_row(sigma, "sigma", count, used)
    x_errors = {
        name: inputs.per_row(given, f"x_sigma of {name!r}", count, used)
        for name, given in _by_name(x_sigma, formula).items()
    }
    return Points(formula, result, columns[:, used], measured[used], errors, x_errors)


def measured_columns(formula: FittedFormula) -> list[int]:
    """Those that it uses, and along which a curve can be drawn."""
    used, indicators = formula.variables, indicator_levels(formula.categories)
    return [formula.names.index(name) for name in used if name not in indicators]


def expected(formula: FittedFormula, columns: np.ndarray) -> np.ndarray:
    return _on_scale_of_target(formula, values(formula.numeric_tree, columns))


def spans_decades(numbers: np.ndarray) -> bool:
    finite = numbers[np.isfinite(numbers)]
    return bool(finite.size and 0 < finite.min() < finite.max() / 10**DECADES)


def grid(along: np.ndarray, beyond: float = 0.0) -> np.ndarray:
    """Over the range, and that share of it further on each side, but not across 0."""
    low, high = (np.nanmin(along), np.nanmax(along)) if np.isfinite(along).any() else (0, 1)
    if spans_decades(along):
        return np.geomspace(low / (high / low) ** beyond, high * (high / low) ** beyond, 400)
    start, end = low - beyond * (high - low), high + beyond * (high - low)
    return np.linspace(start if low < 0 else max(start, low / 2), end, 400)


def _indicators(formula: FittedFormula) -> list[int]:
    return list(map(formula.names.index, indicator_levels(formula.categories)))


def _levels(formula: FittedFormula, on: set[int]) -> list[str]:
    """For each categorical column that it uses, the level of rows with these indicators on."""
    behind, found = indicator_levels(formula.categories), dict[str, str]()
    for name in (name for name in formula.variables if name in behind):
        column, level = behind[name]
        left = [x for x in formula.categories[column] if f"{column}={x}" not in formula.variables]
        found.setdefault(column, left[0] if len(left) == 1 else "other")
        if formula.names.index(name) in on:
            found[column] = level
    return [f"{column}={level}" for column, level in found.items()]


def _on_scale_of_target(formula: FittedFormula, outputs: np.ndarray) -> np.ndarray:
    """A logistic formula gives log-odds, which are drawn as probabilities."""
    outputs = (1 + np.tanh(outputs / 2)) / 2 if gives_log_odds(formula) else outputs
    return np.where(np.isfinite(outputs), outputs, np.nan)


def _columns(formulas: Sequence[FittedFormula], X: Any, groups: Any) -> np.ndarray:
    used = sorted({column for formula in formulas for column in formula.tree.columns()})
    columns = formulas[0].columns_of(X, groups, used if len(formulas) > 1 else None)
    return np.pad(columns, ((0, max(len(formulas[0].names) - len(columns), 0)), (0, 0)))


def _by_name(x_sigma: Any, formula: FittedFormula) -> dict[str, Any]:
    """As `search` takes it: by column, a table like X, or for the formula's one column."""
    if x_sigma is None:
        return {}
    if hasattr(x_sigma, "keys") and getattr(x_sigma, "ndim", 2) == 2:
        return {str(name): errors for name, errors in x_sigma.items()}
    if np.ndim(x_sigma) == 2:
        return dict(zip(formula.names, np.transpose(x_sigma), strict=False))
    return {formula.names[column]: x_sigma for column in measured_columns(formula)[:1]}
