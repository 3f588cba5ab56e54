"""The options of `gesr fit` that say what is already known."""

import argparse
import dataclasses
import tomllib
from pathlib import Path
from typing import Any

import gesr_jax
from gesr_jax.cli.values import assignments, pairs

# Those that only a search takes.
OPTIONS = ("units", "constants", "fitted_constants_have_units", "constraints", "template", "guess")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what you already know").add_argument
    many: dict[str, Any] = {"nargs": "+", "action": "extend"}
    add("--units", **many, metavar="NAME=UNIT", help="of each column used, and of the target")
    add("--constants", **many, metavar="NAME[=VALUE]", help="known ones, such as c G L='0.25 m'")
    add("--fitted-constants-have-units", action="store_true", default=None, help="(default: none)")
    examples = "a file, or lines such as max_depth=5 'increasing=[\"t\"]'"
    add("--constraints", **many, metavar="TOML", help=examples)
    add("--template", metavar="TEXT", help="such as 'f(t) * g(p, V) + b * n'")
    add("--guess", action="append", metavar="TEXT", help="a formula to start from; may be repeated")
    add("--groups", metavar="COLUMN", help="each row's experiment, whose constants may differ")
    add("--loss", metavar="NAME", help="squared, absolute, huber, relative or logistic")
    add("--huber-delta", type=float, metavar="D", help="(default: from the errors)")


def arguments(
    options: argparse.Namespace, names: list[str], dates: dict[str, Any]
) -> dict[str, Any]:
    """For `search`. `names` are the table's own spellings of its columns and its target."""

    def column_name(name: Any) -> str:
        alike = [column for column in names if column.casefold() == str(name).casefold()]
        return alike[0] if len(alike) == 1 else name

    found: dict[str, Any] = {"template": options.template, "guesses": options.guess}
    if options.units:
        given = assignments(options.constants or [])
        units = {column_name(name): unit for name, unit in pairs(options.units)}
        for name in dates.keys() & units.keys():
            raise ValueError(f"{name!r} holds dates, whose unit is --time-unit and not in --units.")
        found["units"] = gesr_jax.Units(
            units | {name: unit for name, (unit, _) in dates.items()},
            constants={name.strip(): value or None for name, _, value in given},
            fitted_constants_have_units=bool(options.fitted_constants_have_units),
        )
    elif options.constants or options.fitted_constants_have_units:
        raise ValueError("--constants and --fitted-constants-have-units need --units.")
    if options.constraints:
        fields = _constraints(options.constraints)
        by_column = ("required", "increasing", "decreasing")
        columns = {name: list(map(column_name, getattr(fields, name))) for name in by_column}
        ranges = fields.ranges and {column_name(name): ends for name, ends in fields.ranges.items()}
        found["constraints"] = dataclasses.replace(fields, ranges=ranges, **columns)
    return found


def loss(options: argparse.Namespace) -> Any:
    name = options.loss and options.loss.lower()
    if options.huber_delta is None:
        return name
    if options.loss and name != "huber":
        raise ValueError("--huber-delta is for --loss huber.")
    return gesr_jax.Huber(options.huber_delta)


def _constraints(texts: list[str]) -> Any:
    from gesr_jax.problem.knowledge.constraints import as_constraints

    lines = (text if "=" in text else Path(text).read_text("utf-8-sig") for text in texts)
    try:
        return as_constraints(tomllib.loads("\n".join(lines)))
    except (tomllib.TOMLDecodeError, TypeError) as error:
        raise ValueError(f"--constraints is not TOML of the right kind: {error}") from None
