"""`gesr predict`: prints a saved formula's value for each row of a table, one a line."""

import argparse
import warnings
from pathlib import Path

from gesr_jax.cli import output
from gesr_jax.cli.tables import add_file_options, open_table


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("result", type=Path, help="what `gesr fit --out` wrote")
    add("file", type=Path, help="a table with the columns that the formula uses; - is stdin")
    add("--state", metavar="NAME", help="take this equation of what `gesr ode --out` wrote")
    add("--size", type=int, metavar="N", help="take this member of the front (default: the best)")
    add("--groups", metavar="COLUMN", help="each row's experiment (default: as in the search)")
    add("--probability", action="store_true", help="of a logistic formula, in place of log-odds")
    level = "adds the bounds of a prediction interval (default level: 0.95)"
    add("--interval", type=float, nargs="?", const=0.95, metavar="LEVEL", help=level)
    add("--json", action="store_true", help="print the formula and the predictions as JSON")
    add_file_options(parser)


def run(options: argparse.Namespace) -> int:
    import numpy as np

    from gesr_jax.problem.categories import source_names

    found = output.load_formulas(options.result, options.state)
    formula = output.member(found, options.size)
    # The interval of a result is over all its candidates, which may use other columns.
    averaged = found if options.interval is not None and options.size is None else formula
    variables = [name for f in getattr(averaged, "candidates", [formula]) for name in f.variables]
    # A constant needs no column, but the header is found by one.
    used = source_names(formula.variables or formula.names[:1], formula.categories)
    names = list(dict.fromkeys(used))
    table = open_table(options, names[0])
    if len({table.find(name) for name in names}) < len(names):
        raise ValueError(f"{table.source} needs a column for each of {', '.join(names)}.")
    present = (n for n in source_names(variables, formula.categories) if n in table.names)
    names = list(dict.fromkeys([*names, *present]))
    (columns, gaps), labels = table.all_rows(names, formula.categories), None
    if formula.extras.varying:
        if not (groups := options.groups or formula.extras.group_column):
            raise ValueError("The formula's constants differ by group. Pass --groups COLUMN.")
        labels = table.labels(groups)
        if missing := sum(label is None or label != label for label in labels):
            raise ValueError(f"Column {groups!r} has no label in {missing} of {table.rows} rows.")
    zeros = dict.fromkeys(source_names(formula.names, formula.categories), np.zeros(table.rows))
    predict = formula.predict_probability if options.probability else formula.predict
    predictions = predict(zeros | columns, labels)
    printed = {"predictions": predictions}
    if options.interval is None:
        formula.warn_if_extrapolating(formula.columns_of(zeros | columns, labels))
    else:
        given = columns if formula.labelled else zeros | columns
        bounds = np.array(averaged.prediction_interval(given, options.interval, groups=labels))
        bounds[:, gaps] = np.nan
        printed["lower"], printed["upper"] = (
            (1 + np.tanh(bounds / 2)) / 2 if options.probability else bounds
        )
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
