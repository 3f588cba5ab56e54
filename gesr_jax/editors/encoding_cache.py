"""What the editors know of the islands' tables. Each is described and encoded only once."""

import functools
from typing import Any

import jax
import numpy as np

from gesr_jax.editors import passes, tables
from gesr_jax.editors.activations import DataTokens
from gesr_jax.editors.choices import SamplingLimits, allowed_symbols
from gesr_jax.editors.passes import EditorContext
from gesr_jax.editors.weights import Editors
from gesr_jax.evolution.compilation import CompiledFunction, compile_ahead
from gesr_jax.evolution.devices import Devices
from gesr_jax.evolution.island_data import IslandData
from gesr_jax.language.population import stacked


class EncodingCache:
    def __init__(self, editors: Editors, where: jax.Device | Devices, temperature: float) -> None:
        self.sizes, self._temperature = editors.architecture, np.float32(temperature)
        self._devices = Devices.of(where)
        self._weights = _weights_on(editors, self._devices)
        self._seen: dict[IslandData, Any] = {}
        self._data: DataTokens | None = None

    def look(self, islands: list[IslandData]) -> None:
        if islands == list(self._seen):
            return
        self._seen = {data: self._seen.get(data) or self._described(data) for data in islands}
        parts = []
        for device_data in self._devices.split(islands):
            features, hint_data, limits = stacked([self._seen[data] for data in device_data])
            parts.append((features, hint_data, limits._replace(temperature=self._temperature)))
        self._table_features, self.hint_data, self._limits = self._devices.put(parts)
        self._data = None

    def compile_ahead(
        self, function: Any, static: tuple[Any, ...], *arguments: Any, effort: int = 1
    ) -> CompiledFunction:
        return compile_ahead(function, self._devices, *arguments, static=static, effort=effort)

    @functools.cached_property
    def encoder(self) -> CompiledFunction:
        arguments = (self._weights["encoder"], self._table_features)
        return self.compile_ahead(passes.encode, (self.sizes,), *arguments, effort=0)

    def shapes(self, editor: str) -> EditorContext:
        """Like `context`, to compile for, without waiting for the encoder."""
        return EditorContext(self._weights[editor], self.encoder.outputs, self._limits)

    def context(self, editor: str) -> EditorContext:
        """For "mutation" or "crossover"."""
        self._data = self._data or self.encoder(self._weights["encoder"], self._table_features)
        return EditorContext(self._weights[editor], self._data, self._limits)

    def _described(self, island: IslandData) -> Any:
        columns, target, weights, _ = island.arrays
        rng = np.random.default_rng(island.salt)
        visible = tables.choose_columns(columns, target, island.columns, rng)
        table = tables.make_table(columns, target, weights, self.sizes.rows, island.width, visible)
        batch = stacked([table])
        described = (tables.table_features(batch), tables.hint_data(batch))
        allowed = allowed_symbols(island.operators, len(visible))
        limits = SamplingLimits(allowed, table.visible_columns, np.int32(island.max_size), 0)
        return *jax.tree.map(lambda array: array[0], described), limits


@functools.lru_cache(maxsize=4)
def _weights_on(editors: Editors, devices: Devices) -> dict[str, Any]:
    """By part of the network, so that each pass is handed only its own."""
    parts: dict[str, Any] = {}
    for path, array in editors.weights.items():
        parts.setdefault(path.partition("/")[0], {})[path] = array
    return devices.put_copies(parts)
