"""The `gesr` command. Nothing heavy is imported until a command runs."""

import argparse
import sys
import warnings
from collections.abc import Sequence
from typing import Any

from gesr_jax.cli import fit, profile, train

BAD_INPUT, INTERRUPTED = 2, 130


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(
        prog="gesr", description="Finds the formula behind a table of numbers."
    )
    commands = parser.add_subparsers(title="commands", required=True, metavar="COMMAND")
    for command in (fit, train, profile):
        command.add_command(commands)
    options = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            return options.run(options)
    except (OSError, ValueError) as error:
        print(f"gesr: {error}", file=sys.stderr)
        return BAD_INPUT
    except KeyboardInterrupt:
        return INTERRUPTED


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"gesr: {message}", file=sys.stderr)
