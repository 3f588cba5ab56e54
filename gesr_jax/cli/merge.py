"""`gesr merge`: joins saved searches of one table, such as those of a job array, into one front."""

import argparse
from pathlib import Path

import gesr_jax
from gesr_jax.cli import output
from gesr_jax.files import check_writable


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("results", type=Path, nargs="+", help="what `gesr fit --out` wrote")
    add("--out", type=Path, metavar="RESULT", help="save the merged result")
    add("--json", action="store_true", help="print it as JSON")


def run(options: argparse.Namespace) -> int:
    if options.out:
        check_writable(options.out)
    merged = gesr_jax.merge(map(gesr_jax.load, options.results))
    if options.out:
        merged.save(options.out)
    output.show(merged, options.json)
    return 0
