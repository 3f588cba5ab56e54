"""Garbage in the arrays. `make sanitize` runs these under ASan and UBSan."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from oracles import random_formula

from gesr_jax import Population, encode, kernels
from gesr_jax.kernels.contract import Data, Effort, Objective, Rules

COLUMNS = 3
WILD = [
    -(2**31),
    -1,
    0,
    1,
    2,
    3,
    9,
    10,
    26,
    31,
    32,
    45,
    46,
    48,
    63,
    64,
    66,
    67,
    320,
    65536 + 64,
    2**31 - 1,
]


@pytest.fixture
def native(backend):
    if backend.NAME == "jax":
        pytest.skip("JAX checks its own shapes and bounds")
    return backend


def is_feasible(tokens):
    owed = 1
    for token in np.trim_zeros(tokens, "b").tolist():
        if owed == 0 or not (
            1 <= token <= 31 or token in (46, 47, 62, 63) or 64 <= token < 64 + COLUMNS
        ):
            return False
        owed += 1 if 3 <= token <= 9 or token in (62, 63) else 0 if 10 <= token <= 47 else -1
    return owed == 0


def damaged_population(rng, slots):
    texts = [random_formula(rng, 3, ["sin", "cos", "tanh"], "+-*") for _ in range(300)]
    population = encode(texts, length=64)
    tokens = np.array(population.tokens)[:, :slots]
    for row in tokens[:250]:
        row[rng.integers(0, min(slots, 12), rng.integers(1, 3))] = rng.choice([3, 10, 64, *WILD])
    noise = rng.choice(WILD, (100, slots))
    tokens = np.concatenate([tokens, noise, np.repeat(WILD, slots).reshape(-1, slots)])
    return Population(jnp.asarray(tokens, jnp.int32), jnp.full(tokens.shape, 0.5))


@pytest.mark.parametrize("slots", [1, 7, 64])
def test_malformed_programs_are_undefined(backend, slots):
    rng = np.random.default_rng(slots)
    population = damaged_population(rng, slots)
    sound = np.array([is_feasible(row) for row in np.asarray(population.tokens)])
    X = rng.uniform(0.1, 0.5, (37, COLUMNS))
    values = np.asarray(kernels.evaluate(population, X, backend=backend.NAME))
    assert np.isnan(values[~sound]).all()
    assert np.isfinite(values[sound]).all(axis=1).mean() > 0.9
    fitted = kernels.fit(population, X, X[:, 0], backend=backend.NAME)
    np.testing.assert_array_equal(fitted.constants[~sound], population.constants[~sound])


@pytest.mark.parametrize("loss", range(5))
@pytest.mark.parametrize("rows", [1, 130, 2100])
def test_wild_settings_stay_in_bounds(native, loss, rows):
    rng = np.random.default_rng(rows + loss)
    population = damaged_population(rng, 32)
    shape = population.tokens.shape

    def wild_floats(*shape):
        return jnp.asarray(rng.choice([0.5, 1, 2, -1, 0, 1e38, np.inf, np.nan], shape))

    data = Data(jnp.ones((2, COLUMNS, rows)), jnp.ones((2, rows)), jnp.ones((2, rows)))
    data = data._replace(weights=data.weights.at[1].set(wild_floats(rows)))
    objective = Objective(loss, 1.0, rng.choice(WILD, shape[0]), rng.choice(WILD[:5], shape[0]))
    rules = Rules(jnp.asarray(rng.choice(WILD, shape)), wild_floats(*shape), wild_floats(*shape))
    population = population._replace(constants=wild_floats(*shape))
    assert not np.isnan(native.fit(population, data, objective, Effort(), rules, 3).loss).any()
    points = wild_floats(shape[0], 2, 3)
    assert not np.isnan(native.score(population, points, data, objective, rules).loss).any()


def test_mismatched_shapes_are_errors_not_reads(native):
    population = encode(["x0 + 1"])
    data = Data(jnp.ones((1, 1, 50)), jnp.ones((1, 5)), jnp.ones((1, 50)))
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="target"):
        jax.block_until_ready(native.fit(population, data, Objective(), Effort()))
    short = population._replace(constants=jnp.ones((1, 2)))
    with pytest.raises((ValueError, jax.errors.JaxRuntimeError), match="constants"):
        jax.block_until_ready(native.evaluate(short, data.columns))
