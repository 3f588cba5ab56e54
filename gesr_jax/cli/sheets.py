"""Finds the header and the rows of a table in a file, as people and spreadsheets save it."""

import re
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import chain, compress, islice, takewhile
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.cli import formats
from gesr_jax.cli.comments import COMMENTS, CommentRule
from gesr_jax.cli.numerals import looks_numeric
from gesr_jax.problem.labels import NUMBER, is_number

SEPARATORS = ("\t", ";", ",", "|", " ")
HEADER_SEARCH_LINES, MOST_UNIT_ROWS, BLOCK_ROWS, NAMED_ROWS = 100, 3, 200, 10
_SENTENCE = re.compile(r" (against|versus|vs\.?|of|the|and|for|is|in(?! out)) |: ")


class Sheet(NamedTuple):
    source: str  # for messages
    unit: str  # "Line" or "Row"
    names: list[str]
    columns: Sequence[np.ndarray]  # of text, or in Parquet also of numbers
    places: np.ndarray  # of each row in the file
    separator: str = ""
    stored_as_numbers: Collection[int] = ()  # Excel's columns, which print with a decimal point


class _TextLine(NamedTuple):
    number: int
    cells: list[str]
    is_comment: bool = False


_Reader = Callable[[], Iterator[_TextLine]]  # goes through the file from its start


def read_sheet(
    path: Path, column: str, sheet: str | None = None, encoding: str | None = None
) -> Sheet:
    """The header is the line that names `column` and best fits the rows. `-` is standard input."""
    source, kind = "standard input" if str(path) == "-" else str(path), path.suffix.lower()
    if kind in (".xlsx", ".xlsm"):
        return _workbook(path, column, sheet)
    if sheet is not None:
        raise ValueError(f"--sheet is for Excel files, and {source} is none.")
    if kind in (".xls", ".ods", ".numbers"):
        raise ValueError(f"{path} is in a format that cannot be read. Save it as .xlsx or CSV.")
    if kind in (".parquet", ".pq"):
        names, columns = formats.parquet_columns(path)
        return Sheet(source, "Row", names, columns, np.arange(1, len(columns[0]) + 1))
    content = formats.text_content(path, encoding, source)

    def lines(separator: str) -> Iterator[_TextLine]:
        return _lines(formats.text_rows(content, separator, source))

    readers = {mark: partial(lines, mark) for mark in SEPARATORS}
    separator, header = _best_header(readers, column, source)
    return _below(header, readers[separator], source, "Line", separator)


def bare(name: str) -> str:
    """NumPy's savetxt, gnuplot and the like write the header as a comment."""
    return re.sub(r"^# +|^#(?=[^\W\d])", "", name.strip())


def listed(unit: str, places: Any) -> str:
    """Such as "lines 3, 7"."""
    plural, more = "s" * (len(places) > 1), ", ..." * (len(places) > NAMED_ROWS)
    return f"{unit.lower()}{plural} {', '.join(map(str, places[:NAMED_ROWS]))}{more}"


def _lines(rows: Iterable[tuple[int, list[str]]]) -> Iterator[_TextLine]:
    """Those that hold anything, without their empty cells at the end."""
    stripped = ((number, list(map(str.strip, row))) for number, row in rows)
    filled = (row for row in stripped if any(row[1]))
    head = list(islice(filled, HEADER_SEARCH_LINES))
    rule = CommentRule(cells for _, cells in head)
    for number, cells in chain(head, filled):
        while not cells[-1]:
            cells.pop()
        yield _TextLine(number, cells, rule.is_comment(cells))


def _headers(reader: _Reader, column: str, separator: str) -> Iterator[tuple[Any, _TextLine]]:
    """Each line that names the column, rated by how it fits the rows below, and then by height."""

    def wanted(names: list[str]) -> list[bool]:
        return [bare(name).casefold() == bare(column).casefold() for name in names]

    def is_header(line: _TextLine) -> bool:
        return any(wanted(line.cells)) and not any(map(looks_numeric, line.cells))

    lines = list(islice(reader(), HEADER_SEARCH_LINES))
    plain = [line for line in lines if not line.is_comment]
    if plain and all(map(NUMBER.fullmatch, plain[0].cells)):
        lines.append(_TextLine(plain[0].number - 1, [f"x{i}" for i in range(len(plain[0].cells))]))
    for number, (first, *rest), is_comment in lines:
        names = rest if separator == " " and first in COMMENTS else [bare(first), *rest]
        is_remark = separator == " " and is_comment and _SENTENCE.search(" ".join(names))
        if any(is_wanted := wanted(names)) and not is_remark:
            below = (line for line in plain if line.number > number)
            near = list(islice(takewhile(lambda r: not is_header(r), below), MOST_UNIT_ROWS + 1))
            valued = [r for r in near if any(map(looks_numeric, compress(r.cells, is_wanted)))]
            rows = valued or near[:1] or [_TextLine(0, [])]
            fits = (
                (sum(map(looks_numeric, compress(r.cells, names))), len(r.cells) == len(names))
                for r in rows
            )
            yield (*max(fits), -rows[0].number), _TextLine(number, names, is_comment)


def _best_header(readers: Mapping[str, _Reader], column: str, source: str) -> tuple[str, _TextLine]:
    found = [(*header, key) for key in readers for header in _headers(readers[key], column, key)]
    if not found:
        plain = ((line.cells for line in r() if not line.is_comment) for r in readers.values())
        cells = max((next(lines, []) for lines in plain), key=len) or ["nothing"]
        advice = f" Without a header, its columns are x0 to x{len(cells) - 1}."
        raise ValueError(
            f"{source} has no column named {column!r}. Its first line holds: "
            f"{', '.join(cells)[:300]}.{advice * all(map(NUMBER.fullmatch, cells))}"
        )
    best, _, key = max(found, key=lambda candidate: candidate[0])
    rivals = [line for fit, line, other in found if (fit, other) == (best, key)]
    header = max(rivals, key=lambda line: (not line.is_comment, line.number))
    for (numbers, _, height), line, other in found:
        is_tied = header.is_comment and line in rivals and line.cells != header.cells
        if other == key and (is_tied or (numbers > 1 and -height < header.number)):
            raise _two_headers(line, header, source)
    if key == " " and (header.is_comment or len(rivals) > 1):  # any sentence could pass for one
        names = ", ".join(header.cells)
        warnings.warn(f"Taking line {header.number} for the header: {names:.300}.", stacklevel=2)
    return key, header


def _two_headers(upper: _TextLine, lower: _TextLine, source: str) -> ValueError:
    places = f"Lines {upper.number} and {lower.number} of {source}"
    return ValueError(f"{places} could each be a header. Keep one header, and one table.")


def _below(header: _TextLine, reader: _Reader, source: str, unit: str, separator: str) -> Sheet:
    width, header_place = len(header.cells), listed(unit, [header.number])
    lines, places, blocks = _rows(header, reader, source, unit), [], []
    while block := list(islice(lines, BLOCK_ROWS)):
        if "\n" in "".join(chain.from_iterable(line.cells for line in block)):
            block = [_on_one_line(line, separator, source) for line in block]
        for number, cells, _ in (line for line in block if len(line.cells) != width):
            # Between spaces a missing cell leaves no trace, and would shift the others.
            if len(cells) > width or separator == " ":
                widths = f"{len(cells)} cells, but the header on {header_place} has {width}"
                raise ValueError(f"{unit} {number} of {source} has {widths}.")
            cells += [""] * (width - len(cells))
        places += [line.number for line in block]
        blocks.append(np.array([line.cells for line in block], "T"))
    if not places:
        raise ValueError(f"{source} has no rows below its header on {header_place}.")
    return Sheet(source, unit, header.cells, [*np.vstack(blocks).T], np.array(places), separator)


def _rows(header: _TextLine, reader: _Reader, source: str, unit: str) -> Iterator[_TextLine]:
    """The lines below the header, but for comments. Warns of others that could be rows."""
    names, skipped = set(filter(None, header.cells)), []
    for line in reader():
        if line.number > header.number and not line.is_comment:
            is_alike = len(names.intersection(line.cells)) > 1 and line.cells != header.cells
            if is_alike and not any(map(is_number, line.cells)):
                raise _two_headers(header, line, source)
            yield line
        elif line.number != header.number and any(map(NUMBER.fullmatch, map(bare, line.cells))):
            skipped.append(line.number)
    if skipped:
        why = "commented out with #, % or //, or above the header"
        warnings.warn(f"Leaving out {listed(unit, skipped)}: {why}.", stacklevel=2)


def _on_one_line(line: _TextLine, separator: str, source: str) -> _TextLine:
    """A cell may span lines, but one that holds rows of numbers has swallowed them."""
    for row in (row for cell in line.cells for row in cell.split("\n")[1:] if separator):
        if separator in row and any(map(NUMBER.fullmatch, map(str.strip, row.split(separator)))):
            first = line.number - sum(cell.count("\n") for cell in line.cells)
            raise ValueError(f"Line {first} of {source} opens a quote that it does not close.")
    return line._replace(cells=[cell.replace("\n", " ") for cell in line.cells])


def _workbook(path: Path, column: str, wanted: str | None) -> Sheet:
    frames = formats.excel_frames(path)

    def rows(frame: Any) -> Iterator[_TextLine]:
        return _lines(enumerate(([*map(str, row)] for row in frame.to_numpy()), 1))

    names = [name for name in frames if wanted is None or name.casefold() == wanted.casefold()]
    readers = {name: partial(rows, frames[name]) for name in names}
    if not readers:
        raise ValueError(f"{path} has no sheet {wanted!r}. Its sheets are: {', '.join(frames)}.")
    numbers = {name: [fit[0] for fit, _ in _headers(readers[name], column, "")] for name in names}
    if len(having := [name for name in names if any(numbers[name])]) > 1:
        raise ValueError(
            f"Several sheets of {path} have a column {column!r}: {', '.join(having)}. Pass --sheet."
        )
    name, header = _best_header(readers, column, str(path))
    if sum(map(bool, numbers.values())) > 1:
        warnings.warn(f"Reading sheet {name!r}. --sheet can choose another.", stacklevel=2)
    frame = frames[name]
    header.cells.extend([""] * (frame.shape[1] - len(header.cells)))  # over side notes
    sheet = _below(header, readers[name], f"sheet {name!r} of {path}", "Row", "")
    if (hidden := sheet.places[np.isin(sheet.places, formats.hidden_rows(path, name))]).size:
        count = f"{hidden.size} hidden row{'s' * (hidden.size > 1)}"
        warnings.warn(f"Reading {count} too ({listed('Row', hidden)}).", stacklevel=2)
    fractions = [at for at in frame if any(isinstance(c, float) and c % 1 > 0 for c in frame[at])]
    return sheet._replace(stored_as_numbers=fractions)
