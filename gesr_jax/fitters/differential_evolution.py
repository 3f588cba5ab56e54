"""Differential evolution."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import lax

from gesr_jax.fitters.base import Fitter, Landscape, at_least, best_of, choose, scattered
from gesr_jax.kernels.contract import Fit


@dataclasses.dataclass(frozen=True, kw_only=True)
class DifferentialEvolution(Fitter):
    """best/1/bin on `members` for `steps` turns, from up to `reach` times a constant's size away.

    As in SciPy, the weight of a difference is drawn from 0.5 to 1.
    """

    members: int = at_least(4, default=12)
    steps: int = 20
    reach: float = 5.0
    crossover: float = 0.7

    def __call__(self, key: jax.Array, landscape: Landscape) -> Fit:
        first_key, key = jax.random.split(key)
        points = scattered(first_key, landscape, self.members, self.reach)
        count, free = landscape.present.sum(axis=1)[:, None, None], points.shape[-1]

        def evolve(step: jax.Array, state: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            points, losses = state
            shape = (*losses.shape, free + 4)
            luck = jax.random.uniform(jax.random.fold_in(key, step), shape, points.dtype)
            crossing = luck[..., :free]
            one, gap, weight, forced = jnp.split(luck[..., free:], 4, -1)
            one = (one * self.members).astype(jnp.int32)
            other = (one + 1 + (gap * (self.members - 1)).astype(jnp.int32)) % self.members
            a, b = (jnp.take_along_axis(points, i, axis=1, mode="clip") for i in (one, other))
            mutant = best_of(points, losses).constants[:, None] + (0.5 + weight / 2) * (a - b)
            # At least one of the program's own constants always comes from the mutant.
            always = jnp.arange(free)[None, None] == (forced * count).astype(jnp.int32)
            trial = jnp.where((crossing < self.crossover) | always, mutant, points)
            loss = landscape.losses(trial)
            return choose(loss < losses, (trial, loss), state)

        state = lax.fori_loop(0, self.steps, evolve, (points, landscape.losses(points)))
        return landscape.fit_at(best_of(*state).constants)
