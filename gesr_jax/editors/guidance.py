"""How much of a search the editors guide, and from when."""

import dataclasses
import math
from typing import Any

from gesr_jax.editors.architecture import Architecture
from gesr_jax.editors.weights import Editors, load_editors
from gesr_jax.evolution.generation import Sizes
from gesr_jax.evolution.guides import GuidanceSchedule, Guide
from gesr_jax.evolution.hardware import Placement
from gesr_jax.evolution.paper_steps import GeneEditor
from gesr_jax.fitters import Fitter
from gesr_jax.problem.options import check_between, check_switch, check_whole, suggestion


@dataclasses.dataclass(frozen=True, kw_only=True)
class Guidance:
    """The settings behind `guidance=`. The defaults are those of "both".

    Attributes:
        mutation: The share of parents whose children the mutation editor writes.
        crossover: The share that the crossover editor crosses. The rest are edited at random.
        greedy: Whether the editors take their likeliest choices instead of sampling. By
            default they sample, except under `strategy="paper"`.
        temperature: Of the sampling. Above 1 it is bolder than the editors' own odds.
        first_population_only: Whether they only write the programs that an island starts from.
        after: The evaluations that pass before they join.
    """

    mutation: float = 0.625
    crossover: float = 0.125
    greedy: bool | None = None
    temperature: float = 1.0
    first_population_only: bool = False
    after: int = 0

    def __post_init__(self) -> None:
        for name, most in (("mutation", 1), ("crossover", 1), ("temperature", 100)):
            check_between(name, getattr(self, name), 0, most)
        if self.mutation + self.crossover > 1 + 1e-9:
            raise ValueError(
                "mutation and crossover are shares, and must not add up to more than 1."
            )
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


NAMED = {
    "none": Guidance(mutation=0, crossover=0),
    "mutation": Guidance(mutation=0.75, crossover=0),
    "both": Guidance(),
}

# The cost model of "auto". It is fixed, since a clock would keep a seed from repeating. Where the
# kernel fits by LM, a guided child costs about twenty random ones, so only the leaders get any.
# With another fitter, or the JAX machine on a CPU, a child's fit costs more than its writing. An
# accelerator gains more on the editors' matrix products than on fitting.
CHEAP_CANDIDATES = Guidance(mutation=1 / 256, crossover=0, after=150_000)
DEAR_CANDIDATES = Guidance(mutation=0.5, crossover=0, after=10_000)
ACCELERATED = Guidance(mutation=1 / 16, crossover=0, after=1_000_000)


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


def guidance_schedule(
    guidance: Guidance | None, editors: Editors | None, placement: Placement, fitter: Fitter
) -> GuidanceSchedule | None:
    """For the archive strategy."""
    chosen = guidance or automatic(editors, placement, fitter)

    def build(sizes: Sizes) -> Guide:
        from gesr_jax.editors.guide import EditorGuide  # an easy table should not wait for Flax

        return EditorGuide(load_editors(editors), chosen, placement, sizes)

    return GuidanceSchedule(chosen.after, build) if chosen.mutation or chosen.crossover else None


def gene_editor(
    guidance: Guidance | None, editors: Editors | None, placement: Placement
) -> GeneEditor | None:
    """For the paper's strategy, in which an editor guides every edit of its kind, or none."""
    if guidance and not (guidance.mutation or guidance.crossover):
        return None
    if guidance and (guidance.after or guidance.first_population_only):
        raise ValueError("strategy='paper' has no use for `after` or `first_population_only`.")
    from gesr_jax.editors.genes import BertEditor

    loaded, device = load_editors(editors), placement.devices.members[0]
    if guidance is None:
        return BertEditor(loaded, device, crosses=loaded.has_crossover)
    is_greedy = guidance.greedy is None or guidance.greedy
    return BertEditor(
        loaded,
        device,
        guidance.mutation > 0,
        guidance.crossover > 0,
        is_greedy,
        guidance.temperature,
    )


def automatic(editors: Editors | None, placement: Placement, fitter: Fitter) -> Guidance:
    """Larger editors than the package's own get fewer parents, and so about the same time."""
    guidance = CHEAP_CANDIDATES if placement.devices.platform == "cpu" else ACCELERATED
    if placement.fits_slowly(fitter):
        guidance = DEAR_CANDIDATES
    cost = _pass_cost(editors.architecture) / _pass_cost(Architecture()) if editors else 1
    share, after = guidance.mutation / max(cost, 1), guidance.after * len(placement.devices)
    return dataclasses.replace(guidance, mutation=share, after=after)


def _pass_cost(sizes: Architecture) -> float:
    """Multiplications in the mutation editor's layers."""
    tokens = sizes.length + sizes.data_tokens
    return (
        sizes.mutation_layers
        * tokens
        * sizes.width
        * (4 * sizes.width + 2 * sizes.feedforward + 2 * tokens)
    )
