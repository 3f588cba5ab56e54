"""`gesr train`: trains the editors by a recipe. Run it again and it carries on where it stopped."""

import argparse
from pathlib import Path

from gesr_jax.cli import hardware


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recipe", type=Path, help="a TOML file, such as train/smoke.toml")
    destination = "the run's folder, or a bucket path such as gs://..."
    add("--out", required=True, metavar="DIR", help=destination)
    add("--cache", metavar="DIR", help="keeps the shards of examples, for later epochs and runs")
    add("--profile", action="store_true", help="trace three steps into DIR/profile")
    hardware.add_host_options(parser)


def run(options: argparse.Namespace) -> int:
    """The exit status is 128 plus the signal, if one stopped the run before its end."""
    from gesr_jax.training.recipe import read_recipe

    recipe = read_recipe(options.recipe)
    hardware.start_devices(options)
    from gesr_jax.training.loop import train

    stop = train(recipe, options.out, options.cache, options.profile)
    return 128 + stop if stop else 0
