"""Constants inside step(). The loss changes only where one passes a row, so it is scanned."""

import dataclasses
from typing import NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.jacobian import Program
from gesr_jax.language.tree import Node, values
from gesr_jax.problem.model import Model, constants_in
from gesr_jax.results.uncertainty import Uncertainty
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.profiles import quantile
from gesr_jax.selection.refit import Rows, loss_of
from gesr_jax.selection.separable import Separable, least_squares_about

GAPS = 128  # that are tried at once; among more, the scan closes in on the best
MOST_ROWS = 30_000  # on which a search scans; more would overrun its time limit
NEWTON_STEPS = 12


class Scan(NamedTuple):
    """Of one constant. Axes: G gaps between the values at which it passes a row."""

    best: np.ndarray  # the point, with the constant in the middle of its best gap
    edges: np.ndarray  # [G + 1]
    losses: np.ndarray  # [G], with the linear constants solved

    def standard_error(self, place: int, noise: float) -> float:
        """Its posterior's spread about the best value. `noise` is a unit of chi-square."""
        widths, middles = np.diff(self.edges), (self.edges[1:] + self.edges[:-1]) / 2
        chances = widths * np.exp((self.losses.min() - self.losses) / (2 * noise))
        squares = (middles - self.best[place]) ** 2 + widths**2 / 12
        return float(np.sqrt(chances @ squares / chances.sum()))

    def interval(self, rise: float) -> tuple[float, float]:
        """Of the gaps whose loss is within `rise` of the least."""
        inside = np.flatnonzero(self.losses <= self.losses.min() + rise)
        return float(self.edges[inside[0]]), float(self.edges[inside[-1] + 1])


def thresholds(model: Model) -> list[int]:
    """The places of the constants inside a step."""
    return sorted({place for argument in _arguments(model) for place in constants_in(argument)})


def without_derivative(model: Model) -> list[int]:
    """Those that stand nowhere else."""

    def outside(node: Node) -> set[int]:
        if node.token == op.STEP.token:
            return set()
        return set().union(*map(outside, node.children)) if node.children else {*constants_in(node)}

    return sorted(set(thresholds(model)) - outside(model.tree))


def scan(fit: Separable, point: np.ndarray, place: int) -> Scan | None:
    """None if the constant cannot come between any two rows."""
    edges = _crossings(fit.model, point, place, fit.rows.columns)
    if len(edges) < 2:
        return None
    middles, tried = (edges[1:] + edges[:-1]) / 2, dict[int, float]()
    low, high = 0, len(middles) - 1
    while True:
        gaps = np.unique(np.linspace(low, high, GAPS).round().astype(int))
        points = np.tile(point, (len(gaps), 1))
        points[:, place] = middles[gaps]
        points, losses = fit.scored(points)
        tried |= zip(gaps.tolist(), losses.tolist(), strict=True)
        best = int(np.argmin(losses))
        if high - low < GAPS:
            known = np.array(sorted(tried.items())).T
            return Scan(points[best], edges, np.interp(np.arange(len(middles)), *known))
        low, high = gaps[max(best - 4, 0)], gaps[min(best + 4, len(gaps) - 1)]


@np.errstate(all="ignore")
def with_scanned_thresholds(tree: Node, rows: Rows) -> Node:
    """A formula of the search, with each step in the middle of its best gap."""
    if not _can_scan(tree, rows):
        return tree
    fit, point = _separable(tree, rows), np.array(tree.free_values())
    model = fit.model
    for place in without_derivative(model):
        best = found.best if (found := scan(fit, point, place)) else point
        point = best if fit.plain.loss(best) <= fit.plain.loss(point) * (1 + 1e-9) else point
    scanned = model.at(point)
    return tree if loss_of(tree, rows) * (1 + 1e-9) < loss_of(scanned, rows) else scanned


@np.errstate(all="ignore")
def with_threshold_errors(uncertainty: Uncertainty, evidence: Evidence) -> Uncertainty:
    """For a formula of the search."""
    tree = uncertainty.tree
    if not _can_scan(tree, evidence.rows):
        return uncertainty
    fit, point = _separable(tree, evidence.rows), np.array(tree.free_values())
    for place in without_derivative(fit.model):
        if found := scan(fit, point, place):
            uncertainty = with_threshold_error(uncertainty, place, found, evidence)
    return uncertainty


def with_threshold_error(
    old: Uncertainty, place: int, found: Scan, evidence: Evidence
) -> Uncertainty:
    """A threshold has no derivative, so its error comes from the scan."""
    if not found.losses.max() > (1 + 1e-9) * found.losses.min():
        return old
    noise = evidence.noise(evidence.fit(old.tree, steps=0))
    is_it = np.arange(len(old.values)) == place
    null_space, spare_rows = old.null_space * ~is_it[:, None], max(old.spare_rows - 1, 0)
    interval = found.interval(noise * quantile(old, evidence) ** 2) if old.spare_rows else None
    profile = old.profile | ({list(old.values)[place]: interval} if interval else {})
    return dataclasses.replace(
        old,
        factor=np.column_stack([old.factor, is_it * found.standard_error(place, noise)]),
        null_space=null_space[:, null_space.any(axis=0)],
        undetermined=old.undetermined & ~is_it,
        spare_rows=spare_rows,
        profile={name: profile[name] for name in old.values if name in profile},
    )


def _can_scan(tree: Node, rows: Rows) -> bool:
    has_step = any(node.token == op.STEP.token for node in tree.walk())
    return has_step and not rows.linear_map and len(rows.y) <= MOST_ROWS


def _separable(tree: Node, rows: Rows) -> Separable:
    return Separable(Model.of(tree), least_squares_about(rows, values(tree, rows.columns)))


def _arguments(model: Model) -> list[Node]:
    return [node.children[0] for node in model.tree.walk() if node.token == op.STEP.token]


def _crossings(model: Model, point: np.ndarray, place: int, columns: np.ndarray) -> np.ndarray:
    """In order, the values within its bounds at which a step switches on some row."""
    found, ones = [], np.ones(columns.shape[1])
    for argument in _arguments(model):
        program, ties, roots = Program(argument), constants_in(argument), point[place] * ones
        for _ in range(NEWTON_STEPS):
            leaves = [roots if tie == place else point[tie] * ones for tie in ties]
            value, jacobian = program.jacobian(leaves, columns, ones)
            move = value / jacobian[np.equal(ties, place)].sum(axis=0)
            roots = roots - move
            if (settled := ~(np.abs(move) > 1e-12 * np.abs(roots))).all():
                break
        found.append(roots[settled & np.isfinite(roots)])
    edges = np.unique(np.clip(np.concatenate(found), *model.bounds[:, place]))
    # Two steps that switch on one row differ only by rounding.
    return edges[np.diff(edges, prepend=-np.inf) > 1e-14 * np.abs(edges).max(initial=0)]
