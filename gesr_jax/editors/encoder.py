"""The data encoder: a Set Transformer over rows, pooled to a fixed number of data tokens."""

from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp

from gesr_jax.editors.layers import UNSET, Block, SizedModule
from gesr_jax.editors.symbols import COLUMNS
from gesr_jax.editors.tables import TableFeatures


class DataTokens(NamedTuple):
    """The first COLUMNS stand for the visible columns."""

    tokens: jax.Array  # [..., K, d]
    present: jax.Array  # [..., K] bool


class Encoder(SizedModule):
    @nn.compact
    def __call__(self, table_features: TableFeatures) -> DataTokens:
        sizes, has_row = self.sizes, table_features.has_row

        def attend(queries: jax.Array, keys: jax.Array, visible: jax.Array) -> jax.Array:
            block = self.part(Block, feedforward=sizes.encoder_feedforward)
            return block(queries, visible, keys)[0]

        def learned(name: str, count: int) -> jax.Array:
            points = self.param(name, UNSET, (count, sizes.width))
            return jnp.broadcast_to(points.astype(self.dtype), has_row.shape[:-1] + points.shape)

        rows = self.dense()(table_features.rows)
        for layer in range(sizes.encoder_layers):
            induced = attend(learned(f"inducing_{layer}", sizes.inducing_points), rows, has_row)
            rows = attend(rows, induced, jnp.ones(induced.shape[:-1], bool))
        rows = nn.Dropout(sizes.dropout, deterministic=not self.training)(rows)

        # All columns' summaries pass through the same weights, so what one teaches holds for all.
        summaries = self.dense()(nn.gelu(self.dense(2 * sizes.width)(table_features.summaries)))
        rest = [(0, 0)] * (has_row.ndim - 1) + [(0, sizes.data_tokens - COLUMNS)]
        seeds = jnp.pad(summaries[..., :COLUMNS, :], [*rest, (0, 0)])
        seeds += summaries[..., COLUMNS:, :] + learned("seeds", sizes.data_tokens)
        present = jnp.pad(table_features.has_column, rest, constant_values=True)
        return DataTokens(attend(seeds, rows, has_row), present)
