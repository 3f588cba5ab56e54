"""A share of the islands, whose generations need nothing from the others."""

from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.evolution import migration
from gesr_jax.evolution.archive import Archive
from gesr_jax.evolution.compilation import unfinished
from gesr_jax.evolution.config import EvolutionConfig
from gesr_jax.evolution.generation import Counters, Generation, Sizes, first_counters
from gesr_jax.evolution.guides import Guide
from gesr_jax.evolution.hardware import Placement
from gesr_jax.evolution.island_data import IslandData, padded_data, settings_for
from gesr_jax.fitters import Fitter, LevenbergMarquardt
from gesr_jax.problem.knowledge.rules import Knowledge


class ShardState(NamedTuple):
    """All that an epoch changes. It is never written to, so an epoch can be run again."""

    archive: Archive  # on the devices, like the counters
    counters: Counters
    generations: int
    guide_turn: int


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
        knowledge: Knowledge,
        seeds: np.ndarray,
        config: EvolutionConfig,
    ) -> None:
        # The rule suits the default fitter, and a user's own loss may fall in many small steps.
        is_usual = fitter == LevenbergMarquardt() and knowledge.loss.function is None
        self._stops_hopeless_fits = config.stops_hopeless_fits and is_usual
        self.sizes, self._knowledge, self._seeds = sizes, knowledge, seeds
        self._backend, self._devices, self._fitter = placement.backend, placement.devices, fitter
        self._guide: Guide | None = None
        self._generation: Generation | None = None
        self._island_data: list[IslandData] = []

    def start(self, memory: np.ndarray, generations: int) -> None:
        """With this memory of repeats. `upload` must follow."""
        first = first_counters()._replace(generation=np.uint32(generations))
        parts = [first._replace(memory=part) for part in self._devices.split(memory)]
        no_archive: Any = None
        self.state = ShardState(no_archive, self._devices.put(parts), generations, 0)

    def upload(self, island_data: list[IslandData], archive: Any) -> None:
        if self._island_data and island_data[0].sample is not self._island_data[0].sample:
            self._generation = None  # the fit is compiled for a number of rows
        self._island_data = island_data
        parts = zip(self._devices.split(island_data), self._seeds, strict=True)
        arrays = [(padded_data(islands), settings_for(islands, seed)) for islands, seed in parts]
        self._data, self._settings = self._devices.put(arrays)
        shares = zip(*map(self._devices.split, archive), strict=True)
        self.state = self.state._replace(archive=self._devices.put([Archive(*s) for s in shares]))
        if guide := self._guide:
            guide.turn = self.state.guide_turn
            guide.look(island_data)
            self.state = self.state._replace(guide_turn=guide.turn)

    def take_guide(self, guide: Guide, turn: int) -> None:
        guide.look(self._island_data)
        self._guide, self.state = guide, self.state._replace(guide_turn=turn)

    def prepare(self) -> list[Future[Any]]:
        generation, guide = self._compiled(), self._guide
        pending = guide.prepare(generation, self.state.counters, self._settings) if guide else []
        if guide or len(self._devices) > 1:
            pending += unfinished([generation.drop])
        return generation.compiling() + pending

    def queue_epoch(self, state: ShardState, allowance: int, length: int) -> ShardState:
        """Of `length` generations, which the devices run while the host goes on."""
        count = len(self._devices)
        shares = [np.int32((allowance + device) // count) for device in range(count)]
        counts = self._devices.put([{"allowance": s, "guided": np.int32(0)} for s in shares])
        state = state._replace(counters=state.counters._replace(**counts))
        for _ in range(length):
            state = self.queue_generation(state)
        return state

    def queue_generation(self, state: ShardState) -> ShardState:
        """Nothing comes back to the host."""
        archive, counters, generations, turn = state
        migrates = len(self._devices) > 1 and (generations + 1) % migration.PERIOD == 0
        stages, guide = self._compiled(), self._guide
        if guide:
            guide.turn = turn
        offspring = stages.breed(archive, counters, self._settings, self._data, guide, migrates)
        archive, counters = stages.select(archive, counters, offspring)
        return ShardState(archive, counters, generations + 1, guide.turn if guide else turn)

    def await_epoch(self, state: ShardState, allowance: int) -> Epoch:
        """For what `queue_epoch` returned, given that allowance."""
        results = (state.archive, state.counters.allowance, state.counters.guided)
        archive, left, guided = self._devices.get(results)
        return Epoch(state, archive, allowance - int(left.sum()), int(guided.sum()))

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
