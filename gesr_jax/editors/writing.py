"""Many children from one pass of the mutation editor, each a valid program within the limits.

A child is copied from a pool that holds its parent's genes and then one gene for each symbol.
Axes: S tables, G parents each, B children a parent, N all children, L slots, V symbols.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.editors import symbols
from gesr_jax.editors.activations import NEVER, DecoderState, ParentEncoding
from gesr_jax.editors.choices import OffspringSpec, SamplingLimits, chosen, chosen_places
from gesr_jax.editors.hints import Text
from gesr_jax.editors.passes import EditorContext, ParentFeatures, network
from gesr_jax.evolution import variation
from gesr_jax.evolution.draws import Draws, Key, pick
from gesr_jax.language import operators as op

LONGEST_EDIT = 10  # symbols in a span that is not a whole program


class _Site(NamedTuple):
    """The subtree that each child replaces. Every field is [N]."""

    place: jax.Array
    size: jax.Array
    first: jax.Array  # the size of its first argument
    tail: jax.Array  # the parent's nodes after it
    end: jax.Array  # the slot by which the span must be complete
    is_hole: jax.Array
    grows: jax.Array


class _Draft(NamedTuple):
    step: jax.Array  # []
    decoder: DecoderState
    last: jax.Array  # [N]: the symbol before
    owed: jax.Array  # [N]: subtrees still to write
    filled: jax.Array  # [N]: slots of the child
    shifts: jax.Array  # [N, slots]: from each slot of the child to its gene in the pool


def symbol_genes(visible_columns: jax.Array) -> jax.Array:
    """[S, V]: the gene that each symbol stands for."""
    bits = symbols.VALUES.view(np.uint32) >> 1 << 1
    named = np.where(symbols.TOKENS == op.CONSTANT, bits, symbols.TOKENS).astype(np.uint32)
    columns = (op.FIRST_VARIABLE + visible_columns).astype(jnp.uint32)
    return jnp.concatenate([np.tile(named, (len(visible_columns), 1)), columns], axis=1)


def mutate(
    spec: OffspringSpec, slots: int, context: EditorContext, features: ParentFeatures, key: Key
) -> jax.Array:
    """The genes [S, G, B, slots]: whole new programs for a hole, blank for a parent too long."""
    (parents, text, hints), limits = features, context.limits
    editor = network(spec.sizes, context.weights).mutation
    encoding = editor(context.data, text, hints)
    tables, count, length = parents.tokens.shape
    site = _site(spec, encoding, text, limits, Draws(*key))
    node, keys = _at(encoding.nodes, site.place), _at(encoding.keys, site.place)
    decoder = editor.writer.start(node, keys, site.grows)
    has_room = (site.end > site.place) & (site.size > 0)
    shifts = jnp.zeros((len(has_room), slots), jnp.int32)
    owed = has_room.astype(jnp.int32)
    first = _Draft(jnp.int32(0), decoder, shifts[:, 0], owed, site.place, shifts)
    draft = _written(spec, length, editor.writer, first, site, limits, key)

    slot, filled = np.arange(slots, dtype=np.int32)[None], draft.filled[:, None]
    shifts = jnp.where(slot >= filled, (site.place + site.size)[:, None] - filled, draft.shifts)
    is_used = has_room[:, None] & (slot < filled + site.tail[:, None])
    index = jnp.where(is_used, slot + shifts, length + symbols.PAD)
    singles = jnp.repeat(symbol_genes(limits.visible_columns)[:, None], count, axis=1)
    pool = jnp.concatenate([variation.pack(*parents), singles], axis=-1)
    return _at(pool, index).reshape(tables, count, spec.per_parent, slots)


def _site(
    spec: OffspringSpec, encoding: ParentEncoding, text: Text, limits: SamplingLimits, draws: Draws
) -> _Site:
    tables, count, length = text.sizes.shape
    by_goal = encoding.places.reshape(-1, 1, length, 2)
    logits = jnp.where(spec.grows[None, :, None], by_goal[..., 1], by_goal[..., 0])
    place = chosen_places(spec, draws, logits, limits).reshape(-1)
    whole = jnp.repeat(text.sizes[..., 0].reshape(-1), spec.per_parent)
    root = jnp.repeat(text.symbols[..., 0].reshape(-1), spec.per_parent)
    size, below = (_at(text.sizes, jnp.minimum(place + step, length - 1)) for step in (0, 1))
    grows = np.tile(spec.grows, tables * count) | (root == symbols.HOLE)
    most, tail = jnp.repeat(limits.max_size, count * spec.per_parent), whole - place - size
    end = jnp.where(grows, most, jnp.minimum(whole, most)) - tail
    return _Site(place, size, below * (size > 1), tail, end, root == symbols.HOLE, grows)


def _written(
    spec: OffspringSpec,
    length: int,
    writer: Callable[..., tuple[DecoderState, jax.Array]],
    first: _Draft,
    site: _Site,
    limits: SamplingLimits,
    key: Key,
) -> _Draft:
    allowed = jnp.repeat(limits.allowed, len(site.place) // len(limits.allowed), axis=0)
    extents = _genes(length, site, np.arange(symbols.COUNT, dtype=np.int32)[None])[1]
    extents *= allowed | np.isin(np.arange(symbols.COUNT), symbols.COPIES)[None]
    steps = jnp.where(site.is_hole, spec.sizes.span, min(LONGEST_EDIT, spec.sizes.span))
    slot = np.arange(first.shifts.shape[1], dtype=np.int32)[None]

    def write(draft: _Draft) -> _Draft:
        decoder, logits = writer(draft.decoder, draft.last, draft.owed)
        # A symbol is open only if each subtree still owed after it has room for a leaf.
        after = draft.owed[:, None] + symbols.ARITY[None] - 1
        is_open = (extents > 0) & (extents + after <= (site.end - draft.filled)[:, None])
        is_open &= after < (steps - draft.step)[:, None]
        draws = Draws(key[0] + draft.step.astype(jnp.uint32) + 1, key[1])
        symbol = chosen(spec.greedy, draws, jnp.where(is_open, logits, NEVER), limits)
        start, extent = _genes(length, site, symbol[:, None])
        filled, is_writing = draft.filled[:, None], draft.owed > 0
        return _Draft(
            step=draft.step + 1,
            decoder=decoder,
            last=symbol,
            owed=(draft.owed + symbols.arity(symbol) - 1) * is_writing,
            filled=draft.filled + extent[:, 0] * is_writing,
            shifts=jnp.where(slot >= filled, start - filled, draft.shifts),
        )

    return jax.lax.while_loop(lambda draft: draft.owed.any(), write, first)


def _genes(length: int, site: _Site, symbol: Any) -> tuple[jax.Array, jax.Array]:
    """Where in the pool the genes of each `symbol` [N, K] start, and how many they are."""
    place, size, first, is_hole = (array[:, None] for array in (*site[:3], site.is_hole))
    copies = ((place, size * ~is_hole), (place + 1, first), (place + 1 + first, size - 1 - first))
    start, extent = length + symbol, jnp.int32(1)
    for mark, (copy_start, copy_extent) in zip(symbols.COPIES, copies, strict=True):
        start = jnp.where(symbol == mark, copy_start, start)
        extent = jnp.where(symbol == mark, copy_extent, extent)
    return start, extent


def _at(of_parents: jax.Array, index: jax.Array) -> jax.Array:
    """Each child's entries `index` [N, ...] in its parent's row of [S, G, K, ...]."""
    tables, count, entries = of_parents.shape[:3]
    parent = jax.lax.broadcasted_iota(jnp.int32, index.shape, 0) // (len(index) // (tables * count))
    return pick(of_parents.reshape(-1, *of_parents.shape[3:]), parent * entries + index)
