"""Quasi-Newton descent with a full estimate of the inverse Hessian."""

import dataclasses

import jax
import jax.numpy as jnp

from gesr_jax.fitters.base import choose
from gesr_jax.fitters.line_search import Iterate, Line, LineSearchFitter, dot


@dataclasses.dataclass(frozen=True, kw_only=True)
class BFGS(LineSearchFitter):
    """Self-scaling Broyden-Fletcher-Goldfarb-Shanno, for up to `steps` losses and gradients."""

    def first_memory(self, here: Iterate) -> jax.Array:
        return jnp.zeros(here.point.shape + here.point.shape[-1:], here.point.dtype)

    def new_direction(self, line: Line, here: Iterate) -> tuple[jax.Array, jax.Array]:
        move, change = here.point - line.origin.point, here.gradient - line.origin.gradient
        curvature = dot(move, change)
        # The first estimate is the identity, scaled to the curvature seen on the first line.
        identity = jnp.eye(move.shape[-1], dtype=move.dtype)[None]
        first = identity * (curvature / dot(change, change))[:, None, None]
        inverse = choose(line.memory[:, 0, 0] == 0, first, line.memory)
        # After a steep start the estimate is far too small, and the update is slow to mend that.
        shortfall = curvature / dot(change, dot(inverse, change[:, None]))
        inverse *= jnp.where(shortfall > 1, shortfall, 1)[:, None, None]
        # H + (1 + y'Hy / s'y) ss' / s'y - (Hy s' + s y'H) / s'y, written as H + su' + us'.
        pulled = dot(inverse, change[:, None]) / curvature[:, None]
        half = move * ((1 + dot(change, pulled)) / (2 * curvature))[:, None] - pulled
        updated = inverse + move[:, :, None] * half[:, None] + half[:, :, None] * move[:, None]
        inverse = choose(curvature > 0, updated, line.memory)
        return -dot(inverse, here.gradient[:, None]), inverse
