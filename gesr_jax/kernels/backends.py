"""The backends by name."""

import functools
import warnings
from typing import cast

import jax

from gesr_jax.forks import check_not_forked
from gesr_jax.kernels import cpu, cuda, portable
from gesr_jax.kernels.contract import Backend
from gesr_jax.kernels.maths import default_platform
from gesr_jax.kernels.native import Kernel

NAMES = ("auto", "jax", "cpu", "cuda")


def check_name(name: object) -> None:
    if not isinstance(name, str) or name not in NAMES:
        raise ValueError(f"backend must be one of {', '.join(map(repr, NAMES))}, got {name!r}.")


def choose(name: str, platform: str | None = None) -> Backend:
    """`auto` is the fastest backend that runs on `platform`, by default on JAX's own."""
    check_name(name)
    check_not_forked()
    if name == "auto":
        name = _fastest(platform or default_platform())
    elif name == cuda.NAME and (failure := cuda.why_untrusted()) and not cuda.why_missing():
        _warn_once(f"The CUDA kernels run because backend='cuda' asks for them, but {failure}.")
    if name == "jax":
        return cast(Backend, portable)
    module, title = (cpu, "the C++ kernel") if name == cpu.NAME else (cuda, "the CUDA kernels")
    if reason := module.why_missing():
        raise ValueError(f"backend={name!r} cannot use {title}: {reason}.")
    return cast(Backend, module.KERNEL)


def usable() -> list[str]:
    return ["jax", *(module.NAME for module in (cpu, cuda) if not module.why_missing())]


def platform_of(backend: Backend) -> str | None:
    """Where it has to run; None for anywhere."""
    return backend.library.platform if isinstance(backend, Kernel) else None


def device_of(backend: Backend) -> jax.Device:
    return jax.local_devices(backend=platform_of(backend))[0]


def _fastest(platform: str) -> str:
    if platform == "gpu" and cuda.has_platform():
        if reason := cuda.why_untrusted():
            _warn_once(f"gesr-jax is not using its CUDA kernels: {reason}.")
        return "jax" if reason else cuda.NAME
    if platform != "cpu":
        return "jax"
    if reason := cpu.why_missing():
        _warn_once(
            f"gesr-jax is using its much slower JAX backend, because the C++ kernel is missing: "
            f"{reason}. Install GCC or Clang, then reinstall gesr-jax with pip's --no-cache-dir."
        )
    return "jax" if reason else cpu.NAME


@functools.cache
def _warn_once(message: str) -> None:
    warnings.warn(message, RuntimeWarning, stacklevel=5)
