"""Keeps what is slow to find out about an accelerator, among the compiled functions on disk."""

import contextlib
import gzip
import os
import pickle
from collections.abc import Callable
from typing import Any, TypeVar

from gesr_jax.files import write_whole
from gesr_jax.kernels import cache

Value = TypeVar("Value")
_in_memory: dict[str | None, Any] = {}


def remembered(key: str | None, compute: Callable[[], Value]) -> Value:
    """What `compute` gave under this key before. Nothing is kept if it raises, or without a key."""
    if key and key in _in_memory:
        return _in_memory[key]
    # With this suffix, an entry counts towards the cache's limit.
    path = home / f"{key}.executable" if key and (home := cache.folder()) else None
    if path:
        with contextlib.suppress(Exception):  # absent or damaged, in whatever way: it is replaced
            _in_memory[key] = value = pickle.loads(gzip.decompress(path.read_bytes()))
            with contextlib.suppress(OSError):
                os.utime(path)
            return value
    _in_memory[key] = value = compute()
    if path:
        with contextlib.suppress(OSError):
            write_whole(path, gzip.compress(pickle.dumps(value)))
    return value
