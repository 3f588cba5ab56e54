"""`gesr ode`: finds the differential equations behind a table of trajectories, or fits yours."""

from __future__ import annotations

import argparse
import dataclasses
import io
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

import gesr_jax
from gesr_jax.cli import output, searching
from gesr_jax.cli.ode_columns import (
    derivative_columns,
    read_columns,
    table_and_time,
    texts_by_state,
)
from gesr_jax.cli.reading import add_file_options
from gesr_jax.cli.values import constant_options, items
from gesr_jax.files import write_local

if TYPE_CHECKING:
    from gesr_jax.cli.tables import FileTable

FIELDS = (
    *("states", "controls", "time", "order", "noise", "evaluations", "stop_reason", "seconds"),
    *("compile_seconds", "warnings", "probability", "time_unit", "time_origin"),
)
EXAMPLES = """examples:
  gesr ode populations.csv --out model.json --plot model.png
  gesr ode swing.csv --time seconds --states angle --order 2 --controls torque
  gesr ode cells.csv --equation "n=r*n*(1 - n/K)" --trajectory dish --varying K"""
_FOR_SEARCHES = ("known", "template", "guess", "derivatives")


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "gesr ode FILE [options]"
    parser.epilog, parser.formatter_class = EXAMPLES, argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    add("file", type=Path, help="CSV or other delimited text, Excel or Parquet; - is stdin")
    add("--time", metavar="COLUMN", help="numbers or dates (default: time, t or date)")
    add("--time-unit", default="days", metavar="UNIT", help="of rates, for dates (default: days)")
    add("--states", type=items, metavar="A,B", help="(default: all other columns of numbers)")
    add("--controls", type=items, default=[], metavar="A,B", help="inputs; time may be one")
    add("--trajectory", metavar="COLUMN", help="each row's label, if there are several")
    add("--weights", metavar="COLUMN", help="each row's weight")
    add("--sigma", **many, metavar="[STATE=]ERROR", help="a column or a number; may be repeated")
    add("--noise", default="auto", metavar="NAME", help="such as constant or proportional")
    varying = "constants that may differ by trajectory; names go with --equation"
    add("--varying", nargs="?", const=True, type=items, metavar="A,B", help=varying)
    add("--order", type=int, default=1, metavar="N", help="2 for accelerations (default: 1)")
    add_file_options(parser)

    add = parser.add_argument_group("what you already know").add_argument
    add("--derivatives", **many, metavar="STATE=COLUMN", help="measured left-hand sides")
    add("--known", **many, metavar="STATE=TERMS", help="such as 'v=-9.81*sin(x)'")
    add("--template", **many, metavar="STATE=TEXT", help="such as 'v=f(x) + b*v'")
    add("--guess", **many, metavar="STATE=TEXT", help="a right-hand side to start from")

    add = parser.add_argument_group("fitting your own equations").add_argument
    add("--equation", **many, metavar="STATE=TEXT", help="one for each state, measured or not")
    named: dict[str, Any] = {"nargs": "+", "action": "extend", "default": []}
    add("--start", **named, metavar="NAME=VALUE", help="of every constant (default: from the data)")
    add("--bounds", **named, metavar="NAME=LOW:HIGH", help="a side may be empty")
    add("--fixed", **named, metavar="NAME=VALUE", help="constants that are not fitted")

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print the system as JSON")
    add("--latex", action="store_true", help="print it as LaTeX")
    add("--out", type=Path, metavar="SYSTEM", help="save it, for `gesr_jax.load`")
    add("--plot", type=Path, metavar="IMAGE", help="draw a simulation of the first trajectory")
    add("--level", type=float, metavar="P", help="of a band in that plot, such as 0.95")
    searching.add_options(parser, seconds=30)


def run(options: argparse.Namespace) -> int:
    """The exit status is 1 for given equations whose fit has not converged."""
    _check_flags(options)
    table, time = table_and_time(options)
    columns, sampled = read_columns(options, table, time)
    if options.equation:
        system = _fit(options, time, columns, sampled)
    else:
        system = _discover(options, table, time, columns, sampled)
    try:
        if options.out:
            system.save(options.out)
        if options.plot:
            _draw(system, time, columns, sampled["trajectory"], options)
    finally:  # a full disk must not take the result with it
        _show(system, options)
    return int(system.stop_reason == "max_steps")


def _check_flags(options: argparse.Namespace) -> None:
    if options.json and options.latex:
        raise ValueError("Give --json or --latex, not both.")
    output.check_paths(options, "plot")
    if options.plot and options.plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"--plot {options.plot} must end in .png, .pdf or .svg.")
    if options.level is not None and not (options.plot and 0 < options.level < 1):
        raise ValueError("--level needs --plot, and must be between 0 and 1, such as 0.95.")
    if options.equation:
        flags = [flag for flag in searching.OPTIONS if getattr(options, flag) is not None]
        flags += [flag for flag in _FOR_SEARCHES if getattr(options, flag)]
        for flag in flags + ["order"] * (options.order != 1):
            raise ValueError(f"--{flag.replace('_', '-')} does not go with --equation.")
    elif options.start or options.bounds or options.fixed or isinstance(options.varying, list):
        raise ValueError("--start, --bounds, --fixed and names after --varying need --equation.")


def _discover(
    options: argparse.Namespace, table: FileTable, time: str, columns: Any, sampled: dict[str, Any]
) -> Any:
    known, templates = (texts_by_state(t, table.find) for t in (options.known, options.template))
    return gesr_jax.discover_ode(
        time,
        columns,
        order=options.order,
        known={state: " + ".join(terms) for state, terms in known.items()},
        template={state: texts[-1] for state, texts in templates.items()},
        guesses=texts_by_state(options.guess, table.find),
        derivatives=derivative_columns(options, table.find),
        varying=bool(options.varying),
        **sampled,
        **searching.arguments(options),
    )


def _fit(options: argparse.Namespace, time: str, columns: Any, sampled: dict[str, Any]) -> Any:
    equations = texts_by_state(options.equation, str)
    for state in (state for state, texts in equations.items() if len(texts) > 1):
        raise ValueError(f"--equation gives {state!r} twice.")
    return gesr_jax.fit_ode(
        {state: text for state, (text,) in equations.items()},
        time,
        columns,
        varying=options.varying,
        **constant_options(options),
        **sampled,
    )


def _draw(
    system: Any, time: str, columns: dict[str, Any], labels: str | None, options: argparse.Namespace
) -> None:
    from matplotlib.figure import Figure

    rows = columns[labels] == columns[labels][0] if labels else slice(None)
    first = {name: column[rows] for name, column in columns.items()}
    count, path = len(system.states) // system.order, options.plot
    if system.starts:
        label = str(first[labels][0]) if labels else None
        matching = (start for start in system.starts if str(start.trajectory) == label)
        system = system.for_trajectory(next(matching, system.starts[0]).trajectory)
    figure = Figure(figsize=(12, max(1.4 * count + 1, 4.5)), layout="constrained")
    grid = figure.add_gridspec(1, 2, width_ratios=(3, 2))
    left, right = (figure.add_subfigure(grid[place]) for place in (0, 1))
    system.plot_series(
        first[time], first, level=options.level, ax=left.subplots(count, sharex=True)
    )
    if len(system.states) > 1 or not system.controls:
        with warnings.catch_warnings(action="ignore", category=gesr_jax.SimulationWarning):
            system.plot_phase(first[time], first, ax=right.subplots())
    figure.savefig(image := io.BytesIO(), format=path.suffix[1:].lower())
    write_local(path, image.getvalue())


def _show(system: Any, options: argparse.Namespace) -> None:
    if options.json:
        fields = {name: getattr(system, name) for name in FIELDS}
        fields["candidates"] = list(map(_described, system.candidates))
        output.print_json(_described(system) | fields)
    else:
        print(system.latex() if options.latex else system.summary(), flush=True)


def _described(system: Any) -> dict[str, Any]:
    def by_state(values: Any) -> dict[str, float]:
        return dict(zip(system.states, values, strict=True))

    starts = [
        {"trajectory": start.trajectory, "t": start.t, "state": by_state(start.state)}
        | {"standard_errors": by_state(start.standard_errors)}
        for start in system.starts
    ]
    return {
        "equations": [{"target": rhs.target} | output.described(rhs) for rhs in system.equations],
        "probability": system.probability,
        "starts": starts,
        "noise_models": {name: dataclasses.asdict(m) for name, m in system.noise_models.items()},
    }
