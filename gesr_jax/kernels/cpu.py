"""The C++ kernel."""

import ctypes
from typing import Any

import jax

from gesr_jax.kernels.native import Kernel, Library, installed

NAME = "cpu"
_NOTE = installed("not_built.txt")
_IF_ABSENT = _NOTE.read_text() if _NOTE else "this copy of the package was not built by pip"
KERNEL = Kernel(NAME, Library(NAME, "cpu", _IF_ABSENT))
evaluate, score, fit = KERNEL.evaluate, KERNEL.score, KERNEL.fit


def has_platform() -> bool:
    """Whether JAX may use the CPU. Asking for its devices would start them."""
    return "cpu" in (jax.config.values["jax_platforms"] or "cpu").split(",")


def why_missing() -> str | None:
    """Why the kernel cannot be used, or None if it can."""
    return KERNEL.why_missing() if has_platform() else "JAX_PLATFORMS does not list cpu"


def instruction_set() -> str | None:
    """The instruction set in use: "avx512", "avx2" or "baseline"; None without the kernel."""
    return None if why_missing() else _ask("gesr_instruction_set", ctypes.c_char_p).decode()


def busy_seconds() -> float:
    """Wall time spent in the kernel so far. A profiler's trace would itself slow the rest down."""
    return 0.0 if why_missing() else _ask("gesr_busy_seconds", ctypes.c_double)


def _ask(name: str, kind: Any) -> Any:
    return ctypes.CFUNCTYPE(kind)((name, KERNEL.library.loaded))()  # type: ignore[arg-type]
