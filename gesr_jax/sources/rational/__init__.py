"""Finds laws that are a ratio of two sums, or the root of such a ratio.

Circuits and systems of masses give many. No term of them explains much alone, so neither evolution
nor matching pursuit has a path to one. But y = P/Q is the linear relation Q y - P = 0 among
monomials, and on precise data a sparse relation shows among far more monomials than there are rows.
"""

import contextlib
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.results.diagnostics import interpolated
from gesr_jax.sources.base import Proposal, SearchState, Source, Steps, resumed, why_no_sums
from gesr_jax.sources.computed import may_be_a_law, may_be_noiseless, rounding_of
from gesr_jax.sources.rational.monomials import Monomials
from gesr_jax.sources.rational.relation import LearningSettings, sparse_relation


@dataclasses.dataclass(frozen=True, kw_only=True)
class RationalLaws(Source):
    name = "rational laws"
    after: int = 150_000  # a law of few terms is found by then
    least_rows: int = 50
    rows: int = 200
    most_columns: int = 12
    most_rounding: float = 5e-6  # six digits
    settings: LearningSettings = LearningSettings()  # noqa: RUF009 (a named tuple)

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        if op.DIV.token not in options.operators:
            return "It needs the operator /."
        return why_no_sums(problem, options, self.most_columns)

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        yield from resumed(self._proposals(search), memory)
        return None

    def _proposals(self, search: SearchState) -> Iterator[Proposal]:
        """None for a measured table, which loses nothing by that and so is not told."""
        rng, polisher = np.random.default_rng(search.options.seed), search.polisher()
        table = search.sample(self.rows, rng)
        is_large = table.rows >= self.least_rows and len(table.searched_columns) > 1
        rounding = rounding_of(table)
        if not (is_large and rounding <= self.most_rounding and may_be_noiseless(table)):
            return
        may_be_a_root, evidence = table.y.min() >= 0 or table.y.max() <= 0, polisher.evidence
        for power in (1, 2) if may_be_a_root else (1,):
            trees = _formulas(table, search.options, power, rounding, self.settings)
            allowed = filter(polisher.uses_allowed_operators, trees)
            determined = (tree for tree in allowed if not interpolated(tree, table.columns))
            yield Proposal([tree for tree in determined if may_be_a_law(tree, evidence)])


@np.errstate(all="ignore")
def _formulas(
    table: Problem, options: Options, power: int, rounding: float, settings: LearningSettings
) -> list[Node]:
    """The formula for the target, if that `power` of the target proves to be a ratio."""
    # A monomial or a coefficient may overflow.
    with contextlib.suppress(np.linalg.LinAlgError, ArithmeticError):
        monomials = Monomials(table, options.operators, power, rounding)
        if relation := sparse_relation(monomials, settings, np.random.default_rng(options.seed)):
            # SymPy takes half a second to import, which only a table with such a law should pay.
            from gesr_jax.sources.rational.solving import solved

            return solved(relation, monomials, table)
    return []
