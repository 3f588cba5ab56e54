"""What prior knowledge buys and costs. `units` carries on where it stopped."""

import argparse
import csv
import json
import time
import warnings
from pathlib import Path

import jax.numpy as jnp
import judge
import numpy as np
import problems
from costs import table
from journal import Journal

import gesr_jax


def units(args: argparse.Namespace) -> None:
    """Feynman laws missed with and without their units, on the same rows and seeds."""
    with Path(__file__).with_name("feynman_units.csv").open() as file:
        given = {row["name"]: row for row in csv.DictReader(file)}
    journal, misses = Journal(args.out), {"with": [], "without": []}
    for seed in args.seeds:
        for problem in problems.load("feynman", seed):
            law_units = given[problem.name]
            known = {f"x{i}": unit for i, unit in enumerate(law_units["units"].split())}
            for arm, option in (("with", known | {"y": law_units["target"]}), ("without", None)):
                key = {"problem": problem.name, "seed": seed, "units": arm}
                if not (row := journal.find(key)):
                    result = gesr_jax.search(
                        *problem.train, seed=seed, units=option, progress=False
                    )
                    score = judge.score(result.best.sympy(), problem, noisy=False)
                    row = journal.add(key, score | {"seconds": result.seconds})
                misses[arm] += [problem.name] * (not row["recovered"])
    print(json.dumps({arm: {"missed": len(laws), "laws": laws} for arm, laws in misses.items()}))


def groups(args: argparse.Namespace) -> None:
    """a_g * exp(-k_g * t) + 0.5 in 5 groups of 20 rows, with noise of 1% of y's deviation."""
    for seed in args.seeds:
        rng = np.random.default_rng(seed)
        t, group = rng.uniform(0, 5, 100), np.repeat(np.arange(5), 20)
        sizes, rates = rng.uniform(1, 5, 5), rng.uniform(0.3, 2, 5)
        y = sizes[group] * np.exp(-rates[group] * t) + 0.5
        y += 0.01 * y.std() * rng.standard_normal(100)
        result = gesr_jax.search({"t": t}, y, groups=group, seed=seed, progress=False)
        found, errors = (
            list(mapping.values())
            for mapping in (result.best.constants, result.best.standard_errors)
        )
        worst = (
            np.max(np.abs(np.subtract(found, [*sizes, *rates, 0.5]) / errors))
            if len(found) == 11
            else np.nan
        )
        print(
            f"{result.best}: worst constant {worst:.1f} standard errors off, {result.seconds:.1f} s"
        )


def losses(args: argparse.Namespace) -> None:
    X, y = table(200, 2)
    for seed in args.seeds:
        rng, wild = np.random.default_rng(seed), y.copy()
        wild[rng.choice(200, 10, replace=False)] += rng.normal(0, 100, 10)
        result = gesr_jax.search(X, wild, loss="huber", seed=seed, progress=False)
        print(f"Huber, 5% wild rows: {result.best} in {result.seconds:.1f} s")
    for name, options in (
        ("loss", {"loss": lambda p, y: jnp.log(jnp.cosh(p - y))}),
        (
            "operator",
            {"operators": ["+", "-", "*", "/", "exp", gesr_jax.Operator("wave", jnp.sin)]},
        ),
    ):
        began = time.perf_counter()
        result = gesr_jax.search(X, y, time_limit=60, progress=False, **options)
        print(
            f"Own {name}: {result.best} in {time.perf_counter() - began:.1f} s, compiling included"
        )


def rates(_: argparse.Namespace) -> None:
    """Candidates a second between the 15th generation and the last, on a noisy table."""
    X = np.random.default_rng(0).uniform(1, 3, (128, 5))
    y = X[:, 0] * X[:, 1] ** 2 * np.sin(X[:, 2] / X[:, 3]) + np.random.default_rng(1).normal(
        0, 0.3, 128
    )
    waves = dict.fromkeys(("sin", "cos", "exp"), 0)
    arms = {
        "none": {},
        "units": {"units": {"x0": "kg", "x1": "m/s", "x2": "m", "x3": "m", "x4": "s", "y": "J"}},
        "limits": {
            "constraints": {
                **{"max_depth": 7, "nesting": dict.fromkeys(waves, waves), "costs": {"exp": 2}},
                **{"arguments": {"^": (None, 1)}, "required": ["x0"], "offset": False},
            }
        },
        "shape": {"constraints": {"increasing": ["x0"], "bounds": (-30, None)}},
    }
    found = {name: [] for name in arms}
    for seed, name in enumerate([*arms] * 3):
        seen = []
        how = {"time_limit": 4, "guidance": "none", "seed": seed // len(arms), "progress": False}
        gesr_jax.search(X, y, callback=seen.append, **how, **arms[name])
        first, last = seen[4], seen[-1]
        found[name].append((last.evaluations - first.evaluations) / (last.seconds - first.seconds))
    for name, outcome in found.items():
        print(
            f"{name}: {np.median(outcome):,.0f}/s, "
            f"{np.median(outcome) / np.median(found['none']):.0%}"
        )


def main() -> None:
    measures = {study.__name__: study for study in (units, groups, losses, rates)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("measure", choices=measures)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--out", type=Path, default=Path("runs/units.jsonl"))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    measures[args.measure](args)


if __name__ == "__main__":
    main()
