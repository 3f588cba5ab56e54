import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import FUNCTIONS, SMOOTH, python_value, random_formula

import gesr_jax
from gesr_jax import encode, kernels

EDGES = [0.0, 1.0, -1.0, 0.5, -0.5, 2.0, -3.0, np.inf, -np.inf, np.nan, 1e-20, 88.0, 1e5, -3e9]
UNARY = [f"{name}(x0)" for name in FUNCTIONS]
BINARY = ["x0 + x1", "x0 - x1", "x0 * x1", "x0 / x1", "min(x0, x1)", "max(x0, x1)"]


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-13)])
def test_each_operator_matches_numpy_over_its_whole_range(backend, dtype, tolerance, x64):
    rng = np.random.default_rng(0)
    spread = [rng.uniform(-limit, limit, (700, 2)) for limit in (1e-3, 1, 5, 80, 1e4)]
    X = np.concatenate([*spread, [(a, b) for a in EDGES for b in EDGES]]).astype(dtype)
    values = kernels.evaluate(encode(UNARY + BINARY), X, backend=backend.NAME)
    assert values.dtype == dtype
    for text, row in zip(UNARY + BINARY, values, strict=True):
        with np.errstate(over="ignore"):
            expected = python_value(text, X).astype(dtype)
        np.testing.assert_allclose(row, expected, rtol=tolerance, atol=1e-37, err_msg=text)


def test_angles_of_every_size_in_float32(backend):
    rng = np.random.default_rng(0)
    X = (rng.choice([-1, 1], (3000, 1)) * 2 ** rng.uniform(-10, 127.9, (3000, 1))).astype("f4")
    values = kernels.evaluate(encode(["sin(x0)", "cos(x0)"]), X, backend=backend.NAME)
    angles = X[:, 0].astype(float)
    np.testing.assert_allclose(values, [np.sin(angles), np.cos(angles)], rtol=1e-6)


def test_power_of_negative_and_zero_bases(backend):
    bases = [-2.5, -1.0, 0.0, 0.3, 1.0, 7.0, np.nan]
    X = np.array([(a, b) for a in bases for b in (-3, -2, -0.5, 0, 1, 2, 2.5, 5, np.nan)])
    values = kernels.evaluate(encode(["x0 ^ x1"]), X, backend=backend.NAME)
    np.testing.assert_allclose(values[0], python_value("x0 ** x1", X), rtol=3e-6)


@pytest.mark.parametrize("rows", [1, 17, 129, 2500])
def test_random_formulas_match_python(backend, rows, x64):
    rng = np.random.default_rng(rows)
    texts = [random_formula(rng, 4) for _ in range(150)]
    X = rng.uniform(-2, 2, (rows, 3))
    values = kernels.evaluate(encode(texts, length=32), X, backend=backend.NAME)
    expected = np.array([python_value(text, X) for text in texts])
    # A few formulas, such as tan of a huge number, amplify the last bit without limit.
    assert np.isclose(values, expected, rtol=1e-7, atol=1e-10, equal_nan=True).mean() > 0.998


def test_long_formulas_with_many_constants(backend, x64):
    """What a warp's lanes share no longer fits a GPU's fast memory, and depths pass 32."""
    rng, texts = np.random.default_rng(0), []
    for terms in (35, 40):
        texts.append(" + ".join(f"{rng.uniform(1, 2):.3f} * sin(x{j})" for j in range(terms)))
    X = rng.uniform(-2, 2, (200, 40))
    population, y = encode(texts), np.sin(X[:, :35]) @ np.arange(1.0, 36)
    values = kernels.evaluate(population, X, backend=backend.NAME)
    np.testing.assert_allclose(values, [python_value(text, X) for text in texts], atol=1e-12)
    fitted = kernels.fit(population, X, y, backend=backend.NAME)
    np.testing.assert_allclose(kernels.evaluate(fitted, X, backend=backend.NAME), [y, y], atol=1e-6)


def test_the_last_of_256_columns_and_the_deepest_stack(backend):
    X = np.random.default_rng(0).uniform(1, 2, (5, 256))
    chain = " + ".join(f"x{j}" for j in range(224, 256))
    values = kernels.evaluate(encode([chain, "3.5"], length=63), X, backend=backend.NAME)
    np.testing.assert_allclose(values, [X[:, 224:].sum(axis=1), np.full(5, 3.5)], rtol=1e-6)


def test_gradients_through_evaluate_match_finite_differences(backend, x64):
    rng = np.random.default_rng(1)
    population = encode([random_formula(rng, 3, SMOOTH, "+-*") for _ in range(20)])
    X = jnp.asarray(rng.uniform(-1, 1, (9, 3)))

    def total(constants, X):
        changed = population._replace(constants=constants)
        return jnp.sin(kernels.evaluate(changed, X, backend=backend.NAME)).sum()

    d_constants, d_X = rng.normal(size=population.constants.shape), rng.normal(size=X.shape)
    by_constants, by_X = jax.grad(total, (0, 1))(population.constants, X)
    ahead, behind = (
        total(population.constants + h * d_constants, X + h * d_X) for h in (1e-7, -1e-7)
    )
    slope = np.sum(by_constants * d_constants) + np.sum(by_X * d_X)
    assert slope == pytest.approx(float(ahead - behind) / 2e-7, rel=1e-5)


def test_evaluate_under_vmap(backend):
    tables = np.random.default_rng(0).uniform(1, 2, (3, 10, 2)).astype(np.float32)
    population = encode(["x0 * sin(1.5 * x1)"])
    values = jax.vmap(lambda X: kernels.evaluate(population, X, backend=backend.NAME))(tables)
    expected = tables[..., 0] * np.sin(1.5 * tables[..., 1])
    np.testing.assert_allclose(values[:, 0], expected, rtol=1e-5)


def test_public_calls_name_what_is_wrong():
    population = gesr_jax.encode(["x0"])
    with pytest.raises(ValueError, match=r"X\[:, None\]"):
        kernels.evaluate(population, np.ones(3))
    with pytest.raises(ValueError, match=r"y must be \[3\]"):
        kernels.fit(population, np.ones((3, 1)), np.ones(4))
    with pytest.raises(ValueError, match="backend must be one of"):
        kernels.evaluate(population, np.ones((3, 1)), backend="fpga")
