"""The downhill simplex, which needs no gradient."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax

from gesr_jax.fitters.base import Landscape, LocalFitter, Point, best_of, choose
from gesr_jax.kernels.contract import Fit

FIRST_EDGE = 0.2  # of a constant's size, or of 0.5 if that is more

State = tuple[jax.Array, jax.Array, jax.Array]  # turns taken, corners [P, F + 1, F], their losses


@dataclasses.dataclass(frozen=True, kw_only=True)
class NelderMead(LocalFitter):
    """Up to `steps` moves; stops when the corners' losses agree to `tolerance`."""

    steps: int = 60
    tolerance: float = 1e-4

    def descend(self, landscape: Landscape, start: jax.Array | None) -> Fit:
        start = landscape.start if start is None else start
        free = start.shape[1]
        edges = FIRST_EDGE * jnp.maximum(jnp.abs(start), 0.5) * landscape.present
        corners = start[:, None] + jnp.eye(free + 1, free, -1, start.dtype)[None] * edges[:, None]
        # A program with n constants has n + 1 corners; the spare ones are never looked at.
        used = jnp.pad(landscape.present, ((0, 0), (1, 0)), constant_values=True)

        def is_active(losses: jax.Array) -> jax.Array:
            highest = jnp.max(jnp.where(used, losses, 0), axis=1)
            lowest = jnp.min(jnp.where(used, losses, jnp.inf), axis=1)
            return highest > (1 + self.tolerance) * lowest

        def move(state: State) -> State:
            turns, corners, losses = state
            return turns + 1, *_move(landscape, corners, losses, used, is_active(losses))

        state = (jnp.int32(0), corners, landscape.losses(corners))
        state = lax.while_loop(lambda s: (s[0] < self.steps) & is_active(s[2]).any(), move, state)
        return landscape.fit_at(best_of(state[1], jnp.where(used, state[2], jnp.inf)).constants)


def _move(
    landscape: Landscape, corners: jax.Array, losses: jax.Array, used: jax.Array, active: jax.Array
) -> tuple[jax.Array, jax.Array]:
    programs = jnp.arange(len(corners))
    index = jnp.argmax(jnp.where(used, losses, -1), axis=1)
    worst = Point(corners[programs, index], losses[programs, index])
    others = used & (jnp.arange(used.shape[1])[None] != index[:, None])
    centre = jnp.sum(jnp.where(others[..., None], corners, 0), axis=1)
    centre /= jnp.maximum(others.sum(axis=1, keepdims=True), 1).astype(centre.dtype)
    best = best_of(corners, jnp.where(used, losses, jnp.inf))

    def try_at(distance: jax.Array | float, wanted: jax.Array) -> Point:
        point = centre + distance * (centre - worst.constants)
        return Point(point, landscape.losses(point[:, None], wanted)[:, 0])

    reflected = try_at(1.0, active)
    expands = reflected.loss < best.loss
    contracts = reflected.loss >= jnp.max(jnp.where(others, losses, 0), axis=1)
    distance = jnp.where(expands, 2.0, jnp.where(reflected.loss < worst.loss, 0.5, -0.5))
    second = try_at(distance[:, None].astype(centre.dtype), active & (expands | contracts))
    new = choose(second.loss < reflected.loss, second, reflected)
    new = choose(new.loss < worst.loss, new, worst)
    corners = corners.at[programs, index].set(new.constants)
    losses = losses.at[programs, index].set(new.loss)

    shrinks = active & contracts & ~(second.loss < jnp.minimum(reflected.loss, worst.loss))

    def shrink() -> tuple[jax.Array, jax.Array]:
        nearer = (corners + best.constants[:, None]) / 2
        return choose(shrinks, (nearer, landscape.losses(nearer, shrinks)), (corners, losses))

    return lax.cond(shrinks.any(), shrink, lambda: (corners, losses))
