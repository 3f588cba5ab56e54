"""Plots of the front, the fit and the residuals. Each returns its matplotlib axes."""

from typing import Any

import numpy as np

from gesr_jax.extras import needed
from gesr_jax.problem import inputs
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.results.fitted import FittedFormula
from gesr_jax.results.outcome import SearchOutcome

DATA, MODEL, GUIDE = "#2f6db5", "#d1495b", "#8a8f98"
MOST_POINTS = 5000
DECADES = 3  # positive values that span so many get a logarithmic axis


def front(result: SearchOutcome, ax: Any) -> Any:
    ax, sizes = axes(ax), [formula.size for formula in result.front]
    losses = np.array([formula.loss for formula in result.front])
    is_drawable = (losses > 0) & (losses < np.inf)
    # An exact formula has no place on a logarithmic axis, so it is drawn below the rest.
    floor = losses[is_drawable].min() / 1000 if is_drawable.any() else 1.0
    shown, best = np.where(losses == 0, floor, losses), result.front.index(result.best)
    ax.step(sizes, shown, "o-", where="post", color=DATA, markersize=4)
    name = "best, with a loss of 0" if result.best.loss == 0 else "best"
    ax.plot(sizes[best], shown[best], "*", color=MODEL, markersize=14, label=name)
    ax.set(yscale="log", xlabel="size", ylabel=str(result.best.extras.loss), title="The front")
    ax.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    ax.legend(frameon=False)
    return ax


def fit(formula: FittedFormula, X: Any, y: Any, ax: Any, **rows: Any) -> Any:
    """Against its column if the formula has only one, and otherwise measured against predicted."""
    ax, (along, name, measured, predicted) = axes(ax), _points(formula, X, y, **rows)
    scatter(ax, along, measured, "measured")
    label(ax, name, formula.target, "The fit")
    is_wide = _spans_decades(along)
    low, high = (np.nanmin(along), np.nanmax(along)) if np.isfinite(along).any() else (0, 1)
    grid = curve = np.geomspace(low, high, 400) if is_wide else np.linspace(low, high, 400)
    if along is not predicted:
        curve = _expected(formula, np.repeat(grid[:, None], len(formula.names), axis=1), None)
    ax.set(xscale="log" if is_wide else "linear")
    ax.set(yscale="log" if _spans_decades(measured) else "linear")
    # A pole between the rows should show, but not flatten them.
    ax.plot(grid, curve, color=MODEL, linewidth=1.2, label="formula", scaley=False)
    ax.legend(frameon=False)
    return ax


def residuals(formula: FittedFormula, X: Any, y: Any, ax: Any, **rows: Any) -> Any:
    ax, (along, name, measured, predicted) = axes(ax), _points(formula, X, y, **rows)
    is_relative = _spans_decades(measured)
    ax.axhline(0, color=GUIDE, linewidth=1)
    scatter(ax, along, (measured - predicted) / (measured if is_relative else 1))
    difference = "(measured - predicted) / measured" if is_relative else "measured - predicted"
    label(ax, name, difference, "The residuals")
    ax.set(xscale="log" if _spans_decades(along) else "linear")
    return ax


def _points(
    formula: FittedFormula, X: Any, y: Any, groups: Any = None, weights: Any = None
) -> tuple[np.ndarray, str, np.ndarray, np.ndarray]:
    """What goes along the axis, its name, and the measured and predicted values."""
    predicted = _expected(formula, X, groups)
    measured = inputs.as_floats(inputs.as_vector(y, "y", len(predicted)), "y")
    counts = inputs.per_row(1 if weights is None else weights, "weights", len(measured)) > 0
    rows = np.flatnonzero(np.isfinite(measured) & counts)
    if len(rows) > MOST_POINTS:
        rows = np.random.default_rng(0).choice(rows, MOST_POINTS, replace=False)
    predicted, used = np.where(np.isfinite(predicted), predicted, np.nan)[rows], formula.variables
    if len(used) != 1 or formula.groups:
        return predicted, f"predicted {formula.target}", measured[rows], predicted
    return formula.columns_of(X)[-1][rows], used[0], measured[rows], predicted


def _expected(formula: FittedFormula, X: Any, groups: Any) -> np.ndarray:
    """A logistic formula gives log-odds, which are drawn as probabilities."""
    prediction = formula.predict(X, groups)
    is_logistic = formula.extras.loss == Loss("logistic")
    return (1 + np.tanh(prediction / 2)) / 2 if is_logistic else prediction


def _spans_decades(values: np.ndarray) -> bool:
    finite = values[np.isfinite(values)]
    return bool(finite.size and 0 < finite.min() < finite.max() / 10**DECADES)


def scatter(ax: Any, x: np.ndarray, y: np.ndarray, label: str | None = None) -> None:
    is_crowded = len(x) > 500
    size, alpha = (5, 0.35) if is_crowded else (16, 0.8)
    ax.scatter(x, y, size, DATA, alpha=alpha, linewidths=0, label=label, rasterized=is_crowded)


def label(ax: Any, x: str, y: str, title: str) -> None:
    ax.set_title(title)
    ax.set_xlabel(x, parse_math=False, usetex=False)
    ax.set_ylabel(y, parse_math=False, usetex=False)


def axes(ax: Any) -> Any:
    if ax is None:
        ax = needed("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax
