"""Shows progress: live in a terminal or notebook, and as plain lines anywhere else."""

import contextlib
import math
import sys
from collections.abc import Callable, Iterator
from typing import Any

from gesr_jax.engine.progress import Progress
from gesr_jax.language.printing import to_text
from gesr_jax.problem.options import check_switch
from gesr_jax.results.exports.tables import html_table
from gesr_jax.results.formula import Formula

REDRAW_SECONDS, SHOWN_FORMULAS = 0.5, 10
QUIET_SECONDS = 15.0  # a search of the default length leaves a log untouched, unless asked
LONGEST_SILENCE = 60.0
HEADINGS = ["size", "R²", "formula, before polishing"]
COMPILING = "Compiling the search…"


class Display:
    """Calls `draw` from `first` seconds on, each time `pause(seconds)` after the last."""

    def __init__(
        self,
        draw: Callable[[Progress], None],
        first: float = 0.0,
        pause: Callable[[float], float] = lambda _: REDRAW_SECONDS,
    ) -> None:
        self._draw, self._due, self._pause = draw, first, pause

    def update(self, seconds: float, progress: Callable[[], Progress]) -> None:
        if seconds >= self._due:
            self._due = seconds + self._pause(seconds)
            self._draw(progress())


def check_progress(progress: Any) -> bool | str:
    if isinstance(progress, str) and progress != "log":
        raise ValueError(f"progress must be True, False or 'log', got {progress!r}.")
    return "log" if isinstance(progress, str) else check_switch("progress", progress)


@contextlib.contextmanager
def showing(wanted: bool | str) -> Iterator[Display]:
    if not wanted or sys.stderr is None:
        yield Display(_log, math.inf)
    elif wanted is True and _in_notebook():
        yield from _in_cell()
    elif wanted is True and sys.stderr.isatty():
        yield from _on_terminal()
    else:
        first = QUIET_SECONDS if wanted is True else 0
        yield Display(_log, first, lambda seconds: min(max(seconds, 1), LONGEST_SILENCE))


def _log(progress: Progress) -> None:
    line = f"gesr: {_status(progress)}"
    if best := progress.best:
        line += f" R2 {best.r2:.7f}, size {best.size}: {_short(best)}"
    print(" ".join(line.split()), file=sys.stderr, flush=True)


def _in_notebook() -> bool:
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return hasattr(shell, "kernel")


def _in_cell() -> Iterator[Display]:
    from IPython.display import display

    def draw(progress: Progress) -> None:
        page = f"<p>{_status(progress)} Interrupting keeps the best.</p>"
        page += html_table(HEADINGS, _rows(progress))
        cell.update({"text/html": page, "text/plain": _status(progress)}, raw=True)

    cell = display({"text/plain": COMPILING}, raw=True, display_id=True)
    try:
        yield Display(draw)
    finally:
        cell.update({"text/plain": ""}, raw=True)


def _on_terminal() -> Iterator[Display]:
    from rich.console import Console
    from rich.live import Live
    from rich.table import Table
    from rich.text import Text

    def draw(progress: Progress) -> None:
        status = f"{_status(progress)} Ctrl-C keeps the best."
        table = Table(title=status, title_justify="left", box=None, min_width=len(status))
        table.add_column(HEADINGS[0], justify="right", min_width=4)
        table.add_column(HEADINGS[1], justify="right", min_width=9)
        table.add_column(HEADINGS[2], no_wrap=True, max_width=live.console.width - 20)
        for row in _rows(progress):
            table.add_row(*map(Text, row))  # names are not markup
        live.update(table, refresh=True)

    settings: dict[str, Any] = {"transient": True, "auto_refresh": False, "redirect_stdout": False}
    with Live(COMPILING, console=Console(stderr=True), **settings) as live:
        live.refresh()
        yield Display(draw)


def _status(progress: Progress) -> str:
    return f"{progress.evaluations:,} candidates in {progress.seconds:.1f} s."


def _rows(progress: Progress) -> list[list[str]]:
    front = progress.front
    shown = front[:: math.ceil(len(front) / SHOWN_FORMULAS) or 1][:-1] + front[-1:]
    return [[str(formula.size), f"{formula.r2:.7f}", _short(formula)] for formula in shown]


def _short(formula: Formula) -> str:
    rounded = (float(f"{value:.4g}") for value in formula.tree.free_values())
    return to_text(formula.tree.with_free_values(rounded), formula.symbols)
