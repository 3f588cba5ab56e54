"""What ranking by simulation adds to `discover_ode`."""

import warnings

import numpy as np
import pytest
import sympy
from scipy.integrate import solve_ivp

import gesr_jax
from gesr_jax.engine.config import DynamicsConfig

# No evolution, and the plain terms alone.
PLAIN = gesr_jax.Config(dynamics=DynamicsConfig(ruling_out=0, simulated=2)).without("term library")
PREDATION = [{"x": 0.6, "x*y": -0.3}, {"x*y": 0.25, "y": -0.8}]


def discovered(t, states, **options):
    return gesr_jax.discover_ode(t, states, max_evaluations=1, config=PLAIN, **options)


def solved(field, start, t):
    return solve_ivp(field, (t[0], t[-1]), start, "DOP853", t, rtol=1e-11, atol=1e-12).y.T


def predation(_, s):
    return 0.6 * s[0] - 0.3 * s[0] * s[1], 0.25 * s[0] * s[1] - 0.8 * s[1]


def terms(equation):
    found = sympy.expand(equation.sympy()).as_coefficients_dict()
    return {str(term): float(coefficient) for term, coefficient in found.items()}


def logistic(t, capacity, rate=0.9):
    return capacity / (1 + (capacity / 2 - 1) * np.exp(-rate * t))


def test_a_coarse_series_in_which_no_sample_is_complete(tmp_path):
    rng = np.random.default_rng(0)
    t = np.sort(rng.uniform(0, 20, 28))
    X = solved(predation, [6, 1], t) * (1 + 0.02 * rng.standard_normal((28, 2)))
    X[::2, 0] = X[1::2, 1] = np.nan
    with pytest.warns(gesr_jax.DataWarning, match="28 value"):
        system = discovered(t, X, names="x y")
    assert list(map(terms, system.equations)) == [pytest.approx(e, 0.05) for e in PREDATION]
    assert system.stop_reason == "explained" and system.candidates[0] is system

    chances = [candidate.probability for candidate in system.candidates]
    assert sum(chances) == pytest.approx(1) and chances == sorted(chances, reverse=True)
    forms = {tuple(frozenset(terms(e)) for e in other.equations) for other in system.candidates}
    assert len(forms) == len(chances) > 1
    same = (c.probability for c in system.candidates if terms(c["x"]).keys() == PREDATION[0].keys())
    assert system["x"].probability == pytest.approx(sum(same))
    system.save(tmp_path / "system.json")
    again = gesr_jax.load(tmp_path / "system.json")
    assert again == system and again.standard_errors == system.standard_errors


def test_six_samples_with_their_errors():
    t = np.array([0, 1.5, 3, 4, 6, 9.0])
    x = logistic(t, 40) + 0.1 * np.random.default_rng(0).standard_normal(6)
    system = discovered(t, {"x": x}, sigma=0.1)
    assert terms(system["x"]) == pytest.approx({"x": 0.9, "x**2": -0.9 / 40}, 0.03)
    fitted = gesr_jax.fit_ode({"x": "a*x + b*x**2"}, t, x, {"a": 1, "b": -0.02}, sigma=0.1)
    rate = system["x"].prediction_interval({"x": [10.0]}, sigma=0)
    np.testing.assert_allclose(rate, fitted["x"].prediction_interval({"x": [10.0]}, sigma=0), 1e-3)


def test_constants_that_differ_by_trajectory():
    t, rng, capacities = np.arange(8.0), np.random.default_rng(0), (25, 40, 60)
    runs = [{"x": logistic(t, k) + 0.2 * rng.standard_normal(8)} for k in capacities]
    system = discovered(t, runs, varying=True, noise="constant")
    for label, capacity in enumerate(capacities):
        found = terms(system.for_trajectory(label)["x"])
        assert found == pytest.approx({"x": 0.9, "x**2": -0.9 / capacity}, 0.05)
    assert len(system["x"].across_groups) == 1
    with pytest.warns(gesr_jax.DataWarning, match="pass varying=True"):
        shared = discovered(t, runs, noise="constant")
    assert terms(shared["x"]).keys() == {"x", "x**2"} and shared.stop_reason != "explained"


def test_a_close_stand_in_is_not_called_explained():
    t = np.linspace(0, 6, 60)
    x = solved(lambda _, x: -x / (1 + 0.02 * x) - 1e-3 * np.sin(9 * x), [3], t)
    with warnings.catch_warnings(action="ignore"):
        system = discovered(t, x, operators=["+", "-", "*"])
    np.testing.assert_allclose(system.simulate(None, t), x, atol=2e-3)
    assert system.stop_reason != "explained" and "A pattern is left" in system.warnings[-1]


def test_a_motion_too_fast_for_smoothing_is_found_by_shooting():
    t = np.arange(0, 60, 1.9)  # under five samples to a cycle
    system = discovered(t, solved(predation, [7, 1], t), names="x y")
    assert list(map(terms, system.equations)) == [pytest.approx(e, 1e-5) for e in PREDATION]


def test_a_growth_rate_that_wanders_adds_no_terms():
    """The errors of the true law then follow one another, and a closer fit counts for less."""
    rng, x = np.random.default_rng(0), [2.0]
    for rate in 0.3 * (1 + 0.1 * rng.standard_normal(23)):
        x.append(solved(lambda _, x, r=rate: r * x * (1 - x / 100), x[-1:], np.arange(2.0))[1, 0])
    with warnings.catch_warnings(action="ignore"):
        system = discovered(np.arange(24.0), {"x": x})
    assert terms(system["x"]) == pytest.approx({"x": 0.3, "x**2": -0.003}, 0.1)
