"""Gives some islands the elites' subexpressions as further variables.

A law that holds `sin(a - b)` three times is long, and must be built three times. In the variable
`s = sin(a - b)` it is short. This is what genetic programming calls subtree encapsulation.
"""

import dataclasses
from typing import Any

import numpy as np

from gesr_jax.language.tree import Node, from_lists, to_lists
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.transforms import FurtherVariables
from gesr_jax.sources.base import (
    IDLE,
    Proposal,
    SearchState,
    Source,
    Steps,
    at_doublings,
    why_no_least_squares,
)
from gesr_jax.sources.computed import may_be_computed
from gesr_jax.sources.elites.reading import closest_forms, shared_subexpressions


@dataclasses.dataclass(frozen=True, kw_only=True)
class Subexpressions(Source):
    name = "subexpressions"
    after: int = 1_500_000  # the islands that take them start afresh, so not while they may succeed
    rows: int = 200

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        return why_no_least_squares(problem, options)

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        table = search.sample(self.rows, np.random.default_rng(search.options.seed))
        # With units, the islands have dimensionless groups, which serve them better.
        if table.knowledge.dimensions or not may_be_computed(table):
            return None
        while True:
            is_due = at_doublings(search, memory) and not search.single_variables()
            shared = _allowed_subexpressions(search, table) if is_due else []
            if set(shared) <= set(map(from_lists, memory.get("proposed", []))):
                yield IDLE
            else:
                memory["proposed"] = list(map(to_lists, shared))
                # These islands had the groups of any symmetries, and keep them.
                groups = (g.tree() for g in search.reduction.groups) if search.reduction else ()
                further = dict.fromkeys([*shared, *(tree for tree in groups if tree.children)])
                yield Proposal(reformulation=FurtherVariables(tuple(further)))


def _allowed_subexpressions(search: SearchState, table: Problem) -> list[Node]:
    shared = shared_subexpressions(closest_forms(search.elites(), table), table)
    return list(filter(search.polisher().uses_allowed_operators, shared))
