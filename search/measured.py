"""Small noisy tables: `best` beside the formula that experts published, or beside the true law."""

import argparse
import csv
import itertools
import json
import traceback
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import judge
import numpy as np
import problems
import sympy
from halves import half_of
from journal import Journal, Row
from problems import evaluate, symbols
from run import warm_up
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


def expert_table(index: Path, row: dict[str, str]) -> np.ndarray:
    table = np.loadtxt(index.parent / row["file"], delimiter=",", skiprows=1)
    return table[np.argsort(table[:, 0], kind="stable")]


def beside_expert(search: Callable, row: dict, table: np.ndarray, other_units: bool) -> Row:
    parts = np.split(table, [round(len(table) * (1 - WITHHELD))])
    seen, beyond = ((rows[:, :-1], rows[:, -1]) for rows in parts)
    result = search(*seen)
    published, found = refitted(row, *seen), as_sympy(result.best)
    floor = max(error(published, *seen), 1e-9 * seen[1].std())
    tests = {
        "fit": error(found, *seen) <= 1.15 * floor,
        "withheld rows": error(found, *beyond) <= 2 * max(error(published, *beyond), floor),
        "size": judge.size(found) <= 1.25 * judge.size(published) + 2,
        "wave": published.has(*WAVES) or not found.has(*WAVES),
    }
    failed = ", ".join(name for name, holds in tests.items() if not holds)
    scores = {"passes": not failed, "wave": not tests["wave"], "failed": failed}
    scores |= {"covered": coverage(result, *beyond)[0], "best": str(result.best)}
    if other_units:
        rng = np.random.default_rng(list(row["name"].encode()))
        other = parts[0] * 10 ** rng.uniform(-3, 3, table.shape[1])[None]
        best = search(other[:, :-1], other[:, -1]).best
        is_same = form_of(best.tree, True) == form_of(result.best.tree, True)
        scores |= {"same_form": is_same, "in_other_units": str(best)}
    return scores


def among_candidates(search: Callable, row: dict, table: np.ndarray) -> Row:
    """On all rows: the first candidate that is the published curve, and not much longer."""
    X, y = table[:, :-1], table[:, -1]
    published, candidates = refitted(row, X, y), search(X, y).candidates
    curve, count = evaluate(published, X), len(row["constants"].split())
    matches = [
        (place, str(formula))
        for place, formula in enumerate(candidates, 1)
        if error(as_sympy(formula), X, curve) <= SAME_CURVE * error(published, X, y)
        and len(formula.constants) <= count + 1
    ]
    place, text = matches[0] if matches else (None, "")
    scores = {"listed": bool(matches), "chosen": place == 1, "place": place}
    return scores | {"match": text, "best": str(candidates[0])}


def beside_law(search: Callable, problem: problems.Problem) -> Row:
    (X, y), rng = problem.train, np.random.default_rng([0, *problem.name.encode()])
    sigma = NOISE * y.std()
    result = search(X[:ROWS], y[:ROWS] + sigma * rng.standard_normal(len(y[:ROWS])))
    listed = map(as_sympy, result.candidates[:LISTED])
    are_laws = [judge.recovered(formula, problem, noisy=True) for formula in listed]
    scores = {"chosen": are_laws[0], "listed": any(are_laws)}
    for place, (X, y) in (("inside", problem.test), ("outside", problem.wide)):
        covered, width = coverage(result, X, y + sigma * rng.standard_normal(len(y)))
        scores |= {place: covered, f"{place}_width": width / sigma}
    return scores | {"probability": result.best.probability, "best": str(result.best)}


def on_pure_noise(search: Callable, rows: int, columns: int, mean: int) -> Row:
    rng = np.random.default_rng([rows, columns, mean])
    best = search(rng.uniform(0.5, 5, (rows, columns)), rng.normal(mean, 1, rows)).best
    return {"chosen": not best.variables, "probability": best.probability, "best": str(best)}


def cases(search: Callable, args: argparse.Namespace) -> Iterator[tuple[Row, Callable[[], Row]]]:
    """Each table's name and half, and the call that measures it."""
    if args.tables == "noise":
        for shape in itertools.product((10, 15, 30, 100, 300), (1, 2, 3, 6), (0, 5)):
            name = "{} by {}, mean {}".format(*shape)
            yield {"name": name}, partial(on_pure_noise, search, *shape)
    elif args.tables.endswith(".csv"):
        index = Path(args.tables)
        measure = partial(beside_expert, other_units=args.other_units)
        measure = among_candidates if args.all_rows else measure
        rows = csv.DictReader(index.read_text("utf-8").splitlines())
        for row, half in zip(rows, itertools.cycle(("tuning", "held-out"))):
            table = expert_table(index, row)
            yield {"name": row["name"], "half": half}, partial(measure, search, row, table)
    else:
        for problem in problems.load(args.tables, 0):
            label = {"name": problem.name, "half": half_of(problem.label)}
            yield label, partial(beside_law, search, problem)


def attempt(measure: Callable[[], Row]) -> Row:
    try:
        return measure()
    except Exception as crash:  # it counts as a miss, and the run goes on
        traceback.print_exc()
        return {"error": repr(crash)[:300]}


def summary(rows: list[Row]) -> Row:
    """The median of each width, and the mean of each other score."""
    names = {name: None for row in rows for name, v in row.items() if isinstance(v, bool | float)}
    average = {name: np.median if name.endswith("width") else np.mean for name in names}
    scores = {name: average[name]([row.get(name, 0) for row in rows]).round(3) for name in names}
    return scores | {"errors": sum("error" in row for row in rows)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("tables", help="the path of experts.csv, the name of a suite, or 'noise'")
    add("--first", type=int, default=0)
    add("--every", type=int, default=1)
    add("--only", nargs="+", help="names of tables")
    add("--other-units", action="store_true", help="search each again, with rescaled columns")
    add("--all-rows", action="store_true", help="look for the published formula in the candidates")
    add("--seconds", type=float, default=10)
    add("--prior", default="science")
    add("--out", type=Path, help="a line a table; run it again and it carries on")
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    def search(X: np.ndarray, y: np.ndarray) -> gesr_jax.Result:
        return gesr_jax.search(X, y, time_limit=args.seconds, prior=args.prior, progress=False)

    warm_up("gesr", {"prior": args.prior})
    settings = [args.seconds, args.prior, args.other_units, args.all_rows]
    journal, rows = Journal(args.out), []
    for label, measure in list(cases(search, args))[args.first :: args.every]:
        if not args.only or label["name"] in args.only:
            key = label | {"settings": settings}
            rows.append(journal.find(key) or journal.add(key, attempt(measure)))
            print(json.dumps({k: v for k, v in rows[-1].items() if k != "settings"}), flush=True)
    print(json.dumps(summary(rows)))


if __name__ == "__main__":
    main()
