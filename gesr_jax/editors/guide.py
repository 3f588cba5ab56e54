"""The editors inside a search: they write the offspring of some of each island's parents."""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.editors import passes, writing
from gesr_jax.editors.choices import OffspringSpec
from gesr_jax.editors.encoding_cache import EncodingCache
from gesr_jax.editors.guidance import Guidance
from gesr_jax.editors.passes import EditorContext, ParentFeatures
from gesr_jax.editors.weights import Editors
from gesr_jax.evolution.archive import Parents
from gesr_jax.evolution.compilation import StageChain, phase, unfinished
from gesr_jax.evolution.crossover import grafted
from gesr_jax.evolution.draws import Key, pick
from gesr_jax.evolution.generation import EDITORS, Counters, Generation, Offspring, Settings, Sizes
from gesr_jax.evolution.hardware import Placement
from gesr_jax.evolution.island_data import IslandData
from gesr_jax.evolution.repeats import fingerprints
from gesr_jax.evolution.variation import pack, unpack
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population
from gesr_jax.problem.measures import NODE_PRICE

CPU_PARENT_COST, ACCELERATOR_PARENT_COST = 800, 130  # in evaluations of random children

_ContextOf = Callable[[str], EditorContext]  # by editor


class _Chosen(NamedTuple):
    places: jax.Array  # [I, mutated + crossed]: among the island's parents
    mutated: Population
    crossed: tuple[Population, Population]  # hosts and donors


class EditorGuide:
    """The most promising parents of each island are mutated, and the next ones crossed."""

    author = EDITORS

    def __init__(
        self, editors: Editors, guidance: Guidance, placement: Placement, sizes: Sizes
    ) -> None:
        self._encodings = EncodingCache(editors, placement.devices, guidance.temperature)
        self._guidance, self._backend, self._sizes = guidance, placement.backend, sizes
        self.periods = guidance.period_range(guidance.period(sizes.parents))
        is_cpu = placement.devices.platform == "cpu"
        parent_cost = CPU_PARENT_COST if is_cpu else ACCELERATOR_PARENT_COST
        self.cost: float = parent_cost * sum(guidance.parents(sizes.parents))
        self._island_data: list[IslandData] = []
        # Optimised code is thrice as fast and as slow to compile, so only busy passes get it.
        busy = () if guidance.first_population_only else (passes.describe, _mutate)
        self._chain = StageChain(placement.devices, lambda function: int(function in busy))

    def look(self, island_data: list[IslandData]) -> None:
        # They are described only when next used, by when some may have gone again.
        self._island_data = island_data

    def prepare(
        self, generation: Generation, counters: Counters, settings: Settings
    ) -> list[Future[Any]]:
        if not self._chain.stages:
            self._encodings.look(self._island_data)
            key, shapes = (settings.seed, counters.generation), generation.offspring_shapes
            self._edited(self._chain.start, self._encodings.shapes, *shapes, key)
        return unfinished([self._encodings.encoder, *self._chain.stages.values()])

    def __call__(
        self, parents: Parents, offspring: Offspring, counters: Counters, settings: Settings
    ) -> Offspring:
        self._encodings.look(self._island_data)
        key = (settings.seed, counters.generation)
        return self._edited(self._chain.run, self._encodings.context, parents, offspring, key)

    def _edited(
        self,
        call: Callable[..., Any],
        context: _ContextOf,
        parents: Parents,
        offspring: Offspring,
        key: Key,
    ) -> Offspring:
        """`call` is the chain's `start` or `run`."""
        sizes, guidance = self._encodings.sizes, self._guidance
        spec = OffspringSpec(sizes, self._sizes.per_parent, bool(guidance.greedy))
        mutated, crossed = guidance.parents(self._sizes.parents)
        chosen, edits = call(_choose, (sizes.length, mutated, crossed), parents), []
        if mutated:
            hint_data, slots = self._encodings.hint_data, self._sizes.slots
            features = call(passes.describe, (sizes, self._backend), chosen.mutated, hint_data)
            edits.append(call(_mutate, (spec, slots), context("mutation"), features, key))
        if crossed:
            edits.append(call(_cross, (spec,), context("crossover"), *chosen.crossed, key))
        only_first = guidance.first_population_only
        return call(_merge, (only_first,), offspring, parents.loss, chosen.places, tuple(edits))


@phase("edit")
def _choose(longest: int, mutated: int, crossed: int, parents: Parents) -> _Chosen:
    """Takes the parents that fit best for their size, among those that the editors can read."""
    cost = jnp.minimum(jnp.log(parents.loss), 100) + NODE_PRICE * parents.size
    islands, count = cost.shape
    places = jnp.argsort(cost + 1000 * (parents.size > longest), axis=1)[:, : mutated + crossed]

    def at(index: jax.Array) -> Population:
        flat = index + count * np.arange(islands, dtype=np.int32)[:, None]
        return jax.tree.map(lambda a: pick(a.reshape(-1, a.shape[-1]), flat), parents.programs)

    hosts = places[:, mutated:]
    return _Chosen(places, at(places[:, :mutated]), (at(hosts), at((hosts + 1) % count)))


def _independent(key: Key) -> Key:
    """Of the draws of the random edits."""
    return ~key[0], key[1]


@phase("edit")
def _mutate(
    spec: OffspringSpec, slots: int, context: EditorContext, features: ParentFeatures, key: Key
) -> jax.Array:
    return writing.mutate(spec, slots, context, features, _independent(key))


@phase("edit")
def _cross(
    spec: OffspringSpec, context: EditorContext, hosts: Population, donors: Population, key: Key
) -> jax.Array:
    """The genes [S, G, B, L]; blank for a pair with a parent that is empty or too long."""
    tables, count, slots = hosts.tokens.shape
    place, source, is_read = passes.places_to_cross(spec, context, hosts, donors, _independent(key))
    hosts, donors = jax.tree.map(lambda array: array.reshape(-1, slots), (hosts, donors))
    genes = pack(*grafted(hosts, donors, place, source))
    return jnp.where(is_read[:, None, None], genes, op.PAD).reshape(tables, count, -1, slots)


@phase("edit")
def _merge(
    only_first: bool, offspring: Offspring, parent_loss: jax.Array, places: jax.Array, edits: Any
) -> Offspring:
    """Replaces random children, except where the editors' is blank, or is a sibling over again."""
    new = jnp.concatenate(edits, axis=1)
    islands, _, per_parent, slots = new.shape
    flat = unpack(new.reshape(islands, -1, slots))
    hashes = fingerprints(flat.tokens, jnp.zeros(islands, np.uint32)).reshape(new.shape[:3])
    is_earlier = np.tri(per_parent, k=-1, dtype=bool)[None, None]
    is_twin = jnp.any((hashes[..., None] == hashes[..., None, :]) & is_earlier, axis=-1)
    is_taken = (new[..., 0] != op.PAD) & ~is_twin
    index = (np.arange(islands, dtype=np.int32)[:, None], places)
    if only_first:
        is_taken &= jnp.isinf(parent_loss[index])[..., None]
    return offspring.replaced(parent_loss.shape[1], index, new, is_taken, EDITORS)
