"""The search for one equation, as a `TargetSearch` of the engine's loop.

Evolution runs on a small table of denoised derivatives. After each round, its front is judged on
the trajectories themselves.
"""

import functools
import math

from gesr_jax.dynamics.equation import Equation
from gesr_jax.dynamics.selection import SystemSelection
from gesr_jax.engine.config import DynamicsConfig
from gesr_jax.engine.search import Search

TOO_SMALL_TO_BEAT = 3  # nodes
JUDGING = 2  # times the seconds that choosing a front takes, to judge it on the trajectories too


def evaluations_wanted(
    index: int, equations: list[Equation], selection: SystemSelection | None, config: DynamicsConfig
) -> float:
    """After which the best formula of that equation would stand."""
    equation, system = equations[index], selection and selection.best()
    if not (best := equation.best):
        return math.inf
    size, is_explained = best.size, equation.is_explained
    if system:
        size = system.trees[index].size
        # One wrong equation spoils the simulation of all states. The weak form may tell which.
        are_all_suspect = all(other.is_explained for other in equations)
        is_cleared = is_explained and (size <= TOO_SMALL_TO_BEAT or not are_all_suspect)
        is_explained = is_cleared or not system.patterned.any()
    wanted = config.ruling_out * config.ruling_out_growth**size * (size > TOO_SMALL_TO_BEAT)
    return wanted if is_explained else math.inf


class EquationSearch:
    has_answer = True  # from its sources

    def __init__(
        self,
        index: int,
        equations: list[Equation],
        selection: SystemSelection | None,
        search: Search,
        config: DynamicsConfig,
        seconds_kept: float,
    ) -> None:
        self.equation, self._search, self._config = equations[index], search, config
        self._others = [other for other in equations if other is not self.equation]
        self._selection = selection
        self._wanted = functools.partial(evaluations_wanted, index, equations, selection, config)
        self.prepare, self.progress, self.save = search.prepare, search.progress, search.save
        self.pause = search.pause
        self._seconds_kept = seconds_kept  # for choosing among whole systems
        self._judged_at: int | None = None  # the evaluations at the end of the last round

    @property
    def evaluations(self) -> int:
        return self._search.evaluations

    @property
    def is_finished(self) -> bool:
        return self._search.is_finished or (self._judged_at or 0) >= self._wanted()

    @property
    def seconds_needed(self) -> float:
        return JUDGING * self._search.unhurried_seconds + self._seconds_kept

    def step(self, allowance: int) -> None:
        self._search.step(allowance)
        growth, wanted = self._config.round_growth, self._wanted()
        end = max(growth * (self._judged_at or 0), self._config.first_round)
        end = wanted if wanted < growth * end else end
        if self.evaluations >= end or self._search.is_finished:
            self.end_round()
            if self._selection:
                self._selection.update()

    def end_round(self, reserve: float = 0) -> None:
        if self.evaluations == self._judged_at or not (self.evaluations or self.is_finished):
            return
        self._judged_at, (best, front, _) = self.evaluations, self._search.select(reserve)
        found = sorted((*front, *best.rivals), key=lambda formula: formula.description_length or 0)
        borrowed = [factor for other in self._others for factor in other.factors()]
        self.equation.consider((formula.tree for formula in found), borrowed)
