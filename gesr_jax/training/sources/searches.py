"""Improving edits, logged from short unguided searches. Each task is one island of a search."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from gesr_jax.evolution import generation
from gesr_jax.evolution.archive import LOSS_FLOOR, Archive, empty_archive, would_enter
from gesr_jax.evolution.crossover import grafted
from gesr_jax.evolution.generation import FittedOffspring, Generation
from gesr_jax.evolution.grammar import Grammar, make_grammar
from gesr_jax.fitters import LevenbergMarquardt
from gesr_jax.kernels import backends
from gesr_jax.kernels.contract import OFFSET, SCALE
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population, stacked
from gesr_jax.problem.measures import node_price
from gesr_jax.training import examples
from gesr_jax.training.examples import Crossover, Group, Mutation
from gesr_jax.training.recipe import GROUP
from gesr_jax.training.sources.fitting import data_of, host_backend
from gesr_jax.training.tasks import Task, Tasks

TASKS, PARENTS, OFFSPRING, GENERATIONS = 16, 16, 16, 40
KEPT = 5 * GROUP  # examples from one search
MOST_GAIN, EVIDENCE_ROWS = 2.0, 200  # in log loss; the rows on which a node is priced
ENTRY_WORTH = 0.03  # of a child that is no larger than its parent, and only enters the archive

Candidate = tuple[float, Callable[[], Any]]  # a random priority, and what makes the example


class ShortSearch:
    """Searches the next TASKS tasks side by side."""

    def __init__(self, tasks: Tasks, grammar: Callable[[Tasks, Task], Grammar]) -> None:
        self.model, self.rng, backend = tasks.model, tasks.numbers, host_backend()
        self.tasks, length = list(itertools.islice(tasks, TASKS)), tasks.model.length
        data, variance = data_of(self.tasks, self.model.rows)
        grammars = stacked([grammar(tasks, task) for task in self.tasks])
        salts = self.rng.integers(2**32, size=TASKS, dtype=np.uint32)
        seed = self.rng.integers(2**32, size=2, dtype=np.uint32)
        settings = generation.Settings(grammars, salts, variance, np.int32(SCALE | OFFSET), seed)
        self.device = backends.device_of(backend)
        archive, counters = empty_archive(TASKS, length), generation.first_counters(2**30)
        state = jax.device_put((archive, counters, settings, data), self.device)
        self.archive, self.counters, self.settings, self.data = state
        sizes = generation.Sizes(TASKS, PARENTS, OFFSPRING, length)
        self.generation = Generation(backend, LevenbergMarquardt(), self.device, sizes, *state)

    def offspring(self) -> Iterator[FittedOffspring]:
        """Each generation's children, before they are selected."""
        for _ in range(GENERATIONS):
            offspring = self.generation.breed(self.archive, self.counters, self.settings, self.data)
            yield offspring
            selected = self.generation.select(self.archive, self.counters, offspring)
            self.archive, self.counters = selected


class _LoggedSearch(ShortSearch):
    def __init__(self, tasks: Tasks) -> None:
        super().__init__(tasks, _grammar)
        self.logs: list[list[Candidate]] = [[] for _ in self.tasks]

    def log(self, offspring: FittedOffspring, make: Callable[[int, int], Any]) -> None:
        """Notes the worthy children. `make(island, child)` is called only for those kept."""
        worth = _worth(self.archive, offspring)
        for island, child in np.argwhere(worth > 0).tolist():
            priority = self.rng.exponential() / worth[island, child]
            self.logs[island].append((priority, functools.partial(make, island, child)))

    def groups(self) -> Iterator[Group]:
        """A sample of each log, in proportion to worth."""
        for task, log in zip(self.tasks, self.logs, strict=True):
            made = (make() for _, make in sorted(log, key=lambda entry: entry[0]))
            found = list(itertools.islice(filter(None, made), KEPT))
            for first in range(0, len(found) - GROUP + 1, GROUP):
                yield examples.group(task, found[first : first + GROUP], self.model)


def mutations(tasks: Tasks) -> Iterator[Group]:
    while True:
        search = _LoggedSearch(tasks)
        for offspring in search.offspring():
            search.log(offspring, functools.partial(_mutation, jax.device_get(offspring), tasks))
        yield from search.groups()


def crossovers(tasks: Tasks) -> Iterator[Group]:
    """Plain crossovers at random places, tried beside the search on the parents that it chose."""
    while True:
        search = _LoggedSearch(tasks)
        for offspring in itertools.islice(search.offspring(), 2, None, 2):
            hosts = jax.device_get(offspring.parents.programs)
            pairs = jax.tree.map(lambda a: np.stack([a, np.roll(a, 1, axis=1)], axis=2), hosts)
            sizes = np.sum(pairs.tokens != op.PAD, axis=-1)[:, :, None]
            places = (search.rng.random((TASKS, PARENTS, OFFSPRING, 2)) * sizes).astype(np.int32)
            children = _crossed(*jax.device_put((pairs, places), search.device))
            fit = search.generation.fit(children, search.data, search.counters, search.settings)
            crossed = offspring._replace(children=children, fitted=fit)
            search.log(crossed, functools.partial(_crossover, pairs, places))
        yield from search.groups()


def _mutation(offspring: Any, tasks: Tasks, island: int, child: int) -> Mutation | None:
    """From `FittedOffspring` that are on the host."""
    tokens, constants = (part[island, child // OFFSPRING] for part in offspring.parents.programs)
    children = offspring.children.tokens
    fitted = offspring.fitted.constants.reshape(children.shape)
    written = examples.as_symbols(children[island, child], fitted[island, child])
    return examples.edit(tokens, constants, children[island, child], written, tasks.model)


def _crossover(pairs: Population, places: np.ndarray, island: int, child: int) -> Crossover:
    parent, sibling = divmod(child, OFFSPRING)
    tokens, constants = (part[island, parent] for part in pairs)
    return Crossover(tokens, constants, places[island, parent, sibling])


@jax.jit
def _crossed(pairs: Population, places: jax.Array) -> Population:
    slots = pairs.tokens.shape[-1]
    hosts, donors = (Population(*(a[:, :, i].reshape(-1, slots) for a in pairs)) for i in (0, 1))
    children = grafted(hosts, donors, *places.reshape(-1, OFFSPRING, 2).transpose(2, 0, 1))
    return jax.tree.map(lambda part: part.reshape(TASKS, -1, slots), children)


_would_enter = jax.jit(would_enter)


def _worth(archive: Archive, offspring: FittedOffspring) -> np.ndarray:
    """[I, C]: mostly, how far each child would move the front of size against loss."""
    tokens = offspring.children.tokens
    enters = np.asarray(_would_enter(archive, tokens, offspring.fitted, offspring.parents))
    size = np.sum(np.asarray(tokens) != op.PAD, axis=-1)
    growth = size - np.repeat(offspring.parents.size, OFFSPRING, axis=1)
    front = np.minimum.accumulate(np.asarray(archive.loss).min(axis=-1), axis=1)
    held = np.minimum(np.take_along_axis(front, np.maximum(size - 1, 0), axis=1), 1)
    loss = np.clip(np.asarray(offspring.fitted.loss).reshape(size.shape), 1e3 * LOSS_FLOOR, 1e3)
    price = node_price(EVIDENCE_ROWS) * np.maximum(growth, 1)
    gain = np.clip(np.log(held / loss) - price, 0, MOST_GAIN)
    has_parent = np.repeat(np.isfinite(offspring.parents.loss), OFFSPRING, axis=1)
    return np.where(enters & has_parent, gain + ENTRY_WORTH * (growth <= 0), 0)


def _grammar(tasks: Tasks, task: Task) -> Grammar:
    """Mostly just the operators that the law needs, so that fewer approximations are logged."""
    allowed = frozenset(operator.token for operator in tasks.operators)
    algebraic = (op.ADD, op.SUB, op.MUL, op.DIV, op.SQUARE, op.CUBE, op.SQRT)
    needed = {operator.token for operator in algebraic} | {node.token for node in task.law.walk()}
    operators = allowed & needed if tasks.rng.random() < 0.7 else allowed
    return make_grammar(operators, list(range(len(task.columns))), tasks.model.length)
