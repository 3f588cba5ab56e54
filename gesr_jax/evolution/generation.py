"""One generation on the device: choose parents, edit, drop repeats, fit, select.

The stages compile apart, for two reasons. Only `fit` has the data's shape, so a new table compiles
little. And XLA would otherwise fuse the work around each gather into its scalar loop, which on a
CPU makes variation several times slower.
"""

from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.evolution import archive as archives
from gesr_jax.evolution import migration, repeats, variation
from gesr_jax.evolution.archive import Archive, Parents
from gesr_jax.evolution.devices import Devices
from gesr_jax.evolution.draws import Draws, pick
from gesr_jax.evolution.grammar import Grammar
from gesr_jax.evolution.stages import Stage, keep_buffers_mapped, phase, stage, unfinished
from gesr_jax.evolution.variation import Pool, Span
from gesr_jax.fitters.base import Fitter, Landscape
from gesr_jax.kernels.contract import Backend, Data, Fit, Objective
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population

MAX_FREE = 10  # constants fitted in one program


class Sizes(NamedTuple):
    islands: int
    parents: int  # an island
    brood: int  # children a parent
    slots: int

    @property
    def children(self) -> int:
        return self.islands * self.parents * self.brood


class Settings(NamedTuple):
    """What the host sets between generations."""

    grammar: Grammar
    salt: Any  # [I] uint32, new at each restart, so that the island may try old programs again
    variance: Any  # [I] float32, of each island's target
    line: Any  # [] int32: SCALE | OFFSET, or 0
    seed: Any  # [2] uint32


class Tally(NamedTuple):
    generation: Any  # [] uint32
    allowance: Any  # [] int32: evaluations that may still be spent
    memory: Any  # see `repeats`
    guided: Any  # [] int32: evaluations spent on a guide's children, since the host last looked


class Offspring(NamedTuple):
    """Children before they are fitted. Those of one parent stand together."""

    genes: Any  # [I, C, L]
    guided: Any  # [I, C] bool


class Brood(NamedTuple):
    parents: Parents
    children: Population  # [I, C, L], blank where a child was dropped
    guided: jax.Array  # [I, C]
    prints: jax.Array  # [I, C]
    fitted: Fit  # flat


# Replaces some of the random children by its own.
Editing = Callable[[Parents, Offspring, Tally, Settings], Offspring]


def first_tally(allowance: int = 0, children: int = 0) -> Tally:
    return Tally(np.uint32(0), np.int32(allowance), repeats.empty_memory(children), np.int32(0))


def _draws(settings: Settings, tally: Tally, stream: int) -> Draws:
    return Draws(settings.seed, 4 * tally.generation + stream)


@phase("propose")
def choose(count: int, archive: Archive, tally: Tally, settings: Settings) -> Parents:
    return archives.choose_parents(_draws(settings, tally, 0), archive, count)


@phase("propose")
def pool_genes(parents: Parents, tally: Tally, settings: Settings) -> Pool:
    return variation.fill_pool(_draws(settings, tally, 1), settings.grammar, parents.programs)


@phase("edit")
def edit(brood: int, pool: Pool, tally: Tally, settings: Settings) -> Span:
    return variation.draw_edits(_draws(settings, tally, 2), settings.grammar, pool, brood)


@phase("edit")
def locate(slots: int, spans: Span, settings: Settings) -> jax.Array:
    return variation.gene_places(spans, slots, settings.grammar.max_size)


@phase("edit")
def copy_genes(pool: Pool, places: jax.Array) -> jax.Array:
    return pick(pool.genes, places)


@phase("propose")
def migrate(parents: Parents, genes: jax.Array, settings: Settings) -> jax.Array:
    return migration.with_migrants(parents, genes, settings.grammar.max_size)


@phase("propose")
def drop_repeats(
    genes: jax.Array, tally: Tally, settings: Settings
) -> tuple[Population, jax.Array]:
    """The children, blank if fitted lately or past the allowance, and their fingerprints."""
    children = variation.unpack(genes)
    prints = repeats.fingerprints(children.tokens, settings.salt)
    draws = _draws(settings, tally, 3)
    new, retried = repeats.sort_out(draws, tally.memory, prints)
    wanted = (new | retried) & (children.tokens[..., 0] != op.PAD)
    wanted &= jnp.cumsum(wanted.reshape(-1), dtype=jnp.int32).reshape(new.shape) <= tally.allowance
    constants = repeats.new_starts(draws, children, retried)
    return Population(jnp.where(wanted[..., None], children.tokens, op.PAD), constants), prints


@phase("fit")
def fit(
    backend: Backend,
    fitter: Fitter,
    children: Population,
    data: Data,
    tally: Tally,
    settings: Settings,
) -> Fit:
    islands, count, slots = children.tokens.shape
    flat = jax.tree.map(lambda part: part.reshape(-1, slots), children)
    island = np.repeat(np.arange(islands, dtype=np.int32), count)
    landscape = Landscape(
        backend, flat, data, Objective(line=settings.line, dataset=island), MAX_FREE
    )
    key = jax.random.wrap_key_data(settings.seed + tally.generation, impl="threefry2x32")
    fitted = fitter(key, landscape)
    return fitted._replace(loss=fitted.loss / jnp.repeat(settings.variance, count))


@phase("select")
def select(archive: Archive, tally: Tally, brood: Brood) -> tuple[Archive, Tally]:
    spent = brood.children.tokens[..., 0] != op.PAD
    tally = Tally(
        tally.generation + 1,
        tally.allowance - jnp.sum(spent, dtype=jnp.int32),
        repeats.remember(tally.memory, brood.prints),
        tally.guided + jnp.sum(spent & brood.guided, dtype=jnp.int32),
    )
    return archives.admit(archive, brood.children.tokens, brood.fitted, brood.parents), tally


class Generation:
    """The stages, compiled for arrays shaped like those given."""

    def __init__(
        self,
        backend: Backend,
        fitter: Fitter,
        where: jax.Device | Devices,
        sizes: Sizes,
        archive: Archive,
        tally: Tally,
        settings: Settings,
        data: Data,
    ) -> None:
        devices = Devices.of(where)

        def start(function: Any, *arguments: Any, **how: Any) -> Any:
            return stage(function, devices, *arguments, **how)

        keep_buffers_mapped()
        self.choose = start(choose, archive, tally, settings, static=(sizes.parents,))
        self.pool = start(pool_genes, self.choose.outputs, tally, settings)
        self.edit = start(edit, self.pool.outputs, tally, settings, static=(sizes.brood,))
        self.locate = start(locate, self.edit.outputs, settings, static=(sizes.slots,))
        self.copy = start(copy_genes, self.pool.outputs, self.locate.outputs)
        if len(devices) > 1:
            self.migrate = start(migrate, self.choose.outputs, self.copy.outputs, settings)
        self.drop = start(drop_repeats, self.copy.outputs, tally, settings)
        children, prints = self.drop.outputs
        self.fit = start(fit, children, data, tally, settings, static=(backend, fitter))
        self.unguided = devices.put_copies(np.zeros(prints.shape[-2:], bool))
        brood = Brood(self.choose.outputs, children, self.unguided, prints, self.fit.outputs)
        self.select = start(select, archive, tally, brood, donated=(0, 1))

    def compiling(self) -> list[Future[Any]]:
        return unfinished(own for own in vars(self).values() if isinstance(own, Stage))

    def breed(
        self,
        archive: Archive,
        tally: Tally,
        settings: Settings,
        data: Data,
        editing: Editing | None = None,
        migrates: bool = False,
    ) -> Brood:
        """Queues all of a generation but `select`, which uses up the old archive and tally."""
        parents = self.choose(archive, tally, settings)
        pool = self.pool(parents, tally, settings)
        genes = self.copy(pool, self.locate(self.edit(pool, tally, settings), settings))
        if migrates:
            genes = self.migrate(parents, genes, settings)
        offspring = Offspring(genes, self.unguided)
        if editing:
            offspring = editing(parents, offspring, tally, settings)
        children, prints = self.drop(offspring.genes, tally, settings)
        fitted = self.fit(children, data, tally, settings)
        return Brood(parents, children, offspring.guided, prints, fitted)
