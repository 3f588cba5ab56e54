"""Detects the symmetries that let a table be written in fewer columns."""

import dataclasses
import importlib
from collections.abc import Iterator
from typing import Any

from gesr_jax.language import operators as op
from gesr_jax.language.tree import call, variable
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.sources.base import Proposal, SearchState, Source, Steps, resumed, why_not_rescaled


@dataclasses.dataclass(frozen=True, kw_only=True)
class SymmetryDetection(Source):
    """Proposes the change of variables that a Gaussian process of the rows shows."""

    name = "symmetry detection"
    after: int = 60_000  # most laws are found by then, and pay nothing for it
    least_rows: int = 30
    most_columns: int = 12

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        if problem.knowledge.loss.needs_raw_target:
            return "The loss compares predictions with the target itself."
        if (problem.y != 0).sum() < self.least_rows:
            return f"It needs {self.least_rows} rows on which the target is not 0."
        if not 0 < len(problem.searched_columns) <= self.most_columns:
            return f"It needs from 1 to {self.most_columns} columns that vary."
        return why_not_rescaled(problem, options)

    def load(self) -> None:
        importlib.import_module("gesr_jax.sources.symmetries.reduction")  # it needs SciPy

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        # The stored Gaussian processes make the steps before a checkpoint cheap to go over.
        proposals = self._proposals(search, memory.setdefault("processes", [[], []]))
        yield from resumed(proposals, memory)
        return None

    def _proposals(self, search: SearchState, processes: list[list[Any]]) -> Iterator[Proposal]:
        from gesr_jax.sources.symmetries.reduction import reductions

        # Groups whose constants differ have no smooth law in common, but each has one.
        tables = dict.fromkeys((search.problem, search.problem.of_largest_group()))
        for table, fitted in zip(tables, processes, strict=False):
            found = None
            for reduction in reductions(table, search.options, fitted, self.least_rows):
                found = reduction if _keeps_units(reduction, table) else found
                yield Proposal()
            if found:
                yield Proposal(reformulation=found)
                return


def _keeps_units(reduction: ChangeOfVariables | None, problem: Problem) -> bool:
    """Whether any function of its groups has the target's unit."""
    dimensions = problem.knowledge.dimensions
    if not (reduction and dimensions):
        return bool(reduction)
    functions = (call(op.EXP, variable(group)) for group in range(len(reduction.groups)))
    trees = (dimensions.repaired(reduction.to_user(function)) for function in functions)
    return all(map(dimensions.is_consistent, trees))
