"""The choice of a noise model, and what it does to the fit and its error bars."""

import dataclasses
import math

import numpy as np
import pytest
from scipy import optimize, signal, special

import gesr_jax
from gesr_jax.engine.checking import check_setup
from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import values
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import check_options
from gesr_jax.selection.selector import ModelSelector

X = np.linspace(1, 10, 120)
MEAN, GROWTH = 2 * np.exp(0.3 * X), ["2.1*exp(0.29*x0)", "3.9*x0 - 7.1"]
CHANCE = special.expit(0.9 * X - 4.6)


def choose(texts, y, x=X, noise="auto", loss="squared", template=None, units=None, **rows):
    options = check_options(max_evaluations=1, noise=noise)
    setup = check_setup(
        check_problem(x[:, None], y, **rows), options, loss, units, template=template
    )
    selector = ModelSelector(setup.problem, setup.options)
    finalists = selector.finalists([parse(t) if isinstance(t, str) else t for t in texts], forever)
    return selector.choose(finalists, forever)


def forever():
    return math.inf


DRAWS = {
    "constant": lambda rng: MEAN + rng.normal(0, 1, len(X)),
    "proportional": lambda rng: MEAN * rng.normal(1, 0.08, len(X)),
    "counts": lambda rng: rng.poisson(MEAN),
    "heavy-tailed": lambda rng: MEAN + 0.3 * rng.standard_t(1.3, len(X)),
}


@pytest.mark.parametrize("kind", DRAWS)
def test_the_kind_of_noise_that_was_drawn_is_chosen(kind):
    y = DRAWS[kind](np.random.default_rng(2))
    best = choose(GROWTH, y).best
    assert (best.noise_model.kind, best.noise_model.along) == (kind, None)
    assert best.predict(X) == pytest.approx(MEAN, rel=0.15)
    assert best.loss == pytest.approx(np.mean((best.predict(X) - y) ** 2))


def test_normal_noise_keeps_to_least_squares():
    y = DRAWS["heavy-tailed"](np.random.default_rng(1))
    best = choose(["3.9*x0 - 7.1"], y - MEAN + 4 * X - 7, noise="normal").best
    assert best.predict(X) == pytest.approx(
        np.polyval(np.polyfit(X, y - MEAN + 4 * X - 7, 1), X), abs=0.01
    )


def test_counts_have_the_constants_and_errors_of_poisson_regression():
    y = DRAWS["counts"](np.random.default_rng(1))
    best = choose(GROWTH[:1], y).best
    terms = np.column_stack([np.ones(len(X)), X])
    point = optimize.root(lambda p: terms.T @ (y - np.exp(terms @ p)), [0.7, 0.3]).x
    covariance = np.linalg.inv(terms.T * np.exp(terms @ point) @ terms)
    assert best.constants["c1"] == pytest.approx(point[1], rel=1e-3)
    assert best.standard_errors["c1"] == pytest.approx(covariance[1, 1] ** 0.5, rel=0.01)
    assert best.prediction_interval([1.0])[0] == 0


def test_whole_numbers_are_not_counts_for_being_whole():
    y = np.round(300 + 40 * X + np.random.default_rng(1).normal(0, 90, len(X)))
    assert choose(["41*x0 + 290.5"], y).best.noise_model.kind == "constant"


def test_yes_or_no_outcomes_give_a_probability():
    y = np.random.default_rng(1).binomial(1, CHANCE)
    best = choose(["0.13*x0 - 0.15"], y).best
    assert best.noise_model.kind == "binomial"
    assert best.predict(X) == pytest.approx(CHANCE, abs=0.15)


def test_shares_with_their_trials_have_the_errors_of_logistic_regression():
    trials = np.random.default_rng(1).integers(20, 60, len(X))
    y = np.random.default_rng(2).binomial(trials, CHANCE) / trials
    fitted = gesr_jax.fit("a + b*x", X, y, loss="logistic", weights=trials)
    terms, chance = np.column_stack([np.ones(len(X)), X]), special.expit(fitted.predict(X))
    covariance = np.linalg.inv(terms.T * (trials * chance * (1 - chance)) @ terms)
    assert list(fitted.standard_errors.values()) == pytest.approx(np.diag(covariance) ** 0.5, 1e-3)


def test_correlated_errors_widen_the_error_bars_as_they_do_the_scatter_of_the_slope():
    errors = signal.lfilter([1], [1, -0.7], np.random.default_rng(1).normal(size=(2000, len(X))))
    scatter = np.polyfit(X, errors.T, 1)[0].std()
    best = choose(["2.3*x0 + 9.1"], 2.3 * X + 9 + errors[0]).best
    assert best.noise_model.along == "x0" and "correlated along x0" in str(best.noise_model)
    fits = (gesr_jax.fit("a*x + b", X, row, noise="correlated") for row in errors[:12])
    assert np.mean([f.standard_errors["a"] for f in fits]) == pytest.approx(scatter, rel=0.2)


def test_errors_on_the_column_give_demings_regression():
    rng = np.random.default_rng(1)
    x, y = X + rng.normal(0, 0.8, len(X)), 2.3 * X + 9 + rng.normal(0, 0.8, len(X))
    direction = np.linalg.svd(np.column_stack([x - x.mean(), y - y.mean()]))[2][0]
    best = choose(["2.1*x0 + 10.1"], y, x, sigma=0.8, x_sigma=0.8).best
    assert best.constants["c0"] == pytest.approx(direction[1] / direction[0], rel=1e-3)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"noise": "poisson"}, "noise must be one of"),
        ({"noise": "binomial"}, "outcomes of 0 and 1"),
        ({"noise": "counts", "sigma": 1}, "describe different errors"),
        ({"noise": "counts", "loss": "huber"}, "describe different errors"),
        ({"x_sigma": 1, "loss": "huber"}, "for the squared loss"),
    ],
)
def test_a_noise_model_that_cannot_hold_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        gesr_jax.search(X[:, None], MEAN, **options)


def test_a_constant_differs_by_group_only_where_the_groups_do():
    rng, groups = np.random.default_rng(1), np.arange(len(X)) % 12
    y = rng.normal(10, 1, 12)[groups] * np.exp(-0.23 * X) + rng.normal(0, 0.2, len(X))
    best = choose(["9.9*exp(-0.2*x0)"], y, groups=groups).best
    assert sorted({name.partition("[")[0] for name in best.constants if "[" in name}) == ["c0"]
    assert len(best.constants) == 13


def test_a_coefficient_of_1_keeps_its_error_bar():
    y = X + np.random.default_rng(0).normal(0, 0.002, len(X))
    best = choose(["x0"], y).best
    slope = X @ y / (X @ X)
    assert (str(best), best.snapped) == ("x0", pytest.approx({"c0": slope}))
    error = np.std(y - slope * X, ddof=1) / np.linalg.norm(X)
    assert best.standard_errors["c0"] == pytest.approx(error, rel=0.02)


def test_a_listed_constant_has_the_sign_that_is_printed():
    y = 7.3 - 2.3 * X + np.random.default_rng(1).normal(0, 0.1, len(X))
    best = choose(["7.1 + -2.2*x0"], y).best
    assert " - 2." in str(best) and min(best.constants.values()) > 0


def test_a_threshold_moves_to_the_middle_of_its_gap():
    x = np.arange(1900.0, 1960)
    y = 8 + 3 * (x > 1931) + np.random.default_rng(1).normal(0, 0.2, 60)
    best = choose(["3.1*step(0.001*x0 - 1.9253) + 8.1"], y, x).best
    assert "step(x0 - 1931.5)" in str(best)
    assert best.standard_errors["c1"] == pytest.approx(12**-0.5, rel=0.01)  # anywhere in its gap


def test_a_formula_that_rests_on_rounding_error_is_not_reported():
    y = 2.3 * X + np.random.default_rng(1).normal(0, 0.1, len(X))
    options = dataclasses.replace(check_options(max_evaluations=1), polish=False)
    selector = ModelSelector(check_problem(X[:, None], y), options)
    finalists = [parse("-5.6333e-16*x0/sin(2*pi)"), parse("2.1*x0 + 1.1")]
    assert finalists[0].size < 10 and selector.strict.loss(finalists[0]) < 0.01
    assert not any("sin" in str(f) for f in selector.choose(finalists, forever).candidates)


def test_a_templates_own_numbers_survive_float32():
    y = 0.31 * X**2 + 1.7 * np.sin(math.pi * X) + np.random.default_rng(1).normal(0, 0.1, len(X))
    exact = parse("0.3*x0**2 + 1.6*sin(pi*x0)")
    rounded = exact.map_leaves(lambda leaf: leaf._replace(value=float(np.float32(leaf.value))))
    best = choose([rounded], y, template="f(x0) + a*sin(pi*x0)").best
    assert "sin(pi*x0)" in str(best) and best.loss < 0.015


def test_a_templates_fixed_part_does_not_use_up_max_size():
    problem, options = check_problem(X[:, None], MEAN), check_options(max_size=7)
    setup = check_setup(problem, options, template="f(x0) + a*sin(x0) + b*cos(x0)")
    assert (setup.options.max_size, setup.record["max_size"]) == (7 + 10, 7)


def test_a_function_of_an_indicator_is_a_line():
    x = (np.arange(len(X)) % 2).astype(float)
    y = 3.1 + 2.3 * x + np.random.default_rng(1).normal(0, 0.1, len(X))
    best = choose(["2.7*sin(x0) + 3.1"], y, x).best
    assert "sin" not in str(best) and best.predict([0.0, 1.0]) == pytest.approx([3.1, 5.4], abs=0.1)


def test_two_groups_are_not_taken_for_columns_that_follow_each_other():
    groups = np.arange(len(X)) % 2
    y = (2.3 + groups) * X + np.random.default_rng(1).normal(0, 0.1, len(X))
    best = choose(["2.8*x0"], y, groups=groups, units={"x0": "m", "y": "m"}).best
    assert list(best.constants.values()) == pytest.approx([2.3, 3.3], abs=0.02)


@pytest.mark.parametrize("kind", ["exposures", "frequencies"])
def test_whole_weights_count_as_repeated_rows(kind):
    x, weights = np.repeat([0.0, 1, 2, 3], 2), np.array([20, 180, 60, 140, 120, 80, 170, 30])
    y = np.tile([1, 0], 4) if kind == "frequencies" else np.array([1, 2, 2, 3, 5, 4, 7, 8])
    how = (
        {"loss": "logistic", "noise": "binomial"} if kind == "frequencies" else {"noise": "counts"}
    )
    weighted = gesr_jax.fit("a + b*x", x, y, weights=weights, **how)
    repeated = gesr_jax.fit("a + b*x", x.repeat(weights), y.repeat(weights), **how)
    assert weighted.standard_errors == pytest.approx(repeated.standard_errors, rel=1e-4)


def test_a_coefficient_near_1_is_no_rival_to_1_itself():
    y = np.sqrt(X) + np.random.default_rng(1).normal(0, 0.02, len(X))
    texts = [str(f) for f in choose(["sqrt(x0)", "1.01*sqrt(x0)"], y).candidates]
    assert sum(text.endswith("sqrt(x0)") and " " not in text for text in texts) == 1


def test_a_function_of_a_constant_becomes_a_number():
    y = 0.42 * X**2 + np.random.default_rng(1).normal(0, 0.1, len(X))
    assert not any("exp(-0" in str(f) for f in choose(["exp(-0.87)*x0**2"], y).candidates)


@pytest.mark.parametrize(
    ("imitation", "law"),
    [
        ("3.1e8*exp(-20.1/x0**0.023 - 0.31*x0)", "0.58*x0**0.45*exp(-0.31*x0)"),
        ("54.1*exp(-0.00151*(x0 + 101.3)**2)*1.1e6", "11.3*exp(-0.323*x0)"),
    ],
)
def test_an_imitation_with_extreme_constants_gives_way_to_its_limit(imitation, law):
    y = values(parse(law), X[None]) + np.random.default_rng(1).normal(0, 0.01, len(X))
    best = choose([imitation], y).best
    assert best.size <= parse(law).size + 1 and best.loss < 1.1e-4


def test_an_alias_that_fits_a_little_better_does_not_crowd_out_the_wave():
    t = np.arange(1.0, 41)
    y = 2 * np.sin(0.571 * t + 0.4) + np.random.default_rng(1).normal(0, 0.5, 40)
    alias = gesr_jax.fit("a*sin(b*x + c)", t, y, {"a": 2, "b": 0.571 + 4 * math.pi, "c": 0.4})
    best = choose([str(alias).replace("x", "x0"), "2.01*sin(0.571*x0 + 0.4)"], y, t).best
    assert best.constants["c1"] == pytest.approx(0.571, abs=0.01)


def test_class_weights_are_no_evidence():
    y = 1.0 * (np.random.default_rng(3).random(len(X)) < 0.5)
    best = choose(["0.1*x0 - 0.4"], y, noise="normal", loss="logistic", weights=100 + 0 * X).best
    assert not best.variables


def test_a_threshold_in_counts_is_scanned_too():
    y = np.random.default_rng(1).poisson(30 * (X > 5.2) + 5)
    best = choose(["29.1*step(x0 - 5.6) + 5.3"], y, noise="counts").best
    assert best.constants["c1"] == pytest.approx(5.2, abs=0.08) and not best.undetermined


def test_a_slight_shift_does_not_earn_a_constant():
    y = 2.3 * X + np.random.default_rng(1).normal(0, 0.03, len(X))
    y += 0.016 - np.polyfit(X, y, 1)[1]  # two and a half standard errors
    assert choose(["2.3*x0 + 0.016"], y).best.size == 3
