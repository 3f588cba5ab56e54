"""The time that a search has left, which Ctrl-C cuts short."""

import contextlib
import signal
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from time import perf_counter
from typing import Any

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
        start = perf_counter()
        steps = begin()
        while steps and not self.interrupted:
            steps = list(wait(steps, timeout=0.05).not_done)
        self.compile_seconds += perf_counter() - start

    @contextlib.contextmanager
    def catching_interrupts(self) -> Iterator[None]:
        """Turns Ctrl-C into `interrupt`, since an exception could land halfway through a step."""
        in_main_thread = threading.current_thread() is threading.main_thread()
        if not in_main_thread or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
            yield
            return
        signal.signal(signal.SIGINT, self.interrupt)
        try:
            yield
        finally:
            signal.signal(signal.SIGINT, signal.default_int_handler)
