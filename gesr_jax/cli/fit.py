"""`gesr fit`: searches a file for a formula, or fits the constants of a given one."""

import argparse
import json
import math
import warnings
from pathlib import Path
from typing import Any

import gesr_jax
from gesr_jax.cli import hardware
from gesr_jax.cli.tables import Table

SEARCH_OPTIONS = (
    "time_limit",
    "max_evaluations",
    "seed",
    "operators",
    "max_size",
    "fitter",
    "backend",
    "guidance",
    "editors",
    "strategy",
    "devices",
    "threads",
)
FORMULA_FIELDS = (
    *("size", "loss", "r2", "constants", "standard_errors", "snapped", "undetermined"),
    *("reduced_chi_square", "converged"),
)


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "fit", help="find or fit a formula for a table", description=__doc__
    )
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("file", type=Path, help="delimited text with a header, such as CSV")
    add("--target", required=True, metavar="COLUMN", help="the column to explain")
    add(
        "--features", type=_items, metavar="A,B", help="the input columns (default: all the others)"
    )
    add("--weights", metavar="COLUMN", help="each row's weight")
    add("--sigma", metavar="COLUMN", help="each row's measurement error")
    add(
        "--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, if it is ambiguous"
    )
    add("--json", action="store_true", help="print the result as JSON")

    add = parser.add_argument_group("searching").add_argument
    add("--time-limit", type=float, metavar="S", help="seconds (default: 10)")
    add(
        "--max-evaluations",
        type=int,
        metavar="N",
        help="candidates; alone, it lifts the time limit",
    )
    add("--seed", type=int, metavar="N", help="seeds every random choice (default: 0)")
    add("--operators", type=_items, metavar="LIST", help="such as '+,-,*,/,sin'")
    add("--max-size", type=int, metavar="N", help="the most nodes in a formula (default: 40)")
    add("--fitter", metavar="NAME", help="the constant optimiser (default: lm)")
    add("--backend", metavar="NAME", help="auto, cpu, cuda or jax")
    hardware.add_device_options(add)
    add("--guidance", metavar="NAME", help="what the editors guide: auto, none, mutation or both")
    add("--editors", metavar="DIR", help="the folder of `gesr train` (default: the package's own)")
    add("--strategy", metavar="NAME", help="archive (the default), or paper")

    add = parser.add_argument_group("fitting your own formula").add_argument
    add("--formula", metavar="TEXT", help="such as 'a * exp(-k * t)'; nothing is searched")
    add(
        "--start",
        nargs="+",
        action="extend",
        metavar="NAME=VALUE",
        help="a start for every constant",
    )
    add("--bounds", nargs="+", action="extend", metavar="NAME=LOW:HIGH", help="a side may be empty")
    hardware.add_host_options(parser)


def run(options: argparse.Namespace) -> int:
    """The exit status is 1 for a given formula whose fit has not converged."""
    searching = {
        name: value for name in SEARCH_OPTIONS if (value := getattr(options, name)) is not None
    }
    if options.formula is None and (options.start or options.bounds):
        raise ValueError("--start and --bounds need --formula.")
    if options.formula is not None and searching:
        raise ValueError(f"--{next(iter(searching)).replace('_', '-')} does not go with --formula.")
    table = Table(options.file, options.target, options.decimal)
    roles = {"y": options.target, "weights": options.weights, "sigma": options.sigma}
    roles = {role: table.find(name) for role, name in roles.items() if name}
    data: dict[str, Any] = {role: table.numbers(name) for role, name in roles.items()}
    if options.formula is not None:
        return _fit_formula(options, table, roles["y"], data)

    features = _features(options, table, list(roles.values()))
    X = {name: table.numbers(name) for name in features}
    hardware.start_devices(options)
    where = {name: searching.pop(name, None) for name in ("devices", "threads")}
    searching["backend"] = gesr_jax.Hardware(searching.get("backend", "auto"), **where)
    result = gesr_jax.search(X, **data, **searching)
    if options.json:
        facts = (
            "evaluations",
            "guided_evaluations",
            "stop_reason",
            "backend",
            "seconds",
            "compile_seconds",
        )
        _print_json(result.best, result.front, roles["y"], {f: getattr(result, f) for f in facts})
    else:
        print(f"{result}\n\n{roles['y']} = {result.best.summary()}")
    return 0


def _features(options: argparse.Namespace, table: Table, taken: list[str]) -> list[str]:
    features = [table.find(name) for name in options.features or table.features(taken)]
    if taken[0] in features:
        raise ValueError(f"The target {taken[0]!r} cannot also be a feature.")
    if not features:
        raise ValueError(f"{options.file} has no column of numbers to explain {taken[0]!r} with.")
    return features


def _fit_formula(
    options: argparse.Namespace, table: Table, target: str, data: dict[str, Any]
) -> int:
    from gesr_jax.language.parsing import parse_named

    start = {name: _number(text) for name, text in _pairs(options.start)} if options.start else None
    bounds = {name: _range(text) for name, text in _pairs(options.bounds or [])}
    # The formula names its own columns, so the rest of the file need not hold numbers.
    words = dict.fromkeys(parse_named(options.formula, [], None)[1])
    names = [word for word in words if word not in {*(start or ()), *bounds, target}]
    # Without a start, `a` beside a column `A` is a constant, unless no column is named exactly.
    if start is None and any(name in table.names for name in names):
        names = [name for name in names if name in table.names]
    columns = {name.casefold() for name in table.names if name != target}
    X = {name: table.numbers(name) for name in names if name.casefold() in columns}
    for name in X.keys() - set(table.names):
        warnings.warn(f"Reading {name!r} as the column {table.find(name)!r}.", stacklevel=1)
    if not X:
        raise ValueError(f"The formula uses none of the input columns of {options.file}.")
    if target in words:
        raise ValueError(f"The formula uses the target {target!r}; give only its right-hand side.")
    formula = gesr_jax.fit(options.formula, X, start=start, bounds=bounds, **data)
    if options.json:
        _print_json(formula, [formula], target, {})
    else:
        print(f"{target} = {formula.summary()}")
    return 0 if formula.converged else 1


def _items(text: str) -> list[str]:
    return [item.strip() for item in text.split(",") if item.strip()]


def _pairs(arguments: list[str]) -> list[tuple[str, str]]:
    pairs = [item.partition("=") for argument in arguments for item in _items(argument)]
    for name, sign, _ in pairs:
        if not sign:
            raise ValueError(f"Expected NAME=VALUE, got {name!r}.")
    return [(name.strip(), text) for name, _, text in pairs]


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a number.") from None


def _range(text: str) -> tuple[float | None, float | None]:
    low, sign, high = text.partition(":")
    if not sign:
        raise ValueError(f"Expected bounds as LOW:HIGH, got {text!r}.")
    return _number(low) if low else None, _number(high) if high else None


def _print_json(best: Any, front: Any, target: str, facts: dict[str, Any]) -> None:
    def finite(value: Any) -> Any:
        """JSON has no infinity."""
        if isinstance(value, dict):
            return {name: finite(own) for name, own in value.items()}
        return None if isinstance(value, float) and not math.isfinite(value) else value

    def described(formula: Any) -> dict[str, Any]:
        return {"formula": str(formula)} | {f: finite(getattr(formula, f)) for f in FORMULA_FIELDS}

    report = {"target": target, "best": described(best), "front": list(map(described, front))}
    print(json.dumps(report | facts, indent=2))
