"""The data encoder: a Set Transformer over rows, pooled to a fixed number of data tokens."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from gesr_jax.editors.layers import UNSET, Block, Part
from gesr_jax.editors.symbols import COLUMNS
from gesr_jax.editors.tables import Portrait


class DataTokens(NamedTuple):
    """The first COLUMNS stand for the columns in sight."""

    tokens: jax.Array  # [..., K, d]
    present: jax.Array  # [..., K] bool


class Encoder(Part):
    @nn.compact
    def __call__(self, portrait: Portrait) -> DataTokens:
        sizes, batch = self.sizes, portrait.has_row.shape[:-1]

        def attend(queries: jax.Array, keys: jax.Array, visible: jax.Array) -> jax.Array:
            return self.part(Block, feedforward=sizes.encoder_feedforward)(queries, visible, keys)[
                0
            ]

        def learned(name: str, count: int) -> jax.Array:
            points = self.param(name, UNSET, (count, sizes.width))
            return jnp.broadcast_to(points.astype(self.dtype), (*batch, *points.shape))

        rows = self.dense()(portrait.rows)
        for layer in range(sizes.encoder_layers):
            induced = attend(
                learned(f"inducing_{layer}", sizes.inducing_points), rows, portrait.has_row
            )
            rows = attend(rows, induced, jnp.ones(induced.shape[:-1], bool))
        rows = nn.Dropout(sizes.dropout, deterministic=not self.training)(rows)

        # All columns' summaries pass through the same weights, so what one teaches holds for all.
        summaries = self.dense()(nn.gelu(self.dense(2 * sizes.width)(portrait.summaries)))
        rest = [(0, 0)] * len(batch) + [(0, sizes.data_tokens - COLUMNS)]
        seeds = jnp.pad(summaries[..., :COLUMNS, :], [*rest, (0, 0)])
        seeds += summaries[..., COLUMNS:, :] + learned("seeds", sizes.data_tokens)
        present = jnp.pad(portrait.has_column, rest, constant_values=True)
        return DataTokens(attend(seeds, rows, portrait.has_row), present)
