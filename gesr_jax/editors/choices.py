"""Turns the editors' logits into choices. Axes: S tables, P parents, B children each, L slots."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.editors import symbols
from gesr_jax.editors.architecture import Architecture
from gesr_jax.editors.models import NEVER
from gesr_jax.evolution.draws import Draws
from gesr_jax.language import operators as op

GROWING = 0.625  # the share of a parent's children that may be larger than it


class Litter(NamedTuple):
    """How each parent's children are made. It is static."""

    sizes: Architecture
    brood: int
    greedy: bool

    @property
    def grows(self) -> np.ndarray:
        """[B]: whether each child may be larger than its parent."""
        return np.arange(self.brood) >= round(self.brood * (1 - GROWING))


class Limits(NamedTuple):
    allowed: Any  # [S, V] bool: the symbols that may be written
    in_sight: Any  # [S, COLUMNS]
    max_size: Any  # [S]
    temperature: Any  # [] float32


def allowed_symbols(operators: frozenset[int], columns: int) -> np.ndarray:
    allowed = symbols.TOKENS == op.CONSTANT
    allowed[[symbols.of_operator(token) for token in operators]] = True
    return np.concatenate([allowed, np.arange(symbols.COLUMNS) < columns])


def chosen(greedy: bool, draws: Draws, logits: jax.Array, limits: Limits) -> jax.Array:
    """An index along the last axis: the likeliest, or one drawn by Gumbel's trick."""
    noise = 0 if greedy else limits.temperature * jnp.log(-jnp.log(draws.uniform(logits.shape)))
    level = jnp.where(logits > NEVER / 2, jnp.clip(logits - noise, -4000, 4000), -8000)
    # The index rides in the lowest byte, since a plain maximum is much faster than argmax.
    index = jax.lax.broadcasted_iota(jnp.int32, logits.shape, logits.ndim - 1)
    return jnp.max((level * 1000).astype(jnp.int32) * 256 + index, axis=-1) & 255


def chosen_places(litter: Litter, draws: Draws, logits: jax.Array, limits: Limits) -> jax.Array:
    """[P, B, L] -> [P, B]. Greedy children with one goal take the best places in turn."""
    if not litter.greedy:
        return chosen(False, draws, logits, limits)
    ranks = (np.arange(litter.brood) - litter.grows * np.sum(~litter.grows)).astype(np.int32)
    count = jnp.maximum(jnp.sum(logits > NEVER / 2, axis=-1, keepdims=True), 1)
    order = jnp.argsort(-logits, axis=-1)
    return jnp.take_along_axis(order, ranks[None, :, None] % count, axis=-1)[..., 0]
