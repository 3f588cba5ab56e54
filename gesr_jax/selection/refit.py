"""Least squares on one formula's constants, in float64 on the host, over any number of rows.

Polishing makes thousands of these fits. SciPy's solvers cost several times as much to call, and
hold the whole Jacobian in memory.
"""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.language.jacobian import Program
from gesr_jax.language.tree import Node
from gesr_jax.problem.knowledge.losses import Loss

CHUNK_ROWS = 1 << 13  # a formula's intermediate values then stay in cache, and memory stays flat
BLOCK_ROWS = 256  # BLAS gives so small a matrix one thread, so rounding ignores the thread count
SINGULAR = 1e-13  # a blend of constants this much weaker than each alone does nothing


class Rows(NamedTuple):
    columns: np.ndarray  # [D, N]
    y: np.ndarray  # [N]
    sqrt_weights: np.ndarray  # [N]; the loss is sum((root * error) ** 2)
    loss: Loss | None = None  # or else sum(root**2 * this)
    # A linear map of the values [..., N] to what `y` holds. It mixes rows, so they stay together.
    blend: Callable[[np.ndarray], np.ndarray] | None = None

    def errors(self, values: Any) -> np.ndarray:
        if self.blend:
            return self.blend(values * self.sqrt_weights) - self.y
        return (values - self.y) * self.sqrt_weights

    def chunks(self) -> Iterator["Rows"]:
        if self.blend:
            yield self
            return
        for start in range(0, len(self.y), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            yield Rows(self.columns[:, rows], self.y[rows], self.sqrt_weights[rows], self.loss)


class Fitted(NamedTuple):
    """Near this fit, moving the F free constants by d gives a loss of |triangle @ [d, 1]|^2."""

    tree: Node
    loss: float
    r_factor: np.ndarray  # [F + 1, F + 1]


class JacobianSVD(NamedTuple):
    """A triangle's independent blends of constants, each constant in units of its own effect."""

    norms: np.ndarray  # [F]
    vectors: np.ndarray  # [F, F], a row each
    singular_values: np.ndarray  # [F], falling
    pull: np.ndarray  # [F]: the errors' part along each

    @classmethod
    def of(cls, r_factor: np.ndarray) -> "JacobianSVD":
        norms = column_norms(r_factor)
        left, singular_values, vectors = np.linalg.svd(r_factor[:-1, :-1] / norms)
        return cls(norms, vectors, singular_values, left.T @ r_factor[:-1, -1])

    def step(self, damping: float = 0.0) -> tuple[np.ndarray, float]:
        """The Gauss-Newton step, and the fall in loss that it promises."""
        shares = (
            (self.singular_values > SINGULAR)
            * self.singular_values
            / (self.singular_values**2 + damping + 1e-300)
        )
        promised = float(np.sum(shares * self.singular_values * self.pull**2))
        return -(shares * self.pull) @ self.vectors / self.norms, promised


def loss_of(tree: Node, rows: Rows) -> float:
    with np.errstate(all="ignore"):
        return _loss(Program(tree), tree.free_values(), rows)


def refit(tree: Node, rows: Rows, steps: int = 25, floor: float = 0.0) -> Fitted:
    """Levenberg-Marquardt from the tree's constants; never worse. Stops at a loss of `floor`."""
    program, point = Program(tree), np.array(tree.free_values())
    with np.errstate(all="ignore"):
        loss, r_factor = _linearise(program, point, rows)
        damping, moved = 0.0, True
        for _ in range(steps if point.size else 0):
            if not floor < loss < np.inf:
                break
            if moved:
                directions = JacobianSVD.of(r_factor)
            step, promised = directions.step(damping)
            if promised < 1e-8 * loss:
                break
            moved = _loss(program, point + step, rows) < loss
            if moved:
                point = point + step
                loss, r_factor = _linearise(program, point, rows)
            # Damping weaker than the weakest direction would change nothing.
            weakest = min(max(directions.singular_values[-1] ** 2, 1e-14), 1e-3)
            damping = damping / 30 if moved else max(30 * damping, weakest)
    return Fitted(tree.with_free_values(point), loss, r_factor)


def column_norms(r_factor: np.ndarray) -> np.ndarray:
    """How strongly each free constant acts; 1 for one that does nothing."""
    norms = np.hypot.reduce(r_factor[:, :-1], axis=0)
    return np.where(norms > 0, norms, 1)


def r_factor_of(matrix: np.ndarray) -> np.ndarray:
    """The square R of a QR factorisation, for a matrix with at least as many rows as columns."""
    width = matrix.shape[1]
    block = max(BLOCK_ROWS, 2 * width)
    while len(matrix) > block:
        blocks = np.vstack([matrix, np.zeros((-len(matrix) % block, width))])
        matrix = np.reshape(np.linalg.qr(blocks.reshape(-1, block, width), mode="r"), (-1, width))
    return np.asarray(np.linalg.qr(matrix, mode="r"))


def _loss(program: Program, point: Any, rows: Rows) -> float:
    total = 0.0
    for chunk in rows.chunks():
        columns, y, sqrt_weights, other, _ = chunk
        values = program.values(point, columns)
        row_losses = (
            sqrt_weights * sqrt_weights * other.terms(values, y)[0]
            if other
            else chunk.errors(values) ** 2
        )
        total += float(row_losses.sum())
    return total if total < np.inf else np.inf


def _linearise(program: Program, point: np.ndarray, rows: Rows) -> tuple[float, np.ndarray]:
    loss, r_factor = 0.0, np.zeros((len(point) + 1,) * 2)
    for chunk in rows.chunks():
        columns, y, sqrt_weights, other, blend = chunk
        values, jacobian = program.jacobian(point, columns, sqrt_weights)
        error, jacobian = chunk.errors(values), blend(jacobian) if blend else jacobian
        if other:  # least squares about this prediction, with the same slope and curvature
            row_losses, slope, curvature = other.terms(values, y)
            half = np.sqrt(curvature / 2)
            jacobian, error = jacobian * half, sqrt_weights * slope / (2 * half)
        loss += float((sqrt_weights * sqrt_weights * row_losses if other else error * error).sum())
        if not (loss < np.inf and (not other or np.isfinite(error).all())):
            return np.inf, r_factor
        r_factor = r_factor_of(np.vstack([r_factor, np.vstack([jacobian, error]).T]))
    return loss, r_factor
