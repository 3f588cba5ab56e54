"""A share of the islands, whose generations need nothing from the others."""

from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.evolution import migration
from gesr_jax.evolution.archive import Archive
from gesr_jax.evolution.compilation import unfinished
from gesr_jax.evolution.config import EvolutionConfig
from gesr_jax.evolution.generation import (
    AUTHORS,
    RANDOM,
    Counters,
    Generation,
    Sizes,
    first_counters,
)
from gesr_jax.evolution.guides import Guide, Pace
from gesr_jax.evolution.hardware import Placement
from gesr_jax.evolution.island_data import IslandData, padded_data, settings_for
from gesr_jax.fitters import Fitter, LevenbergMarquardt
from gesr_jax.problem.problem import Problem


class ShardState(NamedTuple):
    """All that an epoch changes. It is never written to, so an epoch can be run again."""

    archive: Archive  # on the devices, like the counters
    counters: Counters
    generations: int
    paces: dict[int, Pace]  # of the guides that have joined, by author


class Epoch(NamedTuple):
    state: ShardState  # at its end
    archive: Archive  # on the host
    evaluations: int
    guided_evaluations: int


class IslandShard:
    """`sizes` are those of its share of a generation, and `seeds` [devices, 2] its own."""

    state: ShardState  # after the last epoch that the search has taken in

    def __init__(
        self,
        placement: Placement,
        fitter: Fitter,
        sizes: Sizes,
        problem: Problem,
        seeds: np.ndarray,
        config: EvolutionConfig,
    ) -> None:
        # The rule suits the default fitter. One group's loss says little of the whole, and a
        # robust loss, or the user's own, falls in many small steps.
        knowledge = problem.knowledge
        is_unusual = problem.group_labels or knowledge.loss.is_robust or knowledge.loss.function
        is_suited = fitter == LevenbergMarquardt() and not is_unusual
        self._stops_hopeless_fits = config.stops_hopeless_fits and is_suited
        self.sizes, self._knowledge, self._seeds, self._config = sizes, knowledge, seeds, config
        self._backend, self._devices, self._fitter = placement.backend, placement.devices, fitter
        self._guides: list[Guide] = []
        self._generation: Generation | None = None
        self._island_data: list[IslandData] = []

    def start(self, memory: np.ndarray, generations: int) -> None:
        """With this memory of repeats. `upload` must follow."""
        first = first_counters()._replace(generation=np.uint32(generations))
        parts = [first._replace(memory=part) for part in self._devices.split(memory)]
        no_archive: Any = None
        self.state = ShardState(no_archive, self._devices.put(parts), generations, {})

    def upload(self, island_data: list[IslandData], archive: Any) -> None:
        if self._island_data and island_data[0].sample is not self._island_data[0].sample:
            self._generation = None  # the fit is compiled for a number of rows
        self._island_data = island_data
        parts = zip(self._devices.split(island_data), self._seeds, strict=True)
        large_size = np.float32(self._config.large_size(island_data[0].sample.rows))
        arrays = [
            (padded_data(islands), settings_for(islands, seed)._replace(large_size=large_size))
            for islands, seed in parts
        ]
        self._data, self._settings = self._devices.put(arrays)
        shares = zip(*map(self._devices.split, archive), strict=True)
        self.state = self.state._replace(archive=self._devices.put([Archive(*s) for s in shares]))
        self.take_guides(self._guides, {})  # their yield so far says nothing of new islands

    def take_guides(self, guides: list[Guide], paces: dict[int, Pace]) -> None:
        """A guide with no pace among `paces` starts at its fastest."""
        for guide in guides:
            guide.look(self._island_data)
        paces = {g.author: paces.get(g.author, Pace()).within(g.periods) for g in guides}
        self._guides, self.state = guides, self.state._replace(paces=paces)

    def prepare(self) -> list[Future[Any]]:
        generation, pending = self._compiled(), []
        for guide in self._guides:
            pending += guide.prepare(generation, self.state.counters, self._settings)
        if self._guides or len(self._devices) > 1:
            pending += unfinished([generation.drop])
        return generation.compiling() + pending

    def queue_epoch(self, state: ShardState, allowance: int, length: int) -> ShardState:
        """Of `length` generations, which the devices run while the host goes on."""
        count = len(self._devices)
        shares = [np.int32((allowance + device) // count) for device in range(count)]
        zeros = {"guided": np.int32(0), "gains": np.zeros(len(AUTHORS), np.float32)}
        counts = self._devices.put([zeros | {"allowance": share} for share in shares])
        state = state._replace(counters=state.counters._replace(**counts))
        for _ in range(length):
            state = self.queue_generation(state)
        return state

    def queue_generation(self, state: ShardState) -> ShardState:
        """Nothing comes back to the host."""
        archive, counters, generations, paces = state
        migrates = len(self._devices) > 1 and (generations + 1) % migration.PERIOD == 0
        stages, due = self._compiled(), [g for g in self._guides if paces[g.author].is_due]
        offspring = stages.breed(archive, counters, self._settings, self._data, due, migrates)
        archive, counters = stages.select(archive, counters, offspring)
        paces = {author: pace.advanced() for author, pace in paces.items()}
        return ShardState(archive, counters, generations + 1, paces)

    def await_epoch(self, state: ShardState, allowance: int) -> Epoch:
        """For what `queue_epoch` returned, given that allowance."""
        counters = state.counters
        results = (state.archive, counters.allowance, counters.guided, counters.gains)
        archive, left, guided, gains = self._devices.get(results)
        spent, gains = allowance - int(left.sum()), gains.reshape(-1, len(AUTHORS)).sum(axis=0)
        islands = len(archive.loss)
        random_yield = gains[RANDOM] * islands / max(spent - int(guided.sum()), 1)
        paces = {
            guide.author: state.paces[guide.author].adapted(
                guide, gains[guide.author], random_yield
            )
            for guide in self._guides
        }
        return Epoch(state._replace(paces=paces), archive, spent, int(guided.sum()))

    def run_epoch(self, state: ShardState, allowance: int, length: int) -> Epoch:
        return self.await_epoch(self.queue_epoch(state, allowance, length), allowance)

    def _compiled(self) -> Generation:
        if self._generation is None:
            arrays = (self.state.archive, self.state.counters, self._settings, self._data)
            setup = (self._backend, self._fitter, self._devices, self.sizes)
            self._generation = Generation(
                *setup, *arrays, self._knowledge, self._stops_hopeless_fits
            )
        return self._generation
