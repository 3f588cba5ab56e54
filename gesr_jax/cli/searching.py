"""The options of a search, which `gesr fit` and `gesr ode` share."""

import argparse
from pathlib import Path
from typing import Any

import gesr_jax
from gesr_jax.cli import hardware
from gesr_jax.cli.values import items

OPTIONS = (
    *("time_limit", "max_evaluations", "seed", "operators", "max_size", "fitter", "backend"),
    *("guidance", "editors", "strategy", "devices", "threads", "checkpoint", "progress", "prior"),
)


def add_options(parser: argparse.ArgumentParser, seconds: int) -> None:
    add = parser.add_argument_group("searching").add_argument
    add("--time-limit", type=float, metavar="S", help=f"seconds (default: {seconds})")
    budget = "candidates; alone, it lifts the time limit"
    add("--max-evaluations", type=int, metavar="N", help=budget)
    add("--seed", type=int, metavar="N", help="seeds every random choice (default: 0)")
    add("--checkpoint", type=Path, metavar="FILE", help="keeps the search; carries on if it exists")
    add("--operators", type=items, metavar="LIST", help="such as '+,-,*,/,sin'")
    add("--max-size", type=int, metavar="N", help="the most nodes in a formula (default: 40)")
    add("--prior", metavar="NAME", help="science (the default), or uniform")
    add("--fitter", metavar="NAME", help="the constant optimiser (default: lm)")
    add("--backend", metavar="NAME", help="auto, cpu, cuda or jax")
    hardware.add_device_options(add)
    add("--guidance", metavar="NAME", help="what the editors guide: auto, none, mutation or both")
    add("--editors", metavar="DIR", help="the folder of `gesr train` (default: the package's own)")
    add("--strategy", metavar="NAME", help="archive (the default), or paper")
    add("--progress", choices=["log", "none"], help="plain lines from the start, or nothing")


def arguments(options: argparse.Namespace) -> dict[str, Any]:
    found = {name: value for name in OPTIONS if (value := getattr(options, name)) is not None}
    where = {name: found.pop(name, None) for name in ("devices", "threads")}
    found["backend"] = gesr_jax.Hardware(found.get("backend", "auto"), **where)
    found["progress"] = {"none": False, None: True}.get(options.progress, options.progress)
    return found
