"""What a mechanism gains, and what an option costs: laws recovered on paired seeds.

Run it again and it carries on where it stopped.
"""

import argparse
import dataclasses
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
from journal import Journal, Row
from problems import Problem, evaluate
from run import attempt, select, warm_up

from gesr_jax import Config
from gesr_jax.evolution.config import EvolutionConfig
from gesr_jax.problem.transforms import TargetTransform

Arm = Callable[[Problem], tuple[Problem, Row]]  # gives the table and the options of `search`


def given(**options: object) -> Arm:
    return lambda problem: (problem, options)


def islands(**fields: object) -> Arm:
    return given(config=Config(evolution=EvolutionConfig(**fields)))


def true_shape(problem: Problem) -> tuple[Problem, Row]:
    """The sign that the law has, and each column in which it rises or falls, all over the box."""
    X, rng = problem.train[0], np.random.default_rng(0)
    low, high = X.min(axis=0), X.max(axis=0)
    points = low + (high - low) * rng.uniform(-0.2, 1.2, (20_000, len(low))).clip(0, 1)
    y, shape = evaluate(problem.truth, points), {"increasing": [], "decreasing": []}
    if not np.isfinite(y).all():
        return problem, {}
    for column, step in enumerate(np.diag(1e-4 * (high - low))):
        rise = evaluate(problem.truth, np.minimum(points + step, high)) - y
        for name, sign in (("increasing", 1), ("decreasing", -1)):
            shape[name] += [f"x{column}"] * bool(rise.any() and (sign * rise >= 0).all())
    shape["sign"] = "positive" if (y >= 0).all() else "negative" if (y <= 0).all() else None
    return problem, {"constraints": shape}


def two_identical_groups(problem: Problem) -> tuple[Problem, Row]:
    X, y = problem.train
    twice = dataclasses.replace(problem, train=(np.vstack([X, X]), np.tile(y, 2)))
    return twice, {"groups": np.repeat([0, 1], len(y))}


ARMS: dict[str, Arm] = {
    "default": given(),
    "no-structure": given(config=Config().without("symmetry detection", "enumeration")),
    "no-symmetries": given(config=Config().without("symmetry detection")),
    "no-enumeration": given(config=Config().without("enumeration")),
    "no-pursuit": given(config=Config().without("matching pursuit", "redecomposition")),
    "no-elites": given(
        config=Config().without("univariate parts", "redecomposition", "subexpressions")
    ),
    "no-rational": given(config=Config().without("rational laws")),
    "no-sinusoids": given(config=Config().without("sinusoids")),
    "no-refining": islands(refining_share=0, wait_after_growth=1),
    "whole-fits": islands(stops_hopeless_fits=False),
    "no-transforms": islands(target_transforms=(TargetTransform.NONE,)),
    "depth": given(constraints={"max_depth": 30}),
    "shape": true_shape,
    "huber": given(loss="huber"),
    "huber-unrelaxed": given(
        loss="huber", config=Config(evolution=EvolutionConfig(relaxed=(False,)))
    ),
    "groups": two_identical_groups,
}


def report(outcomes: dict[str, list[Row]], seeds: list[int]) -> None:
    print("| Arm | Recovered | By seed | Lost | Gained | Time |\n" + "|---" * 6 + "|")
    whole = np.array([row["recovered"] for row in outcomes["default"]])
    for arm, rows in outcomes.items():
        found = np.array([row["recovered"] for row in rows])
        by_seed = ", ".join(map(str, found.reshape(len(seeds), -1).sum(axis=1)))
        changes = f"{np.sum(whole & ~found)} | {np.sum(found & ~whole)}"
        seconds = np.mean([row["seconds"] for row in rows])
        print(f"| {arm} | {found.sum()} of {len(rows)} | {by_seed} | {changes} | {seconds:.1f} s |")


def report_errors(outcomes: dict[str, list[Row]], seeds: list[int]) -> None:
    """For tables without a known law. The error is the geometric mean of 1 - R2 on test rows."""
    print("| Arm | Error | By seed | Worse | Better | Size |\n" + "|---" * 6 + "|")
    logs = {arm: np.log([1 - row["r2"] for row in rows]) for arm, rows in outcomes.items()}
    for arm, arm_logs in logs.items():
        by_seed = ", ".join(
            f"{x:.4f}" for x in np.exp(arm_logs.reshape(len(seeds), -1).mean(axis=1))
        )
        changes = f"{np.sum(arm_logs > logs['default'])} | {np.sum(arm_logs < logs['default'])}"
        size = np.mean([row.get("size", 0) for row in outcomes[arm]])
        print(f"| {arm} | {np.exp(arm_logs.mean()):.4f} | {by_seed} | {changes} | {size:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["composites"])
    parser.add_argument("--arms", nargs="+", choices=ARMS, required=True)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--evaluations", type=int, help="a second limit")
    parser.add_argument("--noise", type=float, default=0, help="as a share of y's deviation")
    parser.add_argument("--data", type=Path, help="the folder of strogatz/ and blackbox/")
    parser.add_argument("--out", type=Path, default=Path("runs/mechanisms.jsonl"))
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    journal, outcomes = Journal(args.out), {arm: [] for arm in ["default", *args.arms]}
    warm_up("gesr", {})
    for seed in args.seeds:
        settings = {"method": "gesr", "noise": args.noise, "noise_kind": "deviation"}
        settings |= {"seed": seed, "limit": args.seconds, "evaluations": args.evaluations}
        for problem in (
            selected for spec in args.suites for selected in select(spec, seed, args.data)
        ):
            for arm, rows in outcomes.items():
                key, (table, options) = {"problem": problem.label, "arm": arm}, ARMS[arm](problem)
                run = settings | {"options": {"max_evaluations": args.evaluations} | options}
                key |= settings
                rows.append(journal.find(key) or journal.add(key, attempt(table, run)))
    has_laws = all(row["recovered"] is not None for row in outcomes["default"])
    (report if has_laws else report_errors)(outcomes, args.seeds)


if __name__ == "__main__":
    main()
