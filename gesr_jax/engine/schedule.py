"""Gives each source its steps when they are due, and keeps its state for a checkpoint."""

from collections.abc import Sequence
from typing import Any

from gesr_jax.engine.threads import one_blas_thread
from gesr_jax.evolution import schema
from gesr_jax.language.tree import Node
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables
from gesr_jax.selection.polish import Polisher
from gesr_jax.sources.base import Proposal, SearchState, Source, Steps


class SourceSchedule:
    def __init__(self, sources: Sequence[Source], state: SearchState) -> None:
        self.state, self._sources = state, sources
        self._memories: dict[str, dict[str, Any]] = {source.name: {} for source in sources}
        self._ended: dict[str, str | None] = {}  # with the reason, if one gave up
        self._running: dict[str, Steps] = {}

    @property
    def is_done(self) -> bool:
        return all(source.name in self._ended for source in self._sources)

    @property
    def is_busy(self) -> bool:
        """Whether a source that has started has yet to come to its end."""
        return any(s.name in self._running and not s.is_endless for s in self._sources)

    @property
    def reasons(self) -> dict[str, str]:
        """Why sources gave up after they had started."""
        return {name: reason for name, reason in self._ended.items() if reason}

    @property
    def complete_size(self) -> int:
        """Up to which a source has tried every formula."""
        return max(
            (memory.get("complete_size", 0) for memory in self._memories.values()), default=0
        )

    def start_due(self, evaluations: int) -> None:
        for source in self._sources:
            is_new = source.name not in self._running and source.name not in self._ended
            if is_new and evaluations >= source.after:
                source.load()
                self._running[source.name] = source.steps(self.state, self._memories[source.name])

    @one_blas_thread()
    def step(self) -> list[Proposal]:
        """One of each source that has started, and that waits for no other."""
        proposals = []
        for source in self._sources:
            self.state.pending = pending = self._memories.keys() - self._ended.keys()
            if source.name in self._running and pending.isdisjoint(source.waits_for):
                try:
                    proposals.append(proposal := next(self._running[source.name]))
                except StopIteration as end:
                    self._ended[source.name] = end.value
                    del self._running[source.name]
                    continue
                if isinstance(proposal.reformulation, ChangeOfVariables):
                    self.state.reduction = proposal.reformulation
        return proposals

    def last_step(self, finalists: Sequence[Node], polisher: Polisher) -> list[Node]:
        return [tree for source in self._sources for tree in source.last_step(finalists, polisher)]

    def snapshot(self) -> dict[str, Any]:
        reduction = self.state.reduction
        return {
            "memories": self._memories,
            "ended": self._ended,
            "reduction": reduction and schema.of_substitution(reduction),
        }

    def restore(self, stored: dict[str, Any]) -> None:
        """A source with no memory starts afresh, so a resumed search may get new guesses."""
        self._memories = {name: stored["memories"].get(name, {}) for name in self._memories}
        self._ended = {n: why for n, why in stored["ended"].items() if self._memories.get(n)}
        self.state.reduction = stored["reduction"] and schema.to_substitution(stored["reduction"])
