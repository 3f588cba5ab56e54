"""Particle swarm optimisation."""

import dataclasses

import jax
from jax import lax

from gesr_jax.fitters.base import Fitter, Landscape, at_least, best_of, choose, scattered
from gesr_jax.kernels.contract import Fit


@dataclasses.dataclass(frozen=True, kw_only=True)
class ParticleSwarm(Fitter):
    """`particles` fly for `steps` turns, from up to `reach` times a constant's size away.

    Each is pulled toward its own best point and the swarm's.
    """

    particles: int = at_least(2, default=12)
    steps: int = 20
    reach: float = 5.0
    inertia: float = 0.6
    pull: float = 1.5

    def __call__(self, key: jax.Array, landscape: Landscape) -> Fit:
        first_key, key = jax.random.split(key)
        points = scattered(first_key, landscape, self.particles, self.reach)

        def fly(turn: jax.Array, swarm: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
            points, velocity, bests, best_loss = swarm
            swarm_best = best_of(bests, best_loss).constants[:, None]
            turn_key = jax.random.fold_in(key, turn)
            luck = jax.random.uniform(turn_key, (2, *points.shape), points.dtype)
            pulls = luck[0] * (bests - points) + luck[1] * (swarm_best - points)
            velocity = self.inertia * velocity + self.pull * pulls
            points = points + velocity
            loss = landscape.losses(points)
            return points, velocity, *choose(loss < best_loss, (points, loss), (bests, best_loss))

        swarm = (points, 0 * points, points, landscape.losses(points))
        swarm = lax.fori_loop(0, self.steps, fly, swarm)
        return landscape.fit_at(best_of(*swarm[2:]).constants)
