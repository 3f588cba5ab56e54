"""Compiles functions ahead of their first call, side by side and in the background."""

import functools
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import jax
import numpy as np

HURRY: dict[str, Any] = {"xla_backend_optimization_level": 1}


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
    hurried: bool = False,
) -> Stage:
    """Starts to compile `function(*static, *arguments)`, unless it has been for such shapes.

    `hurried` suits code whose time goes to matrix products, which LLVM's passes do not touch.
    """
    sharding = jax.sharding.SingleDeviceSharding(device)
    shapes = jax.tree.map(
        lambda a: jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=sharding), arguments
    )
    return _start(function, static, donated, shapes, hurried and device.platform == "cpu")


def unfinished(stages: Iterable[Stage]) -> list[Future[Any]]:
    return [own.compiled for own in stages if not own.compiled.done()]


@functools.lru_cache(maxsize=128)
def _start(
    function: Callable[..., Any],
    static: tuple[Any, ...],
    donated: tuple[int, ...],
    shapes: Any,
    hurried: bool,
) -> Stage:
    bound = functools.wraps(function)(functools.partial(function, *static))
    del bound.__wrapped__  # keeps the name for profiles, but not the longer signature
    # The search is in float32 whatever the user's JAX settings are.
    with jax.enable_x64(False), jax.numpy_dtype_promotion("standard"):
        lowered = jax.jit(bound, donate_argnums=donated).lower(*shapes)
    worker = ThreadPoolExecutor(1, thread_name_prefix="gesr-compile")
    compiled = worker.submit(lowered.compile, HURRY if hurried else None)
    worker.shutdown(wait=False)
    return Stage(compiled, lowered.out_info)


def keep_buffers_mapped() -> None:
    """Spares each stage the page faults of fresh memory.

    glibc hands freed memory back to the system until it has seen one large block freed, and from
    then on keeps about twice that much. Elsewhere this does nothing.
    """
    np.empty(30 << 20, np.uint8)
