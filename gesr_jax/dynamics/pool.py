"""The candidates for one right-hand side under one evidence, and the sums of their terms."""

import dataclasses
import math
import sys
from collections.abc import Callable, Iterable, Sequence

from gesr_jax.algebra.simplification import normal_forms, to_tree
from gesr_jax.dynamics.weak_form import NOTHING
from gesr_jax.engine.schedule import SourceSchedule
from gesr_jax.language.tree import Node, constant, skeleton
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.results.diagnostics import is_polynomial
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.polish import Candidate, Polisher, shortest
from gesr_jax.selection.prior import hypothesis_of
from gesr_jax.sources.base import SearchState, Source
from gesr_jax.sources.sparse_regression import factors_of, short_sums, terms_of
from gesr_jax.sources.term_library import plain_terms, with_multiples

SUMS, SIMPLIFIED, SPLIT_INTO_TERMS = 6, 2, 5  # of the candidates in a round
MOST_STEPS = 1000  # of a source that never ends
MOST_FACTORS, LARGEST_FACTOR = 12, 12
FEW_CONSTANTS = 6  # a formula with more is slow to polish, and most likely an approximation
NEAR = 15.0  # nats behind the best that pruning may make up


class EquationPool:
    """`problem` holds the smoothed table and what is known. It needs `weigh` before any use."""

    def __init__(self, problem: Problem, options: Options, out_of_time: Callable[[], bool]) -> None:
        self.problem, self.out_of_time = problem, out_of_time
        self.options = dataclasses.replace(options, polish=True)
        measured = range(len(problem.names) - len(problem.knowledge.known))
        self._varying = sorted(set(measured) - set(problem.constant_columns))
        self.terms = list(plain_terms(self._varying, options.operators))
        self.members: list[Candidate] = []
        self.prunes = True  # every promising formula, or else only on request
        self.sums = SUMS  # that are fitted, of each sparse regression
        self._tried: set[Node] = set()

    def weigh(self, evidence: Evidence) -> None:
        """Judges by this evidence from now on, and keeps the leading members."""
        self.polisher = Polisher(evidence, self.options, self.out_of_time)
        ranked = sorted(self.members, key=lambda old: (not self.may_report(old), old.length))
        self.members = [self.polisher.fit(old.tree, steps=2) for old in ranked[: 2 * self.sums]]

    @property
    def best(self) -> Candidate | None:
        """None while nothing honours what is known."""
        reportable = [candidate for candidate in self.members if self.may_report(candidate)]
        return shortest(reportable) if reportable else None

    def leaders(self, count: int) -> list[Candidate]:
        """The best of each hypothesis, the likeliest first."""
        firsts: dict[object, Candidate] = {}
        for member in sorted(filter(self.may_report, self.members), key=lambda c: c.length):
            if len(firsts) < count:
                firsts.setdefault(hypothesis_of(expanded(member.tree, self.problem)), member)
        return list(firsts.values())

    def may_report(self, candidate: Candidate) -> bool:
        is_small_enough = candidate.size <= self.options.max_size
        return candidate.is_feasible and is_small_enough and candidate.length < math.inf

    def consult(self, sources: Sequence[Source], is_settled: Callable[[], bool] | None) -> None:
        """Takes the sources' formulas step by step until it `is_settled`, or else all at once."""
        state = SearchState(self.problem, self.options, lambda: self.polisher)
        usable = [s for s in sources if not s.why_skipped(self.problem, self.options)]
        schedule = SourceSchedule(usable, state)
        trees = [NOTHING, constant(self.polisher.evidence.mean)]
        schedule.start_due(sys.maxsize)  # no evaluations pass here
        # Pruning an approximation could take all the time in which a later step would find the law.
        prunes, self.prunes = self.prunes, False
        for _ in range(MOST_STEPS):
            trees += [tree for step in schedule.step() for tree in step.formulas]
            if trees and (is_settled or schedule.is_done or self.out_of_time()):
                self.consider(trees)
                trees = []
            if schedule.is_done or (is_settled and is_settled()) or self.out_of_time():
                break
        self.prunes = prunes
        if prunes:
            self.prune_best()

    def consider(self, trees: Iterable[Node], borrowed: Iterable[Node] = ()) -> None:
        """Refits the trees, and tries sums of their terms. `borrowed` are further factors."""
        before, fresh = self.best, self._fitted(trees)
        # A factor's constants are refitted inside a sum, and then other terms may suit it better.
        for _ in range(0 if self.problem.knowledge.template else 2):
            if self.members and self.out_of_time():
                break
            ranked = sorted(self.members + fresh, key=lambda candidate: candidate.length)
            sums, borrowed = self._sums([*ranked[:2], *fresh[:SPLIT_INTO_TERMS]], borrowed), []
            fresh = sorted(fresh + sums, key=lambda candidate: candidate.length)
            if not sums or is_polynomial(sums[0].tree) or not self.members:
                break
        # Algebra and snapping gain a few nats a node, and no more.
        to_beat = before.length if before else math.inf
        promising = [new for new in fresh if new.length < to_beat + 2 * new.size + 10]
        promising = list(filter(may_be_law, promising[:SUMS]))
        self.members += fresh + [self._polished(new) for new in promising[:SIMPLIFIED]]

    def prune_best(self) -> None:
        if (best := self.best) and may_be_law(best) and not self.out_of_time():
            self.members.append(self._pruned(self.polisher.simplify(best.tree)))

    def factors(self) -> list[Node]:
        """Those of the best formula. One process often shows in several equations."""
        best = self.best
        return list(factors_of(best.tree, self.problem.columns)) if best else []

    def _sums(self, apart: list[Candidate], borrowed: Iterable[Node]) -> list[Candidate]:
        columns, polisher = self.problem.columns, self.polisher
        factors = [*borrowed, *(part for old in apart for part in factors_of(old.tree, columns))]
        factors = _one_of_each(factor for factor in factors if factor.size <= LARGEST_FACTOR)
        terms = _one_of_each(term for old in apart for term in terms_of(old.tree, columns))
        for factor in factors[:MOST_FACTORS]:
            terms += with_multiples(factor, self._varying)
        terms = [term for term in (*self.terms, *terms) if polisher.allows_term(term)]
        return self._fitted(short_sums(terms, polisher.evidence, self.sums, self.options.max_size))

    def _polished(self, candidate: Candidate) -> Candidate:
        if self.members and self.out_of_time():
            return candidate
        simple = self.polisher.shrink(self.polisher.simplify(candidate.tree))
        leads = all(simple.length < member.length + NEAR for member in self.members)
        return self._pruned(simple) if leads and self.prunes else simple

    def _pruned(self, candidate: Candidate) -> Candidate:
        # The choice of terms has left nothing to prune in a polynomial.
        is_plain = candidate.is_feasible and is_polynomial(candidate.tree)
        return candidate if is_plain else self.polisher.prune(candidate)

    def _fitted(self, trees: Iterable[Node]) -> list[Candidate]:
        fitted: list[Candidate] = []
        for tree in trees:
            if tree not in self._tried and not (fitted and self.members and self.out_of_time()):
                self._tried.add(tree)
                fitted.append(self.polisher.fit(tree, steps=8))
        return sorted((new for new in fitted if new.length < math.inf), key=lambda new: new.length)


def expanded(tree: Node, problem: Problem) -> Node:
    """Multiplied out, so that x*(a - b*y) and a*x - b*x*y show as one hypothesis."""
    try:
        return tree if problem.group_labels else to_tree(normal_forms(tree, problem.columns)[-1])
    except (ArithmeticError, ValueError):
        return tree


def may_be_law(candidate: Candidate) -> bool:
    return len(candidate.tree.free_values()) <= FEW_CONSTANTS


def is_too_plain_to_beat(tree: Node) -> bool:
    return tree.size < 10 or (is_polynomial(tree) and len(tree.free_values()) < 4)


def _one_of_each(trees: Iterable[Node]) -> list[Node]:
    """The first with each skeleton."""
    firsts: dict[tuple[int, ...], Node] = {}
    for tree in trees:
        firsts.setdefault(skeleton(tree), tree)
    return list(firsts.values())
