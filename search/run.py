"""Runs a method over benchmark suites. Run it again and it carries on where it stopped."""

import argparse
import itertools
import json
import time
import warnings
from pathlib import Path

import judge
import numpy as np
import problems
from halves import half_of
from journal import Journal, Row
from methods import METHODS


def attempt(problem: problems.Problem, settings: Row) -> Row:
    X, y = problem.train
    rng = np.random.default_rng(settings["seed"])
    if settings["noise_kind"] == "span":
        y = y + settings["noise"] * np.ptp(y) * rng.uniform(-1, 1, len(y))
    elif settings["noise"]:  # the deviation of huge values overflows, and 0 times that is NaN
        y = y + settings["noise"] * y.std() * rng.standard_normal(len(y))
    method, start = METHODS[settings["method"]], time.perf_counter()
    try:
        formula = method(X, y, settings["limit"], settings["seed"], **settings["options"])
        seconds = round(time.perf_counter() - start, 2)
        return {"seconds": seconds} | judge.score(formula, problem, noisy=settings["noise"] > 0)
    except Exception as error:  # a crash is a miss, and the run goes on
        recovered = None if problem.truth is None else False
        seconds = round(time.perf_counter() - start, 2)
        return {"seconds": seconds, "r2": 0.0, "recovered": recovered, "error": repr(error)[:300]}


def warm_up(method: str, options: Row) -> None:
    """So that no problem's time includes the first compilation."""
    X = np.random.default_rng(0).uniform(1, 2, (100, 2))
    METHODS[method](X, X.prod(axis=1), 120 if method == "pysr" else 2, 0, **options)


def summary(rows: list[Row], limit: float) -> Row:
    verdicts = [row["recovered"] for row in rows if row["recovered"] is not None]
    r2 = [row["r2"] for row in rows]
    return {
        "problems": len(rows),
        "recovered": sum(verdicts) if verdicts else None,
        "mean_r2": round(float(np.mean(r2)), 4),
        "median_r2": round(float(np.median(r2)), 4),
        "mean_size": round(float(np.mean([row["size"] for row in rows if "size" in row] or 0)), 1),
        "mean_seconds": round(float(np.mean([row["seconds"] for row in rows])), 2),
        "late": sum(row["seconds"] > 1.1 * limit + 1 for row in rows),
        "errors": sum("error" in row for row in rows),
    }


def select(spec: str, seed: int, data: Path | None) -> list[problems.Problem]:
    """NAME, then any of :K for every K-th problem, :tuning, :held-out, a part or a problem."""
    suite, *parts = spec.split(":")
    chosen = problems.load(suite, seed, data)
    for part in parts:
        if part.isdigit():
            chosen = chosen[:: int(part)]
        elif named := [problem for problem in chosen if problem.name == part]:
            chosen = named
        elif not (
            chosen := [
                problem for problem in chosen if part in (problem.suite, half_of(problem.label))
            ]
        ):
            raise SystemExit(f"{suite} has no part named {part!r}.")
    return chosen


def missed(chosen: list[problems.Problem], earlier: Path, most: int) -> list[problems.Problem]:
    """So many, evenly spaced, of those that some search in the journal `earlier` missed."""
    labels = {row["problem"] for row in Journal(earlier).rows if row["recovered"] is False}
    misses = [problem for problem in chosen if problem.label in labels]
    count = min(most, len(misses))
    return [misses[index * len(misses) // count] for index in range(count)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="+", help=select.__doc__)
    parser.add_argument("--method", choices=METHODS, default="gesr")
    parser.add_argument("--seconds", type=float, default=10, help="the limit for each problem")
    parser.add_argument(
        "--noise", type=float, nargs="+", default=[0], help="as shares of y's deviation or span"
    )
    parser.add_argument(
        "--noise-kind",
        choices=["deviation", "span"],
        default="deviation",
        help="Gaussian, or uniform as in the GESR paper",
    )
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument(
        "--options", type=json.loads, default={}, help="JSON keywords of the method"
    )
    parser.add_argument("--missed-in", type=Path, help="only 20 of the laws that this file missed")
    parser.add_argument("--data", type=Path, help="the folder of strogatz/ and blackbox/")
    parser.add_argument(
        "--out", type=Path, default=Path("runs/suites.jsonl"), help="a line a problem"
    )
    args = parser.parse_args()
    if args.missed_in and not args.missed_in.is_file():
        parser.error(f"--missed-in: there is no file {args.missed_in}")
    warnings.simplefilter("ignore")

    shared = {key: getattr(args, key) for key in ("method", "noise_kind", "seed", "options")}
    journal, warm = Journal(args.out), False
    for noise, spec in itertools.product(args.noise, args.suites):
        settings, rows = shared | {"noise": noise, "limit": args.seconds}, []
        chosen = select(spec, args.seed, args.data)
        for problem in missed(chosen, args.missed_in, 20) if args.missed_in else chosen:
            key = {"problem": problem.label} | settings
            if not (warm or journal.find(key)):
                warm_up(args.method, args.options)
                warm = True
            rows.append(journal.find(key) or journal.add(key, attempt(problem, settings)))
        print(json.dumps({"suite": spec, "noise": noise} | summary(rows, args.seconds)), flush=True)


if __name__ == "__main__":
    main()
