"""A pass of term insertion, as three functions to be compiled. Only `test` has the data's shape.

Axes: I islands, P parents each, of which G are guided, M places in each, B children of each,
F constants, T terms, L slots.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.editors.insertion import terms
from gesr_jax.editors.insertion.score_test import KINDS, Insertions, ParentValues, best_insertions
from gesr_jax.evolution import grammar as rules, variation
from gesr_jax.evolution.archive import Parents
from gesr_jax.evolution.compilation import phase
from gesr_jax.evolution.draws import Draws, Key, pick
from gesr_jax.evolution.generation import INSERTION, RANDOM, Offspring
from gesr_jax.evolution.grammar import Grammar
from gesr_jax.evolution.variation import Span
from gesr_jax.kernels.contract import Backend, Data
from gesr_jax.language import operators as op
from gesr_jax.language.population import lengths

PLACES, CONSTANTS, TERMS = 12, 3, 256  # M, F and T
SUBSAMPLES = 4  # of an island's rows, from which each pass takes one
NUDGE = 1 / 256  # the relative step of the finite differences
# In log loss. A parent is the best at a random price of a node, so that all of the front has turns.
PARENT_PRICES, TERM_PRICE = (0.02, 0.4), 0.05
NEARLY_ONE = 0.3  # the farthest from 1 or -1 that a coefficient may be taken for it
OTHER_FORM = 0.45  # the share of children that are written in the last of their kind's forms

# How each of KINDS is written: in general, for k near 1, for k near -1, and in another way that is
# alike to first order, or once a constant outside has taken up k.
MARKS = ("", "S", "T", "k", "1")
FORMS = (
    *("+ S * k T", "+ S T", "- S T", "+ S * k T"),
    *("* S + 1 * k T", "* S + 1 T", "* S - 1 T", "/ S - 1 * k T"),
    *("* k T", "T", "* k T", "T"),
    *("* S * k T", "* S T", "* S * k T", "* S T"),
)
FORMS_A_KIND = len(FORMS) // len(KINDS)


class Vocabulary(NamedTuple):
    """What each island's operators allow."""

    terms: Any  # [I, TABLE_SIZE], see `terms.term_table`
    forms: Any  # [I, FORMS] bool


class Trials(NamedTuple):
    places: jax.Array  # [I, G]: of the guided parents among the island's
    subsample: jax.Array  # []
    pool: jax.Array  # the genes that the spans refer to
    parents: Span  # [I, G, 1]
    subtrees: Span  # [I, G, M]; the first is the whole parent
    room: jax.Array  # [I, G]: the nodes by which a parent may grow
    probes: jax.Array  # [I, G, 2M + F, L + 2] genes: subtrees, then parents with one node nudged
    terms: jax.Array  # [I, T, terms.SLOTS] genes


def vocabulary(operators: frozenset[int]) -> Vocabulary:
    return Vocabulary(terms.term_table(operators), rules.are_usable(FORMS, operators))


@phase("edit")
def draw(
    count: int, parents: Parents, authors: jax.Array, grammar: Grammar, words: Vocabulary, key: Key
) -> Trials:
    """Chooses `count` parents of each island, their places, and the terms."""
    draws = Draws(key[0] + 1, key[1])
    places = _chosen_parents(draws, count, parents, authors)
    islands, _, slots = parents.programs.tokens.shape
    island = np.arange(islands, dtype=np.int32)[:, None]
    programs = jax.tree.map(lambda array: array[island, places], parents.programs)
    pool = variation.fill_pool(draws, grammar, programs)
    whole = pool.subtree(pool.parents[..., None])

    luck, tokens = draws.uniform(programs.tokens.shape), programs.tokens
    is_constant, is_root = tokens == op.CONSTANT, np.arange(slots)[None, None] == 0
    is_barred = (tokens == op.PAD) | (tokens == op.FROZEN)
    order = jnp.where(is_root, -1, luck + 0.3 * is_constant + 2 * is_barred)
    positions = jnp.minimum(_least(order, PLACES), whole.length - 1)
    constants = _least(luck + 2 * ~is_constant, CONSTANTS)
    # Where there are too few constants the root stands in, whose derivative is in the basis anyway.
    constants *= jnp.take_along_axis(is_constant, constants, axis=-1)

    subtrees = pool.subtree(whole.start + positions)
    nudged = jnp.concatenate([positions, constants], axis=-1)
    factor = variation.pack(jnp.int32(op.CONSTANT), jnp.full(1, 1 + NUDGE))
    genes, at_factor = jnp.concatenate([pool.genes, factor]), len(pool.genes)
    tail = (whole.start + nudged, whole.length - nudged)
    scaled = [(whole.start, nudged), (op.MUL.token, 1), (at_factor, 1), tail]
    probes = [
        _joined(genes, spans, jnp.full(islands, slots + 2), slots + 2)
        for spans in ([subtrees], scaled)
    ]
    return Trials(
        places=places,
        subsample=draws.below(SUBSAMPLES, ()),
        pool=pool.genes,
        parents=whole,
        subtrees=subtrees,
        room=grammar.max_size[:, None] - whole.length[..., 0],
        probes=jnp.concatenate(probes, axis=2),
        terms=terms.draw_terms(draws, grammar, words.terms, pool, TERMS),
    )


@phase("edit")
def test(backend: Backend, trials: Trials, subsamples: Data) -> Insertions:
    """The arrays of `subsamples` have the axes [I, SUBSAMPLES] first."""
    data = jax.tree.map(lambda array: array[:, trials.subsample], subsamples)

    def values(genes: jax.Array) -> jax.Array:
        programs = variation.unpack(genes.reshape(-1, genes.shape[-1]))
        dataset = np.arange(len(genes), dtype=np.int32).repeat(len(programs.tokens) // len(genes))
        return backend.evaluate(programs, data.columns, dataset).reshape(*genes.shape[:-1], -1)

    subtrees, *nudged = jnp.split(values(trials.probes), [PLACES, 2 * PLACES], axis=2)
    whole = subtrees[:, :, :1]
    parents = ParentValues(whole, subtrees, *((moved - whole) / NUDGE for moved in nudged))
    sizes = lengths(trials.terms)[:, None]
    penalty = jnp.exp(TERM_PRICE * sizes)
    penalties = jnp.where(sizes < trials.room[..., None], penalty, 1e9), penalty
    return best_insertions(parents, values(trials.terms), penalties, data.target, data.weights)


@phase("edit")
def write(
    trials: Trials,
    found: Insertions,
    parents: Parents,
    offspring: Offspring,
    grammar: Grammar,
    words: Vocabulary,
    key: Key,
) -> Offspring:
    """The most promising insertions take the places of the parents' random children."""
    draws = Draws(key[0] + 2, key[1])
    islands, count, slots = parents.programs.tokens.shape
    best = _most_promising(trials, found, offspring.genes.shape[1] // count)
    kind, place = best // PLACES, best % PLACES
    _, term, coefficient = (_taken(a.reshape(*a.shape[:2], -1), best) for a in found)
    subtree = Span(*(_taken(array, place) for array in trials.subtrees))

    tolerance = NEARLY_ONE * draws.uniform(best.shape)
    is_other = draws.uniform(best.shape) < OTHER_FORM
    cases = [jnp.abs(coefficient - 1) < tolerance, jnp.abs(coefficient + 1) < tolerance, is_other]
    general = kind * FORMS_A_KIND
    form = general + jnp.select(cases, [1, 2, 3], 0)
    island = np.arange(islands, dtype=np.int32)[:, None, None]
    form = jnp.where(words.forms[island, form], form, general)

    numbers = variation.pack(jnp.int32(op.CONSTANT), coefficient).reshape(-1)
    pool = jnp.concatenate([trials.pool, numbers, trials.terms.reshape(-1)])
    first_number, first_term = len(trials.pool), len(trials.pool) + len(numbers)
    term_size = lengths(trials.terms)[island, term]
    meanings = {
        "S": subtree,
        "T": (first_term + (island * TERMS + term) * terms.SLOTS, term_size),
        "k": (first_number + np.arange(best.size, dtype=np.int32).reshape(best.shape), 1),
        "1": (variation.ONE, 1),
    }
    pattern = jnp.moveaxis(pick(jnp.asarray(rules.encoded(FORMS, MARKS)), form), -1, 0)
    whole, end = trials.parents, subtree.start + subtree.length
    spans = [
        (whole.start, subtree.start - whole.start),
        *zip(*variation.spans_of(pattern, MARKS, meanings), strict=True),
        (end, whole.start + whole.length - end),
    ]
    children = _joined(pool, spans, grammar.max_size, slots)

    has_parent = jnp.isfinite(parents.loss[island[..., 0], trials.places])[..., None]
    is_taken = (children[..., 0] != op.PAD) & (term_size > 0) & has_parent
    index = (island[..., 0], trials.places, np.s_[: best.shape[-1]])
    return offspring.replaced(count, index, children, is_taken, INSERTION)


def _chosen_parents(draws: Draws, count: int, parents: Parents, authors: jax.Array) -> jax.Array:
    """[I, G]: the best of each of G shares of the parents, if possible one that no guide took."""
    islands, total = parents.loss.shape
    share, (lowest, highest) = total // count, PARENT_PRICES
    is_guided = (authors.reshape(islands, total, -1) != RANDOM).any(axis=-1)
    fit = jnp.minimum(jnp.log(parents.loss), 100) + 1000 * is_guided
    fit, size = (a[:, : count * share].reshape(islands, count, share) for a in (fit, parents.size))
    price = lowest * (highest / lowest) ** draws.uniform((islands, count, 1))
    best = jnp.argmin(fit + price * size, axis=-1).astype(jnp.int32)
    return best + share * np.arange(count, dtype=np.int32)[None]


def _most_promising(trials: Trials, found: Insertions, count: int) -> jax.Array:
    """[I, G, B]: places among the flattened kinds and subtrees."""
    added = (rules.encoded(FORMS, MARKS)[::FORMS_A_KIND] > 0).sum(axis=1, dtype=np.int32)
    keeps = np.array(["S" in kind for kind in KINDS])
    removed = jnp.where(keeps[None, None, :, None], 1, trials.subtrees.length[:, :, None])
    score = jnp.log(found.loss) + TERM_PRICE * (added[None, None, :, None] - removed)
    score = jnp.nan_to_num(score, nan=1e9)
    score, term = (array.reshape(*array.shape[:2], -1) for array in (score, found.term))
    # In a sum, one term gains the same at every place.
    is_alike = jnp.abs(score[..., :, None] - score[..., None, :]) < 1e-3
    is_alike &= term[..., :, None] == term[..., None, :]
    is_repeat = (is_alike & np.tri(score.shape[-1], k=-1, dtype=bool)[None, None]).any(axis=-1)
    return _least(score + 100 * is_repeat, count)


def _least(values: jax.Array, count: int) -> jax.Array:
    return jnp.argsort(values, axis=-1)[..., :count].astype(jnp.int32)


def _taken(array: jax.Array, index: jax.Array) -> jax.Array:
    return jnp.take_along_axis(array, index, axis=-1, mode="promise_in_bounds")


def _joined(pool: jax.Array, spans: list[Any], max_size: jax.Array, slots: int) -> jax.Array:
    """[I, G, N, slots]: programs from `spans`, each a start and a length that broadcast."""
    parts = jnp.broadcast_arrays(*(jnp.int32(part) for span in spans for part in span))
    shape = parts[0].shape
    sides = (jnp.stack(parts[side::2]).reshape(len(spans), shape[0], -1) for side in (0, 1))
    return variation.copied(pool, Span(*sides), slots, max_size).reshape(*shape, slots)
