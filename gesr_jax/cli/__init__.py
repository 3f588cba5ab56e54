"""The `gesr` command. Nothing heavy is imported until a command runs."""

import argparse
import atexit
import gc
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import gesr_jax
from gesr_jax import interrupts
from gesr_jax.cli import export, fit, merge, ode, predict, profile, train

BAD_INPUT, INTERRUPTED, BROKEN_PIPE = 2, 130, 141
COMMANDS = {
    "fit": (fit, "find or fit a formula for a table"),
    "ode": (ode, "find differential equations for trajectories"),
    "predict": (predict, "apply a saved formula"),
    "export": (export, "print LaTeX or code"),
    "merge": (merge, "join saved results"),
    "train": (train, "train editors for guided search"),
    "profile": (profile, "time and trace a search"),
}


def main(arguments: Sequence[str] | None = None) -> int:
    description = "Finds the formula behind a table of numbers."
    parser = argparse.ArgumentParser(prog="gesr", description=description)
    parser.add_argument("--version", action="version", version=f"gesr-jax {gesr_jax.__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for name, (module, summary) in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=module.__doc__)
        command.set_defaults(run=module.run)
        module.add_options(command)
    options = parser.parse_args(arguments)
    if arguments is None:  # the process is ours and its files get closed, so it need not free JAX
        atexit.register(gc.freeze)
    try:
        with interrupts.insisting(), warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return options.run(options)
    except BrokenPipeError:  # whoever read the output has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except (ImportError, OSError, ValueError) as error:
        message = str(error)
        if isinstance(error, OSError) and error.filename:
            message = f"{error.filename}: {error.strerror}."
        _show_warning(message)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED


def _show_warning(message: object, *_: Any, **__: Any) -> None:
    print(f"gesr: {message}", file=sys.stderr)
