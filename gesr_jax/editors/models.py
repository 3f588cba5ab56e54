"""The networks. Axes: G programs of a table, L slots, d the width, V symbols, C columns.

Any axes may stand before those shown. An editor points at columns instead of naming them: a
variable is read as its column's data token, and written by a match against that token.
"""

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.editors import symbols
from gesr_jax.editors.activations import NEVER, DataTokens, DecoderState, ParentEncoding
from gesr_jax.editors.hints import Hints, Text
from gesr_jax.editors.layers import UNSET, Bert, Block, SizedModule
from gesr_jax.editors.symbols import COLUMNS, FIRST_COLUMN
from gesr_jax.editors.tables import TableFeatures

KEY_WIDTH = 16


class Encoder(SizedModule):
    """A Set Transformer over rows, pooled to a fixed number of data tokens."""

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


class Embedder(SizedModule):
    @nn.compact
    def __call__(self, data: DataTokens, text: Text) -> tuple[jax.Array, jax.Array]:
        """The data tokens [G, K, d], each marked with its uses, and the symbols [G, L, d]."""
        named = jnp.where(text.symbols >= FIRST_COLUMN, symbols.UNKNOWN, text.symbols)
        column = nn.one_hot(text.symbols - FIRST_COLUMN, data.tokens.shape[-2], dtype=self.dtype)
        read = self.embedding(FIRST_COLUMN, name="by_symbol")(named)
        read += jnp.einsum("...glk,...kd->...gld", column, self.dense()(data.tokens))
        gates = self.param("neighbours", UNSET, (2, self.sizes.width))
        before, after = jnp.expand_dims(gates.astype(self.dtype), range(1, read.ndim))
        positions = jax.lax.broadcasted_iota(jnp.int32, named.shape, named.ndim - 1)
        embedded = (
            read
            + before * jnp.roll(read, 1, axis=-2)
            + after * jnp.roll(read, -1, axis=-2)
            + self.embedding(FIRST_COLUMN, name="by_symbol_above")(text.above)
            + self.embedding(self.sizes.length)(positions)
            + self.dense()(jnp.concatenate([text.outline, _arity_counts(text.symbols)], axis=-1))
        )
        uses = jnp.minimum(column.sum(axis=-2), 3).astype(jnp.int32)
        return data.tokens[..., None, :, :] + self.embedding(4)(uses), embedded


def _arity_counts(shown: jax.Array) -> jax.Array:
    """[L, 4]: what the visible symbols say of the masked ones, since transformers count badly."""
    is_mask = shown == symbols.MASK
    is_hidden = is_mask | (shown == symbols.PAD)
    opened = jnp.where(is_hidden, 0, symbols.arity(shown) - 1).astype(jnp.float32)
    before = opened @ np.tri(shown.shape[-1], k=-1, dtype=np.float32).T
    total = jnp.sum(opened, axis=-1, keepdims=True)
    masks = jnp.sum(is_mask, axis=-1, keepdims=True, dtype=jnp.float32)
    masked_arity = -2 * (1 + total) / jnp.maximum(masks, 1)
    facts = (before / 2, (total - before) / 2, masked_arity * is_mask, masks / 2)
    return jnp.stack(jnp.broadcast_arrays(*facts), axis=-1)


class SymbolHead(SizedModule):
    """Logits [V] of the next or the masked symbol, from a state [d] and the columns' keys."""

    @nn.compact
    def __call__(self, state: jax.Array, keys: jax.Array) -> jax.Array:
        query = self.dense(keys.shape[-1] + 1)(state)[..., None, :]
        columns = jnp.sum(query[..., 1:] * keys, axis=-1) / 4 + query[..., 0]
        named = self.embedding(FIRST_COLUMN, name="by_symbol").attend(state) / 3
        return jnp.concatenate([named, columns], axis=-1).astype(jnp.float32)


class Writer(SizedModule):
    """Writes a span in preorder, a symbol at a time, at a small part of the cost of a pass."""

    def setup(self) -> None:
        width = self.sizes.width
        self.goal, self.by_symbol = self.embedding(2), self.embedding(FIRST_COLUMN)
        self.context, self.of_column = self.dense(2 * width), self.dense()
        self.widen, self.narrow, self.settle = self.dense(2 * width), self.dense(), self.norm()
        self.chooser = self.part(SymbolHead)

    def start(self, node: jax.Array, keys: jax.Array, grows: jax.Array) -> DecoderState:
        state = node + self.goal(grows.astype(jnp.int32))
        uses = jnp.zeros(keys.shape[:-1], self.dtype)
        return DecoderState(state, self.context(state), keys, uses)

    def __call__(
        self, decoder: DecoderState, last: jax.Array, owed: jax.Array
    ) -> tuple[DecoderState, jax.Array]:
        """After the symbol `last` (at first PAD), with `owed` subtrees still to write."""
        column = nn.one_hot(last - FIRST_COLUMN, COLUMNS, dtype=self.dtype)
        inputs = self.by_symbol(jnp.where(last >= FIRST_COLUMN, symbols.UNKNOWN, last))
        uses = decoder.uses + column
        # The column just written, and those that are still unwritten.
        shares = (column, (uses == 0) / 2)
        picked = (jnp.sum(share[..., None] * decoder.keys, axis=-2) for share in shares)
        inputs += self.of_column(jnp.concatenate([*picked, nn.one_hot(owed - 1, 4)], axis=-1))
        hidden = self.widen(jnp.concatenate([decoder.state, inputs], axis=-1)) + decoder.context
        state = self.settle(decoder.state + inputs + self.narrow(nn.relu(hidden)))
        logits = self.chooser(state, jnp.concatenate([decoder.keys, 4 * uses[..., None]], axis=-1))
        return decoder._replace(state=state, uses=uses), logits


class MutationEditor(SizedModule):
    """A BERT that fills in masked tokens, and says where a span should go and what it should be."""

    def setup(self) -> None:
        self.embed = self.part(Embedder)
        self.bert = self.part(Bert, layers=self.sizes.mutation_layers)
        self.of_pair, self.of_hints = self.dense(2 * KEY_WIDTH), self.dense()
        self.of_column, self.place = self.dense(KEY_WIDTH), self.dense(2)
        self.chooser, self.writer = self.part(SymbolHead), self.part(Writer)

    def __call__(self, data: DataTokens, text: Text, hints: Hints) -> ParentEncoding:
        has_node = text.symbols != symbols.PAD
        has_column = data.present[..., None, None, :COLUMNS, None]
        pairs = nn.relu(self.of_pair(hints.pairs)) * has_column
        hinted = self.of_hints(jnp.concatenate([hints.nodes, pairs.max(axis=-2)], axis=-1))
        marked, embedded = self.embed(data, text)
        seen, nodes = self.bert(marked, data.present, embedded + hinted, has_node)
        pairs = pairs[..., :KEY_WIDTH]
        columns = self.of_column(seen[..., None, :COLUMNS, :]) * has_column
        keys = jnp.concatenate([jnp.broadcast_to(columns, pairs.shape), pairs], axis=-1)
        places = jnp.where(has_node[..., None], self.place(nodes).astype(jnp.float32), NEVER)
        return ParentEncoding(nodes, keys, places)

    def fill(self, encoding: ParentEncoding) -> jax.Array:
        """[G, L, V]: logits of the symbol at each slot, were it masked."""
        return self.chooser(encoding.nodes, encoding.keys[..., :KEY_WIDTH])


class CrossoverEditor(SizedModule):
    """A BERT over `host [SEP] donor`, with a head for the place in each."""

    @nn.compact
    def __call__(self, data: DataTokens, host: Text, donor: Text) -> tuple[jax.Array, jax.Array]:
        """Logits of the host's place [G, L], and of the donor's given that one [G, L, L]."""
        length, axis = host.symbols.shape[-1], host.symbols.ndim - 2
        pair = jax.tree.map(lambda a, b: jnp.concatenate([a, b], axis=axis), host, donor)
        embedded = self.part(Embedder)(data, pair)
        (marked, _), (first, second) = (jnp.split(array, 2, axis=-3) for array in embedded)
        text = jnp.concatenate([first, jnp.zeros_like(first[..., :1, :]), second], axis=-2)
        segment = np.repeat([0, 1, 2], [length, 1, length])  # 1 is the separator
        text += jnp.broadcast_to(self.embedding(3)(segment), text.shape)
        in_host, in_donor = host.symbols != symbols.PAD, donor.symbols != symbols.PAD
        has_text = jnp.concatenate([in_host, jnp.ones_like(in_host[..., :1]), in_donor], axis=-1)
        bert = self.part(Bert, layers=self.sizes.crossover_layers)
        _, nodes = bert(marked, data.present, text, has_text)
        queries = self.dense(KEY_WIDTH + 1)(nodes[..., :length, :]).astype(jnp.float32)
        keys = self.dense(KEY_WIDTH + 1)(nodes[..., -length:, :]).astype(jnp.float32)
        matches = jnp.einsum("...ik,...jk->...ij", queries[..., 1:], keys[..., 1:]) / 4
        sources = jnp.where(in_donor[..., None, :], matches + keys[..., None, :, 0], NEVER)
        return jnp.where(in_host, queries[..., 0], NEVER), sources


class Network(SizedModule):
    """The data encoder and both editors, whose weights are stored together."""

    def setup(self) -> None:
        self.encoder = self.part(Encoder)
        self.mutation, self.crossover = self.part(MutationEditor), self.part(CrossoverEditor)
