"""How much of a search the editors guide, and from when."""

import dataclasses
import math
from typing import Any

from gesr_jax.editors.weights import Editors
from gesr_jax.evolution.guides import FOR_EVER, Periods
from gesr_jax.problem.options import check_between, check_switch, check_whole, suggestion

SLOWEST = 16  # an adaptive guide keeps one pass in so many, to show when it pays again


@dataclasses.dataclass(frozen=True, kw_only=True)
class Guidance:
    """The settings behind `guidance=`. The defaults are those of "both".

    Attributes:
        mutation: The share of parents whose children the mutation editor writes.
        crossover: The share that the crossover editor crosses.
        insertion: The share that get a term chosen by a score test, which needs no editor. The
            rest are edited at random.
        adaptive: Whether those shares are only the most. The editors, and term insertion, then
            run less often while they gain less for their cost than random edits do.
        greedy: Whether the editors take their likeliest choices instead of sampling. By
            default they sample, except under `strategy="paper"`.
        temperature: Of the sampling. Above 1 it is bolder than the editors' own odds.
        first_population_only: Whether they only write the programs that an island starts from.
        after: The evaluations that pass before they join.
    """

    mutation: float = 0.625
    crossover: float = 0.125
    insertion: float = 0.0
    adaptive: bool = False
    greedy: bool | None = None
    temperature: float = 1.0
    first_population_only: bool = False
    after: int = 0

    def __post_init__(self) -> None:
        for name in ("mutation", "crossover", "insertion"):
            check_between(name, getattr(self, name), 0, 1)
        check_between("temperature", self.temperature, 0, 100)
        if self.mutation + self.crossover + self.insertion > 1 + 1e-9:
            raise ValueError(
                f"mutation={self.mutation}, crossover={self.crossover} and "
                f"insertion={self.insertion} are shares, and must not add up to more than 1."
            )
        if self.insertion and self.first_population_only:
            raise ValueError("insertion needs parents, which a first population does not have.")
        check_switch("adaptive", self.adaptive)
        check_switch("greedy", self.greedy or False)
        check_switch("first_population_only", self.first_population_only)
        check_whole("after", self.after, 0)

    def parents(self, count: int) -> tuple[int, int]:
        """How many of an island's `count` parents are mutated, and how many crossed."""
        crossed = min(math.ceil(self.crossover * count), count - (self.mutation > 0))
        return min(math.ceil(self.mutation * count), count - crossed), crossed

    def period(self, count: int) -> int:
        """A share of less than one parent is met by guiding only one generation in so many."""
        return max(round(1 / ((self.mutation + self.crossover) * count)), 1)

    def period_range(self, shortest: int) -> Periods:
        """Of a guide whose share is met by a pass in so many generations."""
        if self.first_population_only:  # a new island brings a pass
            return Periods(FOR_EVER, FOR_EVER)
        return Periods(max(shortest, 1), max(shortest, 1) * (SLOWEST if self.adaptive else 1))


NAMED = {
    "none": Guidance(mutation=0, crossover=0),
    "mutation": Guidance(mutation=0.75, crossover=0),
    "both": Guidance(),
}


def check_guidance(guidance: Any, editors: Editors | None) -> Guidance | None:
    """None for "auto"."""
    names = ["auto", *NAMED]
    if not isinstance(guidance, Guidance):
        if not (isinstance(guidance, str) and guidance in names):
            raise ValueError(
                f"guidance must be one of {', '.join(map(repr, names))} or a Guidance, "
                f"got {guidance!r}.{suggestion(str(guidance), names)}"
            )
        guidance = NAMED.get(guidance)
    if guidance and guidance.crossover and editors and not editors.has_crossover:
        raise ValueError("These editors have had no crossover training. Use guidance='mutation'.")
    return guidance
