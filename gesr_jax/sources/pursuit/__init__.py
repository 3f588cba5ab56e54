"""Finds laws that separate into small parts: a sum of them, a product, or a function of a sum.

Evolution must find such parts one after another, each while the rest disturb its fit. But a sum
is linear in its terms, and a product is so in logarithms, so thousands of parts can be tested at
once. The plain terms of a law are taken off first, and the same is tried on what they leave.
If the table may be exact, `decomposition` then goes deeper.
"""

import contextlib
import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, frozen, values
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.evidence import CLOSE
from gesr_jax.sources.base import (
    Proposal,
    SearchState,
    Source,
    Steps,
    resumed,
    why_no_sums,
    without_warnings,
)
from gesr_jax.sources.computed import may_be_a_law, may_be_computed
from gesr_jax.sources.pursuit.decomposition import Decomposition
from gesr_jax.sources.pursuit.separations import Separations


@dataclasses.dataclass(frozen=True, kw_only=True)
class MatchingPursuit(Source):
    name = "matching pursuit"
    after: int = 60_000
    least_rows: int = 50  # on fewer, some of so many terms fit by chance
    rows: int = 112
    most_columns: int = 12
    terms: int = 6000  # in each dictionary
    bases: int = 3  # sums of plain terms that are taken off the target
    proposed: int = 4  # of the formulas that are not exact
    widths: tuple[int, ...] = (2, 5, 5, 4)  # of the decomposition's beam, by depth; () for none
    expanded: int = 2  # of the beam, at each depth
    decomposed_rows: int = 200

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        return why_no_sums(problem, options, self.most_columns, self.least_rows)

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        yield from resumed(self._proposals(search), memory)
        return None

    def _proposals(self, search: SearchState) -> Iterator[Proposal]:
        """Exact formulas at once, and the likeliest of the others at the end."""
        rng, polisher = np.random.default_rng(search.options.seed), search.polisher()
        table = search.sample(self.rows, rng)
        if not table.searched_columns:  # as in a control group, whose dose is always 0
            return
        evidence, found = polisher.evidence.on(table), list[Node]()
        for trees in without_warnings(self._rounds(table, search.options)):
            allowed = filter(polisher.uses_allowed_operators, trees)
            plausible = [tree for tree in allowed if may_be_a_law(tree, evidence)]
            found += plausible
            yield Proposal([tree for tree in plausible if evidence.loss(tree) < CLOSE])
        yield Proposal(sorted(dict.fromkeys(found), key=evidence.rough)[: self.proposed])
        yield from self._decomposed(search, rng)

    def _decomposed(self, search: SearchState, rng: np.random.Generator) -> Iterator[Proposal]:
        table, polisher = search.sample(self.decomposed_rows, rng), search.polisher()
        if self.widths and may_be_computed(table):
            decomposition = Decomposition(table, search.options.operators, self.terms)
            for trees in without_warnings(decomposition.formulas(self.widths, self.expanded)):
                yield Proposal(list(filter(polisher.uses_allowed_operators, trees)))

    def _rounds(self, table: Problem, options: Options) -> Iterator[list[Node]]:
        separations = Separations(table, options, self.terms)
        for base in separations.bases(self.bases):
            rest = table.y - values(base, table.columns)
            forms = (separations.product, separations.sum)
            yield _tried(base, [functools.partial(form, rest) for form in forms])
            for factor in dict.fromkeys([frozen(1), separations.nearest_monomial(rest)]):
                yield _tried(base, separations.functions_of_sums(rest, factor))


def _tried(base: Node, attempts: list[Callable[[], Node]]) -> list[Node]:
    trees = []
    for attempt in attempts:
        with contextlib.suppress(np.linalg.LinAlgError):  # the target's function is not finite
            trees.append(attempt())
    return trees if base.is_number else [call(op.ADD, base, tree) for tree in trees]
