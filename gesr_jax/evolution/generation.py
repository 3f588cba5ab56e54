"""One generation on the device: choose parents, edit, drop repeats, fit, select.

The stages compile apart, and side by side. Only `fit` has the data's shape, so a new table compiles
little. They are few, since on a CPU each call costs as much as fitting fifty children.
"""

import functools
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.evolution import (
    archive as archives,
    compilation,
    holes,
    migration,
    repeats,
    variation,
)
from gesr_jax.evolution.archive import Archive, Parents
from gesr_jax.evolution.compilation import CompiledFunction, phase
from gesr_jax.evolution.constraint_check import ConstraintData, check_constraints
from gesr_jax.evolution.devices import Devices
from gesr_jax.evolution.draws import Draws, pick
from gesr_jax.evolution.grammar import Grammar
from gesr_jax.evolution.variation import Pool
from gesr_jax.fitters.base import Fitter, Landscape, choose as where
from gesr_jax.fitters.levenberg_marquardt import LevenbergMarquardt
from gesr_jax.kernels.contract import SQUARED, Backend, Data, Fit, Objective
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population
from gesr_jax.problem.knowledge.rules import Knowledge
from gesr_jax.problem.knowledge.template import Template

MAX_FREE = 10  # constants fitted in one program, where unused places cost time too
RANDOM, EDITORS, INSERTION = AUTHORS = (0, 1, 2)  # what may have made a child


class Sizes(NamedTuple):
    islands: int
    parents: int  # an island
    per_parent: int  # children a parent
    slots: int

    @property
    def children(self) -> int:
        return self.islands * self.parents * self.per_parent


class Settings(NamedTuple):
    """What the host sets between generations."""

    grammar: Grammar
    salt: Any  # [I] uint32, new with each transform, on which old programs may be tried again
    variance: Any  # [I] float32, of each island's target
    linear_scaling: Any  # [] or [I] int32: which of SCALE and OFFSET are free
    seed: Any  # [2] uint32
    loss: Any = np.int32(SQUARED)
    huber_delta: Any = np.float32(1)
    shares: Any = None  # [I, G] float32: of each group in the loss; it has a data set of its own
    checks: ConstraintData | None = None
    node_price: Any = None  # [I] float32: 0, but on an island that refines
    relaxed: Any = None  # [I] bool, under a robust loss: whether the island squares its errors
    large_size: Any = np.float32(archives.LARGE_SIZE)  # beyond which programs seldom breed


class Counters(NamedTuple):
    generation: Any  # [] uint32
    allowance: Any  # [] int32: evaluations that may still be spent
    memory: Any  # see `repeats`
    guided: Any  # [] int32: evaluations spent on guides' children, since the host last looked
    gains: Any  # [AUTHORS] float32: likewise, the sum of each generation's and island's best gain


class Offspring(NamedTuple):
    """Children before they are fitted. Those of one parent stand together."""

    genes: Any  # [I, C, L]
    authors: Any  # [I, C] int32

    def replaced(
        self, parents: int, at: Any, genes: jax.Array, is_taken: jax.Array, author: int
    ) -> "Offspring":
        """With a guide's `genes` for the children `at` [I, parents, ...] that are still random."""
        islands, _, slots = self.genes.shape
        old = self.genes.reshape(islands, parents, -1, slots)
        authors = self.authors.reshape(old.shape[:-1])
        is_taken &= authors[at] == RANDOM
        genes = old.at[at].set(jnp.where(is_taken[..., None], genes, old[at]))
        authors = authors.at[at].set(jnp.where(is_taken, author, authors[at]))
        return Offspring(genes.reshape(self.genes.shape), authors.reshape(islands, -1))


class Screened(NamedTuple):
    """Children that are ready to be fitted."""

    children: Population  # [I, C, L], blank if fitted lately or past the allowance
    hashes: jax.Array  # [I, C]
    cells: jax.Array  # [I, C]: in the archive


class FittedOffspring(NamedTuple):
    parents: Parents
    children: Population  # [I, C, L], blank where a child was dropped
    authors: jax.Array  # [I, C]
    hashes: jax.Array  # [I, C]
    cells: jax.Array  # [I, C]
    fitted: Fit  # flat


# Replaces some of the random children by its own.
Editing = Callable[[Parents, Offspring, Counters, Settings], Offspring]


# XLA would fuse the work around each gather into its scalar loop, which is many times slower.
_unfused = jax.lax.optimization_barrier


def first_counters(allowance: int = 0) -> Counters:
    memory, gains = repeats.empty_memory(), np.zeros(len(AUTHORS), np.float32)
    return Counters(np.uint32(0), np.int32(allowance), memory, np.int32(0), gains)


def _draws(settings: Settings, counters: Counters, stream: int) -> Draws:
    return Draws(settings.seed, 4 * counters.generation + stream)


@phase("propose")
def propose(
    count: int, archive: Archive, counters: Counters, settings: Settings
) -> tuple[Parents, Pool]:
    draws = _draws(settings, counters, 0)
    preferences = (settings.node_price, settings.large_size)
    parents = _unfused(archives.choose_parents(draws, archive, count, *preferences))
    draws = _draws(settings, counters, 1)
    return parents, variation.fill_pool(draws, settings.grammar, parents.programs)


@phase("edit")
def edit(
    per_parent: int,
    template: Template | None,
    parents: Parents,
    pool: Pool,
    counters: Counters,
    settings: Settings,
) -> tuple[jax.Array, Screened]:
    """The genes of random children, and what `drop_repeats` makes of them."""
    draws, grammar = _draws(settings, counters, 2), settings.grammar
    tokens = parents.programs.tokens
    position, hole = holes.places(draws, template, per_parent, tokens) if template else (None, None)
    spans = variation.draw_edits(draws, grammar, pool, per_parent, position)
    genes = variation.copied(pool.genes, spans, tokens.shape[-1], grammar.max_size)
    if template and hole is not None:
        genes = _unfused(holes.confine(template, genes, spans, hole))
    return genes, drop_repeats(genes, counters, settings)


@phase("propose")
def migrate(parents: Parents, genes: jax.Array, settings: Settings) -> jax.Array:
    grammar = settings.grammar
    return migration.with_migrants(parents, genes, grammar.max_size, grammar.variables.max(axis=1))


@phase("edit")
def drop_repeats(genes: jax.Array, counters: Counters, settings: Settings) -> Screened:
    children = variation.unpack(genes)
    hashes = repeats.fingerprints(children.tokens, settings.salt)
    draws = _draws(settings, counters, 3)
    new, retried = repeats.new_and_retried(draws, counters.memory, hashes)
    wanted = (new | retried) & (children.tokens[..., 0] != op.PAD)
    spent = jnp.cumsum(wanted.reshape(-1), dtype=jnp.int32).reshape(new.shape)
    wanted &= spent <= counters.allowance
    constants = repeats.new_starts(draws, children, retried)
    tokens = jnp.where(wanted[..., None], children.tokens, op.PAD)
    return Screened(Population(tokens, constants), hashes, archives.cells_of(children.tokens))


@phase("fit")
def fit(
    backend: Backend,
    fitter: Fitter,
    children: Population,
    data: Data,
    counters: Counters,
    settings: Settings,
    rivals: tuple[jax.Array, jax.Array] | None = None,
) -> Fit:
    """With `rivals`, the archive's losses and the children's cells, hopeless fits end early."""
    islands, count, slots = children.tokens.shape
    groups = 1 if settings.shares is None else settings.shares.shape[1]
    flat = jax.tree.map(lambda part: jnp.repeat(part.reshape(-1, slots), groups, axis=0), children)
    island, _, group = np.indices((islands, count, groups), np.int32).reshape(3, -1)
    linear_scaling = jnp.repeat(jnp.broadcast_to(settings.linear_scaling, islands), count * groups)
    dataset = island * groups + group
    key = jax.random.wrap_key_data(settings.seed + counters.generation, impl="threefry2x32")

    is_dynamic = backend.NAME == "cpu" and isinstance(fitter, LevenbergMarquardt)
    max_free = (slots + 1) // 2 if is_dynamic else MAX_FREE

    variance, to_beat = jnp.repeat(settings.variance, count), None
    if rivals:
        to_beat = pick(rivals[0].reshape(-1), rivals[1].reshape(-1)) * variance

    def fitted_where(is_wanted: Any, loss: Any) -> Fit:
        programs = flat._replace(tokens=jnp.where(is_wanted, flat.tokens, op.PAD))
        objective = Objective(loss, settings.huber_delta, linear_scaling, dataset)
        return fitter(key, Landscape(backend, programs, data, objective, max_free, to_beat))

    if settings.relaxed is None:
        fitted = fitted_where(True, settings.loss)
    else:  # a call of the kernel has one loss, and blank programs cost it nothing
        relaxed = jnp.repeat(settings.relaxed, count * groups)
        squared = fitted_where(relaxed[:, None], SQUARED)
        fitted = where(relaxed, squared, fitted_where(~relaxed[:, None], settings.loss))
    if groups > 1:
        # Every constant may differ here; the host finds out which need to. Children get the mean.
        shares = jnp.repeat(settings.shares, count, axis=0)
        loss = jnp.sum(jnp.where(shares > 0, shares * fitted.loss.reshape(shares.shape), 0), axis=1)
        mean = jax.tree.map(lambda part: part.reshape(-1, groups, *part.shape[1:]).mean(1), fitted)
        is_free = flat.tokens[::groups] == op.CONSTANT
        constants = jnp.where(is_free, mean.constants, flat.constants[::groups])
        fitted = mean._replace(loss=loss, constants=constants)
    return fitted._replace(loss=fitted.loss / variance)


@phase("select")
def select(
    archive: Archive, counters: Counters, offspring: FittedOffspring
) -> tuple[Archive, Counters]:
    tokens = offspring.children.tokens
    spent = tokens[..., 0] != op.PAD
    gains = spent * archives.front_gains(archive, offspring.cells, offspring.fitted)
    by_author = [(gains * (offspring.authors == author)).max(axis=1).sum() for author in AUTHORS]
    counters = Counters(
        counters.generation + 1,
        counters.allowance - jnp.sum(spent, dtype=jnp.int32),
        repeats.remember(counters.memory, offspring.hashes),
        counters.guided + jnp.sum(spent & (offspring.authors != RANDOM), dtype=jnp.int32),
        counters.gains + jnp.stack(by_author),
    )
    admitted = archives.admit(archive, tokens, offspring.cells, offspring.fitted, offspring.parents)
    return admitted, counters


class Generation:
    """The stages, compiled for arrays shaped like those given."""

    def __init__(
        self,
        backend: Backend,
        fitter: Fitter,
        where: jax.Device | Devices,
        sizes: Sizes,
        archive: Archive,
        counters: Counters,
        settings: Settings,
        data: Data,
        knowledge: Knowledge | None = None,
        stops_hopeless_fits: bool = False,
    ) -> None:
        self._stops_hopeless_fits = stops_hopeless_fits
        knowledge = knowledge or Knowledge()
        devices = Devices.of(where)

        def start(function: Any, *arguments: Any, **how: Any) -> Any:
            is_serial = function not in (fit, check_constraints)
            return compilation.compile_ahead(
                function, devices, *arguments, is_serial=is_serial, **how
            )

        compilation.keep_buffers_mapped()
        self.propose = start(propose, archive, counters, settings, static=(sizes.parents,))
        (parents, pool), template = self.propose.outputs, knowledge.template
        static: tuple[Any, ...] = (sizes.per_parent, template)
        self.edit = start(edit, parents, pool, counters, settings, static=static)
        genes, (children, hashes, cells) = self.edit.outputs
        self.all_random = devices.put_copies(np.full(hashes.shape[-2:], RANDOM, np.int32))
        self.offspring_shapes = (parents, Offspring(genes, self.all_random))
        self._start_drop = lambda: start(drop_repeats, genes, counters, settings)
        if len(devices) > 1:
            self.migrate = start(migrate, parents, genes, settings)
        rivals = self._rivals(archive, cells)
        self.fit = start(fit, children, data, counters, settings, *rivals, static=(backend, fitter))
        fitted, static = self.fit.outputs, (backend, knowledge.limits, template)
        judged = (archive, children, fitted, parents, settings.checks)
        self.check = settings.checks and start(check_constraints, *judged, static=static)
        offspring = FittedOffspring(parents, children, self.all_random, hashes, cells, fitted)
        self.select = start(select, archive, counters, offspring)

    @functools.cached_property
    def drop(self) -> CompiledFunction:
        """For children that a guide or migration has changed. Many searches end before that."""
        return self._start_drop()

    def compiling(self) -> list[Future[Any]]:
        stages = (stage for stage in vars(self).values() if isinstance(stage, CompiledFunction))
        return compilation.unfinished(stages)

    def breed(
        self,
        archive: Archive,
        counters: Counters,
        settings: Settings,
        data: Data,
        guides: Sequence[Editing] = (),
        migrates: bool = False,
    ) -> FittedOffspring:
        """Queues all of a generation but `select`."""
        parents, pool = self.propose(archive, counters, settings)
        genes, (children, hashes, cells) = self.edit(parents, pool, counters, settings)
        arrived = self.migrate(parents, genes, settings) if migrates else genes
        offspring = Offspring(arrived, self.all_random)
        for guide in guides:
            offspring = guide(parents, offspring, counters, settings)
        if offspring.genes is not genes:
            children, hashes, cells = self.drop(offspring.genes, counters, settings)
        fitted = self.fit(children, data, counters, settings, *self._rivals(archive, cells))
        if self.check:
            fitted = self.check(archive, children, fitted, parents, settings.checks)
        return FittedOffspring(parents, children, offspring.authors, hashes, cells, fitted)

    def _rivals(self, archive: Archive, cells: jax.Array) -> list[tuple[jax.Array, jax.Array]]:
        """The last argument of `fit`, if it has one."""
        return [(archive.loss, cells)] if self._stops_hopeless_fits else []
