"""Gives each source its steps when they are due, and keeps its state for a checkpoint."""

import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from gesr_jax.engine.threads import one_blas_thread
from gesr_jax.evolution import schema
from gesr_jax.language.tree import Node
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables
from gesr_jax.selection.polish import Polisher
from gesr_jax.sources.base import IDLE, Proposal, SearchState, Source, Steps


class _SourceRuns:
    """One kind of steps of every source, by the source's name."""

    def __init__(self, sources: Sequence[Source], stored: dict[str, Any] | None = None) -> None:
        memories, ended = (stored["memories"], stored["ended"]) if stored else ({}, {})
        self.memories: dict[str, Any] = {s.name: memories.get(s.name, {}) for s in sources}
        # With the reason, if one gave up.
        self.ended = {name: why for name, why in ended.items() if name in self.memories}
        self.running: dict[str, Steps] = {}
        self._idle: dict[str, bool] = {}

    @property
    def is_busy(self) -> bool:
        return not all(map(self._idle.get, self.running))

    def start(self, name: str, steps: Callable[[dict[str, Any]], Steps]) -> None:
        if name not in self.running and name not in self.ended:
            self.running[name] = steps(self.memories[name])

    def step(self, name: str) -> Iterator[Proposal]:
        if name in self.running:
            try:
                proposal = next(self.running[name])
            except StopIteration as end:
                self.ended[name] = end.value
                del self.running[name]
            else:
                self._idle[name] = proposal is IDLE
                yield proposal

    def snapshot(self) -> dict[str, Any]:
        return {"memories": self.memories, "ended": self.ended}


class SourceSchedule:
    """Each source works on the table, and beside that in the latest change of variables."""

    def __init__(self, sources: Sequence[Source], state: SearchState) -> None:
        self.state, self._sources, self._due = state, sources, set[str]()
        self._plain, self._reduced = _SourceRuns(sources), _SourceRuns(sources)
        self._change = state.change_of_variables()

    @property
    def is_done(self) -> bool:
        return len(self._plain.ended) == len(self._sources) and not self._reduced.running

    @property
    def is_busy(self) -> bool:
        """Whether a source that has started is still at work."""
        return self._plain.is_busy or self._reduced.is_busy

    @property
    def reasons(self) -> dict[str, str]:
        """Why sources gave up after they had started."""
        return {name: reason for name, reason in self._plain.ended.items() if reason}

    @property
    def complete_size(self) -> int:
        """Up to which a source has tried every formula."""
        return max((m.get("complete_size", 0) for m in self._plain.memories.values()), default=0)

    def start_due(self, evaluations: int) -> None:
        self.state.evaluations = evaluations
        for source in self._sources:
            if evaluations >= source.after and source.name not in self._due:
                source.load()
                self._due.add(source.name)
                self._plain.start(source.name, functools.partial(source.steps, self.state))
        self._start_reduced()

    @one_blas_thread()
    def step(self) -> list[Proposal]:
        """One of each kind from each source that has started, and that waits for no other."""
        proposals = []
        for source in self._sources:
            pending = self._plain.memories.keys() - self._plain.ended.keys()
            self.state.is_reducing = bool(self._reduced.running)
            if pending.isdisjoint(source.waits_for):
                for proposal in self._plain.step(source.name):
                    proposals.append(proposal)
                    if isinstance(proposal.reformulation, ChangeOfVariables):
                        self._take_up(proposal.reformulation)
                proposals += self._reduced.step(source.name)
        return proposals

    def last_step(self, finalists: Sequence[Node], polisher: Polisher) -> list[Node]:
        return [tree for source in self._sources for tree in source.last_step(finalists, polisher)]

    def snapshot(self) -> dict[str, Any]:
        reduction, change = self.state.reduction, self._change
        return self._plain.snapshot() | {
            "reduction": reduction and schema.of_substitution(reduction),
            "change": change and schema.of_substitution(change),
            "reduced": self._reduced.snapshot(),
        }

    def restore(self, stored: dict[str, Any]) -> None:
        """A source with no memory starts afresh, so a resumed search may get new guesses."""
        ended = {name: why for name, why in stored["ended"].items() if stored["memories"].get(name)}
        self._plain = _SourceRuns(self._sources, stored | {"ended": ended})
        self._reduced = _SourceRuns(self._sources, stored["reduced"])
        self.state.reduction = stored["reduction"] and schema.to_substitution(stored["reduction"])
        change = stored["change"] and schema.to_substitution(stored["change"])
        self._change = change or self.state.change_of_variables()

    def _take_up(self, change: ChangeOfVariables) -> None:
        if not change.context:
            self.state.reduction = change
        self._change, self._reduced = change, _SourceRuns(self._sources)
        self._start_reduced()

    def _start_reduced(self) -> None:
        for source in self._sources:
            if self._change and source.name in self._due:
                steps = functools.partial(source.reduced_steps, self.state, self._change)
                self._reduced.start(source.name, steps)
