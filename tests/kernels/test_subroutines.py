"""Custom operators and losses in the compiled kernels, against JAX's values and derivatives."""

import dataclasses
import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.scipy import special
from scipy import optimize

from gesr_jax import Operator, encode
from gesr_jax.kernels import subroutines, translation
from gesr_jax.kernels.contract import OFFSET, SCALE, Data, Effort, Objective
from gesr_jax.kernels.extended import extend
from gesr_jax.language import operators as op
from gesr_jax.language.custom import tokens_for
from gesr_jax.problem.knowledge.losses import custom_terms

TABLE = jnp.array([0.5, -2.0])


@jax.custom_vjp
def straight_through(a):
    return jnp.floor(a)


straight_through.defvjp(lambda a: (jnp.floor(a), None), lambda _, above: (above,))

FUNCTIONS = [
    lambda a: jnp.logaddexp(0, a),
    jnp.expm1,
    jnp.log1p,
    jnp.arcsinh,
    jnp.arccosh,
    jnp.arctanh,
    jnp.sinc,
    lax.erfc,
    jax.nn.elu,
    lambda a: jax.nn.silu(a) + 2 * jnp.round(a) + lax.round(a),
    lambda a: a,
    lambda a: jnp.where(a > 0, jnp.log2(a), 2),
    lambda a: lax.select_n(1 * (a >= -1) + (a > 1), jnp.exp2(a), jnp.sign(a), lax.rsqrt(abs(a))),
    lambda a: TABLE[0] * a**5 + TABLE[1] * a**-2,
    lambda a: jnp.clip(a, -1, 2) * (~(a < 0) | (a <= -3)) + jnp.isfinite(a) + jnp.ceil(a),
    straight_through,  # with the id of `neg`
    lambda a, b: jnp.hypot(a, 2 * b),
    lambda a, b: jnp.abs(a) ** jnp.tanh(b),
    lambda a, b: jax.checkpoint(jnp.arctan2)(a, lax.stop_gradient(b)),
    lambda a, b: jnp.mod(jnp.tanh(a), 0.3) * jnp.cos(b),
]
RNG = np.random.default_rng(0)


@pytest.fixture
def kernel(backend):
    if backend.NAME == "jax":
        pytest.skip("the JAX machine calls the functions themselves")
    return backend


@pytest.fixture(scope="module")
def tokens():
    return tokens_for([Operator(f"f{k}", function) for k, function in enumerate(FUNCTIONS)])


def programs(tokens, texts):
    with op.using(tokens):
        return encode(texts)


def calls(tokens, *arguments):
    return [f"{t.operator.name}({', '.join(arguments[: t.operator.arity])})" for t in tokens]


@functools.cache
def translated(tokens, dtype):
    return subroutines.translate([token.operator for token in tokens], None, dtype)


@functools.partial(jax.jit, static_argnums=0)
def exact(tokens, a, b):
    return jnp.stack([t.operator.apply(jnp, *(a, b)[: t.operator.arity]) for t in tokens])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-5), (np.float64, 1e-12)])
def test_values(kernel, tokens, dtype, tolerance, x64):
    edges = [0, 1, -1, np.inf, -np.inf, np.nan, 1e-15, -30.5, 80.5, 1e5 + 0.5]
    a = np.concatenate([edges, *(RNG.uniform(-r, r, 50) for r in (1e-3, 0.9, 5))]).astype(dtype)
    columns = np.stack([a, a[::-1]])
    extended = dataclasses.replace(kernel, subroutines=translated(tokens, dtype))
    found = extended.evaluate(programs(tokens, calls(tokens, "x0", "x1")), columns[None])
    expected = np.asarray(exact(tokens, *columns))
    for number, (ours, theirs) in enumerate(zip(np.asarray(found), expected, strict=True)):
        is_periodic = number in (6, 19)  # near a zero, only the absolute error is small
        atol = tolerance * is_periodic
        np.testing.assert_allclose(ours, theirs, tolerance, atol, err_msg=f"function {number}")


def test_gradients(kernel, tokens, x64):
    x, y = RNG.uniform(0.2, 0.45, (2, 160)), RNG.normal(size=160)
    population = programs(tokens, [f"x1 * {call}" for call in calls(tokens, "2.1*x0", "1.3*x1")])
    data = Data(x[None], y[None], np.ones((1, 160)))
    points = np.array([[2.1, 1.3], [-1.9, 0.7], [6.0, -2.0]])
    extended = dataclasses.replace(kernel, subroutines=translated(tokens, np.float64))
    score = extended.score(population, np.tile(points, (len(tokens), 1, 1)), data, Objective())

    score = jax.device_get(score)

    def at(point):
        values = x[1] * np.asarray(exact(tokens, point[0] * x[0], point[1] * x[1]))
        return np.mean((values - y) ** 2, axis=1)

    for k, point in enumerate(points):
        expected = np.nan_to_num(at(point), nan=np.inf)
        np.testing.assert_allclose(score.loss[:, k], expected, rtol=1e-11)
        slopes = np.array([(at(point + h) - at(point - h)) / 2e-8 for h in 1e-8 * np.eye(2)]).T
        # These two say that their derivatives are not the true ones.
        is_plain = np.isfinite(expected) & ~np.isin(np.arange(len(tokens)), (15, 18))
        np.testing.assert_allclose(score.gradient[is_plain, k], slopes[is_plain], 1e-5, 1e-6)
    stepped = x[1] * np.floor(2.1 * x[0]) - y
    assert score.gradient[15, 0, 0] == pytest.approx(np.mean(2 * stepped * x[1] * x[0]))
    assert score.gradient[18, 0, 1] == 0


def test_an_id_without_a_subroutine_is_malformed_or_built_in(kernel, tokens):
    extended = extend(kernel, (tokens[0].operator,), None, np.float32)
    population = programs(tokens[:2], ["f0(neg(x0))", "f1(x0)"])
    values = extended.evaluate(population, np.full((1, 1, 1), 2, np.float32))
    np.testing.assert_allclose(values[:, 0], [np.logaddexp(0, -2), np.nan], rtol=1e-6)


def test_a_custom_loss_is_minimised(kernel, tokens, x64):
    def log_cosh(prediction, y):
        return jnp.log(jnp.cosh(3 * (prediction - y)))

    x, weights = RNG.uniform(-2, 2, 300), RNG.uniform(0.5, 2, 300) * (np.arange(300) % 7 > 0)
    y = 2 * np.logaddexp(0, 1.5 * x) + 1 + 0.2 * RNG.standard_t(3, 300)

    def loss(p):
        errors = p[0] * np.logaddexp(0, p[1] * x) + p[2] - y
        return np.average(np.log(np.cosh(3 * errors)), weights=weights)

    least = optimize.minimize(loss, [2, 1.5, 1], tol=1e-10)
    extended = extend(kernel, (tokens[0].operator,), custom_terms(log_cosh, True), np.float64)
    data = Data(x[None, None], y[None], weights[None])
    objective = Objective(linear_scaling=SCALE | OFFSET)
    fit = extended.fit(programs(tokens, ["f0(0.9 * x0)"]), data, objective, Effort(30, 1e-12))
    found = [fit.scale[0], fit.constants[0, 2], fit.offset[0]]
    assert float(fit.loss[0]) == pytest.approx(loss(np.array(found)), rel=1e-10)
    np.testing.assert_allclose(found, least.x, rtol=1e-2)
    assert float(fit.loss[0]) == pytest.approx(least.fun, rel=1e-4)


def long(a):
    for _ in range(300):
        a = jnp.sin(a)
    return a


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (special.gammaln, "uses the primitive 'lgamma'"),
        (lambda a: a - a.mean(), "uses the primitive 'reduce_sum'"),
        (lambda a: a * (a.astype(int) // 2), "converts to integers"),
        (lambda a: a.astype(jnp.float16) * 2, "uses the primitive 'convert_element_type'"),
        (lambda a: a * np.arange(a.size).reshape(a.shape), "computes with an array of constants"),
        (long, "takes more than 512 steps"),
    ],
)
def test_what_cannot_be_translated_says_why(function, reason):
    (token,) = tokens_for([Operator("mine", function)])
    with pytest.raises(translation.Untranslatable, match=f"mine {reason}"):
        subroutines.translate([token.operator], None, np.float32)
