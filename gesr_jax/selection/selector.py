"""Turns the finalists into formulas: chooses a model of the errors, and what to polish."""

import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, constant
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.results import uncertainty
from gesr_jax.results.formula import Formula, make_formula
from gesr_jax.selection import diagnostics
from gesr_jax.selection.aliasing import price_of_aliases
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.grouped import GroupPolisher
from gesr_jax.selection.other_losses import LossEvidence, Winsorized, winsorized
from gesr_jax.selection.pareto import best_of, front_through, undominated
from gesr_jax.selection.poles import PoleFinder
from gesr_jax.selection.polish import Candidate, Polisher, shortest
from gesr_jax.selection.snapping import round_constants
from gesr_jax.sources.sparse_regression import recombined

POLISH_ROWS = 2000  # simplifying takes hundreds of refits, so it works on a sample
FIRST, PRUNED = 6, 2  # how many finalists are simplified before any is pruned, and how many are
SCREENED, TAKEN_APART = 60, 16  # finalists that are checked for poles, and that give terms to sums
PLAIN = 10  # nodes
GROUPED = 40  # finalists that are fitted to each group
RELATIVE_MARGIN = 1.0  # nats a row by which relative errors must explain the data better
MOST_RELATIVE_ERROR = 0.4
SECONDS_A_ROW = 2.5e-6  # set aside for fitting the front on all of a large table
OVERTIME = 0.4  # seconds past the limit in which members are still scored, if not refitted


class _Ranked(NamedTuple):
    length: float
    size: int
    loss: float
    tree: Node


class ModelSelector:
    def __init__(self, problem: Problem, options: Options) -> None:
        self.problem, self.options = problem.with_indicators(), options
        self._loss = problem.knowledge.loss
        self.polisher = GroupPolisher if problem.group_labels else Polisher
        self.sample = self.problem.sample(POLISH_ROWS, np.random.default_rng(options.seed))
        # Where targets span decades, a fit is exact only if it is so on the small ones too.
        floor = self.sample.rounding_floor if self.sample.spans_decades else None
        self.strict = Evidence(self.sample, floor)
        self._poles = PoleFinder(self.sample)
        self._final_seconds = min(0.25 * options.time_limit, SECONDS_A_ROW * problem.rows)
        polishing = 3 if problem.group_labels else 1.2 if problem.knowledge.restricts else 0.9
        self.seconds_needed = min(0.25 * options.time_limit, polishing) + self._final_seconds

    def finalists(self, trees: Sequence[Node], seconds_left: Callable[[], float]) -> list[Node]:
        """The search's formulas as `choose` takes them. The likeliest must come first."""
        if not self.problem.group_labels:
            return list(trees)
        polisher = GroupPolisher(self.strict, self.options, lambda: False)
        enough = self.seconds_needed * 0.6
        wanted = (
            tree
            for place, tree in enumerate(trees[:GROUPED])
            if place < FIRST or seconds_left() > enough
        )
        return [polisher.fit_by_group(tree).tree for tree in wanted]

    def choose(
        self, finalists: Sequence[Node], seconds_left: Callable[[], float]
    ) -> tuple[Formula, tuple[Formula, ...]]:
        """The best formula and the front. The likeliest finalists are polished first."""
        evidence = self._model_of_errors(finalists)
        polisher = self.polisher(
            evidence, self.options, lambda: seconds_left() < self._final_seconds
        )
        shortlist = _shortlist([*finalists, *self._sums(finalists, polisher)], evidence)
        if not self.strict.is_exact(self.strict.loss(shortlist[0])):
            tame = [tree for tree in finalists[:SCREENED] if not self._poles.has_pole(tree)]
            shortlist = list(
                dict.fromkeys([*shortlist[:2], *_shortlist(tame, evidence)[:3], *shortlist])
            )
        if self.problem.knowledge.restricts:
            sound = _shortlist(
                [tree for tree in finalists if not polisher.violations(tree)], evidence
            )
            shortlist = list(dict.fromkeys([*shortlist[:3], *sound, *shortlist]))
        polished = [
            self._penalised(candidate, evidence)
            for candidate in self._polished(shortlist, polisher)
        ]
        if self.problem.knowledge.shape:
            polished = _densely_feasible(polished, polisher)
        candidates = undominated(polished)

        whole = evidence.on(self.problem)
        finisher = self.polisher(whole, self.options, lambda: seconds_left() < 0)
        finished: dict[Formula, Candidate] = {}
        while candidates and not (finished and seconds_left() < -OVERTIME):
            # The likeliest comes first, and then the smallest, which cost least.
            candidate = candidates[0] if finished else shortest(candidates)
            candidates = [other for other in candidates if other is not candidate]
            if whole is not evidence:
                hurried = bool(finished) and finisher.out_of_time()
                candidate = self._penalised(
                    self._on_all_rows(candidate, evidence, finisher, hurried), whole
                )
            if formula := self._formula(candidate, finisher):
                finished[formula] = candidate
        if not finished:
            broken = sorted(
                {fault for tree in shortlist[:FIRST] for fault in polisher.violations(tree)}
            )
            raise ValueError(
                f"No formula was found that honours {', '.join(broken) or 'all that was given'}. "
                f"Search for longer, or loosen that."
            )
        best = best_of(finished, whole)
        late = self.polisher(whole, self.options, lambda: seconds_left() < -OVERTIME)
        rivals = tuple(self._rivals(finished[best], polished, evidence, late))
        best = dataclasses.replace(best, rivals=rivals)
        return best, front_through(best, list(finished))

    def _sums(self, finalists: Sequence[Node], polisher: Polisher) -> list[Node]:
        """Of the terms that different islands found. Each may have only some of a law's."""
        evidence, knowledge, options = polisher.evidence, self.problem.knowledge, self.options
        may_add = options.polish and options.scaling and op.ADD.token in options.operators
        is_bound = knowledge.template or self.problem.group_labels
        if is_bound or not (may_add and knowledge.loss.is_least_squares):
            return []
        trees = [entry.tree for entry in _ranked(finalists[:SCREENED], evidence)[:TAKEN_APART]]
        if self.strict.is_exact(self.strict.loss(trees[0])):
            return []
        sums = recombined(trees, evidence, options.max_size, polisher.out_of_time)
        return list(filter(polisher.uses_allowed_operators, sums))

    def _penalised(self, candidate: Candidate, evidence: Evidence) -> Candidate:
        """With the price of any pole or alias, from which an exact formula is exempt."""
        if candidate.fitted.loss <= evidence.floor or not self.options.polish:
            return candidate
        price = self._poles.price(candidate.tree, evidence.effective_rows)
        price += price_of_aliases(candidate.tree, evidence.problem.columns)
        return candidate._replace(length=candidate.length + price)

    def _rivals(
        self, best: Candidate, polished: list[Candidate], sampled: Evidence, finisher: Polisher
    ) -> Iterator[Formula]:
        if self.problem.group_labels:
            return
        whole, polisher = finisher.evidence, Polisher(sampled, self.options, finisher.out_of_time)
        on_sample = polisher.fit(best.tree, steps=0)
        near = polisher.near_misses(on_sample, diagnostics.with_likes(best.tree, self.sample))
        on_sample, *near = (self._penalised(miss, sampled) for miss in (on_sample, *near))
        for rival in diagnostics.rivals_of(on_sample, polished + near, sampled):
            if whole is not sampled:
                if finisher.out_of_time():
                    return
                rival = self._penalised(
                    self._on_all_rows(rival, sampled, finisher, hurried=False), whole
                )
            is_near = rival.length < best.length + diagnostics.RIVAL_MARGIN
            if is_near and (formula := self._formula(rival, finisher)):
                yield formula

    def _model_of_errors(self, finalists: Sequence[Node]) -> Evidence:
        """Errors of one size, unless the target spans decades and relative ones explain it."""
        sample, plain = self.sample, Evidence(self.sample)
        if not (loss := sample.knowledge.loss).is_least_squares:
            if self.strict.is_exact(_ranked(finalists, self.strict)[0].loss):
                return self.strict
            if not loss.is_robust:
                return LossEvidence(sample, loss)
            evidence, self._loss = winsorized(sample, finalists)
            return evidence
        if not sample.spans_decades or sample.sigma is not None:
            return plain
        if self.strict.is_exact(_ranked(finalists, self.strict)[0].loss):
            return self.strict
        relative = Evidence(sample, sample.target_floor)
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
        return Evidence(sample, sample.target_floor, relative.fit(best.tree).tree)

    def _polished(self, shortlist: list[Node], polisher: Polisher) -> list[Candidate]:
        evidence = polisher.evidence
        candidates = [polisher.settle(constant(evidence.mean))]
        for place, tree in enumerate(shortlist):
            exact = [
                c.size for c in candidates if c.is_feasible and evidence.is_exact(c.fitted.loss)
            ]
            # Once a law is exact, only what may shrink below it is of interest.
            if place == 0 or polisher.size(tree) <= min(exact, default=math.inf) + 6:
                # Small ones cost little, and only snapping rids them of their free offset.
                hurried = place > 0 and tree.size > PLAIN and polisher.out_of_time()
                candidates.append(polisher.tidy(tree) if hurried else polisher.simplify(tree))
                # If snapping made it smaller, the free form has its own place on the front.
                if not (hurried or exact) and candidates[-1].size < tree.size <= PLAIN:
                    candidates.append(polisher.tidy(tree))
            if place + 1 == min(FIRST, len(shortlist)):
                leading = {c.tree: c for c in sorted(candidates, key=lambda c: c.length)}
                candidates += map(polisher.prune, list(leading.values())[:PRUNED])
        if shortest(candidates).length < shortest(candidates[: 1 + FIRST + PRUNED]).length:
            candidates.append(polisher.prune(shortest(candidates)))
        candidates.sort(key=lambda c: c.length)
        too_large = [c for c in candidates if c.size > self.options.max_size]
        candidates += map(polisher.shrink, too_large[:FIRST])
        # What breaks a rule by a term or two may still hold the best that does not.
        candidates += map(polisher.prune, [c for c in candidates if not c.is_feasible][:FIRST])
        fitting = (c for c in candidates if c.is_feasible and c.size <= self.options.max_size)
        return [c for c in fitting if c.length < math.inf]

    def _on_all_rows(
        self, candidate: Candidate, sampled: Evidence, finisher: Polisher, hurried: bool
    ) -> Candidate:
        """Refits on the whole table, which may undo a snap that the sample allowed."""
        if hurried or not self.options.polish:
            return finisher.fit(candidate.tree, steps=0)
        if sampled.is_exact(candidate.fitted.loss):
            confirmed = finisher.fit(candidate.tree, steps=3)
            if finisher.evidence.is_exact(confirmed.fitted.loss):
                return confirmed
        return finisher.settle(finisher.thawed(candidate.tree), steps=8)

    def _formula(self, candidate: Candidate, finisher: Polisher) -> Formula | None:
        """None if it is undefined on a row that the sample lacked, or breaks what is known."""
        whole, tree = finisher.evidence, candidate.tree
        if candidate.length == math.inf or not candidate.is_feasible:
            return None
        if (
            self.options.polish
            and isinstance(whole, Winsorized)
            and not whole.is_exact(candidate.fitted.loss)
        ):
            robust = LossEvidence(self.problem, self._loss)
            tree = round_constants(robust.fit(tree, steps=50), robust)
        elif self.options.polish:
            tree = round_constants(candidate.fitted, whole)
        # Those last small moves of its constants may have crossed a bound.
        if finisher.violations(tree, is_last=True):
            tree = candidate.tree
            if finisher.violations(tree, is_last=True):
                return None
        if not (spread := uncertainty.of_found(tree, whole)):
            return None
        if isinstance(whole, Winsorized):  # the robust minimum is not quite that of the tamed rows
            is_settled = uncertainty.is_stationary(candidate.fitted.r_factor, whole)
            spread = dataclasses.replace(spread, converged=is_settled)
        # In the target's own unit, so that it compares between runs with other models of errors.
        length = candidate.length + self.problem.independent_rows * whole.log_unit
        return make_formula(tree, self.problem, spread, length, self._loss)


def _ranked(finalists: Sequence[Node], evidence: Evidence) -> list[_Ranked]:
    losses = {tree: evidence.loss(tree) for tree in [constant(evidence.mean), *finalists]}
    ranked = (_Ranked(evidence.length(t, loss), t.size, loss, t) for t, loss in losses.items())
    return sorted(entry for entry in ranked if entry.length < math.inf)


def _shortlist(finalists: Sequence[Node], evidence: Evidence) -> list[Node]:
    """The finalists worth polishing, likeliest first."""
    ranked = _ranked(finalists, evidence)
    return [
        entry.tree
        for place, entry in enumerate(ranked)
        if place < FIRST or not any(o.size <= entry.size and o.loss < entry.loss for o in ranked)
    ]


def _densely_feasible(candidates: list[Candidate], polisher: Polisher) -> list[Candidate]:
    """The dense check of a shape is slow, so it goes only to those that would be on the front."""
    passed: list[Candidate] = []
    while waiting := [
        member for member in undominated(candidates) if not any(member is o for o in passed)
    ]:
        if polisher.violations((first := shortest(waiting)).tree, is_last=True):
            candidates = [other for other in candidates if other is not first]
        else:
            passed.append(first)
    return candidates
