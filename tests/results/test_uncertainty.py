import math
import pickle

import numpy as np
import pytest
from scipy import optimize, stats

import gesr_jax
from gesr_jax.language.parsing import parse
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import check_options
from gesr_jax.selection.selector import ModelSelector

RNG = np.random.default_rng(0)
x = RNG.uniform(0.2, 5, 60)
SIGMA = RNG.uniform(0.02, 0.1, 60)
Y = 3 * np.exp(-0.7 * x) + 1.3 + SIGMA * RNG.standard_normal(60)
START = {"a": 1, "k": 1, "b": 0}


def decay(x, a, k, b):
    return a * np.exp(-k * x) + b


def found(text, y, **data):
    selector = ModelSelector(check_problem(x[:, None], y, **data), check_options(max_evaluations=1))
    return selector.choose([parse(text)], lambda: math.inf)[0]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        ({}, {}),
        ({"weights": 7 / SIGMA**2}, {"sigma": SIGMA}),
        ({"sigma": SIGMA}, {"sigma": SIGMA, "absolute_sigma": True}),
    ],
)
def test_covariance_matches_curve_fit(ours, theirs):
    fitted = gesr_jax.fit("a * exp(-k * x) + b", x, Y, START, **ours)
    values, covariance = optimize.curve_fit(decay, x, Y, [1, 1, 0], **theirs)
    np.testing.assert_allclose(list(fitted.constants.values()), values, rtol=1e-5)
    np.testing.assert_allclose(fitted.covariance, covariance, rtol=1e-3)
    np.testing.assert_allclose(
        list(fitted.standard_errors.values()), np.diag(covariance) ** 0.5, rtol=1e-3
    )
    chi_square = np.sum(((decay(x, *values) - Y) / SIGMA) ** 2) / 57
    assert fitted.reduced_chi_square == (pytest.approx(chi_square) if "sigma" in ours else None)


def test_prediction_interval_is_the_textbook_one_for_a_line():
    y, new = 2.3 * x + 0.7 + 0.3 * RNG.standard_normal(60), np.array([-4.0, 2.0, 20.0])
    line = stats.linregress(x, y)
    centre = line.slope * new + line.intercept
    noise = np.sqrt(np.sum((line.slope * x + line.intercept - y) ** 2) / 58)
    leverage = 1 / 60 + (new - x.mean()) ** 2 / np.sum((x - x.mean()) ** 2)
    fitted = pickle.loads(pickle.dumps(gesr_jax.fit("m * x + b", x, y)))
    for sigma, noise_share in ((None, 1), (0, 0)):
        half = stats.t.ppf(0.95, 58) * noise * np.sqrt(noise_share + leverage)
        bounds = fitted.prediction_interval(new, level=0.9, sigma=sigma)
        np.testing.assert_allclose(bounds, [centre - half, centre + half], rtol=1e-8)


def test_a_snapped_constant_keeps_its_fitted_value_and_error():
    y = 2 * x + 0.737 + 0.02 * np.random.default_rng(1).standard_normal(60)
    best, line = found("2.1 * x0 + 1", y), stats.linregress(x, y)
    assert best.constants["c0"] == 2
    assert best.snapped == {"c0": pytest.approx(line.slope)}
    assert list(best.standard_errors.values()) == pytest.approx(
        [line.stderr, line.intercept_stderr]
    )


def test_a_found_formula_takes_absolute_errors_from_sigma():
    y = 2.37 * x + SIGMA * np.random.default_rng(1).standard_normal(60)
    best = found("2 * x0", y, sigma=2 * SIGMA)
    assert best.standard_errors["c0"] == pytest.approx(np.sum((x / (2 * SIGMA)) ** 2) ** -0.5)
    assert best.reduced_chi_square == pytest.approx(0.25, rel=0.4)


def test_intervals_follow_errors_that_grow_with_the_target():
    rng = np.random.default_rng(2)
    best = found("exp(3 * x0)", np.exp(3.1 * x) * (1 + 0.03 * rng.standard_normal(60)))
    new = rng.uniform(1, 5, 4000)
    low, high = best.prediction_interval(new)
    measured = np.exp(3.1 * new) * (1 + 0.03 * rng.standard_normal(4000))
    assert 0.88 < np.mean((low < measured) & (measured < high)) < 0.995
    assert np.max((high - low) / measured) < 0.2


def test_constants_that_cannot_be_separated_are_named():
    with pytest.warns(RuntimeWarning, match="separate these constants: a, s"):
        fitted = gesr_jax.fit("a * exp(s - k * x) + b", x, Y, START | {"s": 0})
    plain = gesr_jax.fit("a * exp(-k * x) + b", x, Y, START)
    assert fitted.undetermined == ("a", "s")
    assert fitted.standard_errors["a"] == math.inf
    assert fitted.standard_errors["k"] == pytest.approx(plain.standard_errors["k"], rel=1e-5)
    np.testing.assert_allclose(
        fitted.prediction_interval(x), plain.prediction_interval(x), rtol=1e-6
    )
    assert "not determined" in fitted.summary()


def test_as_many_constants_as_rows_leaves_no_error_bars():
    with pytest.warns(RuntimeWarning, match="cannot determine"):
        fitted = gesr_jax.fit("m * x + b", [1, 2], [3, 5])
    assert fitted.constants == pytest.approx({"m": 2, "b": 1})
    assert np.isinf(fitted.prediction_interval([1.5])).all()


def test_an_interval_is_infinite_where_an_undetermined_constant_matters():
    with pytest.warns(RuntimeWarning, match="cannot determine"):
        fitted = gesr_jax.fit("a * x + b", np.ones(60), 2 + SIGMA)
    assert np.isfinite(fitted.prediction_interval([1.0, 100.0])[1]).tolist() == [True, False]
