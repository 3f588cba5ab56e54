"""Keeps a source's linear algebra to one thread."""

import contextlib
import functools
import sys
import threading
from collections.abc import Iterator

import threadpoolctl

_LIMITING = threading.Lock()  # so that searches in several threads restore the limit in order


@contextlib.contextmanager
def one_blas_thread() -> Iterator[None]:
    """More would only fight the kernel's threads, and make the rounding depend on their number."""
    with _LIMITING, _controller("scipy.linalg" in sys.modules).limit(limits=1, user_api="blas"):
        yield


@functools.cache
def _controller(has_scipy: bool) -> threadpoolctl.ThreadpoolController:
    """It knows only the libraries loaded before it, and SciPy brings a BLAS of its own."""
    return threadpoolctl.ThreadpoolController()
