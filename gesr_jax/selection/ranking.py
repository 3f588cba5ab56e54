"""Ranks polished candidates on all rows, into the best formula, its rivals and the front."""

import dataclasses
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from gesr_jax.language.printing import with_printed_signs
from gesr_jax.problem.measures import probabilities
from gesr_jax.problem.problem import Problem
from gesr_jax.results.formula import Formula, make_formula
from gesr_jax.results.outcome import front_through
from gesr_jax.results.scores import loss_and_r2
from gesr_jax.selection import error_bars
from gesr_jax.selection.correlation import discounts, independent_share
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.polish import Candidate, Polisher, shortest
from gesr_jax.selection.rivals import MOST_RIVALS, RIVAL_MARGIN, parts_from, twins
from gesr_jax.selection.rounding_errors import rests_on_rounding
from gesr_jax.selection.snapping import round_constants

OVERTIME = 0.4  # seconds past the limit in which members are still scored, if not refitted
LISTED, TRIED = 20, 60  # distinct candidates, and how many are looked through for them
LEADING = 5
NEGLIGIBLE = 15.0  # nats behind the best, from where none is refitted on a large table for the list


class Ranked(NamedTuple):
    best: Formula
    front: tuple[Formula, ...]
    candidates: tuple[Formula, ...]  # distinct, most probable first

    def with_best(self, best: Formula) -> "Ranked":
        """The same formula, of which more is known."""
        front = tuple(best if formula is self.best else formula for formula in self.front)
        return Ranked(best, front, (best, *self.candidates[1:]))


@dataclasses.dataclass(frozen=True)
class Ranking:
    """The last step of every selection, for a table and for a differential equation alike."""

    polisher: Polisher  # that made the candidates, perhaps on a sample
    whole: Evidence  # the same model of the errors, on all rows
    seconds_left: Callable[[], float]
    penalised: Callable[[Candidate, Evidence], Candidate] = lambda candidate, _: candidate
    neighbours: Callable[[Candidate, Polisher], list[Candidate]] = lambda *_: []  # of the best
    table: Problem | None = None  # all rows, if there was time to fit only those of `whole`

    def ranked(self, candidates: list[Candidate]) -> Ranked | None:
        """None if no candidate may be reported."""
        if self.polisher.knowledge.shape:
            candidates = _densely_feasible(candidates, self.polisher)
        if not (candidates and (finished := self._finished(self._queue(candidates)))):
            return None
        finished = self._with_rows_left_out(self._with_correlated_errors(finished))
        formulas = sorted(finished, key=lambda f: (round(f.description_length or 0, 3), f.size))
        trees, sample = [finished[f].tree for f in formulas], self.polisher.evidence.problem
        firsts = list(twins(trees, sample))
        lengths = [formula.description_length or 0 for formula in formulas]
        nats = [length - lengths[0] for length in lengths]
        distinct = list(dict.fromkeys(firsts))
        chances = probabilities([nats[place] for place in distinct], formulas[0].r2)
        shares = dict(zip(distinct, chances.tolist(), strict=True))
        formulas = [
            dataclasses.replace(formula, probability=shares[first])
            for formula, first in zip(formulas, firsts, strict=True)
        ]
        near = (place for place in distinct[1:] if nats[place] < RIVAL_MARGIN)
        rivals = tuple(formulas[p] for p in near if parts_from(trees[0], trees[p], sample))
        best = formulas[0] = dataclasses.replace(formulas[0], rivals=rivals[:MOST_RIVALS])
        front = front_through(best, _eligible_for_front(formulas, nats))
        return Ranked(best, front, tuple(formulas[p] for p in distinct))

    def _queue(self, candidates: list[Candidate]) -> list[Candidate]:
        """The likeliest few, then the front from its cheap end, then the rest of the list."""
        sampled, best = self.polisher.evidence, shortest(candidates)
        near = self.neighbours(best, self._polisher(sampled, -OVERTIME / 2))
        max_size = self.polisher.options.max_size
        near = [self.penalised(c, sampled) for c in near if c.size <= max_size]
        likely = sorted([*candidates, *near], key=lambda candidate: candidate.length)[:TRIED]
        firsts = dict.fromkeys(twins([candidate.tree for candidate in likely], sampled.problem))
        listed = [likely[place] for place in firsts][:LISTED]
        if self.whole is not sampled:
            listed = [other for other in listed if other.length < best.length + NEGLIGIBLE]
        queue = (best, *listed[:LEADING], *undominated(candidates), *listed)
        return list({id(candidate): candidate for candidate in queue}.values())

    def _finished(self, queue: list[Candidate]) -> dict[Formula, Candidate]:
        finisher, finished = self._polisher(self.whole, 0), dict[Formula, Candidate]()
        # A lone formula would get a probability of 1. On a small table a few more cost little.
        least = LEADING if self.whole is self.polisher.evidence else 1
        before = self.seconds_left()
        for candidate in queue:
            # The next will take about as long as the last.
            left = self.seconds_left()
            after, before = left - (before - left if left < math.inf else 0), left
            if len(finished) >= least and after < -OVERTIME:
                break
            hurried = bool(finished) and after < 0
            candidate = self._on_all_rows(candidate, finisher, hurried)
            if formula := self._formula(candidate, finisher):
                finished.setdefault(formula, candidate)
        return finished

    def _with_correlated_errors(
        self, finished: dict[Formula, Candidate]
    ) -> dict[Formula, Candidate]:
        """Discounts each formula's distance from the leader, which keeps its own length."""
        whole, fits = self.whole, [candidate.fitted for candidate in finished.values()]
        lengths = np.array([formula.description_length for formula in finished])
        if independent_share(leader := fits[place := int(lengths.argmin())].tree, whole) == 1:
            return finished
        costs = [
            whole.cost_of_errors(loss)[0] - whole.saving_on_outliers(tree, loss)
            for tree, loss, _ in fits
        ]
        losses = np.array([fit.loss for fit in fits])
        lengths -= discounts(leader, place, losses, np.array(costs), whole)
        return {
            dataclasses.replace(formula, description_length=length): candidate
            for (formula, candidate), length in zip(finished.items(), lengths.tolist(), strict=True)
        }

    def _with_rows_left_out(self, finished: dict[Formula, Candidate]) -> dict[Formula, Candidate]:
        """Each costs what a fitted row does under the leader, so that runs can be merged."""
        if not self.table:
            return finished
        whole, loss = self.whole, shortest(finished.values()).fitted.loss
        cost = whole.cost_of_errors(loss)[0] + whole.table.independent_rows * whole.log_unit
        rows, ratio = self.table.rows, self.table.rows / whole.table.rows
        # A loss that has a unit is a sum over the rows, so that unit grows with their root.
        cost = cost * (ratio - 1) + bool(whole.log_unit) * rows * math.log(ratio) / 2
        return {
            dataclasses.replace(f, description_length=(f.description_length or 0) + cost): candidate
            for f, candidate in finished.items()
        }

    def _polisher(self, evidence: Evidence, overtime: float) -> Polisher:
        kind, options = type(self.polisher), self.polisher.options
        return kind(evidence, options, lambda: self.seconds_left() < -overtime)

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
        if rests_on_rounding(*candidate.fitted[:2], whole):
            return None
        if finisher.options.polish:
            trees.insert(0, round_constants(*whole.final_fit(finisher.plainly_written(candidate))))
        if not whole.problem.group_labels:  # a constant by group is printed by name
            trees.insert(0, with_printed_signs(trees[0]))
        # Those last small moves of its constants may have crossed a bound.
        tree = next((tree for tree in trees if not finisher.violations(tree, is_last=True)), None)
        if not (tree and (uncertainty := error_bars.of_found(tree, whole.about(tree)))):
            return None
        tree, uncertainty = whole.reported(tree, uncertainty, candidate.fitted)
        # In the target's own unit, so that it compares between runs with other models of errors.
        length = candidate.length + whole.table.independent_rows * whole.log_unit
        length -= whole.saving_on_outliers(candidate.tree, candidate.fitted.loss)
        formula = make_formula(tree, whole.table, uncertainty, length, whole.reported_loss)
        if not self.table:
            return formula
        loss, r2 = loss_and_r2(tree, self.table, whole.reported_loss)
        return dataclasses.replace(formula, loss=loss, r2=r2) if math.isfinite(r2) else None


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


def _eligible_for_front(formulas: list[Formula], nats: list[float]) -> list[Formula]:
    """Without those that would displace a likely formula, and are far less likely themselves."""
    scored = list(zip(formulas, nats, strict=True))
    likely = [(formula, behind) for formula, behind in scored if behind < NEGLIGIBLE]
    return [
        formula
        for formula, behind in scored
        if not any(
            formula.size <= other.size and formula.loss <= other.loss
            for other, other_behind in likely
            if behind > other_behind + NEGLIGIBLE
        )
    ]


def _densely_feasible(candidates: list[Candidate], polisher: Polisher) -> list[Candidate]:
    """The dense check of a shape is slow, so it goes only to those that would be on the front."""
    passed: list[Candidate] = []
    while waiting := [c for c in undominated(candidates) if not any(c is p for p in passed)]:
        if polisher.violations((first := shortest(waiting)).tree, is_last=True):
            candidates = [other for other in candidates if other is not first]
        else:
            passed.append(first)
    return candidates
