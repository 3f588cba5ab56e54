import dataclasses
import math

import numpy as np
import pytest
import sympy
from oracles import python_value, random_formula
from scipy import optimize

from gesr_jax.algebra.factoring import with_factored_sums
from gesr_jax.algebra.limits import with_other_tails
from gesr_jax.algebra.simplification import rewrites
from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import values
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import check_options
from gesr_jax.problem.transforms import TargetTransform, make_transform
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.poles import PoleFinder
from gesr_jax.selection.polish import Polisher
from gesr_jax.selection.pool import CandidatePool
from gesr_jax.selection.prior import form_of
from gesr_jax.selection.refit import JacobianSVD
from gesr_jax.selection.selector import ModelSelector
from gesr_jax.sources.sparse_regression import SparseRegression

RNG = np.random.default_rng(0)
X = np.column_stack([RNG.uniform(0.5, 3, 200), RNG.uniform(0.5, 3, 200), RNG.uniform(-2, 2, 200)])
NOISE = RNG.standard_normal(200)


def choose(finalists, y, X=X, sigma=None, **options):
    options = check_options(max_evaluations=1, **options)
    problem = check_problem(X, y, sigma=sigma)
    knowledge = dataclasses.replace(problem.knowledge, prior=options.prior)
    selector = ModelSelector(dataclasses.replace(problem, knowledge=knowledge), options)
    source = SparseRegression()
    more = [] if source.why_skipped(selector.problem, selector.options) else [source.last_step]
    return selector.choose([parse(text) for text in finalists], lambda: math.inf, *more)[:2]


def test_rewrites_keep_every_value():
    rng, compared = np.random.default_rng(1), 0
    functions = ["square", "cube", "sqrt", "exp", "expneg", "log", "sin", "cos", "abs", "atan"]
    for _ in range(600):
        text = random_formula(rng, 4, functions)
        expected = python_value(text, X)
        if np.all(np.abs(expected) < 1e4):
            for tree in rewrites(parse(text), X.T):
                compared += 1
                close = np.isclose(values(tree, X.T), expected, rtol=1e-6, atol=1e-6)
                assert close.mean() > 0.9, text  # near a pole, any spelling rounds differently
    assert compared > 400


@pytest.mark.parametrize(
    ("found", "law"),
    [
        ("1.0001 * (x0 * x1 / x1 + x0) + 0.002", "2*x0"),
        ("0.4 * (x0 * 1.2) * x1 + 0.01", "0.5*x0*x1"),
        ("sin(x2 + 7.85)", "cos(x2)"),
        ("0.08 * x0 / (x1 * x1)", "1/(4*pi)*x0/x1**2"),
        ("exp(1.49 * log(x0))", "x0**1.5"),
        ("sqrt(x0 * x0 * x1 * x1)", "x0*x1"),
        ("sqrt(x2**2)", "abs(x2)"),
        ("sqrt((x0 - 4)**2)", "4 - x0"),
        ("(x0 + 1.01)**2 - x0**2", "2*x0 + 1"),
        ("exp(x0) * exp(-x1 + 0.1)", "exp(x0 - x1)"),
        ("0.7**x0", "exp(-0.37*x0)"),
        ("exp(0.7 * x0)", "2**x0"),
        ("x0 * x1 + x0 * x2", "x0*(x1 + x2)"),
        ("x1**2 + 1.1e-7 * x0", "x1**2 + 1e-07*x0"),
        ("9.8 * x0 * (sin(x1)**2 + cos(x1)**2)", "9.80665*x0"),
        ("sin(3 * x0) + sin(2 * x0)", "sin(2*x0) + sin(3*x0)"),
    ],
)
def test_a_clumsy_exact_fit_becomes_the_law(found, law):
    best, front = choose([found], python_value(law, X))
    assert str(best) == law
    assert front[-1] is best


@pytest.mark.parametrize("noise", [0, 0.003])
@pytest.mark.parametrize(
    ("outer", "factors"),
    [
        ("{}", "(1 + 0.37*x0)*(1 + 2.1*x1)"),
        ("{}", "(x0 - 1.7*x1 + 0.4)**2"),
        ("{}", "(x0 + 0.63*x2)**3"),
        ("{}", "(1 + 0.37*x0)**2*(x1 - 0.83*sin(x2))"),
        ("x2/({})", "(1 + 0.37*x0 + 2.1*x1)**2"),
    ],
)
def test_a_sum_that_is_a_product_is_reported_in_factors(outer, factors, noise):
    law, expanded = outer.format(factors), outer.format(sympy.expand(factors))
    y = python_value(law, X)
    best, _ = choose([expanded], y + noise * y.std() * NOISE)
    assert form_of(best.tree, True) == form_of(parse(law), True)
    np.testing.assert_allclose(best.predict(X), y, atol=max(noise, 1e-12) * y.std())


def test_a_sum_that_is_only_near_a_product_keeps_its_terms():
    near = "0.777*x0*x1 + 0.38*x0 + 2.1*x1 + 1"
    assert with_factored_sums(parse(near)).size < parse(near).size
    best, _ = choose([near], y := python_value(near, X))
    np.testing.assert_allclose(best.predict(X), y, rtol=1e-11)


@pytest.mark.parametrize(
    ("found", "law"),
    [
        ("100000*x0*x2*(x1**0.00001 - 1)", "x0*x2*log(x1)"),
        # The large constant makes up for the power's second order.
        ("sin(x2 - 0.5*x0*(x1**0.01 - 1)*(log(x1) - 200))", "sin(x0*log(x1) + x2)"),
    ],
)
def test_a_nearly_exact_formula_becomes_the_law_that_is_its_limit(found, law):
    selector = ModelSelector(check_problem(X, python_value(law, X)), check_options())
    _, verdict = CandidatePool(selector, lambda: math.inf).judge(parse(found))
    assert verdict.exact
    assert form_of(verdict.tree, True) == form_of(parse(law), True)


def test_a_bracket_is_scaled_so_that_its_round_ratios_show():
    y = python_value("x2/(x0 + 2*x1 + 2.4033)", X)
    best, _ = choose(["0.41609*x2/(0.41609*x0 + 0.83219*x1 + 1.0)"], y)
    assert str(best) == "x2/(x0 + 2*x1 + 2.4033)"


def test_terms_that_fit_noise_are_dropped_and_real_ones_kept():
    y = 2 * X[:, 0] * X[:, 1] + 0.3 * X[:, 2] + 0.05 * NOISE
    best, _ = choose(
        ["1.9 * x0**1.1 * x1 + 0.2 * x2 + 0.01 * sin(7 * x1) + 0.02", "2 * x0 * x1"], y
    )
    assert best.size == 9
    assert sorted(best.constants.values()) == [pytest.approx(0.3, abs=0.01), 2]


def test_a_constant_that_the_data_can_tell_from_2_is_not_snapped():
    best, _ = choose(["2 * x0"], 2.01 * X[:, 0] + 0.02 * NOISE)
    assert best.constants["c0"] == pytest.approx(2.01, abs=0.003)
    assert best.snapped == {}


def test_all_rows_can_undo_a_snap_that_a_sample_allows():
    rng = np.random.default_rng(2)
    X = rng.uniform(0.5, 3, (100_000, 1))
    y = 2.001 * X[:, 0] + 0.05 * rng.standard_normal(len(X))
    slope = np.sum(X[:, 0] * y) / np.sum(X**2)
    assert choose(["2 * x0"], y, X)[0].constants["c0"] == pytest.approx(slope, rel=1e-6)


def test_snapping_and_polishing_can_be_switched_off():
    y = 2 * X[:, 0] + 0.01 * NOISE
    assert str(choose(["2.1 * x0"], y)[0]) == "2*x0"
    assert 0 < abs(choose(["2.1 * x0"], y, snap=False)[0].constants["c0"] - 2) < 0.002
    assert str(choose(["2.1 * (x0 * 1)"], y, polish=False)[0]) == "2.1*(x0*1)"


def test_a_finalist_that_is_undefined_on_a_row_is_not_reported():
    best, front = choose(["log(x2)", "x2"], X[:, 2] + NOISE)
    assert [str(formula) for formula in front[1:] if "log" in str(formula)] == []
    assert best.variables == ("x2",) and best.size <= 3


@pytest.mark.parametrize("rows", [50, 20_000])
def test_refit_matches_scipy(rows):
    rng = np.random.default_rng(rows)
    x = rng.uniform(0, 4, rows)
    y = 3 * np.exp(-0.8 * x) + 0.5 + 0.05 * rng.standard_normal(rows)
    fitted = Evidence(check_problem(x[:, None], y)).fit(parse("1 * exp(-2 * x0) + 0"))
    expected, _ = optimize.curve_fit(lambda x, a, k, b: a * np.exp(k * x) + b, x, y, [3, -1, 0])
    np.testing.assert_allclose(fitted.tree.free_values(), expected, rtol=1e-4)


def test_relative_errors_do_not_bias_the_fit():
    x = np.logspace(0, 4, 3000)
    y = 3.07 * x * (1 + 0.1 * np.random.default_rng(0).standard_normal(3000))
    best, _ = choose(["3 * x0"], y, x[:, None])
    assert best.constants["c0"] == pytest.approx(np.mean(y / x), abs=0.005)


@pytest.mark.parametrize(
    ("found", "shape"),
    [
        ("2 * exp(-1.3 * (x0 - 6562.8 - 0.001)**2 + 0.001)", "2*exp(-1.3*x2**2)"),
        ("1 / (1.01 + 4 * (x0 - 6562.8)**2)", "1/(1 + 4*x2**2)"),
    ],
)
def test_a_peak_far_from_the_origin_keeps_its_centre(found, shape):
    best, _ = choose([found], python_value(shape, X) + 0.005 * NOISE, 6562.8 + X[:, 2:])
    assert best.size <= 10
    assert best.undetermined == ()
    assert pytest.approx(6562.8, abs=0.01) in best.constants.values()


def test_a_term_well_inside_the_given_errors_is_left_out():
    y, finalists = 5.3 * X[:, 0] + 0.05 * X[:, 2] + 0.01 * NOISE, ["5 * x0 + 0.1 * x2", "5 * x0"]
    assert (choose(finalists, y)[0].size, choose(finalists, y, sigma=2)[0].size) == (7, 3)


def test_counts_with_many_zeros_are_not_judged_by_relative_error():
    y = np.where(X[:, 2] > 0.8, np.round(np.exp(3 * X[:, 0] + NOISE)), 0)
    best, front = choose(["1e-9 * x0", "exp(2 * x0) * relu(x2)"], y)
    assert best.r2 >= 0
    assert front[0].constants["c0"] == pytest.approx(y.mean(), rel=1e-3)


def test_a_pole_on_one_wild_row_is_not_chosen():
    x = np.linspace(1, 4, 30)
    y = 2.37 * x + 0.002 * NOISE[:30] + 0.2 * (np.arange(30) == 10)
    best, front = choose(["2 * x0", f"2.37 * x0 + 2e-5 / (x0 - {x[10] - 1e-4})"], y, x[:, None])
    assert best.size == 3 and 9 in [formula.size for formula in front]


def test_terms_of_different_finalists_are_summed():
    y = 1.37 * np.exp(X[:, 0]) - 2.21 * np.sin(1.93 * X[:, 2]) * X[:, 1]
    best, _ = choose(["1.4 * exp(x0) + 0.1", "9.5 - 2 * x1 * sin(1.9 * x2)"], y)
    np.testing.assert_allclose(best.predict(X), y, atol=1e-11)
    assert best.size <= 13


def test_a_faint_power_becomes_its_logarithm():
    y = 2.37 * np.log(X[:, 0] + X[:, 1]) + 0.71 + 0.01 * NOISE
    best, _ = choose(["2370 * (x0 + x1) ** 0.001 - 2369.29"], y)
    assert "log(x0 + x1)" in str(best) and best.size == 8


def test_so_does_one_with_a_column_in_its_exponent():
    y = 2.37 * np.log(X[:, 0] + X[:, 1]) / X[:, 0] + 0.001 * NOISE
    best, _ = choose(["23700 * (x0 + x1) ** (0.0001 / x0) - 23700"], y)
    assert "log(x0 + x1)/x0" in str(best) and best.size == 8


@pytest.mark.parametrize(
    ("text", "has_pole"),
    [
        ("x0 + 1e-3 / (x1 - 1.7)", True),
        ("x0 + 1e-6 / (x1 - 1.7) ** 2", True),
        ("x0 + 1e-3 * tan(x1)", True),
        ("x0 + sqrt(3.01 - x1)", True),
        ("x0 + 1 / x1", False),
        ("x0 + sin(x2) / x2", False),
    ],
)
def test_poles_between_or_just_beyond_the_rows_are_seen(text, has_pole):
    assert PoleFinder(check_problem(X, X[:, 0])).has_pole(parse(text)) == has_pole


def test_a_pole_must_earn_more_than_its_nodes():
    pole = 0.004 / (X[:, 1] - 1.7)
    scatter = 1.8 * pole.std() * NOISE
    best, _ = choose(["1.3 * x0", "1.3 * x0 + 0.004 / (x1 - 1.7)"], 1.3 * X[:, 0] + pole + scatter)
    assert best.variables == ("x0",)
    best, _ = choose(
        ["1.3 * x0", "1.3 * x0 + 0.4 / (x1 - 1.7)"], 1.3 * X[:, 0] + 100 * pole + scatter
    )
    assert best.variables == ("x0", "x1")


def test_a_wave_that_threads_the_noise_pays_for_its_frequency():
    evidence = Evidence(check_problem(X, X[:, 0] + NOISE))
    fits = (evidence.fit(parse(f"x0 + sin({k} * x1)"), steps=0) for k in (1.1, 1100.1, 11001.1))
    slow, fast, faster = (evidence.length(*fit) - evidence.length(*fit[:2]) for fit in fits)
    assert slow == 0 < fast and faster - fast == pytest.approx(math.log(10), abs=0.2)


@pytest.mark.parametrize(
    ("frequency", "height", "is_chosen"), [(907.3, 2.4, False), (907.3, 6, True), (9.3, 2.4, True)]
)
def test_a_wave_that_the_rows_cannot_follow_needs_more_evidence(frequency, height, is_chosen):
    x = X[:60, 0]
    y = 7.3 * x + height * np.sin(frequency * x) + NOISE[:60]
    best, _ = choose(["7.3 * x0", f"7.3 * x0 + {height} * sin({frequency} * x0)"], y, x[:, None])
    assert ("sin" in str(best)) == is_chosen


@pytest.mark.parametrize(("rows", "frequency"), [(200, 1.0), (200, 1.0371), (60, 1.0)])
def test_a_clear_wave_is_kept_however_seldom_it_is_seen(rows, frequency):
    x = 4.0 * np.arange(rows)
    y = 2 * np.sin(frequency * x) + 0.05 * x + 0.9 * NOISE[:rows]
    best, _ = choose(["0.05 * x0", f"2 * sin({frequency} * x0) + 0.05 * x0"], y, x[:, None])
    assert "sin" in str(best)


def test_the_exponential_of_the_target_is_carried_back():
    y = 3 + np.log(X[:, 0] + X[:, 1] ** 2)
    view = make_transform(problem := check_problem(X, y), target_transform=TargetTransform.EXP)
    scale = math.exp(3 - np.median(y))
    np.testing.assert_allclose(view.arrays(problem).target, scale * (X[:, 0] + X[:, 1] ** 2), 1e-6)
    np.testing.assert_allclose(values(view.to_user(parse("x0 + x1**2"), scale, 0), X.T), y)


def test_a_formula_must_have_a_value_where_three_columns_part_company():
    table = np.column_stack([X[:, 0], X[:, 0] + 0.01 * X[:, 1], X[:, 2]])
    finder = PoleFinder(check_problem(table, X[:, 0]))
    assert finder.has_pole(parse("sqrt(x1 - x0 + 2)*x2"))
    assert not finder.has_pole(parse("sqrt(x1 - x0 + 3)*x2"))


def test_a_law_of_two_columns_need_only_hold_in_the_region_that_the_rows_outline():
    table = np.array([(low, high) for high in range(2, 9) for low in range(1, high)], float)
    finder = PoleFinder(check_problem(table, np.log(table[:, 1] - table[:, 0])))
    assert not finder.has_pole(parse("log(x1 - x0)"))
    assert finder.has_pole(parse("1/(x1 - x0 - 1.5)"))


def test_a_small_formula_loses_its_needless_offset_even_out_of_time():
    selector = ModelSelector(check_problem(X, 4.73 * X[:, 0] + NOISE), check_options(time_limit=1))
    fitted = [
        selector.strict.fit(parse(text)).tree for text in ("4 * x0 + 1", "4 * x0 + 0.1 * x2 + 1")
    ]
    noise = int(np.argmax(np.abs(NOISE @ np.sin(np.outer(X[:, 1], np.arange(9000))))))
    wave = selector.strict.fit(parse(f"4.7 * x0 + 0.3 * sin({noise} * x1)")).tree
    best = selector.choose([wave, *fitted], lambda: 0.0).best
    assert (best.size, best.variables) == (3, ("x0",))


@pytest.mark.parametrize("text", ["3*exp(2*x0)", "exp(-x0)/7", "5 - 2*x0", "4*x0 - 3", "x0 + 2"])
def test_other_tails_agree_to_first_order(text):
    near_zero, tree = np.array([[-1e-4, 0, 1e-4]]), parse(text)
    others = [values(other, near_zero) for other in with_other_tails(tree)]
    np.testing.assert_allclose(others, [values(tree, near_zero)] * max(len(others), 1), 1e-7)


@pytest.mark.parametrize(
    ("law", "found"),
    [
        ("2.3/(0.7*(x0 - 3.1)**2 + 1.3)**2", "1.3*exp(-0.8*(x0 - 3.1)**2)"),
        ("4.2*exp(-0.031*x0*x1)", "4.1 - 0.1*x0*x1"),
        (
            "3.7*log(1.3/x0**2 - 0.41/(x1 + 4.3)**2)",
            "3.7*log(1.3/x0**2.02 - 0.41/(x1 + 4.3)**2.03)",
        ),
    ],
)
def test_pruning_reaches_a_neighbouring_law(law, found):
    rng = np.random.default_rng(0)
    X = rng.uniform(1, 5, (60, 2))
    y = values(parse(law), X.T)
    problem = check_problem(X, y + 0.003 * y.std() * rng.standard_normal(60))
    polisher = Polisher(Evidence(problem), check_options(), lambda: False)
    best = polisher.prune(polisher.fit(parse(found)))
    assert form_of(best.tree, True) == form_of(parse(law), True)


@pytest.mark.filterwarnings("error")
def test_a_constant_that_hardly_matters_overflows_its_step_quietly():
    r_factor = np.array([[1e-160, 1e150], [0, 1]])
    step, promised = JacobianSVD.of(r_factor).step()
    assert step.tolist() == [-np.inf] and promised == pytest.approx(1e300, rel=1e-3)
