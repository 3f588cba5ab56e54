"""Times BFGS and L-BFGS on a population against plain `vmap(optax.lbfgs)`, at equal final loss."""

import argparse
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax

from gesr_jax import Population, fitters, kernels
from gesr_jax.fitters.base import Landscape
from gesr_jax.kernels import backends
from gesr_jax.kernels.contract import Data, Objective
from gesr_jax.language.operators import CONSTANT
from gesr_jax.language.population import from_trees
from gesr_jax.profiling.workload import losses, median_seconds, table, typical, workload

BUDGETS = (16, 32, 48, 64, 96, 128, 192)  # of losses and gradients; the least that is enough


def plain_optax(population: Population, X: np.ndarray, y: np.ndarray, steps: int) -> Any:
    """Optax's own loop and line search, written for one program and vmapped. Keeps its best."""

    def fit_one(tokens: jax.Array, start: jax.Array) -> jax.Array:
        def loss(constants: jax.Array) -> jax.Array:
            program = Population(
                tokens[None], jnp.where(tokens == CONSTANT, constants, start)[None]
            )
            return jnp.mean((kernels.evaluate(program, X, backend="jax")[0] - y) ** 2)

        def step(_: int, carry: Any) -> Any:
            point, state, best, best_loss = carry
            value, gradient = optax.value_and_grad_from_state(loss)(point, state=state)
            move, state = solver.update(
                gradient, state, point, value=value, grad=gradient, value_fn=loss
            )
            point, value = point + move, optax.tree_utils.tree_get(state, "value")
            return (
                point,
                state,
                jnp.where(value < best_loss, point, best),
                jnp.fmin(value, best_loss),
            )

        solver = optax.lbfgs()
        return jax.lax.fori_loop(0, steps, step, (start, solver.init(start), start, loss(start)))[2]

    compiled = jax.jit(jax.vmap(fit_one))
    return lambda: compiled(*population).block_until_ready()


def ours(fitter: Any, backend: str, population: Population, X: np.ndarray, y: np.ndarray) -> Any:
    data = jax.device_put(Data(X.T[None], y[None], np.ones_like(y)[None]))
    most = int(np.max(np.sum(np.asarray(population.tokens) == CONSTANT, axis=1)))

    @jax.jit
    def fit(population: Population, data: Data) -> jax.Array:
        landscape = Landscape(backends.choose(backend), population, data, Objective(), most)
        return fitter(jax.random.key(0), landscape).constants

    return lambda: fit(population, data).block_until_ready()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=128)
    parser.add_argument("--steps", type=int, default=8, help="of the baseline")
    args = parser.parse_args()
    X, y = table(128)
    population = from_trees(workload(args.programs, X))

    def final_loss(run: Any) -> float:
        return typical(losses(kernels.evaluate(population._replace(constants=run()), X), y))

    baseline = plain_optax(population, X, y, args.steps)
    goal, runs = final_loss(baseline), {}
    for kind, backend in ((fitters.LBFGS, "cpu"), (fitters.BFGS, "cpu"), (fitters.LBFGS, "jax")):
        for steps in BUDGETS:
            run = ours(kind(steps=steps), backend, population, X, y)
            if (loss := final_loss(run)) <= goal:
                break
        note = "" if loss <= goal else " (NOT EQUAL)"
        runs[f"{kind.__name__} on {backend}, {steps} gradients, loss {loss:.3f}{note}"] = run
    slow, *fast = median_seconds(baseline, *runs.values(), rounds=1)
    label = f"vmap(optax.lbfgs), {args.steps} steps, loss {goal:.3f}"
    print(f"{label:45} {args.programs / slow:9,.1f} fits/s")
    for label, seconds in zip(runs, fast, strict=True):
        print(f"{label:45} {args.programs / seconds:9,.1f} fits/s {slow / seconds:8,.0f}x")


if __name__ == "__main__":
    main()
