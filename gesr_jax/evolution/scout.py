"""Studies the table on the host while the islands evolve, a slice between two stretches."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

from gesr_jax.evolution.devices import Devices
from gesr_jax.language.tree import Node, frozen, variable
from gesr_jax.problem.knowledge.frames import Frame, Part
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.scouting.pairs import exact_pairs
from gesr_jax.scouting.reduction import reductions

SETS_OUT = 60_000  # evaluations; most laws are found by then, and pay nothing for it


class Findings(NamedTuple):
    frame: Frame | None = None  # of a table that a surrogate could follow
    formulas: tuple[Node, ...] = ()  # that seem exact


class Scout:
    def __init__(self, sample: Problem, options: Options, devices: Devices) -> None:
        self._way, self._devices = _slices(sample, options), devices
        self._is_back, self._steps, self._steps_taken = False, 0, 0

    def step(self, evaluations: int) -> Findings:
        if self._is_back or evaluations < SETS_OUT:
            return Findings()
        self._steps += 1
        # Hosts with different processors could round their way to different frames.
        findings: Findings | None = self._devices.from_first_host(self._catch_up)
        self._is_back = findings is None
        return findings or Findings()

    def snapshot(self) -> dict[str, Any]:
        return {"steps": self._steps, "is_back": self._is_back}

    def restore(self, state: dict[str, Any]) -> None:
        self._steps, self._is_back = state["steps"], state["is_back"]

    def _catch_up(self) -> Findings | None:
        """None at the end of its way, which a restored scout first walks again."""
        skipped, self._steps_taken = self._steps - self._steps_taken - 1, self._steps
        return next(itertools.islice(self._way, skipped, None), None)


def _slices(sample: Problem, options: Options) -> Iterator[Findings]:
    known = sample.knowledge
    is_bound = known.restricts or sample.groups is not None or not known.loss.is_least_squares
    idle = {*sample.constant_columns, *sample.copies}
    varying = [own for own in range(len(sample.columns)) if own not in idle]
    if is_bound or not (varying and options.scaling):
        return
    frame = None
    for furthest in reductions(sample, varying, options):
        frame = furthest
        yield Findings()
    if frame:
        yield Findings(frame)
    plain = Frame(tuple(Part(variable(own)) for own in varying), Part(frozen(1)))
    frames = (frame or plain).orientations()
    for formulas in itertools.chain(*(exact_pairs(sample, own, options) for own in frames)):
        yield Findings(formulas=tuple(formulas))
