"""What evolution asks of whatever guides it."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

from gesr_jax.evolution.archive import Parents
from gesr_jax.evolution.generation import Counters, Generation, Offspring, Settings, Sizes
from gesr_jax.evolution.island_data import IslandData


class Guide(Protocol):
    turn: int  # its only state: the generations since it last guided one

    def look(self, island_data: list[IslandData]) -> None:
        """Called before the first generation that it guides, and whenever an island changes."""

    def prepare(
        self, generation: Generation, counters: Counters, settings: Settings
    ) -> list[Future[Any]]:
        """Starts whatever compilation it needs, and returns what is still under way."""

    def __call__(
        self, parents: Parents, offspring: Offspring, counters: Counters, settings: Settings
    ) -> Offspring:
        """Replaces some of the random children by its own."""


class GuidanceSchedule(NamedTuple):
    """A guide that is not built, or even imported, until it is due."""

    evaluations: int  # after which it joins
    build: Callable[[Sizes], Guide]
