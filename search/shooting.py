"""Whether refitting found equations on short simulated stretches would improve their constants.

It reads the equations from the journal of `odes.py`.
"""

import argparse
from pathlib import Path

import numpy as np
import sympy
import systems
from journal import Journal
from problems import symbols

STRETCH, SUBSTEPS, ROUNDS, NUDGE = 40, 2, 4, 1e-6


def refitted(found: list[sympy.Expr], X: np.ndarray, step: float) -> list[sympy.Expr]:
    """Gauss-Newton on the decimal constants and on the first state of every stretch."""
    floats = sorted(set().union(*(equation.atoms(sympy.Float) for equation in found)))
    factors, width = sympy.symbols(f"k0:{len(floats)}"), X.shape[1]
    scaled = [
        equation.xreplace({v: v * k for v, k in zip(floats, factors, strict=True)})
        for equation in found
    ]
    function = sympy.lambdify([*symbols(width), *factors], scaled, "numpy")
    unit, count = X.std(axis=0), len(X) // STRETCH
    wanted = (X / unit)[: count * STRETCH].reshape(count, STRETCH, width)
    starts, shares = wanted[:, 0].copy(), np.ones(len(floats))
    nudges = NUDGE * np.eye(1 + width + len(floats))[:, None, 1:]  # the first moves nothing
    for _ in range(ROUNDS if floats else 0):
        constants = np.moveaxis(shares + nudges[..., width:], -1, 0)
        first = (starts + nudges[..., :width]) * unit
        paths = systems.stepped(
            lambda *x, constants=constants: function(*x, *constants),
            first,
            step,
            STRETCH - 1,
            SUBSTEPS,
        )
        paths = np.moveaxis(paths / unit, 0, 2).reshape(len(nudges), count, -1)
        slopes = np.moveaxis(paths[1:] - paths[0], 0, -1) / NUDGE
        sides = np.dstack([slopes[..., width:], wanted.reshape(count, -1) - paths[0]])
        follow = np.linalg.pinv(slopes[..., :width]) @ sides  # the starts are eliminated
        rest = (sides - slopes[..., :width] @ follow).reshape(-1, len(floats) + 1)
        move = np.linalg.lstsq(rest[:, :-1], rest[:, -1])[0]
        starts, shares = starts + follow @ np.r_[-move, 1], shares + move
    return [equation.xreplace(dict(zip(factors, shares, strict=True))) for equation in scaled]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--noise", type=float, default=0.02)
    parser.add_argument("--journal", type=Path, default=Path("runs/odes.jsonl"))
    args = parser.parse_args()
    journal, ratios = Journal(args.journal), []
    for truth in systems.load("odes"):
        row = journal.find({"system": truth.name, "method": "gesr", "noise": args.noise})
        found, X = (
            list(map(sympy.sympify, row["equations"])),
            truth.observed(args.noise, row["seed"]),
        )
        scores = (row, systems.score(refitted(found, X, truth.step), truth, X))
        before, after = (np.mean([1 - r for r in score["r2"] if r is not None]) for score in scores)
        ratios += [after / before] if before > 1e-12 else []
        print(f"{truth.name}: 1 - R2 of {before:.1e} becomes {after:.1e}", flush=True)
    better = sum(ratio < 1 for ratio in ratios)
    print(f"Better on {better} of {len(ratios)}; median ratio {np.median(ratios):.2f}")


if __name__ == "__main__":
    main()
