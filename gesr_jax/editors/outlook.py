"""What the editors know of the islands' tables. Each is described and encoded only once."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from flax import traverse_util
from flax.core import FrozenDict

from gesr_jax.editors import passes, tables
from gesr_jax.editors.choices import Limits, allowed_symbols
from gesr_jax.editors.encoder import DataTokens
from gesr_jax.editors.passes import Knowledge
from gesr_jax.editors.weights import Editors
from gesr_jax.evolution.devices import Devices
from gesr_jax.evolution.sights import Sight
from gesr_jax.evolution.stages import Stage, stage
from gesr_jax.language.population import stacked


class Outlook:
    def __init__(self, editors: Editors, where: jax.Device | Devices, temperature: float) -> None:
        self.sizes, self._temperature = editors.architecture, np.float32(temperature)
        self._devices = Devices.of(where)
        self._weights = _weights_on(editors, self._devices)
        self._seen: dict[Sight, Any] = {}
        self._data: DataTokens | None = None

    def look(self, sights: list[Sight]) -> None:
        if sights == list(self._seen):
            return
        self._seen = {sight: self._seen.get(sight) or self._described(sight) for sight in sights}
        parts = []
        for device_sights in self._devices.split(sights):
            portrait, bench, limits = stacked([self._seen[sight] for sight in device_sights])
            parts.append((portrait, bench, limits._replace(temperature=self._temperature)))
        self._portrait, self.bench, self._limits = self._devices.put(parts)
        self._data = None

    def stage(
        self,
        function: Callable[..., Any],
        static: tuple[Any, ...],
        *arguments: Any,
        effort: int = 1,
    ) -> Stage:
        return stage(function, self._devices, *arguments, static=static, effort=effort)

    @functools.cached_property
    def encoder(self) -> Stage:
        arguments = (self._weights["encoder"], self._portrait)
        return self.stage(passes.encode, (self.sizes,), *arguments, effort=0)

    def shapes(self, editor: str) -> Knowledge:
        """Like `knowledge`, to compile for, without waiting for the encoder."""
        return Knowledge(self._weights[editor], self.encoder.outputs, self._limits)

    def knowledge(self, editor: str) -> Knowledge:
        """For "mutation" or "crossover"."""
        self._data = self._data or self.encoder(self._weights["encoder"], self._portrait)
        return Knowledge(self._weights[editor], self._data, self._limits)

    def _described(self, sight: Sight) -> Any:
        columns, target, weights, _ = sight.arrays
        in_sight = tables.columns_in_sight(
            columns, target, sight.columns, np.random.default_rng(sight.salt)
        )
        table = stacked(
            [tables.make_table(columns, target, weights, self.sizes.rows, sight.width, in_sight)]
        )
        allowed = allowed_symbols(sight.operators, len(in_sight))
        described = jax.tree.map(
            lambda array: array[0], (tables.portrait(table), tables.bench(table))
        )
        return *described, Limits(allowed, table.in_sight[0], np.int32(sight.max_size), 0)


@functools.lru_cache(maxsize=4)
def _weights_on(editors: Editors, devices: Devices) -> dict[str, Any]:
    """By part of the network, so that each pass is handed only its own."""
    parts = devices.put_copies(traverse_util.unflatten_dict(dict(editors.weights), sep="/"))
    return {name: FrozenDict(params={name: weights}) for name, weights in parts.items()}
