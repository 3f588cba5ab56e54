"""Term insertion inside a search."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import numpy as np

from gesr_jax.editors.guidance import Guidance
from gesr_jax.editors.insertion import stages
from gesr_jax.evolution.archive import Parents
from gesr_jax.evolution.compilation import StageChain, unfinished
from gesr_jax.evolution.generation import (
    INSERTION,
    Counters,
    Generation,
    Offspring,
    Settings,
    Sizes,
)
from gesr_jax.evolution.hardware import FIRST_ROWS, Placement
from gesr_jax.evolution.island_data import IslandData
from gesr_jax.kernels.contract import Data
from gesr_jax.language.population import stacked

FEW_ROWS, MANY_ROWS = 64, 256  # in a pass: many once the sample has grown against noise
CPU_PARENT_COST, ACCELERATOR_PARENT_COST = 160, 50  # in evaluations of random children


class InsertionGuide:
    author = INSERTION

    def __init__(self, guidance: Guidance, placement: Placement, sizes: Sizes) -> None:
        self._backend, self._devices = placement.backend, placement.devices
        parents = guidance.insertion * sizes.parents
        self._parents, self.periods = math.ceil(parents), guidance.period_range(round(1 / parents))
        is_cpu = self._devices.platform == "cpu"
        self.cost: float = self._parents * (CPU_PARENT_COST if is_cpu else ACCELERATOR_PARENT_COST)
        self._chain = StageChain(self._devices, is_serial=True)

    def look(self, island_data: list[IslandData]) -> None:
        each = [(_subsamples(data), stages.vocabulary(data.operators)) for data in island_data]
        parts = list(map(stacked, self._devices.split(each)))
        self._data, self._vocabulary = self._devices.put(parts)
        self._chain.stages.clear()  # the rows may be more now; `compile_ahead` caches by shape

    def prepare(
        self, generation: Generation, counters: Counters, settings: Settings
    ) -> list[Future[Any]]:
        if not self._chain.stages:
            self._inserted(self._chain.start, *generation.offspring_shapes, counters, settings)
        return unfinished(self._chain.stages.values())

    def __call__(
        self, parents: Parents, offspring: Offspring, counters: Counters, settings: Settings
    ) -> Offspring:
        return self._inserted(self._chain.run, parents, offspring, counters, settings)

    def _inserted(
        self,
        call: Callable[..., Any],
        parents: Parents,
        offspring: Offspring,
        counters: Counters,
        settings: Settings,
    ) -> Offspring:
        """`call` is the chain's `start` or `run`."""
        shared = (settings.grammar, self._vocabulary, (settings.seed, counters.generation))
        trials = call(stages.draw, (self._parents,), parents, offspring.authors, *shared)
        found = call(stages.test, (self._backend,), trials, self._data)
        return call(stages.write, (), trials, found, parents, offspring, *shared)


def _subsamples(island: IslandData) -> Data:
    """[SUBSAMPLES, ...], of the largest group. They have one of two sizes, to compile seldom."""
    columns, target, weights = max(island.tables, key=lambda table: len(table[1]))
    rows = MANY_ROWS if len(target) > FIRST_ROWS else FEW_ROWS
    orders = np.tile(np.arange(len(target)), (stages.SUBSAMPLES, 1))
    slots = np.arange(rows)
    chosen = np.random.default_rng(island.salt).permuted(orders, axis=1)[:, slots % len(target)]
    wide = np.ones((stages.SUBSAMPLES, island.width, rows), np.float32)
    wide[:, : len(columns)] = columns[:, chosen].swapaxes(0, 1)
    return Data._make((wide, target[chosen], weights[chosen] * (slots < len(target))))
