"""Shares a budget among the searches for each equation, in rounds of growing length."""

import dataclasses
import functools
import math
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from gesr_jax.api import search
from gesr_jax.dynamics.equation import Equation
from gesr_jax.engine.checkpoints import Checkpoint
from gesr_jax.engine.clock import Clock
from gesr_jax.engine.progress import Progress
from gesr_jax.problem.options import Options

FIRST_ROUND, GROWTH = 100_000, 3  # evaluations
# A formula that leaves only noise may still stand in for a shorter one, and the larger it is, the
# more of those there are to rule out. These give the evaluations that are spent on that.
RULING_OUT, EACH_NODE, TOO_SMALL_TO_BEAT = 15_000, 1.3, 3
SHORTEST_ROUND, SEARCH_SHARE = 0.3, 0.7  # seconds; the rest of a round is for judging its front


@dataclasses.dataclass
class EquationSearch:
    equation: Equation
    names: tuple[str, ...]
    target: str
    options: dict[str, Any]  # for `search`
    evaluations: int = 0
    is_spent: bool = False

    @property
    def wanted(self) -> float:
        """The evaluations after which its best formula would stand."""
        best = self.equation.best
        if not (best and self.equation.is_explained):
            return math.inf
        return RULING_OUT * EACH_NODE**best.size if best.size > TOO_SMALL_TO_BEAT else 0

    @property
    def is_open(self) -> bool:
        return not self.is_spent and self.evaluations < self.wanted


def checkpoint_for(given: Any, index: int) -> Any:
    if given is None:
        return Checkpoint()
    if not isinstance(given, str | os.PathLike):
        raise TypeError(f"checkpoint must be a path, got {given!r}.")
    return Path(given).with_stem(f"{Path(given).stem}-{index}")


def run_schedule(
    searches: list[EquationSearch],
    options: Options,
    clock: Clock,
    callback: Callable[[Progress], Any] | None,
) -> str:
    """Why it stopped."""
    calls_off: list[bool] = []

    def stops(goal: float, progress: Progress) -> bool:
        if callback and callback(progress):
            calls_off.append(True)
        return bool(calls_off) or clock.interrupted or progress.evaluations >= goal

    while waiting := [other for other in searches if other.is_open]:
        equation_search = min(waiting, key=lambda other: other.evaluations)
        left = options.max_evaluations - sum(other.evaluations for other in searches)
        if clock.interrupted or calls_off:
            return "interrupted" if clock.interrupted else "callback"
        if left < 1 or clock.seconds_left() < SHORTEST_ROUND:
            return "max_evaluations" if left < 1 else "time_limit"
        seconds = max(SEARCH_SHARE * clock.seconds_left() / len(waiting), SHORTEST_ROUND)
        goal: float = max(GROWTH * equation_search.evaluations, FIRST_ROUND)
        goal = equation_search.wanted if equation_search.wanted < GROWTH * goal else goal
        # A round ends by callback, since a search with a small budget would take small generations.
        most = (
            math.ceil(equation_search.evaluations + left / len(waiting))
            if left < math.inf
            else None
        )
        columns, target, sigma = equation_search.equation.rows_to_search(
            np.random.default_rng(options.seed)
        )
        result = search(
            dict(zip(equation_search.names, columns, strict=True)),
            {equation_search.target: target},
            sigma=sigma,
            time_limit=seconds,
            max_evaluations=most,
            callback=functools.partial(stops, goal),
            **equation_search.options,
        )
        clock.compile_seconds += result.compile_seconds
        equation_search.is_spent = result.stop_reason == "exact"
        equation_search.evaluations = result.evaluations
        found = sorted(
            (*result.front, *result.best.rivals), key=lambda f: f.description_length or 0
        )
        borrowed = [
            o
            for other in searches
            if other is not equation_search
            for o in other.equation.factors()
        ]
        equation_search.equation.consider((formula._tree for formula in found), borrowed)
    return "explained" if all(other.equation.is_explained for other in searches) else "exact"
