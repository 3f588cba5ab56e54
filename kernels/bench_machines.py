"""Every backend that can run here against the plain `vmap(scan(switch))`, on its own device."""

import argparse
import functools
import json

import jax
import numpy as np
import plain_machine

from gesr_jax import kernels
from gesr_jax.evolution.compilation import keep_buffers_mapped
from gesr_jax.kernels import backends
from gesr_jax.language.population import from_trees
from gesr_jax.profiling import workload as load

KINDS = {"evaluation": "", "fit": " fit"}


def measure(programs: int, rows: int, names: list[str]) -> dict:
    """Through the public calls, so that checking, sorting and scheduling all count."""
    X, y = load.table(rows)
    trees = load.workload(min(programs, 1024), X)
    population = from_trees([trees[index % len(trees)] for index in range(programs)])
    # The baseline is spared the operators that the workload does not use.
    plain = jax.jit(functools.partial(plain_machine.evaluate, operators=load.BINARY + load.UNARY))
    tasks = {"plain": functools.partial(plain, population, jax.device_put(X.T))}
    for name in names:
        placed = jax.device_put((population, X, y), backends.device_of(backends.choose(name)))
        tasks[name] = functools.partial(kernels.evaluate, *placed[:2], backend=name)
        tasks[f"{name} fit"] = functools.partial(kernels.fit, *placed, backend=name)
        agree = np.isclose(tasks[name](), tasks["plain"](), rtol=1e-3, atol=1e-4).mean()
        assert agree > 0.999, f"{name} agrees with the plain machine on only {agree:.2%} of values"
    waited = (lambda task=task: jax.block_until_ready(task()) for task in tasks.values())
    seconds = dict(zip(tasks, load.median_seconds(*waited), strict=True))
    work = np.count_nonzero(population.tokens) * rows
    report = {"programs": programs, "rows": rows, "plain": float(f"{work / seconds['plain']:.3g}")}
    for name in names:
        report[name] = {
            "nodes_by_rows_a_second": float(f"{work / seconds[name]:.3g}"),
            "over_plain": round(seconds["plain"] / seconds[name], 1),
            "fits_a_second": round(programs / seconds[f"{name} fit"]),
        }
    for name in set(names) - {"jax"} if "jax" in names else ():
        ratios = {
            kind: seconds[f"jax{suffix}"] / seconds[name + suffix] for kind, suffix in KINDS.items()
        }
        report[name]["over_jax"] = {kind: round(ratio, 1) for kind, ratio in ratios.items()}
    return report


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--programs", type=int, default=1024)
    parser.add_argument("--rows", type=int, nargs="+", default=[128, 1024])
    parser.add_argument("--backend", nargs="+", default=backends.usable())
    args = parser.parse_args()
    keep_buffers_mapped()
    for rows in args.rows:
        print(json.dumps(measure(args.programs, rows, args.backend)), flush=True)


if __name__ == "__main__":
    main()
