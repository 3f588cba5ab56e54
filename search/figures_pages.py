"""Rewrites the tables of a page whose measurements are complete, and keeps the others."""

import re
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path

from figures_report import MISSING, TABLES, conditions, headline, tabulate
from journal import Row

BLOCK = re.compile(r"<!-- figures: ([\w-]+) -->\n(.*?)<!-- end -->", re.DOTALL)


class Incomplete(Exception):
    """A table or a figure needs a measurement that is not complete."""


class CompleteRows(dict[str, list[Row]]):
    """The rows of the complete measurements, by name. `used` lists those that have been read."""

    def __init__(self, complete: dict[str, list[Row]]) -> None:
        super().__init__(complete)
        self.used: list[str] = []

    def __getitem__(self, name: str) -> list[Row]:
        if name not in self:
            raise Incomplete(name)
        self.used.append(name)
        return super().__getitem__(name)


def tables(complete: dict[str, list[Row]], records: dict[str, Row]) -> dict[str, str]:
    """Those that have all the measurements that they need, each with the line of its conditions."""
    texts = {}
    for table in TABLES:
        rows = CompleteRows(complete)
        with suppress(Incomplete):
            text = table(rows)
            used = {name: records[name] for name in rows.used}
            texts[table.__name__] = f"{text}\n\n{conditions(complete, used)}"
    return texts


def headline_figures(complete: dict[str, list[Row]]) -> dict[str, str | None]:
    """By their labels, with None for those that lack a measurement."""

    def if_complete(figure: Callable[[], str]) -> str | None:
        with suppress(Incomplete):
            return figure()

    figures = headline(CompleteRows(complete))
    return {label: if_complete(figure) for label, figure in figures.items()}


def write(pages: Iterable[Path], texts: dict[str, str], figures: dict[str, str | None]) -> None:
    """Rewrites what stands between `<!-- figures: NAME -->` and `<!-- end -->`.

    A table that is not among `texts` keeps its text, and so does a headline figure that is None.
    """

    def rewritten(block: re.Match[str]) -> str:
        name, text = block[1], block[2].strip()
        if name == "headline":
            old = dict(re.findall(r"^\| (.+) \| (.+) \|$", text, re.MULTILINE))
            lines = ([label, new or old.get(label, MISSING)] for label, new in figures.items())
            text = tabulate("|", lines)
        return f"<!-- figures: {name} -->\n\n{texts.get(name, text)}\n\n<!-- end -->"

    for page in pages:
        page.write_text(BLOCK.sub(rewritten, page.read_text("utf-8")), "utf-8")
