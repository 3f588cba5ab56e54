"""When the editors join a search, and with what share of it."""

import dataclasses

from gesr_jax.editors.architecture import Architecture
from gesr_jax.editors.guidance import Guidance
from gesr_jax.editors.weights import Editors, load_editors
from gesr_jax.evolution.generation import Sizes
from gesr_jax.evolution.guides import GuidanceSchedule, Guide
from gesr_jax.evolution.hardware import Placement
from gesr_jax.evolution.paper_steps import GeneEditor
from gesr_jax.fitters import Fitter
from gesr_jax.language import operators as op
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem

# The cost model of "auto". It is fixed, since a clock would keep a seed from repeating. Where the
# kernel fits by LM, an editor's child costs about twenty random ones, so only the fittest get any.
# With another fitter, or the JAX machine on a CPU, a child's fit costs more than its writing. On
# an accelerator much of a pass's time is fixed, so passes are large, and rare unless they pay.
CHEAP_CANDIDATES = Guidance(
    mutation=1 / 256, crossover=0, insertion=1 / 8, adaptive=True, after=150_000
)
COSTLY_CANDIDATES = Guidance(mutation=0.5, crossover=0, after=10_000)
ACCELERATED = Guidance(mutation=1 / 4, crossover=0, insertion=1 / 8, adaptive=True, after=1_000_000)
SHIPPED_SIZES = Architecture(length=48, span=24)  # which a search knows before it loads them
LEAST_INSERTION_ROWS = 50  # on fewer, some of so many terms fit by chance


def why_no_insertion(problem: Problem, options: Options) -> str | None:
    if problem.knowledge.template:
        return "The template fixes the form of the formula."
    if problem.knowledge.loss.needs_raw_target:
        return "It solves least-squares problems, which this loss is not."
    if not {op.ADD.token, op.MUL.token} <= options.operators:
        return "It needs the operators + and *."
    if problem.of_largest_group().rows < LEAST_INSERTION_ROWS:
        return f"It needs {LEAST_INSERTION_ROWS} rows of one group."
    return None


def guidance_schedule(
    guidance: Guidance, editors: Editors | None, placement: Placement
) -> GuidanceSchedule | None:
    """For the archive strategy."""
    uses_editors = guidance.mutation or guidance.crossover

    def build(sizes: Sizes) -> list[Guide]:
        # An easy table never needs these.
        from gesr_jax.editors.guide import EditorGuide
        from gesr_jax.editors.insertion.guide import InsertionGuide

        guides: list[Guide] = []
        if uses_editors:
            guides.append(EditorGuide(load_editors(editors), guidance, placement, sizes))
        if guidance.insertion:  # last, since it leaves the children that the editors wrote
            guides.append(InsertionGuide(guidance, placement, sizes))
        return guides

    return GuidanceSchedule(guidance.after, build) if uses_editors or guidance.insertion else None


def gene_editor(
    guidance: Guidance | None, editors: Editors | None, placement: Placement
) -> GeneEditor | None:
    """For the paper's strategy, in which an editor guides every edit of its kind, or none."""
    if guidance and (guidance.insertion or guidance.adaptive):
        raise ValueError("strategy='paper' has no use for `insertion` or `adaptive`.")
    if guidance and not (guidance.mutation or guidance.crossover):
        return None
    if guidance and (guidance.after or guidance.first_population_only):
        raise ValueError("strategy='paper' has no use for `after` or `first_population_only`.")
    from gesr_jax.editors.genes import BertEditor

    loaded, device = load_editors(editors), placement.devices.members[0]
    if guidance is None:
        return BertEditor(loaded, device, crosses=loaded.has_crossover)
    is_greedy = guidance.greedy is None or guidance.greedy
    mutates, crosses = guidance.mutation > 0, guidance.crossover > 0
    return BertEditor(loaded, device, mutates, crosses, is_greedy, guidance.temperature)


def automatic(editors: Editors | None, placement: Placement, fitter: Fitter) -> Guidance:
    """Larger editors than the package's own get fewer parents, and so about the same time."""
    guidance = CHEAP_CANDIDATES if placement.devices.platform == "cpu" else ACCELERATED
    if placement.fits_slowly(fitter):
        guidance = COSTLY_CANDIDATES
    cost = _pass_cost(editors.architecture) / _pass_cost(SHIPPED_SIZES) if editors else 1
    share, after = guidance.mutation / max(cost, 1), guidance.after * len(placement.devices)
    return dataclasses.replace(guidance, mutation=share, after=after)


def _pass_cost(sizes: Architecture) -> float:
    """Multiplications in the mutation editor's layers."""
    tokens = sizes.length + sizes.data_tokens
    per_token = sizes.width * (4 * sizes.width + 2 * sizes.feedforward + 2 * tokens)
    return sizes.mutation_layers * tokens * per_token
