"""Quasi-Newton descent that remembers only its last few moves. Optax gives the directions."""

import dataclasses
from typing import Any

import jax

from gesr_jax.fitters.base import at_least, choose
from gesr_jax.fitters.line_search import Iterate, Line, LineSearchFitter, dot


@dataclasses.dataclass(frozen=True, kw_only=True)
class LBFGS(LineSearchFitter):
    """Limited-memory BFGS over `memory` moves, for up to `steps` losses and gradients."""

    memory: int = at_least(1, default=6)

    def first_memory(self, here: Iterate) -> Any:
        rule = self._rule()
        return jax.vmap(rule.update)(here.gradient, jax.vmap(rule.init)(here.point), here.point)[1]

    def new_direction(self, line: Line, here: Iterate) -> tuple[jax.Array, Any]:
        uphill, memory = jax.vmap(self._rule().update)(here.gradient, line.memory, here.point)
        # A move without positive curvature would spoil the estimate, so it is not remembered.
        curvature = dot(here.point - line.origin.point, here.gradient - line.origin.gradient)
        forgotten = line.memory._replace(params=here.point, updates=here.gradient)
        return choose(curvature > 0, (-uphill, memory), (0 * uphill, forgotten))

    def _rule(self) -> Any:
        import optax  # slow to import, and no other fitter needs it

        return optax.scale_by_lbfgs(self.memory)
