"""The form that the JAX machine takes on an accelerator, run on the CPU beside the CPU's form."""

import collections

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import jaxprs_in_params
from oracles import FUNCTIONS, SMOOTH, python_value, random_formula

from gesr_jax import encode
from gesr_jax.kernels import machine, maths, portable
from gesr_jax.kernels.contract import LOSSES, OFFSET, SCALE, Data, Effort, Objective

X = np.random.default_rng(0).uniform(-2, 2, (30, 3))
Y = 2 + 3 * np.exp(-0.7 * X[:, 0]) + np.random.default_rng(1).normal(0, 0.1, len(X))


def table(y=Y):
    return Data(jnp.asarray(X.T[None]), jnp.asarray(y[None]), jnp.ones((1, len(y))))


def traced(function, *arguments, on_cpu):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(maths, "on_cpu", lambda: on_cpu)
        patch.setattr(machine, "ACCELERATOR_CHUNK", 32 * 128)
        return jax.jit(lambda *inputs: function(*inputs)).trace(*arguments)


def compiled(function, *arguments, on_cpu):
    return traced(function, *arguments, on_cpu=on_cpu).lower().compile()


def data_dependent(jaxpr, around=()):
    """Counts its loops of unknown length and its switches, by the loops that they are inside."""
    found = collections.Counter()
    for equation in jaxpr.eqns:
        name = equation.primitive.name
        # A choice between platforms is made while lowering.
        if name in ("while", "cond") and not equation.params.get("branches_platforms"):
            found[*around, name] += 1
        inside = (*around, name) if name in ("while", "scan") else around
        for inner in jaxprs_in_params(equation.params):
            found += data_dependent(inner, inside)
    return found


def test_only_a_step_of_levenberg_marquardt_depends_on_data():
    def counts(function, *arguments, on_cpu=False):
        population = encode(["1.5 * sin(x0)"])
        return data_dependent(traced(function, population, *arguments, on_cpu=on_cpu).jaxpr.jaxpr)

    fitting = (portable.fit, table(), Objective(), Effort())
    assert not counts(portable.evaluate, table().columns)
    # At each trial point: whether to go on, and whether the loss needs reweighting.
    assert counts(*fitting) == {("while",): 1, ("while", "cond"): 1}
    assert counts(*fitting, on_cpu=True)["while", "while"] == 2


def test_values_agree_in_chunks_of_long_short_and_malformed_programs(x64):
    rng = np.random.default_rng(0)
    texts = [random_formula(rng, 3) for _ in range(50)] + [f"{f}(x1)" for f in FUNCTIONS]
    texts += ["x2", "3.5", "x0 ^ x1", "min(x0, x1)", "sin(" * 15 + "x0" + ")" * 15, "x7"]
    arguments = encode(texts, length=16), table().columns
    expected, values = (
        compiled(portable.evaluate, *arguments, on_cpu=on_cpu)(*arguments)
        for on_cpu in (True, False)
    )
    np.testing.assert_allclose(values, expected, rtol=1e-9)
    np.testing.assert_allclose(values[-2], python_value(texts[-2], X))
    assert np.isnan(values[-1]).all()


def test_operators_that_a_program_lacks_put_no_nan_in_its_derivatives():
    """log, sqrt, asin and ^ are undefined at these arguments, and / is at 0."""
    x, population = np.float32([-3, -2, 0]), encode(["1.5 * sin(x0) + x0 * x0"], length=12)

    def total(columns):
        tangents = jnp.zeros_like(population.constants), columns
        return portable.evaluate_tangent(population, x[None, None], *tangents).sum()

    ones = np.ones((1, 1, 3), np.float32)
    gradient = compiled(jax.grad(total), ones, on_cpu=False)(ones)
    np.testing.assert_allclose(gradient[0, 0], 1.5 * np.cos(x) + 2 * x, rtol=1e-6)


def test_fitted_constants_agree_for_every_loss(x64):
    rng = np.random.default_rng(0)
    texts = [f"{name}(0.21 * x0 + 0.5)" for name in FUNCTIONS] + ["x0", "(x0 + 2.5) ^ 1.3", "x7"]
    texts += [f"exp(-0.5 * x0) + {random_formula(rng, 1, SMOOTH, '+-*')}" for _ in range(15)]
    population = encode(texts)

    def fit(data, loss):
        objective = Objective(loss, 0.3, SCALE | OFFSET)
        return portable.fit(population, data, objective, Effort(3), max_free=4)

    forms = [compiled(fit, table(), 0, on_cpu=on_cpu) for on_cpu in (True, False)]
    for loss, name in enumerate(LOSSES):
        data = table(1.0 * (Y + 3 * X[:, 1] > 6) if name == "logistic" else Y)
        expected, fitted = (form(data, loss) for form in forms)
        assert (fitted.constants != population.constants).any(axis=1).mean() > 0.5
        np.testing.assert_allclose(fitted.loss, expected.loss, rtol=1e-6, err_msg=name)
        np.testing.assert_allclose(fitted.constants, expected.constants, rtol=1e-5, err_msg=name)
