"""The steps of the GESR paper's Algorithm 1, on one population [N, L]."""

from typing import Any, Protocol

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.evolution.crossover import grafted
from gesr_jax.evolution.draws import Draws, Key
from gesr_jax.evolution.grammar import Grammar
from gesr_jax.evolution.island_data import IslandData
from gesr_jax.fitters.base import choose
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population, arities, lengths

BINARY, UNARY, VARIABLE = np.cumsum([0.42, 0.16, 0.3]).tolist()  # of random tokens; then constants
FIRST_SIZES = (3, 20)


class GeneEditor(Protocol):
    """It is static under `jit`; what it needs on the device is in its `context`."""

    @property
    def longest(self) -> int:
        """The most nodes in a program that it can read."""

    def context(self, data_seen: IslandData) -> Any:
        """Encodes the data."""

    def fill(
        self, context: Any, programs: Population, masks: jax.Array, key: Key
    ) -> Population | None:
        """A token for every masked slot, of any arity; None to leave that to chance."""

    def places(
        self, context: Any, hosts: Population, donors: Population, key: Key
    ) -> tuple[jax.Array, jax.Array] | None:
        """[P] each: the roots of the subtrees to swap; None to leave that to chance."""


def random_programs(draws: Draws, grammar: Grammar, count: int, slots: int) -> Population:
    """`grammar` is stacked, as one island's, in all of these."""
    smallest, largest = FIRST_SIZES
    sizes = jnp.minimum(smallest + draws.below(largest - smallest, (count,)), grammar.max_size[0])
    return repaired(draws, grammar, _random_tokens(draws, grammar, (count, slots)), sizes)


def mutated(
    editor: GeneEditor | None,
    context: Any,
    key: Key,
    draws: Draws,
    grammar: Grammar,
    programs: Population,
    rate: Any,
) -> Population:
    """Masks each token at that rate, and at least one; fills the masks in; repairs the tree."""
    luck = jnp.where(programs.tokens == op.PAD, 2, draws.uniform(programs.tokens.shape))
    masks = luck <= jnp.maximum(luck.min(axis=1, keepdims=True), rate)
    filling = editor and editor.fill(context, programs, masks, key)
    filling = filling or _random_tokens(draws, grammar, masks.shape)
    filled = jax.tree.map(lambda new, old: jnp.where(masks, new, old), filling, programs)
    return repaired(draws, grammar, filled, jnp.broadcast_to(grammar.max_size, len(masks)))


def repaired(draws: Draws, grammar: Grammar, strings: Population, sizes: jax.Array) -> Population:
    """Reads any strings of tokens as trees of at most `sizes` [N] nodes.

    What follows a complete tree is cut off. Variables stand in for missing arguments, and for
    operators whose arguments have no room.
    """
    count, slots = strings.tokens.shape
    spares = draws.entries(grammar.variables, (1, slots, count))[0]

    def read(owed: jax.Array, column: Any) -> tuple[jax.Array, jax.Array]:
        slot, token, spare = column
        token = jnp.where((token == op.PAD) | (slot + owed + arities(token) > sizes), spare, token)
        token = jnp.where(owed > 0, token, op.PAD)
        return jnp.maximum(owed + arities(token) - 1, 0), token

    columns = (np.arange(slots, dtype=np.int32), strings.tokens.T, spares)
    tokens = jax.lax.scan(read, jnp.ones(count, jnp.int32), columns)[1].T
    return Population(tokens, jnp.where(tokens == op.CONSTANT, strings.constants, 0))


def random_places(draws: Draws, programs: Population) -> jax.Array:
    return draws.below(lengths(programs.tokens), programs.tokens.shape[:1])


def swapped(
    first: Population, second: Population, places: tuple[jax.Array, jax.Array], max_size: jax.Array
) -> tuple[Population, Population]:
    """Exchanges the subtrees at `places`. A pair stays as it is if either child is too large."""
    here, there = (place[:, None] for place in places)
    children = (grafted(first, second, here, there), grafted(second, first, there, here))
    children = jax.tree.map(lambda array: array[:, 0], children)
    sizes = jnp.stack([lengths(child.tokens) for child in children])
    return choose(jnp.all((sizes > 0) & (sizes <= max_size), axis=0), children, (first, second))


def crossed(
    editor: GeneEditor | None,
    context: Any,
    key: Key,
    draws: Draws,
    grammar: Grammar,
    programs: Population,
    pairs: int,
) -> Population:
    """Crosses that many random pairs. The other programs fill the population up again."""
    if not pairs:
        return programs
    order = jnp.argsort(draws.uniform(programs.tokens.shape[:1]))
    first, second, rest = (rows(programs, index) for index in jnp.split(order, [pairs, 2 * pairs]))
    places = editor and editor.places(context, first, second, key)
    places = places or (random_places(draws, first), random_places(draws, second))
    return joined(*swapped(first, second, places, grammar.max_size[0]), rest)


def selected(
    children: Population, loss: jax.Array, parents: Population, parent_loss: jax.Array, elite: int
) -> tuple[Population, jax.Array]:
    """The top N of the children and the `elite` best parents, best first, as `parents` are.

    Equal losses mark one formula, which ranks only once; else its copies would soon take over.
    """
    count, loss = len(loss), jnp.concatenate([parent_loss[:elite], loss])
    order = jnp.argsort(loss)
    is_copy = jnp.diff(loss[order], prepend=-1.0) <= 1e-5 * loss[order]
    order = order[jnp.argsort(is_copy | jnp.isinf(loss[order]), stable=True)][:count]
    return rows(joined(rows(parents, np.arange(elite)), children), order), loss[order]


def rows(programs: Population, index: Any) -> Population:
    return jax.tree.map(lambda array: array[index], programs)


def joined(*parts: Population) -> Population:
    return jax.tree.map(lambda *arrays: jnp.concatenate(arrays), *parts)


def _random_tokens(draws: Draws, grammar: Grammar, shape: tuple[int, ...]) -> Population:
    kind = draws.uniform(shape)
    tables = (grammar.binary, grammar.unary, grammar.variables)
    choices = [draws.entries(table, (1, *shape))[0] for table in tables]
    # A grammar without operators of some arity gives PAD, which repair makes a variable.
    tokens = jnp.select([kind < BINARY, kind < UNARY, kind < VARIABLE], choices, op.CONSTANT)
    return Population(tokens, draws.constants(shape))
