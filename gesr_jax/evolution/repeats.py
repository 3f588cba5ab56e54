"""A memory of recent programs, so that few are fitted twice."""

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.evolution.draws import Draws, pick, scramble
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population

LEAST_MEMORY, REMEMBERED_GENERATIONS = 1 << 18, 32
RETRY_SHARE = 0.15  # of repeats with constants, whose new start may end somewhere better


def empty_memory(children: int = 0) -> np.ndarray:
    """For generations of that many."""
    return np.zeros(max(LEAST_MEMORY, REMEMBERED_GENERATIONS * children), np.uint32)


def fingerprints(tokens: jax.Array, salt: jax.Array) -> jax.Array:
    """`tokens` [I, C, L] and islands' salts [I] -> [I, C] uint32, odd if there are constants."""
    by_slot = np.random.default_rng(0).integers(2**32, size=tokens.shape[-1], dtype=np.uint32) | 1
    mixed = tokens.astype(jnp.uint32) * by_slot[None, None]
    # The low six bits count constants, so that one pass over the tokens gives both.
    words = ((mixed ^ (mixed >> 15)) << 6) + (tokens == op.CONSTANT)
    total = jnp.sum(words, axis=-1, dtype=jnp.uint32)
    return scramble(total + salt[:, None]) >> 1 << 1 | (total & 63 > 0)


def new_and_retried(
    draws: Draws, memory: jax.Array, hashes: jax.Array
) -> tuple[jax.Array, jax.Array]:
    """Which programs are new, and which repeats get another try."""
    new = pick(memory, _places(memory, hashes)) != hashes
    return new, ~new & (hashes & 1 > 0) & (draws.uniform(hashes.shape) < RETRY_SHARE)


def new_starts(draws: Draws, programs: Population, retried: jax.Array) -> jax.Array:
    """The constants, about half of them rescaled at random where a program is `retried`.

    The best programs repeat most, so they get many starts, and can leave a wrong frequency.
    """
    luck = draws.uniform(programs.tokens.shape)
    moves = retried[..., None] & (programs.tokens == op.CONSTANT) & (luck < 0.5)
    odds = 2 * luck / (1 - 2 * luck)
    return jnp.where(moves, programs.constants * jnp.sqrt(odds), programs.constants)


def remember(memory: jax.Array, hashes: jax.Array) -> jax.Array:
    # Clearing and then taking the maximum settles clashes the same way on every device.
    places = _places(memory, hashes)
    return memory.at[places].set(0).at[places].max(hashes)


def _places(memory: jax.Array, hashes: jax.Array) -> jax.Array:
    return ((hashes >> 1) % len(memory)).astype(jnp.int32)
