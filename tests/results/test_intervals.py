"""Prediction intervals over several formulas."""

import dataclasses
import warnings

import numpy as np
import pytest
from scipy import optimize, stats

import gesr_jax
from gesr_jax.results.intervals import averaged_interval

X = np.linspace(1, 5, 20)
Y = 3.1 * X / (0.8 + X) + np.random.default_rng(0).normal(0, 0.1, 20)


@pytest.fixture(scope="module")
def candidates():
    shares = {"a*x/(b + x)": 0.6, "a*log(x) + b": 0.3, "a*x + b": 0.1}
    fits = (gesr_jax.fit(text, X, Y, sigma=0.1) for text in shares)
    return [
        dataclasses.replace(f, probability=p) for f, p in zip(fits, shares.values(), strict=True)
    ]


@pytest.mark.parametrize("sigma", [None, 0])
def test_the_bounds_are_the_quantiles_of_the_mixture(candidates, sigma):
    ends = np.array([f.prediction_interval([4.9], sigma=sigma) for f in candidates])[..., 0]
    parts = stats.norm(ends.mean(axis=1), np.ptp(ends, axis=1) / 2 / stats.norm.ppf(0.975))

    def quantile(chance):
        return optimize.brentq(lambda y: parts.cdf(y) @ [0.6, 0.3, 0.1] - chance, 0, 9)

    bounds = np.ravel(averaged_interval(candidates, [4.9], 0.9, sigma, None))
    assert bounds == pytest.approx([quantile(0.05), quantile(0.95)], rel=1e-6)


def test_beyond_the_data_they_hold_every_likely_formula_and_warn(candidates):
    with pytest.warns(gesr_jax.DataWarning, match="1 of 2 rows lie outside.*from 1 to 5"):
        low, high = averaged_interval(candidates, [3.0, 20.0], 0.95, None, None)
    assert all(low[1] < f.predict([20.0])[0] < high[1] for f in candidates)
    assert high[1] - low[1] > 5 * (high[0] - low[0])


def test_a_lone_formula_is_doubted_only_beyond_the_data(candidates):
    lone = [dataclasses.replace(candidates[0], probability=1.0)]
    with warnings.catch_warnings(action="ignore"):
        widths = np.ptp(averaged_interval(lone, [3.0, 13.0], 0.95, None, None), axis=0)
        plain = np.ptp(lone[0].prediction_interval([3.0, 13.0]), axis=0)
    assert widths[0] == pytest.approx(plain[0]) and widths[1] > 1.5 * plain[1]


def test_a_formula_counts_only_where_it_has_a_value(candidates):
    with warnings.catch_warnings(action="ignore"):
        low, high = averaged_interval(candidates, [-0.1, np.nan], 0.95, None, None)
    assert -2 < low[0] < high[0] < 3 and np.isnan([low[1], high[1]]).all()
