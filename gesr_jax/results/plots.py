"""Plots of the front, the fit and the residuals. Each returns its matplotlib axes."""

from typing import Any

import numpy as np

from gesr_jax.extras import needed
from gesr_jax.problem.options import check_between
from gesr_jax.results import curves, summary
from gesr_jax.results.curves import Points, spans_decades
from gesr_jax.results.fitted import FittedFormula
from gesr_jax.results.outcome import SearchOutcome

DATA, MODEL, GUIDE = "#2f6db5", "#d1495b", "#8a8f98"
OTHERS = (("#3a9d7a", "--"), ("#e0a030", "-."), ("#7d5ba6", ":"))  # the candidates after `best`
BEYOND = 0.25  # of a column's range, over which those are drawn outside the data
MOST_NAMED = 10  # curves that get a band and a line in the legend
LONGEST_LABEL = 44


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


def fit(
    found: FittedFormula | SearchOutcome,
    X: Any,
    y: Any,
    ax: Any,
    along: str | None = None,
    beyond: float | None = None,
    **rows: Any,
) -> Any:
    """Against its one column or the one `along`, and otherwise measured against predicted."""
    points, ax = curves.points(found, X, y, **rows), axes(ax)
    formula, column = points.formula, _column(points, along)
    if column is None:
        _rows(ax, points, points.predicted, points.measured, points.sigma)
        ax.plot(*[curves.grid(points.predicted)] * 2, color=MODEL, linewidth=1.2, scaley=False)
        ax.set(xscale=_scale(points.predicted))
    else:
        _curves(ax, points, column, beyond)
    is_slice = column is not None and len(points.measured_columns) > 1
    title = "A slice, with the other columns at their medians" if is_slice else "The fit"
    name = "probability of " * summary.gives_log_odds(formula) + summary.event(formula)
    label(ax, f"predicted {name}" if column is None else formula.names[column], name, title)
    _legend(ax)
    return ax


def residuals(
    formula: FittedFormula, X: Any, y: Any, ax: Any, along: str | None = None, **rows: Any
) -> Any:
    points, ax = curves.points(formula, X, y, **rows), axes(ax)
    column, unit = _column(points, along), points.measured if points.is_relative else 1
    x = points.predicted if column is None else points.columns[column]
    ax.axhline(0, color=GUIDE, linewidth=1)
    errors = None if points.sigma is None else points.sigma / unit
    _rows(ax, points, x, (points.measured - points.predicted) / unit, errors)
    name = f"predicted {formula.target}" if column is None else formula.names[column]
    difference = "measured - predicted"
    difference = f"({difference}) / measured" if points.is_relative else difference
    label(ax, name, difference, "The residuals")
    ax.set(xscale=_scale(x), yscale="linear")
    return ax


def _column(points: Points, along: str | None) -> int | None:
    """The one on the horizontal axis."""
    named = {points.formula.names[column]: column for column in points.measured_columns}
    if along is None:
        return points.measured_columns[0] if len(named) == 1 else None
    if str(along) not in named:
        raise ValueError(f"along must be a column of the formula, {list(named)}; got {along!r}.")
    return named[str(along)]


def _rows(ax: Any, points: Points, x: Any, y: Any, errors: Any, x_errors: Any = None) -> None:
    every = points.series()
    for series, colour in zip(every, _colours(len(every), DATA), strict=True):
        rows, name = series.rows, series.name if len(every) <= MOST_NAMED else None
        scatter(ax, x[rows], y[rows], name or None, colour)
        bars = [None if given is None else given[rows] for given in (errors, x_errors)]
        if errors is not None or x_errors is not None:
            ax.errorbar(x[rows], y[rows], *bars, "none", ecolor=colour, elinewidth=0.8, alpha=0.7)
    ax.set(yscale=_scale(y))


def _curves(ax: Any, points: Points, column: int, beyond: float | None) -> None:
    every, x = points.series(), points.columns[column]
    others = points.result.leading()[1 : 1 + len(OTHERS)] if points.result else []
    # One that uses other columns has no curve of its own here.
    used = set(points.formula.variables)
    others = [other for other in others if len(every) == 1 and set(other.variables) <= used]
    beyond = BEYOND * bool(others) if beyond is None else beyond
    check_between("beyond", beyond, 0, 100)
    _rows(ax, points, x, *points.moved(column), points.x_sigma.get(points.formula.names[column]))
    ax.set(xscale=_scale(x))
    grid, limits = curves.grid(x, beyond), ax.get_ylim()
    for series, colour in zip(every, _colours(len(every), MODEL), strict=True):
        columns = points.slice(series, column, grid)
        name = _name(points.formula, bool(others)) if len(every) == 1 else None
        ax.plot(grid, curves.expected(points.formula, columns), color=colour, lw=1.4, label=name)
        if len(every) <= MOST_NAMED:
            band, name = points.band(series, columns), "95% band" if name else None
            ax.fill_between(grid, *band, color=colour, alpha=0.15, linewidth=0, label=name)
    for other, (colour, style) in zip(others, OTHERS, strict=False):
        curve = curves.expected(other, columns)
        ax.plot(grid, curve, style, color=colour, linewidth=1.1, label=_name(other, True))
    _limit(ax, limits, beyond)


def _limit(ax: Any, rows: tuple[float, float], beyond: float) -> None:
    """A pole or a wide band should show, but not flatten the rows, whose limits these are."""
    scale = ax.yaxis.get_transform()
    (low, high), drawn = scale.transform(rows), scale.transform(ax.get_ylim())
    room = (0.1 + 2 * beyond) * (high - low)
    ax.set_ylim(scale.inverted().transform(np.clip(drawn, low - room, high + room)))


def _name(formula: FittedFormula, has_rivals: bool) -> str:
    text = summary.text(formula)
    text = text if len(text) <= LONGEST_LABEL else f"{text[: LONGEST_LABEL - 3]}..."
    has_share = has_rivals and formula.probability is not None
    return f"{text} ({summary.percent(formula.probability or 0)})" if has_share else text


def _colours(count: int, lone: str) -> list[Any]:
    palettes = needed("matplotlib", "plot").colormaps
    if count > MOST_NAMED:
        return list(map(tuple, palettes["viridis"](np.linspace(0, 0.9, count))))
    return [lone] if count == 1 else list(palettes["tab10"].colors[:count])


def _scale(numbers: np.ndarray) -> str:
    return "log" if spans_decades(numbers) else "linear"


def _legend(ax: Any) -> None:
    if ax.get_legend_handles_labels()[0]:
        for text in ax.legend(frameon=False, fontsize="small").get_texts():
            text.set(parse_math=False, usetex=False)


def scatter(
    ax: Any, x: np.ndarray, y: np.ndarray, label: str | None = None, colour: Any = DATA
) -> None:
    is_crowded = len(x) > 500
    size, alpha = (5, 0.35) if is_crowded else (16, 0.8)
    ax.scatter(x, y, size, color=colour, alpha=alpha, lw=0, label=label, rasterized=is_crowded)


def label(ax: Any, x: str, y: str, title: str) -> None:
    ax.set_title(title)
    ax.set_xlabel(x, parse_math=False, usetex=False)
    ax.set_ylabel(y, parse_math=False, usetex=False)


def axes(ax: Any) -> Any:
    if ax is None:
        ax = needed("matplotlib.pyplot", "plot").subplots(layout="constrained")[1]
    ax.spines[["top", "right"]].set_visible(False)
    return ax
