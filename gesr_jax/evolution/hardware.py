"""What a search runs on: the backend, the devices, and generations of a size that suits them."""

import dataclasses
import warnings
from collections.abc import Sequence
from typing import Any, NamedTuple, cast

import jax
import numpy as np

from gesr_jax.evolution.devices import Devices
from gesr_jax.evolution.generation import Sizes
from gesr_jax.fitters import Fitter, LevenbergMarquardt, NoFit
from gesr_jax.kernels import backends, cpu
from gesr_jax.kernels.contract import Backend
from gesr_jax.kernels.extended import extend
from gesr_jax.kernels.translation import Untranslatable
from gesr_jax.problem.knowledge.losses import custom_terms
from gesr_jax.problem.knowledge.rules import Knowledge
from gesr_jax.problem.options import Options, check_whole

FIRST_ROWS, MOST_ROWS = 128, 2048  # of a table, that the devices see
SMALL, LARGE, HUGE = 512, 8192, 65536  # children a generation, on each device
SMALL_BUDGET = 100_000  # evaluations a device; this few go further in small generations
HUGE_BUDGET = 5_000_000
SECONDS_A_GROUP = 0.25  # for six large generations on two cores; each child is fitted once a group


@dataclasses.dataclass(frozen=True)
class Hardware:
    """The settings behind `backend=`.

    Attributes:
        backend: "auto", "cpu", "cuda" or "jax".
        devices: How many of this host's devices to use, or a list of them, or "all" for those of
            every host that `jax.distributed` has joined. By default one.
        threads: The most threads that the C++ kernel takes, on each device. By default all.
        population: Children a generation, on each device. By default as suits it.
    """

    backend: str = "auto"
    _: dataclasses.KW_ONLY
    devices: int | str | Sequence[jax.Device] | None = None
    threads: int | None = None
    population: int | None = None

    def __post_init__(self) -> None:
        backends.check_name(self.backend)
        for name, least, most in (("threads", 1, 4096), ("population", 64, 2**19)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, check_whole(name, value, least, most))
        object.__setattr__(self, "devices", _checked_devices(self.devices))


class Placement(NamedTuple):
    backend: Backend
    devices: Devices
    population: int | None = None

    def settings(self) -> Hardware:
        """What gives the same search again."""
        devices = "all" if self.devices.spans_hosts else len(self.devices)
        return Hardware(self.backend.NAME, devices=devices, population=self.population)

    def fits_slowly(self, fitter: Fitter) -> bool:
        is_interpreted = self.backend.NAME == "jax" and self.devices.platform == "cpu"
        return is_interpreted or not isinstance(fitter, LevenbergMarquardt | NoFit)

    def sizes(self, fitter: Fitter, options: Options, groups: int = 0) -> Sizes:
        budget, is_cpu = options.max_evaluations / len(self.devices), self.devices.platform == "cpu"
        is_hurried = options.time_limit < SECONDS_A_GROUP * groups
        most = HUGE if not is_cpu else SMALL if is_hurried or self.fits_slowly(fitter) else LARGE
        children = self.population or min(_children_for(budget), most)
        return sizes_of(children, 40 if options.max_size <= 40 else 64)


def _children_for(budget: float) -> int:
    return SMALL if budget <= SMALL_BUDGET else LARGE if budget <= HUGE_BUDGET else HUGE


def sizes_of(children: int, slots: int) -> Sizes:
    """A generation of at most that many."""
    per_parent, islands = (8, 4) if children < LARGE else (32, min(max(children // 2048, 8), 32))
    return Sizes(islands, children // (islands * per_parent), per_parent, slots)


def as_hardware(backend: Any) -> Hardware:
    return backend if isinstance(backend, Hardware) else Hardware(backend)


def place(hardware: Any, knowledge: Knowledge | None = None) -> Placement:
    """Here `auto` stays on JAX's default platform. A search may then move to the host."""
    hardware = as_hardware(hardware)
    if knowledge and (knowledge.operators or knowledge.loss.function):
        return _extended(hardware, knowledge)
    wanted = hardware.devices
    platform = wanted[0].platform if isinstance(wanted, tuple) else None
    backend = backends.choose(hardware.backend, platform)
    devices = _devices(wanted, backends.platform_of(backend), backend.NAME)
    if hardware.threads and backend.NAME == cpu.NAME:
        backend = cast(Backend, dataclasses.replace(cpu.KERNEL, threads=hardware.threads))
    elif hardware.threads and hardware.backend != "auto":
        raise ValueError(f"threads is for the C++ kernel, not for backend={backend.NAME!r}.")
    return Placement(backend, Devices(devices), hardware.population)


def _extended(hardware: Hardware, knowledge: Knowledge) -> Placement:
    loss, operators = knowledge.loss, tuple(token.operator for token in knowledge.operators)
    terms = loss.function and custom_terms(loss.function, loss.is_centred)
    placement = place(hardware)
    try:
        return placement._replace(backend=extend(placement.backend, operators, terms, np.float32))
    except Untranslatable as reason:
        if hardware.backend != "auto":
            message = f"backend={hardware.backend!r} cannot run your own functions: {reason}."
            raise ValueError(message) from None
        message = (
            f"Your own functions leave the fast path, since {reason}. The search runs on the JAX "
            f"machine, which is far slower on a CPU. backend='jax' silences this."
        )
        warnings.warn(message, RuntimeWarning, stacklevel=5)
    on_machine = dataclasses.replace(hardware, backend="jax", threads=None)
    return _extended(on_machine, knowledge)


def _checked_devices(devices: Any) -> Any:
    if devices is None or (isinstance(devices, str) and devices == "all"):
        return devices
    if isinstance(devices, int):
        return check_whole("devices", devices, 1)
    members = tuple(devices) if isinstance(devices, list | tuple) else (devices,)
    if not members or not all(isinstance(device, jax.Device) for device in members):
        raise ValueError(
            f"devices must be a count, 'all' or a list from jax.devices(), got {devices!r}."
        )
    if len(set(members)) < len(members) or len({device.platform for device in members}) > 1:
        raise ValueError(f"devices must be different ones of one platform, got {devices!r}.")
    return members


def _devices(wanted: Any, platform: str | None, name: str) -> tuple[jax.Device, ...]:
    if wanted == "all":
        return tuple(jax.devices(platform))
    if isinstance(wanted, tuple):
        if platform and not set(wanted) <= set(jax.devices(platform)):
            raise ValueError(f"backend={name!r} cannot run on {wanted[0].platform} devices.")
        hosts = {device.process_index for device in wanted}
        if hosts != {jax.process_index()} and len(hosts) < jax.process_count():
            raise ValueError("devices must be this host's own, or include some of every host.")
        return wanted
    local = jax.local_devices(backend=platform)
    if (wanted or 1) > len(local):
        advice = " Set JAX_NUM_CPU_DEVICES before JAX starts." * (local[0].platform == "cpu")
        raise ValueError(
            f"devices={wanted}, but JAX has {len(local)} {local[0].platform} device(s).{advice}"
        )
    return tuple(local[: wanted or 1])
