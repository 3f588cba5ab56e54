"""Damped Gauss-Newton steps. The loop is fused into each backend's kernel."""

import dataclasses

import jax

from gesr_jax.fitters.base import Landscape, LocalFitter
from gesr_jax.kernels.contract import Effort, Fit


@dataclasses.dataclass(frozen=True, kw_only=True)
class LevenbergMarquardt(LocalFitter):
    """Tries up to `steps` points, and stops when one promises less than `tolerance` of the loss."""

    steps: int = 6
    tolerance: float = 0.01

    def descend(self, landscape: Landscape, start: jax.Array | None) -> Fit:
        return landscape.fit_from(start, Effort(self.steps, self.tolerance, landscape.to_beat))
