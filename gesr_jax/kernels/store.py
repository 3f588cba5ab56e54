"""Keeps what is slow to find out about an accelerator, among the compiled functions on disk."""

from collections.abc import Callable
from typing import Any, TypeVar

from gesr_jax.kernels import cache

Value = TypeVar("Value")
_ABSENT = object()  # None is a value: the verdict of a check that passed
_in_memory: dict[str | None, Any] = {}


def remembered(key: str | None, compute: Callable[[], Value]) -> Value:
    """What `compute` gave under this key before. Nothing is kept if it raises, or without a key."""
    if key and key in _in_memory:
        return _in_memory[key]
    path = cache.entry_path(key)
    value: Any = cache.read_entry(path, _ABSENT) if path else _ABSENT
    if value is _ABSENT:
        value = compute()
        if path:
            cache.write_entry(path, value)
    _in_memory[key] = value
    return value
