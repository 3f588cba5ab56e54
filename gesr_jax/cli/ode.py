"""`gesr ode`: finds the differential equations behind a table of trajectories."""

import argparse
import io
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gesr_jax
from gesr_jax.cli import output, searching
from gesr_jax.cli.tables import FileTable, add_file_options, open_table
from gesr_jax.cli.values import items, pairs
from gesr_jax.files import write_local

FIELDS = (
    *("states", "controls", "time", "order", "noise", "evaluations", "stop_reason", "seconds"),
    *("compile_seconds", "warnings"),
)
EXAMPLES = """examples:
  gesr ode populations.csv --out model.json --plot model.png
  gesr ode swing.csv --time seconds --states angle --order 2 --controls torque"""


def add_options(parser: argparse.ArgumentParser) -> None:
    parser.usage = "gesr ode FILE [options]"
    parser.epilog, parser.formatter_class = EXAMPLES, argparse.RawDescriptionHelpFormatter
    add = parser.add_argument
    many: dict[str, Any] = {"action": "append", "default": []}
    add("file", type=Path, help="CSV or other delimited text, Excel or Parquet; - is stdin")
    add("--time", metavar="COLUMN", help="(default: time, or else t)")
    add("--states", type=items, metavar="A,B", help="(default: all other columns of numbers)")
    add("--controls", type=items, default=[], metavar="A,B", help="inputs; time may be one")
    add("--trajectory", metavar="COLUMN", help="each row's label, if there are several")
    add("--weights", metavar="COLUMN", help="each row's weight")
    add("--order", type=int, default=1, metavar="N", help="2 for accelerations (default: 1)")
    add_file_options(parser)

    add = parser.add_argument_group("what you already know").add_argument
    add("--derivatives", **many, metavar="STATE=COLUMN", help="measured left-hand sides")
    add("--known", **many, metavar="STATE=TERMS", help="such as 'v=-9.81*sin(x)'")
    add("--template", **many, metavar="STATE=TEXT", help="such as 'v=f(x) + b*v'")
    add("--guess", **many, metavar="STATE=TEXT", help="a right-hand side to start from")

    add = parser.add_argument_group("output").add_argument
    add("--json", action="store_true", help="print the system as JSON")
    add("--latex", action="store_true", help="print it as LaTeX")
    add("--out", type=Path, metavar="SYSTEM", help="save it, for `gesr_jax.load`")
    add("--plot", type=Path, metavar="IMAGE", help="draw a simulation of the first trajectory")
    searching.add_options(parser, seconds=30)


def run(options: argparse.Namespace) -> int:
    if options.json and options.latex:
        raise ValueError("Give --json or --latex, not both.")
    output.check_paths(options, "plot")
    if options.plot and options.plot.suffix.lower() not in (".png", ".pdf", ".svg"):
        raise ValueError(f"--plot {options.plot} must end in .png, .pdf or .svg.")
    table, time = _table(options)
    find = table.find
    controls = list(map(find, options.controls))
    derivatives = {find(state): find(column) for state, column in pairs(options.derivatives)}
    weights = options.weights and find(options.weights)
    trajectory = options.trajectory and find(options.trajectory)
    others = [column for column in (time, *controls, *derivatives.values(), weights) if column]
    states = list(map(find, options.states or table.features([*others, trajectory])))
    columns = table.complete_rows([*states, *others], weights, True, trajectory)
    texts = {name: _by_state(getattr(options, name), find) for name in ("known", "template")}
    system = gesr_jax.discover_ode(
        time,
        columns,
        order=options.order,
        known={state: " + ".join(terms) for state, terms in texts["known"].items()},
        template={state: templates[-1] for state, templates in texts["template"].items()},
        guesses=_by_state(options.guess, find),
        controls=controls,
        derivatives=derivatives,
        weights=weights,
        trajectory=trajectory,
        **searching.arguments(options),
    )
    try:
        if options.out:
            system.save(options.out)
        if options.plot:
            _draw(system, time, columns, trajectory, options.plot)
    finally:  # a full disk must not take the result with it
        _show(system, options)
    return 0


def _table(options: argparse.Namespace) -> tuple[FileTable, str]:
    if options.time:
        table = open_table(options, options.time)
        return table, table.find(options.time)
    if str(options.file) == "-":  # which can be read only once
        raise ValueError("For standard input, name the column of times with --time.")
    for time in ("time", "t"):
        try:
            table = open_table(options, time)
            if (found := table.find(time)) != "T":  # more likely a temperature
                return table, found
        except ValueError as error:
            if f"named {time!r}" not in str(error):
                raise
    raise ValueError(f"{options.file} has no column 'time' or 't'. Name its times with --time.")


def _by_state(arguments: list[str], find: Callable[[str], str]) -> dict[str, list[str]]:
    texts: dict[str, list[str]] = {}
    for state, sign, text in (argument.partition("=") for argument in arguments):
        if not sign:
            raise ValueError(f"Expected STATE=FORMULA, got {state!r}.")
        texts.setdefault(find(state.strip()), []).append(text)
    return texts


def _draw(system: Any, time: str, columns: dict[str, Any], labels: str | None, path: Path) -> None:
    from matplotlib.figure import Figure

    rows = columns[labels] == columns[labels][0] if labels else slice(None)
    first = {name: column[rows] for name, column in columns.items()}
    count = len(system.noise)
    figure = Figure(figsize=(12, max(1.4 * count + 1, 4.5)), layout="constrained")
    grid = figure.add_gridspec(1, 2, width_ratios=(3, 2))
    left, right = (figure.add_subfigure(grid[place]) for place in (0, 1))
    system.plot_series(first[time], first, ax=left.subplots(count, sharex=True))
    if len(system.states) > 1 or not system.controls:
        with warnings.catch_warnings(action="ignore", category=gesr_jax.SimulationWarning):
            system.plot_phase(first[time], first, ax=right.subplots())
    figure.savefig(image := io.BytesIO(), format=path.suffix[1:].lower())
    write_local(path, image.getvalue())


def _show(system: Any, options: argparse.Namespace) -> None:
    if options.json:
        equations = [{"target": rhs.target} | output.described(rhs) for rhs in system.equations]
        fields = {name: getattr(system, name) for name in FIELDS}
        output.print_json({"equations": equations} | fields)
    else:
        print(system.latex() if options.latex else system.summary(), flush=True)
