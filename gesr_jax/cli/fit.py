"""`gesr fit`: searches a table for a formula, or fits and compares given ones."""

import argparse
import dataclasses
import warnings
from pathlib import Path
from typing import Any

import gesr_jax
from gesr_jax.cli import hardware, knowledge, output, searching
from gesr_jax.cli.fit_columns import named_constants, read_columns
from gesr_jax.cli.reading import add_file_options

EXAMPLES = """examples:
  gesr fit orbits.csv --target T --out law.json --report law.html
  gesr fit decay.xlsx --target counts --formula 'a * exp(-k * t)' --sigma error
  gesr fit rates.csv --target v --formula 'a * S / (K + S)' --formula 'a * S**n'

exit status: 0 for a result, 1 if the fit of --formula has not converged, 2 for unusable input"""


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "gesr fit FILE --target COLUMN [options]"
    parser.epilog, parser.formatter_class = EXAMPLES, argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    add("file", type=Path, help="CSV or other delimited text, Excel or Parquet; - is stdin")
    add("--target", required=True, metavar="COLUMN", help="the column to explain")
    add("--features", action="append", metavar="A,B", help="may be repeated (default: all others)")
    add("--categories", action="append", metavar="A,B", help="features whose numbers are labels")
    add("--event", metavar="LABEL", help="which of a target's two labels counts as 1")
    add("--weights", metavar="COLUMN", help="each row's weight")
    add("--sigma", metavar="COLUMN", help="each row's measurement error")
    errors = "the column that holds an input's measurement errors"
    add("--x-sigma", nargs="+", action="extend", metavar="COLUMN=ERRORS", help=errors)
    model = "the noise model (default: auto; with --formula, constant)"
    add("--noise", type=str.lower, metavar="NAME", help=model)
    add = add_file_options(parser)
    add("--drop-incomplete", action="store_true", help="leave out rows with gaps, and list them")
    add("--time-unit", default="days", metavar="UNIT", help="what dates count (default: days)")

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print the result as JSON")
    add("--out", type=Path, metavar="RESULT", help="save it, for `gesr predict` or `gesr export`")
    add("--report", type=Path, metavar="PAGE", help="write one HTML page with plots")

    searching.add_options(parser, seconds=10)
    knowledge.add_options(parser)
    add = parser.add_argument_group("fitting your own formula").add_argument
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    example = "such as 'a * exp(-k * t)'; nothing is searched. Repeat it to compare several"
    add("--formula", action="append", metavar="TEXT", help=example)
    add("--start", **many, metavar="NAME=VALUE", help="for every constant (default: from the data)")
    add("--bounds", **many, metavar="NAME=LOW:HIGH", help="a side may be empty")
    add("--fixed", **many, metavar="NAME=VALUE", help="constants that are not fitted")
    add("--shared", **many, metavar="NAME", help="constants that all --groups have in common")
    hardware.add_host_options(parser)


def run(options: argparse.Namespace) -> int:
    """The exit status is 1 for a given formula whose fit has not converged."""
    is_given = options.formula is not None
    if not is_given and (options.start or options.bounds or options.fixed or options.shared):
        raise ValueError("--start, --bounds, --fixed and --shared need --formula.")
    flags = (*searching.OPTIONS, *knowledge.OPTIONS)
    others = [flag for flag in flags if getattr(options, flag) is not None]
    if is_given and others:
        raise ValueError(f"--{others[0].replace('_', '-')} does not go with --formula.")
    output.check_paths(options, "report")
    X, data, dates = read_columns(options)
    errors = {"loss": knowledge.loss(options), "noise": options.noise}
    data |= {name: given for name, given in errors.items() if given}
    if is_given and len(options.formula) > 1:
        found: Any = gesr_jax.compare(options.formula, X, **data, **named_constants(options))
    elif is_given:
        found = gesr_jax.fit(options.formula[0], X, **data, **named_constants(options))
    else:
        hardware.start_devices(options)
        if (options.distributed or options.coordinator) and options.devices is None:
            options.devices = "all"
        how = searching.arguments(options)
        known = knowledge.arguments(options, [*X, *data["y"]], dates)
        found = gesr_jax.search(X, **data, **known, **how)
    if not hardware.is_reporting_host(options):
        return 0
    found = _with_dates(found, dates) if dates else found
    best = getattr(found, "best", found)
    if best.outcome:
        counted = "{1!r} counts as 1, and {0!r} as 0".format(*best.outcome)
        warnings.warn(f"In {best.target!r}, {counted}. --event can choose.", stacklevel=1)
    kept = best if is_given else found
    try:
        if options.out:
            kept.save(options.out)
        if options.report:
            rows = {name: data.get(name) for name in ("weights", "sigma", "x_sigma")}
            kept.report(options.report, X, data["y"], **rows)
    finally:  # a full disk must not take the result with it
        output.show(found, options.json)
    return int(is_given and not best.converged)


def _with_dates(found: Any, dates: dict[str, Any]) -> Any:
    """Each of its formulas keeps their origins, so that new dates are counted alike."""

    def dated(formula: Any) -> Any:
        return dataclasses.replace(formula, dates=dates, rivals=tuple(map(dated, formula.rivals)))

    if isinstance(found, gesr_jax.Comparison):
        return gesr_jax.Comparison({text: dated(one) for text, one in found.formulas.items()})
    if not isinstance(found, gesr_jax.Result):
        return dated(found)
    front, candidates = (tuple(map(dated, some)) for some in (found.front, found.candidates))
    return dataclasses.replace(found, best=dated(found.best), front=front, candidates=candidates)
