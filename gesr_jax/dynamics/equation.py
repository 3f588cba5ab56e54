"""The candidates for one right-hand side, as the weak form judges them."""

import functools
import math
from collections.abc import Callable, Iterable

import numpy as np

from gesr_jax.dynamics.covariance import Pilot
from gesr_jax.dynamics.pool import EquationPool, is_too_plain_to_beat, may_be_law
from gesr_jax.dynamics.surrogate import Pattern, Surrogates
from gesr_jax.dynamics.table import TrajectoryTable
from gesr_jax.dynamics.weak_form import WeakFormEvidence, added
from gesr_jax.language.tree import Node, skeleton, values
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.results.formula import Formula
from gesr_jax.selection.ranking import Ranking
from gesr_jax.sources.sparse_regression import short_sums
from gesr_jax.sources.term_library import sinusoids_in

MOST_PASSES = 4  # of reweighting
PATTERN = 8.0  # nats of evidence from which the errors are no longer taken for noise
DRIFT = 0.03  # of the derivative's deviation; a smaller drift is overlooked


class Equation(EquationPool):
    """`known` is added to what is found."""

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
        super().__init__(problem, options, lambda: seconds_left() < self.reserve)
        self._table, self._surrogates = table, surrogates
        self._state, self._known, self._seconds_left = state, known, seconds_left
        self.reserve = reserve  # seconds that it leaves to other work
        self.is_explained = False  # whether the best leaves nothing but noise in the weak form

        # The weights depend on the right-hand side, so the two are found alternately.
        self._weigh(Pilot(np.full(problem.rows, problem.y.mean()), 0 * table.columns))
        seen, self._rough = set(), short_sums(self.terms, self._evidence, 1)[0]
        for passes in range(1, MOST_PASSES + 1):
            is_last = skeleton(self._rough) in seen or passes == MOST_PASSES or self.out_of_time()
            self._reweight(self._rough, is_last and passes > 1)
            if is_last:
                break
            seen.add(skeleton(self._rough))
            self._rough = short_sums(self.terms, self._evidence, 1)[0]
        if not (self.out_of_time() or self._is_explained(self._rough)):
            rest = self._clean[0] - values(self._rough, problem.columns)
            self.terms += sinusoids_in(rest, table.columns, options.operators)

    def is_settled(self) -> bool:
        return self.is_explained and is_too_plain_to_beat(self.leaders(1)[0].tree)

    def rows_to_search(self, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Columns, what is to be found on them, and its standard errors."""
        rows, (target, sigma) = self._surrogates.spread_rows, self._clean
        # Without any noise the search would stop as soon as it had copied the surrogate.
        noisy = target[rows] + sigma * rng.standard_normal(len(rows)) / 3
        return self._table.columns[:, rows], noisy, sigma

    def consider(self, trees: Iterable[Node], borrowed: Iterable[Node] = ()) -> None:
        before = self.best
        super().consider(trees, borrowed)
        if (best := self.best) and best is not before:
            self.is_explained = self._is_explained(best.tree)
            if (before or not self.is_explained) and not self.out_of_time():
                self._reweight(best.tree)
                self.is_explained = self._is_explained((self.best or best).tree)

    def formula(self) -> Formula:
        """The best, with what was known, and with its rivals."""
        if (best := self.best) and not may_be_law(best):
            self.members.append(self.polisher.simplify(best.tree))
        ranking = Ranking(self.polisher, self._evidence, self._seconds_left)
        if chosen := ranking.ranked(list(filter(self.may_report, self.members))):
            return chosen[0]
        raise ValueError(
            f"No formula for {self.problem.target} was found that honours all that was given. "
            f"Search for longer, or loosen that."
        )

    def _weigh(self, pilot: Pilot) -> None:
        problem, table = self.problem, self._table
        self._evidence = WeakFormEvidence(problem, table, self._state, self._known, pilot)
        self.weigh(self._evidence)

    def _reweight(self, tree: Node, is_final: bool = True) -> None:
        pattern, whole = self._pattern(tree), added(self._known, tree)
        columns, gradient = self.problem.columns, self._surrogates.gradient(pattern)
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
        drifts = self._evidence.drift(pattern.errors).std() > DRIFT * self.problem.y.std()
        is_drifting = drifts and self._evidence.drift_evidence > 3 * PATTERN
        return pattern.log_odds < PATTERN and not is_drifting

    @functools.cached_property
    def _clean(self) -> tuple[np.ndarray, np.ndarray]:
        """The derivative less what is known [N], and its standard errors on the spread rows."""
        fitted = self._evidence.fit(self._rough)
        pattern, surrogates = self._pattern(fitted.tree), self._surrogates
        drift = self._evidence.drift(pattern.errors)
        target = values(fitted.tree, self.problem.columns) + drift
        target += surrogates.values(pattern)
        share = math.sqrt(self._evidence.noise(fitted) * len(fitted.r_factor))
        least = share * (target.std() or abs(target.mean()) or 1) + drift.std() / 3
        return target, np.hypot(surrogates.standard_errors(pattern, surrogates.spread_rows), least)
