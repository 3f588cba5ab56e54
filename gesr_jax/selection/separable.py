"""A written formula as a separable problem, whose linear constants are solved exactly."""

from collections.abc import Collection
from typing import Any

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.jacobian import Program
from gesr_jax.language.tree import Node, call, frozen, values
from gesr_jax.problem.model import Model, constants_in
from gesr_jax.selection.refit import LeastSquares, Rows, VariableProjection

BATCH_VALUES = 1 << 18  # points times rows times terms that are held at once
ROUNDS, ROUND_STEPS = 20, 4  # of iteratively reweighted least squares
TOLERANCE = 1e-6
RIDGE = 1e-13  # keeps the normal equations of equal terms solvable
_SUMS = (op.ADD.token, op.SUB.token, op.NEG.token)


class Separable:
    """Axes: G points, C constants, K linear ones, N rows. Use it with NumPy's warnings off."""

    def __init__(self, model: Model, rows: Rows) -> None:
        self.model, self.rows, self.linear = model, rows, linear_constants(model)
        self.plain = LeastSquares(model.tree, rows, model.ties, model.bounds)
        self._terms = [_coefficient(model.tree, place) for place in self.linear]

    def minimise(self, point: np.ndarray, steps: int, tolerance: float) -> np.ndarray:
        """By variable projection; never worse. A bound makes a constant count as nonlinear."""
        model = self.model
        free = [place for place in self.linear if np.isinf(model.bounds[:, place]).all()]
        # Another loss is a series of least-squares problems, each weighted by the fit before it.
        rounds, steps = (min(steps, ROUNDS), ROUND_STEPS) if self.rows.loss else (1, steps)
        for _ in range(rounds):
            rows = least_squares_about(self.rows, values(model.at(point), self.rows.columns))
            solver = VariableProjection(model.tree, rows, free, model.ties, model.bounds)
            trial = solver.minimise(solver.projected(point), steps, tolerance=tolerance)[0]
            if not self.plain.loss(trial) < (1 - tolerance) * self.plain.loss(point):
                break
            point = trial
        return point

    def scored(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The points [G, C] with their linear constants solved, and their losses [G]."""
        size = len(points) * len(self.rows.y) * (1 + len(self.linear))
        batches = np.array_split(points, min(size // BATCH_VALUES + 1, len(points)))
        solved, losses = zip(*map(self._solved, batches), strict=True)
        return np.concatenate(solved), np.concatenate(losses)

    def _solved(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, rows = points.copy(), self.rows
        points[:, self.linear] = 0
        errors = rows.errors(batch_values(self.model.tree, points, rows.columns))
        if self.linear:
            terms = [batch_values(term, points, rows.columns) for term in self._terms]
            weighted = np.stack(terms, axis=1) * rows.sqrt_weights
            weighted = rows.linear_map(weighted) if rows.linear_map else weighted
            solved = np.clip(_linear_fits(weighted, -errors), *self.model.bounds[:, self.linear])
            points[:, self.linear] = solved
            errors = errors + (solved[:, None] @ weighted)[:, 0]
        losses = np.sum(errors * errors, axis=1)
        return points, np.where(losses < np.inf, losses, np.inf)


@np.errstate(all="ignore")
def projected_fit(tree: Node, rows: Rows, steps: int) -> Node:
    """Any tree with its free constants fitted by variable projection; never worse."""
    model, point = Model.of(tree), np.array(tree.free_values())
    return model.at(Separable(model, rows).minimise(point, steps, TOLERANCE))


def batch_values(node: Node, points: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """[G, N] of a part of a model's tree, at `points` [G, C], on `columns` [D, N] or [D, G, N]."""
    found = Program(node).values(points.T[constants_in(node), :, None], columns)
    return np.broadcast_to(found, (len(points), columns.shape[-1]))


def least_squares_about(rows: Rows, predicted: Any) -> Rows:
    """Rows whose squared errors have the gradient and curvature of their loss at a prediction."""
    if rows.loss is None:
        return rows
    _, gradient, curvature = rows.loss.terms(predicted + 0 * rows.y, rows.y)
    sqrt_weights = rows.sqrt_weights * np.sqrt(curvature / 2)
    return Rows(rows.columns, predicted - gradient / curvature, sqrt_weights)


def linear_constants(model: Model) -> list[int]:
    """The places of constants in which, taken together, the formula is linear."""
    chosen: set[int] = set()
    for place in range(len(model.names)):
        if _degree(model.tree, chosen | {place}) == 1:
            chosen.add(place)
    return sorted(chosen)


def _degree(node: Node, places: Collection[int]) -> int:
    """In those constants; 2 or more stands for anything but a linear form."""
    if not node.children:
        return int(node.token == op.CONSTANT and node.value in places)
    degrees = [_degree(child, places) for child in node.children]
    if node.token in _SUMS:
        return max(degrees)
    if node.token == op.MUL.token:
        return sum(degrees)
    return degrees[0] + 2 * degrees[1] if node.token == op.DIV.token else 2 * max(degrees)


def _coefficient(node: Node, place: int) -> Node:
    """What multiplies a linear constant."""
    if place not in constants_in(node):
        return frozen(0)
    if not node.children:
        return frozen(1)
    if node.token in _SUMS:
        return node.map_children(lambda child: _coefficient(child, place))
    parts = (_coefficient(c, place) if place in constants_in(c) else c for c in node.children)
    return call(op.BY_TOKEN[node.token], *parts)


def _linear_fits(terms: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """The coefficients [G, K] of terms [G, K, N], by the normal equations."""
    norms = np.abs(terms).max(axis=2, keepdims=True)
    usable = (norms > 0) & (norms < np.inf)
    scaled = np.where(usable, terms / norms, 0)
    gram = scaled @ scaled.swapaxes(1, 2) + RIDGE * terms.shape[2] * np.eye(terms.shape[1])
    solved = np.linalg.solve(gram, scaled @ targets[..., None])
    return np.where(usable, solved / norms, 0)[..., 0]
