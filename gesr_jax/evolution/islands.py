"""Islands that evolve side by side, each on its own view of the table, and restart when stale."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np

from gesr_jax.evolution.archive import empty_archive
from gesr_jax.evolution.generation import Generation, Sizes, first_tally
from gesr_jax.evolution.guides import Guide, Invitation
from gesr_jax.evolution.leaders import Leader, Leaders
from gesr_jax.evolution.plans import Plan, plans, residual_plan
from gesr_jax.evolution.sights import Sight, make_sight, padded_data, settings_for
from gesr_jax.fitters import Fitter, LevenbergMarquardt, NoFit
from gesr_jax.kernels import backends
from gesr_jax.kernels.contract import Backend
from gesr_jax.language.tree import Node
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem

FIRST_ROWS, MOST_ROWS = 128, 2048
GROWTH_EVALUATIONS = 250_000  # spent on a sample before noise makes it grow fourfold
LARGE, SMALL = (8, 32, 32), (4, 16, 8)  # generations: islands, parents each, children a parent
SMALL_BUDGET = 100_000  # evaluations; this few go further in small generations
PATIENCE, SMALL_PATIENCE = 32, 48  # generations without progress before a restart
NODE_PRICE = 0.1  # the fall in log loss that pays for one more node
PROGRESS = 0.2  # the fall in log loss, beyond that price, that counts as progress


@dataclasses.dataclass
class _Island:
    plan: Plan
    sight: Sight
    record: float = math.inf
    record_generation: int = 0


def fits_slowly(backend: Backend, fitter: Fitter) -> bool:
    is_interpreted = backend.NAME == "jax" and backends.device_of(backend).platform == "cpu"
    return is_interpreted or not isinstance(fitter, LevenbergMarquardt | NoFit)


class Evolution:
    """The state of a search. Every decision depends on the seed and the data, never on a clock."""

    def __init__(
        self,
        problem: Problem,
        options: Options,
        backend: Backend,
        fitter: Fitter,
        invitation: Invitation | None = None,
    ) -> None:
        self.evaluations = self.guided_evaluations = self.generations = 0
        self._invitation = invitation
        self._guide: Guide | None = None
        self.leaders = Leaders()
        self._problem, self._options = problem, options
        self._backend, self._fitter, self._device = backend, fitter, backends.device_of(backend)
        self._rng = np.random.default_rng(options.seed)
        self._seed = self._rng.integers(2**32, size=2, dtype=np.uint32)
        self._is_small = fits_slowly(backend, fitter) or options.max_evaluations <= SMALL_BUDGET
        slots = 40 if options.max_size <= 40 else 64
        self._sizes = Sizes(*(SMALL if self._is_small else LARGE), slots)
        self._sample, self._next_growth = problem.sample(FIRST_ROWS, self._rng), GROWTH_EVALUATIONS
        self._plans: Iterator[Plan] = plans(problem.sample(MOST_ROWS, self._rng), options)
        self._islands = [self._found(next(self._plans)) for _ in range(self._sizes.islands)]
        self._archive = self._put(empty_archive(self._sizes.islands, slots))
        self._tally = self._put(first_tally())
        self._generation: Generation | None = None
        self._upload()

    def prepare(self) -> list[Future[Any]]:
        generation = self._compiled()
        if self._invitation and self.evaluations >= self._invitation.evaluations:
            self._guide, self._invitation = self._invitation.build(self._sizes), None
            self._guide.look([island.sight for island in self._islands])
        guiding = (
            self._guide.prepare(generation, self._tally, self._settings) if self._guide else []
        )
        return generation.compiling() + guiding

    def advance(self) -> list[Leader]:
        count = 1 if self._is_small or self._sample.rows > FIRST_ROWS else 3
        allowance = int(min(self._options.max_evaluations - self.evaluations, 2**30))
        counts = self._put({"allowance": np.int32(allowance), "guided": np.int32(0)})
        self._tally = self._tally._replace(**counts)
        for _ in range(count):
            brood = self._compiled().breed(
                self._archive, self._tally, self._settings, self._data, self._guide
            )
            self._archive, self._tally = self._compiled().select(self._archive, self._tally, brood)
        self.evaluations += allowance - int(self._tally.allowance)
        self.guided_evaluations += int(self._tally.guided)
        self.generations += count

        views = [island.plan.view for island in self._islands]
        news = self.leaders.record(self._archive, views, self._sample.rows)
        self._restart({index: next(self._plans) for index in self._stale_islands()})
        if self.evaluations >= self._next_growth:
            self._grow_sample()
        return news

    def search_residual(self, base: Node) -> None:
        """Gives two islands to what `base` leaves over, which float32 cannot see beside it."""
        plan = residual_plan(self._sample, self._options, base)
        self._restart({0: plan, 1: plan})

    def shorten(self, leader: Leader) -> None:
        """Sets every island to look for a smaller spelling of an exact leader."""
        self._next_growth, self._invitation = 2**62, None
        plan = Plan(leader.view, self._options.operators, leader.size)
        self._plans = itertools.repeat(plan)
        self._islands = [self._found(plan) for _ in self._islands]
        cells = empty_archive(self._sizes.islands, self._sizes.slots)
        for part, value in zip(cells, (*leader[3:], leader.loss), strict=True):
            part[:, leader.size - 1, 0] = value
        self._archive = self._put(cells)
        self._upload()

    def _compiled(self) -> Generation:
        if self._generation is None:
            state = (self._archive, self._tally, self._settings, self._data)
            self._generation = Generation(
                self._backend, self._fitter, self._device, self._sizes, *state
            )
        return self._generation

    def _stale_islands(self) -> Iterator[int]:
        patience = SMALL_PATIENCE if self._is_small else PATIENCE
        prices = NODE_PRICE * np.arange(self._sizes.slots)
        scores = np.min(np.log(np.asarray(self._archive.loss).min(axis=-1)) + prices, axis=-1)
        for index, (island, score) in enumerate(zip(self._islands, scores, strict=True)):
            if score < island.record - PROGRESS:
                island.record, island.record_generation = score, self.generations
            elif self.generations - island.record_generation >= patience:
                yield index

    def _restart(self, new_plans: dict[int, Plan]) -> None:
        if not new_plans:
            return
        loss = np.array(self._archive.loss)
        for index, plan in new_plans.items():
            self._islands[index], loss[index] = self._found(plan), np.inf
        self._archive = self._archive._replace(loss=self._put(loss))
        self._upload()

    def _grow_sample(self) -> None:
        """More rows cost speed, and are worth it only against noise."""
        self._next_growth = self.evaluations + GROWTH_EVALUATIONS
        rows = self._sample.rows
        if (
            self._is_small
            or rows >= min(self._problem.rows, MOST_ROWS)
            or not self.leaders.noise_rules(rows)
        ):
            return
        self._sample = self._problem.sample(4 * rows, self._rng)
        self._islands = [self._found(island.plan) for island in self._islands]
        # The old programs stay on as parents, but any fit on the new rows beats them.
        self._archive = self._archive._replace(loss=self._put(np.asarray(self._archive.loss) + 1))
        self._generation = None
        self._upload()

    def _found(self, plan: Plan) -> _Island:
        return _Island(plan, make_sight(plan, self._sample, self._rng), math.inf, self.generations)

    def _upload(self) -> None:
        sights = [island.sight for island in self._islands]
        if self._guide:
            self._guide.look(sights)
        self._data = self._put(padded_data(sights))
        self._settings = self._put(settings_for(sights, self._options.scaling, self._seed))

    def _put(self, arrays: Any) -> Any:
        return jax.device_put(arrays, self._device)
