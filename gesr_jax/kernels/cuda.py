"""The CUDA kernels."""

import jax

from gesr_jax.kernels.native import Kernel, Library

NAME = "cuda"
HAS_PASSED_ON_A_GPU = False  # "auto" takes them only once `make gpu-check` has passed
_IF_ABSENT = "they were not built; install with `pip install . -C cmake.define.GESR_CUDA=ON`"
KERNEL = Kernel(NAME, Library(NAME, "cuda", _IF_ABSENT))


def why_missing() -> str | None:
    """Why the kernels cannot be used, or None if they can."""
    try:
        jax.local_devices(backend=KERNEL.library.platform)
    except RuntimeError:
        return "JAX sees no NVIDIA GPU"
    return KERNEL.why_missing()
