"""Fits NIST's nonlinear regression problems from both starts and from none, as certified."""

import argparse
import json
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from journal import Journal, Row

import gesr_jax


def digits(found: list[float], certified: list[float]) -> float:
    """The log relative error of the worst value."""
    errors = np.abs(np.array(found) / certified - 1)
    return float(-np.log10(max(np.nan_to_num(errors, nan=1).max(), 1e-11)))


def scored(problem: dict, table: pd.DataFrame, which: str) -> Row:
    """The digits of the constants and of their errors, the seconds, and whether it converged."""
    names, began = problem["parameters"], time.process_time()
    start = dict(zip(names, problem[which], strict=True)) if which in problem else None
    fitted = gesr_jax.fit(problem["formula"], table[problem["variables"]], table["target"], start)
    found = [(fitted.constants[name], fitted.standard_errors[name]) for name in names]
    certified = list(zip(problem["certified"], problem["certified_sd"], strict=True))
    if start is None:  # nothing says which of two like terms comes first
        found, certified = sorted(found), sorted(certified)
    constants, errors = map(digits, np.transpose(found), np.transpose(certified))
    outcome = {"seconds": time.process_time() - began, "converged": bool(fitted.converged)}
    return {"constants": constants, "errors": errors} | outcome


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds index.json and a CSV file a problem")
    parser.add_argument("names", nargs="*", help="the problems to fit (default: all)")
    parser.add_argument("--out", type=Path, help="a line a fit; run it again and it carries on")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    gesr_jax.fit("a*x", np.arange(9), np.arange(9) ** 2)  # so that no timing holds the imports
    problems = json.loads((options.folder / "index.json").read_text())
    journal = Journal(options.out)
    scores: dict[str, list] = {"from a start": [], "with no start": []}
    for name in options.names or problems:
        table = pd.read_csv(options.folder / f"{name}.csv", float_precision="round_trip")
        for which in ("start1", "start2", "none"):
            key = {"name": name, "start": which}
            row = journal.find(key) or journal.add(key, scored(problems[name], table, which))
            constants, errors, seconds = row["constants"], row["errors"], row["seconds"]
            kind = "with no start" if which == "none" else "from a start"
            scores[kind].append((constants, errors, seconds))
            print(
                f"{name:10} {which:6} constants {constants:5.1f} standard errors {errors:5.1f} "
                f"{seconds:5.2f} s {'' if row['converged'] else 'not converged'}"
            )
    for kind, rows in scores.items():
        constants, errors, seconds = np.array(rows).T
        print(
            f"Of {len(rows)} {kind}: constants to 4 digits {np.sum(constants >= 4)}, to 6 digits "
            f"{np.sum(constants >= 6)}; standard errors to 3 digits {np.sum(errors >= 3)}; "
            f"median {np.median(seconds):.2f} s, most {seconds.max():.2f} s"
        )


if __name__ == "__main__":
    main()
