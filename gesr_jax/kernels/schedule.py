"""The order in which the JAX machine computes the nodes of many programs.

Operators are sorted by falling depth, so that arguments come first, and then by kind, so that a
run of them is one piece of arithmetic. Axes: P programs, L slots, T = P * L turns.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gesr_jax.language import operators as op
from gesr_jax.language.population import arities, subtree_ends

KINDS = op.FIRST_VARIABLE  # more than any operator's id
NEVER = np.iinfo(np.int32).max


class Schedule(NamedTuple):
    """Slots are flat here: program * L + slot."""

    operators: jax.Array  # []: how many there are; they have the first turns
    slots: jax.Array  # [T]: whose turn it is
    groups: jax.Array  # [T]: KINDS * (L - depth) + token; rising
    turns: jax.Array  # [P * L]: each operator's turn; T for any other slot
    arguments: tuple[jax.Array, ...]  # two of [P * L]; a unary operator has its argument twice
    parents: jax.Array  # [P * L]: the root is its own


def make_schedule(tokens: jax.Array) -> Schedule:
    """For well-formed or blank programs."""
    count, length = tokens.shape
    total, slot = count * length, np.arange(length, dtype=np.int32)
    ends, arity = subtree_ends(tokens), arities(tokens)
    # Slots come last in the result, and first here, so that the sums run over whole rows.
    other, node = slot[:, None, None], slot[None, None, :]
    is_above = (other < node) & (node < ends.T[:, :, None])
    depth = jnp.sum(is_above, axis=0, dtype=jnp.int32)
    parent = jnp.max(jnp.where(is_above, other, 0), axis=0)
    first = jnp.minimum(slot + 1, length - 1)[None]
    second = jnp.where(arity == 2, jnp.roll(ends, -1, axis=1), first)

    flat = jnp.arange(total, dtype=jnp.int32)
    start = flat - flat % length
    group, is_operator = (KINDS * (length - depth) + tokens).reshape(-1), arity.reshape(-1) > 0
    if KINDS * (length + 1) * total < NEVER:  # one array sorts several times faster than two
        order = lax.sort(jnp.where(is_operator, group * total + flat, NEVER), is_stable=False)
        groups, slots = order // total, order % total
    else:
        groups, slots = lax.sort((jnp.where(is_operator, group, NEVER), flat), num_keys=1)
    operators = jnp.sum(is_operator, dtype=jnp.int32)
    turns = jnp.full(total, total, jnp.int32)
    turns = turns.at[jnp.where(flat < operators, slots, total)].set(flat, mode="drop")
    arguments = tuple(jnp.broadcast_to(a, tokens.shape).ravel() + start for a in (first, second))
    return Schedule(operators, slots, groups, turns, arguments, parent.reshape(-1) + start)
