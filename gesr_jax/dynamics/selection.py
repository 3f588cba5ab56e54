"""Chooses among whole systems by simulating them.

The weak form proposes the first systems. After that, each equation in turn is searched with the
simulation of the best system linearised, and what looks promising there is fitted by shooting.
"""

import dataclasses
import math
from collections.abc import Callable, Iterable, Sequence

import numpy as np

from gesr_jax.dynamics.equation import Equation
from gesr_jax.dynamics.pieces import LONG_RUN
from gesr_jax.dynamics.pool import EquationPool, is_too_plain_to_beat
from gesr_jax.dynamics.posterior import Judged, Posterior, SystemForm, Trees
from gesr_jax.dynamics.scatter import Scatter
from gesr_jax.dynamics.shooting import Shooting
from gesr_jax.dynamics.table import LEAST_NOISE
from gesr_jax.dynamics.reporting import Reported, ranked_systems
from gesr_jax.engine.clock import Clock
from gesr_jax.engine.config import DynamicsConfig
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node
from gesr_jax.selection.prior import hypothesis_of

STEPS = 8  # of each fit
LOOSE = 0.3  # the process noise under which a system that has lost track is linearised
LOST = 0.1  # of the states' variance; a simulation that leaves more, and a pattern, has lost track
MARGIN, KEPT = 12.0, 6  # nats behind, within which a formula is simulated; systems kept on reweighing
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
        self._pools = [
            EquationPool(problem, equation.options, self.out_of_time)
            for problem, equation in zip(form.problems, equations, strict=True)
        ]
        for pool, equation in zip(self._pools, equations, strict=True):
            pool.terms = equation.terms
        self._systems: dict[object, Judged | None] = {}
        self._pilot: Judged | None = None  # about which the pools are linearised
        self._weighed_by: Trees | None = None
        self._has_consulted = False

    @property
    def independent_share(self) -> float:
        """Of the samples, by the correlation of the closest fit's errors."""
        shooting, systems = self.posterior.shooting, filter(None, self._systems.values())
        closest = min(systems, key=lambda system: system.cost_of_errors, default=None)
        return shooting.scatter.independent_share(shooting.errors(closest.shot)) if closest else 1

    def ranked(self) -> list[Judged]:
        """The best of each hypothesis, the likeliest first."""
        share, firsts = self.independent_share, dict[object, Judged]()
        for system in sorted(filter(None, self._systems.values()), key=lambda s: s.length(share)):
            firsts.setdefault(tuple(map(hypothesis_of, system.trees)), system)
        return list(firsts.values())

    def best(self) -> Judged | None:
        """None unless its simulation says more than the weak form can."""
        share, systems = self.independent_share, filter(None, self._systems.values())
        best = min(systems, key=lambda system: system.length(share), default=None)
        grid = self.posterior.form.grid
        is_short = len(grid.samples) < LONG_RUN * len(grid.firsts)
        return best if best and (is_short or self.keeps_track(best)) else None

    def reported(self) -> list[Reported]:
        """The candidates with their error bars, if the simulations are to decide."""
        systems, share = self.ranked() if self.best() else [], self.independent_share
        return ranked_systems(systems, share, self.posterior, lambda: self._clock.seconds_left() < 0)

    def over(self, form: SystemForm) -> "SystemSelection":
        """A new selection with the same noise, which has simulated nothing yet."""
        given = (self.posterior.shooting, self._kinds, self._equations, self._config, self._clock)
        new = SystemSelection(form, *given)
        new.reserve = self.reserve
        return new

    def proposed(self) -> list[Trees]:
        """The leading systems, whether by their simulations or by the weak form."""
        leaders = [[c.tree for c in equation.leaders(3)] for equation in self._equations]
        weak = _swapped(tuple(trees[0] for trees in leaders), leaders) if all(leaders) else []
        return [*(system.trees for system in self.ranked()[: 2 * KEPT]), *weak]

    def keeps_track(self, system: Judged) -> bool:
        variance = self.posterior.shooting.scatter.chi_square_at(1)
        return not system.patterned.any() or system.shot.loss < LOST * variance

    def out_of_time(self) -> bool:
        return self._clock.seconds_left() < self.reserve

    def update(self) -> None:
        """Takes in what the weak form now proposes, and improves on the best while it can."""
        leaders = [[c.tree for c in equation.leaders(3)] for equation in self._equations]
        if not all(leaders):
            return
        first = tuple(trees[0] for trees in leaders)
        self.simulate([first])
        if not ((ranked := self.ranked()) and self.keeps_track(ranked[0])):
            self.simulate(_swapped(first, leaders))
        for _ in range(self._config.shooting_rounds):
            if self.out_of_time() or not self._improve():
                break

    def simulate(self, systems: Iterable[Trees], near: Judged | None = None) -> list[Judged]:
        """Fits those that are new, from the nodes of a system that is `near`, or from the samples."""
        form, shooting = self.posterior.form, self.posterior.shooting
        fresh = {_key(trees): trees for trees in systems}
        # One that did not settle may do better from other constants.
        fresh = {
            key: trees
            for key, trees in fresh.items()
            if key not in self._systems or (near and not _has_converged(self._systems[key]))
        }
        fits = [
            shooting.fit(field, field.constants, near.shot.nodes, STEPS)
            if near
            else shooting.from_afar(field, form.grid.guess, STEPS)
            for field in map(form.field, fresh.values())
        ]
        for (key, trees), shot in zip(fresh.items(), shooting.run(fits, self.out_of_time), strict=True):
            new, old = shot and self.posterior.judged(trees, shot), self._systems.get(key)
            if not (new and self._may_report(new)):
                self._systems.setdefault(key, None)
            elif not old or new.cost_of_errors < old.cost_of_errors:
                self._systems[key] = new
        return [system for key in fresh if (system := self._systems[key])]

    def _may_report(self, system: Judged) -> bool:
        knowledge = (problem.knowledge for problem in self.posterior.form.problems)
        breaks = (k.violations(tree, True) for k, tree in zip(knowledge, system.trees, strict=True))
        return math.isfinite(system.length(1)) and not any(breaks)

    def _improve(self) -> bool:
        """One round of proposals. Says whether another is worth its time."""
        self.reweigh()
        best = next(iter(self.ranked()), None)
        is_near = bool(best and self.keeps_track(best))
        pilot = best if is_near else self._loosely_fitted(best)
        if not pilot:
            return False
        options = [self._proposals(index, pilot, is_near) for index in range(len(self._pools))]
        self._pilot, self._has_consulted = pilot, True
        together = tuple(trees[0] for trees in options)
        systems = [together, *_swapped(pilot.trees, options)]
        self.simulate(systems, pilot if is_near else None)
        now = next(iter(self.ranked()), None)
        return bool(now and not (best and _key(best.trees) == _key(now.trees)))

    def _loosely_fitted(self, best: Judged | None) -> Judged | None:
        """With process noise, so that its nodes stay near the samples whatever its equations."""
        form, shooting = self.posterior.form, self.posterior.shooting
        weak = tuple(equation.leaders(1)[0].tree for equation in self._equations)
        systems = list(dict.fromkeys([weak, *([best.trees] if best else [])]))
        fits = [shooting.from_afar(form.field(s), form.grid.guess, STEPS, LOOSE) for s in systems]
        pairs = zip(systems, shooting.run(fits, self.out_of_time), strict=True)
        loose = (self.posterior.judged(trees, shot) for trees, shot in pairs if shot)
        return min(loose, key=lambda system: system.shot.loss, default=None)

    def _proposals(self, index: int, pilot: Judged, is_near: bool) -> list[Node]:
        pool, tree = self._pools[index], pilot.trees[index]
        if self.out_of_time():
            return [tree]
        if pilot is not self._pilot:
            pool.weigh(self.posterior.linearised(pilot, index, self.independent_share))
        weak = [candidate.tree for candidate in self._equations[index].leaders(10)]
        others = [other for other in self._pools if other is not pool]
        pool.consider([tree, *weak], [factor for other in others for factor in other.factors()])
        if not self._has_consulted and is_near and not self.out_of_time():
            pool.consult(self._config.sources, lambda: self._is_settled(pool, pilot))
        leaders = pool.leaders(self._config.simulated)
        return [c.tree for c in leaders if c.length < leaders[0].length + MARGIN] or [tree]

    def _is_settled(self, pool: EquationPool, pilot: Judged) -> bool:
        best = pool.best
        return bool(best and is_too_plain_to_beat(best.tree))

    def reweigh(self) -> None:
        """Estimates the noise from the best system's errors, and fits the leaders again under it."""
        ranked, (form, shooting) = self.ranked(), (self.posterior.form, self.posterior.shooting)
        if not ranked or ranked[0].trees == self._weighed_by or not self.keeps_track(ranked[0]):
            return
        best, self._weighed_by = ranked[0], ranked[0].trees
        found = shooting.likeliest_noise(form.field(best.trees), best.shot, self._kinds, LEAST_NOISE, self.out_of_time)
        seen = form.grid.is_seen
        if not found or np.log(found[0].scatter.weights[seen] / shooting.scatter.weights[seen]).std() < MOVED:
            return
        before, self.posterior = self.posterior, Posterior(form, found[0])
        old, self._systems = self._systems, {}
        self.simulate([system.trees for system in ranked[:KEPT]], best)
        if not self.ranked():  # the time ran out
            self.posterior, self._systems = before, old


def _swapped(trees: Trees, options: Sequence[Sequence[Node]]) -> list[Trees]:
    """With one equation replaced by each of its options."""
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


def _has_converged(system: Judged | None) -> bool:
    return bool(system and system.shot.has_converged)
