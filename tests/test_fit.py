"""`gesr_jax.fit`: a formula that the user wrote."""

import numpy as np
import pandas as pd
import pytest
import sympy
from oracles import python_value
from scipy import optimize

import gesr_jax

pytestmark = pytest.mark.filterwarnings("error")
x = np.linspace(0.5, 8, 40)
Y = 240 * (1 - np.exp(-0.55 * x)) + np.random.default_rng(0).normal(0, 1, 40)
RISE = "b1 * (1 - exp(-b2 * x))"


def rise(x, b1, b2):
    return b1 * (1 - np.exp(-b2 * x))


@pytest.mark.parametrize("start", [{"b1": 500, "b2": 1e-4}, {"b1": 1, "b2": 1}, None])
def test_named_constants_match_scipy_from_poor_starts(start):
    table = pd.DataFrame({"other": x[::-1], "x": x})
    fitted = gesr_jax.fit(RISE, table, Y, start=start)
    b1, b2 = optimize.curve_fit(rise, x, Y, [240, 0.5], xtol=1e-14, ftol=1e-14)[0]
    assert fitted.constants == pytest.approx({"b1": b1, "b2": b2}, rel=1e-7)
    assert fitted.converged
    assert fitted.loss == pytest.approx(np.mean((rise(x, b1, b2) - Y) ** 2))
    printed = python_value(str(fitted).replace("*x", "*x0"), x[:, None])
    np.testing.assert_allclose(fitted.predict(table[["x"]]), printed, rtol=1e-14)
    assert float(fitted.sympy().subs(sympy.Symbol("x"), 2)) == pytest.approx(rise(2, b1, b2))


def test_a_name_used_twice_is_one_constant_and_numbers_stay():
    fitted = gesr_jax.fit("a * x + a**2 + 0.5", x, 3 * x + 9.5, {"a": 1})
    assert fitted.constants == pytest.approx({"a": 3})
    assert gesr_jax.fit("2 * x", x, 3 * x).loss == pytest.approx(np.mean(x**2))


def test_bounds_hold_and_the_rest_adapts():
    fitted = gesr_jax.fit(RISE, x, Y, {"b1": 100, "b2": 0.1}, bounds={"b2": (None, 0.4)})
    shape = rise(x, 1, 0.4)
    assert fitted.constants == pytest.approx({"b1": shape @ Y / (shape @ shape), "b2": 0.4})
    assert fitted.converged


def test_rows_of_weight_zero_are_ignored():
    with_gap, weights = Y.copy(), np.ones(40)
    with_gap[3], weights[3] = np.nan, 0
    kept = gesr_jax.fit(RISE, np.delete(x, 3), np.delete(Y, 3))
    fitted = gesr_jax.fit(RISE, x, with_gap, weights=weights)
    assert fitted.standard_errors == pytest.approx(kept.standard_errors)


def test_any_magnitude():
    start = {"b1": 1e-98, "b2": 1e-31}
    fitted = gesr_jax.fit(RISE, x * 1e30, rise(x, 240, 0.55) * 1e-100, start)
    assert fitted.constants == pytest.approx({"b1": 2.4e-98, "b2": 5.5e-31}, rel=1e-10, abs=0)


def test_a_formula_longer_than_a_search_allows():
    text = " + ".join(f"a{k} * cos({k} * x)" for k in range(1, 16))
    y = sum(np.cos(k * x) / k for k in range(1, 16))
    fitted = gesr_jax.fit(text, x, y, {f"a{k}": 0 for k in range(1, 16)})
    assert fitted.size > 64
    assert list(fitted.constants.values()) == pytest.approx([1 / k for k in range(1, 16)])


def test_a_fit_that_has_not_converged_says_so():
    with pytest.warns(RuntimeWarning, match="not converged"):
        fitted = gesr_jax.fit(RISE, x, Y, {"b1": 500, "b2": 1e-4}, max_steps=2)
    assert not fitted.converged
    assert "not converged" in repr(fitted)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a * (x + ", {}, "position 10"),
        ("a * x + b", {"start": {"a": 1}}, "'b' is neither in start nor a column .* position 9"),
        ("a * x", {"start": {"a": 1, "z": 2}}, "start names 'z'"),
        ("a * x", {"start": {"a": np.nan}}, "finite number"),
        ("a * x", {"start": {"a": 5}, "bounds": {"a": (0, 1)}}, "outside its bounds"),
        ("a * x", {"bounds": {"a": (1, 0)}}, "lower < upper"),
        ("a * t", {}, "uses none of the columns"),
        ("log(a - x)", {"start": {"a": 1}}, "undefined on 37 of 40 rows"),
        ("a * x", {"sigma": 0}, "sigma is 0"),
        ("a * x", {"sigma": 1, "weights": np.ones(40)}, "not both"),
    ],
)
def test_mistakes_are_named(text, options, message):
    with pytest.raises(ValueError, match=message):
        gesr_jax.fit(text, x, Y, **options)


@pytest.mark.parametrize(
    ("text", "y", "start"),
    [
        ("cos(w * x)", np.cos(0.3 * x), {"w": 0}),
        ("b * exp(-k * x)", np.exp(-x), {"b": 1, "k": 1e4}),
        ("a * x / (b + x)", 2 * x + 0.05 * x**2, {"a": 1, "b": 1}),
    ],
)
def test_a_peak_a_plateau_or_a_runaway_is_not_convergence(text, y, start):
    with pytest.warns(RuntimeWarning):
        assert not gesr_jax.fit(text, x, y, start).converged


def test_a_line_far_from_the_origin_is_found_without_a_start():
    wavelength = np.linspace(6550, 6575, 120)
    y = 2 * np.exp(-((wavelength - 6562.8) ** 2) / 2)
    fitted = gesr_jax.fit("a * exp(-(x - m)**2 / (2 * s**2))", wavelength, y)
    assert np.abs(list(fitted.constants.values())) == pytest.approx([2, 6562.8, 1])
