"""The candidates for one right-hand side, and the choice among them."""

import dataclasses
import functools
import math
import sys
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gesr_jax.dynamics.covariance import Pilot
from gesr_jax.dynamics.surrogate import Pattern, Surrogates
from gesr_jax.dynamics.table import TrajectoryTable
from gesr_jax.dynamics.weak_form import NOTHING, WeakFormEvidence
from gesr_jax.engine.schedule import SourceSchedule
from gesr_jax.language.tree import Node, constant, skeleton, values
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.results.diagnostics import is_polynomial
from gesr_jax.results.formula import Formula
from gesr_jax.selection.polish import Candidate, Polisher, shortest
from gesr_jax.selection.ranking import Ranking
from gesr_jax.sources.base import SearchState, Source
from gesr_jax.sources.sparse_regression import factors_of, short_sums, terms_of
from gesr_jax.sources.term_library import plain_terms, sinusoids_in, with_multiples

SUMS, SIMPLIFIED, TAKEN_APART = 6, 2, 5  # of the candidates in a round
MOST_PASSES, MOST_STEPS = 4, 1000  # of reweighting; of a source that never ends
MOST_FACTORS, LARGEST_FACTOR = 12, 12
FEW_CONSTANTS = 6  # a formula with more is slow to polish, and most likely an approximation
NEAR = 15.0  # nats behind the best that pruning may make up
PATTERN = 8.0  # nats of evidence from which the errors are no longer taken for noise
DRIFT = 0.03  # of the derivative's deviation; a smaller drift is overlooked


class Equation:
    """`problem` holds the smoothed table and what is known; `known` is added to what is found."""

    def __init__(
        self,
        problem: Problem,
        table: TrajectoryTable,
        surrogates: Surrogates,
        state: int,
        known: Node,
        options: Options,
        seconds_left: Callable[[], float],
        reserve: float,
    ) -> None:
        self._problem, self._table, self._surrogates = problem, table, surrogates
        self._state, self._known, self._seconds_left = state, known, seconds_left
        self.reserve = reserve  # seconds that it leaves to other work
        self._options = dataclasses.replace(options, polish=True)
        self._varying = sorted(set(range(len(table.columns))) - set(problem.constant_columns))
        self._terms = list(plain_terms(self._varying, options.operators))
        self._pool: list[Candidate] = []
        self._tried: set[Node] = set()
        self.is_explained = False  # whether the best leaves nothing but noise

        # The weights depend on the right-hand side, so the two are found alternately.
        self._weigh(Pilot(np.full(problem.rows, problem.y.mean()), 0 * table.columns))
        seen, self._rough = set(), short_sums(self._terms, self._evidence, 1)[0]
        for passes in range(1, MOST_PASSES + 1):
            is_last = skeleton(self._rough) in seen or passes == MOST_PASSES or self._out_of_time()
            self._reweigh(self._rough, is_last and passes > 1)
            if is_last:
                break
            seen.add(skeleton(self._rough))
            self._rough = short_sums(self._terms, self._evidence, 1)[0]
        if not (self._out_of_time() or self._is_explained(self._rough)):
            rest = self._clean[0] - values(self._rough, problem.columns)
            self._terms += sinusoids_in(rest, table.columns, options.operators)

    def consult(self, sources: Sequence[Source]) -> None:
        """Takes the sources' formulas, until one leaves only noise and is too plain to beat."""
        state = SearchState(self._problem, self._options, lambda: self._polisher)
        usable = [s for s in sources if not s.why_skipped(self._problem, self._options)]
        schedule, trees = SourceSchedule(usable, state), [NOTHING, constant(self._evidence.mean)]
        schedule.start_due(sys.maxsize)  # no evaluations pass here
        for _ in range(MOST_STEPS):
            if trees := trees + [tree for step in schedule.step() for tree in step.formulas]:
                self.consider(trees)
            if schedule.is_done or self._is_settled() or self._out_of_time():
                break
            trees = []

    @property
    def best(self) -> Candidate | None:
        """None while nothing honours what is known."""
        reportable = [candidate for candidate in self._pool if self._may_report(candidate)]
        return shortest(reportable) if reportable else None

    def rows_to_search(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Columns, what is to be found on them, and its standard errors."""
        rows, (target, sigma) = self._surrogates.spread_rows, self._clean
        # Without any noise the search would stop as soon as it had copied the surrogate.
        noisy = target[rows] + sigma * rng.standard_normal(len(rows)) / 3
        return self._table.columns[:, rows], noisy, sigma

    def consider(self, trees: Iterable[Node], borrowed: Iterable[Node] = ()) -> None:
        """Refits the trees, and tries sums of their terms. `borrowed` are further factors."""
        before, fresh, columns = self.best, self._fitted(trees), self._problem.columns
        # A factor's constants are refitted inside a sum, and then other terms may suit it better.
        for _ in range(0 if self._problem.knowledge.template else 2):
            if self._pool and self._out_of_time():
                break
            ranked = sorted(self._pool + fresh, key=lambda candidate: candidate.length)
            apart = [candidate.tree for candidate in (*ranked[:2], *fresh[:TAKEN_APART])]
            factors = [*borrowed, *(part for tree in apart for part in factors_of(tree, columns))]
            borrowed = []
            factors = _one_of_each(factor for factor in factors if factor.size <= LARGEST_FACTOR)
            terms = _one_of_each(term for tree in apart for term in terms_of(tree, columns))
            for factor in factors[:MOST_FACTORS]:
                terms += with_multiples(factor, self._varying)
            terms = [term for term in (*self._terms, *terms) if self._polisher.allows_term(term)]
            sums = self._fitted(short_sums(terms, self._evidence, SUMS, self._options.max_size))
            fresh = sorted(fresh + sums, key=lambda candidate: candidate.length)
            if not sums or is_polynomial(sums[0].tree) or not self._pool:
                break
        # Algebra and snapping gain a few nats a node, and no more.
        to_beat = before.length if before else math.inf
        promising = [new for new in fresh if new.length < to_beat + 2 * new.size + 10]
        promising = list(filter(_may_be_law, promising[:SUMS]))
        self._pool += fresh + [self._polished(candidate) for candidate in promising[:SIMPLIFIED]]
        if (best := self.best) and best is not before:
            self.is_explained = self._is_explained(best.tree)
            if (before or not self.is_explained) and not self._out_of_time():
                self._reweigh(best.tree)
                self.is_explained = self._is_explained((self.best or best).tree)

    def factors(self) -> list[Node]:
        """Those of the best formula. One process often shows in several equations."""
        best = self.best
        return list(factors_of(best.tree, self._problem.columns)) if best else []

    def _out_of_time(self) -> bool:
        return self._seconds_left() < self.reserve

    def _is_settled(self) -> bool:
        if not (self.is_explained and (best := self.best)):
            return False
        return best.size < 10 or (is_polynomial(best.tree) and len(best.tree.free_values()) < 4)

    def _polished(self, candidate: Candidate) -> Candidate:
        if self._pool and self._out_of_time():
            return candidate
        simple = self._polisher.shrink(self._polisher.simplify(candidate.tree))
        leads = all(simple.length < member.length + NEAR for member in self._pool)
        # The choice of terms has left nothing to prune in a polynomial.
        is_plain = simple.is_feasible and is_polynomial(simple.tree)
        return self._polisher.prune(simple) if leads and not is_plain else simple

    def formula(self) -> Formula:
        """The best, with what was known, and with its rivals."""
        if (best := self.best) and not _may_be_law(best):
            self._pool.append(self._polisher.simplify(best.tree))
        ranking = Ranking(self._polisher, self._evidence, self._seconds_left)
        if chosen := ranking.ranked(list(filter(self._may_report, self._pool))):
            return chosen[0]
        raise ValueError(
            f"No formula for {self._problem.target} was found that honours all that was given. "
            f"Search for longer, or loosen that."
        )

    def _may_report(self, candidate: Candidate) -> bool:
        is_small_enough = candidate.size <= self._options.max_size
        return candidate.is_feasible and is_small_enough and candidate.length < math.inf

    def _fitted(self, trees: Iterable[Node]) -> list[Candidate]:
        fitted: list[Candidate] = []
        for tree in trees:
            if tree not in self._tried and not (fitted and self._pool and self._out_of_time()):
                self._tried.add(tree)
                fitted.append(self._polisher.fit(tree, steps=8))
        return sorted((new for new in fitted if new.length < math.inf), key=lambda new: new.length)

    def _weigh(self, pilot: Pilot) -> None:
        problem, table = self._problem, self._table
        self._evidence = WeakFormEvidence(problem, table, self._state, self._known, pilot)
        self._polisher = Polisher(self._evidence, self._options, self._out_of_time)
        ranked = sorted(self._pool, key=lambda old: (not self._may_report(old), old.length))
        self._pool = [self._polisher.fit(old.tree, steps=2) for old in ranked[: 2 * SUMS]]

    def _reweigh(self, tree: Node, is_final: bool = True) -> None:
        pattern, whole = self._pattern(tree), self._evidence.with_known_terms(tree)
        columns, gradient = self._problem.columns, self._surrogates.gradient(pattern)
        level = values(whole, columns)
        for column in (column for column in whole.columns() if column < len(gradient)):
            moved, step = columns.copy(), 1e-6 * (columns[column].std() or 1)
            moved[column] += step
            derivative = (values(whole, moved) - level) / step
            gradient[column] += np.nan_to_num(derivative, posinf=0, neginf=0)
        self._weigh(Pilot(level + self._surrogates.values(pattern), gradient, is_final))

    def _pattern(self, tree: Node) -> Pattern:
        return self._surrogates.pattern(self._evidence.fit(tree, steps=0), self._evidence)

    def _is_explained(self, tree: Node) -> bool:
        pattern = self._pattern(self._evidence.fit(tree, steps=2).tree)
        drifts = self._evidence.drift(pattern.errors).std() > DRIFT * self._problem.y.std()
        is_drifting = drifts and self._evidence.drift_evidence > 3 * PATTERN
        return pattern.log_odds < PATTERN and not is_drifting

    @functools.cached_property
    def _clean(self) -> tuple[np.ndarray, np.ndarray]:
        """The derivative less what is known [N], and its standard errors on the spread rows."""
        fitted = self._evidence.fit(self._rough)
        pattern, surrogates = self._pattern(fitted.tree), self._surrogates
        drift = self._evidence.drift(pattern.errors)
        target = values(fitted.tree, self._problem.columns) + drift
        target += surrogates.values(pattern)
        share = math.sqrt(self._evidence.noise(fitted) * len(fitted.r_factor))
        least = share * (target.std() or abs(target.mean()) or 1) + drift.std() / 3
        return target, np.hypot(surrogates.standard_errors(pattern, surrogates.spread_rows), least)


def _may_be_law(candidate: Candidate) -> bool:
    return len(candidate.tree.free_values()) <= FEW_CONSTANTS


def _one_of_each(trees: Iterable[Node]) -> list[Node]:
    """The first with each skeleton."""
    firsts: dict[tuple[int, ...], Node] = {}
    for tree in trees:
        firsts.setdefault(skeleton(tree), tree)
    return list(firsts.values())
