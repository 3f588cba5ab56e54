"""What each mechanism of the search gains: what is found without it, on paired seeds.

Run it again and it carries on where it stopped.
"""

import argparse
import contextlib
import math
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
from journal import Journal, Row
from run import attempt, select, warm_up

from gesr_jax.evolution import island_configs, islands, refining, structure
from gesr_jax.problem.transforms import TargetTransform
from gesr_jax.sources.enumeration import meet_in_the_middle
from gesr_jax.sources.symmetries import reduction

# What each arm replaces: a module or class, and the new values of its attributes.
WITHOUT = {
    "nothing": (island_configs, {}),
    "scout": (structure, {"SETS_OUT": math.inf}),
    "reduction": (reduction, {"MOST_COLUMNS": 0}),
    "pairs": (meet_in_the_middle, {"MOST_COLUMNS": 0}),
    "refining": (refining, {"SHARE": 0, "WAIT_AFTER_GROWTH": 1}),
    "transforms": (island_configs, {"TRANSFORMS": (TargetTransform.NONE,)}),
    "families": (island_configs, {"FAMILIES": (island_configs.EVERY,)}),
    "restarts": (islands, {"PATIENCE": math.inf}),
}


def without(arm: str) -> contextlib.AbstractContextManager:
    owner, attributes = WITHOUT[arm]
    return mock.patch.multiple(owner, **attributes) if attributes else contextlib.nullcontext()


def report(outcomes: dict[str, list[Row]], seeds: list[int]) -> None:
    print("| Without | Recovered | By seed | Lost | Gained | Time |\n" + "|---" * 6 + "|")
    whole = np.array([row["recovered"] for row in outcomes["nothing"]])
    for arm, rows in outcomes.items():
        found = np.array([row["recovered"] for row in rows])
        by_seed = ", ".join(map(str, found.reshape(len(seeds), -1).sum(axis=1)))
        changes = f"{np.sum(whole & ~found)} | {np.sum(found & ~whole)}"
        seconds = np.mean([row["seconds"] for row in rows])
        print(f"| {arm} | {found.sum()} of {len(rows)} | {by_seed} | {changes} | {seconds:.1f} s |")


def report_errors(outcomes: dict[str, list[Row]], seeds: list[int]) -> None:
    """For tables without a known law. The error is the geometric mean of 1 - R2 on test rows."""
    print("| Without | Error | By seed | Worse | Better | Size |\n" + "|---" * 6 + "|")
    logs = {arm: np.log([1 - row["r2"] for row in rows]) for arm, rows in outcomes.items()}
    for arm, arm_logs in logs.items():
        by_seed = ", ".join(
            f"{x:.4f}" for x in np.exp(arm_logs.reshape(len(seeds), -1).mean(axis=1))
        )
        changes = f"{np.sum(arm_logs > logs['nothing'])} | {np.sum(arm_logs < logs['nothing'])}"
        size = np.mean([row.get("size", 0) for row in outcomes[arm]])
        print(f"| {arm} | {np.exp(arm_logs.mean()):.4f} | {by_seed} | {changes} | {size:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["composites"])
    parser.add_argument("--arms", nargs="+", choices=WITHOUT, default=list(WITHOUT))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--seconds", type=float, default=4)
    parser.add_argument("--data", type=Path, help="the folder of strogatz/ and blackbox/")
    parser.add_argument("--out", type=Path, default=Path("runs/mechanisms.jsonl"))
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    journal, outcomes = Journal(args.out), {arm: [] for arm in ["nothing", *args.arms]}
    warm_up("gesr", {})
    for seed in args.seeds:
        settings = {"method": "gesr", "noise": 0, "noise_kind": "deviation", "options": {}}
        settings |= {"seed": seed, "limit": args.seconds}
        for problem in (
            selected for spec in args.suites for selected in select(spec, seed, args.data)
        ):
            for arm, rows in outcomes.items():
                key = {"problem": problem.label, "without": arm} | settings
                with without(arm):
                    rows.append(journal.find(key) or journal.add(key, attempt(problem, settings)))
    has_laws = all(row["recovered"] is not None for row in outcomes["nothing"])
    (report if has_laws else report_errors)(outcomes, args.seeds)


if __name__ == "__main__":
    main()
