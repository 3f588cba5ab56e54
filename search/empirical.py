"""Whether the accepted law of a historical table is on the front, and whether it is `best`."""

import argparse
import csv
import warnings
from pathlib import Path

import judge
import numpy as np
import sympy
from problems import Problem, evaluate, symbols

import gesr_jax


def is_of_the_form(found: gesr_jax.Formula, text: str, table: dict, law: gesr_jax.Formula) -> bool:
    """Whether some constants make the law's skeleton into this very formula, none of them 0."""
    y = found.predict(table)
    nearest = gesr_jax.fit(text, table, y, law.constants)
    return (
        set(found.variables) == set(law.variables)
        and found.size <= law.size + 4
        and nearest.r2 > 1 - 1e-11
        and all(abs(value) > 1e-6 * abs(law.constants[c]) for c, value in nearest.constants.items())
    )


def is_recovered(found: gesr_jax.Formula, table: dict, law: gesr_jax.Formula) -> bool:
    """By the test for noisy suites, which lets a fitted exponent stand for an exact one."""
    X = np.column_stack(list(table.values()))
    names = dict(zip(map(sympy.Symbol, table), symbols(len(table)), strict=True))
    expr, truth = (formula.sympy().xreplace(names) for formula in (found, law))
    wide = X * np.random.default_rng(0).uniform(1, 1.1, (len(X), 1))
    clean = (X, evaluate(truth, X))
    return judge.recovered(
        expr, Problem("", "", clean, clean, (wide, evaluate(truth, wide)), truth), noisy=True
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="with index.csv: name, formula and variables")
    parser.add_argument("--seed", type=int, default=0)
    args = parser.parse_args()
    warnings.simplefilter("ignore")
    with (args.folder / "index.csv").open() as index:
        rows = list(csv.DictReader(index))
    for row in rows:
        *columns, y = np.loadtxt(args.folder / f"{row['name']}.csv", delimiter=",", skiprows=1).T
        table = dict(zip(row["variables"].split(), columns, strict=True))
        law = gesr_jax.fit(row["formula"], table, y)
        result = gesr_jax.search(table, y, seed=args.seed, progress=False)
        exactly = [
            member for member in result.front if is_of_the_form(member, row["formula"], table, law)
        ]
        nearly = exactly + [member for member in result.front if is_recovered(member, table, law)]
        verdict = "on the front" if exactly else "after a refit" if nearly else "missed"
        shown = result.best if result.best in nearly or not nearly else nearly[0]
        print(
            f"{row['name']}: {verdict}{', as best' * (result.best in nearly)}: {shown}", flush=True
        )


if __name__ == "__main__":
    main()
