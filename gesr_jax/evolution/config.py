"""The thresholds and switches of the islands."""

import dataclasses

from gesr_jax.problem.transforms import TargetTransform

_NONE = TargetTransform.NONE


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvolutionConfig:
    """A part of `Config`.

    Attributes:
        target_transforms: The functions of the target that new islands take in turn.
        relaxed: Whether each new island in turn ignores limits, a shape and a robust loss.
        patience: Generations without progress before an island restarts.
        small_patience: The same for small generations.
        progress: The fall in log loss, beyond the price of the nodes, that counts as progress.
        growth_evaluations: After so many, scaled to the generation, noise makes the sample grow.
        wait_after_growth: The share of that wait after a growth, which starts with fitted parents.
        refining_share: Of the islands, which refine the best formulas of a noisy table.
    """

    # The lengths of these cycles and of those in `island_configs` are coprime, so that every
    # pairing comes up.
    target_transforms: tuple[TargetTransform, ...] = (
        *(_NONE, _NONE, TargetTransform.SQUARE, _NONE),
        *(TargetTransform.INVERSE, TargetTransform.EXP, TargetTransform.LOG),
    )
    relaxed: tuple[bool, ...] = (False, True, True, False, True)
    patience: float = 32
    small_patience: float = 48
    progress: float = 0.2
    growth_evaluations: int = 250_000
    wait_after_growth: float = 0.3
    refining_share: float = 0.5
