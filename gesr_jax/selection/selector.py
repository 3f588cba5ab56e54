"""Turns the finalists into formulas: chooses a model of the errors, and what to polish."""

import dataclasses
import functools
import importlib
import itertools
import math
from collections.abc import Callable, Hashable, Sequence
from typing import NamedTuple

import numpy as np

from gesr_jax.language.tree import Node, constant, skeleton
from gesr_jax.problem.noise import CHOICES
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.results.formula import Formula
from gesr_jax.selection.correlation import cost_of_smooth_misfit
from gesr_jax.selection.diagnostics import diagnosed
from gesr_jax.selection.evidence import CLOSE, Evidence
from gesr_jax.selection.frequencies import price_of_frequencies, reads_digits
from gesr_jax.selection.grouped import GroupPolisher, has_too_many_groups
from gesr_jax.selection.noise_models import most_probable, with_linear_log_odds, with_logistic_link
from gesr_jax.selection.poles import PoleFinder
from gesr_jax.selection.polish import Candidate, Polisher, shortest
from gesr_jax.selection.prior import hypothesis_of, science_grammar
from gesr_jax.selection.profiles import profile_intervals
from gesr_jax.selection.ranking import OVERTIME, Ranked, Ranking
from gesr_jax.selection.rivals import RIVAL_MARGIN, with_correlated_columns
from gesr_jax.selection.thresholds import with_threshold_errors

POLISH_ROWS = 2000  # simplifying takes hundreds of refits, so it works on a sample
FIRST, PRUNED = 6, 2  # how many finalists are simplified before any is pruned, and how many are
LIKELY = 24  # finalists that are polished although they are not on the Pareto front
SCREENED = 60  # finalists that are checked for poles, or tried under other errors
HOPELESS = 25.0  # nats behind the leader, which snapping and rewriting seldom make up
PLAIN = 10  # nodes
GROUPED = 40  # finalists that are fitted to each group
PROFILE_WORK = 1.2e5  # about a tenth of a second
POLISHING_SECONDS, HURRIED_POLISHING_SECONDS, RANKING_SECONDS = 4.0, 1.25, 0.4
SECONDS_A_ROW = 2.5e-6  # set aside for fitting the front on all of a large table
LEAST_FITTED_ROWS = 50_000
GROUPS_THAT_DOUBLE = 32  # the time that a row takes

Recombination = Callable[[Sequence[Node], Polisher], list[Node]]


class _Scored(NamedTuple):
    length: float
    size: int
    loss: float
    tree: Node


class ModelSelector:
    def __init__(self, problem: Problem, options: Options) -> None:
        self.table, self.options = problem, options
        # The rows on which the front is fitted: all, unless that would overrun the time limit.
        affordable = max(0.25 * options.time_limit / SECONDS_A_ROW, LEAST_FITTED_ROWS)
        self.problem = problem.thinned(affordable).with_indicators()
        self.polisher = GroupPolisher if problem.group_labels else Polisher
        self.sample = self.problem.sample(POLISH_ROWS, np.random.default_rng(options.seed))
        # Where targets span decades, a fit is exact only if it is so on the small ones too.
        floor = self.sample.rounding_floor if self.sample.spans_decades else None
        self.strict = Evidence(self.sample, floor)
        self._poles = PoleFinder(self.sample)
        limit = options.time_limit
        ranking = min(0.05 * limit, RANKING_SECONDS)
        seconds_a_row = SECONDS_A_ROW * (1 + len(problem.group_labels) / GROUPS_THAT_DOUBLE)
        self._final_seconds = ranking + min(0.25 * limit, seconds_a_row * problem.rows)
        self.seconds_needed = min(0.25 * limit, POLISHING_SECONDS) + self._final_seconds
        self.least_seconds = min(0.25 * limit, HURRIED_POLISHING_SECONDS) + self._final_seconds

    def load(self) -> None:
        """What a process loads once, and would else be loaded when time is shortest."""
        if self.problem.knowledge.prior != "uniform":
            science_grammar()
        if self.sample is not self.problem:
            importlib.import_module("scipy.special")

    def skipped(self) -> dict[str, str]:
        if self.problem.rows == self.table.rows:
            return {}
        seconds = math.ceil(4 * SECONDS_A_ROW * self.table.rows)
        reason = (
            f"The constants and their errors come from {self.problem.rows:,} of the "
            f"{self.table.rows:,} rows. A time_limit of {seconds} s would allow for all."
        )
        return {"fitting all rows": reason}

    def finalists(self, trees: Sequence[Node], seconds_left: Callable[[], float]) -> list[Node]:
        """The search's formulas as `choose` takes them. The likeliest must come first."""
        if template := self.problem.knowledge.template:
            trees = list(map(template.with_exact_numbers, trees))
        if not self.problem.group_labels:
            return list(trees)
        polisher = GroupPolisher(self.strict, self.options, lambda: False)
        enough = self.seconds_needed * 0.6
        numbered = enumerate(trees[:GROUPED])
        least = FIRST // 2 if has_too_many_groups(self.sample, self.options) else FIRST
        wanted = (tree for place, tree in numbered if place < least or seconds_left() > enough)
        return [polisher.fit_by_group(tree).tree for tree in wanted]

    def choose(
        self,
        finalists: Sequence[Node],
        seconds_left: Callable[[], float],
        recombined: Recombination = lambda *_: [],
    ) -> Ranked:
        """`recombined` makes more finalists of the likeliest."""
        if not self.problem.knowledge.template:
            finalists = [tree for tree in finalists if not reads_digits(tree, self.sample.columns)]
        evidence, reserve = self._model_of_errors(finalists), self._final_seconds
        polisher = self.polisher(evidence, self.options, lambda: seconds_left() < reserve)
        more = self.finalists(self._recombined(finalists, polisher, recombined), seconds_left)
        shortlist = self._shortlist(finalists, more, polisher)
        polished = [self._penalised(c, evidence) for c in self._polished(shortlist, polisher)]
        whole = evidence.on(self.problem)
        whole.least_correlation = evidence.least_correlation
        table = self.table if self.problem.rows < self.table.rows else None
        ranking = Ranking(polisher, whole, seconds_left, self._penalised, self._neighbours, table)
        if chosen := ranking.ranked(polished):
            return chosen.with_best(_examined(chosen.best, whole, seconds_left() < -OVERTIME))
        broken = sorted({rule for tree in shortlist[:FIRST] for rule in polisher.violations(tree)})
        raise ValueError(
            f"No formula was found that honours {', '.join(broken) or 'all that was given'}. "
            f"Search for longer, or loosen that."
        )

    def _recombined(
        self, finalists: Sequence[Node], polisher: Polisher, recombined: Recombination
    ) -> list[Node]:
        """More finalists, made by least squares from the likeliest."""
        evidence = polisher.evidence
        squares = Evidence(self.sample) if evidence.rows.loss else evidence
        likely = [entry.tree for entry in _scored(finalists, squares)]
        if self.strict.is_exact(self.strict.loss(likely[0])):
            return []
        likely = list(map(polisher.with_shared_constants, likely))
        more = recombined(likely, self.polisher(squares, self.options, polisher.out_of_time))
        plain = (polisher.with_shared_constants(e.tree) for e in _scored(finalists, evidence))
        more += with_linear_log_odds(list(itertools.islice(plain, FIRST)), polisher)
        return [*more, *with_logistic_link([*more, *likely[:LIKELY]], polisher)]

    def _shortlist(self, trees: Sequence[Node], more: list[Node], polisher: Polisher) -> list[Node]:
        """What is worth polishing, with early places for formulas without a pole or violation."""
        evidence = polisher.evidence
        # Without the part that depends on the errors, so that like fits have one price.
        price = functools.partial(self._price, evidence=self.strict)
        promising = functools.partial(_promising, evidence=evidence, price=price)
        shortlist = promising([*trees, *more])
        if not self.strict.is_exact(self.strict.loss(shortlist[0])):
            likely = (entry.tree for entry in _scored(trees, evidence)[:SCREENED])
            smooth = [tree for tree in likely if not self._poles.has_pole(tree)]
            shortlist = [*shortlist[:2], *promising(smooth)[:3], *shortlist]
        if self.problem.knowledge.restricts:
            feasible = [tree for tree in trees if not polisher.violations(tree)]
            shortlist = [*shortlist[:3], *promising(feasible), *shortlist]
        return list(dict.fromkeys(shortlist))

    def _penalised(self, candidate: Candidate, evidence: Evidence) -> Candidate:
        """With the price of any pole or unlikely frequency. An exact formula is exempt."""
        if candidate.fitted.loss <= evidence.floor or not self.options.polish:
            return candidate
        misfit = functools.partial(cost_of_smooth_misfit, candidate.tree, evidence)
        price = self._price(candidate.tree, evidence, misfit)
        return candidate._replace(length=candidate.length + price)

    def _price(
        self, tree: Node, evidence: Evidence, misfit: Callable[[], float] = lambda: 0.0
    ) -> float:
        price = self._poles.price(tree, evidence.effective_rows)
        return price + price_of_frequencies(tree, evidence.problem.columns, misfit)

    def _neighbours(self, best: Candidate, polisher: Polisher) -> list[Candidate]:
        if not self.options.polish:
            return []
        return polisher.near_misses(best, with_correlated_columns(best.tree, self.sample))

    def _model_of_errors(self, finalists: Sequence[Node]) -> Evidence:
        strict, sample = self.strict, self.sample
        rankings = [_scored(finalists, strict)]
        if strict.is_exact(rankings[0][0].loss):
            return strict
        if sample.knowledge.loss.is_least_squares:
            rankings += [_scored(finalists, Evidence(sample))] if sample.spans_decades else []
            finalists = [entry.tree for ranking in rankings for entry in ranking[:SCREENED]]
        if has_too_many_groups(sample, self.options):
            finalists = [ranking[0].tree for ranking in rankings]
        trees = [constant(strict.mean), *dict.fromkeys(finalists)]
        return most_probable(CHOICES[self.options.noise], sample, trees)

    def _polished(self, shortlist: list[Node], polisher: Polisher) -> list[Candidate]:
        evidence = polisher.evidence
        candidates = [polisher.settle(constant(evidence.mean))]
        for place, tree in enumerate(shortlist):
            if place >= FIRST and self.sample is not self.problem and polisher.out_of_time():
                break  # what time is left goes to the fit on all rows
            feasible = (c for c in candidates if c.is_feasible)
            exact = [c.size for c in feasible if evidence.is_exact(c.fitted.loss)]
            # Once a law is exact, only what may shrink below it is of interest.
            if place == 0 or polisher.size(tree) <= min(exact, default=math.inf) + 6:
                candidates += _forms_of(tree, polisher, place, shortest(candidates), bool(exact))
            if place + 1 == min(FIRST, len(shortlist)):
                leading = {c.tree: c for c in sorted(candidates, key=lambda c: c.length)}
                candidates += map(polisher.prune, list(leading.values())[:PRUNED])
        pruned = shortest(candidates[: 1 + FIRST + PRUNED])
        candidates = _without_imitations(self._converged(candidates, polisher), polisher)
        if shortest(candidates).length < pruned.length:
            candidates.append(polisher.prune(shortest(candidates)))
        candidates.sort(key=lambda c: c.length)
        too_large = [c for c in candidates if c.size > self.options.max_size]
        candidates += map(polisher.shrink, too_large[:FIRST])
        # What breaks a rule by a term or two may still hold the best that does not.
        candidates += map(polisher.prune, [c for c in candidates if not c.is_feasible][:FIRST])
        fitting = (c for c in candidates if c.is_feasible and c.size <= self.options.max_size)
        return [c for c in fitting if c.length < math.inf]

    def _converged(self, candidates: list[Candidate], polisher: Polisher) -> list[Candidate]:
        """Adds the leaders at their minimum, if plain steps had crawled along a curved valley."""
        leading = sorted(candidates, key=lambda c: c.length)[:SCREENED]
        leading.sort(key=lambda c: self._penalised(c, polisher.evidence).length)
        firsts = {skeleton(c.tree): c for c in reversed(leading[: 3 * FIRST])}
        further = ((polisher.converge(c), c) for c in reversed(firsts.values()))
        return [*candidates, *(new for new, old in further if new.length < old.length - 0.01)]


def _forms_of(
    tree: Node, polisher: Polisher, place: int, leader: Candidate, has_exact: bool
) -> list[Candidate]:
    """A finalist, simplified. That takes many fits, so one that cannot catch up is only tidied."""
    if has_exact and (place == 0 or not polisher.out_of_time()):
        return [polisher.simplify(tree)]
    tidied = polisher.tidy(tree)
    may_gain = tidied.fitted.loss < CLOSE or not tidied.is_feasible
    is_hopeless = tidied.length > leader.length + HOPELESS and not may_gain
    # Small ones cost little, and only snapping rids them of their free offset.
    if place and tree.size > PLAIN and (is_hopeless or polisher.out_of_time()):
        return [tidied]
    # If snapping makes it smaller, the free form has its own place on the front or in the list.
    simplified = polisher.simplify(tree)
    has_exact |= polisher.evidence.is_exact(simplified.fitted.loss)
    is_wanted = tidied.size <= 2 * PLAIN or tidied.length < leader.length + RIVAL_MARGIN
    is_other = not has_exact and is_wanted and simplified.size < tidied.size
    return [simplified, *[tidied] * is_other]


def _without_imitations(candidates: list[Candidate], polisher: Polisher) -> list[Candidate]:
    """Adds the leaders' limiting forms, and drops a leader that is only a longer way to one."""
    leading = {c.tree: c for c in sorted(candidates, key=lambda c: c.length)}
    for place, leader in enumerate(list(leading.values())[: 2 * FIRST]):
        is_hopeless = leader.length > shortest(candidates).length + HOPELESS
        is_late = place > 0 and polisher.out_of_time()
        if is_hopeless or is_late or polisher.evidence.is_exact(leader.fitted.loss):
            break
        limits = list(map(polisher.simplify, polisher.limiting_forms(leader.tree)[:2]))
        slack = leader.fitted.loss + polisher.evidence.noise(leader.fitted) / 2
        if any(
            c.length < leader.length + RIVAL_MARGIN * (c.size < leader.size)
            and c.size <= leader.size
            and c.fitted.loss <= slack
            for c in limits
        ):
            candidates = [candidate for candidate in candidates if candidate.tree != leader.tree]
        candidates = candidates + limits
    return candidates


def _examined(best: Formula, evidence: Evidence, is_late: bool) -> Formula:
    """With its profile intervals and diagnostics, which take too long for every candidate."""
    if best.known_constants and best.groups:  # its tree numbers the groups' columns differently
        return best
    profile = profile_intervals(best.uncertainty, evidence, work=0 if is_late else PROFILE_WORK)
    uncertainty = dataclasses.replace(best.uncertainty, profile=profile)
    uncertainty = with_threshold_errors(uncertainty, evidence)
    return diagnosed(dataclasses.replace(best, uncertainty=uncertainty), evidence)


def _scored(finalists: Sequence[Node], evidence: Evidence) -> list[_Scored]:
    scores = {tree: evidence.rough(tree) for tree in [constant(evidence.mean), *finalists]}
    ranked = (_Scored(length, t.size, loss, t) for t, (length, loss) in scores.items())
    return sorted(entry for entry in ranked if entry.length < math.inf)


def _promising(
    finalists: Sequence[Node], evidence: Evidence, price: Callable[[Node], float]
) -> list[Node]:
    """The likeliest few that differ, and those on the Pareto front, likeliest first."""
    ranked, firsts = _scored(finalists, evidence), dict[Hashable, Node]()
    for entry in itertools.takewhile(lambda _: len(firsts) < LIKELY, ranked):
        is_exact = evidence.is_exact(entry.loss)  # any spelling of it may shrink furthest
        # The closest fit of a form may be an alias or have a pole, and then pay for that.
        key = hypothesis_of(entry.tree), price(entry.tree)
        firsts.setdefault(entry.tree if is_exact else key, entry.tree)
    likely = set(firsts.values())
    return [
        entry.tree
        for entry in ranked
        if entry.tree in likely
        or not any(o.size <= entry.size and o.loss < entry.loss for o in ranked)
    ]
