"""Loss, gradient and Levenberg-Marquardt: one contract for every backend."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import FUNCTIONS, SMOOTH, python_value, random_formula
from scipy import optimize, special

from gesr_jax import decode, encode, kernels
from gesr_jax.kernels.contract import LOSSES, OFFSET, SCALE, Data, Effort, Objective, Rules
from gesr_jax.language.constants import free_constants
from gesr_jax.language.operators import CONSTANT, FROZEN

DELTA = 0.3
ROW_LOSS = {
    "squared": lambda f, y: (f - y) ** 2,
    "absolute": lambda f, y: np.abs(f - y),
    "huber": lambda f, y: special.huber(DELTA, f - y),
    "relative": lambda f, y: ((f - y) / y) ** 2,
    "logistic": lambda f, y: np.logaddexp(0, f) - y * f,
}
RNG = np.random.default_rng(0)
X = RNG.uniform(0.1, 2, (150, 3))
WEIGHTS = RNG.uniform(0.5, 2, 150)
NOISE = RNG.normal(0, 0.2, 150)


def table(y, weights=None, X=X):
    weights = np.ones(len(y)) if weights is None else weights
    return Data(jnp.asarray(X.T[None]), jnp.asarray(y[None]), jnp.asarray(weights[None]))


def target_for(loss):
    y = 2 + 3 * np.exp(-1.3 * X[:, 0]) + NOISE
    return (y + 2 * NOISE[::-1] > 3).astype(float) if loss == "logistic" else y


@functools.cache
def compiled(function, *static):
    return jax.jit(function, static_argnames=static)


def fit(backend, texts, data, objective=None, rules=None, steps=60):
    population = encode(texts) if isinstance(texts, list) else texts
    objective, effort = objective or Objective(), Effort(steps, 1e-14)
    result = compiled(backend.fit)(population, data, objective, effort, rules)
    return result, np.asarray(result.constants)[np.asarray(population.tokens) == CONSTANT]


@pytest.mark.parametrize("loss", LOSSES)
def test_loss_and_gradient_of_every_operator(backend, loss, x64):
    texts = [f"0.7 * {name}(0.31 * x0 + 0.05) - x1 / 1.9" for name in FUNCTIONS]
    texts += ["(1.1 * x0) ** (0.6 * x1)", "min(0.9 * x0, 1.2 * x1)", "max(0.9 * x0, 1.2 * x1)"]
    population, y = encode(texts), target_for(loss)
    places = free_constants(population.tokens, 5)
    start = places.take(population.constants)
    points = jnp.stack([start, 1.1 * start], axis=1)

    def expected(point):
        printed = decode(population._replace(constants=places.put(population.constants, point)))
        rows = [ROW_LOSS[loss](python_value(text, X), y) for text in printed]
        return np.average(rows, axis=1, weights=WEIGHTS)

    arguments = (population, points, table(y, WEIGHTS), Objective(LOSSES.index(loss), DELTA))
    score = compiled(backend.score)(*arguments)
    plain = compiled(backend.score, "with_gradient")(*arguments, with_gradient=False)
    np.testing.assert_allclose(plain.loss, score.loss, rtol=1e-12)
    direction = np.random.default_rng(1).normal(size=start.shape)
    for k in range(2):
        np.testing.assert_allclose(score.loss[:, k], expected(points[:, k]), rtol=1e-12)
        ahead, behind = (expected(points[:, k] + h * direction) for h in (1e-7, -1e-7))
        slope = np.sum(score.gradient[:, k] * direction, axis=1)
        tolerance = 1e-2 if loss == "absolute" else 1e-6  # its corner is rounded off
        np.testing.assert_allclose(slope, (ahead - behind) / 2e-7, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("linear_scaling", [0, SCALE, OFFSET, SCALE | OFFSET])
@pytest.mark.parametrize("loss", LOSSES)
def test_fit_reaches_the_minimum_that_scipy_finds(backend, loss, linear_scaling, x64):
    y = target_for(loss)

    def mean_loss(c):
        inner = c[0] * np.exp(c[1] * X[:, 0]) + c[2]
        return np.average(ROW_LOSS[loss](inner, y), weights=WEIGHTS)

    objective = Objective(LOSSES.index(loss), DELTA, linear_scaling)
    result, c = fit(backend, ["2 * exp(-1 * x0) + 1"], table(y, WEIGHTS), objective)
    scale, offset = float(result.scale[0]), float(result.offset[0])
    assert (scale == 1, offset == 0) == (not linear_scaling & SCALE, not linear_scaling & OFFSET)
    ours = [scale * c[0], c[1], scale * c[2] + offset]
    assert result.loss[0] == pytest.approx(mean_loss(ours), rel=1e-9)
    best = optimize.minimize(mean_loss, [2, -1, 1], method="Nelder-Mead", tol=1e-10).fun
    assert result.loss[0] == pytest.approx(best, rel=2e-3 if loss == "absolute" else 1e-6)


@pytest.mark.parametrize("rows", [20, 300, 5000])
def test_planted_constants_are_found_in_float32(backend, rows):
    X = np.random.default_rng(rows).uniform(0, 2, (rows, 2))
    y = 1.7 * X[:, 0] * np.sin(2.5 * X[:, 1]) - 0.4
    fitted = kernels.fit(encode(["1 * x0 * sin(2.2 * x1) + 0"]), X, y, backend=backend.NAME)
    constants = fitted.constants[fitted.tokens == CONSTANT]
    np.testing.assert_allclose(constants, [1.7, 2.5, -0.4], rtol=1e-4)


def test_a_fit_is_never_worse_than_its_start(backend):
    rng = np.random.default_rng(2)
    population = encode([random_formula(rng, 4) for _ in range(200)], length=32)
    data = table(target_for("squared"))
    before, after = (fit(backend, population, data, steps=steps)[0].loss for steps in (0, 8))
    assert np.all(after <= before)
    assert not np.isnan(after).any()
    assert np.sum(after < 0.9 * before) > 60


def test_backends_agree_step_for_step(backend, x64):
    rng = np.random.default_rng(3)
    population = encode([random_formula(rng, 3, SMOOTH, "+-*") for _ in range(100)])
    arguments = (population, table(target_for("squared")), Objective(linear_scaling=SCALE | OFFSET))
    ours = compiled(backend.fit)(*arguments, Effort(3))
    oracle = compiled(kernels.portable.fit)(*arguments, Effort(3))
    assert np.isclose(ours.loss, oracle.loss, rtol=1e-4).mean() > 0.95


def test_a_fit_ends_once_it_cannot_hope_to_beat_a_loss(backend, x64):
    # The model of a line is exact, so its first step promises all that there is to gain.
    y = target_for("squared")
    line = np.polyval(np.polyfit(X[:, 0], y, 1), X[:, 0])
    start, least = (np.mean((guess - y) ** 2) for guess in (4.1 - 1.1 * X[:, 0], line))
    to_beat = start - np.array([2.9, 3.1, -np.inf]) * (start - least)
    population, effort = encode(["4.1 - 1.1*x0"] * 3), Effort(8, 1e-14, to_beat)
    result = compiled(backend.fit)(population, table(y), Objective(), effort)
    assert start > 1.01 * least
    np.testing.assert_allclose(result.loss[1:], [start, least], rtol=1e-6)
    np.testing.assert_allclose(result.loss[0], least, rtol=1e-4)


@pytest.mark.parametrize("rows", [10, 30, 50, 200])
def test_float32_gradients_match_the_oracle_for_each_kind_of_operand(backend, rows):
    operands = ["1.3", "x0", "(0.7 * x1)", "(x1 + x2)"]
    texts = [f"{a} {sign} {b}" for sign in "+-*/^" for a in operands for b in operands]
    names = ["square", "cube", "sqrt", "exp", "expneg", "log", "sin", "cos", "tanh", "atan"]
    texts += [f"0.4 - {name}({a})" for name in names for a in operands] + ["1.3", "x0"]
    rng = np.random.default_rng(rows)
    X, y = rng.uniform(0.5, 1.5, (rows, 3)).astype("f4"), rng.normal(size=rows).astype("f4")
    population = encode(texts)
    points = free_constants(population.tokens, 2).take(population.constants)[:, None]
    arguments = (population, points, table(y, X=X), Objective())
    ours, oracle = (compiled(each.score)(*arguments) for each in (backend, kernels.portable))
    np.testing.assert_allclose(ours.loss, oracle.loss, rtol=1e-5)
    np.testing.assert_allclose(ours.gradient, oracle.gradient, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("rows", [10, 200, 2100])
def test_subtrees_without_variables_match_the_oracle(backend, rows):
    """They are computed once, not for each row: by inlined code, or by a call for a rare case."""
    numbers = ["exp(0.3)", "atan(0.8)", "(0.5 / sqrt(1.2))", "(0.7 ^ 1.4)", "(2.5 + sin(3e4))"]
    shapes = ["{}", "{} * cos(0.6 * x0)", "(x1 + x2) / {}", "{} - x0 * x1", "x0 ^ {}"]
    population = encode([shape.format(number) for shape in shapes for number in numbers])
    rng = np.random.default_rng(rows)
    X, y = rng.uniform(0.5, 1.5, (rows, 3)).astype("f4"), rng.normal(size=rows).astype("f4")
    start = free_constants(population.tokens, 3).take(population.constants)
    assert np.count_nonzero(start, axis=1)[:5].tolist() == [1, 1, 2, 2, 2]
    arguments = (population, jnp.stack([start, 1.25 * start], axis=1), table(y, X=X), Objective())
    ours, oracle = (compiled(each.score)(*arguments) for each in (backend, kernels.portable))
    np.testing.assert_allclose(ours.loss, oracle.loss, rtol=1e-5)
    np.testing.assert_allclose(ours.gradient, oracle.gradient, rtol=1e-4, atol=1e-5)


def test_rows_of_weight_zero_are_masked(backend, x64):
    wild_X, y, weights = X.copy(), np.log(2.5 * X[:, 0]), np.ones(len(X))
    wild_X[::7, 0], wild_X[3, 0], y[::7], weights[::7], weights[3] = -1, np.nan, np.inf, 0, 0
    result, constants = fit(backend, ["log(2 * x0)"], table(y, weights, wild_X))
    assert constants == pytest.approx([2.5])
    assert result.loss[0] < 1e-20


def test_one_undefined_row_makes_the_loss_infinite(backend, x64):
    bad_X = X.copy()
    bad_X[-1, 0] = -1
    result, constants = fit(backend, ["log(2 * x0)"], table(X[:, 1], X=bad_X))
    assert result.loss[0] == np.inf
    assert constants == [2]


def test_a_row_without_a_finite_slope_does_not_stop_the_fit(backend, x64):
    zero_X = X.copy()
    zero_X[0, 0] = 0
    _, constants = fit(backend, ["sqrt(2 * x0)"], table(np.sqrt(3 * zero_X[:, 0]), X=zero_X))
    assert constants == pytest.approx([3])


def test_frozen_constants_stay(backend, x64):
    population = encode(["2 * x0 + 1"])
    population = population._replace(tokens=population.tokens.at[0, 2].set(FROZEN))
    result, constants = fit(backend, population, table(3 * X[:, 0]))
    assert result.constants[0, 2] == 2
    assert constants == pytest.approx([X[:, 0].mean()])


def test_bounds_hold_and_the_rest_adapts(backend, x64):
    population, y = encode(["9 * x0 + 1"]), 3 * X[:, 0] + 0.5
    rules = Rules.none(population)
    rules = rules._replace(upper=rules.upper.at[0, 2].set(2.0))
    _, constants = fit(backend, population, table(y), rules=rules)
    assert constants == pytest.approx([2, X[:, 0].mean() + 0.5])


def test_tied_constants_are_one(backend, x64):
    population, data = encode(["1 * x0 + 5 * x1"]), table(2 * X[:, 0] + 4 * X[:, 1])
    rules = Rules.none(population)
    rules = rules._replace(ties=rules.ties.at[0, 5].set(2))
    both, y = X[:, 0] + X[:, 1], np.asarray(data.target[0])
    assert fit(backend, population, data, rules=rules)[1] == pytest.approx(
        [both @ y / (both @ both)] * 2
    )
    score = compiled(backend.score)(population, jnp.ones((1, 1, 2)), data, Objective(), rules)
    np.testing.assert_allclose(score.gradient[0, 0], [2 * np.mean((both - y) * both), 0])


def test_constants_past_max_free_are_held(backend, x64):
    population = encode(["1 * x0 + 5"])
    result = backend.fit(population, table(2 * X[:, 0] + 5), Objective(), Effort(20), max_free=1)
    np.testing.assert_allclose(result.constants[0, np.array([2, 4])], [2, 5])
    assert result.constants[0, 4] == 5


def test_each_program_meets_its_own_data_set(backend, x64):
    columns = jnp.stack([X.T, 2 * X.T, X.T])
    weights = np.ones((3, len(X)))
    weights[1, 40:], weights[2] = 0, 0
    data = Data(columns, jnp.stack([3 * X[:, 0]] * 3), jnp.asarray(weights))
    objective = Objective(dataset=jnp.array([1, 0, 2, 3, -1]))
    result, constants = fit(backend, ["1 * x0"] * 5, data, objective)
    assert constants == pytest.approx([1.5, 3, 1, 1, 1])
    assert np.isinf(result.loss).tolist() == [False, False, True, True, True]


@pytest.mark.parametrize("loss", ["absolute", "huber"])
def test_a_fit_does_not_depend_on_the_scaling_of_the_program_before(backend, loss):
    texts, data = ["1.1*exp(-0.3*x0)"] * 64, table(target_for(loss))
    alone, mixed = (
        fit(
            backend, texts, data, Objective(LOSSES.index(loss), DELTA, jnp.array(scalings)), steps=8
        )[0]
        for scalings in ([0, 0] * 32, [SCALE | OFFSET, 0] * 32)
    )
    np.testing.assert_array_equal(mixed.loss[1::2], alone.loss[1::2])
