"""Many programs as fixed-length arrays. Axes: P programs, L token slots."""

import functools
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.parsing import parse
from gesr_jax.language.printing import to_text
from gesr_jax.language.tree import Node, from_preorder

Record = TypeVar("Record")


class Population(NamedTuple):
    tokens: jax.Array  # [P, L] int32, preorder, PAD after the last node
    constants: jax.Array  # [P, L] float, read only under constant tokens


def encode(
    formulas: Sequence[str], names: Sequence[str] | None = None, length: int | None = None
) -> Population:
    """Turns formulas over the columns `names` (by default x0, x1, ...) into a population.

    `length` is the number of token slots; by default the longest formula's, rounded up to 16.
    """
    if isinstance(formulas, str):
        raise TypeError("encode takes a list of formulas. For one formula, pass [formula].")
    return from_trees([parse(text, names) for text in formulas], length)


def decode(population: Population, names: Sequence[str] | None = None) -> list[str]:
    """Prints each program of a population."""
    tokens, constants = np.asarray(population.tokens), np.asarray(population.constants)
    malformed = np.flatnonzero(~well_formed(jnp.asarray(tokens), len(names or op.ARITY)))
    if malformed.size:
        raise ValueError(f"Program {malformed[0]} is not a well-formed formula of these columns.")
    return [to_text(from_preorder(*row), names) for row in zip(tokens, constants, strict=True)]


def from_trees(trees: Sequence[Node], length: int | None = None) -> Population:
    return jax.device_put(Population(*host_arrays(trees, length)))


def host_arrays(trees: Sequence[Node], length: int | None = None) -> tuple[Any, Any]:
    """The tokens and float64 constants of `from_trees`, in NumPy."""
    longest = max((tree.size for tree in trees), default=1)
    length = -(-longest // 16) * 16 if length is None else length
    if longest > length:
        raise ValueError(f"A formula has {longest} nodes, more than length={length}.")
    tokens = np.full((len(trees), length), op.PAD, np.int32)
    constants = np.zeros((len(trees), length))
    for row, tree in enumerate(trees):
        for slot, node in enumerate(tree.walk()):
            tokens[row, slot], constants[row, slot] = node.token, node.value
    return tokens, constants


def stacked(parts: Sequence[Record]) -> Record:
    """Records of host arrays as one record, with a new first axis."""
    return jax.tree.map(lambda *arrays: np.stack(arrays), *parts)


def is_among(tokens: jax.Array, ids: Iterable[int]) -> jax.Array:
    """By comparing with each run of consecutive `ids`, which vectorises where a table would not."""
    wanted = {int(token) for token in ids}
    firsts, lasts = (sorted(t for t in wanted if t + step not in wanted) for step in (-1, 1))
    runs = ((tokens >= low) & (tokens <= high) for low, high in zip(firsts, lasts, strict=True))
    return functools.reduce(jnp.logical_or, runs)


def arities(tokens: jax.Array) -> jax.Array:
    """The number of arguments of each token; 0 for anything that is no operator."""
    unary, binary = (is_among(tokens, np.flatnonzero(arity == op.ARITY)) for arity in (1, 2))
    return jnp.where(binary, 2, unary.astype(jnp.int32)).astype(jnp.int32)


def lengths(tokens: jax.Array) -> jax.Array:
    """[..., L] -> [...]: the occupied slots of each program."""
    return jnp.sum(tokens != op.PAD, axis=-1, dtype=jnp.int32)


def _open_arguments(tokens: jax.Array) -> jax.Array:
    """[..., L] -> [..., L]: how many subtrees are still owed after each slot."""
    slots = tokens.shape[-1]
    # As a matrix product, this is several times faster on a CPU than cumsum, and as exact.
    running = (arities(tokens) - 1).astype(jnp.float32) @ np.tri(slots, dtype=np.float32).T
    return 1 + running.astype(jnp.int32)


def subtree_ends(tokens: jax.Array) -> jax.Array:
    """[P, L] -> [P, L]: the slot just past the subtree that starts at each slot."""
    after = _open_arguments(tokens)
    closed = after - arities(tokens)  # what is owed once the slot's own subtree is complete
    return jax.lax.platform_dependent(after, closed, cpu=_ends_by_loop, default=_ends_at_once)


def _ends_by_loop(after: jax.Array, closed: jax.Array) -> jax.Array:
    length, after, closed = after.shape[-1], after.T, closed.T
    slots = np.arange(length, dtype=np.int32)[:, None]

    def close_at(done: jax.Array, ends: jax.Array) -> jax.Array:
        last = (length - 1 - done).astype(jnp.int32)
        return jnp.where((closed == after[last][None]) & (slots <= last), last + 1, ends)

    return jax.lax.fori_loop(0, length, close_at, jnp.full(after.shape, length, jnp.int32)).T


def _ends_at_once(after: jax.Array, closed: jax.Array) -> jax.Array:
    """On a GPU, each step of that loop would launch two kernels."""
    length = after.shape[-1]
    slot, last = (jax.lax.broadcasted_iota(jnp.int32, (1, length, length), axis) for axis in (1, 2))
    closes = (closed[:, :, None] == after[:, None, :]) & (slot <= last)
    return jnp.where(closes, last + 1, length).min(axis=-1)


def well_formed(tokens: jax.Array, columns: int) -> jax.Array:
    """[P, L] -> [P]: one complete tree of known tokens, then nothing but padding."""
    slots, length = jnp.arange(tokens.shape[-1])[None], lengths(tokens)[:, None]
    owed = _open_arguments(tokens)
    leaves = op.CONSTANT, op.FROZEN, *range(op.FIRST_VARIABLE, op.FIRST_VARIABLE + columns)
    known = is_among(tokens, (*leaves, *(operator.token for operator in op.in_use())))
    valid = known & jnp.where(slots == length - 1, owed == 0, owed > 0)
    return jnp.all(valid | (slots >= length), axis=-1) & (length[:, 0] > 0)
