"""Runs the shards' epochs side by side, and ahead of the host.

An epoch depends only on the state before it. So the threads may run the next ones while the host is
busy, and those are discarded if it then changes an island. No result depends on how far they got.
"""

import contextvars
import dataclasses
import functools
import math
import os
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from typing import NamedTuple, cast

from gesr_jax.evolution import compilation
from gesr_jax.evolution.cores import CoreSemaphore
from gesr_jax.evolution.generation import Sizes
from gesr_jax.evolution.hardware import LARGE, Placement
from gesr_jax.evolution.shard import Epoch, IslandShard
from gesr_jax.kernels.contract import Backend
from gesr_jax.kernels.native import Kernel

ISLANDS_A_SHARD = 4  # fewer would cost a tenth more for each child
MOST_AHEAD = 4  # epochs, which even out the sources' long steps and short ones


class Sharding(NamedTuple):
    shards: int  # the same on any number of cores, since the results depend on it
    workers: int  # threads; with 0, the host itself queues each epoch, and none runs ahead
    cores: int  # for those threads and the host
    placement: Placement  # of each shard


def sharding_for(placement: Placement, sizes: Sizes) -> Sharding:
    """Only the fit can use several cores, so a large generation on a CPU is split."""
    backend, devices = placement.backend, placement.devices
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    cores = cores or 1
    if devices.platform != "cpu" or len(devices) > 1 or sizes.children < LARGE:
        # Queuing an epoch blocks on an accelerator, so a thread does it. But several devices, which
        # may be on several hosts, must all be given the same epochs.
        is_lone_accelerator = devices.platform != "cpu" and len(devices) == 1
        return Sharding(1, int(is_lone_accelerator and cores > 1), cores, placement)
    shards = sizes.islands // math.gcd(sizes.islands, ISLANDS_A_SHARD)
    workers = min(shards, cores)
    fills_cores = shards % cores == 0  # so the kernel's further threads only displace the host
    if isinstance(backend, Kernel) and (backend.threads < cores or fills_cores):
        threads = min(backend.threads, cores)
        workers = min(workers, threads)
        backend = cast(Backend, dataclasses.replace(backend, threads=threads // workers))
    return Sharding(
        shards, workers if workers > 1 else 0, cores, placement._replace(backend=backend)
    )


class EpochRunner:
    def __init__(self, shards: list[IslandShard], workers: int, cores: int) -> None:
        self._shards, self._cores = shards, CoreSemaphore(cores)
        # A shard keeps to one thread, which runs its epochs in order.
        self._workers = [ThreadPoolExecutor(1, "gesr-shard") for _ in range(workers)]
        self._started: deque[list[Future[Epoch]]] = deque()  # by epoch, then by shard
        self._abandoned: list[Future[Epoch]] = []  # which were under way, and cannot be cancelled
        self._length = 0  # of those that are started

    def run(self, allowance: int, length: int, meanwhile: Callable[[], None]) -> list[Epoch]:
        """The next epoch of each shard, within one allowance for them all."""
        if not self._workers or compilation.is_timing_phases():
            self.discard()
            states = [shard.queue_epoch(shard.state, allowance, length) for shard in self._shards]
            meanwhile()
            queued = zip(self._shards, states, strict=True)
            epochs = [shard.await_epoch(state, allowance) for shard, state in queued]
        else:
            self._start_epochs(allowance, length)
            with self._cores.reserved_for_host():
                meanwhile()
            epochs = [future.result() for future in self._started[0]]
            self._started.popleft()
        for index, shard in enumerate(self._shards):
            # The first shards are served first. Equal shares would cut short an epoch that spends
            # the allowance exactly, as the last of a replay does.
            if epochs[index].evaluations > allowance:
                self.discard()
                epochs[index] = shard.run_epoch(shard.state, allowance, length)
            allowance -= epochs[index].evaluations
        for shard, epoch in zip(self._shards, epochs, strict=True):
            shard.state = epoch.state
        return epochs

    def abandon(self) -> None:
        """Gives up the epochs that were started ahead."""
        while self._started:
            self._abandoned += [future for future in self._started.pop() if not future.cancel()]

    def discard(self) -> None:
        """Abandons them, and waits until the shards may be changed."""
        self.abandon()
        wait(self._abandoned)
        self._abandoned.clear()

    def _start_epochs(self, allowance: int, length: int) -> None:
        if length != self._length:
            self.discard()
            self._length = length
        # An epoch runs ahead only if no allowance can have cut it short.
        affordable = allowance // (length * sum(shard.sizes.children for shard in self._shards))
        while len(self._started) < max(min(1 + MOST_AHEAD, affordable), 1):
            futures: list[Future[Epoch]] = []
            for index, shard in enumerate(self._shards):
                before = self._started[-1][index] if self._started else None
                task = functools.partial(self._run_after, before, shard, allowance, length)
                worker = self._workers[index % len(self._workers)]
                futures.append(worker.submit(contextvars.copy_context().run, task))
            self._started.append(futures)

    def _run_after(
        self, before: Future[Epoch] | None, shard: IslandShard, allowance: int, length: int
    ) -> Epoch:
        state = before.result().state if before else shard.state
        with self._cores.acquired():
            return shard.run_epoch(state, allowance, length)
