"""What the editors are scored on. Each function takes one group, and returns sums over it."""

from operator import itemgetter
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import optax

from gesr_jax.editors import symbols
from gesr_jax.editors.hints import Hints, Text, as_text, hints, trials
from gesr_jax.editors.models import DataTokens, Network, ParentEncoding
from gesr_jax.editors.tables import HintData, TableFeatures
from gesr_jax.evolution.crossover import taken
from gesr_jax.kernels.contract import Backend
from gesr_jax.language.population import Population
from gesr_jax.training.examples import NOWHERE, Crossover, Mutation

BARRED = -20.0  # added to the logit of a column that the table lacks


class BatchPart(NamedTuple):
    """The groups of one editor in a batch. They are the first axis of every array."""

    table_features: TableFeatures
    hint_data: HintData
    examples: Any  # `Mutation` or `Crossover`


class ScoreTotals(NamedTuple):
    """Sums over one kind of question."""

    loss: jax.Array  # in nats
    wrong: jax.Array
    asked: jax.Array


Scores = dict[str, ScoreTotals]


def inputs(backend: Backend, part: BatchPart) -> tuple[Any, ...]:
    """What the editor reads. The kernel runs all groups in one call, so this stands apart."""
    examples = part.examples
    programs = Population(examples.tokens, examples.constants)
    text = as_text(programs, part.hint_data.visible_columns)
    if isinstance(examples, Crossover):
        return tuple(jax.tree.map(itemgetter(np.s_[:, :, side]), text) for side in (0, 1))
    node_hints = hints(trials(backend, programs, text.sizes, part.hint_data), part.hint_data)
    is_masked = examples.answers != symbols.PAD
    is_place = jnp.arange(is_masked.shape[-1])[None, None] == examples.place[..., None]
    is_hole = examples.is_hole[..., None] & is_place
    shown = jnp.where(is_masked, symbols.MASK, jnp.where(is_hole, symbols.HOLE, text.symbols))
    # A program's shape and values would give its masked tokens away.
    is_whole = ~is_masked.any(axis=-1)
    read = (text, node_hints)
    text, node_hints = jax.tree.map(lambda a: a * jnp.expand_dims(is_whole, range(2, a.ndim)), read)
    return text._replace(symbols=shown), node_hints


def scores(network: Network, table_features: TableFeatures, examples: Any, *read: Any) -> Scores:
    data = network.encoder(table_features)
    if isinstance(examples, Crossover):
        return _crossover(network, data, examples, *read)
    return _mutation(network, data, examples, *read)


def _mutation(
    network: Network, data: DataTokens, examples: Mutation, text: Text, node_hints: Hints
) -> Scores:
    encoding = network.mutation(data, text, node_hints)
    exists = jnp.concatenate([np.ones(symbols.FIRST_COLUMN, bool), data.present[: symbols.COLUMNS]])
    barred = jnp.where(exists, 0, BARRED)[None, None]
    places = jnp.where(examples.grows[:, None], encoding.places[..., 1], encoding.places[..., 0])
    tokens = network.mutation.fill(encoding) + barred
    spans = _span_logits(network, encoding, examples) + barred
    return {
        "token": _totals(tokens, examples.answers, examples.answers != symbols.PAD),
        "place": _totals(places, examples.place, (examples.place != NOWHERE) & ~examples.is_hole),
        "span": _totals(spans, examples.span, examples.span != symbols.PAD),
    }


def _span_logits(network: Network, encoding: ParentEncoding, examples: Mutation) -> jax.Array:
    """[G, T, V]: each symbol of the span, given the true ones before it."""
    writer, place = network.mutation.writer, jnp.maximum(examples.place, 0)
    node, keys = taken(encoding.nodes, place), taken(encoding.keys, place)
    decoder = writer.start(node, keys, examples.grows)
    change = symbols.arity(examples.span) - 1
    owed = 1 + jnp.cumsum(change, axis=1) - change
    last = jnp.pad(examples.span[:, :-1], ((0, 0), (1, 0)))
    steps = nn.scan(
        lambda writer, decoder, *step: writer(decoder, *step),
        variable_broadcast="params",
        split_rngs={"params": False},
        in_axes=1,
        out_axes=1,
    )
    return steps(writer, decoder, last, owed)[1]


def _crossover(
    network: Network, data: DataTokens, examples: Crossover, host: Text, donor: Text
) -> Scores:
    places, sources = network.crossover(data, host, donor)
    place, source = examples.places.T
    return {
        "host": _totals(places, place, place != NOWHERE),
        "donor": _totals(taken(sources, jnp.maximum(place, 0)), source, place != NOWHERE),
    }


def _totals(logits: jax.Array, answers: jax.Array, is_asked: jax.Array) -> ScoreTotals:
    loss = optax.softmax_cross_entropy_with_integer_labels(logits, jnp.maximum(answers, 0))
    parts = (loss, jnp.argmax(logits, axis=-1) != answers, 1)
    return ScoreTotals(*(jnp.where(is_asked, part, 0).sum(dtype=jnp.float32) for part in parts))
