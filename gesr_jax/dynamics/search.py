"""The search for one equation, as a `TargetSearch` of the engine's loop.

Evolution runs on a small table of denoised derivatives. After each round, its front is judged on
the trajectories themselves.
"""

import math

from gesr_jax.dynamics.equation import Equation
from gesr_jax.engine.config import DynamicsConfig
from gesr_jax.engine.search import Search

TOO_SMALL_TO_BEAT = 3  # nodes
JUDGING = 2  # times the seconds that choosing a front takes, to judge it on the trajectories too


def evaluations_wanted(equation: Equation, config: DynamicsConfig) -> float:
    """After which its best formula would stand."""
    if not (equation.is_explained and (best := equation.best)):
        return math.inf
    return config.ruling_out * config.ruling_out_growth**best.size * (best.size > TOO_SMALL_TO_BEAT)


class EquationSearch:
    has_answer = True  # from its sources

    def __init__(
        self, equation: Equation, search: Search, others: list[Equation], config: DynamicsConfig
    ) -> None:
        self.equation, self._search, self._others, self._config = equation, search, others, config
        self.prepare, self.progress, self.save = search.prepare, search.progress, search.save
        self._judged_at: int | None = None  # the evaluations at the end of the last round

    @property
    def evaluations(self) -> int:
        return self._search.evaluations

    @property
    def is_finished(self) -> bool:
        wanted = evaluations_wanted(self.equation, self._config)
        return self._search.is_finished or (self._judged_at or 0) >= wanted

    @property
    def seconds_needed(self) -> float:
        return JUDGING * self._search.seconds_needed

    def step(self, allowance: int) -> None:
        self._search.step(allowance)
        growth, wanted = self._config.round_growth, evaluations_wanted(self.equation, self._config)
        end = max(growth * (self._judged_at or 0), self._config.first_round)
        end = wanted if wanted < growth * end else end
        if self.evaluations >= end or self._search.is_finished:
            self.end_round()

    def end_round(self, reserve: float = 0) -> None:
        if self.evaluations == self._judged_at or not (self.evaluations or self.is_finished):
            return
        self._judged_at, (best, front, _) = self.evaluations, self._search.select(reserve)
        found = sorted((*front, *best.rivals), key=lambda formula: formula.description_length or 0)
        borrowed = [factor for other in self._others for factor in other.factors()]
        self.equation.consider((formula.tree for formula in found), borrowed)
