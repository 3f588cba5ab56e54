"""Chooses among whole systems by simulating them.

The weak form proposes the first systems. Others differ from the best in the equations that look
promising when its simulation is linearised.
"""

import math
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from gesr_jax.dynamics.equation import Equation
from gesr_jax.dynamics.grid import MANY_SAMPLES
from gesr_jax.dynamics.pool import may_be_law
from gesr_jax.dynamics.posterior import Posterior, ScoredSystem, SystemForm, Trees
from gesr_jax.dynamics.proposals import Proposer
from gesr_jax.dynamics.shooting import Shooting
from gesr_jax.dynamics.table import LEAST_NOISE
from gesr_jax.engine.clock import Clock
from gesr_jax.engine.config import DynamicsConfig
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node

STEPS = 8  # of each fit
CLOSE = 0.03  # of the states' sizes: the errors of a pilot that is close
LEAST_GAIN = 0.5  # nats, from which a new leader is worth another round
CLOSER = 4  # a fit that is so much closer is a new pilot
WEAK_LEADERS, WEAK_MARGIN = 3, 12.0  # of each equation; nats behind, where the weak form is sharp
# A simulation has lost track if it leaves more of the states' variance: as noise; as a pattern.
LOST = (0.5, 0.1)
KEPT = 6  # leading systems, of which twice as many are fitted again when the noise changes
MOVED = 0.2  # in the logarithm of the weights, from which it is worth fitting all again


class SystemSelection:
    def __init__(
        self,
        form: SystemForm,
        shooting: Shooting,
        kinds: Sequence[str],
        equations: Sequence[Equation],
        config: DynamicsConfig,
        clock: Clock,
    ) -> None:
        self.posterior, self._kinds = Posterior(form, shooting), kinds
        self._equations, self._config, self._clock = equations, config, clock
        self.reserve = 0.0  # seconds that it leaves to other work
        self._proposer = Proposer(form, equations, config, self.out_of_time)
        # None for one that cannot be reported.
        self._systems: dict[object, ScoredSystem | None] = {}
        self._weighted_by: object = None
        self._stepwise_law: object = None  # the key of a short system that the weak form accepts
        self._taken_in: list[list[Node]] | None = None
        self.is_short, self.is_long = form.grid.is_short, len(form.grid.samples) > MANY_SAMPLES
        self.was_cut_short = False
        # Whether the noise is below what the weak form can see.
        scatter = shooting.scatter
        self._is_clean = bool(scatter.chi_square_at(2 * LEAST_NOISE) > scatter.counts.sum())

    @property
    def independent_share(self) -> float:
        """Of the samples, by the errors of the system that would lead if all were independent.

        The closest fit would not do, since on few samples its spare terms hide any correlation.
        """
        shooting, systems = self.posterior.shooting, filter(None, self._systems.values())
        if not (leader := min(systems, key=lambda system: system.length(1), default=None)):
            return 1
        fitted = len(leader.shot.constants) + shooting.grid.is_start.sum() * len(leader.shot.nodes)
        return shooting.scatter.independent_share(shooting.errors(leader.shot), int(fitted))

    def ranked(self) -> list[ScoredSystem]:
        """The best of each hypothesis, the likeliest first."""
        share, firsts = self.independent_share, dict[object, ScoredSystem]()
        for system in sorted(self._scored(), key=lambda system: system.length(share)):
            firsts.setdefault(system.hypothesis, system)
        return list(firsts.values())

    def best(self) -> ScoredSystem | None:
        """None unless its simulation says more than the weak form can."""
        best = self._leader()
        return best if best and (self.is_short or self.keeps_track(best)) else None

    def over(self, form: SystemForm) -> "SystemSelection":
        """A new selection with the same noise, which has simulated nothing yet."""
        given = (self.posterior.shooting, self._kinds, self._equations, self._config, self._clock)
        new = SystemSelection(form, *given)
        new.reserve = self.reserve
        return new

    def proposed(self) -> list[Trees]:
        """The leading systems, whether by their simulations or by the weak form."""
        leaders = self._weak_leaders()
        weak = swapped(tuple(trees[0] for trees in leaders), leaders) if all(leaders) else []
        return [*(system.trees for system in self.ranked()[: 2 * KEPT]), *weak]

    def keeps_track(self, system: ScoredSystem) -> bool:
        variance = self.posterior.shooting.scatter.chi_square_at(1)
        return system.shot.loss < LOST[bool(system.patterned.any())] * variance

    def out_of_time(self) -> bool:
        return self._clock.seconds_left() < self.reserve

    def update(self, is_last: bool = False) -> None:
        """Takes in what the weak form now proposes, and improves on the best while it can."""
        leaders, equations = self._weak_leaders(), self._equations
        if not all(leaders) or (leaders == self._taken_in and not (is_last and self.is_long)):
            return
        # On a long record the weak form is all but as sharp, and evolution needs the time more.
        may_stop = all(e.is_explained and may_be_law(e.leaders(1)[0]) for e in equations)
        is_early = self.is_long and not is_last
        if is_early and not (may_stop or self._is_clean):
            return
        # The weak form's best may use the reserve, or an older system would be reported for it.
        reserve, self.reserve = self.reserve, self.reserve * (not is_last)
        self.simulate([first := tuple(trees[0] for trees in leaders)])
        self.reserve, self._stepwise_law = reserve, _key(first) if may_stop else None
        best = self._leader()
        near = best if best and self.keeps_track(best) else None
        if self.is_long and near and is_last:
            self.reweight()
            self.simulate(swapped(first, leaders), near)
        elif not (near or self.is_long):
            self.simulate(swapped(first, leaders))
        for _ in range(self._config.shooting_rounds * (self._is_clean or not is_early)):
            if self.is_long and (best := self.best()) and not best.patterned.any():
                break
            # The slow sources need a close pilot. Beside one, plain terms only chase its pattern.
            is_close = self._is_clean and self._has_close_pilot
            if not ((not is_close and self._improves(False)) or self._improves(is_thorough=True)):
                break
        self.was_cut_short = self.out_of_time()
        self._taken_in = None if self.was_cut_short else leaders

    def simulate(
        self,
        systems: Iterable[Trees],
        near: ScoredSystem | None = None,
        pilot: ScoredSystem | None = None,
    ) -> list[ScoredSystem]:
        """Fits those that are new, from the nodes of a `near` system, or else by continuation."""
        form, shooting = self.posterior.form, self.posterior.shooting
        fresh = {_key(trees): trees for trees in systems}
        # One that did not settle may do better from other constants.
        fresh = {
            key: trees
            for key, trees in fresh.items()
            if key not in self._systems or (near and not _has_converged(self._systems[key]))
        }
        nodes = pilot.shot.nodes if pilot else form.grid.guess
        fits = [
            shooting.fit(field, field.constants, near.shot.nodes, STEPS)
            if near
            else shooting.fit_by_continuation(field, nodes, STEPS)
            for field in map(form.field, fresh.values())
        ]
        shots = shooting.run(fits, self.out_of_time)
        for (key, trees), shot in zip(fresh.items(), shots, strict=True):
            new, old = shot and self.posterior.scored(trees, shot), self._systems.get(key)
            if not (new and self._may_report(new)):
                if not self.out_of_time():
                    self._systems.setdefault(key, None)
            elif not old or new.cost_of_errors < old.cost_of_errors:
                self._systems[key] = new
        return [system for key in fresh if (system := self._systems.get(key))]

    def _may_report(self, system: ScoredSystem) -> bool:
        if self._equations[0].options.max_size < max(map(self.posterior.form.size, system.trees)):
            return False
        knowledge = (problem.knowledge for problem in self.posterior.form.problems)
        breaks = (k.violations(tree, True) for k, tree in zip(knowledge, system.trees, strict=True))
        return system.shot.is_continuous and math.isfinite(system.length(1)) and not any(breaks)

    def reweight(self) -> None:
        """Estimates the noise from the leading systems' errors, and fits them again under it."""
        ranked, before = self.ranked(), self.posterior
        key = _key(ranked[0].trees) if ranked else None
        if not ranked or key == self._weighted_by or not self.keeps_track(ranked[0]):
            return
        self._weighted_by, trials = key, []
        # On few samples, which system is best depends on the kind of noise, and the reverse.
        for system in ranked[: KEPT if self.is_short else 1]:
            given = (before.form.field(system.trees), system.shot, self._kinds, LEAST_NOISE)
            if found := before.shooting.likeliest_noise(*given, self.out_of_time):
                rest = system.cost_of_form - system.shot.smoother.log_determinant
                trials.append((found.cost + rest, found.shooting))
        shooting = min(trials, key=lambda trial: trial[0])[1] if trials else before.shooting
        ratios = (shooting.scatter.weights / before.shooting.scatter.weights)[shooting.grid.is_seen]
        if np.log(ratios).std() < MOVED and abs(np.log(ratios).mean()) < 2 * MOVED:
            return
        old, self._systems, self.posterior = self._systems, {}, Posterior(before.form, shooting)
        kept = filter(None, [*ranked[: 2 * KEPT], old.get(self._stepwise_law)])
        self.simulate([system.trees for system in kept], ranked[0])
        if self.out_of_time() or not self._leader():
            self.posterior, self._systems = before, old

    def _weak_leaders(self) -> list[list[Node]]:
        each = (equation.leaders(WEAK_LEADERS) for equation in self._equations)
        margin = WEAK_MARGIN if self.is_long else math.inf
        return [[c.tree for c in some if c.length < some[0].length + margin] for some in each]

    @property
    def _has_close_pilot(self) -> bool:
        closest, scatter = self._closest(), self.posterior.shooting.scatter
        is_patterned = bool(closest and closest.patterned.any())
        return bool(closest and is_patterned and closest.shot.loss < scatter.chi_square_at(CLOSE))

    def _closest(self) -> ScoredSystem | None:
        return min(filter(None, self._systems.values()), key=lambda s: s.shot.loss, default=None)

    def _leader(self) -> ScoredSystem | None:
        share = self.independent_share
        return min(self._scored(), key=lambda system: system.length(share), default=None)

    def _scored(self) -> Iterator[ScoredSystem]:
        """A law that is right from step to step may drift by the errors of the data's integrator.

        A system that fits that drift more closely, and still leaves a pattern, gains nothing.
        """
        law = self._systems.get(self._stepwise_law) if self._is_clean else None
        for system in filter(None, self._systems.values()):
            is_idle = law and system.patterned.any() and system.cost_of_errors < law.cost_of_errors
            yield system._replace(cost_of_errors=law.cost_of_errors) if law and is_idle else system

    def _improves(self, is_thorough: bool) -> bool:
        """One round of proposals. Says whether it found a new leader or pilot."""
        if self.out_of_time():
            return False
        self.reweight()
        best = self._leader()
        near = best if best and self.keeps_track(best) else None
        # While the best leaves a pattern, the closest fit is nearer to the law, however long it is.
        pilot = self._closest() if near and near.patterned.any() else near
        if not (pilot := pilot or self._proposer.loose_pilot(self.posterior, best)):
            return False
        options = self._proposer.options(self.posterior, pilot, self.independent_share, is_thorough)
        together = tuple(trees[0] for trees in options)
        systems = [together, *swapped(near.trees if near else together, options)]
        self.simulate(systems, near and pilot, pilot)
        now, closest = self._leader(), self._closest()
        if now and near and closest and closest.shot.loss < pilot.shot.loss / CLOSER:
            return True
        share = self.independent_share
        return bool(now and not (best and best.length(share) < now.length(share) + LEAST_GAIN))


def swapped(trees: Trees, options: Iterable[Iterable[Node]]) -> list[Trees]:
    """With one tree at a time replaced by each of its options."""
    return [
        (*trees[:index], other, *trees[index + 1 :])
        for index, others in enumerate(options)
        for other in others
    ]


def _key(trees: Trees) -> object:
    """Alike for systems that differ only in their free constants."""
    return tuple(
        tuple((node.token, node.value * (node.token == op.FROZEN)) for node in tree.walk())
        for tree in trees
    )


def _has_converged(system: ScoredSystem | None) -> bool:
    return bool(system and system.shot.has_converged)
