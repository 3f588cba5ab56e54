"""Batches, made ahead of their use. A step's batch depends only on the recipe and its number.

Each slot of the batch holds one group, and reads one shard for `shard_steps` steps. So a host makes
only the shards of its own slots, and a run can resume anywhere, on any number of devices.
"""

import functools
import math
import multiprocessing
import os
import random
import signal
import threading
import warnings
from collections import Counter
from collections.abc import Callable, Iterator
from concurrent.futures import BrokenExecutor, Executor, ProcessPoolExecutor, ThreadPoolExecutor
from typing import NamedTuple

import jax
import numpy as np
from etils import epath

from gesr_jax.editors import tables
from gesr_jax.language.population import stacked
from gesr_jax.training.examples import Crossover
from gesr_jax.training.losses import BatchPart
from gesr_jax.training.recipe import EDITORS, GROUP, Recipe
from gesr_jax.training.shards import HELD_OUT, Folders, Shard, load_shard, teacher_folder
from gesr_jax.training.sources import masking
from gesr_jax.training.step import Batch, Share
from gesr_jax.training.tasks import Tasks

Block = dict[str, list[Shard]]  # by editor, a shard for each slot
Pending = Callable[[], BatchPart]  # waits for a shard


class Layout(NamedTuple):
    """Where this process stands among all the devices."""

    local_devices: int
    process: int = 0
    processes: int = 1

    def slots(self, count: int) -> np.ndarray:
        """[local devices, groups each]: slots of the batch, and -1 where they do not go round."""
        devices = self.local_devices * self.processes
        slots = np.arange(math.ceil(count / devices) * devices, dtype=np.int32)
        slots[count:] = -1
        return slots.reshape(self.processes, self.local_devices, -1)[self.process]


def blocks(recipe: Recipe, stage: int) -> list[Block]:
    """A stage's shards. Each next one comes from the source that is furthest behind its share."""
    made: Counter[tuple[str, str]] = Counter()
    for earlier in recipe.stages[: stage + 1]:
        needed, uses = math.ceil(earlier.steps / recipe.data.shard_steps), 1 + earlier.echoes
        fresh: list[Block] = [{} for _ in range(math.ceil(needed / (earlier.epochs * uses)))]
        for editor in EDITORS:
            shares = getattr(earlier, editor)
            taken = dict.fromkeys(shares, 0)  # in this stage
            for block in fresh if shares else ():
                for _ in range(getattr(recipe.batch, editor) // GROUP):
                    source = min(shares, key=lambda name: (taken[name] + 0.5) / shares[name])
                    taken[source] += 1
                    shard = Shard(editor, source, made[editor, source], recipe.data.shard_steps)
                    block.setdefault(editor, []).append(shard)
                    made[editor, source] += 1
    return [fresh[index // uses % len(fresh)] for index in range(needed)]


def prepared(recipe: Recipe, shard: Shard, folders: Folders) -> BatchPart:
    table, examples = load_shard(recipe, shard, folders)
    return BatchPart(tables.table_features(table), tables.hint_data(table), examples)


def dummy_parts(recipe: Recipe) -> dict[str, BatchPart]:
    """One group for each editor, to give the shapes of their arrays."""
    tasks = Tasks(random.Random(0), recipe.data, recipe.model)
    table, mutation = stacked([next(masking.tokens(tasks))])
    fields = (mutation.tokens, mutation.constants, mutation.place)
    crossover = Crossover(*(np.stack([field, field], axis=2) for field in fields))
    part = BatchPart(tables.table_features(table), tables.hint_data(table), mutation)
    return {"mutation": part, "crossover": part._replace(examples=crossover)}


def share_of(part: BatchPart, slots: np.ndarray) -> Share:
    """The groups of `part` at `slots`, laid out by device."""
    return Share(jax.tree.map(lambda array: array[np.maximum(slots, 0)], part), slots)


class Feed:
    def __init__(self, recipe: Recipe, run: epath.Path, cache: str | None, layout: Layout) -> None:
        self.recipe, self.layout, self._run, self._cache = recipe, layout, run, cache
        self._makers: Executor = ThreadPoolExecutor(1, thread_name_prefix="gesr-feed")
        if recipe.run.workers:
            context = multiprocessing.get_context("spawn")
            self._makers = ProcessPoolExecutor(recipe.run.workers, context, _start_worker)
        self._kept_or_made = functools.lru_cache(recipe.run.kept_shards)(self._make)

    def close(self) -> None:
        self._makers.shutdown(cancel_futures=True)
        self._kept_or_made.cache_clear()

    def batches(self, stage: int, first: int) -> Iterator[Batch]:
        """From the stage's own step `first`. Work on them starts at once."""
        length, plan = self.recipe.data.shard_steps, blocks(self.recipe, stage)

        def stream(ordered: dict[Shard, Pending]) -> Iterator[Batch]:
            start = first
            while start < len(plan) * length:
                ready, block, end = ordered, plan[start // length], start // length + 1
                while end < len(plan) and plan[end] is block:
                    end += 1
                if end < len(plan):
                    ordered = self._order(plan[end], stage)
                for step in range(start, end * length):
                    yield {name: self._share(block[name], ready, step % length) for name in block}
                start = end * length

        return stream(self._order(plan[first // length], stage))

    def held_out(self, stage: int) -> dict[Shard, Pending]:
        groups, settings = self.recipe.batch.validation // GROUP, self.recipe.stages[stage]
        sources = [(editor, source) for editor in EDITORS for source in getattr(settings, editor)]
        shards = [Shard(editor, source, HELD_OUT, groups) for editor, source in sources]
        return {shard: self._make(shard, stage) for shard in shards}

    def _order(self, block: Block, stage: int) -> dict[Shard, Pending]:
        wanted = dict.fromkeys(shard for shards in block.values() for shard in self._mine(shards))
        return {shard: self._kept_or_made(shard, stage) for shard in wanted}

    def _mine(self, shards: list[Shard]) -> list[Shard]:
        return [shards[max(slot, 0)] for slot in self.layout.slots(len(shards)).flat]

    def _make(self, shard: Shard, stage: int) -> Pending:
        folders = Folders(str(teacher_folder(self._run, stage)), self._cache)
        make = functools.partial(prepared, self.recipe.for_examples(stage), shard, folders)
        try:
            wait: Pending = self._makers.submit(make).result
        except BrokenExecutor:
            wait = make

        @functools.cache
        def result() -> BatchPart:
            # A scheduler signals the workers too, and all hosts must still reach a step to stop at.
            try:
                return wait()
            except BrokenExecutor:
                warnings.warn("A worker has ended; training makes its own examples.", stacklevel=1)
                return make()

        return result

    def _share(self, shards: list[Shard], ready: dict[Shard, Pending], step: int) -> Share:
        slots = self.layout.slots(len(shards))
        parts = [ready[shard]() for shard in self._mine(shards)]

        def gathered(*arrays: np.ndarray) -> np.ndarray:
            groups = np.stack([array[step] for array in arrays])
            return groups.reshape(slots.shape + groups.shape[1:])

        return Share(jax.tree.map(gathered, *parts), slots)


def _start_worker() -> None:
    jax.config.update("jax_platforms", "cpu")
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which saves
    threading.Thread(target=_end_with_parent, daemon=True).start()


def _end_with_parent() -> None:
    """A parent that is killed outright cannot end its workers."""
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
