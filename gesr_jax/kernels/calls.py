"""The kernels for one table, with the table as users hold it: [rows, features]."""

import contextlib
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.kernels import backends, portable
from gesr_jax.kernels.contract import LOSSES, Backend, Data, Effort, Objective
from gesr_jax.language.population import Population


def evaluate(population: Population, X: Any, *, backend: str = "auto") -> jax.Array:
    """The value of each program on each row of `X`: [programs, rows].

    Undefined points are NaN or infinite, as is all of a program that is malformed or uses a column
    that `X` lacks. The precision is float32, or float64 for such an `X` in JAX's 64-bit mode.
    Works under `jit`, `vmap` and `grad`.
    """
    chosen = backends.choose(backend)
    X = _table(population, X)
    with _placed(chosen):
        return _evaluate_table(chosen, population, X)


def fit(
    population: Population,
    X: Any,
    y: Any,
    steps: int = 8,
    *,
    weights: Any = None,
    loss: str = "squared",
    backend: str = "auto",
) -> Population:
    """The population after up to `steps` Levenberg-Marquardt steps on each program's constants.

    No program comes back with a higher loss than it had. Rows of weight 0 are ignored.
    """
    chosen = backends.choose(backend)
    X = _table(population, X)
    if loss not in LOSSES:
        raise ValueError(f"loss must be one of {', '.join(map(repr, LOSSES))}, got {loss!r}.")
    if not isinstance(steps, jax.Array) and steps < 0:
        raise ValueError(f"steps must not be negative, got {steps}.")
    y, weights = _array(y), np.ones(len(X), X.dtype) if weights is None else _array(weights)
    for name, column in (("y", y), ("weights", weights)):
        if column.shape != X.shape[:1]:
            raise ValueError(f"{name} must be [{len(X)}], like X's rows, got shape {column.shape}.")
    with _placed(chosen):
        return _fit_table(chosen, population, X, y, weights, LOSSES.index(loss), steps)


def _placed(backend: Backend) -> contextlib.AbstractContextManager[Any]:
    """The C++ kernel cannot run on an accelerator, where JAX would put the arrays."""
    is_elsewhere = backends.platform_of(backend) == "cpu" != jax.default_backend()
    return jax.default_device("cpu") if is_elsewhere else contextlib.nullcontext()


def _array(values: Any) -> Any:
    return values if isinstance(values, jax.Array) else np.asarray(values)


def _table(population: Population, X: Any) -> Any:
    X, tokens, constants = _array(X), population.tokens, population.constants
    if X.ndim != 2 or X.shape[1] == 0:
        raise ValueError(
            f"X must be [rows, features], got shape {X.shape}. For one feature, pass X[:, None]."
        )
    if tokens.ndim != 2 or tokens.shape != constants.shape:
        raise ValueError(
            f"A population's tokens and constants must both be [programs, slots], "
            f"got shapes {tokens.shape} and {constants.shape}."
        )
    return X


def _columns(X: jax.Array) -> jax.Array:
    return X.T[None].astype(jnp.float64 if X.dtype == jnp.float64 else jnp.float32)


@functools.partial(jax.jit, static_argnums=0)
def _evaluate_table(backend: Backend, population: Population, X: jax.Array) -> jax.Array:
    columns = _columns(X)
    if 0 in (len(population.tokens), len(X)):
        return jnp.zeros((len(population.tokens), len(X)), columns.dtype)
    constants = population.constants.astype(columns.dtype)
    return _differentiable(backend, population.tokens, constants, columns)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _differentiable(
    backend: Backend, tokens: jax.Array, constants: jax.Array, columns: jax.Array
) -> jax.Array:
    return backend.evaluate(Population(tokens, constants), columns)


@_differentiable.defjvp
def _with_tangent(backend: Backend, primals: Any, tangents: Any) -> tuple[jax.Array, jax.Array]:
    tokens, constants, columns = primals
    tangent = portable.evaluate_tangent(Population(tokens, constants), columns, *tangents[1:])
    return _differentiable(backend, *primals), tangent


@functools.partial(jax.jit, static_argnums=0)
def _fit_table(
    backend: Backend, population: Population, X: Any, y: Any, weights: Any, loss: int, steps: int
) -> Population:
    if 0 in (len(population.tokens), len(X)):
        return population
    data = Data(_columns(X), y[None], weights[None])
    fitted = backend.fit(population, data, Objective(loss), Effort(steps))
    return population._replace(constants=fitted.constants)
