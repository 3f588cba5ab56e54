"""The study of constant optimisers, after dos Reis, Caminha and Penna (2024).

Twelve variants x ten problems x two operator sets x several seeds, with scaling, polishing and
snapping off. Run it again and it carries on where it stopped.
"""

import argparse
import itertools
import time
from pathlib import Path
from typing import Any

import problems
from journal import Journal, Row
from study_report import report

import gesr_jax
from gesr_jax import fitters, metrics
from gesr_jax.evolution.config import EvolutionConfig

LOCAL = {
    "BFGS": fitters.BFGS,
    "CG": fitters.ConjugateGradient,
    "LM": fitters.LevenbergMarquardt,
    "Nelder-Mead": fitters.NelderMead,
}
VARIANTS: dict[str, Any] = {
    **{
        name + suffix: fitter(start=start)
        for name, fitter in LOCAL.items()
        for suffix, start in (("", "current"), (" random", "random"))
    },
    "PSO": "pso",
    "DE": "de",
    "Dual annealing": "dual-annealing",
    "None": "none",
}

ARITHMETIC = ["+", "-", "*", "/"]
STANDARD = ["square", "cube", "sqrt", "sin", "cos", "tan", "tanh", "abs", "log", "exp", "expneg"]
SPECIFIC = {  # the paper's Table 1
    "F1": ["square"],
    "F4": ["sin", "cos"],
    "F5": ["log"],
    "F6": ["sqrt"],
    "F7": ["exp", "expneg"],
    "F11": ["cos", "sin", "cube"],
    "Logistic": ["exp", "expneg"],
    "Projectile": ["square"],
    "Pendulum": ["exp", "expneg", "cos", "sin"],
    "Decay": ["exp", "expneg"],
}
MAX_SIZE = 25


def attempt(problem: problems.Problem, variant: str, operators: str, seed: int, budget: int) -> Row:
    start = time.process_time()  # unlike the clock, this hardly notices other work on the machine
    result = gesr_jax.search(
        *problem.train,
        operators=ARITHMETIC + (STANDARD if operators == "standard" else SPECIFIC[problem.name]),
        fitter=VARIANTS[variant],
        max_evaluations=budget,
        # Only one of the optimisers would end hopeless fits early.
        config=gesr_jax.Config(evolution=EvolutionConfig(stops_hopeless_fits=False)),
        max_size=MAX_SIZE,
        seed=seed,
        scaling=False,
        polish=False,
        snap=False,
        progress=False,
    )
    seconds = time.process_time() - start
    X, y = problem.test
    predicted = result.predict(X)
    return {
        "mse": metrics.mse(y, predicted),
        "r2": metrics.r2(y, predicted),
        "distance": metrics.tree_edit_distance(result.best, problem.truth),
        "size": result.best.size,
        "evaluations": result.evaluations,
        "cpu_seconds": round(seconds, 3),
        "formula": str(result.best),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--evaluations", type=int, default=20_000, help="the budget of each search")
    parser.add_argument("--out", type=Path, default=Path("runs/study"), help="for rows and figures")
    args = parser.parse_args()

    journal, rows = Journal(args.out / "rows.jsonl"), []
    for seed in range(args.seeds):
        loaded = problems.load("constants", seed)
        for variant, problem, operators in itertools.product(
            VARIANTS, loaded, ("standard", "specific")
        ):
            settings = {
                "variant": variant,
                "operators": operators,
                "seed": seed,
                "budget": args.evaluations,
            }
            key = {"problem": problem.name} | settings
            rows.append(journal.find(key) or journal.add(key, attempt(problem, **settings)))
        print(f"Seed {seed + 1} of {args.seeds} is done.", flush=True)
    print(report(rows, args.out))


if __name__ == "__main__":
    main()
