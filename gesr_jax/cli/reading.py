"""The options that say how a file is read."""

import argparse
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gesr_jax.cli.tables import FileTable


def add_file_options(parser: argparse.ArgumentParser) -> Any:
    add = parser.add_argument_group("reading the file").add_argument
    add("--decimal", choices=[".", ","], metavar="MARK", help="the decimal mark, if ambiguous")
    add("--date-format", metavar="FORMAT", help="such as %%d/%%m/%%Y, if ambiguous")
    add("--sheet", metavar="NAME", help="of an Excel file, if ambiguous")
    add("--encoding", metavar="NAME", help="of a text file (default: utf-8)")
    return add


def open_table(options: argparse.Namespace, column: str, has_target: bool = True) -> "FileTable":
    """The header is the line that names `column`, in any letter case."""
    from gesr_jax.cli.sheets import read_sheet
    from gesr_jax.cli.tables import FileTable

    if options.date_format and "%" not in options.date_format:
        raise ValueError(f"--date-format takes codes such as %d/%m/%Y, not {options.date_format}.")
    sheet = read_sheet(options.file, column, options.sheet, options.encoding)
    return FileTable(sheet, options.decimal, options.date_format, has_target)
