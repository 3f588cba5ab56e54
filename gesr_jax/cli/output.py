"""A command's results: the files that hold them, and their text or JSON."""

import argparse
import dataclasses
import json
from pathlib import Path
from typing import Any

import gesr_jax
from gesr_jax.extras import needed
from gesr_jax.files import check_writable

FORMULA_FIELDS = (
    *("size", "loss", "r2", "constants", "standard_errors", "snapped", "undetermined"),
    *("reduced_chi_square", "converged", "known_constants", "parts", "probability"),
    *("profile_intervals", "diagnostics", "across_groups", "dates", "units"),
)
RESULT_FIELDS = (
    *("evaluations", "guided_evaluations", "stop_reason", "backend", "devices", "seconds"),
    *("compile_seconds", "warnings", "skipped", "complete_size"),
)


def check_paths(options: argparse.Namespace, drawing: str) -> None:
    """Before the work. `drawing` names the option whose file takes plots."""
    taken = {options.file.resolve(): "the table"}
    for name in ("out", drawing, "checkpoint"):
        if path := getattr(options, name):
            check_writable(path)
            if (other := taken.setdefault(path.resolve(), f"--{name}")) != f"--{name}":
                raise ValueError(f"--{name} {path} would overwrite {other}.")
    if getattr(options, drawing):
        needed("matplotlib", "plot")


def load_formulas(path: Path, state: str | None) -> Any:
    """A saved result or formula, or the equation of one state of a saved system."""
    found = gesr_jax.load(path)
    if not isinstance(found, gesr_jax.System):
        if state is not None:
            raise ValueError(f"--state is for what `gesr ode` saved, and {path} is not that.")
        return found
    if state not in found.states:
        raise ValueError(f"{path} holds a system. Pass --state, one of {', '.join(found.states)}.")
    if found.time and found.time_unit and found.time_origin:
        dates = {found.time: (found.time_unit, found.time_origin)}
        return dataclasses.replace(found[state], dates=dates)
    return found[state]


def member(found: Any, size: int | None) -> Any:
    """The best formula, or the front's one of that size."""
    by_size = {member.size: member for member in getattr(found, "front", [found])}
    if size is not None and size not in by_size:
        sizes = ", ".join(map(str, by_size))
        raise ValueError(f"No formula has size {size}. The sizes are {sizes}.")
    return getattr(found, "best", found) if size is None else by_size[size]


def show(found: Any, as_json: bool) -> None:
    from gesr_jax.results import summary

    best, is_search = getattr(found, "best", found), hasattr(found, "front")
    compared = getattr(found, "formulas", {})
    if not as_json:
        if compared:
            print(found, end="\n\n")
        print(found if is_search else f"{summary.left_side(best)} = {best.summary()}", flush=True)
        return
    front = list(map(described, found.front if is_search else [best]))
    report = {"target": best.target, "best": described(best), "front": front}
    report["candidates"] = list(map(described, getattr(found, "candidates", ()) or [best]))
    if compared:
        report["candidates"] = [{"written": t} | described(f) for t, f in compared.items()]
    report |= {name: report["best"][name] for name in ("noise_model", "diagnostics")}
    print_json(report | {name: getattr(found, name) for name in RESULT_FIELDS if is_search})


def print_json(report: dict[str, Any]) -> None:
    finite = json.loads(json.dumps(report), parse_constant=lambda _: None)  # JSON has no infinity
    print(json.dumps(finite, indent=2), flush=True)


def described(formula: Any) -> dict[str, Any]:
    from gesr_jax.results import summary

    fields = {name: getattr(formula, name) for name in FORMULA_FIELDS}
    noise = dataclasses.asdict(formula.noise_model) | {"text": str(formula.noise_model)}
    fields |= {"rounded": summary.text(formula), "noise_model": noise}
    return {"formula": str(formula), **fields, "rivals": list(map(str, formula.rivals))}
