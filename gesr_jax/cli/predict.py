"""`gesr predict`: prints a saved formula's value for each row of a table, one a line."""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gesr_jax.cli import output
from gesr_jax.cli.reading import add_file_options, open_table

if TYPE_CHECKING:
    from gesr_jax.cli.tables import FileTable


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("result", type=Path, help="what `gesr fit --out` wrote")
    add("file", type=Path, help="a table with the columns that the formula uses; - is stdin")
    add("--state", metavar="NAME", help="take this equation of what `gesr ode --out` wrote")
    add("--size", type=int, metavar="N", help="take this member of the front (default: the best)")
    add("--groups", metavar="COLUMN", help="each row's experiment (default: as in the search)")
    add("--probability", action="store_true", help="of a logistic formula, in place of log-odds")
    add("--interval", action="store_true", help="also print the bounds of a prediction interval")
    add("--level", type=float, default=0.95, help="of that interval (default: 0.95)")
    add("--json", action="store_true", help="print the formula and the predictions as JSON")
    add_file_options(parser)


def run(options: argparse.Namespace) -> int:
    import numpy as np

    from gesr_jax.problem.categories import source_names

    found = output.load_formulas(options.result, options.state)
    formula = output.member(found, options.size)
    # A constant needs no column, but the header is found by one.
    used = source_names(formula.variables or formula.names[:1], formula.categories)
    names = list(dict.fromkeys(used))
    table = open_table(options, names[0], has_target=False)
    if len({table.find(name) for name in names}) < len(names):
        raise ValueError(f"{table.source} needs a column for each of {', '.join(names)}.")
    (columns, gaps), labels = table.all_rows(names, formula.categories, formula.dates), None
    if formula.extras.varying:
        if not (groups := options.groups or formula.extras.group_column):
            raise ValueError("The formula's constants differ by group. Pass --groups COLUMN.")
        labels = table.labels(groups)
        if missing := sum(label is None or label != label for label in labels):
            raise ValueError(f"Column {groups!r} has no label in {missing} of {table.rows} rows.")
    every = source_names(formula.names, formula.categories)
    columns = dict.fromkeys(every, np.zeros(table.rows)) | columns
    predict = formula.predict_probability if options.probability else formula.predict
    predictions = predict(columns, labels)
    printed = {"predictions": predictions}
    if options.interval:
        bounds = _bounds(
            found if options.size is None else formula, table, columns, labels, options
        )
        bounds[:, gaps] = np.nan
        printed["lower"], printed["upper"] = bounds
    else:
        formula.warn_if_extrapolating(formula.columns_of(columns, labels))
    if formula.outcome:
        what = "probability" if options.probability else "log-odds (see --probability)"
        warnings.warn(f"Giving the {what} of {formula.outcome[1]!r}.", stacklevel=1)
    predictions[gaps] = np.nan
    if undefined := np.count_nonzero(~np.isfinite(predictions)) - len(gaps):
        message = f"The formula is undefined on {undefined} of {table.rows} rows."
        warnings.warn(message, stacklevel=1)
    if options.json:
        facts = {"target": formula.target, "formula": str(formula)}
        output.print_json(facts | {name: part.tolist() for name, part in printed.items()})
    else:
        rows = np.column_stack(list(printed.values())).tolist()
        print("\n".join(",".join(map(repr, row)) for row in rows), flush=True)
    return 0


def _bounds(found: Any, table: FileTable, columns: Any, labels: Any, options: Any) -> Any:
    """[2, N]. Those of a result are over the candidates whose columns the file has."""
    import numpy as np

    from gesr_jax.problem.categories import source_names

    if hasattr(found, "candidates"):
        categories, known = found.best.categories, {name.casefold() for name in table.names}
        needs = [source_names(formula.variables, categories) for formula in found.candidates]
        is_usable = [all(name.casefold() in known for name in names) for names in needs]
        kept = itertools.compress(found.candidates[1:], is_usable[1:])
        names = dict.fromkeys(itertools.chain(*itertools.compress(needs, is_usable)))
        with warnings.catch_warnings(action="ignore"):  # a gap there only leaves a rival out
            read = table.all_rows(list(names), categories, found.best.dates)[0] if names else {}
        columns = columns | read
        found = dataclasses.replace(found, candidates=(found.best, *kept))
    bounds = np.array(found.prediction_interval(columns, options.level, groups=labels))
    return (1 + np.tanh(bounds / 2)) / 2 if options.probability else bounds
