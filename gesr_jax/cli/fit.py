"""`gesr fit`: searches a table for a formula, or fits and compares given ones."""

from __future__ import annotations

import argparse
import csv
import dataclasses
import re
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gesr_jax
from gesr_jax.cli import hardware, knowledge, output, searching
from gesr_jax.cli.reading import add_file_options, open_table
from gesr_jax.cli.values import interval, items, number, pairs
from gesr_jax.problem.labels import place_of

if TYPE_CHECKING:
    from gesr_jax.cli.tables import FileTable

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
    add(
        "--noise",
        type=str.lower,
        metavar="NAME",
        help="the noise model (default: auto; with --formula, constant)",
    )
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
    X, data, dates = _read(options)
    errors = {"loss": knowledge.loss(options), "noise": options.noise}
    data |= {name: given for name, given in errors.items() if given}
    if is_given and len(options.formula) > 1:
        found: Any = gesr_jax.compare(options.formula, X, **data, **_constants(options))
    elif is_given:
        found = gesr_jax.fit(options.formula[0], X, **data, **_constants(options))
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


def _read(options: argparse.Namespace) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
    """X, the other arguments that come from the table, and the unit and origin of its dates."""
    from gesr_jax.problem.dates import Calendar

    table = open_table(options, options.target)
    roles = {"y": options.target, "weights": options.weights, "sigma": options.sigma}
    roles = {role: table.find(name) for role, name in roles.items() if name}
    groups = options.groups and table.find(options.groups)
    errors = {table.find(name): table.find(of) for name, of in pairs(options.x_sigma or [])}
    declared = list(map(table.find, _column_names(options.categories, table)))
    if options.formula is None:
        taken = [*roles.values(), *errors.values(), *filter(None, [groups])]
        features = _features(options, table, taken, declared)
    else:
        features, by_level = _formula_columns(options, table, roles["y"])
        declared += map(table.find, by_level)
    dated = [n for n in features if table.find(n) not in declared and table.holds_dates(n)]
    categorical = [
        name
        for name in (roles["y"], *features)
        if table.find(name) in declared or (name not in dated and table.holds_labels(name))
    ]
    if options.event is not None:
        categorical.append(roles["y"])
    used = [*roles.values(), *errors.values(), *features]
    columns = table.complete_rows(
        used, roles.get("weights"), options.drop_incomplete, groups, categorical, dated
    )
    for name in (name for name in categorical if table.find(name) not in declared):
        levels = columns[name].categories
        if all(re.match(r"[^\w#]*\d", level) for level in levels) and table.holds_labels(name):
            message = f"Reading column {name!r} as labels, since {levels[0]!r:.60} is no number."
            warnings.warn(message, stacklevel=1)
    dates = {}
    for name in dated:
        calendar = Calendar(options.time_unit)
        columns[name] = calendar.numbers(columns[name])
        dates[name] = calendar.unit, calendar.origin
        message = f"Reading column {name!r} as {calendar.unit} since {calendar.origin}."
        warnings.warn(message, stacklevel=1)
    data = {role: columns[name] for role, name in roles.items()}
    if options.event is not None:
        data["y"] = _with_event_last(data["y"], options.event.strip())
    if errors:
        spelt = {table.find(name): name for name in features}
        data["x_sigma"] = {spelt.get(name, name): columns[of] for name, of in errors.items()}
    if groups:
        features, data = [*features, groups], data | {"groups": groups}
    return {name: columns[name] for name in features}, data | {"y": {roles["y"]: data["y"]}}, dates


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


def _with_event_last(target: Any, event: str) -> Any:
    """As an ordered category, whose last label counts as 1."""
    from gesr_jax.problem.categories import outcome_of

    outcome = outcome_of(target.astype(object), target.dtype)
    if (place := place_of(event, outcome)) is None:
        raise ValueError(f"--event must be {outcome[0]!r} or {outcome[1]!r}, got {event!r}.")
    order = sorted(target.categories, key=lambda label: place_of(label, outcome) == place)
    return target.reorder_categories(order, ordered=True)


def _column_names(texts: list[str] | None, table: FileTable) -> list[str]:
    known = {name.casefold() for name in table.names}
    names: list[str] = []
    for text in texts or ():  # a name may itself hold a comma
        names += [text] if text.casefold() in known else next(csv.reader([text]), [])
    return [name for name in map(str.strip, names) if name]


def _features(
    options: argparse.Namespace, table: FileTable, taken: list[str], declared: list[str]
) -> list[str]:
    from gesr_jax.problem.inputs import check_names

    features = _column_names(options.features, table)
    if not features:
        kept = table.features([*taken, *declared], with_labels=True)
        features = [n for n in table.names if n in kept or (n in declared and n not in taken)]
    if not features:
        raise ValueError(f"{table.source} has no column of numbers to explain {taken[0]!r} with.")
    check_names(features)
    features = list(map(table.find, features))
    if taken[0] in features:
        raise ValueError(f"The target {taken[0]!r} cannot also be a feature.")
    return features


def _constants(options: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `fit` that name constants."""
    start = {name: number(text) for name, text in pairs(options.start)} if options.start else None
    bounds = {name: interval(text) for name, text in pairs(options.bounds or [])}
    fixed = {name: number(text) for name, text in pairs(options.fixed or [])}
    shared = options.shared and [name for text in options.shared for name in items(text)]
    return {"start": start, "bounds": bounds, "fixed": fixed, "shared": shared}


def _formula_columns(
    options: argparse.Namespace, table: FileTable, target: str
) -> tuple[list[str], list[str]]:
    """Those that it names, and which of them by a level. The rest of the file may hold anything."""
    from gesr_jax.language.parsing import parse_named

    given = _constants(options)
    constants = {name for by_name in given.values() for name in by_name or ()}
    words = dict.fromkeys(w for text in options.formula for w in parse_named(text, [], None)[1])
    names = [word for word in words if word not in {*constants, target}]
    known = {name.casefold() for name in table.names if name != target}
    # `species=Gentoo` names the column species.
    indicators = [word for word in names if word.casefold() not in known]
    heads = (word[: sign.start()] for word in indicators for sign in re.finditer("=", word))
    by_level = list(dict.fromkeys(head for head in heads if head.casefold() in known))
    # Without a start, `a` beside a column `A` is a constant, unless no column is named exactly.
    if given["start"] is None and any(name in table.names for name in names):
        names = [name for name in names if name in table.names]
    names = list(dict.fromkeys([name for name in names if name.casefold() in known] + by_level))
    for name in (wanted for wanted in names if wanted not in table.names):
        warnings.warn(f"Reading {name!r} as the column {table.find(name)!r}.", stacklevel=1)
    if not names:
        raise ValueError(f"The formula uses none of the input columns of {table.source}.")
    if target in words:
        raise ValueError(f"The formula uses the target {target!r}; give only its right-hand side.")
    return names, by_level
