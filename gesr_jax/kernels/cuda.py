"""The CUDA kernels. What compiles and checks them is imported only where there is a GPU."""

import functools
import threading

import jax

from gesr_jax.kernels.native import Kernel, Library

NAME = "cuda"
HAS_PASSED_ON_A_GPU = False  # setting it skips their check
_IF_ABSENT = "they were not built; gesr-jax's extra [cuda] brings them"
_FIRST_USE = threading.RLock()  # XLA refuses a second library under the same name


def _compiled() -> str:
    from gesr_jax.kernels import nvcc

    return nvcc.library_for(gpu.compute_capability for gpu in jax.local_devices(backend="cuda"))


KERNEL = Kernel(NAME, Library(NAME, "cuda", _IF_ABSENT, _compiled))


def has_platform() -> bool:
    try:
        return bool(jax.local_devices(backend=KERNEL.library.platform))
    except RuntimeError:
        return False


def why_missing() -> str | None:
    """Why the kernels cannot be used, or None if they can. The first call may compile them."""
    if not has_platform():
        return "JAX sees no NVIDIA GPU"
    with _FIRST_USE:
        return _why_not_compiled(KERNEL.library) or KERNEL.why_missing()


def why_untrusted() -> str | None:
    """None if they have passed their check. Until then, this process does not load them."""
    with _FIRST_USE:
        return (None if HAS_PASSED_ON_A_GPU else _why_failed(KERNEL.library)) or why_missing()


@functools.cache
def _why_failed(library: Library) -> str | None:
    from gesr_jax.kernels import cuda_check

    is_built = has_platform() and not _why_not_compiled(library) and library.path
    return cuda_check.why_failed(library) if is_built else None


@functools.cache
def _why_not_compiled(library: Library) -> str | None:
    """The library remembers only a success, and would run a failing compiler at each use."""
    try:
        _ = library.path
    except OSError as error:
        return str(error)
    return None
