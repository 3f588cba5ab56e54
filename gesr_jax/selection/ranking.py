"""Ranks polished candidates on all rows, into the best formula, its rivals and the front."""

import dataclasses
import math
from collections.abc import Callable, Iterator

from gesr_jax.results.formula import Formula, make_formula
from gesr_jax.results.outcome import front_through
from gesr_jax.selection import error_bars
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.polish import Candidate, Polisher, shortest
from gesr_jax.selection.rivals import RIVAL_MARGIN, rivals_of
from gesr_jax.selection.snapping import round_constants

OVERTIME = 0.4  # seconds past the limit in which members are still scored, if not refitted


@dataclasses.dataclass(frozen=True)
class Ranking:
    """The last step of every selection, for a table and for a differential equation alike."""

    polisher: Polisher  # that made the candidates, perhaps on a sample
    whole: Evidence  # the same model of the errors, on all rows
    seconds_left: Callable[[], float]
    penalised: Callable[[Candidate, Evidence], Candidate] = lambda candidate, _: candidate
    neighbours: Callable[[Candidate, Polisher], list[Candidate]] = lambda *_: []  # of the best

    def front(self, candidates: list[Candidate]) -> tuple[Formula, tuple[Formula, ...]] | None:
        """The best formula and the Pareto front. None if no candidate may be reported."""
        if self.polisher.knowledge.shape:
            candidates = _densely_feasible(candidates, self.polisher)
        waiting, finisher = undominated(candidates), self._polisher(self.whole, 0)
        finished: dict[Formula, Candidate] = {}
        while waiting and not (finished and self.seconds_left() < -OVERTIME):
            # The likeliest comes first, and then the smallest, which cost least.
            candidate = waiting[0] if finished else shortest(waiting)
            waiting = [other for other in waiting if other is not candidate]
            hurried = bool(finished) and finisher.out_of_time()
            candidate = self._on_all_rows(candidate, finisher, hurried)
            if formula := self._formula(candidate, finisher):
                finished[formula] = candidate
        if not finished:
            return None
        best = best_of(finished, self.whole)
        best = dataclasses.replace(best, rivals=tuple(self._rivals(finished[best], candidates)))
        return best, front_through(best, list(finished))

    def _polisher(self, evidence: Evidence, overtime: float) -> Polisher:
        kind, options = type(self.polisher), self.polisher.options
        return kind(evidence, options, lambda: self.seconds_left() < -overtime)

    def _rivals(self, best: Candidate, candidates: list[Candidate]) -> Iterator[Formula]:
        sampled, finisher = self.polisher.evidence, self._polisher(self.whole, OVERTIME)
        if sampled.problem.group_labels:
            return
        polisher = self._polisher(sampled, OVERTIME)
        on_sample = polisher.fit(best.tree, steps=0)
        near = [self.penalised(other, sampled) for other in self.neighbours(on_sample, polisher)]
        for rival in rivals_of(self.penalised(on_sample, sampled), candidates + near, sampled):
            if self.whole is not sampled and finisher.out_of_time():
                return
            rival = self._on_all_rows(rival, finisher, hurried=False)
            is_near = rival.length < best.length + RIVAL_MARGIN
            if is_near and (formula := self._formula(rival, finisher)):
                yield formula

    def _on_all_rows(self, candidate: Candidate, finisher: Polisher, hurried: bool) -> Candidate:
        """Refits on the whole table, which may undo a snap that the sample allowed."""
        sampled, tree = self.polisher.evidence, candidate.tree
        if self.whole is sampled:
            return candidate
        if hurried or not finisher.options.polish:
            return self.penalised(finisher.fit(tree, steps=0), self.whole)
        if sampled.is_exact(candidate.fitted.loss):
            confirmed = finisher.fit(tree, steps=3)
            if self.whole.is_exact(confirmed.fitted.loss):
                return confirmed
        return self.penalised(finisher.settle(finisher.thawed(tree), steps=8), self.whole)

    def _formula(self, candidate: Candidate, finisher: Polisher) -> Formula | None:
        """None if it is undefined on a row that the sample lacked, or breaks what is known."""
        whole, trees = self.whole, [candidate.tree]
        if candidate.length == math.inf or not candidate.is_feasible:
            return None
        if finisher.options.polish:
            trees.insert(0, round_constants(*whole.final_fit(candidate.fitted)))
        # Those last small moves of its constants may have crossed a bound.
        tree = next((tree for tree in trees if not finisher.violations(tree, is_last=True)), None)
        if not (tree and (uncertainty := error_bars.of_found(tree, whole))):
            return None
        tree, uncertainty = whole.reported(tree, uncertainty, candidate.fitted)
        # In the target's own unit, so that it compares between runs with other models of errors.
        length = candidate.length + whole.table.independent_rows * whole.log_unit
        return make_formula(tree, whole.table, uncertainty, length, whole.reported_loss)


def undominated(candidates: list[Candidate]) -> list[Candidate]:
    """By rising size, those that beat every smaller one; of one size, the shortest to describe."""
    by_size = sorted(candidates, key=lambda candidate: (candidate.size, candidate.length))
    kept = by_size[:1]
    for candidate in by_size[1:]:
        fits_better = candidate.fitted.loss < kept[-1].fitted.loss
        is_shorter = candidate.length < shortest(kept).length
        if candidate.size > kept[-1].size and (fits_better or is_shorter):
            kept.append(candidate)
    return kept


def best_of(finished: dict[Formula, Candidate], evidence: Evidence) -> Formula:
    """A larger formula must be shorter to describe both with and without allowing for outliers.

    Otherwise a pole placed on one outlier would pay for itself.
    """

    def lenient(candidate: Candidate) -> float:
        if evidence.is_exact(candidate.fitted.loss):
            return -math.inf
        return candidate.length - evidence.saving_on_outliers(candidate.tree, candidate.fitted.loss)

    best, *larger = sorted(finished, key=lambda formula: formula.size)
    for rival in larger:
        new, old = finished[rival], finished[best]
        if new.length < old.length - 1e-3 and lenient(new) <= lenient(old):
            best = rival
    return best


def _densely_feasible(candidates: list[Candidate], polisher: Polisher) -> list[Candidate]:
    """The dense check of a shape is slow, so it goes only to those that would be on the front."""
    passed: list[Candidate] = []
    while waiting := [c for c in undominated(candidates) if not any(c is p for p in passed)]:
        if polisher.violations((first := shortest(waiting)).tree, is_last=True):
            candidates = [other for other in candidates if other is not first]
        else:
            passed.append(first)
    return candidates
