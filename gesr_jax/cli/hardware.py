"""The options that say where a command runs."""

import argparse
from typing import Any


def add_device_options(add: Any) -> None:
    add("--devices", type=_count, metavar="N", help="how many to search on, or 'all' (default: 1)")
    threads = "the most that the C++ kernel takes (default: all)"
    add("--threads", type=int, metavar="N", help=threads)


def add_host_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("several devices and hosts").add_argument
    add("--cpu-devices", type=int, metavar="N", help="split this process's CPU into N devices")
    discovery = "find the other hosts through Slurm or Cloud TPU"
    add("--distributed", action="store_true", help=discovery)
    add("--coordinator", metavar="HOST:PORT", help="or else: the address of process 0")
    add("--processes", type=int, metavar="N", help="how many processes there are")
    add("--process-id", type=int, metavar="I", help="which of them this is, from 0")


def _count(text: str) -> int | str:
    if text != "all" and not text.isdecimal():
        raise argparse.ArgumentTypeError(f"expected a count or 'all', got {text!r}")
    return text if text == "all" else int(text)


def start_devices(options: argparse.Namespace) -> None:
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
    address = options.coordinator if is_local else None
    jax.distributed.initialize(*given, coordinator_bind_address=address)


def is_reporting_host(options: argparse.Namespace) -> bool:
    """Hosts that share a search all get its result, and only the first gives it out."""
    if options.devices != "all":
        return True
    import jax

    return jax.process_index() == 0
