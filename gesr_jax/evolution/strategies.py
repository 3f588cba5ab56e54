"""What the engine asks of a strategy of evolution."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Protocol

from gesr_jax.evolution.hall_of_fame import Elite, HallOfFame
from gesr_jax.problem.transforms import Reformulation


class Strategy(Protocol):
    evaluations: int
    guided_evaluations: int
    generations: int
    hall_of_fame: HallOfFame

    def prepare(self) -> list[Future[Any]]:
        """Starts whatever compilation `advance` needs, and returns what is still under way."""

    def advance(self, allowance: int, meanwhile: Callable[[], None]) -> list[Elite]:
        """Runs an epoch on the device, within so many evaluations, and returns the new elites.

        The host does `meanwhile` while it waits for the device.
        """

    def pause(self) -> None:
        """Starts no further epoch until the next `advance`."""

    def snapshot(self) -> dict[str, Any]:
        """All that a new one with the same table and options needs, to go on as this one would."""

    def restore(self, state: dict[str, Any]) -> None:
        """Takes up a snapshot, before the first `prepare`."""

    def adopt(self, reformulation: Reformulation) -> None:
        """Gives part of its effort to another form of the problem."""

    def shorten(self, elite: Elite) -> None:
        """Hears of an exact formula, which may have a smaller equivalent."""
