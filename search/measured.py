"""Small noisy tables: `best` beside the formula that experts published, or beside the true law."""

import argparse
import csv
import itertools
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
from gesr_jax.selection.prior import form_of

WITHHELD = 0.2  # the share of rows, at the high end of the first column
WAVES = (sympy.sin, sympy.cos, sympy.tan)
SAME_CURVE = 0.2  # of the residuals; fitting a number that was published as exact moves it so far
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


def coverage(result: gesr_jax.Result, X: np.ndarray, y: np.ndarray) -> tuple[float, float]:
    """The share of the rows within the 95% intervals, and their median width in deviations."""
    low, high = result.prediction_interval(X)
    width = np.median(np.nan_to_num(high - low, nan=np.inf)) / 3.92
    return float(np.mean((low <= y) & (y <= high))), float(width)


def tables_of(index: Path, args: argparse.Namespace) -> Iterator[tuple[dict, np.ndarray]]:
    for row in list(csv.DictReader(index.read_text("utf-8").splitlines()))[
        args.first :: args.every
    ]:
        if not args.only or row["name"] in args.only:
            table = np.loadtxt(index.parent / row["file"], delimiter=",", skiprows=1)
            yield row, table[np.argsort(table[:, 0], kind="stable")]


def beside_experts(search: Callable, args: argparse.Namespace) -> Iterator[dict]:
    for row, table in tables_of(Path(args.tables), args):
        parts = np.split(table, [round(len(table) * (1 - WITHHELD))])
        seen, beyond = ((rows[:, :-1], rows[:, -1]) for rows in parts)
        result = search(*seen)
        published, found = refitted(row, *seen), as_sympy(result.best)
        floor = max(error(published, *seen), 1e-9 * seen[1].std())
        wave = found.has(*WAVES) and not published.has(*WAVES)
        passes = (
            error(found, *seen) <= 1.15 * floor
            and error(found, *beyond) <= 2 * max(error(published, *beyond), floor)
            and judge.size(found) <= 1.25 * judge.size(published) + 2
        )
        scores = {"passes": bool(passes and not wave), "wave": wave}
        scores |= {"covered": coverage(result, *beyond)[0], "best": str(result.best)}
        if args.other_units:
            rng = np.random.default_rng(list(row["name"].encode()))
            other = parts[0] * 10 ** rng.uniform(-3, 3, table.shape[1])[None]
            best = search(other[:, :-1], other[:, -1]).best
            is_same = form_of(best.tree, True) == form_of(result.best.tree, True)
            scores |= {"same_form": is_same, "in_other_units": str(best)}
        yield {"name": row["name"]} | scores


def among_candidates(search: Callable, args: argparse.Namespace) -> Iterator[dict]:
    """On all rows: the first candidate that is the published curve, and not much longer."""
    for row, table in tables_of(Path(args.tables), args):
        X, y = table[:, :-1], table[:, -1]
        published, candidates = refitted(row, X, y), search(X, y).candidates
        curve, count = evaluate(published, X), len(row["constants"].split())
        matches = [
            (place, str(formula))
            for place, formula in enumerate(candidates)
            if error(as_sympy(formula), X, curve) <= SAME_CURVE * error(published, X, y)
            and len(formula.constants) <= count + 1
        ]
        place, text = matches[0] if matches else (None, "")
        scores = {"listed": bool(matches), "chosen": place == 0}
        yield {"name": row["name"]} | scores | {"match": text, "best": str(candidates[0])}


def beside_laws(search: Callable, args: argparse.Namespace) -> Iterator[dict]:
    for problem in problems.load(args.tables, 0)[args.first :: args.every]:
        (X, y), rng = problem.train, np.random.default_rng([0, *problem.name.encode()])
        sigma = NOISE * y.std()
        result = search(X[:ROWS], y[:ROWS] + sigma * rng.standard_normal(len(y[:ROWS])))
        listed = map(as_sympy, result.candidates[:LISTED])
        are_laws = [judge.recovered(formula, problem, noisy=True) for formula in listed]
        scores = {"chosen": are_laws[0], "listed": any(are_laws)}
        for place, (X, y) in (("inside", problem.test), ("outside", problem.wide)):
            covered, width = coverage(result, X, y + sigma * rng.standard_normal(len(y)))
            scores |= {place: covered, f"{place}_width": width / sigma}
        best = {"probability": result.best.probability, "best": str(result.best)}
        yield {"name": problem.name} | scores | best


def on_pure_noise(search: Callable, args: argparse.Namespace) -> Iterator[dict]:
    shapes = list(itertools.product((10, 15, 30, 100, 300), (1, 2, 3, 6), (0, 5)))
    for rows, columns, mean in shapes[args.first :: args.every]:
        rng = np.random.default_rng([rows, columns, mean])
        best = search(rng.uniform(0.5, 5, (rows, columns)), rng.normal(mean, 1, rows)).best
        scores = {"chosen": not best.variables, "probability": best.probability, "best": str(best)}
        yield {"name": f"{rows} by {columns}, mean {mean}"} | scores


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("tables", help="the path of experts.csv, the name of a suite, or 'noise'")
    add("--first", type=int, default=0)
    add("--every", type=int, default=1)
    add("--only", nargs="+", help="names of experts' tables")
    add("--other-units", action="store_true", help="search each again, with rescaled columns")
    add("--all-rows", action="store_true", help="look for the published formula in the candidates")
    add("--seconds", type=float, default=10)
    add("--prior", default="science")
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    def search(X: np.ndarray, y: np.ndarray) -> gesr_jax.Result:
        return gesr_jax.search(X, y, time_limit=args.seconds, prior=args.prior, progress=False)

    measure, rows = on_pure_noise if args.tables == "noise" else beside_laws, []
    if args.tables.endswith(".csv"):
        measure = among_candidates if args.all_rows else beside_experts
    for row in measure(search, args):
        print(json.dumps(row), flush=True)
        rows.append(row)
    means = {
        key: (np.median if key.endswith("width") else np.mean)([row[key] for row in rows]).round(3)
        for key, value in rows[0].items()
        if not isinstance(value, str)
    }
    print(json.dumps(means))


if __name__ == "__main__":
    main()
