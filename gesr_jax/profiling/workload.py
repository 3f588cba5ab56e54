"""The random formulas that the benchmarks share, and how they are timed."""

import time
from collections.abc import Callable
from typing import Any

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, values, variable

COLUMNS = 5
BINARY = (op.ADD, op.SUB, op.MUL, op.DIV)
UNARY = (op.SIN, op.COS, op.EXP, op.LOG, op.SQRT, op.SQUARE)


def random_tree(rng: np.random.Generator, size: int) -> Node:
    if size == 1:
        if rng.random() < 0.4:
            return constant(rng.uniform(0.5, 2))
        return variable(int(rng.integers(COLUMNS)))
    if size == 2 or rng.random() < 0.2:
        return call(UNARY[rng.integers(len(UNARY))], random_tree(rng, size - 1))
    left = int(rng.integers(1, size - 1))
    return call(BINARY[rng.integers(4)], random_tree(rng, left), random_tree(rng, size - 1 - left))


def workload(count: int, X: np.ndarray, sizes: range = range(9, 30)) -> list[Node]:
    """Formulas with constants that are finite on every row, so that neither side can quit early."""
    rng = np.random.default_rng(0)
    trees: list[Node] = []
    while len(trees) < count:
        tree = random_tree(rng, int(rng.integers(sizes.start, sizes.stop)))
        if tree.free_values() and np.all(np.abs(values(tree, X.T.astype(float))) < 1e6):
            trees.append(tree)
    return trees


def table(rows: int) -> tuple[np.ndarray, np.ndarray]:
    X = np.random.default_rng(1).uniform(0.5, 2, (rows, COLUMNS)).astype(np.float32)
    return X, X[:, 0] * np.sin(2 * X[:, 1]) + X[:, 2] / X[:, 3]


def losses(predictions: Any, y: np.ndarray) -> np.ndarray:
    with np.errstate(all="ignore"):
        return np.mean((np.asarray(predictions, float) - y) ** 2, axis=1)


def typical(losses: np.ndarray) -> float:
    """The geometric mean, with losses that are huge or undefined counted as 1e6."""
    return float(np.exp(np.mean(np.log(np.fmin(losses, 1e6)))))


def median_seconds(*tasks: Callable[[], Any], rounds: int = 7) -> list[float]:
    """Takes the tasks in turn, so that a change in the machine's speed meets them all."""
    samples: list[list[float]] = [[] for _ in tasks]
    for _ in range(rounds):
        for task, timings in zip(tasks, samples, strict=True):
            task()
            calls, start = 0, time.perf_counter()
            while calls == 0 or time.perf_counter() - start < 0.1:
                task()
                calls += 1
            timings.append((time.perf_counter() - start) / calls)
    return [float(np.median(timings)) for timings in samples]
