"""Compiles functions ahead of their first call, side by side and in the background."""

import contextlib
import contextvars
import functools
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

import jax
import numpy as np

from gesr_jax.evolution.devices import Devices
from gesr_jax.kernels import cache

Function = TypeVar("Function", bound=Callable[..., Any])
PHASES = ("propose", "edit", "fit", "select")
# Timing rival kernels for each matrix product is most of a GPU's compiling. The winner, and so the
# rounding, could also differ from one process to the next.
GPU_OPTIONS = {"xla_gpu_autotune_level": 0, "xla_gpu_enable_triton_gemm": False}
_seconds = contextvars.ContextVar[dict[str, float] | None]("seconds", default=None)


def phase(name: str) -> Callable[[Function], Function]:
    """Names a stage's part in a generation, for profiles: of the device, and of the host."""

    def marked(function: Function) -> Function:
        scoped: Any = jax.named_scope(name)(function)
        scoped.phase = name
        return scoped

    return marked


class CompiledFunction(NamedTuple):
    compiled: Future[Any]
    outputs: Any  # their shapes and types, to be given to the next stage
    phase: str

    def __call__(self, *arguments: Any) -> Any:
        run, seconds = self.compiled.result(), _seconds.get()
        with jax.profiler.TraceAnnotation(self.phase):
            if seconds is None:
                return run(*arguments)
            start = time.perf_counter()
            outputs = jax.block_until_ready(run(*arguments))
            seconds[self.phase] += time.perf_counter() - start
            return outputs


@contextlib.contextmanager
def timing_phases() -> Iterator[dict[str, float]]:
    """Waits for each stage before the next is queued, and adds up their seconds by phase."""
    seconds: dict[str, float] = defaultdict(float)
    token = _seconds.set(seconds)
    try:
        yield seconds
    finally:
        _seconds.reset(token)


def is_timing_phases() -> bool:
    return _seconds.get() is not None


def compile_ahead(
    function: Callable[..., Any],
    where: jax.Device | Devices,
    *arguments: Any,
    static: tuple[Any, ...] = (),
    effort: int | None = None,
    is_serial: bool = False,
) -> CompiledFunction:
    """Starts to compile `function(*static, *arguments)`, unless it has been for such shapes.

    `effort` lowers LLVM's level of optimisation on a CPU. 1 suits code whose time goes to matrix
    products, which LLVM does not touch, and 0 code that seldom runs. `is_serial` keeps each of its
    loops on one thread of a CPU, for loops so short that waking another would cost more.
    """
    devices = Devices.of(where)
    leaves, structure = jax.tree.flatten(arguments)
    shapes = tuple(
        jax.ShapeDtypeStruct(a.shape, a.dtype, sharding=devices.sharding) for a in leaves
    )
    by_platform = {"cpu": _cpu_options(effort, is_serial), "gpu": GPU_OPTIONS}
    options = by_platform.get(devices.platform, {})
    return _start(function, devices, static, structure, shapes, tuple(options.items()))


def unfinished(stages: Iterable[CompiledFunction]) -> list[Future[Any]]:
    return [stage.compiled for stage in stages if not stage.compiled.done()]


class StageChain:
    """Stages that feed each other, each given as `function, static, *arguments`.

    Their owner walks them once with `start`, to compile them, and from then on with `run`.
    """

    def __init__(
        self,
        devices: Devices,
        effort_of: Callable[[Any], int | None] = lambda function: None,
        is_serial: bool = False,
    ) -> None:
        self._devices, self._effort_of, self._is_serial = devices, effort_of, is_serial
        self.stages: dict[Any, CompiledFunction] = {}

    def start(self, function: Any, static: tuple[Any, ...], *arguments: Any) -> Any:
        effort, is_serial = self._effort_of(function), self._is_serial
        self.stages[function] = compile_ahead(
            function, self._devices, *arguments, static=static, effort=effort, is_serial=is_serial
        )
        return self.stages[function].outputs

    def run(self, function: Any, _: tuple[Any, ...], *arguments: Any) -> Any:
        return self.stages[function](*arguments)


@functools.lru_cache(maxsize=128)
def _start(
    function: Callable[..., Any],
    devices: Devices,
    static: tuple[Any, ...],
    structure: Any,
    shapes: tuple[Any, ...],
    options: tuple[tuple[str, Any], ...],
) -> CompiledFunction:
    def bound(*arguments: Any) -> Any:
        return devices.on_each(functools.partial(function, *static))(*arguments)

    name = getattr(function, "phase", "edit")
    # A CPU's trace shows the name of each compiled function, but not the scopes inside it.
    bound.__name__ = f"{name}.{function.__name__.strip('_')}"
    # The search is in float32 whatever the user's JAX settings are.
    with (
        jax.enable_x64(False),
        jax.numpy_dtype_promotion("standard"),
        jax.default_device(devices.platform),  # tells the JAX machine what to suit
    ):
        compiled, outputs = cache.load_or_compile(
            bound,
            (function, static, options),
            jax.tree.unflatten(structure, shapes),
            devices.members,
            dict(options) or None,
            out_shardings=devices.sharding,
        )
    return CompiledFunction(compiled, outputs, name)


def _cpu_options(effort: int | None, is_serial: bool) -> dict[str, Any]:
    options: dict[str, Any] = {}
    if is_serial:
        options["xla_disable_hlo_passes"] = "cpu-parallel-task-assigner"
    if effort is not None:
        options["xla_backend_optimization_level"] = effort
        options["xla_cpu_parallel_codegen_split_count"] = 1
        if jax.version.__version_info__ < (0, 11):  # its older code generator takes half the time
            options["xla_cpu_use_fusion_emitters"] = False
    return options


def keep_buffers_mapped() -> None:
    """Spares each stage the page faults of fresh memory.

    glibc hands freed memory back to the system until it has seen one large block freed, and from
    then on keeps about twice that much. Elsewhere this does nothing.
    """
    np.empty(30 << 20, np.uint8)
