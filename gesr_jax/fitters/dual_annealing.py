"""Generalised simulated annealing (Tsallis and Stariolo), then a local search from its best."""

import dataclasses
import math

import jax
import jax.numpy as jnp
from jax import lax

from gesr_jax.fitters.base import Fitter, Landscape, Point, at_least, best_of, choose, search_radius
from gesr_jax.fitters.bfgs import BFGS
from gesr_jax.kernels.contract import Fit

VISIT, ACCEPT = 2.62, -5.0  # the shapes of the two distributions, as in SciPy
FIRST_TEMPERATURE = 5.0  # the first few jumps span the whole range; the last are a thousandth of it

State = tuple[jax.Array, jax.Array, Point]  # the chains [P, K, F], their losses, the best so far


@dataclasses.dataclass(frozen=True, kw_only=True)
class DualAnnealing(Fitter):
    """`chains` cool for `steps` turns within `reach` times a constant's size of where it is.

    BFGS then takes `local_steps` from the best point seen.
    """

    chains: int = at_least(1, default=6)
    steps: int = 30
    reach: float = 5.0
    local_steps: int = 30

    def __call__(self, key: jax.Array, landscape: Landscape) -> Fit:
        centre, radius = landscape.start[:, None], search_radius(landscape, self.reach)

        def cool(turn: jax.Array, state: State) -> State:
            places, losses, best = state  # places are in [-1, 1] of the radius
            jump_key, accept_key = jax.random.split(jax.random.fold_in(key, turn))
            cooling = (2 ** (VISIT - 1) - 1) / ((turn.astype(places.dtype) + 2) ** (VISIT - 1) - 1)
            temperature = FIRST_TEMPERATURE * cooling
            jumps = temperature ** (1 / (3 - VISIT)) * _visits(jump_key, places)
            # Jumps far past the range have no digits left to wrap, so they land anywhere.
            anywhere = jax.random.uniform(jump_key, places.shape, places.dtype, -1, 1)
            trial = jnp.where(jnp.abs(jumps) < 100, (places + jumps + 1) % 2 - 1, anywhere)
            loss = landscape.losses(centre + trial * radius)
            found = best_of(centre + trial * radius, loss)
            # The rise is in log loss, so that the temperature means the same on any table.
            base = 1 - (1 - ACCEPT) * jnp.log(loss / losses) / temperature
            luck = jax.random.uniform(accept_key, loss.shape, loss.dtype)
            accepted = (loss < losses) | (luck ** (1 - ACCEPT) < base)
            best = choose(found.loss < best.loss, found, best)
            return *choose(accepted, (trial, loss), (places, losses)), best

        first = landscape.losses(centre)
        places = jnp.zeros((len(centre), self.chains, centre.shape[-1]), centre.dtype)
        losses = jnp.repeat(first, self.chains, axis=1)
        state = (places, losses, Point(landscape.start, first[:, 0]))
        best = lax.fori_loop(0, self.steps, cool, state)[2]
        return BFGS(steps=self.local_steps).descend(landscape, best.constants)


def _visits(key: jax.Array, like: jax.Array) -> jax.Array:
    """Draws from the q-Gaussian of shape VISIT, by the generalised Box-Muller transform."""
    u = jax.random.uniform(jax.random.fold_in(key, 0), (2, *like.shape), like.dtype, 1e-4, 1)
    q = (1 + VISIT) / (3 - VISIT)
    return jnp.sqrt(2 * (u[0] ** (1 - q) - 1) / (q - 1)) * jnp.cos(2 * math.pi * u[1])
