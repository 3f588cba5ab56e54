"""The prior, the evidence, and the list of candidates that they rank."""

import math

import numpy as np
import pytest
from choosing import choose, problem_of
from scipy import linalg, optimize, signal, special

import gesr_jax
from gesr_jax.engine.checking import check_setup
from gesr_jax.kernels import cpu
from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import values
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.measures import probabilities
from gesr_jax.problem.options import check_options
from gesr_jax.selection.corpus import textbook_formulas
from gesr_jax.selection.correlation import discounts, independent_share
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.polish import Polisher
from gesr_jax.selection.prior import prior_cost
from gesr_jax.selection.selector import ModelSelector

RNG = np.random.default_rng(0)
X, NOISE = np.linspace(0.2, 6, 30), RNG.standard_normal(30)
SATURATING = 3.1 * X / (0.8 + X) + 0.04 * NOISE
needs_kernel = pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel")


def search(seed=0, **options):
    return gesr_jax.search(X[:, None], SATURATING, max_evaluations=20_000, seed=seed, **options)


@pytest.fixture(scope="module")
def result():
    return search()


def test_the_corpus_is_large_and_every_form_in_it_has_a_prior():
    costs = [prior_cost(tree, len(tree.columns())) for tree in textbook_formulas()]
    assert len(costs) >= 500 and 0 < min(costs) < max(costs) < 60


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ("2.1*(x0 + 0.3)", "0.7 + 1.3*x0"),
        ("2.1*exp(-0.3*x0)", "2100.1*expneg(0.0003*x0)"),
        ("2.1*x0/x1", "0.3*x1/x0"),
    ],
)
def test_spelling_units_and_the_order_of_columns_leave_the_prior_alone(one, other):
    assert prior_cost(parse(one), 2) == pytest.approx(prior_cost(parse(other), 2))


@pytest.mark.parametrize(
    ("usual", "odd"),
    [
        ("2.1*x0/(0.3 + x0)", "2.1*sin(cos(0.3*x0))"),
        ("2.1*exp(-0.8*x0)", "2.1*exp(-x0)/exp(-0.2*x0)"),
        ("2.1*x0**1.3", "2.1*x0**cos(1.3*x0)"),
    ],
)
def test_a_textbook_form_is_likelier_than_an_odd_one(usual, odd):
    assert prior_cost(parse(usual), 1) + 2 < prior_cost(parse(odd), 1)


def test_the_occam_factor_is_the_integral_over_the_constant():
    """Between two tables, the factor changes as the quadrature of the likelihood does."""
    factors, integrals = [], []
    for noise in (0.1, 0.001):
        evidence = Evidence(problem_of(X, y := 1.7 * X + noise * NOISE))
        fitted = evidence.fit(parse("1.1*x0"))
        factors.append(evidence.length(*fitted) - evidence.cost_of_errors(fitted.loss)[0])
        slopes = np.linspace(1.6, 1.8, 20_001)
        squares = np.sum((slopes[:, None] * X - y) ** 2, axis=1)
        integrals.append(special.logsumexp(-(squares - squares.min()) / (2 * squares.min() / 29)))
    assert factors[1] - factors[0] == pytest.approx(integrals[0] - integrals[1], abs=0.02)


@pytest.mark.parametrize(("correlation", "expected"), [(0, 1), (0.5, 1 / 3), (0.99, 0.25)])
def test_correlated_errors_count_as_fewer_rows(correlation, expected):
    x, order = np.linspace(0, 1, 2000), RNG.permutation(2000)
    errors = signal.lfilter([1], [1, -correlation], RNG.standard_normal(2000))
    evidence = Evidence(problem_of(x[order], (2.1 * x + 0.01 * errors)[order]))
    evidence.least_correlation = 2.5
    assert independent_share(parse("2.1*x0"), evidence) == pytest.approx(expected, abs=0.04)


@pytest.mark.parametrize(("x_unit", "y_unit"), [(1, 1), (1000, 0.001), (0.003, 70)])
def test_a_saturation_beats_its_imitations_in_any_units(x_unit, y_unit):
    x = f"(x0/{x_unit * 1.0001})"
    texts = [f"0.6*log({x}) + 1.8", f"3.2*{x}/(0.9 + {x})", f"2.7*sin(0.8*sqrt({x}))"]
    best = choose(
        [f"{y_unit * 1.0001}*({text})" for text in texts], X * x_unit, SATURATING * y_unit
    )[0]
    assert best.predict([[1e6 * x_unit]]) / y_unit == pytest.approx(3.1, rel=0.03)
    assert len(best.constants) == 2 and not best.snapped


def test_a_weak_trend_beats_the_constant_and_noise_does_not():
    assert choose(["0.3*x0 + 1.1"], X, 0.45 * X + 5 + NOISE).best.variables == ("x0",)
    assert choose(["0.3*x0 + 1.1", "1.1*sin(7.3*x0) + 5.1"], X, 5 + NOISE).best.variables == ()


def test_noise_about_zero_gives_a_constant_that_is_probable():
    y = np.random.default_rng([30, 1, 6]).standard_normal(30)
    best = choose(["0.3*x0", "0.3/x0", "0.3*x0 + 1.1", "0.3*log(x0)"], X, y).best
    assert best.variables == () and best.probability > 0.6
    assert best.predict([[1.0]]) == pytest.approx(y.mean(), rel=1e-3)


@pytest.mark.parametrize(("explained", "power"), [(-0.1, 1), (0, 1), (0.5, 1 / 1.5), (1, 0.5)])
def test_probabilities_are_tempered_by_what_the_best_explains(explained, power):
    expected = special.softmax(-power * np.array([3.0, 4.5, 9.0]))
    np.testing.assert_allclose(probabilities([3.0, 4.5, 9.0], explained), expected)


def test_correlated_errors_excuse_a_small_misfit_and_not_a_large_one():
    x = np.linspace(0, 1, 100)
    evidence, losses = (
        Evidence(problem_of(x, 2.1 * x + 0.01 * np.sin(9 * x))),
        [0.01, 0.02, 0.3, 0.9],
    )
    evidence.least_correlation = 2.5
    saved = discounts(parse("2.1*x0"), 0, np.array(losses), 50 * np.log(losses), evidence)
    assert saved == pytest.approx(0.75 * 50 * np.log([1, 2, 10, 1]))


def test_a_sigmoid_in_years_shows_its_plateau_and_midpoint():
    def logistic(year, plateau, rate, midpoint):
        return plateau * special.expit(rate * (year - midpoint))

    year = np.linspace(1950, 2020, 30)
    y = logistic(year, 300, 0.1, 1985) + 4 * NOISE
    best = choose(["2e-69/(exp(-0.0818*x0) + 6.3e-72)"], year, y).best
    expected = optimize.curve_fit(logistic, year, y, (300, 0.1, 1985))[0]
    assert best.converged
    assert np.abs([*best.constants.values()]) == pytest.approx(expected, rel=1e-3)


def test_growth_in_years_is_fitted_to_its_minimum():
    year = np.arange(1990.0, 2020)
    y = 20 * np.exp(0.12 * (year - 2000)) + 3 * NOISE
    rate = optimize.curve_fit(lambda t, a, b: a * np.exp(b * t), year - 2000, y, (20, 0.1))[0][1]
    fitted = Evidence(problem_of(year, y)).fit(parse("4e-86*exp(0.1*x0)"))
    assert fitted.tree.free_values()[1] == pytest.approx(rate, rel=1e-4)


def test_a_leader_in_a_curved_valley_reaches_the_minimum_that_scipy_finds():
    x = np.linspace(0, 1, 20)

    def curve(x, a, b, c, d, e):
        return a * (b + np.exp(-c * x)) ** d - e

    def loss(candidate):
        return np.mean((values(candidate.tree, x[None]) - y) ** 2)

    y = 0.1 * np.exp(-0.9 * x) + 0.9 * np.exp(-3.1 * x) + 1.5 * np.exp(-5.2 * x) + 2e-5 * NOISE[:20]
    start = (1.7, 0.19, 2.2, 2.2, 0.03)
    least = np.mean((curve(x, *optimize.curve_fit(curve, x, y, start, maxfev=10**5)[0]) - y) ** 2)
    polisher = Polisher(Evidence(problem_of(x, y)), check_options(), lambda: False)
    crawling = polisher.fit(parse("1.7*(0.19 + exp(-2.2*x0))**2.2 - 0.03"), steps=2)
    assert loss(crawling) > 2 * least
    assert loss(polisher.converge(crawling)) == pytest.approx(least, rel=0.01)


def test_the_logarithm_of_a_known_form_is_likelier_than_that_of_another():
    known, other = "1/x0**2 - 0.3/x1**2", "1/x0**2 - 0.3*x1**3"
    costs = [prior_cost(parse(f"2.1*log({inner}) + 1.1"), 2) for inner in (known, other)]
    assert costs[0] < prior_cost(parse(f"2.1*({known})"), 2) + 6 < costs[1]


def test_log_odds_get_the_scale_and_offset_that_scipy_finds():
    y = 1.0 * (np.random.default_rng(0).random(30) < special.expit(2.4 * X - 8))

    def deviance(line):
        return -np.sum(special.log_expit((2 * y - 1) * (line[0] * X + line[1])))

    options = check_options(max_evaluations=1)
    problem = check_setup(check_problem(X[:, None], y), options, "logistic").problem
    best = ModelSelector(problem, options).choose([parse("x0")], lambda: math.inf).best
    slope, offset = optimize.minimize(deviance, [0, 0]).x
    assert best.predict([[0.0], [1.0]]) == pytest.approx([offset, offset + slope], rel=1e-3)


def test_an_offset_snaps_to_zero_without_taking_a_rough_slope_to_one():
    best = choose(["1.1*x0 + 0.1"], X - 3, y := 1.3 * (X - 3) + 2 * (NOISE - NOISE.mean())).best
    assert best.constants == pytest.approx({"c0": (X - 3) @ y / np.sum((X - 3) ** 2)}, rel=1e-3)


def test_a_late_selection_still_weighs_its_best_against_others():
    selector = ModelSelector(problem_of(X, SATURATING), check_options(time_limit=1))
    texts = ["0.6*log(x0) + 1.8", "3.1*x0/(0.8 + x0)", "2.7 - 2.2*exp(-0.8*x0)"]
    assert len(selector.choose(list(map(parse, texts)), lambda: -5.0).candidates) >= 3


def test_a_whole_multiple_of_pi_is_recognised_on_exact_data():
    assert str(choose(["sin(62.8318*x0)"], X / 50, np.sin(0.4 * np.pi * X)).best) == "sin(20*pi*x0)"


@needs_kernel
def test_candidates_are_distinct_and_ranked_with_best_first(result):
    chances = [formula.probability for formula in result.candidates]
    assert result.candidates[0] is result.best and result.best in result.front
    assert len(set(map(str, result.candidates))) == len(chances) >= 10
    assert np.all(np.diff(chances) < 1e-3) and sum(chances) == pytest.approx(1)
    assert set(result.best.rivals) <= set(result.candidates[1:])


@needs_kernel
def test_candidates_survive_saving_and_merging(result, tmp_path):
    result.save(tmp_path / "result.json")
    loaded = gesr_jax.load(tmp_path / "result.json")
    assert [(f, f.probability) for f in loaded.candidates] == [
        (f, f.probability) for f in result.candidates
    ]
    merged = gesr_jax.merge([loaded, search(seed=1)])
    assert merged.candidates[0] is merged.best
    assert sum(formula.probability for formula in merged.candidates) == pytest.approx(1)


@needs_kernel
def test_the_uniform_prior_leaves_the_corpus_out_and_does_not_merge_with_the_other(result):
    uniform = search(prior="uniform")
    assert "textbook forms" in uniform.skipped.keys() - result.skipped.keys()
    with pytest.raises(ValueError, match="different priors"):
        gesr_jax.merge([result, uniform])
    with pytest.raises(ValueError, match="prior must be 'science' or 'uniform'"):
        search(prior="flat")


def test_a_fit_whose_constants_overflow_its_evidence_is_ruled_out(monkeypatch):
    # NumPy's raises for only some matrices that are not finite, and SciPy's for all.
    monkeypatch.setattr(np.linalg, "svd", linalg.svd)
    evidence = Evidence(problem_of(X, SATURATING))
    r_factor = np.pad([[1, -2, 0.1], [0, 2, 1], [0, 0, 1]], (0, 1))
    assert evidence.length(parse("3*x0/(0.8 + x0) + 0.1"), 0.01, r_factor) < math.inf
    assert evidence.length(parse("1e308*x0/(1e308 + x0) + 0.1"), 0.01, r_factor) == math.inf


def test_a_rise_from_zero_is_not_mistaken_for_a_difference_of_two_rates():
    """The last rows happen to lie high, by two and a half standard errors."""
    y = 5 * (1 - np.exp(-2.1 * X)) + 0.02 * NOISE + 0.004 * (X - 3)
    best = choose(["5*(exp(0.001*x0) - exp(-2.1*x0))", "5*(1 - exp(-2.1*x0))"], X, y).best
    (plateau, rate), _ = optimize.curve_fit(lambda x, a, b: a * (1 - np.exp(-b * x)), X, y, (5, 2))
    assert best.tree.free_values() == pytest.approx([plateau, rate], rel=1e-3)


def test_a_start_at_zero_is_a_smaller_coincidence_than_other_equal_coefficients():
    def cost(text):
        return prior_cost(parse(text), 1)

    assert cost("2.3*(1 - exp(-0.7*x0))") < cost("2.3 - 1.9*exp(-0.7*x0)") + 2
    peak, decay = "exp(-0.4*(x0 - 3)**2)", "exp(-0.7*x0)"
    assert cost(f"2.3*({peak} + {decay})") > cost(f"2.3*{peak} + 1.9*{decay}") + 4
    assert cost("2.3*(1 - x0)") > cost("2.3 - 1.9*x0") + 4


def test_the_one_beside_an_exponential_is_snapped_although_it_is_only_roughly_known():
    y = 30 / (X**5 * (np.exp(4.8 / X) - 1)) + 0.0008 * NOISE
    free = choose(["30/(x0**5*(exp(4.8/x0) - 0.9))"], X, y).best
    assert str(free).endswith("/x0) - 1))")


def test_a_roughly_known_phase_is_not_snapped_to_one():
    best = choose(["3*sin(2.3*x0 + 1.1)"], X, 3 * np.sin(2.3 * X + 1.05) + 0.4 * NOISE).best
    assert len(best.tree.free_values()) == 3


def test_a_known_form_on_a_baseline_needs_little_more_evidence_than_without():
    gompertz = "9.1*exp(-6.2*exp(-0.4*x0))"
    assert 0 < prior_cost(parse(f"{gompertz} + 3.1"), 1) - prior_cost(parse(gompertz), 1) < 3.5
