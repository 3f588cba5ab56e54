"""Least-squares splines through each state, with as many knots as cross-validation asks for."""

from typing import NamedTuple

import numpy as np
from scipy.interpolate import BSpline, make_lsq_spline

from gesr_jax.dynamics.pieces import Pieces

DEGREE = 5
DENSEST, WIDENING = 1.5, 1.45  # samples from knot to knot, and their growth from trial to trial
PENALTY = 1.4  # on the degrees of freedom; plain cross-validation tends to follow the noise
LINE_PENALTY = 8  # the same for preferring a curve to a straight line


class Smoothed(NamedTuple):
    curves: np.ndarray  # [3, S, N]: the values, and their first and second derivatives
    noise: np.ndarray  # [S]: the deviation of a sample of weight 1
    is_straight: np.ndarray  # [S]: such as a clock, which the whole record pins down


def smoothed(pieces: Pieces, count: int) -> Smoothed:
    """Of the first `count` columns."""
    t, values, weights, *_ = pieces.whole
    values, samples, spans = values[:count], len(t), pieces.slices
    longest = max(span.stop - span.start for span in spans)
    spacings = DENSEST * WIDENING ** np.arange(np.log(longest / DENSEST) / np.log(WIDENING) + 1)

    def splines(spacing: float, columns: np.ndarray) -> list[BSpline]:
        return [_spline(t[span], columns[:, span], weights[span], spacing) for span in spans]

    def curve(fitted: list[BSpline], order: int) -> np.ndarray:
        return np.vstack([s(t[span], order) for s, span in zip(fitted, spans, strict=True)]).T

    spacings = np.append(spacings, np.inf)
    squares, freedom = np.empty((len(spacings), count)), np.empty((len(spacings), 1))
    for trial, spacing in enumerate(spacings):
        fitted = splines(spacing, values)
        squares[trial] = (values - curve(fitted, 0)) ** 2 @ weights
        freedom[trial] = sum(len(spline.c) for spline in fitted)
    squares = np.nan_to_num(squares, nan=np.inf) + 1e-24 * (values**2 @ weights)[None]
    spare = np.maximum(samples - np.minimum(PENALTY * freedom, (samples + freedom) / 2), 1e-3)
    best, states = np.argmin(squares / spare**2, axis=0), np.arange(count)
    variance = squares[best, states] / (samples - freedom[best, 0])
    gain = squares[-1] - squares[best, states]
    is_straight = gain <= variance * (LINE_PENALTY + 3 * (freedom[best, 0] - freedom[-1, 0]))

    curves = np.empty((3, count, samples))
    for state, trial in enumerate(np.where(is_straight, -1, best)):
        fitted = splines(spacings[trial], values[state, None])
        curves[:, state] = [curve(fitted, order)[0] for order in range(3)]
    # A positive state must stay so, or its root and logarithm would be undefined.
    curves[0] = np.clip(curves[0].T, values.min(axis=1)[None], values.max(axis=1)[None]).T
    return Smoothed(curves, np.sqrt(variance), is_straight)


def _spline(t: np.ndarray, values: np.ndarray, weights: np.ndarray, spacing: float) -> BSpline:
    """A straight line for an infinite `spacing`."""
    degree = 1 if spacing == np.inf else min(DEGREE, max(len(t) // 2, 1))
    inner = max(int((len(t) - degree - 1) / spacing) - 1, 0)
    # The end intervals hold more coefficients than the others, and so get more samples.
    places = np.linspace(degree / 2, len(t) - 1 - degree / 2, inner + 2)[1:-1]
    inner_knots = np.interp(places, np.arange(len(t)), t)
    knots = np.r_[[t[0]] * (degree + 1), inner_knots, [t[-1]] * (degree + 1)]
    return make_lsq_spline(t, values.T, knots, degree, np.sqrt(weights))
