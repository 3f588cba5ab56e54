"""The thresholds and switches of the islands."""

import dataclasses

from gesr_jax.evolution.archive import LARGE_SIZE
from gesr_jax.problem.transforms import TargetTransform

_NONE = TargetTransform.NONE


@dataclasses.dataclass(frozen=True, kw_only=True)
class EvolutionConfig:
    """A part of `Config`.

    Attributes:
        target_transforms: The functions of the target that islands take in turn.
        relaxed: Whether each island in turn ignores limits, a shape and a robust loss.
        growth_evaluations: After so many, scaled to the generation, noise makes the sample grow.
        wait_after_growth: The share of that wait after a growth, which starts with fitted parents.
        refining_share: Of the islands, which refine the best formulas of a noisy table.
        large_sizes: The range of the size beyond which programs seldom breed.
        rows_a_node: Within that range, the size follows the sample's rows, since few rows cannot
            support a long formula.
        stops_hopeless_fits: Whether a fit ends once it is unlikely to earn a place in the archive.
    """

    # The lengths of these cycles and of those in `island_configs` are coprime, so that the
    # pairings differ.
    target_transforms: tuple[TargetTransform, ...] = (
        *(_NONE, _NONE, TargetTransform.SQUARE, _NONE),
        *(TargetTransform.INVERSE, TargetTransform.EXP, TargetTransform.LOG),
    )
    relaxed: tuple[bool, ...] = (False, True, True, False, True)
    growth_evaluations: int = 250_000
    wait_after_growth: float = 0.3
    refining_share: float = 0.5
    large_sizes: tuple[float, float] = (LARGE_SIZE, 28)
    rows_a_node: float = 4
    stops_hopeless_fits: bool = True

    def large_size(self, rows: int) -> float:
        return min(max(rows / self.rows_a_node, self.large_sizes[0]), self.large_sizes[1])
