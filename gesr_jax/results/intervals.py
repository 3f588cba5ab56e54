"""Prediction intervals of several formulas together, by Bayesian model averaging.

Axes: K candidates, N rows.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gesr_jax.language.tree import values
from gesr_jax.problem import inputs
from gesr_jax.results.fitted import FittedFormula
from gesr_jax.results.uncertainty import Uncertainty, normal_quantile

LEAST_PROBABILITY = 1e-3  # a formula below it could hardly move a bound
HALVINGS, FARTHEST = 40, 1e12  # of the bisection; in widths of the best formula's interval
# The law may be none of the candidates. Beyond the data, that adds an error which is these shares
# of the noise, and of how far the prediction has moved, at a distance of a column's whole range.
DRIFT_OF_NOISE, DRIFT_OF_CHANGE = 1.0, 0.03


def averaged_interval(
    candidates: Sequence[FittedFormula], X: Any, level: float, sigma: Any, groups: Any
) -> tuple[np.ndarray, np.ndarray]:
    best, quantile = candidates[0], normal_quantile(level)
    likely = [best, *(f for f in candidates[1:] if (f.probability or 0) > LEAST_PROBABILITY)]
    others = (_columns(formula, X, groups) for formula in likely[1:])
    every = enumerate([best.columns_of(X, groups), *others])
    tables = {place: columns for place, columns in every if columns is not None}
    noise = None if sigma is None else inputs.per_row(sigma, "sigma", tables[0].shape[1])
    best.warn_if_extrapolating(tables[0], depth=4)
    centres, deviations = np.empty((2, len(tables), tables[0].shape[1]))
    for row, (place, columns) in enumerate(tables.items()):
        uncertainty = likely[place].uncertainty
        centres[row] = values(uncertainty.tree, columns)
        within = uncertainty.half_width(columns, level, noise) / quantile
        deviations[row] = np.hypot(within, _discrepancy(uncertainty, columns, centres[row]))
    shares = np.array([likely[place].probability or 1.0 for place in tables])
    low, high = (_quantile(centres, deviations, shares, (1 + s * level) / 2) for s in (-1, 1))
    possible = best.noise_model.possible
    return possible(low, sigma is None), possible(high, sigma is None)


def _columns(formula: FittedFormula, X: Any, groups: Any) -> np.ndarray | None:
    """None if it needs a column or the groups, which `best` does not and the caller left out."""
    try:
        return formula.columns_of(X, groups)
    except ValueError:
        return None


@np.errstate(all="ignore")
def _discrepancy(uncertainty: Uncertainty, columns: np.ndarray, centre: np.ndarray) -> np.ndarray:
    """[N]: the standard deviation of the formula's own error, which is 0 within the data."""
    nearest, distances = uncertainty.nearest_in_range(columns)
    distance, change = distances.max(axis=0), np.abs(centre - values(uncertainty.tree, nearest))
    noise = uncertainty.noise.deviations(centre)
    return np.nan_to_num(np.hypot(DRIFT_OF_NOISE * noise * distance, DRIFT_OF_CHANGE * change))


@np.errstate(all="ignore")
def _quantile(
    centres: np.ndarray, deviations: np.ndarray, shares: np.ndarray, chance: float
) -> np.ndarray:
    """Of a mixture of normal distributions [K, N]. NaN where the best formula has no value."""
    from scipy import special

    is_defined = np.isfinite(centres) & ~np.isnan(deviations)
    weights = shares[:, None] * is_defined / (shares @ is_defined)[None]
    spreads = np.nan_to_num(deviations + np.abs(centres - centres[0]), posinf=0)
    # The best may have no width, as a*x has at 0.
    unit = np.where(spreads[0] > 0, spreads[0], np.sum(weights * spreads, axis=0))
    unit = unit + 1e-15 * np.abs(centres[0]) + 1e-300
    # Halving in asinh keeps its digits when one candidate has run off by many decades.
    low, high = np.outer([-1, 1], np.full(len(unit), reach := np.arcsinh(FARTHEST)))
    for _ in range(HALVINGS):
        middle = (low + high) / 2
        point = centres[0] + unit * np.sinh(middle)
        below = np.nan_to_num(special.ndtr((point - centres) / (deviations + 1e-300)))
        is_low = np.sum(weights * below, axis=0) < chance
        low, high = np.where(is_low, middle, low), np.where(is_low, high, middle)
    is_unbounded = (low == -reach) | (high == reach)
    return np.asarray(centres[0] + np.where(is_unbounded, np.inf * low, unit * np.sinh(middle)))
