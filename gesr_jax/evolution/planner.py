"""Deals plans to new islands: on the table as it is and, once it is reduced, on both by turns."""

import itertools
from collections import Counter
from collections.abc import Iterator
from typing import Any

from gesr_jax.evolution import snapshots
from gesr_jax.evolution.plans import Plan, plans, reduced_plans
from gesr_jax.problem.knowledge.frames import Frame
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem


class Planner:
    def __init__(self, sample: Problem, options: Options) -> None:
        self._sample, self._options = sample, options
        self._frame: Frame | None = None
        self._drawn, self._turn = Counter[str](), 0
        self._streams = self._resumed_streams()

    def next_plan(self) -> Plan:
        self._turn += 1
        plan = (self._draw("reduced") if self._turn % 2 else None) or self._draw("plain")
        assert plan
        return plan

    def takeovers(self, frame: Frame, islands: int) -> dict[int, Plan]:
        """Every second island goes to a frame when it is found."""
        self._frame = frame
        self._streams = self._resumed_streams()
        return {island: plan for island in range(1, islands, 2) if (plan := self._draw("reduced"))}

    def snapshot(self) -> dict[str, Any]:
        frame = self._frame and snapshots.of_frame(self._frame)
        return {"drawn": dict(self._drawn), "turn": self._turn, "frame": frame}

    def restore(self, state: dict[str, Any]) -> None:
        self._drawn, self._turn = Counter(state["drawn"]), state["turn"]
        self._frame = state["frame"] and snapshots.to_frame(state["frame"])
        self._streams = self._resumed_streams()

    def _resumed_streams(self) -> dict[str, Iterator[Plan]]:
        streams = {"plain": plans(self._sample, self._options)}
        if frame := self._frame:
            streams["reduced"] = reduced_plans(self._sample, self._options, frame)
        return {k: itertools.islice(stream, self._drawn[k], None) for k, stream in streams.items()}

    def _draw(self, kind: str) -> Plan | None:
        plan = next(self._streams.get(kind, iter(())), None)
        self._drawn[kind] += plan is not None
        return plan
