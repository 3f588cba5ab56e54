"""The machine in plain JAX, which runs on any device.

It takes the nodes of all programs in the order of a `Schedule`, a block at a time. On a CPU a block
is of one kind, so each node costs only its own operator. But XLA's GPU runtime waits for the host
at each switch, and at each step of a loop whose length depends on data. So on an accelerator a
block is one slot of every program, and selects among the results of all operators.

Axes: P programs, L slots, N rows, B nodes a block, P * L = T turns.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from gesr_jax.kernels import maths
from gesr_jax.language import operators as op
from gesr_jax.language.population import arities, subtree_ends

# Programs x rows that run at once: few enough for a CPU's cache, or enough to fill an accelerator.
CPU_CHUNK, ACCELERATOR_CHUNK = 1 << 15, 1 << 21
CPU_BLOCK = 1 << 12  # nodes x rows
KINDS = op.FIRST_VARIABLE  # more than any operator's id
NEVER = np.iinfo(np.int32).max


class Programs(NamedTuple):
    tokens: jax.Array  # [P, L], well-formed or blank
    constants: jax.Array  # [P, L]
    first_column: jax.Array  # [P]: where in the table each program's data set starts


class Schedule(NamedTuple):
    """The order in which operators are computed. Slots are flat here: program * L + slot.

    Falling depth puts arguments first; within a depth, a run of one kind is a single operation.
    On an accelerator a node's slot stands for its depth, and leaves and padding have turns too.
    """

    operators: jax.Array  # []: how many there are; they have the first turns
    slots: jax.Array  # [T]: whose turn it is
    groups: jax.Array  # [T]: KINDS * (L - depth), and on a CPU + token; rising
    turns: jax.Array  # [P * L]: each operator's turn; T for any other slot
    arguments: tuple[jax.Array, ...]  # two of [P * L]; a unary operator has its argument twice
    parents: jax.Array  # [P * L]: the root is its own


class Memory(NamedTuple):
    """It is handed from one run to the next, since clearing it would cost more than a run."""

    table: jax.Array  # [columns + turns + B, N]: every data set's columns, then each turn's value
    edges: jax.Array  # [2 * (B + turns + B), N]: ones, then each turn's partial derivatives


class Trace(NamedTuple):
    values: jax.Array  # [P, N]
    edges: jax.Array
    edge_of: jax.Array  # [P, L]

    def derivatives(self, slots: jax.Array | None = None) -> jax.Array:
        """d(value) / d(node) for `slots` [P, K], or all -> [P, K, N]; 0 where it is not finite."""
        edge = self.edge_of
        edge = edge if slots is None else jnp.take_along_axis(edge, slots, axis=1, mode="clip")
        derivatives = _rows(self.edges, edge)
        return jnp.where(jnp.isfinite(derivatives), derivatives, 0)


class _Places(NamedTuple):
    """Where the values of some slots are."""

    row: jax.Array  # of the table; -1 for a number
    number: jax.Array

    def read(self, table: jax.Array) -> jax.Array:
        rows = table.at[self.row].get(mode="clip", wrap_negative_indices=False)
        return jnp.where(self.row[..., None] < 0, self.number[..., None], rows)


def chunk_size(rows: int) -> int:
    """How many programs to run at once."""
    return max(1, (CPU_CHUNK if maths.on_cpu() else ACCELERATOR_CHUNK) // max(rows, 128))


def make_memory(columns: jax.Array, programs: int, slots: int, for_derivatives: bool) -> Memory:
    """For that many programs, on `columns` [S, D, N]."""
    rows = columns.shape[-1]
    turns, block = programs * slots, _block_size(programs, rows)
    table = jnp.pad(columns.reshape(-1, rows), ((0, turns + block), (0, 0)))
    return Memory(table, jnp.ones((2 * (turns + 2 * block) * for_derivatives, rows), columns.dtype))


def values(memory: Memory, programs: Programs) -> tuple[Memory, jax.Array]:
    """[P, N]."""
    return _forward(memory, programs, _schedule(programs.tokens), with_partials=False)


def trace(memory: Memory, programs: Programs) -> tuple[Memory, Trace]:
    """The values, and their derivative in every node, by one sweep back down the trees."""
    order = _schedule(programs.tokens)
    memory, result = _forward(memory, programs, order, with_partials=True)
    slot, block = jnp.arange(programs.tokens.size, dtype=jnp.int32), _block_size(*result.shape)
    edge = 2 * (block + _rows(order.turns, order.parents)) + (slot > order.parents + 1)
    edge_of = jnp.where(slot == order.parents, 0, edge)
    above = jnp.pad(_rows(edge_of, order.slots), (block, 0))
    levels = jnp.pad(order.groups // KINDS, (block, 0))

    def chain(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        end, edges = state
        level = _slice(levels, end, block)
        is_ready = level == level[-1]
        factor = jnp.where(is_ready[:, None], _rows(edges, _slice(above, end, block)), 1)
        local = _slice(edges, 2 * end, 2 * block) * jnp.repeat(factor, 2, axis=0)
        return end - jnp.sum(is_ready, dtype=jnp.int32), _write(edges, local, 2 * end)

    last = (order.operators, memory.edges)
    edges = _sweep(lambda state: state[0] > 0, chain, last, programs)[1]
    return memory._replace(edges=edges), Trace(result, edges, edge_of.reshape(len(result), -1))


def _schedule(tokens: jax.Array) -> Schedule:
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
    arguments = tuple(jnp.broadcast_to(a, tokens.shape).ravel() + start for a in (first, second))
    parents = parent.reshape(-1) + start
    if not maths.on_cpu():
        slots = flat.reshape(count, length).T[::-1].ravel()
        turns = flat.reshape(length, count)[::-1].T.ravel()
        groups = KINDS * (1 + flat // count)
        return Schedule(jnp.int32(total), slots, groups, turns, arguments, parents)
    group, is_operator = (KINDS * (length - depth) + tokens).reshape(-1), arity.reshape(-1) > 0
    if KINDS * (length + 1) * total < NEVER:  # one array sorts several times faster than two
        order = lax.sort(jnp.where(is_operator, group * total + flat, NEVER), is_stable=False)
        groups, slots = order // total, order % total
    else:
        groups, slots = lax.sort((jnp.where(is_operator, group, NEVER), flat), num_keys=1)
    operators = jnp.sum(is_operator, dtype=jnp.int32)
    turns = jnp.full(total, total, jnp.int32)
    turns = turns.at[jnp.where(flat < operators, slots, total)].set(flat, mode="drop")
    return Schedule(operators, slots, groups, turns, arguments, parents)


def _forward(
    memory: Memory, programs: Programs, order: Schedule, with_partials: bool
) -> tuple[Memory, jax.Array]:
    tokens = programs.tokens
    block = _block_size(len(tokens), memory.table.shape[1])
    first_turn = len(memory.table) - tokens.size - block
    column = programs.first_column[:, None] + tokens - op.FIRST_VARIABLE
    result = first_turn + order.turns.reshape(tokens.shape)
    row = jnp.where(tokens >= op.FIRST_VARIABLE, column, jnp.where(tokens > op.FROZEN, result, -1))
    places = _Places(row.reshape(-1), programs.constants.reshape(-1))
    slots, groups = (jnp.pad(array, (0, block)) for array in (order.slots, order.groups))
    sides = [_Places(*(_rows(p, _rows(side, slots)) for p in places)) for side in order.arguments]
    kinds = groups if maths.on_cpu() else _rows(tokens.ravel(), slots)

    def run_block(state: tuple[jax.Array, Memory]) -> tuple[jax.Array, Memory]:
        start, (table, edges) = state

        def argument(side: int) -> jax.Array:
            return _Places(*(_slice(array, start, block) for array in sides[side])).read(table)

        # Partials use an argument several times; a value alone reads it as it computes.
        read = [argument(0), argument(1)].__getitem__ if with_partials else argument
        group = _slice(groups, start, block)
        value, partials = _apply(_slice(kinds, start, block) % KINDS, read, with_partials)
        # Past the end of its group a block computes rubbish, which the next one overwrites.
        table = _write(table, value, first_turn + start)
        edges = _write(edges, partials, 2 * (block + start)) if with_partials else edges
        return start + jnp.sum(group == group[0], dtype=jnp.int32), Memory(table, edges)

    first = (jnp.int32(0), memory)
    memory = _sweep(lambda state: state[0] < order.operators, run_block, first, programs)[1]
    return memory, _Places(*(array[:: tokens.shape[1]] for array in places)).read(memory.table)


def _sweep(
    is_unfinished: Callable[[Any], Any], step: Callable[[Any], Any], state: Any, programs: Programs
) -> Any:
    """One step for each block."""
    if maths.on_cpu():
        return lax.while_loop(is_unfinished, step, state)
    return lax.fori_loop(0, programs.tokens.shape[1], lambda _, state: step(state), state)


def _apply(kinds: jax.Array, read: Callable[[int], jax.Array], with_partials: bool) -> Any:
    """The values [B, N] of a block of tokens, and on request the partials [2 * B, N]."""
    operators, branch_of = op.in_use(), np.zeros(KINDS, np.int32)
    branch_of[[operator.token for operator in operators]] = range(len(operators))

    def compute(operator: op.Primitive) -> list[jax.Array]:
        arguments = [read(side) for side in range(operator.arity)]
        value = operator.apply(maths, *arguments)
        both = [*operator.partials(maths, value, *arguments), 0][:2] if with_partials else []
        return [value, *(jnp.full_like(value, derivative) for derivative in both)]

    def interleaved(value: jax.Array, *partials: jax.Array) -> tuple[jax.Array, jax.Array | None]:
        return value, jnp.stack(partials, axis=1).reshape(-1, value.shape[-1]) if partials else None

    if maths.on_cpu():
        branches = [lambda operator=each: interleaved(*compute(operator)) for each in operators]
        return lax.switch(_rows(jnp.asarray(branch_of), kinds[0]), branches)
    index = _rows(jnp.asarray(branch_of), kinds)[:, None]
    return interleaved(*maths.select(index, map(compute, operators)))


def _block_size(programs: int, rows: int) -> int:
    """On a CPU, a block too large is mostly padding, and one too small the loop's overhead."""
    return max(1, min(programs // 8, CPU_BLOCK // max(rows, 64)) if maths.on_cpu() else programs)


def _rows(array: jax.Array, index: jax.Array) -> jax.Array:
    return array.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _slice(array: jax.Array, start: jax.Array, count: int) -> jax.Array:
    return lax.dynamic_slice_in_dim(array, start, count, allow_negative_indices=False)


def _write(array: jax.Array, rows: jax.Array, start: jax.Array) -> jax.Array:
    return lax.dynamic_update_slice_in_dim(array, rows, start, 0, allow_negative_indices=False)
