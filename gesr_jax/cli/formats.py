"""Gets the cells out of delimited text, Excel and Parquet files."""

import csv
import io
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import numpy as np

from gesr_jax.extras import needed


def text_content(path: Path, encoding: str | None, source: str) -> bytes:
    """In UTF-8. `-` is standard input."""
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
    return text.replace("\N{MINUS SIGN}", "-").encode()


def text_rows(content: bytes, separator: str, source: str) -> Iterator[tuple[int, list[str]]]:
    """Each with the number of its last line."""
    lines = io.TextIOWrapper(io.BytesIO(content), "utf-8")
    texts = (" ".join(line.split()) for line in lines) if separator == " " else lines
    reader = csv.reader(texts, delimiter=separator, skipinitialspace=True)
    try:
        yield from ((reader.line_num, row) for row in reader)
    except csv.Error as error:
        raise ValueError(f"Line {reader.line_num} of {source}: {error}.") from None


def excel_frames(path: Path) -> dict[str, Any]:
    """A DataFrame of each sheet's cells, by the sheet's name."""
    needed("openpyxl", "excel")
    import pandas as pd

    how = {"sheet_name": None, "header": None, "dtype": object, "na_filter": False}
    return _opened(path, "Excel", lambda: pd.read_excel(path, engine="openpyxl", **how))


def hidden_rows(path: Path, sheet: str) -> list[int]:
    """The numbers of those that are hidden, by hand or by a filter."""
    # openpyxl tells this only after loading every cell of every sheet, so it just finds the XML.
    reader = needed("openpyxl.reader.excel", "excel").ExcelReader(path, keep_links=False)
    with reader.archive as archive:
        reader.read_manifest()
        reader.read_workbook()
        parts = {entry.name: relation.target for entry, relation in reader.parser.find_sheets()}
        hidden, number = [], 0
        with archive.open(parts[sheet]) as stream:
            for _, element in ElementTree.iterparse(stream):
                if element.tag.endswith("}row"):
                    number = int(float(element.get("r", number + 1)))  # some programs leave it out
                    hidden += [number] * (element.get("hidden") in ("1", "true"))
                    element.clear()
    return hidden


def parquet_columns(path: Path) -> tuple[list[str], list[np.ndarray]]:
    """Their names, and their numbers or text."""
    needed("pyarrow", "parquet")
    import pandas as pd

    frame = _opened(path, "Parquet", lambda: pd.read_parquet(path))
    frame = frame.reset_index(drop=not any(frame.index.names), allow_duplicates=True)
    if frame.empty:
        raise ValueError(f"{path} has no rows.")

    def cells(column: Any) -> Any:
        if not pd.api.types.is_numeric_dtype(column):
            return np.array(["" if pd.isna(c) is True else str(c).strip() for c in column], "T")
        # float32 stays so, which tells the search how exact a fit can be.
        return column.to_numpy("f4" if column.dtype == "float32" else float, na_value=float("nan"))

    return [str(label).strip() for label in frame], [cells(column) for _, column in frame.items()]


def _opened(path: Path, kind: str, read: Callable[[], Any]) -> Any:
    try:
        return read()
    except FileNotFoundError:
        raise
    except Exception as error:  # each reader has errors of its own for a damaged file
        raise ValueError(f"{path} cannot be read as {kind}: {error}") from error
