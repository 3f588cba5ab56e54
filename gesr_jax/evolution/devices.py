"""The devices that a search runs on, on one host or several.

Each device has its own islands, and runs the same code as a lone one would. With several, every
array has one more first axis, with an entry for each device. Only this file sees that axis.
"""

import dataclasses
import functools
import pickle
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

AXIS = "islands"
Value = TypeVar("Value")


@dataclasses.dataclass(frozen=True)
class Devices:
    members: tuple[jax.Device, ...]

    @classmethod
    def of(cls, where: "jax.Device | Devices") -> "Devices":
        return where if isinstance(where, Devices) else cls((where,))

    def __len__(self) -> int:
        return len(self.members)

    def __str__(self) -> str:
        return f"{len(self)} x {self.members[0].device_kind}"

    @property
    def platform(self) -> str:
        return self.members[0].platform

    @functools.cached_property
    def spans_hosts(self) -> bool:
        return any(device.process_index != jax.process_index() for device in self.members)

    @functools.cached_property
    def sharding(self) -> Any:
        if len(self) == 1:
            return jax.sharding.make_single_device_sharding(self.members[0])
        return NamedSharding(Mesh(np.array(self.members), (AXIS,)), PartitionSpec(AXIS))

    def split(self, islands: Any) -> list[Any]:
        """Each device's share of a list or array with an entry for every island."""
        count = len(islands) // len(self)
        return [islands[first : first + count] for first in range(0, len(islands), count)]

    def put(self, parts: Sequence[Any]) -> Any:
        """Sends each device its own pytree of host arrays. Every host gives them all."""
        if len(self) == 1:
            return jax.device_put(parts[0], self.members[0])

        def joined(*arrays: Any) -> jax.Array:
            return jax.make_array_from_callback(
                (len(self), *np.shape(arrays[0])),
                self.sharding,
                lambda index: np.asarray(arrays[index[0].start])[None],  # type: ignore[index]
            )

        return jax.tree.map(joined, *parts)

    def put_copies(self, arrays: Any) -> Any:
        return self.put([arrays] * len(self))

    def get(self, arrays: Any) -> Any:
        """Host arrays, in which the devices' first axes follow one another; a scalar is a row."""
        if len(self) == 1:
            return jax.tree.map(np.atleast_1d, jax.device_get(arrays))
        if self.spans_hosts:
            arrays = multihost_utils.process_allgather(arrays, tiled=True)
        arrays = jax.device_get(arrays)
        return jax.tree.map(lambda array: array.reshape(-1, *array.shape[2:]), arrays)

    def on_each(self, function: Callable[..., Any]) -> Callable[..., Any]:
        if len(self) == 1:
            return function

        def on_one(*arguments: Any) -> Any:
            outputs = function(*jax.tree.map(lambda array: array[0], arguments))
            return jax.tree.map(lambda array: array[None], outputs)

        mesh, spec = self.sharding.mesh, self.sharding.spec
        return jax.shard_map(on_one, mesh=mesh, in_specs=spec, out_specs=spec, check_vma=False)

    def from_all_hosts(self, number: int) -> list[int]:
        """Each host's own number, of 31 bits."""
        if not self.spans_hosts:
            return [number]
        return self.get(self.put_copies(np.int32(number))).tolist()

    def check_hosts_agree(self, *settings: Any) -> None:
        """Hosts that differ would wait for one another for ever, or share meaningless programs."""
        if any(self.from_all_hosts(self.from_first_host(lambda: settings) != settings)):
            raise ValueError(
                "Every host must search the same table with the same options and backend."
            )

    def from_first_host(self, decide: Callable[[], Value]) -> Value:
        """Hosts differ in their clocks and their rounding, and must still go on alike."""
        if not self.spans_hosts:
            return decide()
        is_first = jax.process_index() == self.members[0].process_index
        try:
            message = pickle.dumps((decide(), None)) if is_first else b""
        except Exception as error:  # the others would wait for ever
            message = pickle.dumps((None, error))
        room = 1 << max(self.from_all_hosts(len(message))[0].bit_length(), 12)
        sent = self.get(self.put_copies(np.frombuffer(message.ljust(room), np.uint8)))
        decision, failure = pickle.loads(sent[:room].tobytes())
        if failure:
            raise failure
        return decision
