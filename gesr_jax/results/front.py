"""Chooses the front of size against loss, and the best formula on it, from the finalists."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gesr_jax.language.tree import Node, constant, thawed
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.results import doubts, uncertainty
from gesr_jax.results.criterion import Criterion
from gesr_jax.results.formula import Formula, make_formula
from gesr_jax.results.polish import Candidate, Polisher, shortest
from gesr_jax.results.snapping import round_constants

POLISH_ROWS = 2000  # simplifying takes hundreds of refits, so it works on a sample
FIRST, PRUNED = 6, 2  # how many finalists are simplified before any is pruned, and how many are
RELATIVE_MARGIN = 1.0  # nats a row by which relative errors must explain the data better
MOST_RELATIVE_ERROR = 0.4
SECONDS_A_ROW = 2.5e-6  # set aside for fitting the front on all of a large table
OVERTIME = 0.4  # seconds past the limit in which members are still scored, if not refitted


class _Ranked(NamedTuple):
    length: float
    size: int
    loss: float
    tree: Node


class Chooser:
    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self.options = problem, options
        self.sample = problem.sample(POLISH_ROWS, np.random.default_rng(options.seed))
        # Where targets span decades, a fit is exact only if it is so on the small ones too.
        floor = self.sample.rounding_floor if self.sample.spans_decades else None
        self.strict = Criterion(self.sample, floor)
        self._final_seconds = min(0.25 * options.time_limit, SECONDS_A_ROW * problem.rows)
        self.seconds_needed = min(0.25 * options.time_limit, 0.6) + self._final_seconds

    def choose(
        self, finalists: Sequence[Node], seconds_left: Callable[[], float]
    ) -> tuple[Formula, tuple[Formula, ...]]:
        """The best formula and the front. The likeliest finalists are polished first."""
        criterion = self._model_of_errors(finalists)
        polisher = Polisher(criterion, self.options, lambda: seconds_left() < self._final_seconds)
        polished = self._polished(_shortlist(finalists, criterion), polisher)
        candidates = _undominated(polished)

        whole = criterion.on(self.problem)
        finisher = Polisher(whole, self.options, lambda: seconds_left() < 0)
        finished: dict[Formula, Candidate] = {}
        while candidates and not (finished and seconds_left() < -OVERTIME):
            # The likeliest comes first, and then the smallest, which cost least.
            candidate = candidates[0] if finished else shortest(candidates)
            candidates = [other for other in candidates if other is not candidate]
            if whole is not criterion:
                hurried = bool(finished) and finisher.out_of_time()
                candidate = self._on_all_rows(candidate, criterion, finisher, hurried)
            if formula := self._formula(candidate, whole):
                finished[formula] = candidate
        best = _best(finished, whole)
        late = Polisher(whole, self.options, lambda: seconds_left() < -OVERTIME)
        rivals = tuple(self._rivals(finished[best], polished, criterion, late))
        best = dataclasses.replace(best, rivals=rivals)
        return best, front_through(best, list(finished))

    def _rivals(
        self, best: Candidate, polished: list[Candidate], sampled: Criterion, finisher: Polisher
    ) -> Iterator[Formula]:
        whole, polisher = finisher.criterion, Polisher(sampled, self.options, finisher.out_of_time)
        on_sample = polisher.fit(best.tree, steps=0)
        near = polisher.near_misses(on_sample, doubts.with_likes(best.tree, self.sample))
        for own in doubts.rivals_of(on_sample, polished + near, sampled):
            if whole is not sampled:
                if finisher.out_of_time():
                    return
                own = self._on_all_rows(own, sampled, finisher, hurried=False)
            is_near = own.length < best.length + doubts.RIVAL_MARGIN
            if is_near and (formula := self._formula(own, whole)):
                yield formula

    def _model_of_errors(self, finalists: Sequence[Node]) -> Criterion:
        """Errors of one size, unless the target spans decades and relative ones explain it."""
        sample, plain = self.sample, Criterion(self.sample)
        if not sample.spans_decades or sample.sigma is not None:
            return plain
        if self.strict.is_exact(_ranked(finalists, self.strict)[0].loss):
            return self.strict
        relative = Criterion(sample, sample.target_floor)
        best = _ranked(finalists, relative)[0]
        # Without a formula that is near on most rows, relative errors would just favour 0.
        if (
            not best.tree.columns()
            or relative.unit * math.sqrt(best.loss / sample.rows) > MOST_RELATIVE_ERROR
        ):
            return plain
        margin = sample.rows * (relative.log_unit + RELATIVE_MARGIN - plain.log_unit)
        if best.length + margin > _ranked(finalists, plain)[0].length:
            return plain
        return Criterion(sample, sample.target_floor, relative.fit(best.tree).tree)

    def _polished(self, shortlist: list[Node], polisher: Polisher) -> list[Candidate]:
        criterion = polisher.criterion
        candidates = [polisher.settle(constant(criterion.mean))]
        for place, tree in enumerate(shortlist):
            exact = [c.tree.size for c in candidates if criterion.is_exact(c.fitted.loss)]
            # Once a law is exact, only what may shrink below it is of interest.
            if place == 0 or tree.size <= min(exact, default=math.inf) + 6:
                hurried = place > 0 and polisher.out_of_time()
                candidates.append(polisher.tidy(tree) if hurried else polisher.simplify(tree))
            if place + 1 == min(FIRST, len(shortlist)):
                leading = {c.tree: c for c in sorted(candidates, key=lambda c: c.length)}
                candidates += map(polisher.prune, list(leading.values())[:PRUNED])
        if shortest(candidates).length < shortest(candidates[: 1 + FIRST + PRUNED]).length:
            candidates.append(polisher.prune(shortest(candidates)))
        candidates.sort(key=lambda c: c.length)
        too_large = [c for c in candidates if c.tree.size > self.options.max_size]
        candidates += map(polisher.shrink, too_large[:FIRST])
        fitting = (c for c in candidates if c.tree.size <= self.options.max_size)
        return [c for c in fitting if c.length < math.inf]

    def _on_all_rows(
        self, candidate: Candidate, sampled: Criterion, finisher: Polisher, hurried: bool
    ) -> Candidate:
        """Refits on the whole table, which may undo a snap that the sample allowed."""
        if hurried or not self.options.polish:
            return finisher.fit(candidate.tree, steps=0)
        if sampled.is_exact(candidate.fitted.loss):
            confirmed = finisher.fit(candidate.tree, steps=3)
            if finisher.criterion.is_exact(confirmed.fitted.loss):
                return confirmed
        return finisher.settle(thawed(candidate.tree), steps=8)

    def _formula(self, candidate: Candidate, whole: Criterion) -> Formula | None:
        """None if it is undefined on a row that the sample lacked."""
        if candidate.length == math.inf:
            return None
        tree = round_constants(candidate.fitted, whole) if self.options.polish else candidate.tree
        spread = uncertainty.of_found(tree, whole)
        # In the target's own unit, so that it compares between runs with other models of errors.
        length = candidate.length + self.problem.independent_rows * whole.log_unit
        return make_formula(tree, self.problem, spread, length) if spread else None


def _ranked(finalists: Sequence[Node], criterion: Criterion) -> list[_Ranked]:
    losses = {tree: criterion.loss(tree) for tree in [constant(criterion.mean), *finalists]}
    ranked = (_Ranked(criterion.length(t, loss), t.size, loss, t) for t, loss in losses.items())
    return sorted(own for own in ranked if own.length < math.inf)


def _shortlist(finalists: Sequence[Node], criterion: Criterion) -> list[Node]:
    """The finalists worth polishing, likeliest first."""
    ranked = _ranked(finalists, criterion)
    return [
        own.tree
        for place, own in enumerate(ranked)
        if place < FIRST or not any(o.size <= own.size and o.loss < own.loss for o in ranked)
    ]


def _undominated(candidates: list[Candidate]) -> list[Candidate]:
    """By rising size, those that beat every smaller one; of one size, the shortest to describe."""
    kept: list[Candidate] = []
    for own in sorted(candidates, key=lambda c: (c.tree.size, c.length)):
        if not kept or (
            own.tree.size > kept[-1].tree.size
            and (own.fitted.loss < kept[-1].fitted.loss or own.length < shortest(kept).length)
        ):
            kept.append(own)
    return kept


def _best(finished: dict[Formula, Candidate], criterion: Criterion) -> Formula:
    """A larger formula must be shorter to describe both with and without allowing for outliers.

    Otherwise a pole placed on one wild row would pay for itself.
    """

    def lenient(own: Candidate) -> float:
        if criterion.is_exact(own.fitted.loss):
            return -math.inf
        return own.length - criterion.saving_on_outliers(own.tree, own.fitted.loss)

    best, *larger = sorted(finished, key=lambda formula: formula.size)
    for rival in larger:
        new, old = finished[rival], finished[best]
        if new.length < old.length - 1e-3 and lenient(new) <= lenient(old):
            best = rival
    return best


def front_through(best: Formula, formulas: list[Formula]) -> tuple[Formula, ...]:
    """A strictly falling front that holds `best`, and ends there if nothing is left to explain."""

    def error(formula: Formula) -> tuple[float, float]:
        return formula.loss, -formula.r2  # the loss alone may overflow or underflow

    front: list[Formula] = []
    for formula in sorted({best, *formulas}, key=lambda f: (f.size, error(f), str(f))):
        before_best = formula.size < best.size and error(formula) > error(best)
        after_best = formula.size > best.size and best.r2 < 1
        falls = not front or error(formula) < error(front[-1])
        if formula is best or ((before_best or after_best) and falls):
            front.append(formula)
    return tuple(front)
