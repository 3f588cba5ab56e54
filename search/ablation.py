"""What the editors add: laws recovered with each kind of guidance, on paired seeds.

`evaluations` gives every arm the same number of candidates, and `time` the same seconds.
`evolution` counts candidates too, with no other source of formulas. Run it again and it carries on
where it stopped.
"""

import argparse
import json
import warnings
import zlib
from pathlib import Path

import judge
import numpy as np
import problems
from controls import untrained
from journal import Journal, Row
from run import select
from scipy import stats

import gesr_jax
from gesr_jax.editors import Editors, Guidance, load_editors
from gesr_jax.editors.schedule import automatic
from gesr_jax.evolution import hardware
from gesr_jax.fitters import LevenbergMarquardt

BUDGET = 40_000
GUIDANCE = {
    "first population": Guidance(mutation=0.75, crossover=0, first_population_only=True),
    "insertion": Guidance(mutation=0, crossover=0, insertion=0.25),
    "mutation and insertion": Guidance(mutation=0.5, crossover=0, insertion=0.25),
    "untrained": "both",
}
# Unguided search also gets larger budgets, to show how many evaluations the editors are worth.
ARMS = {
    "evaluations": [
        *(("none", budget) for budget in (BUDGET, 60_000, 100_000, 200_000)),
        *((name, BUDGET) for name in ("first population", "mutation", "both")),
        *((name, BUDGET) for name in ("insertion", "mutation and insertion")),
    ],
    "evolution": [
        *(("none", budget) for budget in (100_000, 400_000)),
        *((name, 100_000) for name in ("mutation", "mutation and insertion")),
    ],
    "time": [(name, seconds) for seconds in (3, 10) for name in ("none", "auto")],
}


def attempt(
    problem: problems.Problem, mode: str, name: str, limit: int, seed: int, editors: Editors
) -> Row:
    options = {"time_limit" if mode == "time" else "max_evaluations": limit}
    if mode != "time":  # they go further in small generations, so all arms get those
        options["backend"] = gesr_jax.Hardware(population=hardware.SMALL)
    if mode == "evolution":  # sources take a step an epoch, so a larger budget gives them more too
        options["config"] = gesr_jax.Config(sources=())
    result = gesr_jax.search(
        *problem.train,
        **options,
        seed=seed,
        guidance=GUIDANCE.get(name, name),
        editors=untrained(editors) if name == "untrained" else editors,
        progress=False,
    )
    facts = {
        key: getattr(result, key)
        for key in ("evaluations", "guided_evaluations", "stop_reason", "seconds")
    }
    return facts | judge.score(result.best.sympy(), problem, noisy=False)


def repeats(mode: str, name: str, limit: int, earlier: Row, auto: Guidance) -> bool:
    """Whether this arm would only repeat an earlier search that ended well inside its limit."""
    is_alike = earlier["guidance"] == name or (
        mode == "time" and earlier["evaluations"] < auto.after
    )
    used = earlier["seconds"] / 0.7 if mode == "time" else earlier["evaluations"]
    return is_alike and earlier["stop_reason"] == "exact" and used < min(limit, earlier["limit"])


def report(mode: str, outcomes: dict[tuple[str, int], list[list[Row]]]) -> None:
    """Intervals are of 95%, by a bootstrap over problems that keeps each one's seeds together."""
    found = {
        arm: np.array([[row["recovered"] for row in seed_rows] for seed_rows in rows], float).mean(
            axis=1
        )
        for arm, rows in outcomes.items()
    }
    for (name, limit), recovered in found.items():
        gain = 100 * (recovered - found["none", limit if mode == "time" else ARMS[mode][0][1]])
        interval = stats.bootstrap([gain], np.mean, method="percentile", rng=0).confidence_interval
        rows = [row for seeds in outcomes[name, limit] for row in seeds]
        figures = {
            "recovered": 100 * recovered.mean(),
            "gain": gain.mean(),
            "low": interval.low,
            "high": interval.high,
        }
        figures["mean_seconds"] = np.mean([row["seconds"] for row in rows])
        print(
            json.dumps(
                {"guidance": name, "limit": limit, "runs": len(rows)}
                | {k: round(v, 2) for k, v in figures.items()}
            )
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=ARMS)
    parser.add_argument("suites", nargs="*", default=["feynman:3", "classic:3", "sciences:2"])
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    parser.add_argument("--editors", help="a training run's folder")
    parser.add_argument("--untrained", action="store_true", help="add untrained editors as an arm")
    parser.add_argument("--only", nargs="+", help="kinds of guidance, at the smallest limit alone")
    parser.add_argument("--out", type=Path, default=Path("runs/ablation.jsonl"))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    editors = load_editors(args.editors)
    auto = automatic(editors, hardware.place("auto"), LevenbergMarquardt())
    weights = zlib.crc32(b"".join(array.tobytes() for array in editors.weights.values()))

    least = ARMS[args.mode][0][1]
    arms = ARMS[args.mode] + [("untrained", least)] * (args.untrained and args.mode != "time")
    if args.only:
        arms = [(name, least) for name in dict.fromkeys(["none", *args.only])]
    journal, outcomes = Journal(args.out), {arm: {} for arm in arms}
    for seed in args.seeds:
        for problem in (selected for spec in args.suites for selected in select(spec, seed, None)):
            title, done = f"{problem.suite}/{problem.name}", []
            for name, limit in arms:
                key = {
                    "mode": args.mode,
                    "problem": title,
                    "seed": seed,
                    "editors": None if name == "none" else f"{weights} {auto}",
                    "guidance": name,
                    "limit": limit,
                }
                if not (row := journal.find(key)):
                    same = next(
                        (
                            earlier
                            for earlier in done
                            if repeats(args.mode, name, limit, earlier, auto)
                        ),
                        None,
                    )
                    outcome = same or attempt(problem, args.mode, name, limit, seed, editors)
                    row = journal.add(key, {k: v for k, v in outcome.items() if k not in key})
                done.append(row)
                outcomes[name, limit].setdefault(title, []).append(row)
    report(args.mode, {arm: list(by_problem.values()) for arm, by_problem in outcomes.items()})


if __name__ == "__main__":
    main()
