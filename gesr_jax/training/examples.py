"""Training examples as arrays, in groups that share a table.

Axes: G examples a group, L slots, T symbols of a span. Stacked, groups are the first axis.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.editors import symbols
from gesr_jax.editors.architecture import Architecture
from gesr_jax.editors.tables import EditorTable, make_table
from gesr_jax.language import operators as op
from gesr_jax.language.population import host_arrays
from gesr_jax.language.tree import Node, constant
from gesr_jax.training.recipe import GROUP
from gesr_jax.training.tasks import Task

NOWHERE = -1
_ALL_COLUMNS = np.arange(symbols.COLUMNS)
_ARITY = op.ARITY.tolist()


class Mutation(NamedTuple):
    """One example: either masked tokens with their answers, or a span for a place."""

    tokens: Any  # [L] int32
    constants: Any  # [L] float32
    answers: Any  # [L] int32 symbols, at the masked tokens; PAD elsewhere
    place: Any  # [] int32: the root of the subtree that `span` replaces, or NOWHERE
    is_hole: Any  # [] bool: the subtree is masked, so its place is given
    grows: Any  # [] bool: the span makes the program larger
    span: Any  # [T] int32 symbols, then PAD


class Crossover(NamedTuple):
    tokens: Any  # [2, L] int32: the host and the donor
    constants: Any  # [2, L] float32
    places: Any  # [2] int32, or NOWHERE


class Group(NamedTuple):
    table: EditorTable
    examples: Any  # `Mutation` or `Crossover`, with G as the first axis


def group(task: Task, examples: Sequence[Any], model: Architecture) -> Group:
    """Up to GROUP examples. Those that fill the group up ask nothing."""
    first = examples[0]
    if isinstance(first, Crossover):
        blank: Any = first._replace(places=np.full(2, NOWHERE, np.int32))
    else:
        blank = masked(first.tokens, first.constants, 0 * first.answers, model)
    fields = zip(*[*examples, *[blank] * GROUP][:GROUP], strict=True)
    table = make_table(task.columns, task.target, task.weights, model.rows)
    return Group(table, type(first)(*map(np.array, fields)))


def as_symbols(tokens: np.ndarray, constants: np.ndarray) -> np.ndarray:
    visible_columns = _ALL_COLUMNS.reshape((1,) * (tokens.ndim - 1) + (-1,))
    return symbols.read(np, tokens, constants, visible_columns).astype(np.int32)


def masked(tokens: Any, constants: Any, answers: Any, model: Architecture) -> Mutation:
    place, span = np.int32(NOWHERE), np.zeros(model.span, np.int32)
    return Mutation(tokens, np.float32(constants), answers, place, False, False, span)


def spanned(tokens: Any, constants: Any, at: int, span: list[int], model: Architecture) -> Mutation:
    padded = np.array(span + [symbols.PAD] * (model.span - len(span)), np.int32)
    example = masked(tokens, constants, np.zeros_like(tokens), model)
    return example._replace(place=np.int32(at), span=padded)


def hole(law: Node, place: int, model: Architecture) -> Mutation:
    """The law with its subtree at `place` masked."""
    subtree = [*law.walk()][place]
    tokens, constants = host_arrays([law.replace(place, constant(1)), subtree], model.length)
    span = as_symbols(tokens[1], constants[1])[: subtree.size].tolist()
    return spanned(tokens[0], constants[0], place, span, model)._replace(is_hole=True, grows=True)


def edit(
    tokens: np.ndarray, constants: Any, child: np.ndarray, written: np.ndarray, model: Architecture
) -> Mutation | None:
    """The one replacement that turns a parent into the tokens `child`, whose symbols are `written`.

    None if they differ only in constants, or if the span is too long.
    """
    old, new = (padded[padded != op.PAD].tolist() for padded in (tokens, child))
    if old == new:
        return None
    old_ends, new_ends = ends(old), ends(new)
    place = _first_difference(old, new, old_ends, new_ends)
    starts = [place, *_arguments(old, old_ends, place)]
    marked = reversed(list(zip(starts, symbols.COPIES, strict=False)))
    copies = {tuple(old[at : old_ends[at]]): mark for at, mark in marked}
    copies.pop((op.CONSTANT,), None)  # a new constant should say where it starts
    span, slot = [], place
    while slot < new_ends[place]:
        mark = copies.get(tuple(new[slot : new_ends[slot]]))
        span.append(mark or int(written[slot]))
        slot = new_ends[slot] if mark else slot + 1
    if len(span) > model.span:
        return None
    return spanned(tokens, constants, place, span, model)._replace(grows=len(new) > len(old))


def ends(tokens: list[int]) -> list[int]:
    """The slot just past each subtree of one unpadded program."""
    after = list(range(1, len(tokens) + 1))
    for slot in reversed(range(len(tokens))):
        for _ in range(_ARITY[tokens[slot]]):
            after[slot] = after[after[slot]]
    return after


def _arguments(tokens: list[int], after: list[int], slot: int) -> list[int]:
    arity = _ARITY[tokens[slot]]
    return [slot + 1, after[slot + 1]][:arity] if arity else []


def _first_difference(
    old: list[int], new: list[int], old_ends: list[int], new_ends: list[int]
) -> int:
    """The root of the smallest subtree that holds every difference."""
    slot = 0
    while old[slot] == new[slot]:
        pairs = zip(_arguments(old, old_ends, slot), _arguments(new, new_ends, slot), strict=True)
        changed = [a for a, b in pairs if old[a : old_ends[a]] != new[b : new_ends[b]]]
        if len(changed) > 1:
            break
        slot = changed[0]
    return slot
