"""Makes sure that Ctrl-C, and a scheduler's SIGTERM, are acted on."""

import _thread
import contextlib
import ctypes
import signal
import sys
import threading
from collections.abc import Callable, Iterator
from typing import Any

REPEAT_SECONDS = 0.1


class _Insistent:
    """Raises KeyboardInterrupt again and again, until one is on its way out."""

    def __init__(self) -> None:
        self.repeat: threading.Timer | None = None
        self.is_over = False

    def __call__(self, *_: Any) -> None:
        if self.is_over:
            return
        if self.repeat:
            self.repeat.cancel()
        is_unwinding = self.repeat and isinstance(sys.exception(), KeyboardInterrupt)
        self.repeat = threading.Timer(REPEAT_SECONDS, _thread.interrupt_main)
        self.repeat.start()
        if not is_unwinding:
            raise KeyboardInterrupt


@contextlib.contextmanager
def insisting() -> Iterator[None]:
    """Ctrl-C ends the block with a KeyboardInterrupt, even if the first one is swallowed.

    Python drops an exception in a callback of the garbage collector, which JAX has, and an
    extension that is being imported turns it into an ImportError.
    """
    if not _in_main_thread() or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    signal.signal(signal.SIGINT, handler := _Insistent())
    try:
        yield
    finally:
        handler.is_over = True
        if handler.repeat:
            handler.repeat.cancel()
            handler.repeat.join()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        if handler.repeat and not isinstance(sys.exception(), KeyboardInterrupt):
            raise KeyboardInterrupt


@contextlib.contextmanager
def calling(action: Callable[..., None], number: signal.Signals) -> Iterator[None]:
    """The signal calls `action`, unless the program has a handler of its own or ignores it."""
    before = signal.getsignal(number)
    usual = signal.default_int_handler if number == signal.SIGINT else signal.SIG_DFL
    if not (_in_main_thread() and (before is usual or isinstance(before, _Insistent))):
        yield
        return
    # Python does not know of a handler that was set in C++, such as XLA's, and would drop it.
    native = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))
    address = ctypes.c_void_p(native(number))
    signal.signal(number, action)
    try:
        yield
    finally:
        signal.signal(number, before)
        ctypes.pythonapi.PyOS_setsig(int(number), address)


def _in_main_thread() -> bool:
    return threading.current_thread() is threading.main_thread()
