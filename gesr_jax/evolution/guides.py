"""What evolution asks of whatever guides it, and how often a guide gets a generation."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple, Protocol

from gesr_jax.evolution.archive import Parents
from gesr_jax.evolution.generation import Counters, Generation, Offspring, Settings, Sizes
from gesr_jax.evolution.island_data import IslandData

FOR_EVER = 2**30  # generations, which no search outlasts


class Periods(NamedTuple):
    """The range of the generations from one pass of a guide to its next."""

    shortest: int
    longest: int


class Guide(Protocol):
    """It holds nothing that a generation changes, so an epoch can be run again."""

    author: int  # its mark in `Offspring.authors`
    periods: Periods
    cost: float  # of a pass over one island, in evaluations of random children

    def look(self, island_data: list[IslandData]) -> None:
        """Called whenever an island changes. `prepare` follows, before the next generation."""

    def prepare(
        self, generation: Generation, counters: Counters, settings: Settings
    ) -> list[Future[Any]]:
        """Starts whatever compilation it needs, and returns what is still under way."""

    def __call__(
        self, parents: Parents, offspring: Offspring, counters: Counters, settings: Settings
    ) -> Offspring:
        """A pass, which replaces some of the children by its own."""


class GuidanceSchedule(NamedTuple):
    """Guides that are not built, or even imported, until they are due."""

    evaluations: int  # after which they join
    build: Callable[[Sizes], list[Guide]]


class Pace(NamedTuple):
    """How often one guide runs at present. It follows counts, not a clock, so a seed repeats."""

    period: int = 1
    waited: int = FOR_EVER  # generations since its last pass
    passes: int = 0  # in this epoch

    def within(self, periods: Periods) -> "Pace":
        return self._replace(period=min(max(self.period, periods.shortest), periods.longest))

    @property
    def is_due(self) -> bool:
        return self.waited >= self.period

    def advanced(self) -> "Pace":
        """After a generation."""
        return Pace(self.period, 1 if self.is_due else self.waited + 1, self.passes + self.is_due)

    def adapted(self, guide: Guide, gain: float, random_yield: float) -> "Pace":
        """After an epoch: twice as often if its passes gained more an evaluation, else half."""
        pays = gain > random_yield * self.passes * guide.cost
        period = self.period if not self.passes else self.period // 2 if pays else 2 * self.period
        return Pace(period, self.waited).within(guide.periods)
