"""Enumerates small formulas, and finds the laws that join two of them."""

import dataclasses
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, frozen, variable
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables, Expression
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.sources.base import Proposal, SearchState, Source, Steps, resumed, why_not_rescaled
from gesr_jax.sources.enumeration.least_squares import likeliest_pairs
from gesr_jax.sources.enumeration.meet_in_the_middle import MATCHED_ROWS, pair_searches

PAIRED_POWERS = (0, -1)  # of a single variable in the prefactor; its inverse gives the opposite


@dataclasses.dataclass(frozen=True, kw_only=True)
class Enumeration(Source):
    """Works in the fewest variables at hand: those of symmetries, of units, or the columns."""

    name, waits_for = "enumeration", ("symmetry detection",)
    after: int = 60_000
    most_variables: int = 5

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        if problem.knowledge.loss.name == "logistic":
            return "It looks for exact laws, which yes-or-no outcomes do not follow."
        if not {op.ADD.token, op.MUL.token, op.DIV.token} <= options.operators:
            return "It needs the operators +, * and /."
        if problem.of_largest_group().rows <= MATCHED_ROWS or not problem.searched_columns:
            return f"It needs a column that varies, and {MATCHED_ROWS + 1} rows of one group."
        return why_not_rescaled(problem, options)

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        table, change = search.problem.of_largest_group(), search.change_of_variables()
        if len(change.groups if change else table.searched_columns) > self.most_variables:
            return f"The table does not reduce to {self.most_variables} variables."
        if not change:
            columns = tuple(Expression(variable(column)) for column in table.searched_columns)
            unchanged = ChangeOfVariables(columns, Expression(frozen(1)))
            yield from _run(pair_searches(table, unchanged, search.options), memory)
        return None

    def reduced_steps(
        self, search: SearchState, change: ChangeOfVariables, memory: dict[str, Any]
    ) -> Steps:
        table, options = search.problem.of_largest_group(), search.options
        if len(change.groups) > self.most_variables:
            return None
        # The fitted constants of a context are never exact.
        orientations = [] if change.context else change.orientations()
        exact = (pair_searches(table, oriented, options) for oriented in orientations)
        # Without free constants, a formula of columns in arbitrary units fits only by chance.
        singles = (s.with_power(p) for p in PAIRED_POWERS for s in search.single_variables(change))
        noisy = (partial(likeliest_pairs, table, single, options) for single in singles)
        yield from _run(itertools.chain(*exact, noisy), memory)
        return None


def _run(
    searches: Iterator[Callable[[], list[Node]]], memory: dict[str, Any]
) -> Iterator[Proposal]:
    """Those before a checkpoint are skipped without being run."""
    return (Proposal(run_search()) for run_search in resumed(searches, memory))
