"""Looks for a small term that float32 cannot see beside the rest of a law."""

import dataclasses
from typing import Any

from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.transforms import Residual
from gesr_jax.sources.base import IDLE, Proposal, SearchState, Source, Steps, why_not_rescaled


@dataclasses.dataclass(frozen=True, kw_only=True)
class ResidualSearch(Source):
    name = "residual search"

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        if problem.knowledge.loss.needs_raw_target:
            return "The loss compares predictions with the target itself."
        return why_not_rescaled(problem, options)

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        while True:
            base = search.nearly_exact
            if base is None or base.size + 2 > search.options.max_size:
                yield IDLE
            elif max(base.columns(), default=0) >= len(search.problem.names):
                return "The constants of the closest formula differ by group."
            else:
                yield Proposal(reformulation=Residual(base))
