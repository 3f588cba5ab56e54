"""The editors inside a search: they take over the broods of some of each island's parents."""

import itertools
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from typing import Any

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
from gesr_jax.evolution.draws import Key
from gesr_jax.evolution.generation import Generation, Offspring, Settings, Sizes, Tally
from gesr_jax.evolution.repeats import fingerprints
from gesr_jax.evolution.sights import Sight
from gesr_jax.evolution.stages import Stage, unfinished
from gesr_jax.evolution.variation import unpack
from gesr_jax.kernels import backends
from gesr_jax.kernels.contract import Backend
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population


class EditorGuide:
    """The first parents of each island are mutated, and the next ones crossed."""

    def __init__(
        self, editors: Editors, guidance: Guidance, backend: Backend, sizes: Sizes
    ) -> None:
        self._outlook = Outlook(editors, backends.device_of(backend), guidance.temperature)
        self._guidance, self._backend, self._sizes = guidance, backend, sizes
        self._turns: Iterator[int] = itertools.cycle(range(guidance.period(sizes.parents)))
        self._stages: dict[Any, Stage] = {}

    def look(self, sights: list[Sight]) -> None:
        self._outlook.look(sights)
        if self._guidance.first_population_only:  # only now can an island be empty
            self._turns = itertools.count()

    def prepare(
        self, generation: Generation, tally: Tally, settings: Settings
    ) -> list[Future[Any]]:
        def start(function: Any, static: tuple[Any, ...], *arguments: Any) -> Any:
            self._stages[function] = self._outlook.stage(function, static, *arguments)
            return self._stages[function].outputs

        if not self._stages:
            shapes = (generation.choose.outputs, generation.copy.outputs)
            self._edited(start, self._outlook.shapes, *shapes, (settings.seed, tally.generation))
        return unfinished([self._outlook.encoder, *self._stages.values()])

    def __call__(
        self, parents: Parents, offspring: Offspring, tally: Tally, settings: Settings
    ) -> Offspring:
        def run(function: Any, _: tuple[Any, ...], *arguments: Any) -> Any:
            return self._stages[function](*arguments)

        if next(self._turns):
            return offspring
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
        if mutated:
            static = (litter.sizes, self._backend, mutated)
            briefing = call(_brief, static, parents.programs, self._outlook.bench)
            news.append(
                call(_mutate, (litter, self._sizes.slots), known("mutation"), briefing, key)
            )
        if crossed:
            news.append(
                call(_cross, (litter, mutated, crossed), known("crossover"), parents.programs, key)
            )
        only_first = self._guidance.first_population_only
        return call(_merge, (only_first,), genes, parents.loss, tuple(news))


def _some(programs: Population, first: int, count: int) -> Population:
    return jax.tree.map(lambda own: jnp.roll(own, -first, axis=1)[:, :count], programs)


def _apart(key: Key) -> Key:
    """From the draws of the random edits."""
    return ~key[0], key[1]


@jax.named_scope("edit")
def _brief(
    sizes: Architecture, backend: Backend, count: int, parents: Population, bench: Bench
) -> Briefing:
    return passes.brief(sizes, backend, _some(parents, 0, count), bench)


@jax.named_scope("edit")
def _mutate(
    litter: Litter, slots: int, known: Knowledge, briefing: Briefing, key: Key
) -> jax.Array:
    return passes.mutate(litter, slots, known, briefing, _apart(key))


@jax.named_scope("edit")
def _cross(
    litter: Litter, first: int, count: int, known: Knowledge, parents: Population, key: Key
) -> jax.Array:
    hosts, donors = _some(parents, first, count), _some(parents, first + 1, count)
    return passes.cross(litter, known, hosts, donors, _apart(key))


@jax.named_scope("edit")
def _merge(
    only_first: bool, genes: jax.Array, parent_loss: jax.Array, news: tuple[jax.Array, ...]
) -> Offspring:
    """A random child keeps its place where the editors' is blank, or is a sibling over again."""
    new = jnp.concatenate(news, axis=1)
    islands, count, brood, slots = new.shape
    flat = new.reshape(islands, -1, slots)
    prints = fingerprints(unpack(flat).tokens, jnp.zeros(islands, np.uint32)).reshape(new.shape[:3])
    is_earlier = np.tri(brood, k=-1, dtype=bool)[None, None]
    is_twin = jnp.any((prints[..., None] == prints[..., None, :]) & is_earlier, axis=-1)
    is_taken = (new[..., 0] != op.PAD) & ~is_twin
    if only_first:
        is_taken &= jnp.isinf(parent_loss[:, :count, None])
    rest = ((0, 0), (0, genes.shape[1] - count * brood))
    guided = jnp.pad(is_taken.reshape(islands, -1), rest)
    return Offspring(jnp.where(guided[..., None], jnp.pad(flat, (*rest, (0, 0))), genes), guided)
