"""The time that a search has left, which Ctrl-C cuts short."""

import contextlib
import signal
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from time import perf_counter
from typing import Any

import jax

from gesr_jax import interrupts

GRACE_SECONDS = 1.5  # for polishing, after Ctrl-C


class Clock:
    def __init__(self, limit: float) -> None:
        self.compile_seconds = 0.0
        self.interrupted = False
        self._start, self._limit = perf_counter(), limit

    def elapsed(self) -> float:
        return perf_counter() - self._start - self.compile_seconds

    def seconds_left(self) -> float:
        return self._limit - self.elapsed()

    def interrupt(self, *_: Any) -> None:
        """The first call leaves a moment for polishing; a second takes that away too."""
        self._limit = min(self._limit, self.elapsed() + (0 if self.interrupted else GRACE_SECONDS))
        self.interrupted = True

    def wait_for_compilation(self, begin: Callable[[], list[Future[Any]]]) -> None:
        """Stops the clock until what `begin` starts is compiled, or until Ctrl-C."""
        with self.stopped():
            steps = begin()
            while steps and not self.interrupted:
                steps = list(wait(steps, timeout=0.05).not_done)

    def wait_for_devices(self) -> None:
        """An accelerator takes seconds to start, once in a process."""
        with self.stopped():
            jax.local_devices()

    @contextlib.contextmanager
    def stopped(self) -> Iterator[None]:
        """For what a process does only once, which counts as compilation."""
        start = perf_counter()
        yield
        self.compile_seconds += perf_counter() - start

    @contextlib.contextmanager
    def catching_interrupts(self) -> Iterator[None]:
        """Turns Ctrl-C into `interrupt`, since an exception could land halfway through a step.

        SIGTERM too, where `jax.distributed` has taken it over and it would end nothing.
        """
        with contextlib.ExitStack() as handlers:
            handlers.enter_context(interrupts.calling(self.interrupt, signal.SIGINT))
            if jax.distributed.is_initialized():
                handlers.enter_context(interrupts.calling(self.interrupt, signal.SIGTERM))
            yield
