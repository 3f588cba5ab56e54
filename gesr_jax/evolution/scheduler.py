"""Configures new islands: on the table as it is and, once it is reduced, on both by turns."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from gesr_jax.evolution import schema
from gesr_jax.evolution.config import EvolutionConfig
from gesr_jax.evolution.island_configs import IslandConfig, island_configs, reduced_configs
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem


class IslandScheduler:
    def __init__(self, sample: Problem, options: Options, config: EvolutionConfig) -> None:
        self._given = (sample, options, config)
        self._substitution: ChangeOfVariables | None = None
        self._drawn, self._turn = Counter[str](), 0
        self._streams = self._resumed_streams()

    def next_config(self) -> IslandConfig:
        self._turn += 1
        config = (self._draw("reduced") if self._turn % 2 else None) or self._draw("plain")
        assert config
        return config

    def takeovers(self, substitution: ChangeOfVariables, islands: int) -> dict[int, IslandConfig]:
        """Every second island goes to a reduction when it is found."""
        self._substitution = substitution
        self._streams = self._resumed_streams()
        configs = {island: self._draw("reduced") for island in range(1, islands, 2)}
        return {island: config for island, config in configs.items() if config}

    def snapshot(self) -> dict[str, Any]:
        substitution = self._substitution and schema.of_substitution(self._substitution)
        return {"drawn": dict(self._drawn), "turn": self._turn, "frame": substitution}

    def restore(self, state: dict[str, Any]) -> None:
        self._drawn, self._turn = Counter(state["drawn"]), state["turn"]
        self._substitution = state["frame"] and schema.to_substitution(state["frame"])
        self._streams = self._resumed_streams()

    def _resumed_streams(self) -> dict[str, Iterator[IslandConfig]]:
        streams = {"plain": island_configs(*self._given)}
        if substitution := self._substitution:
            streams["reduced"] = reduced_configs(*self._given, substitution)
        return {k: itertools.islice(stream, self._drawn[k], None) for k, stream in streams.items()}

    def _draw(self, kind: str) -> IslandConfig | None:
        config = next(self._streams.get(kind, iter(())), None)
        self._drawn[kind] += config is not None
        return config
