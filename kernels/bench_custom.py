"""Candidates a second in a whole search with a custom operator or loss, beside a built-in one."""

import argparse
import json
import time
from pathlib import Path

import jax.numpy as jnp
import numpy as np

import gesr_jax
from gesr_jax.problem.options import DEFAULT_OPERATORS

ARITHMETIC = ["+", "-", "*", "/"]
SOFTPLUS = gesr_jax.Operator("softplus", lambda a: jnp.logaddexp(0, a))


def pseudo_huber(prediction, y):
    return jnp.sqrt(1 + (prediction - y) ** 2) - 1


def rates(X: np.ndarray, y: np.ndarray, budget: int, **options) -> np.ndarray:
    """By the wall clock and by CPU time, from the first epoch to the last."""
    marks = []

    def mark(progress: gesr_jax.Progress) -> None:
        marks.append((progress.evaluations, time.perf_counter(), time.process_time()))

    # The sources and the editors are left out, since they do the same work in either search.
    alone = {"config": gesr_jax.Config(sources=()), "guidance": "none", "polish": False}
    how = {"max_evaluations": budget, "seed": 0, "callback": mark, "progress": False}
    gesr_jax.search(X, y, **how, **alone, **options)
    evaluations, *seconds = np.subtract(marks[-1], marks[0])
    return evaluations / np.array(seconds)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--evaluations", type=int, default=400_000, help="of each search")
    parser.add_argument("--out", type=Path, help="for the figures, as lines of JSON")
    args = parser.parse_args()
    rng = np.random.default_rng(0)
    X = rng.uniform(-2, 2, (128, 4))
    y = X[:, 0] * np.logaddexp(0, 2 * X[:, 1]) + np.tanh(X[:, 2]) + rng.normal(0, 0.1, 128)
    pairs = {
        "logaddexp(0, a) beside the defaults": [{"operators": [*DEFAULT_OPERATORS, SOFTPLUS]}, {}],
        "logaddexp(0, a) in place of tanh": [
            {"operators": [*ARITHMETIC, f]} for f in (SOFTPLUS, "tanh")
        ],
        "pseudo-Huber in place of Huber": [
            {"loss": loss} for loss in (pseudo_huber, gesr_jax.Huber(1))
        ],
    }
    rows = []
    for name, pair in pairs.items():
        custom, built_in = (rates(X, y, args.evaluations, **options) for options in pair)
        wall, cpu = custom / built_in
        print(f"{name}: {custom[0]:,.0f} a second, {wall:.0%} ({cpu:.0%} by CPU time)")
        rows.append({"name": name, "custom": custom[0], "built_in": built_in[0]})
    if args.out:
        args.out.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    main()
