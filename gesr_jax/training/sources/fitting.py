"""Fits the programs of many tasks in one call of the kernel."""

import functools
from typing import Any

import jax
import numpy as np

from gesr_jax.editors.tables import make_table
from gesr_jax.evolution.generation import MAX_FREE
from gesr_jax.fitters.base import Fitter, Landscape
from gesr_jax.kernels import backends
from gesr_jax.kernels.contract import Backend, Data, Fit, Objective
from gesr_jax.language.population import Population, stacked
from gesr_jax.training.tasks import Task


def host_backend() -> Backend:
    """Examples are made on the host wherever the kernel is, to leave accelerators to training."""
    return backends.choose("auto" if backends.cpu.why_missing() else "cpu")


def data_of(tasks: list[Task], rows: int) -> tuple[Data, np.ndarray]:
    """The tables, and their targets' variances."""
    tables = stacked([make_table(*task[1:], rows) for task in tasks])
    mean = np.sum(tables.weights * tables.target, axis=1, keepdims=True)
    variance = np.sum(tables.weights * (tables.target - mean) ** 2, axis=1)
    return Data(*tables[:3]), np.maximum(variance, np.float32(1e-30))


def fitted(
    fitter: Fitter,
    tokens: Any,
    constants: Any,
    tasks: list[Task],
    rows: int,
    linear_scaling: int,
    to_beat: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """For programs [tasks, P, L]: their constants, and 1 - R².

    A fit ends early if that will not fall below `to_beat` [tasks, P].
    """
    backend, (data, variance) = host_backend(), data_of(tasks, rows)
    programs, device = Population(tokens, constants.astype(np.float32)), backends.device_of(backend)
    if to_beat is not None:
        to_beat = (to_beat * variance[:, None]).astype(np.float32).ravel()
    fit = _fit(backend, fitter, linear_scaling, *jax.device_put((programs, data, to_beat), device))
    loss = np.asarray(fit.loss).reshape(tokens.shape[:2]).astype(float) / variance[:, None]
    return np.asarray(fit.constants).reshape(tokens.shape), loss


@functools.partial(jax.jit, static_argnums=(0, 1, 2))
def _fit(
    backend: Backend,
    fitter: Fitter,
    linear_scaling: int,
    programs: Population,
    data: Data,
    to_beat: Any,
) -> Fit:
    tasks, count, slots = programs.tokens.shape
    flat = jax.tree.map(lambda part: part.reshape(-1, slots), programs)
    dataset = np.repeat(np.arange(tasks, dtype=np.int32), count)
    objective = Objective(linear_scaling=linear_scaling, dataset=dataset)
    return fitter(jax.random.key(0), Landscape(backend, flat, data, objective, MAX_FREE, to_beat))
