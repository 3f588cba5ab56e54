"""Keeps the host's linear algebra to one thread while evolution has the other cores."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator

import threadpoolctl

_LOCK = threading.Lock()
_limits = contextlib.ExitStack()
_holders = 0  # searches in several threads; the last to leave restores the user's setting


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """More would only fight the kernel's threads, and make the rounding depend on their number."""
    global _holders
    with _LOCK:
        controller = _controller("scipy.linalg" in sys.modules)
        _limits.enter_context(controller.limit(limits=1, user_api="blas"))
        _holders += 1
    try:
        yield
    finally:
        with _LOCK:
            _holders -= 1
            if not _holders:
                _limits.close()


@functools.cache
def _controller(has_scipy: bool) -> threadpoolctl.ThreadpoolController:
    """It knows only the libraries loaded before it, and SciPy brings a BLAS of its own."""
    return threadpoolctl.ThreadpoolController()
