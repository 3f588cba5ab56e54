"""`gesr_jax.fit` and `gesr_jax.compare`: formulas that the user wrote."""

import json

import numpy as np
import pandas as pd
import pytest
import sympy
from oracles import python_value
from scipy import optimize, special, stats

import gesr_jax
from gesr_jax.cli import main

pytestmark = pytest.mark.filterwarnings("error")
x = np.linspace(0.5, 8, 40)
Y = 240 * (1 - np.exp(-0.55 * x)) + np.random.default_rng(0).normal(0, 1, 40)
RISE = "b1 * (1 - exp(-b2 * x))"
NOISE = np.random.default_rng(1).normal(size=40)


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
    with pytest.warns(RuntimeWarning, match="not converged.*max_steps"):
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
        ("a * x", {"fixed": {"b": 1}}, "fixed names 'b'"),
        ("a * x", {"fixed": {"a": np.inf}}, "finite number"),
        ("a * x", {"shared": ["a"]}, "Give groups too"),
        ("a * x", {"shared": ["b"], "groups": x > 4}, "shared names 'b'"),
        ("a * x", {"sigma": 1, "loss": "relative"}, "Give weights"),
        ("a * x", {"sigma": 1, "noise": "counts"}, "different errors"),
        ("a * log(-x)", {}, "best start that was found"),
    ],
)
def test_mistakes_are_named(text, options, message):
    with pytest.raises(ValueError, match=message):
        gesr_jax.fit(text, x, Y, **options)


@pytest.mark.parametrize(
    ("text", "y", "options", "advice"),
    [
        ("cos(w * x)", np.cos(0.3 * x), {"start": {"w": 0}}, "Leave out start"),
        ("b * exp(-k * x)", np.exp(-x), {"start": {"b": 1, "k": 1e4}}, "Leave out start"),
        ("a * x / (b + x)", 2 * x + 0.05 * x**2, {"start": {"a": 1, "b": 1}}, "without end"),
        ("a * x / (b + x)", 2 * x, {}, "without end"),
        ("a * exp(-k * x) + b", 2 * x + 1, {}, "without end"),
        ("a + b * x", x > 4, {"loss": "logistic", "max_steps": 100}, "without end"),
    ],
)
def test_a_peak_a_plateau_or_a_runaway_is_not_convergence(text, y, options, advice):
    with pytest.warns(RuntimeWarning) as said:
        assert not gesr_jax.fit(text, x, y, **options).converged
    assert advice in str(said[0].message)
    assert "max_steps" not in str(said[0].message)


def test_a_line_far_from_the_origin_is_found_without_a_start():
    wavelength = np.linspace(6550, 6575, 120)
    y = 2 * np.exp(-((wavelength - 6562.8) ** 2) / 2)
    fitted = gesr_jax.fit("a * exp(-(x - m)**2 / (2 * s**2))", wavelength, y)
    assert np.abs(list(fitted.constants.values())) == pytest.approx([2, 6562.8, 1])


def solved(residuals, start, scaled=True, **options):
    """SciPy's constants and standard errors."""
    found = optimize.least_squares(residuals, start, xtol=1e-14, ftol=1e-14, gtol=1e-14, **options)
    variance = 2 * found.cost / (len(found.fun) - len(start)) if scaled else 1
    return found.x, np.sqrt(variance * np.diag(np.linalg.inv(found.jac.T @ found.jac)))


def assert_agrees(fitted, constants, errors):
    assert fitted.converged
    assert list(fitted.constants.values()) == pytest.approx(constants, rel=1e-4)
    assert list(fitted.standard_errors.values()) == pytest.approx(errors, rel=2e-3)


@pytest.mark.parametrize(
    ("text", "law"),
    [
        ("a*exp(-k*x)*cos(w*x + p)", "2*exp(-0.3*x0)*cos(11*x0 - 1)"),
        ("a*exp(-(x-b)**2/c) + d*exp(-(x-e)**2/f)", "exp(-(x0-2)**2/0.2) + 2*exp(-(x0-6)**2)"),
        ("(a + b*x)/(1 + c*x + d*x**2)", "(1 + 2*x0)/(1 - 0.5*x0 + 0.07*x0**2)"),
        ("a*sqrt(k - x)", "2*sqrt(8.05 - x0)"),
    ],
)
def test_starts_from_the_data_reach_the_law(text, law):
    truth = python_value(law, x[:, None])
    fitted = gesr_jax.fit(text, x, truth + 0.01 * NOISE)
    assert fitted.converged
    assert fitted.loss <= np.mean((0.01 * NOISE) ** 2)


@pytest.mark.parametrize("start", [None, {"a": 1, "b": 0.1}])
def test_growth_over_calendar_years(start):
    year = np.arange(2012.0, 2024)
    y = 300 * np.exp(0.18 * (year - 2012)) * (1 + 0.01 * NOISE[:12])
    (_, rate), (_, error) = solved(lambda p: p[0] * np.exp(p[1] * (year - 2012)) - y, [300, 0.2])
    fitted = gesr_jax.fit("a * exp(b * x)", year, y, start)
    assert fitted.converged
    assert (fitted.constants["b"], fitted.standard_errors["b"]) == pytest.approx(
        (rate, error), 1e-4
    )


@pytest.mark.parametrize(
    ("rows", "start"), [(40, None), (40, {"a": 1, "b": 2, "k": 2}), (900, None)]
)
def test_a_threshold_goes_midway_between_the_best_rows(rows, start):
    t = np.linspace(0, 10, rows)
    y = 1 + 3 * (t > 6.33) + np.random.default_rng(0).normal(0, 0.1, rows)
    fitted = gesr_jax.fit("a + b * step(x - k)", t, y, start)
    low, high = t[t < 6.33][-1], t[t > 6.33][0]
    means = y[t <= low].mean(), y[t >= high].mean()
    assert list(fitted.constants.values()) == pytest.approx(
        [means[0], *np.diff(means), (low + high) / 2]
    )
    assert fitted.standard_errors["k"] == pytest.approx(stats.uniform(low, high - low).std())
    assert fitted.profile_intervals["k"] == pytest.approx((low, high))
    assert fitted.converged


def test_fixed_constants_stay():
    shape = rise(x, 1, 0.5)
    for start in (None, {"b1": 1}):
        fitted = gesr_jax.fit(RISE, x, Y, start, fixed={"b2": 0.5})
        assert fitted.constants == pytest.approx({"b1": shape @ Y / (shape @ shape)})


def test_groups_have_their_own_constants_but_for_the_shared(tmp_path):
    def peaks(p):
        return np.concatenate(
            [p[0] / p[1 + g] * np.exp(-(((x - p[4 + g]) / p[1 + g]) ** 2)) for g in range(3)]
        )

    truth = [2, 0.4, 0.6, 0.5, 2, 4, 6.5]
    y = peaks(truth) + np.random.default_rng(0).normal(0, 0.05, 120)
    table = pd.DataFrame({"x": np.tile(x, 3), "run": np.repeat([*"pqr"], 40)})
    fitted = gesr_jax.fit("a / s * exp(-((x - m) / s)**2)", table, y, groups="run", shared=["a"])
    constants, errors = solved(lambda p: peaks(p) - y, truth)
    assert list(fitted.constants) == ["a", "s[p]", "s[q]", "s[r]", "m[p]", "m[q]", "m[r]"]
    assert_agrees(fitted, constants, errors)
    centres = constants[4:]
    assert fitted.across_groups["m"] == pytest.approx((centres.mean(), centres.std(ddof=1)))
    assert list(fitted.group_table()["m_error"]) == pytest.approx(errors[4:], rel=2e-3)
    fitted.save(tmp_path / "fit.json")
    loaded = gesr_jax.load(tmp_path / "fit.json")
    np.testing.assert_allclose(loaded.predict(table), peaks(constants), atol=1e-5)
    member, rows = loaded.for_group("q"), table[40:80]
    np.testing.assert_allclose(member.prediction_interval(rows), fitted.prediction_interval(rows))
    assert member.profile_intervals["m"] == fitted.profile_intervals["m[q]"]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("a + b * x", {"loss": "logistic"}),
        ("sigmoid(a + b * x)", {"noise": "binomial"}),
        ("exp(a + b * x)", {"noise": "counts"}),
    ],
)
def test_generalised_linear_models_solve_the_score_equations(text, options):
    design, rng, is_count = np.column_stack([x**0, x]), np.random.default_rng(0), "exp" in text
    mean = np.exp if is_count else special.expit
    y = rng.poisson(mean(3 - 0.6 * x)) if is_count else rng.random(40) < mean(3 - 0.6 * x)
    constants = optimize.fsolve(lambda p: design.T @ (y - mean(design @ p)), [3, -0.6])
    expected = mean(design @ constants)
    information = design.T * (expected if is_count else expected * (1 - expected)) @ design
    errors = np.sqrt(np.diag(np.linalg.inv(information)))
    assert_agrees(gesr_jax.fit(text, x, y, **options), constants, errors)


def test_proportional_errors_are_chosen_and_weighed_by_the_fit():
    y = (100 * np.exp(-2 * x) + np.exp(-0.3 * x)) * (1 + 0.03 * NOISE)
    fitted = gesr_jax.fit("a * exp(-k * x) + b * exp(-m * x)", x, y, noise="auto")
    assert fitted.noise_model.kind == "proportional"
    assert sorted(fitted.constants.values()) == pytest.approx([0.3, 1, 2, 100], rel=0.1)


@pytest.mark.parametrize("sigma", [None, 0.05 + 0.1 * x])
def test_a_robust_loss_matches_scipy(sigma):
    y = rise(x, 24, 0.55) + (0.05 + 0.1 * x) * NOISE + 50 * np.isin(np.arange(40), (3, 17, 30))
    loss, scale = (gesr_jax.Huber(1.345), 1) if sigma is None else ("huber", sigma)
    constants = solved(lambda p: (rise(x, *p) - y) / scale, [24, 0.5], loss="huber", f_scale=1.345)[
        0
    ]
    fitted = gesr_jax.fit(RISE, x, y, loss=loss, sigma=sigma)
    assert fitted.converged
    assert list(fitted.constants.values()) == pytest.approx(constants, rel=1e-5)


def test_errors_on_x_give_the_orthogonal_distance_regression():
    def distances(p):  # the true x of each row is a further unknown
        return np.concatenate(
            [(p[0] * np.exp(-p[0] * p[2:] / p[1]) - y) / 0.02, (p[2:] - seen) / 0.1]
        )

    seen, y = x + 0.1 * NOISE[::-1], 3 * np.exp(-x / 2) + 0.02 * NOISE
    constants, errors = solved(distances, [3, 6, *seen], scaled=False)
    fitted = gesr_jax.fit("a * exp(-a * x / b)", seen, y, sigma=0.02, x_sigma=0.1)
    assert_agrees(fitted, constants[:2], errors[:2])


def test_a_level_of_a_categorical_column_can_be_named():
    table = {"x": x, "kind": np.where(NOISE > 0, "new", "old")}
    fitted = gesr_jax.fit("a * x + b * `kind=new`", table, 2 * x + 3 * (NOISE > 0))
    assert fitted.constants == pytest.approx({"a": 2, "b": 3})


def test_profile_intervals_end_where_the_f_test_rejects():
    def residuals(p, name, end, other):
        return rise(t, **{name: end, other: p[0]}) - y

    t, y = x[::7], rise(x[::7], 200, 0.5) + 15 * NOISE[:6]
    fitted = gesr_jax.fit(RISE, t, y)
    limit = 6 * fitted.loss * (1 + stats.f.ppf(0.95, 1, 4) / 4)
    for name, ends in fitted.profile_intervals.items():
        (other,) = {"b1", "b2"} - {name}
        assert ends[0] < fitted.constants[name] < ends[1]
        for end in ends:
            found = optimize.least_squares(
                residuals, fitted.constants[other], args=(name, end, other)
            )
            assert 2 * found.cost == pytest.approx(limit, rel=1e-3)
    assert list(fitted.profile_intervals) == ["b1", "b2"]


@pytest.mark.parametrize("bound", [np.inf, 500])
def test_a_side_that_the_data_leave_open_ends_at_the_bound(bound):
    t, y = [1, 2, 3, 5, 7, 10], [1.1, 1.8, 3.2, 4.5, 6.9, 8.8]
    fitted = gesr_jax.fit("a * x / (b + x)", t, y, bounds={"b": (0, bound)})
    assert fitted.profile_intervals["b"][1] == bound


def test_compare_prefers_the_law_to_a_worse_fit_and_to_a_needless_constant():
    texts = ["b1 * x / (b2 + x)", f"{RISE} + c * x", RISE]
    compared = gesr_jax.compare(texts, x, Y, bounds={"c": (-9, 9)})
    assert list(compared.formulas) == texts[::-1] == list(compared.table()["formula"])
    assert compared.best.constants == gesr_jax.fit(RISE, x, Y).constants
    assert compared[texts[1]].loss < compared.best.loss
    assert sum(formula.probability for formula in compared) == pytest.approx(1)
    assert str(compared).splitlines()[1].endswith(RISE)


def test_compare_takes_a_written_number_as_known():
    month = np.arange(36.0)
    y = 0.2 * month + 1.6 * np.sin(np.pi * month / 6) + np.random.default_rng(5).normal(1, 1, 36)
    texts = ["a + b*x + c*sin(2*pi*x/12)", "a + b*x + c*sin(w*x)", "a + b*x"]
    assert next(iter(gesr_jax.compare(texts, month, y).formulas)) == texts[0]
    fall = gesr_jax.compare(["a*x**2", "0.5*g*x**2"], month, 4.9 * month**2 + y)
    assert fall["0.5*g*x**2"].probability == pytest.approx(0.5, abs=0.05)


def test_an_interval_for_rare_counts_holds_the_events():
    where, rng = np.linspace(0, 1, 200), np.random.default_rng(0)
    fitted = gesr_jax.fit("exp(a + b*x)", where, rng.poisson(0.15, 200), noise="counts")
    (low,), (high,) = fitted.prediction_interval([[0.5]])
    assert (low, high) == stats.poisson.interval(0.95, 0.15)
    assert 0.1 < fitted.prediction_interval([[0.5]], sigma=0)[1] < 0.3


def test_compare_takes_steep_log_odds_for_no_pole():
    y = np.random.default_rng(0).random(40) < special.expit(1.5 * (x - 4))
    assert gesr_jax.compare(["a", "a + b * x"], x, y, loss="logistic")["a"].probability < 0.01


def test_the_command_line_takes_the_same(tmp_path, capsys):
    table = pd.DataFrame({"x": x, "run": np.arange(40) % 2, "y": Y})
    table.to_csv(tmp_path / "rise.csv", index=False)
    command = ["fit", str(tmp_path / "rise.csv"), "--target", "y", "--groups", "run", "--json"]
    command += ["--formula", "b1 * x**n", "--formula", RISE, "--shared", "b2", "--fixed", "n=0.5"]
    assert main([*command, "--loss", "huber", "--out", str(tmp_path / "best.json")]) == 0
    first, second = json.loads(capsys.readouterr().out)["candidates"]
    fitted = gesr_jax.fit(RISE, table[["x", "run"]], Y, groups="run", shared=["b2"], loss="huber")
    assert first["written"] == RISE
    assert first["constants"] == pytest.approx(fitted.constants)
    assert list(second["constants"]) == ["b1[0]", "b1[1]"]
    assert gesr_jax.load(tmp_path / "best.json").constants == first["constants"]


def test_like_terms_keep_the_signs_of_a_far_start():
    x = np.arange(0, 330, 10.0)
    y = 0.4 + 1.9 * np.exp(-0.013 * x) - 1.5 * np.exp(-0.022 * x)
    start = {"k": 50, "a": 150, "b": -100, "r": 1, "s": 2}
    fitted = gesr_jax.fit("k + a*exp(-x*r) + b*exp(-x*s)", {"x": x}, y, start)
    expected = {"k": 0.4, "a": 1.9, "b": -1.5, "r": 0.013, "s": 0.022}
    assert fitted.constants == pytest.approx(expected, 1e-6)
