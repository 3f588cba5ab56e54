"""The random terms from which an insertion is chosen. Axes: I islands, T terms."""

import functools

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.evolution import grammar as rules, variation
from gesr_jax.evolution.draws import Draws, pick
from gesr_jax.evolution.grammar import Grammar
from gesr_jax.evolution.variation import Pool

SLOTS = 16

# Patterns as in `grammar`, each with how often it is drawn. Every mark is drawn anew:
#   V  a variable      N  a subtree of a guided parent, so that a formula can use a part twice
#   U, B  a random operator of one or two arguments      c  a random constant
MARKS = ("", "V", "N", "U", "B", "c")
TERMS = {
    **{"V": 2, "/ c V": 1, "* V V": 5, "/ V V": 6},
    **{"* V * V V": 5, "/ * V V V": 5, "/ V * V V": 3, "B V B V V": 4},
    **{"U V": 10, "U U V": 2, "* V U V": 8, "/ U V V": 3, "/ V U V": 2},
    **{"U B V V": 10, "* V U B V V": 3},
    **{"U * c V": 5, "U + c V": 3, "/ V + c V": 2, "U + V * c V": 4, "* V U * c V": 2},
    **{"N": 2, "B V N": 4, "B N V": 2, "U N": 4},
}


@functools.cache
def term_table(operators: frozenset[int]) -> np.ndarray:
    """[TABLE_SIZE]: places in TERMS, to draw from uniformly."""
    weights = np.array(list(TERMS.values())) * rules.are_usable(TERMS, operators)
    return rules.weighted_table(dict(enumerate(weights)))


def draw_terms(
    draws: Draws, grammar: Grammar, tables: jax.Array, pool: Pool, count: int
) -> jax.Array:
    """The genes [I, T, SLOTS], by each island's `term_table`. One that would not fit is blank."""
    islands, parents = pool.parents.shape
    patterns = jnp.asarray(rules.encoded(TERMS, MARKS))
    words = pick(patterns, draws.entries(tables, (islands, count)))
    shape = words.shape
    parent = parents * jax.lax.broadcasted_iota(jnp.int32, shape, 0) + draws.below(parents, shape)
    donor = pool.subtree(pick(pool.parents.reshape(-1), parent))
    meanings = {
        "V": (draws.entries(grammar.variables, shape), 1),
        "N": pool.subtree(donor.start + draws.below(donor.length, shape)),
        "U": (draws.entries(grammar.unary, shape), 1),
        "B": (draws.entries(grammar.binary, shape), 1),
        "c": (variation.FIRST_NUMBER + draws.below(variation.NUMBERS, shape), 1),
    }
    spans = variation.spans_of(words, MARKS, meanings)
    spans = jax.tree.map(lambda array: jnp.moveaxis(array, -1, 0), spans)
    return variation.copied(pool.genes, spans, SLOTS, jnp.full(islands, SLOTS))
