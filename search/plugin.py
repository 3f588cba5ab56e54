"""DEAP with and without the editors, as examples/guide_deap.py sets it up."""

import argparse
import json
import runpy
import time
from pathlib import Path

import numpy as np
from run import select

EXAMPLE = runpy.run_path(str(Path(__file__).resolve().parents[1] / "examples" / "guide_deap.py"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["feynman:4"])
    parser.add_argument("--evaluations", type=int, default=4000)
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    args = parser.parse_args()
    chosen = [
        (problem, seed)
        for seed in args.seeds
        for spec in args.suites
        for problem in select(spec, seed, None)
    ]
    for guided in (False, True):
        EXAMPLE["Evolution"](*chosen[-1][0].train, guided).run(
            500
        )  # so that compiling is not timed
        start = time.perf_counter()
        runs = [
            EXAMPLE["Evolution"](*problem.train, guided, seed).run(args.evaluations)
            for problem, seed in chosen
        ]
        errors = np.array([best.fitness.values[0] for best, _ in runs])
        figures = {
            "runs": len(runs),
            "exact": int(np.sum(errors <= EXAMPLE["EXACT"])),
            "mean_r2": round(1 - errors.mean(), 4),
        }
        print(
            json.dumps(
                {"guided": guided, **figures, "seconds": round(time.perf_counter() - start)}
            ),
            flush=True,
        )


if __name__ == "__main__":
    main()
