"""The options of `gesr fit --formula`."""

import argparse
import warnings
from typing import Any

from gesr_jax.cli.tables import FileTable
from gesr_jax.cli.values import interval, number, pairs


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("fitting your own formula").add_argument
    add("--formula", metavar="TEXT", help="such as 'a * exp(-k * t)'; nothing is searched")
    add("--start", nargs="+", action="extend", metavar="NAME=VALUE", help="one for every constant")
    add("--bounds", nargs="+", action="extend", metavar="NAME=LOW:HIGH", help="a side may be empty")


def constants(options: argparse.Namespace) -> dict[str, Any]:
    """`start` and `bounds`."""
    start = {name: number(text) for name, text in pairs(options.start)} if options.start else None
    bounds = {name: interval(text) for name, text in pairs(options.bounds or [])}
    return {"start": start, "bounds": bounds}


def columns(options: argparse.Namespace, table: FileTable, target: str) -> list[str]:
    """The formula names its own, so the rest of the file need not hold numbers."""
    from gesr_jax.language.parsing import parse_named

    start, bounds = constants(options).values()
    words = dict.fromkeys(parse_named(options.formula, [], None)[1])
    names = [word for word in words if word not in {*(start or ()), *bounds, target}]
    # Without a start, `a` beside a column `A` is a constant, unless no column is named exactly.
    if start is None and any(name in table.names for name in names):
        names = [name for name in names if name in table.names]
    known = {name.casefold() for name in table.names if name != target}
    names = [name for name in names if name.casefold() in known]
    for name in (wanted for wanted in names if wanted not in table.names):
        warnings.warn(f"Reading {name!r} as the column {table.find(name)!r}.", stacklevel=1)
    if not names:
        raise ValueError(f"The formula uses none of the input columns of {table.source}.")
    if target in words:
        raise ValueError(f"The formula uses the target {target!r}; give only its right-hand side.")
    return names
