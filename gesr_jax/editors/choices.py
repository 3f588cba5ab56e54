"""Turns the editors' logits into choices. Axes: S tables, P parents, B children each, L slots."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.editors import symbols
from gesr_jax.editors.activations import NEVER
from gesr_jax.editors.architecture import Architecture
from gesr_jax.evolution.draws import Draws
from gesr_jax.language import operators as op

GROWING = 0.625  # the share of a parent's children that may be larger than it


class OffspringSpec(NamedTuple):
    """How each parent's children are made. It is static."""

    sizes: Architecture
    per_parent: int
    greedy: bool

    @property
    def grows(self) -> np.ndarray:
        """[B]: whether each child may be larger than its parent."""
        return np.arange(self.per_parent) >= round(self.per_parent * (1 - GROWING))


class SamplingLimits(NamedTuple):
    allowed: Any  # [S, V] bool: the symbols that may be written
    visible_columns: Any  # [S, COLUMNS]
    max_size: Any  # [S]
    temperature: Any  # [] float32


def allowed_symbols(operators: frozenset[int], columns: int) -> np.ndarray:
    allowed = symbols.TOKENS == op.CONSTANT
    allowed[[symbols.of_operator(token) for token in operators if token in symbols.BUILT_IN]] = True
    return np.concatenate([allowed, np.arange(symbols.COLUMNS) < columns])


def chosen(greedy: bool, draws: Draws, logits: jax.Array, limits: SamplingLimits) -> jax.Array:
    """An index along the last axis, of a logit above NEVER if there is any."""
    level = jnp.where(jnp.isnan(logits), 0, logits)
    gap = level - level.max(axis=-1, keepdims=True)
    is_reached = gap == 0
    if not greedy:
        # One draw a row. Gumbel's trick takes two logarithms an entry, and doubles a span's cost.
        odds = jnp.exp(gap / jnp.maximum(limits.temperature, 1e-6))
        before = odds @ np.tri(logits.shape[-1], k=-1, dtype=np.float32).T
        point = draws.uniform((*logits.shape[:-1], 1)) * odds.sum(axis=-1, keepdims=True)
        is_reached = (odds > 0) & (before <= point)
    # A plain maximum is much faster than argmax.
    index = jax.lax.broadcasted_iota(jnp.int32, logits.shape, logits.ndim - 1)
    return jnp.max(jnp.where(is_reached, index, 0), axis=-1)


def chosen_places(
    spec: OffspringSpec, draws: Draws, logits: jax.Array, limits: SamplingLimits
) -> jax.Array:
    """[P, B, L] -> [P, B]. Greedy children with one goal take the best places in turn."""
    if not spec.greedy:
        return chosen(False, draws, logits, limits)
    ranks = (np.arange(spec.per_parent) - spec.grows * np.sum(~spec.grows)).astype(np.int32)
    count = jnp.maximum(jnp.sum(logits > NEVER / 2, axis=-1, keepdims=True), 1)
    order = jnp.argsort(-logits, axis=-1)
    return jnp.take_along_axis(order, ranks[None, :, None] % count, axis=-1)[..., 0]
