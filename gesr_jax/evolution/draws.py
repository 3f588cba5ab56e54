"""Random choices for one generation, from a hash of the seed and a running count.

On a CPU, `jax.random` would take a fifth of a generation's time and much of its compilation.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.evolution.grammar import TABLE_SIZE

Key = tuple[jax.Array, jax.Array]  # a seed [2] and a generation, both uint32


class Draws:
    """Hands out independent random numbers while a function is traced."""

    def __init__(self, seed: jax.Array, generation: jax.Array) -> None:
        self._key = scramble(seed[0] + scramble(jnp.asarray(generation) ^ seed[1]))
        self._used = 0

    def _bits(self, shape: tuple[int, ...]) -> jax.Array:
        """16 random bits each."""
        start, self._used = self._used, self._used + math.prod(shape)
        counts = jnp.arange(start, self._used, dtype=jnp.uint32).reshape(shape)
        return (scramble(counts * np.uint32(0x9E3779B1) ^ self._key) >> 16).astype(jnp.int32)

    def below(self, limit: jax.Array | int, shape: tuple[int, ...]) -> jax.Array:
        return (self._bits(shape) * limit) >> 16

    def uniform(self, shape: tuple[int, ...]) -> jax.Array:
        return (self._bits(shape).astype(jnp.float32) + 0.5) / 65536

    def entries(self, tables: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        """Draws from each island's table [I, TABLE_SIZE]; `shape` starts with I."""
        island = jax.lax.broadcasted_iota(jnp.int32, shape, 0)
        return pick(tables.reshape(-1), island * TABLE_SIZE + self.below(TABLE_SIZE, shape))

    def constants(self, shape: tuple[int, ...]) -> jax.Array:
        """Mostly near 1, of either sign, with tails that reach a few decades."""
        share = self.uniform(shape)
        sign = jnp.where(self.below(3, shape) == 0, -1, 1)
        odds = share / (1 - share)
        return sign * jnp.sqrt(odds * jnp.sqrt(odds))


def scramble(words: jax.Array) -> jax.Array:
    """MurmurHash3's final mix of uint32: every input bit reaches every output bit."""
    words = (words ^ (words >> 16)) * np.uint32(0x85EBCA6B)
    words = (words ^ (words >> 13)) * np.uint32(0xC2B2AE35)
    return words ^ (words >> 16)


def pick(array: jax.Array, index: jax.Array) -> jax.Array:
    """`array[index]` for indices in range, without the cost of checking them."""
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)
