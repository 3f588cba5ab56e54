"""Chooses the columns that `gesr fit` uses, and reads each as numbers, labels or dates."""

from __future__ import annotations

import argparse
import csv
import re
import warnings
from typing import TYPE_CHECKING, Any

from gesr_jax.cli.reading import open_table
from gesr_jax.cli.values import constant_options, items, pairs
from gesr_jax.problem.labels import place_of

if TYPE_CHECKING:
    from gesr_jax.cli.tables import FileTable


def read_columns(
    options: argparse.Namespace,
) -> tuple[dict[str, Any], dict[str, Any], dict[str, Any]]:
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
        feature_of = {table.find(name): name for name in features}
        data["x_sigma"] = {feature_of.get(name, name): columns[of] for name, of in errors.items()}
    if groups:
        features, data = [*features, groups], data | {"groups": groups}
    return {name: columns[name] for name in features}, data | {"y": {roles["y"]: data["y"]}}, dates


def named_constants(options: argparse.Namespace) -> dict[str, Any]:
    """The arguments of `fit` that name constants."""
    shared = options.shared and [name for text in options.shared for name in items(text)]
    return constant_options(options) | {"shared": shared}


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


def _formula_columns(
    options: argparse.Namespace, table: FileTable, target: str
) -> tuple[list[str], list[str]]:
    """Those that it names, and which of them by a level. The rest of the file may hold anything."""
    from gesr_jax.language.parsing import parse_named

    given = named_constants(options)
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
