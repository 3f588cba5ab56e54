"""The `gesr` command. Nothing heavy is imported until a command runs."""

import argparse
import os
import sys
import warnings
from collections.abc import Sequence
from typing import Any

import gesr_jax
from gesr_jax.cli import export, fit, merge, ode, predict, profile, train

BAD_INPUT, INTERRUPTED, BROKEN_PIPE = 2, 130, 141


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="gesr", description="Finds the formula behind a table of numbers."
    )
    parser.add_argument("--version", action="version", version=f"gesr-jax {gesr_jax.__version__}")
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in (fit, ode, predict, export, merge, train, profile):
        command.add_command(commands)
    options = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return options.run(options)
    except BrokenPipeError:  # whoever read the output has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return BROKEN_PIPE
    except (ImportError, OSError, ValueError) as error:
        path = getattr(error, "filename", None)
        _show_warning(
            f"{path}: {error.strerror}." if isinstance(error, OSError) and path else error
        )
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED


def _show_warning(message: object, *_: Any, **__: Any) -> None:
    print(f"gesr: {message}", file=sys.stderr)
