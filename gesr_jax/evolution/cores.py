"""Limits how many shards run at once, so that the sources keep a core."""

import contextlib
import threading
from collections import deque
from collections.abc import Iterator


class CoreSemaphore:
    """Threads get a core in the order of asking. The host takes one without waiting."""

    def __init__(self, cores: int) -> None:
        self._free, self._changed = cores, threading.Condition()
        self._waiting: deque[int] = deque()

    @contextlib.contextmanager
    def acquired(self) -> Iterator[None]:
        with self._changed:
            self._waiting.append(thread := threading.get_ident())
            self._changed.wait_for(lambda: self._free > 0 and self._waiting[0] == thread)
            self._waiting.popleft()
            self._add(-1)
        try:
            yield
        finally:
            self._add(1)

    @contextlib.contextmanager
    def reserved_for_host(self) -> Iterator[None]:
        self._add(-1)  # below 0 until a running thread ends, if all cores were taken
        try:
            yield
        finally:
            self._add(1)

    def _add(self, cores: int) -> None:
        with self._changed:
            self._free += cores
            self._changed.notify_all()
