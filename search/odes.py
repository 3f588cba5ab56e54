"""Finds the equations of noisy trajectories, beside PySINDy. Run it again and it carries on."""

import argparse
import itertools
import time
import warnings
from pathlib import Path

import numpy as np
import sympy
import systems
from journal import Journal, Row
from problems import symbols

THRESHOLDS = np.geomspace(1e-3, 3, 15)
WINDOWS, HALF_WIDTHS = 600, (10, 30)  # of the weak form; in steps


def gesr(truth: systems.Truth, X: np.ndarray, seconds: float, seed: int) -> list[sympy.Expr]:
    import gesr_jax

    found = gesr_jax.discover_ode(truth.t, X, time_limit=seconds, seed=seed, progress=False)
    return [equation.sympy() for equation in found.equations]


def sindy(truth: systems.Truth, X: np.ndarray, seed: int, weak: bool) -> list[sympy.Expr]:
    """With whichever threshold and window give the most right terms, and then the best fit."""
    import pysindy as ps

    library = ps.PolynomialLibrary(3, include_bias=not weak)
    names = symbols(X.shape[1])
    terms = [sympy.prod(map(pow, names, powers)) for powers in library.fit(X).powers_.tolist()]
    if not all(equation.is_polynomial(*names) for equation in truth.equations):
        library += ps.FourierLibrary()
        terms += [wave(name) for name in names for wave in (sympy.sin, sympy.cos)]
    if weak:
        np.random.seed(seed)  # it places its windows with NumPy's global generator
        how = {"spatiotemporal_grid": truth.t, "include_bias": True, "K": WINDOWS}
        forms = [
            ps.WeakPDELibrary(library, H_xt=width * truth.step, **how) for width in HALF_WIDTHS
        ]
        tables = [(form.fit_transform(X), form.convert_u_dot_integral(X)) for form in forms]
        terms = [sympy.S.One, *terms]
    else:
        method = ps.SmoothedFiniteDifference()
        slopes = method(X, truth.t)
        tables = [(library.fit_transform(method.smoothed_x_), slopes)]
    candidates = {}
    for table, threshold in itertools.product(tables, THRESHOLDS):
        weights = ps.STLSQ(threshold, alpha=1e-9).fit(*map(np.asarray, table)).coef_
        sums = [
            sum((w * t for w, t in zip(row, terms, strict=True) if w), sympy.S.Zero)
            for row in weights
        ]
        candidates[(weights != 0).tobytes(), id(table)] = sums
    return max(candidates.values(), key=lambda system: systems.merit(system, truth))


def attempt(truth: systems.Truth, key: Row) -> Row:
    X, start = truth.observed(key["noise"], key["seed"]), time.perf_counter()
    if key["method"] == "gesr":
        found = gesr(truth, X, key["limit"], key["seed"])
    else:
        found = sindy(truth, X, key["seed"], weak=key["method"] == "weak-sindy")
    return {"seconds": round(time.perf_counter() - start, 1)} | systems.score(found, truth, X)


def by_state(row: Row, score: str) -> list[float]:
    return [value for value in row[score] if value is not None]


def summary(rows: list[Row]) -> str:
    r2 = np.array([np.mean(by_state(outcome, "r2")) for outcome in rows])
    rollouts = np.array([outcome["rollout"] for outcome in rows])
    right = [flag for outcome in rows for flag in outcome["right"]]
    outside = np.concatenate([by_state(outcome, "r2_outside") for outcome in rows])
    cells = [
        f"{sum(right)} of {len(right)}",
        f"{r2.mean():.5f}; {np.sum(r2 >= 0.995)}, {np.sum(r2 >= 0.999)}",
        f"{np.mean([np.mean(by_state(outcome, 'r2_numerical')) for outcome in rows]):.3f}",
        f"{rollouts.mean():.4f}; {np.sum(rollouts >= 0.95)}, {np.sum(rollouts >= 0.99)}",
        f"{np.sum(outside >= 0.99)} of {len(outside)}",
        f"{np.mean([outcome['seconds'] for outcome in rows]):.0f} s",
    ]
    return " | ".join(cells)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("suites", nargs="*", default=["odes", "odes-beyond"])
    add("--methods", nargs="+", default=["gesr", "sindy", "weak-sindy"])
    add("--noises", nargs="+", type=float, default=[0, 0.02, 0.05])
    add("--seconds", type=float, default=30)
    add("--seed", type=int, default=0)
    add("--systems", action="store_true", help="print each system's scores too")
    add("--out", type=Path, default=Path("runs/odes.jsonl"))
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    journal = Journal(args.out)
    print(
        "| Suite | Noise | Method | Right terms | R2; systems at 0.995, 0.999 | Against numerical"
    )
    print("| Rollout R2; systems at 0.95, 0.99 | Equations at 0.99 off the attractor | Time |")
    for suite in args.suites:
        truths = systems.load(suite)
        for noise, method in itertools.product(args.noises, args.methods):
            rows = []
            for truth in truths:
                key = {"system": truth.name, "method": method, "noise": noise, "seed": args.seed}
                key["limit"] = args.seconds
                rows.append(row := journal.find(key) or journal.add(key, attempt(truth, key)))
                if args.systems:
                    r2 = ", ".join("-" if r2 is None else f"{r2:.6f}" for r2 in row["r2"])
                    rest = f"{np.mean(by_state(row, 'r2_numerical')):.3f} | {row['rollout']:.4f}"
                    print(f"| {truth.name} | {r2} | {rest} | {sum(row['right'])} |")
            print(f"| `{suite}` | {noise:.0%} | {method} | {summary(rows)} |", flush=True)


if __name__ == "__main__":
    main()
