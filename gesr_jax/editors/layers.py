"""The attention blocks that the data encoder and both editors are built from."""

from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from gesr_jax.editors.architecture import Architecture

# Training draws the first weights itself. Flax traces each initialiser whenever a model is applied,
# so random ones would slow every start.
UNSET = nn.initializers.zeros


class Embed(nn.Embed):
    """For training, as a product with one-hot rows. The class's name is part of the weights' paths.

    The gradient of a look-up is a scatter, whose many updates to a few rows queue up on a GPU.
    """

    def __call__(self, inputs: jax.Array) -> jax.Array:
        rows = nn.one_hot(inputs, self.num_embeddings, dtype=self.dtype)
        return rows @ self.embedding.astype(self.dtype)


class SizedModule(nn.Module):
    """Anything built to the architecture's sizes. Weights stay float32 whatever `dtype` is."""

    sizes: Architecture
    dtype: Any = jnp.float32
    training: bool = False

    @nn.nowrap
    def part(self, kind: Any, **more: Any) -> Any:
        return kind(self.sizes, self.dtype, self.training, **more)

    @nn.nowrap
    def dense(self, width: int | None = None, **more: Any) -> nn.Dense:
        return nn.Dense(width or self.sizes.width, dtype=self.dtype, kernel_init=UNSET, **more)

    @nn.nowrap
    def embedding(self, count: int, **more: Any) -> nn.Embed:
        kind = Embed if self.training else nn.Embed
        return kind(count, self.sizes.width, self.dtype, embedding_init=UNSET, **more)

    @nn.nowrap
    def norm(self, **more: Any) -> nn.RMSNorm:
        return nn.RMSNorm(dtype=self.dtype, **more)


class Block(SizedModule):
    """`queries` [..., Q, d] attend to the `visible` [..., K] of `keys`, or of themselves."""

    feedforward: int = 0

    @nn.compact
    def __call__(
        self, queries: jax.Array, visible: jax.Array, keys: jax.Array | None = None
    ) -> tuple[jax.Array, None]:
        dropout = nn.Dropout(self.sizes.dropout, deterministic=not self.training)
        attention = nn.MultiHeadDotProductAttention(
            self.sizes.heads,
            dtype=self.dtype,
            dropout_rate=self.sizes.dropout,
            deterministic=not self.training,
            use_bias=False,
            kernel_init=UNSET,
        )
        normed = self.norm()(queries)
        keys = normed if keys is None else self.norm()(keys)
        state = queries + dropout(attention(normed, keys, mask=visible[..., None, None, :]))
        hidden = nn.gelu(self.dense(self.feedforward)(self.norm()(state)))
        return state + dropout(self.dense()(hidden)), None  # the None is for `nn.scan`


class Bert(SizedModule):
    """Self-attention over the data tokens and the symbols of each of G programs."""

    layers: int = 1

    @nn.compact
    def __call__(
        self, data: jax.Array, has_data: jax.Array, text: jax.Array, has_text: jax.Array
    ) -> tuple[jax.Array, jax.Array]:
        """`data` [..., G, K, d] and `text` [..., G, L, d], after the last layer."""
        has_data = jnp.repeat(has_data[..., None, :], text.shape[-3], axis=-2)
        state = jnp.concatenate([data, text], axis=-2)
        visible = jnp.concatenate([has_data, has_text], axis=-1)
        # As a loop the layers compile in the time of one, and unrolled they train faster.
        blocks = nn.scan(
            Block,
            variable_axes={"params": 0},
            split_rngs={"params": True, "dropout": True},
            in_axes=nn.broadcast,
            length=self.layers,
            unroll=self.layers if self.training else 1,
            check_constancy_invariants=False,
        )
        stack = self.part(blocks, feedforward=self.sizes.feedforward, name="blocks")
        state, _ = stack(state, visible)
        state = self.norm()(state)
        return state[..., : data.shape[-2], :], state[..., data.shape[-2] :, :]
