"""The protocol of a candidate source."""

import dataclasses
import itertools
from collections.abc import Callable, Generator, Iterator, Sequence
from typing import Any, ClassVar, NamedTuple, TypeVar

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.transforms import Reformulation
from gesr_jax.selection.polish import Polisher


class Proposal(NamedTuple):
    formulas: Sequence[Node] = ()  # over the table's columns, in the user's units
    reformulation: Reformulation | None = None  # for some islands to search


# From a source that only waits. After any other proposal, the search takes it to be at work.
IDLE = Proposal()


@dataclasses.dataclass
class SearchState:
    """What sources may read. It is brought up to date before each step."""

    problem: Problem  # a sample of a large table
    options: Options
    polisher: Callable[[], Polisher]  # fits and judges formulas as the search does at present
    reduction: ChangeOfVariables | None = None  # of the whole table, if a source found one
    nearly_exact: Node | None = None  # new in this epoch, and closer than float32 can improve on
    seems_noisy: bool = False  # whether evolution's large formulas gain little on its small ones
    is_reducing: bool = False  # whether sources are still at work in a change of variables
    evaluations: int = 0
    elites: Callable[[], list[Node]] = list  # evolution's formulas that fit best for their size

    def sample(self, rows: int, rng: np.random.Generator) -> Problem:
        """Of the largest group, without limits, a shape or a robust loss."""
        return self.problem.of_largest_group().relaxed().sample(rows, rng)

    def change_of_variables(self) -> ChangeOfVariables | None:
        """That of the symmetries, or else that of the units."""
        return self.reduction or next(iter(self.problem.knowledge.substitutions), None)

    def single_variables(self, change: ChangeOfVariables | None = None) -> list[ChangeOfVariables]:
        """The orientations of that change or this, if it reduces several columns to one group."""
        change = change or self.change_of_variables()
        if change and len(change.groups) == 1 < len(self.problem.searched_columns):
            return change.orientations()
        return []


Steps = Generator[Proposal, None, str | None]
_Step = TypeVar("_Step")


@dataclasses.dataclass(frozen=True, kw_only=True)
class Source:
    """Proposes formulas, or other ways to pose the problem. Its fields are its thresholds.

    A source need not know of units, limits, shapes or the loss: selection filters its formulas.

    Attributes:
        after: The evaluations that pass before its first step.
    """

    name: ClassVar[str]  # in `result.skipped`, `Config.without` and checkpoints
    waits_for: ClassVar[tuple[str, ...]] = ()  # sources that must have ended first
    after: int = 0

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        """A sentence for the user, if it cannot serve this problem."""
        return None

    def load(self) -> None:
        """Makes slow imports, just before the first step and outside the time limit."""

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        """Yields after each slice of work, of a few tenths of a second, which overlaps an epoch.

        A checkpoint holds `memory`, as JSON with NumPy arrays, and a resumed search calls this
        again with it. It may return a sentence like that of `why_skipped`.
        """
        yield from ()
        return None

    def reduced_steps(
        self, search: SearchState, change: ChangeOfVariables, memory: dict[str, Any]
    ) -> Steps:
        """The same, for the work in a change of variables. They start anew with each change."""
        yield from ()
        return None

    def last_step(self, finalists: Sequence[Node], polisher: Polisher) -> list[Node]:
        """More formulas, made from the finalists just before selection."""
        return []


def resumed(steps: Iterator[_Step], memory: dict[str, Any]) -> Iterator[_Step]:
    """Counts them in `memory`, and passes over those that were taken before a checkpoint."""
    for step in itertools.islice(steps, memory.setdefault("steps", 0), None):
        memory["steps"] += 1
        yield step


def at_doublings(search: SearchState, memory: dict[str, Any]) -> bool:
    """Whether the evaluations have doubled since this last held, for a source that never ends."""
    if is_due := search.evaluations >= memory.get("due", 0):
        memory["due"] = 2 * search.evaluations
    return is_due


def without_warnings(rounds: Iterator[list[Node]]) -> Iterator[list[Node]]:
    """With NumPy's warnings off during each round, and on between them."""
    while (trees := np.errstate(all="ignore")(next)(rounds, None)) is not None:
        yield trees


def why_not_rescaled(problem: Problem, options: Options) -> str | None:
    """For a source whose formulas have any form, with free coefficients."""
    if problem.knowledge.template:
        return "The template fixes the form of the formula."
    return None if options.scaling else "scaling=False allows no free coefficients."


def why_no_least_squares(problem: Problem, options: Options) -> str | None:
    """For one that also fits those coefficients to the target itself."""
    if problem.knowledge.loss.needs_raw_target:
        return "It solves least-squares problems, which this loss is not."
    return why_not_rescaled(problem, options)


def why_no_sums(
    problem: Problem, options: Options, most_columns: int, least_rows: int = 0
) -> str | None:
    """For one that builds sums of products in that way."""
    if not {op.ADD.token, op.MUL.token} <= options.operators:
        return "It needs the operators + and *."
    if not 0 < len(problem.searched_columns) <= most_columns:
        return f"It needs from 1 to {most_columns} columns that vary."
    if reason := why_no_least_squares(problem, options):
        return reason
    if least_rows and problem.of_largest_group().rows < least_rows:
        return f"It needs {least_rows} rows of one group."
    return None
