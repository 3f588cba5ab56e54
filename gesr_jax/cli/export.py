"""`gesr export`: prints a saved formula in another notation."""

import argparse
from pathlib import Path

from gesr_jax.cli import output

NOTATIONS = ("text", "latex", "latex-table", "c", "numpy", "jax", "torch")


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("result", type=Path, help="what `gesr fit --out` wrote")
    add("--to", type=str.lower, choices=NOTATIONS, default="text", help="(default: text)")
    add("--state", metavar="NAME", help="take this equation of what `gesr ode --out` wrote")
    add("--size", type=int, metavar="N", help="take this member of the front (default: the best)")
    add("--group", metavar="LABEL", help="with that group's constants")
    rounding = "of the constants in LaTeX: a count, all, or errors (default: as their errors allow)"
    add("--digits", type=lambda s: int(s) if s.isdecimal() else s, metavar="N", help=rounding)


def run(options: argparse.Namespace) -> int:
    if options.digits is not None and not options.to.startswith("latex"):
        raise ValueError("--digits is for LaTeX; the other notations keep every digit.")
    found = output.load_formulas(options.result, options.state)
    formula = output.member(found, options.size)
    if options.to == "latex-table" and (options.group, options.size) != (None, None):
        raise ValueError("latex-table is the whole front, and takes no --group or --size.")
    if options.to == "latex-table" and found is formula:
        raise ValueError(f"{options.result} holds one formula, not a front. Use --to latex.")
    formula = formula if options.group is None else formula.for_group(options.group)
    if options.to.startswith("latex"):
        print((formula if options.to == "latex" else found).latex(options.digits))
    else:
        print(str(formula) if options.to == "text" else formula.code(options.to).rstrip())
    return 0
