"""Random programs, and children by mutation and crossover.

A child is a run of spans copied from one pool of genes: its parent up to the edited subtree, a
span for each word of the edit's pattern, and the rest of the parent. So every kind of edit costs
the same single gather. Axes: I islands, M parents an island, C children an island, L slots.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gesr_jax.evolution import grammar as rules
from gesr_jax.evolution.draws import Draws, pick
from gesr_jax.evolution.grammar import Grammar
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population, arities, subtree_ends

CONSTANT_LEAVES = 0.15
AT_ROOT = 0.15
# Where a new operand comes from: a variable, a random tree, the parent itself; else another parent.
VARIABLE, RANDOM_TREE, PARENT_SUBTREE = np.cumsum([0.4, 0.25, 0.1]).tolist()

# The pool starts with one of each token, so a token's id is its place. Constants follow.
EXPONENTS, NUMBERS = np.array([2, 2, 3, 3, 4, 5, -1, -2, -3], np.float32), 256
FIRST_EXPONENT, ZERO = op.VOCABULARY, op.VOCABULARY + len(EXPONENTS)
ONE, FIRST_NUMBER = ZERO + 1, ZERO + 2


class Pool(NamedTuple):
    genes: jax.Array  # [G] uint32
    sizes: jax.Array  # [G] int32: of the subtree that starts at each gene
    parents: jax.Array  # [I, M]: where each starts
    random_trees: jax.Array  # [I, M]: where each starts

    def subtree(self, start: jax.Array) -> "Span":
        return Span(start, pick(self.sizes, start))


class Span(NamedTuple):
    start: jax.Array  # in the pool
    length: jax.Array


def pack(tokens: jax.Array, constants: jax.Array) -> jax.Array:
    """A gene is a token's id, or a constant's float32 bits, of which the last means frozen."""
    nonzero = jnp.where(jnp.abs(constants) > 1e-30, constants, 1e-30)
    bits = lax.bitcast_convert_type(nonzero, jnp.uint32)
    number = jnp.where(tokens == op.FROZEN, bits | 1, bits >> 1 << 1)
    is_number = (tokens == op.CONSTANT) | (tokens == op.FROZEN)
    return jnp.where(is_number, number, tokens.astype(jnp.uint32))


def unpack(genes: jax.Array) -> Population:
    is_number = genes >= op.VOCABULARY
    tokens = jnp.where(is_number, op.CONSTANT + (genes & 1), genes).astype(jnp.int32)
    values = lax.bitcast_convert_type(genes >> 1 << 1, jnp.float32)
    return Population(tokens, jnp.where(is_number, values, 0))


def fill_pool(draws: Draws, grammar: Grammar, parents: Population) -> Pool:
    """Pools `parents` [I, M, L] with as many random trees, which stand in for empty parents."""
    islands, count, slots = parents.tokens.shape
    shape = (islands, count, rules.SHAPE_LENGTH)
    outline = draws.entries(grammar.shapes, shape[:2])
    nodes, fresh_sizes = (pick(jnp.asarray(table), outline) for table in rules.tree_shapes())
    is_constant = draws.uniform(shape) < CONSTANT_LEAVES
    leaves = jnp.where(is_constant, op.CONSTANT, draws.entries(grammar.variables, shape))
    unary, binary = draws.entries(grammar.unary, shape), draws.entries(grammar.binary, shape)
    fresh = pack(lax.select_n(nodes, nodes, leaves, unary, binary), draws.constants(shape))

    numbers = jnp.concatenate([np.array([0, 1], np.float32), draws.constants((NUMBERS,))])
    exponents = pack(jnp.int32(op.FROZEN), jnp.asarray(EXPONENTS))
    every_token = np.arange(op.VOCABULARY, dtype=np.uint32)
    singles = (every_token, exponents, pack(jnp.int32(op.CONSTANT), numbers))
    genes = jnp.concatenate([*singles, fresh.reshape(-1), pack(*parents).reshape(-1)])
    ends = subtree_ends(parents.tokens.reshape(-1, slots))
    parent_sizes = ends - np.arange(slots, dtype=np.int32)[None]
    first_tree = FIRST_NUMBER + NUMBERS
    sizes = [jnp.ones(first_tree, np.int32), fresh_sizes.reshape(-1), parent_sizes.reshape(-1)]

    order = np.arange(islands * count, dtype=np.int32).reshape(islands, count)
    trees, bodies = first_tree + order * rules.SHAPE_LENGTH, first_tree + fresh.size + order * slots
    starts = jnp.where(parents.tokens[..., 0] == op.PAD, trees, bodies)
    return Pool(genes, jnp.concatenate(sizes), starts, jnp.asarray(trees))


def draw_edits(
    draws: Draws, grammar: Grammar, pool: Pool, per_parent: int, position: jax.Array | None = None
) -> Span:
    """The spans [W, I, C] of `per_parent` children of each parent, edited at `position`."""
    islands, count = pool.parents.shape
    shape = (islands, count * per_parent)
    whole = pool.subtree(jnp.repeat(pool.parents, per_parent, axis=1))
    if position is None:
        position = jnp.where(draws.uniform(shape) < AT_ROOT, 0, draws.below(whole.length, shape))
    edited = pool.subtree(whole.start + position)
    # A leaf stands in for its own arguments.
    arity = arities(pick(pool.genes, edited.start))
    first = pool.subtree(edited.start + (arity > 0))
    last = Span(first.start + first.length, edited.length - first.length - 1)

    source = draws.uniform(shape)
    other = count * lax.broadcasted_iota(jnp.int32, shape, 0) + draws.below(count, shape)
    mate = pick(pool.parents.reshape(-1), other)
    donor = pool.subtree(jnp.where(source < PARENT_SUBTREE, whole.start, mate))
    operand = donor.start + draws.below(donor.length, shape)
    operand = jnp.where(source < RANDOM_TREE, pick(pool.random_trees.reshape(-1), other), operand)
    operand = jnp.where(source < VARIABLE, draws.entries(grammar.variables, shape), operand)
    meanings = {
        "S": edited,
        "A": first,
        "Z": jax.tree.map(lambda a, b: jnp.where(arity == 2, a, b), last, first),
        "N": pool.subtree(operand),
        "U": (draws.entries(grammar.unary, shape), 1),
        "B": (draws.entries(grammar.binary, shape), 1),
        "c": (FIRST_NUMBER + draws.below(NUMBERS, shape), 1),
        "0": (ZERO, 1),
        "1": (ONE, 1),
        "k": (FIRST_EXPONENT + draws.below(len(EXPONENTS), shape), 1),
    }
    edits = draws.entries(grammar.edits, shape)
    words = jnp.moveaxis(pick(jnp.asarray(rules.encoded(rules.EDITS, rules.MARKS)), edits), -1, 0)
    starts, lengths = spans_of(words, rules.MARKS, meanings)
    end = edited.start + edited.length
    rest = whole.start + whole.length - end
    return Span(
        jnp.concatenate([whole.start[None], starts, end[None]]),
        jnp.concatenate([position[None], lengths, rest[None]]),
    )


def spans_of(words: jax.Array, marks: tuple[str, ...], meanings: Mapping[str, Any]) -> Span:
    """For the words of `grammar.encoded` patterns. A mark's meaning is a start and a length."""
    starts, lengths = words - len(marks), (words > 0).astype(jnp.int32)
    for mark, (start, length) in meanings.items():
        here = words == marks.index(mark)
        starts = jnp.where(here, jnp.broadcast_to(start, words.shape), starts)
        lengths = jnp.where(here, jnp.broadcast_to(length, words.shape), lengths)
    return Span(starts, lengths)


def copied(genes: jax.Array, spans: Span, slots: int, max_size: jax.Array) -> jax.Array:
    """The programs [I, C, L] that `spans` [W, I, C] make of a pool's genes."""
    # XLA would fuse the work around each gather into its scalar loop, which is many times slower.
    places = lax.optimization_barrier(gene_places(lax.optimization_barrier(spans), slots, max_size))
    return lax.optimization_barrier(pick(genes, places))


def gene_places(spans: Span, slots: int, max_size: jax.Array) -> jax.Array:
    """Where in the pool each child's slots [I, C, L] are. One past `max_size` is all padding."""
    slot = np.arange(slots, dtype=np.int32)[None, None]
    filled, shift = jnp.zeros_like(spans.length[0]), jnp.int32(0)
    for start, length in zip(*spans, strict=True):
        shift = jnp.where(slot >= filled[..., None], (start - filled)[..., None], shift)
        filled = filled + length
    kept = slot < jnp.where(filled <= max_size[:, None], filled, 0)[..., None]
    return jnp.where(kept, slot + shift, op.PAD)
