"""Starting values for the constants of written equations, by gradient matching."""

import numpy as np

from gesr_jax.dynamics.grid import Grid
from gesr_jax.dynamics.written import WrittenSystem
from gesr_jax.language import operators as op
from gesr_jax.language.tree import call, sum_of, variable
from gesr_jax.problem.groups import indicators
from gesr_jax.selection.refit import LeastSquares, Rows

DRAWS, STEPS, MOST_ROWS = 40, 30, 200
KEPT, KEPT_IF_UNMEASURED = 4, 24  # starts for shooting; gradients say little of unmeasured states
DECADES = 0.7  # the deviation of a draw about its natural size


def first_guesses(written: WrittenSystem, grid: Grid, slopes: np.ndarray) -> list[np.ndarray]:
    """Vectors of constants, the user's first. `slopes` [measured, N] are smoothed derivatives."""
    rng, is_given = np.random.default_rng(0), ~np.isnan(written.start)
    is_all_measured = grid.measured == len(grid.sizes)
    if is_given.all():
        given = [written.start]
        return given + (_matched(written, grid, slopes, given) if is_all_measured else [])
    draws = [_drawn(written, grid, rng, is_plain=not index) for index in range(DRAWS)]
    draws = [np.where(is_given, written.start, draw) for draw in draws]
    if is_all_measured:
        return _matched(written, grid, slopes, draws)[:KEPT]
    return draws[:KEPT_IF_UNMEASURED]


def _drawn(
    written: WrittenSystem, grid: Grid, rng: np.random.Generator, is_plain: bool
) -> np.ndarray:
    """Each constant is about a rate or a pure number, times a state's size to the -1, 0 or 1."""
    count, span = len(written.names), grid.spans.sum() / len(grid.firsts)
    rate, sizes = rng.uniform(2, 10) / span, grid.sizes[: grid.measured]
    levels = np.sqrt(np.mean(grid.guess[: grid.measured] ** 2, axis=1)) + 1e-9 * sizes
    draws = rate ** rng.choice([1, 0], count, p=[0.7, 0.3])
    draws = draws * rng.choice(levels, count) ** rng.choice([-1, 0, 1], count, p=[0.3, 0.45, 0.25])
    draws[written.start_places[written.start_places >= 0]] = rng.choice(levels)
    draws = np.ones(count) if is_plain else draws * 10 ** (DECADES * rng.uniform(-1, 1, count))
    for model in written.plain:  # what differs by trajectory starts alike in all
        for name in model.varying:
            alike = [place for place, n in enumerate(written.names) if n.startswith(f"{name}[")]
            draws[alike] = draws[alike[0]]
    low, high = written.bounds
    inside = np.where(high == np.inf, low + draws, high - draws)
    inside = np.where(
        high - low < np.inf, low + rng.uniform(0.1, 0.9, count) * (high - low), inside
    )
    return np.where((low < draws) & (draws < high), draws, inside)


def _matched(
    written: WrittenSystem, grid: Grid, slopes: np.ndarray, points: list[np.ndarray]
) -> list[np.ndarray]:
    """The distinct least-squares fits to the slopes from these points, the closest first."""
    rows = np.unique(np.linspace(0, len(grid.samples) - 1, MOST_ROWS).astype(int))
    nodes, count = grid.samples[rows], grid.measured
    groups = indicators(grid.trajectories[nodes], len(grid.labels))
    columns = np.vstack([grid.guess[:, nodes], grid.controls[0][:, nodes], groups])
    # The equations are stacked into one formula, by a column that picks each one's rows.
    picked = (
        call(op.MUL, variable(len(columns) + state), tree)
        for state, tree in enumerate(written.trees())
    )
    tree = sum_of(picked)
    columns = np.vstack([np.tile(columns, count), np.repeat(np.eye(count), len(rows), axis=1)])
    weights = np.repeat(1 / (np.abs(slopes).mean(axis=1) + 1e-9 * grid.sizes), len(rows))
    table, ties = Rows(columns, slopes[:, rows].ravel(), weights), map(int, tree.free_values())
    squares = LeastSquares(tree, table, list(ties), written.bounds)
    fits = [
        squares.minimise(point, STEPS, units=np.abs(point) + (point == 0))[:2] for point in points
    ]
    distinct = {f"{loss:.3g}": point for point, loss in sorted(fits, key=lambda fit: -fit[1])}
    return list(reversed(distinct.values()))
