"""The search from end to end. Budgets are in evaluations, so no outcome depends on speed."""

import pickle
import signal
from concurrent.futures import ThreadPoolExecutor

import jax
import joblib
import numpy as np
import pandas as pd
import pytest
import sympy
from oracles import python_value

import gesr_jax
from gesr_jax.engine import clock
from gesr_jax.evolution.islands import Evolution
from gesr_jax.kernels import cpu

pytestmark = [
    pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the C++ kernel"),
    pytest.mark.filterwarnings("error"),
]
RNG = np.random.default_rng(0)
X = RNG.uniform(-3, 3, (100, 3))
POSITIVE = RNG.uniform(1, 4, (100, 3))
LAW = 2.5 * X[:, 0] * np.sin(X[:, 1]) + 1
NOISY = LAW + 0.1 * RNG.standard_normal(100)


def search(X, y, **options):
    return gesr_jax.search(X, y, **{"max_evaluations": 2_000_000, "guidance": "none"} | options)


def same(formula, law):
    return gesr_jax.metrics.symbolic_recovery(formula, law, strict=True, rtol=1e-9)


def test_an_exact_law_ends_the_search(capfd):
    result = search(X, LAW, progress=False)
    assert str(result.best) == "2.5*x0*sin(x1) + 1"
    assert result.stop_reason == "exact" and result.backend in ("cpu", "cuda")
    assert result.evaluations < 500_000
    assert capfd.readouterr() == ("", "")


@pytest.mark.parametrize("fitter", [name for name in gesr_jax.fitters.BY_NAME if name != "none"])
def test_each_fitter_recovers_a_decay(fitter):
    t = np.linspace(0, 10, 30)[:, None]
    result = search(t, 4.2 * np.exp(-0.37 * t[:, 0]) + 1.5, fitter=fitter, max_evaluations=30_000)
    assert str(result.best) == "4.2*exp(-0.37*x0) + 1.5"


def test_noise_adds_no_terms_and_every_form_of_a_formula_agrees():
    result = pickle.loads(pickle.dumps(search(X, NOISY, max_evaluations=300_000)))
    assert gesr_jax.metrics.tree_edit_distance(result.best, "2.4*x0*sin(x1) + 1.1") == 0
    assert (result.evaluations, result.stop_reason) == (300_000, "max_evaluations")
    assert result.best in result.front
    assert np.all(np.diff([f.size for f in result.front]) > 0)
    assert np.all(np.diff([f.loss for f in result.front]) < 0)
    for formula in result.front:
        predicted = formula.predict(X)
        from_sympy = sympy.lambdify(sympy.symbols("x:3"), formula.sympy())(*X.T)
        # Large terms may cancel in a formula far along the front, which magnifies their rounding.
        np.testing.assert_allclose(python_value(str(formula), X), predicted, 1e-12, 1e-9)
        np.testing.assert_allclose(np.broadcast_to(from_sympy, 100), predicted, rtol=1e-8)
        assert formula.loss == pytest.approx(np.mean((predicted - NOISY) ** 2))
        assert formula.r2 == pytest.approx(1 - formula.loss / NOISY.var(), abs=1e-12)
        assert formula.standard_errors.keys() == formula.constants.keys()


def test_pure_noise_gives_a_constant():
    assert search(X, NOISY - LAW + 5, max_evaluations=200_000).best.size == 1


@pytest.mark.parametrize(
    ("table", "law"),
    [
        (POSITIVE * [1e14, 1e-60, 1], "3e-19*x0/x1"),
        (POSITIVE * [1e100, 1, 1], "x0*sin(x1)"),
        (10 ** (4 * POSITIVE), "x0**2/x1 + x2"),
        (POSITIVE + np.array([1e9, 0, 0]), "3*(x0 - 1000000000) + x1"),
        (X, "1e-7*x0 + x1**2"),
        (X, "1e8 + x0*x1"),
        (np.round(POSITIVE * 5).astype(int), "x0*x1 - x2"),
        (POSITIVE, "sqrt(x0**2 + 2*x1**2)"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_laws_come_back_in_the_users_units(table, law):
    result = search(table, python_value(law, table))
    assert same(result.best, law), result.best
    assert result.stop_reason == "exact"


def test_a_target_that_is_small_by_cancellation_is_still_exact():
    a = POSITIVE[:, 0]
    b = a * (1 + 10 ** (2 - 2 * POSITIVE[:, 1]))
    y = np.array([float(f"{value:.15g}") for value in a * b - a * a])
    result = search(np.column_stack([a, b]), y)
    assert same(result.best, "x0*x1 - x0**2"), result.best
    assert result.stop_reason == "exact"


def test_a_small_term_is_printed_with_its_digits():
    assert str(search(X, 1.25e-7 * X[:, 0] + X[:, 1] ** 2).best) == "x1**2 + 1.25e-07*x0"


def test_float32_data_is_exact_to_its_own_precision():
    result = search(X.astype(np.float32), LAW.astype(np.float32))
    assert (str(result.best), result.stop_reason) == ("2.5*x0*sin(x1) + 1", "exact")


def test_a_large_wide_table():
    table = np.random.default_rng(1).uniform(1, 2, (30_000, 256))
    assert str(search(table, table[:, 255] / table[:, 17]).best) == "x255/x17"


def test_a_large_noisy_table_is_searched_on_more_rows_and_scored_on_all():
    rng = np.random.default_rng(1)
    table = rng.uniform(-3, 3, (5000, 2))
    y = 2 * table[:, 0] + 0.2 * table[:, 1] ** 2 + rng.standard_normal(5000)
    best = search(table, y, max_evaluations=500_000).best
    assert best.loss == pytest.approx(np.mean((best.predict(table) - y) ** 2))
    assert np.mean((best.predict(table) - python_value("2*x0 + 0.2*x1**2", table)) ** 2) < 0.005


def test_integer_and_boolean_columns():
    frame = pd.DataFrame({"n": RNG.integers(1, 10**6, 100), "on": X[:, 0] > 0})
    assert str(search(frame, frame["n"] * frame["on"] + 2).best) == "n*on + 2"


@pytest.mark.parametrize(("law", "operators"), [("x0**3", "+^"), ("x0**3", "^"), ("x1**5", "+-^")])
def test_a_whole_power_of_a_signed_column_with_no_other_power(law, operators):
    result = search(X, python_value(law, X), operators=list(operators), max_evaluations=50_000)
    assert str(result.best) == law


def test_three_useful_columns_among_a_hundred():
    table = np.random.default_rng(2).uniform(1, 3, (200, 100))
    y = table[:, 7] * table[:, 42] + np.sin(2 * table[:, 93])
    assert str(search(table, y).best) == "x7*x42 + sin(2*x93)"


def test_searches_at_once_give_what_they_give_in_turn():
    def run(seed):
        return gesr_jax.search(X, NOISY, max_evaluations=9000, seed=seed, max_size=50).front

    with ThreadPoolExecutor(2) as pool:  # first, so that the threads also compile at once
        in_threads = list(pool.map(run, (1, 2)))
    in_workers = joblib.Parallel(2)(joblib.delayed(run)(seed) for seed in (1, 2))
    assert in_threads == in_workers == [run(1), run(2)]


@pytest.mark.parametrize("labels", [[0, 1, 2], [2, 0, 1], [10, 2.5, ("a", 1)]])
def test_labels_that_are_not_strings_are_matched_too(labels):
    frame = pd.DataFrame(POSITIVE, columns=labels)
    result = search(frame, y := POSITIVE[:, 0] / POSITIVE[:, 2])
    for order in ([1, 2, 0], [2, 0]):
        np.testing.assert_allclose(result.predict(frame.iloc[:, order]), y)
    with pytest.raises(ValueError, match="needs one column named"):
        result.predict(frame.iloc[:, :2])


def test_the_law_is_found_under_names_that_mean_something_elsewhere():
    names = ["E", "I", "lambda", "gamma", "sin", "flow rate (m³/s)", "a_1 & b%"]
    frame = pd.DataFrame(np.random.default_rng(3).uniform(1, 2, (100, 7)), columns=names)
    best = search(frame, frame["E"] * np.sin(frame["sin"]) / frame["a_1 & b%"]).best
    assert str(best) == "E*sin(sin)/`a_1 & b%`"


@pytest.mark.filterwarnings("ignore:With only 5 different rows")
def test_repeating_rows_does_not_make_an_interpolation_a_law():
    x, y = np.repeat([1.0, 2, 3, 4, 5], 4), np.repeat([2.1, 3.9, 6.2, 7.8, 10.1], 4)
    with pytest.warns(gesr_jax.DataWarning, match="only 5 different rows"):
        result = search(x[:, None], y, max_evaluations=150_000)
    assert (result.best.size, result.stop_reason) == (3, "max_evaluations")
    assert result.best.constants == pytest.approx({"c0": x @ y / (x @ x)}, rel=1e-4)


def test_many_imprecise_rows_do_not_hide_a_few_precise_ones():
    rng = np.random.default_rng(0)
    table, sigma = rng.uniform(1, 5, (20_000, 2)), np.where(np.arange(20_000) < 30, 0.01, 10.0)
    y = table[:, 0] * table[:, 1] + sigma * rng.standard_normal(20_000)
    best = search(table, y, sigma=sigma, max_evaluations=150_000).best
    assert str(best) == "x0*x1"
    assert best.reduced_chi_square == pytest.approx(1, abs=0.05)


def test_names_follow_a_data_frame():
    frame = pd.DataFrame(POSITIVE, columns=["E", "flow rate", "lambda"])
    result = search(frame, frame["E"] / frame["flow rate"])
    assert str(result.best) == "E/`flow rate`"
    assert result.best.sympy() == sympy.Symbol("E") / sympy.Symbol("flow rate")
    np.testing.assert_array_equal(
        result.predict(frame[["flow rate", "E"]]), result.predict(POSITIVE)
    )
    with pytest.raises(ValueError, match="column named 'E'"):
        result.predict(frame[["flow rate", "lambda"]])


def test_rows_of_weight_zero_may_hold_anything():
    y, weights = LAW.copy(), np.ones(100)
    y[::9], weights[::9] = np.nan, 0
    assert str(search(X, y, weights=weights).best) == "2.5*x0*sin(x1) + 1"


def test_the_front_keeps_to_the_operators_and_the_size():
    front = search(X, LAW, operators=["+", "*", "tanh"], max_size=9, max_evaluations=150_000).front
    assert 5 < max(formula.size for formula in front) <= 9
    assert {type(f) for formula in front for f in formula.sympy().atoms(sympy.Function)} <= {
        sympy.tanh
    }


def test_the_seed_decides_the_result_whatever_jax_is_set_to():
    first = search(X, NOISY, max_evaluations=5000, seed=3)
    with jax.enable_x64(True):
        assert search(X, NOISY, max_evaluations=5000, seed=3).front == first.front
    assert search(X, NOISY, max_evaluations=5000, seed=4).front != first.front
    assert search(X, NOISY, max_evaluations=1).evaluations == 1


def after_each_epoch(monkeypatch, action):
    advance = Evolution.advance

    def patched(self, *given):
        news = advance(self, *given)
        action(self)
        return news

    monkeypatch.setattr(Evolution, "advance", patched)


def test_ctrl_c_returns_the_best_so_far(monkeypatch):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
    after_each_epoch(
        monkeypatch, lambda e: e.generations < 16 or signal.raise_signal(signal.SIGINT)
    )
    result = search(X, NOISY)
    assert result.stop_reason == "interrupted"
    assert result.best.r2 > 0.99
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_the_time_limit_ends_the_search_with_time_to_polish(monkeypatch):
    now = [0.0]
    monkeypatch.setattr(clock, "perf_counter", lambda: now[0])
    after_each_epoch(monkeypatch, lambda _: now.__setitem__(0, now[0] + 1))
    result = gesr_jax.search(X, NOISY)
    assert (result.stop_reason, result.seconds) == ("time_limit", 7)
