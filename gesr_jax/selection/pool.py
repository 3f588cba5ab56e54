"""The candidates that a search keeps on the host, and the check of whether one is exact."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from gesr_jax.language.tree import Node, from_lists, to_lists
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.evidence import FLOAT32_LIMIT, Evidence
from gesr_jax.selection.frequencies import reads_digits
from gesr_jax.selection.refit import Fitted
from gesr_jax.selection.selector import ModelSelector

MOST_BASE_CONSTANTS = 6  # a close fit with more is an approximation, not a law that hides a term
LEAST_GAIN = 10  # nats by which a nearly exact formula must beat the last


class Verdict(NamedTuple):
    tree: Node  # polished, unless that is switched off
    exact: bool  # if not, it is closer than float32 can improve on, and may hide a small term
    length: float
    size: int


class CandidatePool:
    """What sources have proposed, and what evolution has found near the limit of float32."""

    def __init__(self, selector: ModelSelector, seconds_left: Callable[[], float]) -> None:
        self.trees: list[Node] = []  # as the selector takes them
        self.exact: Node | None = None  # the smallest that meets every row
        self.nearly_exact: Node | None = None  # the latest to come close; its reader clears it
        self._closest_length = math.inf
        self._selector, self._seconds_left = selector, seconds_left

    def judge(self, tree: Node) -> tuple[list[Node], Verdict | None]:
        """It as given and as refitted. This changes nothing, so one host can do it for all."""
        selector = self._selector
        (tree,) = selector.finalists([tree], self._seconds_left)
        fitted = selector.strict.fit(tree)
        verdict = _verdict(tree, fitted, selector, lambda: self._seconds_left() < 0)
        return [tree, fitted.tree] if selector.options.polish else [tree], verdict

    def add(self, trees: Sequence[Node], verdict: Verdict | None) -> None:
        self.trees = list(dict.fromkeys([*self.trees, *trees]))
        if verdict and verdict.size > self._selector.options.max_size:
            self.trees += [verdict.tree] * (verdict.exact and verdict.tree not in self.trees)
        elif verdict and verdict.exact:
            if self.exact is None or verdict.tree.size < self.exact.size:
                self.exact = verdict.tree
                self.trees.append(verdict.tree)
        elif verdict and not self.exact and verdict.length < self._closest_length - LEAST_GAIN:
            self.nearly_exact, self._closest_length = verdict.tree, verdict.length
            self.trees.append(verdict.tree)

    def size_needed(self) -> int | None:
        """That of an exact formula, if only `max_size` keeps it from being reported."""
        strict, most = self._selector.strict, self._selector.options.max_size
        large = (tree for tree in self.trees if not self.exact and tree.size > most)
        exact = (tree for tree in large if strict.is_exact(strict.loss(tree)))
        if not (tree := min(exact, key=lambda tree: tree.size, default=None)):
            return None
        verdict = _verdict(tree, strict.fit(tree), self._selector, lambda: True)
        return verdict.size if verdict and verdict.exact and verdict.size > most else None

    def snapshot(self) -> dict[str, Any]:
        return {
            "examined": list(map(to_lists, self.trees)),
            "exact": self.exact and to_lists(self.exact),
            "nearly_exact": self.nearly_exact and to_lists(self.nearly_exact),
            "residual_length": self._closest_length,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.trees = list(map(from_lists, state["examined"]))
        self.exact = state["exact"] and from_lists(state["exact"])
        self.nearly_exact = state["nearly_exact"] and from_lists(state["nearly_exact"])
        self._closest_length = state["residual_length"]


def _verdict(
    tree: Node, fitted: Fitted, selector: ModelSelector, out_of_time: Callable[[], bool]
) -> Verdict | None:
    """None unless the formula is at least as close as float32 can tell, and breaks no rule."""
    evidence, problem, options = selector.strict, selector.problem, selector.options
    limit = max(FLOAT32_LIMIT, evidence.floor)
    if fitted.loss > limit or (not options.polish and evidence.loss(tree) > limit):
        return None
    if not problem.knowledge.template and reads_digits(tree, selector.sample.columns):
        return None
    polisher = selector.polisher(evidence, options, out_of_time)
    constant_count = len(polisher.smallest_form(fitted.tree).free_values())
    if not evidence.is_exact(fitted.loss) and constant_count > MOST_BASE_CONSTANTS:
        return None
    candidate = polisher.simplify(fitted.tree if options.polish else tree)
    if not candidate.is_feasible:
        candidate = polisher.prune(candidate)
    got_worse = options.polish and candidate.fitted.loss > 100 * limit
    if polisher.violations(candidate.tree, is_last=True) or got_worse:
        return None
    # Many constants can interpolate a few rows by chance.
    points = evidence.points(candidate.tree, fitted.loss)
    most_constants = max(points // 3, min(2, points - 1))
    if len(candidate.tree.free_values()) > most_constants:
        return None
    proof = candidate.fitted if options.polish else fitted
    exact = evidence.is_exact(proof.loss)
    if exact and selector.sample is not problem:
        exact = _meets_every_row(proof.tree, evidence, selector.table)
    return Verdict(candidate.tree, exact, candidate.length, candidate.size)


def _meets_every_row(tree: Node, sampled: Evidence, table: Problem) -> bool:
    def excess(part: Problem) -> float:
        evidence = sampled.on(part.with_indicators())
        return (evidence.loss(tree) - evidence.floor) * (evidence.unit / sampled.unit) ** 2

    return bool(table.total(excess) <= 0)
