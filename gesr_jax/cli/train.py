"""`gesr train`: trains the editors by a recipe. Run it again and it carries on where it stopped."""

import argparse
from pathlib import Path
from typing import Any


def add_command(commands: Any) -> None:
    parser = commands.add_parser(
        "train", help="train editors for guided search", description=__doc__
    )
    parser.set_defaults(run=run)
    add = parser.add_argument
    add("recipe", type=Path, help="a TOML file, such as train/smoke.toml")
    add(
        "--out",
        required=True,
        metavar="DIR",
        help="the run's folder, or a bucket path such as gs://...",
    )
    add("--cache", metavar="DIR", help="keeps the shards of examples, for later epochs and runs")
    add("--profile", action="store_true", help="trace three steps into DIR/profile")
    add("--cpu-devices", type=int, metavar="N", help="split this process's CPU into N devices")

    add = parser.add_argument_group("several hosts").add_argument
    add(
        "--distributed", action="store_true", help="find the other hosts through Slurm or Cloud TPU"
    )
    add("--coordinator", metavar="HOST:PORT", help="or else: the address of process 0")
    add("--processes", type=int, metavar="N", help="how many processes there are")
    add("--process-id", type=int, metavar="I", help="which of them this is, from 0")


def run(options: argparse.Namespace) -> int:
    """The exit status is 128 plus the signal, if one stopped the run before its end."""
    from gesr_jax.training.recipe import read_recipe

    recipe = read_recipe(options.recipe)
    _start_devices(options)
    from gesr_jax.training.loop import train

    stop = train(recipe, options.out, options.cache, options.profile)
    return 128 + stop if stop else 0


def _start_devices(options: argparse.Namespace) -> None:
    import jax

    if options.cpu_devices is not None:
        if options.cpu_devices < 1:
            raise ValueError(f"--cpu-devices must be at least 1, got {options.cpu_devices}.")
        jax.config.update("jax_num_cpu_devices", options.cpu_devices)
    given = (options.coordinator, options.processes, options.process_id)
    if given == (None, None, None):
        if options.distributed:
            jax.distributed.initialize()
        return
    if None in given or not 0 <= options.process_id < options.processes:
        raise ValueError("--coordinator, --processes N and --process-id (0 to N-1) go together.")
    # By default the coordinator listens on every interface, which a local run has no need of.
    is_local = options.coordinator.rpartition(":")[0] in ("localhost", "127.0.0.1", "[::1]")
    jax.distributed.initialize(
        *given, coordinator_bind_address=options.coordinator if is_local else None
    )
