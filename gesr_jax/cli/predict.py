"""`gesr predict`: prints a saved formula's value for each row of a table, one a line."""

import argparse
import warnings
from pathlib import Path
from typing import Any

from gesr_jax.cli import output
from gesr_jax.cli.tables import FileTable, add_file_options


def add_command(commands: Any) -> None:
    parser = commands.add_parser("predict", help="apply a saved formula", description=__doc__)
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("result", type=Path, help="what `gesr fit --out` wrote")
    add("file", type=Path, help="a table with the columns that the formula uses; - is stdin")
    add("--state", metavar="NAME", help="take this equation of what `gesr ode --out` wrote")
    add("--size", type=int, metavar="N", help="take this member of the front (default: the best)")
    add("--groups", metavar="COLUMN", help="each row's experiment (default: as in the search)")
    add("--json", action="store_true", help="print the formula and the predictions as JSON")
    add_file_options(parser)


def run(options: argparse.Namespace) -> int:
    import numpy as np

    formula = output.member(output.load_formulas(options.result, options.state), options.size)
    # A constant needs no column, but the header is found by one.
    names = formula.variables or formula.names[:1]
    table = FileTable(options.file, names[0], options.decimal, options.sheet, options.encoding)
    if len({table.find(name) for name in names}) < len(names):
        raise ValueError(f"{table.source} needs a column for each of {', '.join(names)}.")
    (columns, gaps), labels = table.all_rows(names), None
    if formula.extras.varying:
        if not (groups := options.groups or formula.extras.group_column):
            raise ValueError("The formula's constants differ by group. Pass --groups COLUMN.")
        labels = table.labels(groups)
        if missing := [row for row, label in enumerate(labels) if label is None or label != label]:
            raise ValueError(
                f"Column {groups!r} has no label in {len(missing)} of {table.rows} rows."
            )
    predictions = formula.predict(
        dict.fromkeys(formula.names, np.zeros(table.rows)) | columns, labels
    )
    predictions[gaps] = np.nan
    if undefined := np.count_nonzero(~np.isfinite(predictions)) - len(gaps):
        warnings.warn(
            f"The formula is undefined on {undefined} of {table.rows} rows.", stacklevel=1
        )
    if options.json:
        facts = {"target": formula.target, "formula": str(formula)}
        output.print_json(facts | {"predictions": predictions.tolist()})
    else:
        print("\n".join(map(repr, predictions.tolist())), flush=True)
    return 0
