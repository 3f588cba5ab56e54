"""Studies the table on the host while the islands evolve, a slice between two stretches."""

import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from gesr_jax.evolution.devices import Devices
from gesr_jax.language.tree import Node, frozen, variable
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables, Expression
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.sources.enumeration.meet_in_the_middle import pair_searches

STARTS_AFTER = 60_000  # evaluations; most laws are found by then, and pay nothing for it


class Findings(NamedTuple):
    substitution: ChangeOfVariables | None = None  # of a table that a surrogate could follow
    formulas: tuple[Node, ...] = ()  # that seem exact


class StructureDetection:
    def __init__(self, sample: Problem, options: Options, devices: Devices) -> None:
        self._surrogates: list[Any] = []
        self._way, self._devices = _slices(sample, options, self._surrogates), devices
        self._is_done, self._steps, self._steps_taken = not _may_help(sample, options), 0, 0

    def prepare(self, evaluations: int) -> None:
        """SciPy is slow to load. An easy law should not wait for it, nor a time limit count it."""
        if not self._is_done and evaluations >= STARTS_AFTER:
            importlib.import_module("gesr_jax.sources.symmetries.reduction")

    def step(self, evaluations: int) -> Findings:
        if self._is_done or evaluations < STARTS_AFTER:
            return Findings()
        self._steps += 1
        # Hosts with different processors could round their way to different frames.
        findings: Findings | None = self._devices.from_first_host(self._catch_up)
        self._is_done = findings is None
        return findings or Findings()

    def snapshot(self) -> dict[str, Any]:
        surrogates = (
            []
            if self._is_done
            else [surrogate and list(surrogate) for surrogate in self._surrogates]
        )
        return {"steps": self._steps, "is_back": self._is_done, "surrogates": surrogates}

    def restore(self, state: dict[str, Any]) -> None:
        self._steps, self._is_done = state["steps"], self._is_done or state["is_back"]
        self._surrogates += state["surrogates"]

    def _catch_up(self) -> Findings | None:
        """None at the end of its way, along which a restored scout first skips to where it was."""
        skipped, self._steps_taken = self._steps - self._steps_taken - 1, self._steps
        work = next(itertools.islice(self._way, skipped, None), None)
        return work() if work else None


def _may_help(sample: Problem, options: Options) -> bool:
    known = sample.knowledge
    is_bound = known.restricts or sample.groups is not None or not known.loss.is_least_squares
    return bool(sample.searched_columns) and options.scaling and not is_bound


def _slices(
    sample: Problem, options: Options, surrogates: list[Any]
) -> Iterator[Callable[[], Findings]]:
    from gesr_jax.sources.symmetries.reduction import reductions

    substitution = None
    for furthest in reductions(sample, options, surrogates):
        substitution = furthest
        yield Findings
    if substitution:
        yield functools.partial(Findings, substitution)
    plain = ChangeOfVariables(
        tuple(Expression(variable(column)) for column in sample.searched_columns),
        Expression(frozen(1)),
    )
    for turned in (substitution or plain).orientations():
        for search in pair_searches(sample, turned, options):
            yield functools.partial(_found_by, search)


def _found_by(search: Callable[[], list[Node]]) -> Findings:
    return Findings(formulas=tuple(search()))
