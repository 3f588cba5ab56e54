"""Sparse operators that integrate and differentiate samples at uneven times."""

from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from gesr_jax.dynamics.pieces import Pieces

WIDTH = 8  # samples under the integral of a first-order equation; one more for the others
STRAIGHT_ERROR = 3e-3
MOST_GAIN = 4  # a rule of higher degree may magnify noise no more than this


class Stencils(NamedTuple):
    """For x' = f or x'' = f, `difference @ x` equals `integral @ f`. Each is [R, N]."""

    difference: Any
    integral: Any
    truncation: Any  # what the integral would lose at a lower degree: a bound on its error
    places: np.ndarray  # [R]: where among the samples each row is centred


def stencils(pieces: Pieces, order: int, jumps: np.ndarray | None = None) -> Stencils:
    """`jumps` [N] counts those of the integrand so far. No rule reaches across one."""
    t = pieces.whole.t
    firsts = np.concatenate([np.arange(span.start, span.stop - order) for span in pieces.slices])
    ends = firsts[:, None] + np.arange(order + 1)[None]
    width = _width(pieces, WIDTH + order - 1)
    around = _around(pieces, firsts, width, (width - order - 1) // 2)
    centre, unit = t[ends].mean(axis=1, keepdims=True), np.ptp(t[around], axis=1, keepdims=True) / 2
    difference = np.tile([-1.0, 1.0], (len(firsts), 1))
    if order == 2:
        before, after = (1 / np.diff(t[ends])).T
        difference = np.column_stack([before, -before - after, after])
    # The rule is exact for a power of t if it gives the difference of that power's antiderivative.
    powers = np.arange(around.shape[1])[None, None] + order
    antiderivatives = ((t[ends] - centre) / unit)[..., None] ** powers
    antiderivatives /= powers * (powers - 1) ** (order - 1)
    moments = np.einsum("re,rep->rp", difference, antiderivatives) * unit**order
    integral, rough = _rules((t[around] - centre) / unit, moments, moments[:, :1])
    jumps = np.zeros(len(t)) if jumps is None else jumps
    is_near, is_under = (np.ptp(jumps[window], axis=1) > 0 for window in (around, ends))
    # Near a jump, the integrand is taken to be straight between the row's own samples.
    steps = np.diff(t[ends][is_near])
    straight = steps * [[0.5, 0.5]] if order == 1 else steps @ np.array([[1, 2, 0], [0, 2, 1]]) / 6
    is_end = ends[is_near, :, None] == around[is_near, None]
    integral[is_near] = np.einsum("re,rew->rw", straight, is_end)
    rough[is_near] = (1 - STRAIGHT_ERROR) * integral[is_near]
    rows = np.flatnonzero(~is_under)
    parts = [(difference, ends), (integral, around), (integral - rough, around)]
    matrices = (_matrix(weights, columns, len(t))[rows] for weights, columns in parts)
    return Stencils._make([*matrices, firsts[rows] + order / 2])


def differentiator(pieces: Pieces) -> Any:
    """[N, N], without any smoothing."""
    t = pieces.whole.t
    width = _width(pieces, WIDTH + 1)
    around = _around(pieces, np.arange(len(t)), width, width // 2)
    unit = np.ptp(t[around], axis=1, keepdims=True) / 2
    moments = np.eye(width)[1][None] / unit
    rule, _ = _rules((t[around] - t[:, None]) / unit, moments, WIDTH / unit)
    return _matrix(rule, around, len(t))


def _width(pieces: Pieces, most: int) -> int:
    return min(most, *(span.stop - span.start for span in pieces.slices))


def _around(pieces: Pieces, samples: np.ndarray, width: int, back: int) -> np.ndarray:
    """[R, width]: the neighbours of each sample, within its own piece."""
    starts, stops = np.array([(span.start, span.stop) for span in pieces.slices]).T
    piece = np.searchsorted(stops, samples, side="right")
    first = np.clip(samples - back, starts[piece], stops[piece] - width)
    return first[:, None] + np.arange(width)[None]


def _rules(points: np.ndarray, moments: np.ndarray, size: np.ndarray) -> tuple[np.ndarray, ...]:
    """The least weights that meet the `moments`, to the highest stable degree and to two less."""
    width = points.shape[1]
    basis, r_factor = np.linalg.qr(points[..., None] ** np.arange(width)[None, None])
    r_factor += 1e-14 * np.eye(width)[None]  # times that all but coincide
    shares = np.linalg.solve(r_factor.transpose(0, 2, 1), moments[..., None])
    by_degree = np.cumsum(basis.transpose(0, 2, 1) * shares, axis=1)
    is_stable = np.abs(by_degree).sum(axis=2) <= MOST_GAIN * size
    degree = np.maximum(np.cumprod(is_stable, axis=1).sum(axis=1) - 1, 2)
    rows = np.arange(len(points))
    return by_degree[rows, degree], by_degree[rows, degree - 2]


def _matrix(weights: np.ndarray, columns: np.ndarray, samples: int) -> Any:
    starts = np.arange(len(weights) + 1) * weights.shape[1]
    return sparse.csr_array((weights.ravel(), columns.ravel(), starts), (len(weights), samples))
