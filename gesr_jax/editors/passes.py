"""The editors' passes over parents, as pure functions to be compiled.

Axes: S tables, G parents each, B children a parent, L slots.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.editors import symbols
from gesr_jax.editors.activations import NEVER, DataTokens
from gesr_jax.editors.architecture import Architecture
from gesr_jax.editors.choices import OffspringSpec, SamplingLimits, chosen, chosen_places
from gesr_jax.editors.hints import Hints, Text, as_text, hints, trials
from gesr_jax.editors.tables import HintData, TableFeatures
from gesr_jax.evolution.compilation import phase
from gesr_jax.evolution.crossover import taken
from gesr_jax.evolution.draws import Draws, Key
from gesr_jax.kernels.contract import Backend
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population


class EditorContext(NamedTuple):
    """What one editor's pass takes beside the parents."""

    weights: Any  # of that editor alone, by path
    data: DataTokens
    limits: SamplingLimits


class ParentFeatures(NamedTuple):
    parents: Population  # cut to the editors' length; blank where one is longer
    text: Text
    hints: Hints


def network(sizes: Architecture, weights: Any) -> Any:
    """Flax is imported only to trace a pass, so one that comes from the cache need not wait."""
    from flax import traverse_util

    from gesr_jax.editors.models import Network

    return Network(sizes).bind({"params": traverse_util.unflatten_dict(weights, sep="/")})


@phase("edit")
def encode(sizes: Architecture, weights: Any, table_features: TableFeatures) -> DataTokens:
    return network(sizes, weights).encoder(table_features)


@phase("edit")
def describe(
    sizes: Architecture, backend: Backend, parents: Population, hint_data: HintData
) -> ParentFeatures:
    """An empty parent [S, G, L] is read as one hole."""
    is_first = np.arange(parents.tokens.shape[-1])[None, None] == 0
    is_hole = (parents.tokens == op.PAD) & is_first
    holed = (jnp.where(is_hole, *pair) for pair in zip((op.CONSTANT, 1), parents, strict=True))
    parents = _readable(Population(*holed), sizes)
    text = as_text(parents, hint_data.visible_columns)
    node_hints = hints(trials(backend, parents, text.sizes, hint_data), hint_data)
    shown = jnp.where(is_hole[..., : sizes.length], symbols.HOLE, text.symbols)
    return ParentFeatures(parents, text._replace(symbols=shown), node_hints)


def places_to_cross(
    spec: OffspringSpec, context: EditorContext, hosts: Population, donors: Population, key: Key
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The places [S * G, B] in host and donor, and which pairs [S * G] the editor could read."""
    both = jax.tree.map(lambda a, b: jnp.stack([a, b], axis=1), hosts, donors)
    limits, draws = context.limits, Draws(key[0] - 1, key[1])
    text = as_text(_readable(both, spec.sizes), limits.visible_columns)
    host, donor = (jax.tree.map(lambda array, side=side: array[:, side], text) for side in (0, 1))
    logits = network(spec.sizes, context.weights).crossover(context.data, host, donor)
    spare = jnp.maximum(limits.max_size[:, None] - host.sizes[..., 0], 0).reshape(-1, 1)
    by_table = (*logits, host.sizes, donor.sizes)
    places, sources, removed, added = (array.reshape(-1, *array.shape[2:]) for array in by_table)
    place = chosen_places(spec, draws, jnp.repeat(places[:, None], spec.per_parent, axis=1), limits)
    # A leaf always fits, so some part of the donor does.
    fits = added[:, None] <= (taken(removed, place) + spare * spec.grows[None])[..., None]
    source = chosen(spec.greedy, draws, jnp.where(fits, taken(sources, place), NEVER), limits)
    return place, source, (removed[:, 0] > 0) & (added[:, 0] > 0)


def _readable(programs: Population, sizes: Architecture) -> Population:
    fits = ~programs.tokens[..., sizes.length : sizes.length + 1].any(axis=-1, keepdims=True)
    return jax.tree.map(lambda array: jnp.where(fits, array[..., : sizes.length], 0), programs)
