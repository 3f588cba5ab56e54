"""Decomposes a table that may be exact again and again, with what evolution has learned of it."""

import dataclasses
import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np

from gesr_jax.language.tree import Node, from_lists, to_lists, values, variable
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.sources.base import (
    IDLE,
    Proposal,
    SearchState,
    Source,
    Steps,
    resumed,
    why_no_sums,
    without_warnings,
)
from gesr_jax.sources.computed import may_be_computed
from gesr_jax.sources.elites.inversion import inverses_of
from gesr_jax.sources.elites.reading import closest_forms, shared_subexpressions
from gesr_jax.sources.pursuit.decomposition import Decomposition


@dataclasses.dataclass(frozen=True, kw_only=True)
class Redecomposition(Source):
    """Each round has other rows, since a decomposition's path depends on them."""

    name, waits_for = "redecomposition", ("matching pursuit",)
    after: int = 60_000
    rows: int = 200
    most_columns: int = 12
    terms: int = 6000
    widths: tuple[int, ...] = (3, 5, 5, 4)
    expanded: int = 2
    inverted: int = 4  # of the elites
    eager_rounds: int = 3  # that follow each other at once, unless the table seems noisy
    pause: int = 8  # epochs before a later round, for each that has failed; at least 1

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        return why_no_sums(problem, options, self.most_columns)

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        while may_be_computed(table := self._table(search, count := memory.setdefault("count", 0))):
            if "round" not in memory:
                while memory.setdefault("waited", 0) < self._pause(count, search.seems_noisy):
                    memory["waited"] += 1
                    yield IDLE
                memory["round"] = self._planned(search, table, count)
            if (digest := _digest(table, memory["round"])) not in memory.setdefault("tried", []):
                yield from resumed(self._proposals(search, table, memory["round"]), memory["round"])
                memory["tried"].append(digest)
            del memory["round"]
            memory.update(count=count + 1, waited=0)
        return None

    def _pause(self, count: int, seems_noisy: bool) -> int:
        """The epochs to wait, after so many rounds."""
        later_rounds = max(count + 1 - self.eager_rounds, 0)
        return self.pause * (later_rounds + self.eager_rounds * seems_noisy)

    def _table(self, search: SearchState, count: int) -> Problem:
        return search.sample(self.rows, np.random.default_rng([search.options.seed, count + 1]))

    def _planned(self, search: SearchState, table: Problem, count: int) -> dict[str, Any]:
        """Elites can mislead, so every second round starts from y."""
        forms = closest_forms(search.elites(), table)
        shared = shared_subexpressions(forms, table)
        target = variable(len(table.columns) + len(shared))
        starts = [] if count % 2 else inverses_of(forms[: self.inverted], target)
        return {"shared": list(map(to_lists, shared)), "starts": list(map(to_lists, starts))}

    def _proposals(
        self, search: SearchState, table: Problem, plan: dict[str, Any]
    ) -> Iterator[Proposal]:
        shared, starts = (list(map(from_lists, plan[key])) for key in ("shared", "starts"))
        meanings: list[Node] = [*map(variable, range(len(table.columns))), *shared]
        columns = np.array([values(tree, table.columns) for tree in meanings])
        wide = dataclasses.replace(table, columns=columns, x_sigma=None)
        decomposition = Decomposition(wide, search.options.operators, self.terms)
        for trees in without_warnings(decomposition.formulas(self.widths, self.expanded, starts)):
            formulas = (tree.map_columns(meanings.__getitem__) for tree in trees)
            yield Proposal(list(filter(search.polisher().uses_allowed_operators, formulas)))
        yield Proposal()  # so that a round that fails at once still takes a step


def _digest(table: Problem, plan: dict[str, Any]) -> int:
    """Alike for rounds on the same rows whose plans differ only in their constants."""
    tokens = [sorted(tree["tokens"] for tree in plan[key]) for key in ("shared", "starts")]
    return zlib.crc32(repr((table.digest, tokens)).encode())
