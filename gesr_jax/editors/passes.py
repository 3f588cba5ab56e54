"""The editors' passes over parents, as pure functions to be compiled.

Axes: S tables, G parents each, B children a parent, L slots.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.editors import symbols, writing
from gesr_jax.editors.architecture import Architecture
from gesr_jax.editors.choices import Limits, Litter, chosen, chosen_places
from gesr_jax.editors.encoder import DataTokens
from gesr_jax.editors.hints import Hints, Text, as_text, hints, trials
from gesr_jax.editors.models import NEVER, Network
from gesr_jax.editors.tables import Bench, Portrait
from gesr_jax.evolution import variation
from gesr_jax.evolution.crossover import grafted, taken
from gesr_jax.evolution.draws import Draws, Key
from gesr_jax.evolution.stages import phase
from gesr_jax.kernels.contract import Backend
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population


class Knowledge(NamedTuple):
    """What one editor's pass takes beside the parents."""

    weights: Any  # of that editor alone
    data: DataTokens
    limits: Limits


class Briefing(NamedTuple):
    parents: Population  # cut to the editors' length; blank where one is longer
    text: Text
    hints: Hints


@phase("edit")
def encode(sizes: Architecture, weights: Any, portrait: Portrait) -> DataTokens:
    return Network(sizes).bind(weights).encoder(portrait)


def brief(sizes: Architecture, backend: Backend, parents: Population, bench: Bench) -> Briefing:
    """An empty parent [S, G, L] is read as one hole."""
    is_first = np.arange(parents.tokens.shape[-1])[None, None] == 0
    is_hole = (parents.tokens == op.PAD) & is_first
    holed = (jnp.where(is_hole, *pair) for pair in zip((op.CONSTANT, 1), parents, strict=True))
    parents = _readable(Population(*holed), sizes)
    text = as_text(parents, bench.in_sight)
    told = hints(trials(backend, parents, text.sizes, bench), bench)
    shown = jnp.where(is_hole[..., : sizes.length], symbols.HOLE, text.symbols)
    return Briefing(parents, text._replace(symbols=shown), told)


def mutate(litter: Litter, slots: int, known: Knowledge, briefing: Briefing, key: Key) -> jax.Array:
    """The genes [S, G, B, slots]; blank for a parent that is too long."""
    editor, (parents, text, told) = Network(litter.sizes).bind(known.weights).mutation, briefing
    reading = editor(known.data, text, told)
    return writing.mutants(litter, slots, editor.writer, reading, parents, text, known.limits, key)


def places_to_cross(
    litter: Litter, known: Knowledge, hosts: Population, donors: Population, key: Key
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The places [S * G, B] in host and donor, and which pairs [S * G] the editor could read."""
    both = jax.tree.map(lambda a, b: jnp.stack([a, b], axis=1), hosts, donors)
    limits, draws = known.limits, Draws(key[0] - 1, key[1])
    text = as_text(_readable(both, litter.sizes), limits.in_sight)
    host, donor = (jax.tree.map(lambda array, side=side: array[:, side], text) for side in (0, 1))
    logits = Network(litter.sizes).bind(known.weights).crossover(known.data, host, donor)
    spare = jnp.maximum(limits.max_size[:, None] - host.sizes[..., 0], 0).reshape(-1, 1)
    places, sources, removed, added = (
        array.reshape(-1, *array.shape[2:]) for array in (*logits, host.sizes, donor.sizes)
    )
    place = chosen_places(litter, draws, jnp.repeat(places[:, None], litter.brood, axis=1), limits)
    # A leaf always fits, so some part of the donor does.
    fits = added[:, None] <= (taken(removed, place) + spare * litter.grows[None])[..., None]
    source = chosen(litter.greedy, draws, jnp.where(fits, taken(sources, place), NEVER), limits)
    return place, source, (removed[:, 0] > 0) & (added[:, 0] > 0)


def cross(
    litter: Litter, known: Knowledge, hosts: Population, donors: Population, key: Key
) -> jax.Array:
    """The genes [S, G, B, L]; blank for a pair with a parent that is empty or too long."""
    tables, count, slots = hosts.tokens.shape
    place, source, is_read = places_to_cross(litter, known, hosts, donors, key)
    hosts, donors = jax.tree.map(lambda array: array.reshape(-1, slots), (hosts, donors))
    genes = variation.pack(*grafted(hosts, donors, place, source))
    return jnp.where(is_read[:, None, None], genes, op.PAD).reshape(tables, count, -1, slots)


def _readable(programs: Population, sizes: Architecture) -> Population:
    fits = ~programs.tokens[..., sizes.length : sizes.length + 1].any(axis=-1, keepdims=True)
    return jax.tree.map(lambda array: jnp.where(fits, array[..., : sizes.length], 0), programs)
