"""What the driver asks of a strategy."""

from concurrent.futures import Future
from typing import Any, Protocol

from gesr_jax.evolution.hall_of_fame import Elite, HallOfFame
from gesr_jax.language.tree import Node


class Strategy(Protocol):
    evaluations: int
    guided_evaluations: int
    generations: int
    hall_of_fame: HallOfFame
    proposals: list[Node]  # formulas that the last stretch came by on the host, and that seem exact

    def prepare(self) -> list[Future[Any]]:
        """Starts whatever compilation `advance` needs, and returns what is still under way."""

    def advance(self) -> list[Elite]:
        """Runs a short stretch of generations on the device, and returns the new leaders."""

    def snapshot(self) -> dict[str, Any]:
        """All that a new one with the same table and options needs, to go on as this one would."""

    def restore(self, state: dict[str, Any]) -> None:
        """Takes up a snapshot, before the first `prepare`."""

    def search_residual(self, base: Node) -> None:
        """Hears of a formula that is nearer than float32 can improve on, but not exact."""

    def shorten(self, elite: Elite) -> None:
        """Hears of an exact formula, which may have a smaller spelling."""
