"""The editors inside a search: they take over the broods of some of each island's parents."""

import math
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.editors import passes
from gesr_jax.editors.architecture import Architecture
from gesr_jax.editors.choices import Litter
from gesr_jax.editors.guidance import Guidance
from gesr_jax.editors.outlook import Outlook
from gesr_jax.editors.passes import Briefing, Knowledge
from gesr_jax.editors.tables import Bench
from gesr_jax.editors.weights import Editors
from gesr_jax.evolution.archive import Parents
from gesr_jax.evolution.draws import Key, pick
from gesr_jax.evolution.generation import Generation, Offspring, Settings, Sizes, Tally
from gesr_jax.evolution.hardware import Placement
from gesr_jax.evolution.repeats import fingerprints
from gesr_jax.evolution.sights import Sight
from gesr_jax.evolution.stages import Stage, phase, unfinished
from gesr_jax.evolution.variation import unpack
from gesr_jax.kernels.contract import Backend
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population

NODE_PRICE = 0.2  # in log loss


class _Chosen(NamedTuple):
    places: jax.Array  # [I, mutated + crossed]: among the island's parents
    mutated: Population
    crossed: tuple[Population, Population]  # hosts and donors


class EditorGuide:
    """The most promising parents of each island are mutated, and the next ones crossed."""

    def __init__(
        self, editors: Editors, guidance: Guidance, placement: Placement, sizes: Sizes
    ) -> None:
        self._outlook = Outlook(editors, placement.devices, guidance.temperature)
        self._guidance, self._backend, self._sizes = guidance, placement.backend, sizes
        self.turn = 0
        self._period = (
            math.inf if guidance.first_population_only else guidance.period(sizes.parents)
        )
        self._sights: list[Sight] = []
        self._stages: dict[Any, Stage] = {}

    def look(self, sights: list[Sight]) -> None:
        self._sights = sights  # described only when next used, by when some may have gone again
        if self._guidance.first_population_only:  # only now can an island be empty
            self.turn = 0

    def prepare(
        self, generation: Generation, tally: Tally, settings: Settings
    ) -> list[Future[Any]]:
        """Optimised code is thrice as fast and as slow to compile, so only busy passes get it."""

        def start(function: Any, static: tuple[Any, ...], *arguments: Any) -> Any:
            effort = int(function in (_brief, _mutate) and self._period == 1)
            self._stages[function] = self._outlook.stage(
                function, static, *arguments, effort=effort
            )
            return self._stages[function].outputs

        if not self._stages:
            self._outlook.look(self._sights)
            shapes = (generation.choose.outputs, generation.copy.outputs)
            self._edited(start, self._outlook.shapes, *shapes, (settings.seed, tally.generation))
        return unfinished([self._outlook.encoder, *self._stages.values()])

    def __call__(
        self, parents: Parents, offspring: Offspring, tally: Tally, settings: Settings
    ) -> Offspring:
        def run(function: Any, _: tuple[Any, ...], *arguments: Any) -> Any:
            return self._stages[function](*arguments)

        turn, self.turn = self.turn, int((self.turn + 1) % self._period)
        if turn:
            return offspring
        self._outlook.look(self._sights)
        key = (settings.seed, tally.generation)
        return self._edited(run, self._outlook.knowledge, parents, offspring.genes, key)

    def _edited(
        self,
        call: Callable[..., Any],
        known: Callable[[str], Knowledge],
        parents: Parents,
        genes: jax.Array,
        key: Key,
    ) -> Offspring:
        """The chain of stages, walked once to compile them and then to run them."""
        litter = Litter(self._outlook.sizes, self._sizes.brood, bool(self._guidance.greedy))
        (mutated, crossed), news = self._guidance.parents(self._sizes.parents), []
        chosen = call(_choose, (litter.sizes.length, mutated, crossed), parents)
        if mutated:
            static = (litter.sizes, self._backend)
            briefing = call(_brief, static, chosen.mutated, self._outlook.bench)
            news.append(
                call(_mutate, (litter, self._sizes.slots), known("mutation"), briefing, key)
            )
        if crossed:
            news.append(call(_cross, (litter,), known("crossover"), *chosen.crossed, key))
        only_first = self._guidance.first_population_only
        return call(_merge, (only_first,), genes, parents.loss, chosen.places, tuple(news))


@phase("edit")
def _choose(longest: int, mutated: int, crossed: int, parents: Parents) -> _Chosen:
    """Takes the parents that fit best for their size, among those that the editors can read."""
    cost = jnp.minimum(jnp.log(parents.loss), 100) + NODE_PRICE * parents.size
    islands, count = cost.shape
    places = jnp.argsort(cost + 1000 * (parents.size > longest), axis=1)[:, : mutated + crossed]

    def at(index: jax.Array) -> Population:
        flat = index + count * np.arange(islands, dtype=np.int32)[:, None]
        return jax.tree.map(
            lambda array: pick(array.reshape(-1, array.shape[-1]), flat), parents.programs
        )

    hosts = places[:, mutated:]
    return _Chosen(places, at(places[:, :mutated]), (at(hosts), at((hosts + 1) % count)))


def _apart(key: Key) -> Key:
    """From the draws of the random edits."""
    return ~key[0], key[1]


@phase("edit")
def _brief(sizes: Architecture, backend: Backend, parents: Population, bench: Bench) -> Briefing:
    return passes.brief(sizes, backend, parents, bench)


@phase("edit")
def _mutate(
    litter: Litter, slots: int, known: Knowledge, briefing: Briefing, key: Key
) -> jax.Array:
    return passes.mutate(litter, slots, known, briefing, _apart(key))


@phase("edit")
def _cross(
    litter: Litter, known: Knowledge, hosts: Population, donors: Population, key: Key
) -> jax.Array:
    return passes.cross(litter, known, hosts, donors, _apart(key))


@phase("edit")
def _merge(
    only_first: bool,
    genes: jax.Array,
    parent_loss: jax.Array,
    places: jax.Array,
    news: tuple[jax.Array, ...],
) -> Offspring:
    """A random child keeps its place where the editors' is blank, or is a sibling over again."""
    new = jnp.concatenate(news, axis=1)
    islands, _, brood, slots = new.shape
    flat = unpack(new.reshape(islands, -1, slots))
    prints = fingerprints(flat.tokens, jnp.zeros(islands, np.uint32)).reshape(new.shape[:3])
    is_earlier = np.tri(brood, k=-1, dtype=bool)[None, None]
    is_twin = jnp.any((prints[..., None] == prints[..., None, :]) & is_earlier, axis=-1)
    is_taken = (new[..., 0] != op.PAD) & ~is_twin
    index = (np.arange(islands, dtype=np.int32)[:, None], places)
    if only_first:
        is_taken &= jnp.isinf(parent_loss[index])[..., None]
    broods = genes.reshape(islands, -1, brood, slots)
    merged = broods.at[index].set(jnp.where(is_taken[..., None], new, broods[index]))
    guided = jnp.zeros(broods.shape[:3], bool).at[index].set(is_taken)
    return Offspring(merged.reshape(genes.shape), guided.reshape(islands, -1))
