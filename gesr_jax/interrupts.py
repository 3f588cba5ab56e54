"""Makes sure that Ctrl-C, and a scheduler's SIGTERM, are acted on."""

import _thread
import contextlib
import ctypes
import gc
import signal
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from types import FrameType

REPEAT_SECONDS = 0.1


class _Insistent:
    """Raises KeyboardInterrupt again and again, until one is on its way out."""

    def __init__(self) -> None:
        self.repeat: threading.Timer | None = None
        self.is_over = False

    def __call__(self, _: int, frame: FrameType | None) -> None:
        if self.is_over:
            return
        if self.repeat:
            self.repeat.cancel()
        is_unwinding = self.repeat and isinstance(sys.exception(), KeyboardInterrupt)
        self.repeat = threading.Timer(REPEAT_SECONDS, _thread.interrupt_main)
        self.repeat.start()
        if not is_unwinding and _may_raise_in(frame):
            raise KeyboardInterrupt


def _may_raise_in(frame: FrameType | None) -> bool:
    """The collector would drop the exception, and an extension that is starting may crash."""
    callbacks = [getattr(callback, "__code__", None) for callback in gc.callbacks]
    stack = (caller.f_code for caller, _ in traceback.walk_stack(frame))
    return not any(
        c in callbacks or c.co_qualname.startswith("ExtensionFileLoader.") for c in stack
    )


@contextlib.contextmanager
def insisting() -> Iterator[None]:
    """Ctrl-C ends the block with a KeyboardInterrupt, even if the first one is swallowed.

    Python drops an exception in a finaliser, or in a callback of the garbage collector, which JAX
    has. Libraries may turn it into another error.
    """
    if not _in_main_thread() or signal.getsignal(signal.SIGINT) is not signal.default_int_handler:
        yield
        return
    handler = _Insistent()
    try:
        signal.signal(signal.SIGINT, handler)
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
