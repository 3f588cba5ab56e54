"""Least squares on one formula's constants, in float64 on the host, over any number of rows.

Polishing makes thousands of these fits. SciPy's solvers cost several times as much to call, and
hold the whole Jacobian in memory.
"""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.language.jacobian import EVERY, Program
from gesr_jax.language.tree import Node
from gesr_jax.problem.knowledge.losses import Loss

CHUNK_ROWS = 1 << 13  # a formula's intermediate values then stay in cache, and memory stays flat
BLOCK_ROWS = 256  # BLAS gives so small a matrix one thread, so rounding ignores the thread count
SINGULAR = 1e-13  # smaller singular values count as 0
FAR_APART = 8  # the ratio of two relative moves
TO_BOUND = 0.99  # a step stops short of a bound, where the formula is often degenerate


class Rows(NamedTuple):
    columns: np.ndarray  # [D, N]
    y: np.ndarray  # [N]
    sqrt_weights: np.ndarray  # [N]; the loss is sum((sqrt_weights * error) ** 2)
    loss: Loss | None = None  # or else sum(sqrt_weights**2 * this)
    # A linear map of the values [..., N] to what `y` holds. It mixes rows, so they stay together.
    linear_map: Callable[[np.ndarray], np.ndarray] | None = None

    def errors(self, values: Any) -> np.ndarray:
        if self.linear_map:
            return self.linear_map(values * self.sqrt_weights) - self.y
        return (values - self.y) * self.sqrt_weights

    def chunks(self) -> Iterator["Rows"]:
        if self.linear_map or 0 < len(self.y) <= CHUNK_ROWS:
            yield self
            return
        for start in range(0, len(self.y), CHUNK_ROWS):
            rows = slice(start, start + CHUNK_ROWS)
            yield Rows(self.columns[:, rows], self.y[rows], self.sqrt_weights[rows], self.loss)


class Fitted(NamedTuple):
    """Near this fit, moving the F free constants by d gives a loss of |r_factor @ [d, 1]|^2."""

    tree: Node
    loss: float
    r_factor: np.ndarray  # [F + 1, F + 1]


class JacobianSVD(NamedTuple):
    """The SVD of a Jacobian whose columns are divided by `norms`: by default, their lengths."""

    norms: np.ndarray  # [F]
    vectors: np.ndarray  # [F, F], the right singular vectors, a row each
    singular_values: np.ndarray  # [F], falling
    errors: np.ndarray  # [F], projected on the left singular vectors

    @classmethod
    def of(cls, r_factor: np.ndarray, norms: np.ndarray | None = None) -> "JacobianSVD":
        norms = column_norms(r_factor) if norms is None else norms
        left, singular_values, vectors = np.linalg.svd(r_factor[:-1, :-1] / norms)
        return cls(norms, vectors, singular_values, left.T @ r_factor[:-1, -1])

    def step(self, damping: float = 0.0) -> tuple[np.ndarray, float]:
        """The damped Gauss-Newton step, and the fall in loss that it promises."""
        shares = self._inverses(damping)
        promised = float((shares * self.singular_values * self.errors**2).sum())
        with np.errstate(over="ignore"):  # a constant that hardly matters gets an infinite step
            return -(shares * self.errors) @ self.vectors / self.norms, promised

    def damping_within(self, radius: float) -> float:
        """The least that keeps the step about that short: Newton's method on 1 / length."""
        damping = 0.0
        for _ in range(20):
            squares = (self._inverses(damping) * self.errors) ** 2
            excess = np.sqrt(squares.sum()) / radius - 1
            if not excess > 0.01:
                break
            derivative = np.sum(squares / (self.singular_values**2 + damping + 1e-300))
            damping += excess * squares.sum() / derivative
        return damping

    def _inverses(self, damping: float) -> np.ndarray:
        singular = self.singular_values
        return np.asarray((singular > SINGULAR) * singular / (singular**2 + damping + 1e-300))


class LeastSquares:
    """A formula's loss as a function of a point [C]. Use it with NumPy's warnings off.

    `ties` [F] says which of the C constants each free leaf holds; by default each has one to
    itself. `bounds` [2, C] holds their lower and upper limits.
    """

    def __init__(
        self, tree: Node, rows: Rows, ties: list[int] | None = None, bounds: Any = None
    ) -> None:
        self._program, self._rows, self._ties, self._bounds = Program(tree), rows, ties, bounds
        self._last_pass: tuple[Any, Any, list[Any]] = (None, None, [])

    def on(self, rows: Rows) -> "LeastSquares":
        """The same formula on other rows, without laying it out again."""
        other = copy.copy(self)
        other._rows, other._last_pass = rows, (None, None, [])
        return other

    def loss(self, point: Any) -> float:
        total = 0.0
        for chunk in self._rows.chunks():
            values = self._forward(point, chunk)[-1]
            if chunk.loss:
                total += float((chunk.sqrt_weights**2 * chunk.loss.terms(values, chunk.y)[0]).sum())
            else:
                total += float((chunk.errors(values) ** 2).sum())
        return total if total < np.inf else np.inf

    def linearise(self, point: np.ndarray) -> tuple[float, np.ndarray]:
        """The loss, and the R factor [C + 1, C + 1] of the Jacobian beside the errors."""
        loss, r_factor = 0.0, np.zeros((len(point) + 1,) * 2)
        for chunk in self._rows.chunks():
            _, y, sqrt_weights, other, _ = chunk
            values, jacobian = self._jacobian(point, chunk)
            error = chunk.errors(values)
            if other:  # least squares about this prediction, with the same gradient and curvature
                row_losses, gradient, curvature = other.terms(values, y)
                half = np.sqrt(curvature / 2)
                jacobian, error = jacobian * half, sqrt_weights * gradient / (2 * half)
            loss += float((sqrt_weights**2 * row_losses if other else error * error).sum())
            if not (loss < np.inf and (not other or np.isfinite(error).all())):
                return np.inf, r_factor
            beside = np.concatenate([jacobian, [error]]).T
            r_factor = r_factor_of(np.concatenate([r_factor, beside]))
        return loss, r_factor

    def minimise(
        self,
        point: np.ndarray,
        steps: int,
        floor: float = 0.0,
        tolerance: float = 1e-8,
        units: np.ndarray | None = None,
        bends: bool = True,
    ) -> tuple[np.ndarray, float, np.ndarray]:
        """Levenberg-Marquardt: the last point, with its loss and R factor. Never worse.

        It stops at a loss of `floor`, or when a step promises less than `tolerance` of the loss.
        With `units` [C], steps keep to a trust region measured in them, which suits a far start.
        If it `bends`, a step that falls short is tried in the logarithms of the constants too.
        """
        loss, r_factor = self.linearise(point)
        damping, radius, moved = 0.0, np.sqrt(point.size), True
        for _ in range(steps if point.size else 0):
            if not floor < loss < np.inf:
                break
            if moved:
                svd = self._svd(point, r_factor, units)
            step, promised = svd.step(damping if units is None else svd.damping_within(radius))
            if not promised >= tolerance * loss:
                break
            trial = self._inside(point, step)
            fall = loss - self.loss(trial)
            if bends and fall < promised / 2 and (bent := _in_logarithms(point, step)) is not None:
                other = self._inside(point, bent)
                if (other_fall := loss - self.loss(other)) > fall:
                    trial, fall = other, other_fall
            if moved := fall > 0:
                point = trial
                loss, r_factor = self.linearise(point)
            if units is None:
                # Damping weaker than the weakest direction would change nothing.
                weakest = min(max(svd.singular_values[-1] ** 2, 1e-14), 1e-3)
                damping = damping / 30 if moved else max(30 * damping, weakest)
            elif fall < promised / 2:
                radius = np.linalg.norm(step / units) / 4
            elif fall > 0.9 * promised:
                radius = max(radius, 2 * np.linalg.norm(step / units))
        return point, loss, r_factor

    def sharpened(self, point: np.ndarray, slack: float) -> np.ndarray:
        """Gauss-Newton steps, which go on gaining digits after the loss has stopped showing it."""
        loss, r_factor = self.linearise(point)
        trial, promised, ceiling = point, np.inf, loss * (1 + 1e-9) + slack
        if self._bounds is not None:
            nearest = np.choose(np.abs(self._bounds - point).argmin(axis=0), self._bounds)
            trial = np.where(self.against_bounds(point, r_factor), nearest, point)
        for _ in range(30):
            loss, r_factor = self.linearise(trial)
            step, left = self._svd(trial, r_factor).step()
            if not (loss <= ceiling and left < promised):
                break
            point, promised, trial = trial, left, self._inside(trial, step)
        return point

    def against_bounds(self, point: np.ndarray, r_factor: np.ndarray) -> np.ndarray:
        """Which constants, if they alone moved, would cross a bound that is right there."""
        step = -(r_factor[:, -1] @ r_factor[:, :-1]) / column_norms(r_factor) ** 2
        room = np.where(step > 0, self._bounds[1] - point, point - self._bounds[0])
        return np.asarray(room < 1e-4 * np.abs(step))

    def _jacobian(
        self, point: np.ndarray, rows: Rows, wanted: int = EVERY
    ) -> tuple[Any, np.ndarray]:
        """The formula's values, and the derivatives [C, N] of the errors."""
        values = self._forward(point, rows)
        jacobian = self._program.backward(values, rows.sqrt_weights, wanted)
        if self._ties:
            jacobian = np.eye(len(point))[:, self._ties] @ jacobian
        return values[-1], rows.linear_map(jacobian) if rows.linear_map else jacobian

    def _forward(self, point: Any, rows: Rows) -> list[Any]:
        """The last pass is kept, since a step that lowers the loss is linearised next."""
        leaves = np.asarray(point[self._ties] if self._ties else point, float)
        if (key := leaves.tobytes()) != self._last_pass[0] or rows is not self._last_pass[1]:
            self._last_pass[2].clear()  # first, so that two are never held at once
            self._last_pass = key, rows, self._program.forward(leaves, rows.columns)
        return self._last_pass[2]

    def _svd(self, point: np.ndarray, r_factor: np.ndarray, units: Any = None) -> JacobianSVD:
        if self._bounds is not None:
            r_factor = r_factor * np.append(~self.against_bounds(point, r_factor), True)
        return JacobianSVD.of(r_factor, None if units is None else 1 / units)

    def _inside(self, point: np.ndarray, step: np.ndarray) -> np.ndarray:
        if self._bounds is not None:
            step = np.clip(step, *(TO_BOUND * (self._bounds - point)))
        return np.asarray(point + step)


class VariableProjection(LeastSquares):
    """For a formula that is linear in the constants `linear`, which are solved after each step.

    That follows the curved valley of a sum of decays, where plain steps crawl.
    """

    def __init__(
        self,
        tree: Node,
        rows: Rows,
        linear: list[int],
        ties: list[int] | None = None,
        bounds: Any = None,
    ) -> None:
        super().__init__(tree, rows, ties, bounds)
        places = ties or range(len(tree.free_values()))
        self._linear = np.array(linear, int)
        self._linear_leaves = sum(1 << leaf for leaf, place in enumerate(places) if place in linear)

    def projected(self, point: np.ndarray) -> np.ndarray:
        point = point.copy()
        point[self._linear] = 0
        rest, jacobian = self._jacobian(point, self._rows, self._linear_leaves)
        point[self._linear] = linear_fit(jacobian[self._linear], -self._rows.errors(rest))
        return point

    def _svd(self, point: np.ndarray, r_factor: np.ndarray, units: Any = None) -> JacobianSVD:
        """Of Kaufman's Jacobian: what the coefficients cannot take up."""
        order = np.argsort(np.bincount(self._linear, minlength=len(r_factor)) == 0, stable=True)
        rest = r_factor_of(r_factor[:, order])  # the coefficients come first
        rest[: len(self._linear)] = 0
        return super()._svd(point, rest[:, order.argsort()], units)

    def _inside(self, point: np.ndarray, step: np.ndarray) -> np.ndarray:
        return self.projected(super()._inside(point, step))


def _in_logarithms(point: np.ndarray, step: np.ndarray) -> np.ndarray | None:
    """The step, with its largest relative moves made as factors. None unless some stand out.

    The valley of a*exp(b*year) is straight in log(a), and so curved in a that plain steps crawl.
    """
    moves = np.abs(relative := step / point)
    if not FAR_APART * moves.min() < (largest := moves.max()) < np.inf:
        return None
    return np.where(FAR_APART * moves > largest, point * np.expm1(relative), step)


@np.errstate(all="ignore")
def linear_fit(terms: np.ndarray, target: np.ndarray) -> np.ndarray:
    """The coefficients [K] of terms [K, N] whose sizes may differ by many decades."""
    norms = np.abs(terms).max(axis=1)
    norms[norms == 0] = 1
    matrix = terms.T / norms
    if not np.isfinite(norms.sum() + target.sum()):
        matrix, target = np.nan_to_num(matrix), np.nan_to_num(target)
    return np.asarray(np.linalg.lstsq(matrix, target)[0] / norms)


def loss_of(tree: Node, rows: Rows) -> float:
    with np.errstate(all="ignore"):
        return LeastSquares(tree, rows).loss(tree.free_values())


def refit(tree: Node, rows: Rows, steps: int = 25) -> Fitted:
    """Fits the tree's free constants from where they are; never worse."""
    return refit_by(LeastSquares(tree, rows), tree, steps, floor=0.0)


def refit_by(solver: LeastSquares, tree: Node, steps: int, floor: float) -> Fitted:
    with np.errstate(all="ignore"):
        point, loss, r_factor = solver.minimise(np.array(tree.free_values()), steps, floor)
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
    # Mode "r" would build this mask anew, which takes as long as the factorisation.
    return np.where(_upper_triangle(width), np.linalg.qr(matrix, mode="raw")[0].T[:width], 0.0)


@functools.cache
def _upper_triangle(width: int) -> np.ndarray:
    return np.tri(width, dtype=bool).T.copy()
