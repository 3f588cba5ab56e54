"""Small noisy tables: `best` beside the formula that experts published, or beside the true law."""

import argparse
import csv
import json
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import judge
import numpy as np
import problems
import sympy
from problems import evaluate, symbols
from scipy.optimize import least_squares

import gesr_jax

WITHHELD = 0.2  # the share of rows, at the high end of the first column
WAVES = (sympy.sin, sympy.cos, sympy.tan)
ROWS, NOISE, LISTED = 30, 0.03, 5


def as_sympy(formula: gesr_jax.Formula) -> sympy.Expr:
    expr = formula.sympy()
    return expr.xreplace({symbol: sympy.Symbol(symbol.name) for symbol in expr.free_symbols})


def error(formula: sympy.Expr, X: np.ndarray, y: np.ndarray) -> float:
    value = np.sqrt(np.mean((evaluate(formula, X) - y) ** 2))
    return float(np.nan_to_num(value, nan=np.inf, posinf=np.inf))


def refitted(row: dict[str, str], X: np.ndarray, y: np.ndarray) -> sympy.Expr:
    names, start = row["variables"].split(), np.array(row["constants"].split(), float)
    constants, columns = sympy.symbols(f"c0:{len(start)}"), symbols(len(names))
    form = sympy.sympify(row["formula"], locals=dict(zip(names, columns, strict=True)))
    function = sympy.lambdify([constants, *columns], form)
    factors = least_squares(
        lambda k: np.nan_to_num(function(k * start, *X.T) - y, nan=1e9), np.ones(len(start))
    ).x
    return form.xreplace(dict(zip(constants, map(sympy.Float, factors * start), strict=True)))


def beside_experts(index: Path, search: Callable, part: slice) -> Iterator[dict]:
    for row in list(csv.DictReader(index.read_text("utf-8").splitlines()))[part]:
        table = np.loadtxt(index.parent / row["file"], delimiter=",", skiprows=1)
        table = table[np.argsort(table[:, 0], kind="stable")]
        parts = np.split(table, [round(len(table) * (1 - WITHHELD))])
        seen, beyond = ((rows[:, :-1], rows[:, -1]) for rows in parts)
        published, found = refitted(row, *seen), as_sympy(best := search(*seen).best)
        floor = max(error(published, *seen), 1e-9 * seen[1].std())
        wave = found.has(*WAVES) and not published.has(*WAVES)
        passes = (
            error(found, *seen) <= 1.15 * floor
            and error(found, *beyond) <= 2 * max(error(published, *beyond), floor)
            and judge.size(found) <= 1.25 * judge.size(published) + 2
        )
        yield {
            "name": row["name"],
            "passes": bool(passes and not wave),
            "wave": wave,
            "best": str(best),
        }


def beside_laws(suite: str, search: Callable, part: slice) -> Iterator[dict]:
    for problem in problems.load(suite, 0)[part]:
        (X, y), rng = problem.train, np.random.default_rng([0, *problem.name.encode()])
        result = search(X[:ROWS], y[:ROWS] + NOISE * y.std() * rng.standard_normal(len(y[:ROWS])))
        listed = map(as_sympy, result.candidates[:LISTED])
        are_laws = [judge.recovered(formula, problem, noisy=True) for formula in listed]
        scores = {"chosen": are_laws[0], "listed": any(are_laws)}
        best = {"probability": result.best.probability, "best": str(result.best)}
        yield {"name": problem.name} | scores | best


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", help="the path of experts.csv, or the name of a suite")
    parser.add_argument("--first", type=int, default=0)
    parser.add_argument("--every", type=int, default=1)
    parser.add_argument("--seconds", type=float, default=10)
    parser.add_argument("--prior", default="science")
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    def search(X: np.ndarray, y: np.ndarray) -> gesr_jax.Result:
        return gesr_jax.search(X, y, time_limit=args.seconds, prior=args.prior, progress=False)

    index, part, rows = Path(args.tables), slice(args.first, None, args.every), []
    is_index = index.suffix == ".csv"
    for row in (
        beside_experts(index, search, part) if is_index else beside_laws(args.tables, search, part)
    ):
        print(json.dumps(row), flush=True)
        rows.append(row)
    scores = [key for key, value in rows[0].items() if not isinstance(value, str)]
    print(json.dumps({key: round(np.mean([row[key] for row in rows]), 3) for key in scores}))


if __name__ == "__main__":
    main()
