"""One contract for every fitter, with no free scale or offset and no polish to hide behind."""

import dataclasses
import functools

import jax
import numpy as np
import pytest
from oracles import python_value, random_formula
from scipy import optimize

from gesr_jax import decode, encode, fitters
from gesr_jax.fitters.base import Landscape
from gesr_jax.kernels import backends, cpu
from gesr_jax.kernels.contract import Data, Objective

RNG = np.random.default_rng(0)
X = RNG.uniform(0, 2, (48, 3))
PLANTED = [  # formula, start, truth
    ("sin({} * x0)", [2.1], [2.5]),
    ("exp({} * x0) + {}", [-0.6, 0.2], [-1.3, 0.7]),
    ("{} * x1 / ({} + x0)", [1.0, 1.0], [2.2, 0.6]),
    ("{} * tanh({} * x0 + {})", [1.0, 1.0, -0.5], [1.7, 1.4, -1.1]),
]
TARGETS = [python_value(f.format(*truth), X) + RNG.normal(0, 0.01, 48) for f, _, truth in PLANTED]
RANDOM = [random_formula(RNG, 3) for _ in range(28)]
# Each planted formula stands eight times, since a random start may be in the wrong valley.
POPULATION = [f.format(*start) for f, start, _ in PLANTED for _ in range(8)] + RANDOM
SETS = np.r_[np.repeat(np.arange(4), 8), np.zeros(len(RANDOM), int)]

THOROUGH = {
    name: dataclasses.replace(fitter, steps=150)
    for name, fitter in fitters.BY_NAME.items()
    if name != "none"
} | {"lm": fitters.LevenbergMarquardt(steps=30, tolerance=1e-7)}
THOROUGH["pso"] = fitters.ParticleSwarm(particles=24, steps=150)
THOROUGH |= {
    f"{name} random": dataclasses.replace(THOROUGH[name], start="random")
    for name in ("lm", "lbfgs", "bfgs", "cg", "nelder-mead")
}
FASTEST = "jax" if cpu.why_missing() else "cpu"


@functools.cache
def run(fitter, backend):
    population = encode(POPULATION, length=16)
    data = Data(np.stack([X.T] * 4), np.stack(TARGETS), np.ones((4, 48)))

    @jax.jit
    def fit(key, population, data):
        objective = Objective(dataset=SETS)
        return fitter(key, Landscape(backends.choose(backend), population, data, objective, 4))

    fitted = fit(jax.random.key(0), population, data)
    return population._replace(constants=fitted.constants), np.asarray(fitted.loss)


def true_losses(texts):
    with np.errstate(all="ignore"):
        losses = [
            np.mean((python_value(t, X) - TARGETS[s]) ** 2)
            for t, s in zip(texts, SETS, strict=True)
        ]
    return np.nan_to_num(losses, nan=np.inf, posinf=np.inf)


def check_contract(fitter, backend):
    population, reported = run(fitter, backend)
    before, after = true_losses(POPULATION), true_losses(decode(population))
    assert np.all(after <= before * (1 + 1e-4))
    assert np.isclose(reported, after, rtol=1e-2).mean() > 0.95
    for index, (text, start, _) in enumerate(PLANTED):
        expected = optimize.least_squares(
            lambda c, text=text, y=TARGETS[index]: python_value(text.format(*c), X) - y, start
        ).x
        rows = slice(8 * index, 8 * index + 8)
        found = np.asarray(population.constants)[rows][np.asarray(population.tokens)[rows] == 1]
        # tanh is odd, so the mirror image of its constants is the same fit.
        hits = np.isclose(np.abs(found.reshape(8, -1)), np.abs(expected), rtol=5e-3).all(axis=1)
        assert hits.sum() >= (1 if getattr(fitter, "start", "") == "random" else 6), text


@pytest.mark.parametrize("name", THOROUGH)
def test_never_worse_and_finds_what_scipy_finds(name):
    check_contract(THOROUGH[name], FASTEST)


# One fitter for each way to call the machine. It is slow, so they get no more steps than they need.
@pytest.mark.parametrize(("name", "steps"), [("lm", 30), ("lbfgs", 50), ("pso", 80)])
def test_the_same_on_the_jax_machine(name, steps):
    check_contract(dataclasses.replace(THOROUGH[name], steps=steps), "jax")


def test_no_fit_fails_the_contract():
    with pytest.raises(AssertionError, match=r"sin\("):
        check_contract(fitters.NoFit(), FASTEST)


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match="start must be"):
        fitters.BFGS(start="zero")
    with pytest.raises(ValueError, match="members must be a whole number of at least 4"):
        fitters.DifferentialEvolution(members=2)


@pytest.mark.parametrize("fitter", [fitters.BFGS(steps=150), fitters.LBFGS(steps=150)])
def test_a_very_steep_start_does_not_stall_a_quasi_newton_fitter(fitter):
    y = np.exp(0.5 * X[:, 0]) + 3 * X[:, 1]
    data = Data(np.float32(X.T[None]), np.float32(y[None]), np.ones((1, 48), np.float32))
    population = encode(["exp(6 * x0) + 0.1 * x1"])
    landscape = Landscape(backends.choose(FASTEST), population, data, Objective(), 2)
    constants = jax.jit(lambda: fitter(jax.random.key(0), landscape).constants)()
    np.testing.assert_allclose(constants[population.tokens == 1], [0.5, 3], rtol=1e-3)
