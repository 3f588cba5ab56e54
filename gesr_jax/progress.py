"""The live display of the front. It draws on a terminal's standard error, and nowhere else."""

import contextlib
import math
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np

from gesr_jax.evolution.strategies import Strategy
from gesr_jax.language.printing import to_text
from gesr_jax.problem.problem import Problem
from gesr_jax.results.formula import loss_and_r2
from gesr_jax.results.spelling import rewrites

REDRAW_SECONDS = 0.5
SHOWN_ROWS, SHOWN_FORMULAS = 256, 10


class Display:
    """Shows nothing if `live` is None."""

    def __init__(self, live: Any, problem: Problem) -> None:
        self._live, self._drawn = live, -math.inf
        self._sample = problem.sample(SHOWN_ROWS, np.random.default_rng(0))

    def update(self, evolution: Strategy, seconds: float) -> None:
        if self._live is None or seconds - self._drawn < REDRAW_SECONDS:
            return
        from rich.table import Table
        from rich.text import Text

        self._drawn = seconds
        status = f"{evolution.evaluations:,} candidates in {seconds:.1f} s. Ctrl-C keeps the best."
        table = Table(title=status, title_justify="left", box=None, min_width=len(status))
        for heading in ("size", "R²"):
            table.add_column(heading, justify="right", min_width=4 if heading == "size" else 9)
        table.add_column(
            "formula, before polishing", no_wrap=True, max_width=self._live.console.width - 20
        )
        for size, r2, text in self._front(evolution):
            table.add_row(str(size), f"{r2:.7f}", Text(text))  # Text: names are not markup
        self._live.update(table, refresh=True)

    def _front(self, evolution: Strategy) -> list[tuple[int, float, str]]:
        front, record = [], -math.inf
        for tree in sorted(
            (leader.formula() for leader in evolution.leaders.finalists()), key=lambda t: t.size
        ):
            if (r2 := loss_and_r2(tree, self._sample)[1]) > record + 0.02 * min(1 - record, 1):
                front.append((tree, record := r2))
        rows = []
        for tree, r2 in front[:: math.ceil(len(front) / SHOWN_FORMULAS) or 1][:-1] + front[-1:]:
            tree = min([tree, *rewrites(tree, self._sample.columns)], key=lambda t: t.size)
            short = tree.with_free_values(float(f"{value:.4g}") for value in tree.free_values())
            rows.append((tree.size, r2, to_text(short, self._sample.names)))
        return sorted(rows)


@contextlib.contextmanager
def showing(problem: Problem, wanted: bool) -> Iterator[Display]:
    if not (wanted and sys.stderr is not None and sys.stderr.isatty()):
        yield Display(None, problem)
        return
    from rich.console import Console
    from rich.live import Live

    console = Console(stderr=True)
    with Live(
        "Compiling the search…",
        console=console,
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
    ) as live:
        live.refresh()
        yield Display(live, problem)
