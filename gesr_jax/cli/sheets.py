"""Finds the header and the cells of a table in a file, as people and spreadsheets save it."""

import csv
import io
import itertools
import re
import sys
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gesr_jax.extras import needed
from gesr_jax.problem.labels import NUMBER, is_number

SEPARATORS = ("\t", ";", ",", "|", " ")
HEADER_SEARCH_LINES, BLOCK_ROWS = 100, 200
TRUTH = {"true": 1.0, "false": 0.0}


class Sheet(NamedTuple):
    source: str  # for messages
    unit: str  # "Line" or "Row"
    names: list[str]
    columns: Sequence[Any]  # each an array of numbers, or one text with a line for each cell
    places: Sequence[int]  # of each row in the file
    separator: str = ""


class _TextLine(NamedTuple):
    number: int
    cells: list[str]


_Reader = Callable[[], Iterator[_TextLine]]  # goes through the file from its start


def read_sheet(
    path: Path, column: str, sheet: str | None = None, encoding: str | None = None
) -> Sheet:
    """The header is the line that names `column`, in any letter case. `-` is standard input."""
    source, kind = "standard input" if str(path) == "-" else str(path), path.suffix.lower()
    if kind in (".xlsx", ".xlsm"):
        return _workbook(path, column, sheet)
    if sheet is not None:
        raise ValueError(f"--sheet is for Excel files, and {source} is none.")
    if kind in (".xls", ".ods", ".numbers"):
        raise ValueError(f"{path} is in a format that cannot be read. Save it as .xlsx or CSV.")
    if kind in (".parquet", ".pq"):
        return _parquet(path)
    content = sys.stdin.buffer.read() if str(path) == "-" else path.read_bytes()
    try:
        text = content.decode(encoding or "utf-8").removeprefix("\ufeff")
    except LookupError:
        raise ValueError(f"--encoding {encoding} is unknown.") from None
    except UnicodeError:
        raise ValueError(
            f"{source} is not {encoding or 'UTF-8'} text. Save it as 'CSV UTF-8', or pass "
            f"--encoding, such as cp1252 or utf-16."
        ) from None
    content = text.replace("\N{MINUS SIGN}", "-").encode()
    readers = {mark: partial(_split, content, mark, source) for mark in SEPARATORS}
    separator, header = _best_header(readers, column, source)
    return _below(header, readers[separator], source, "Line", separator)


def looks_numeric(cell: str) -> bool:
    return is_number(cell) or cell.lower() in TRUTH


def _split(content: bytes, separator: str, source: str) -> Iterator[_TextLine]:
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8")
    texts = (" ".join(line.split()) for line in lines) if separator == " " else lines
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    try:
        yield from _filled((reader.line_num, row) for row in reader)
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num} of {source}: {error}.") from None


def _filled(rows: Iterable[tuple[int, list[str]]]) -> Iterator[_TextLine]:
    """The lines that hold anything, without their empty cells at the end."""
    for number, row in rows:
        cells = list(map(str.strip, row))
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            yield _TextLine(number, cells)


def _is_comment(line: _TextLine, separator: str) -> bool:
    """In a row of several cells, "# 1" is more likely a label."""
    is_whole_line = separator == " " or len(line.cells) == 1
    return is_whole_line and line.cells[0].partition(" ")[0] == "#"


def bare(name: str) -> str:
    """NumPy's savetxt, gnuplot and the like write the header as a comment."""
    return re.sub(r"^# +|^#(?=[^\W\d])", "", name.strip())


def _headers(reader: _Reader, column: str, separator: str) -> Iterator[tuple[Any, _TextLine]]:
    """Each line that names the column, rated by the numbers right below it."""
    lines = list(itertools.islice(reader(), HEADER_SEARCH_LINES))
    data = [line for line in lines if not _is_comment(line, separator)]
    if data and all(map(NUMBER.fullmatch, data[0].cells)):
        names = [f"x{index}" for index in range(len(data[0].cells))]
        lines.append(_TextLine(data[0].number - 1, names))
    for number, (first, *rest) in lines:
        is_mark = first == "#" and separator == " "
        cells = rest if is_mark else [bare(first), *rest]
        if bare(column).casefold() in (bare(cell).casefold() for cell in cells):
            below = next((line.cells for line in data if line.number > number), [])
            numbers = sum(map(looks_numeric, below[: len(cells)]))
            yield (numbers, len(cells) == len(below)), _TextLine(number, cells)


def _best_header(readers: Mapping[str, _Reader], column: str, source: str) -> tuple[str, _TextLine]:
    found = [(*header, key) for key in readers for header in _headers(readers[key], column, key)]
    if found:
        _, header, key = max(found, key=lambda candidate: candidate[0])
        names = set(map(str.casefold, header.cells))
        for (numbers, _), other, other_key in found:
            is_alike = len(names & set(map(str.casefold, other.cells))) >= min(2, len(names))
            if other_key == key and other.number < header.number and numbers and is_alike:
                raise ValueError(
                    f"{source} has two tables, with headers on lines {other.number} and "
                    f"{header.number}. Keep one table in it."
                )
        return key, header
    firsts = (next(reader(), _TextLine(0, [])).cells for reader in readers.values())
    cells = max(firsts, key=len, default=[]) or ["nothing"]
    advice = ""
    if all(map(NUMBER.fullmatch, cells)):
        advice = f" Without a header, its columns are x0 to x{len(cells) - 1}."
    raise ValueError(
        f"{source} has no column named {column!r}. "
        f"Its first line holds: {', '.join(cells)[:300]}.{advice}"
    )


def _below(header: _TextLine, reader: _Reader, source: str, unit: str, separator: str) -> Sheet:
    width, header_place = len(header.cells), f"{unit.lower()} {header.number}"
    below = (line for line in reader() if line.number > header.number)
    lines = _without_comments(below, separator)
    places: list[int] = []
    blocks = []
    while block := list(itertools.islice(lines, BLOCK_ROWS)):
        if separator:
            _check_quotes(block, separator, source)
        for number, cells in (line for line in block if len(line.cells) != width):
            # Between spaces a missing cell leaves no trace, and would shift the others.
            if len(cells) > width or separator == " ":
                raise ValueError(
                    f"{unit} {number} of {source} has {len(cells)} cells, "
                    f"but the header on {header_place} has {width}."
                )
            cells += [""] * (width - len(cells))
        places += [line.number for line in block]
        blocks.append(list(map(_joined, zip(*(line.cells for line in block), strict=True))))
    if not places:
        raise ValueError(f"{source} has no rows below its header on {header_place}.")
    columns = ["\n".join(pieces) for pieces in zip(*blocks, strict=True)]
    return Sheet(source, unit, header.cells, columns, places, separator)


def _without_comments(lines: Iterable[_TextLine], separator: str) -> Iterator[_TextLine]:
    with_numbers = []
    for line in lines:
        if not _is_comment(line, separator):
            yield line
        elif line.cells[1:] and all(map(NUMBER.fullmatch, line.cells[1:])):
            with_numbers.append(line.number)
    if with_numbers:
        places = f"{len(with_numbers)}, from line {with_numbers[0]} on"
        warnings.warn(f"Leaving out the rows that start with # ({places}).", stacklevel=2)


def _check_quotes(block: list[_TextLine], separator: str, source: str) -> None:
    """A cell may span lines, but one that holds rows of numbers has swallowed them."""
    if "\n" not in "".join(itertools.chain.from_iterable(line.cells for line in block)):
        return
    for number, cells in block:
        for row in (row for cell in cells for row in cell.split("\n")[1:]):
            parts = map(str.strip, row.split(separator))
            if separator in row and any(map(NUMBER.fullmatch, parts)):
                first = number - sum(cell.count("\n") for cell in cells)
                raise ValueError(f"Line {first} of {source} opens a quote that it does not close.")


def _joined(cells: Sequence[str]) -> str:
    """A string for each cell of a large file would take ten times the memory."""
    text = "\n".join(cells)
    is_plain = text.count("\n") < len(cells)
    return text if is_plain else "\n".join(cell.replace("\n", " ") for cell in cells)


def _opened(path: Path, kind: str, read: Callable[[], Any]) -> Any:
    try:
        return read()
    except FileNotFoundError:
        raise
    except Exception as error:  # each reader has errors of its own for a damaged file
        raise ValueError(f"{path} cannot be read as {kind}: {error}") from error


def _workbook(path: Path, column: str, wanted: str | None) -> Sheet:
    needed("openpyxl", "excel")
    import pandas as pd

    how = {"sheet_name": None, "header": None, "dtype": object, "na_filter": False}
    frames = _opened(path, "Excel", lambda: pd.read_excel(path, engine="openpyxl", **how))

    def rows(frame: Any) -> Iterator[_TextLine]:
        return _filled(enumerate(([*map(str, row)] for row in frame.to_numpy()), 1))

    names = [name for name in frames if wanted is None or name.casefold() == wanted.casefold()]
    readers = {name: partial(rows, frames[name]) for name in names}
    if not readers:
        raise ValueError(f"{path} has no sheet {wanted!r}. Its sheets are: {', '.join(frames)}.")
    having = [
        name
        for name, reader in readers.items()
        if any(numbers for (numbers, _), _ in _headers(reader, column, ""))
    ]
    if len(having) > 1:
        raise ValueError(
            f"Several sheets of {path} have a column {column!r}: {', '.join(having)}. Pass --sheet."
        )
    name, header = _best_header(readers, column, str(path))
    return _below(header, readers[name], f"sheet {name!r} of {path}", "Row", "")


def _parquet(path: Path) -> Sheet:
    needed("pyarrow", "parquet")
    import pandas as pd

    frame = _opened(path, "Parquet", lambda: pd.read_parquet(path))
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    if frame.empty:
        raise ValueError(f"{path} has no rows.")

    def cells(column: Any) -> Any:
        if not pd.api.types.is_numeric_dtype(column):
            return _joined(["" if pd.isna(cell) is True else str(cell).strip() for cell in column])
        # float32 stays so, which tells the search how exact a fit can be.
        return column.to_numpy("f4" if column.dtype == "float32" else float, na_value=float("nan"))

    names = [str(label).strip() for label in frame]
    columns = [cells(column) for _, column in frame.items()]
    return Sheet(str(path), "Row", names, columns, range(1, len(frame) + 1))
