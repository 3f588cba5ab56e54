"""What the editors are told about a program besides its tokens.

A small transformer cannot evaluate a formula, but the kernel can. So each node comes with how the
fit would gain if the node were nudged along simple functions of each column: the partial
correlation of that direction with the residual. Axes: S tables, G programs each, L slots, R rows.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.editors import symbols
from gesr_jax.editors.tables import HintData
from gesr_jax.evolution.crossover import subtree_sizes
from gesr_jax.kernels.contract import Backend
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population

NUDGE = 1 / 256
_FEATURES = ((4,), (10,), (symbols.COLUMNS, 24))  # of the outline, the nodes and the pairs


class Text(NamedTuple):
    """A program as the editors read it. All but `symbols` is 0 where its shape is not known."""

    symbols: jax.Array  # [..., L]
    above: jax.Array  # [..., L]: the operator that each node is an argument of
    outline: jax.Array  # [..., L, 4]: where in the tree it stands
    sizes: jax.Array  # [..., L]: of its subtree


class Hints(NamedTuple):
    nodes: jax.Array  # [..., L, features]
    pairs: jax.Array  # [..., L, COLUMNS, features]


def as_text(programs: Population, visible_columns: jax.Array) -> Text:
    """Programs [S, ..., L], of which the editors see the columns `visible_columns` [S, COLUMNS]."""
    tokens, sizes = programs.tokens, subtree_sizes(programs.tokens)
    visible_columns = jnp.expand_dims(visible_columns, range(1, tokens.ndim - 1))
    read = symbols.read(jnp, tokens, programs.constants, visible_columns)
    slot = jax.lax.broadcasted_iota(jnp.int32, tokens.shape, tokens.ndim - 1)
    node, other = slot[..., :, None], slot[..., None, :]
    is_above = (other < node) & (node < other + sizes[..., None, :])
    # The nearest ancestor is the last. Its slot and symbol share a number, to take one pass.
    parent = jnp.max(jnp.where(is_above, other * 256 + read[..., None, :], 0), axis=-1)
    depth = jnp.sum(is_above, axis=-1, dtype=jnp.float32)
    is_first = (parent >> 8 == slot - 1).astype(jnp.float32)
    size = jnp.log1p(sizes.astype(jnp.float32))
    outline = [size - 1, jnp.broadcast_to(size[..., :1] - 2, size.shape), depth / 2 - 1, is_first]
    return Text(read, parent & 255, jnp.stack(outline, axis=-1), sizes)


def trials(
    backend: Backend, programs: Population, sizes: jax.Array, hint_data: HintData
) -> jax.Array:
    """[S, G, 2, L, R]: each subtree's values, and the program's with that subtree nudged."""
    tables, count, length = programs.tokens.shape
    node, slot = np.indices((length, length + 2))
    times, factor, pad = range(length, length + 3)
    is_before, is_times, is_factor = slot < node, slot == node, slot == node + 1
    nudged = np.select([is_before, is_times, is_factor], [slot, times, factor], slot - 2)
    whole = np.stack([np.minimum(node + slot, length - 1), nudged]).astype(np.int32)
    ends = jnp.stack([sizes, jnp.where(sizes > 0, length + 2, 0)], axis=2)
    is_used = slot[None, None, None].astype(np.int32) < ends[..., None]
    index = jnp.where(is_used, whole[None, None], pad).reshape(tables, count, -1)

    def extended(array: jax.Array, extra: list[float]) -> jax.Array:
        tail = np.broadcast_to(np.array(extra, array.dtype), (tables, count, 3))
        rows = jnp.concatenate([array, tail], axis=-1)
        gathered = jnp.take_along_axis(rows, index, axis=-1, mode="promise_in_bounds")
        return gathered.reshape(-1, length + 2)

    tokens = extended(programs.tokens, [op.MUL.token, op.CONSTANT, op.PAD])
    variants = Population(tokens, extended(programs.constants, [0, 1 + NUDGE, 0]))
    dataset = np.repeat(np.arange(tables, dtype=np.int32), count * 2 * length)
    values = backend.evaluate(variants, hint_data.columns, dataset)
    return values.reshape(tables, count, 2, length, -1)


def hints(tried: jax.Array, hint_data: HintData) -> Hints:
    root, target = hint_data.root_weights[:, None, None], hint_data.target[:, None, None]
    values, nudged = tried[:, :, 0], tried[:, :, 1]
    whole = values[:, :, :1]
    scale = jnp.max(jnp.abs(whole), axis=-1, keepdims=True) + 1e-30
    centred = finite(root * (whole / scale - dot(root * root, whole / scale)))
    spread = jnp.sqrt(dot(centred, centred))
    fit = jnp.where(spread > 1e-6, centred / spread, 0)
    slope = dot(fit, target)
    residual = (target - slope * fit) * jnp.where(slope < 0, -1, 1)
    error = jnp.sqrt(dot(residual, residual) + 1e-12)

    # How the program moves as a node is scaled, shifted, or raised to a power.
    scaling = finite((nudged - whole) / (NUDGE * scale))
    values = finite(values)
    logs = jnp.log(jnp.abs(values) + 1e-20)
    moves = jnp.stack([scaling, scaling / values, scaling * logs], axis=2)
    moves = root[:, :, None] * finite(moves)
    peak = jnp.max(jnp.abs(moves), axis=-1, keepdims=True) + 1e-30
    moves /= peak
    against = jnp.stack([residual / error, jnp.broadcast_to(root, fit.shape), fit])[:, :, :, None]
    # `free` is a small difference of these, which TF32 or bfloat16 would turn into noise.
    project = functools.partial(jnp.einsum, precision=jax.lax.Precision.HIGHEST)
    gain, level, along = project("asgmlr,srb->asgmlb", moves[None] * against, hint_data.basis)
    total = project("sgmlr,srb->sgmlb", moves * moves, hint_data.basis**2)
    # What the free scale and offset could do anyway does not count.
    free = jnp.maximum(total - level**2 - along**2, 0) + 1e-4 * total + 1e-20
    correlation = jnp.clip(gain * jax.lax.rsqrt(free), -1, 1)
    promise = correlation * jax.lax.rsqrt(1.03 - correlation**2)
    strength = peak[:, :, 0] * jnp.abs(slope) / (spread + 1e-6)
    step = jnp.clip((gain / free)[:, :, 0] * error / (strength + 1e-9), -3, 3)

    by_column = jnp.concatenate([promise, step[:, :, None]], axis=2)[..., 1:]
    pairs = by_column.reshape(*by_column.shape[:-1], symbols.COLUMNS, -1)
    pairs = pairs.transpose(0, 1, 3, 4, 2, 5)
    elasticity = jnp.clip(finite(scaling * scale / whole), -4, 4)
    facts = [jnp.sign(values), logs / 3, jnp.abs(logs) / 3, elasticity, jnp.abs(elasticity)]
    means = jnp.clip(jnp.stack(facts, axis=-2).mean(axis=-1), -3, 3)
    levels = jnp.broadcast_arrays(jnp.log(strength + 1e-4) / 3, 1 + jnp.log(error) / 3)
    nodes = jnp.concatenate([jnp.moveaxis(promise[..., 0], 2, -1), means, *levels], axis=-1)
    return Hints(nodes, pairs.reshape(*pairs.shape[:4], -1))


def dot(a: jax.Array, b: jax.Array) -> jax.Array:
    return jnp.sum(a * b, axis=-1, keepdims=True)


def finite(values: jax.Array) -> jax.Array:
    return jnp.where(jnp.abs(values) < 1e30, values, 0)


def masked_reading(shown: jax.Array) -> tuple[Text, Hints]:
    """For symbols [..., L] with masks among them, which give neither a tree nor values."""
    nothing = jnp.zeros_like(shown)
    outline, nodes, pairs = (jnp.zeros(shown.shape + shape, jnp.float32) for shape in _FEATURES)
    return Text(shown, nothing, outline, nothing), Hints(nodes, pairs)
