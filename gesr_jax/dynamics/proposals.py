"""Searches each equation under the linearised simulation of a pilot system."""

from collections.abc import Callable, Sequence

import numpy as np

from gesr_jax.dynamics.equation import Equation
from gesr_jax.dynamics.pool import EquationPool, is_too_plain_to_beat
from gesr_jax.dynamics.posterior import Posterior, ScoredSystem, SystemForm, Trees
from gesr_jax.engine.config import DynamicsConfig
from gesr_jax.language.tree import Node, frozen, values
from gesr_jax.selection.refit import linear_fit
from gesr_jax.sources.sums import linear_combination
from gesr_jax.sources.term_library import TermLibrary, products

MARGIN = 12.0  # nats behind the best, within which a formula is worth simulating
SHORT_BREADTH = 3  # times as many on short series, which rule out few and cost little to simulate
FROM_WEAK_FORM = 10  # candidates of each equation
LOOSE, LOOSE_STEPS = 0.3, 8  # the process noise of a pilot while no system follows the samples
MOST_PRODUCTS = 21  # in a pilot that is a full quadratic; beyond them it is linear


class Proposer:
    def __init__(
        self,
        form: SystemForm,
        equations: Sequence[Equation],
        config: DynamicsConfig,
        out_of_time: Callable[[], bool],
    ) -> None:
        self._equations, self._config, self._out_of_time = equations, config, out_of_time
        self._breadth = SHORT_BREADTH if form.grid.is_short else 1
        self._pools = [
            EquationPool(problem, equation.options, out_of_time)
            for problem, equation in zip(form.problems, equations, strict=True)
        ]
        for pool, equation in zip(self._pools, equations, strict=True):
            pool.terms, pool.prunes, pool.sums = equation.terms, False, self._breadth * pool.sums
        self._sources = [
            source.widened() if isinstance(source, TermLibrary) else source
            for source in config.sources
        ]
        self._pilot: ScoredSystem | None = None  # about which the pools are linearised
        self._consulted_at = [np.inf] * len(equations)  # the pilot's loss, when sources last ran
        self._weak: list[list[Node]] = [[] for _ in equations]  # what each pool has been shown
        self._loose: dict[Trees, ScoredSystem | None] = {}

    def options(
        self, posterior: Posterior, pilot: ScoredSystem, share: float, is_thorough: bool
    ) -> list[list[Node]]:
        """For each equation, the formulas that are worth simulating, the likeliest first."""
        is_new, self._pilot, options = pilot is not self._pilot, pilot, list[list[Node]]()
        for index, (pool, tree) in enumerate(zip(self._pools, pilot.trees, strict=True)):
            if self._out_of_time():
                self._pilot = None
                return [*options, *([tree] for tree in pilot.trees[index:])]
            weak = [c.tree for c in self._equations[index].leaders(FROM_WEAK_FORM)]
            if is_new:
                pool.weigh(posterior.linearised(pilot, index, share, is_for_many=True))
            if is_new or weak != self._weak[index]:
                self._weak[index] = weak
                others = (other for other in self._pools if other is not pool)
                pool.consider([tree, *weak], [f for other in others for f in other.factors()])
            if is_thorough:
                self._search_further(index, pilot)
            leaders = pool.leaders(self._breadth * self._config.simulated)
            margin = MARGIN * self._breadth
            near = [c.tree for c in leaders if c.length < leaders[0].length + margin]
            options.append(near or [tree])
        return options

    def loose_pilot(self, posterior: Posterior, best: ScoredSystem | None) -> ScoredSystem | None:
        """With process noise, which keeps its nodes near the samples whatever its equations."""
        form, shooting = posterior.form, posterior.shooting
        weak = tuple(equation.leaders(1)[0].tree for equation in self._equations)
        systems = [weak, *_quadratic(form), *([best.trees] if best else [])]
        fresh = [trees for trees in dict.fromkeys(systems) if trees not in self._loose]
        fits = [
            shooting.fit_by_continuation(form.field(s), form.grid.guess, LOOSE_STEPS, LOOSE)
            for s in fresh
        ]
        for trees, shot in zip(fresh, shooting.run(fits, self._out_of_time), strict=True):
            self._loose[trees] = shot and posterior.scored(trees, shot)
        pilots = filter(None, map(self._loose.get, systems))
        return min(pilots, key=lambda pilot: pilot.shot.loss + pilot.shot.gap, default=None)

    def _search_further(self, index: int, pilot: ScoredSystem) -> None:
        pool, equation = self._pools[index], self._equations[index]
        is_plain = bool(pool.best and is_too_plain_to_beat(pool.best.tree))
        is_settled = is_plain and (equation.is_explained or not pilot.patterned.any())
        if not is_settled and pilot.shot.loss < self._consulted_at[index] / 4:
            self._consulted_at[index] = pilot.shot.loss
            pool.consult(self._sources, None)
        pool.prune_best()


def _quadratic(form: SystemForm) -> list[Trees]:
    """A system with every term up to degree 2, fitted to the slopes between the nodes.

    It follows a motion that is too fast for the weak form's smoothing. Few samples get none.
    """
    grid = form.grid
    columns = np.vstack([grid.guess, grid.controls[0]])
    terms = [frozen(1), *products(list(range(len(columns))), 2, MOST_PRODUCTS)]
    if len(grid.samples) < 3 * len(terms):
        return []
    ends = np.flatnonzero(~grid.is_start)
    middles = (columns[:, ends] + columns[:, ends - 1]) / 2
    slopes = np.diff(grid.guess)[form.first :, ends - 1] / grid.spans[ends][None]
    table = np.array([values(term, middles) for term in terms])
    return [tuple(linear_combination(linear_fit(table, slope), terms) for slope in slopes)]
