"""Compiles functions ahead of their first call, side by side and in the background."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np


class Stage(NamedTuple):
    compiled: Future[Any]
    outputs: Any  # their shapes and types, to be given to the next stage

    def __call__(self, *arguments: Any) -> Any:
        return self.compiled.result()(*arguments)


def stage(
    function: Callable[..., Any],
    device: jax.Device,
    *arguments: Any,
    static: tuple[Any, ...] = (),
    donated: tuple[int, ...] = (),
    effort: int | None = None,
) -> Stage:
    """Starts to compile `function(*static, *arguments)`, unless it has been for such shapes.

    `effort` lowers LLVM's level of optimisation on a CPU. 1 suits code whose time goes to matrix
    products, which LLVM does not touch, and 0 code that seldom runs.
    """
    sharding = jax.sharding.SingleDeviceSharding(device)
    shapes = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding), arguments
    )
    return _start(function, static, donated, shapes, effort if device.platform == "cpu" else None)


def unfinished(stages: Iterable[Stage]) -> list[Future[Any]]:
    return [own.compiled for own in stages if not own.compiled.done()]


@functools.lru_cache(maxsize=128)
def _start(
    function: Callable[..., Any],
    static: tuple[Any, ...],
    donated: tuple[int, ...],
    shapes: Any,
    effort: int | None,
) -> Stage:
    bound = functools.wraps(function)(functools.partial(function, *static))
    del bound.__wrapped__  # keeps the name for profiles, but not the longer signature
    # The search is in float32 whatever the user's JAX settings are.
    with jax.enable_x64(False), jax.numpy_dtype_promotion("standard"):
        lowered = jax.jit(bound, donate_argnums=donated).lower(*shapes)
    worker = ThreadPoolExecutor(1, thread_name_prefix="gesr-compile")
    compiled = worker.submit(lowered.compile, None if effort is None else _hurried(effort))
    worker.shutdown(wait=False)
    return Stage(compiled, lowered.out_info)


def _hurried(effort: int) -> dict[str, Any]:
    options = {"xla_backend_optimization_level": effort, "xla_cpu_parallel_codegen_split_count": 1}
    if jax.version.__version_info__ < (0, 11):  # its older code generator takes half the time
        options["xla_cpu_use_fusion_emitters"] = False
    return options


def keep_buffers_mapped() -> None:
    """Spares each stage the page faults of fresh memory.

    glibc hands freed memory back to the system until it has seen one large block freed, and from
    then on keeps about twice that much. Elsewhere this does nothing.
    """
    np.empty(30 << 20, np.uint8)
