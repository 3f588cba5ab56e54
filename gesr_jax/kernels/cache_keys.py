"""The name under which a compiled function is cached: a hash of all that its code depends on."""

import dataclasses
import functools
import hashlib
import importlib.metadata
import os
import platform
import sys
import types
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gesr_jax.kernels.native import Library

_PACKAGE = Path(__file__).parents[1]
_LIBRARIES = ("jax", "jaxlib", "numpy", "flax")
_COMPILER_FLAGS = ("XLA_FLAGS", "LIBTPU_INIT_ARGS")
_PROCESSOR_FIELDS = ("model name", "flags", "CPU implementer", "CPU part", "Features")


class _ForeignCode(Exception):
    """It may do something else tomorrow, under the same name."""


def key_of(identity: Any, arguments: Any, devices: Sequence[jax.Device]) -> str | None:
    """None if `identity`, a function with its static arguments, holds code from elsewhere."""
    if _SOURCES_AT_IMPORT is None:
        return None
    try:
        function = _described(identity)
    except _ForeignCode:
        return None
    leaves, structure = jax.tree.flatten(arguments)
    parts = (
        (_SOURCES_AT_IMPORT, _versions(), _processor()),
        (sorted(jax.config.values.items()), jax.sharding.get_abstract_mesh()),
        [os.environ.get(name) for name in _COMPILER_FLAGS],
        # XLA divides loops among the cores that it may use.
        len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        [(device.id, device.device_kind, device.client.platform_version) for device in devices],
        (function, structure, [(leaf.shape, leaf.dtype) for leaf in leaves]),
    )
    return hashlib.sha256(repr(parts).encode()).hexdigest()


def sources_have_changed() -> bool:
    """After an upgrade or an edit, a running process may hold old modules beside new ones."""
    return _sources() != _SOURCES_AT_IMPORT


def _described(value: Any) -> Any:
    """As plain data, whose `repr` is the same in every process."""
    if value is None or type(value) in (bool, int, float, str, bytes):
        return value
    if isinstance(value, np.number):
        return value
    if type(value) is tuple:
        return tuple(map(_described, value))
    if isinstance(value, jax.Device):
        return value.platform, value.id
    if isinstance(value, Library):
        return value.name, value.platform, _digest_of(Path(value.path))
    if isinstance(value, types.FunctionType | types.ModuleType):
        return _name_in_package(value)
    if isinstance(value, tuple):
        return _name_in_package(type(value)), _described(tuple(value))
    if dataclasses.is_dataclass(value):
        compared = (getattr(value, f.name) for f in dataclasses.fields(value) if f.compare)
        return _name_in_package(type(value)), _described(tuple(compared))
    raise _ForeignCode


def _name_in_package(code: Any) -> str:
    is_module = isinstance(code, types.ModuleType)
    home = code.__name__ if is_module else str(code.__module__)
    if home.partition(".")[0] != _PACKAGE.name:
        raise _ForeignCode
    if is_module:
        return home
    # A closure has values that its name does not tell, and a wrapper borrows its name.
    if vars(sys.modules[home]).get(name := code.__qualname__) is not code:
        raise _ForeignCode
    return f"{home}.{name}"


def _sources() -> str | None:
    """None where they cannot be read, as in a frozen application."""
    try:
        contents = [path.read_bytes() for path in sorted(_PACKAGE.rglob("[!.]*.py"))]
    except OSError:
        return None
    return hashlib.sha256(b"\0".join(contents)).hexdigest() if contents else None


_SOURCES_AT_IMPORT = _sources()


@functools.cache
def _digest_of(path: Path) -> str:
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else str(path)


@functools.cache
def _versions() -> tuple[str, ...]:
    return sys.version, *map(importlib.metadata.version, _LIBRARIES)


@functools.cache
def _processor() -> tuple[str, ...]:
    """The nodes of a cluster share a home folder, and need not share an instruction set."""
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    features = sorted({line for line in lines if line.startswith(_PROCESSOR_FIELDS)})
    return platform.system(), platform.machine(), *(features or [platform.node()])
