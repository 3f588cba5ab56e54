"""Steps toward the laws that a short search misses, from the programs that it is stuck on.

Parts of the law are grafted into each such leader, and the edits that gain most for their size
become examples. The best child then leads in the next round, so the steps go on toward the law.
"""

import collections
from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import numpy as np

from gesr_jax.editors.architecture import Architecture
from gesr_jax.editors.writing import LONGEST_EDIT
from gesr_jax.evolution.archive import LOSS_FLOOR
from gesr_jax.evolution.grammar import Grammar, make_grammar
from gesr_jax.fitters import LevenbergMarquardt
from gesr_jax.kernels.contract import OFFSET, SCALE
from gesr_jax.language import operators as op
from gesr_jax.language.population import host_arrays, stacked
from gesr_jax.problem.measures import NODE_PRICE
from gesr_jax.problem.options import DEFAULT_OPERATORS
from gesr_jax.training import examples
from gesr_jax.training.examples import Group, Mutation
from gesr_jax.training.recipe import GROUP
from gesr_jax.training.sources.fitting import fitted
from gesr_jax.training.sources.grafts import Grafts
from gesr_jax.training.sources.searches import ShortSearch
from gesr_jax.training.tasks import Task, Tasks

FITTER = LevenbergMarquardt()
LAST_GENERATIONS = 8  # whose parents are the leaders
ROUNDS, LEADERS, GRAFTS = 4, 8, 160  # for a law; in a round; of a leader
SAME_FIT = 1.05  # a loss within this factor of another is as good
SPARE_NODES = 4  # a program that fits as well as the law is the law, unless it is longer by more
# In log loss. A node costs once for the room that it takes, and once for having to be guessed.
MOST_GAIN, GUESS_PRICE, LEAST_WORTH, TEMPERATURE = 3.0, 0.1, 0.05, 0.1
ALL_OPERATORS = 0.1  # the share of searches that have more than the default ones and the law's


class Leader(NamedTuple):
    tokens: Any  # [L]
    constants: Any  # [L]
    loss: Any  # 1 - R²


def misses(tasks: Tasks) -> Iterator[Group]:
    while True:
        for task, leaders, goal in missed(tasks):
            found = list(_steps(tasks, task, leaders, goal))
            tasks.rng.shuffle(found)
            if task.law.size <= tasks.model.span:
                found.insert(0, examples.hole(task.law, 0, tasks.model))
            for first in range(0, len(found) - GROUP + 1, GROUP):
                yield examples.group(task, found[first : first + GROUP], tasks.model)


def missed(tasks: Tasks) -> Iterator[tuple[Task, list[Leader], float]]:
    """Each law that one batch of searches fails on, with its leaders and the loss to reach."""
    search, model = ShortSearch(tasks, _grammar), tasks.model
    late = collections.deque((each.parents for each in search.offspring()), LAST_GENERATIONS)
    parents = jax.tree.map(lambda *arrays: np.concatenate(arrays, axis=1), *jax.device_get([*late]))
    tokens, constants = host_arrays([task.law for task in search.tasks], model.length)
    _, law_loss = fitted(
        FITTER, tokens[:, None], constants[:, None], search.tasks, model.rows, SCALE | OFFSET
    )
    best = np.asarray(search.archive.loss).min(axis=-1)
    for island, task in enumerate(search.tasks):
        goal = SAME_FIT * law_loss[island, 0] + 1e3 * LOSS_FLOOR
        if best[island, : task.law.size + SPARE_NODES].min() > goal:
            rows = zip(*(a[island] for a in (*parents.programs, parents.loss)), strict=True)
            distinct = {row[0].tobytes(): Leader(*row) for row in rows if goal < row[2] < np.inf}
            yield task, _by_priority(tasks, [*distinct.values()]), goal


def _by_priority(tasks: Tasks, leaders: list[Leader]) -> list[Leader]:
    """At random, favouring those that fit well for their size, as a guided search does."""
    leaders.sort(key=lambda one: np.log(one.loss) + NODE_PRICE * np.count_nonzero(one.tokens))
    ranks = (np.arange(len(leaders)) + LEADERS) * tasks.numbers.exponential(size=len(leaders))
    return [leaders[index] for index in np.argsort(ranks)]


def _steps(tasks: Tasks, task: Task, waiting: list[Leader], goal: float) -> Iterator[Mutation]:
    """For each leader, its best edit that grows and its best that does not."""
    grafts = Grafts(task.law, tasks.model.length, tasks.numbers)
    for _ in range(ROUNDS):
        if len(waiting) < LEADERS:
            return
        leaders, waiting = waiting[:LEADERS], waiting[LEADERS:]
        children, scores = _scored_children(tasks, task, grafts, stacked(leaders), goal)
        followed = {}
        for leader, score, *siblings in zip(leaders, scores, *children, strict=True):
            grows = np.count_nonzero(siblings[0], axis=-1) > np.count_nonzero(leader.tokens)
            for is_of_kind in (grows, ~grows):
                child = _best(Leader(*siblings), np.where(is_of_kind, score, -np.inf))
                if child and (example := _example(leader, child, tasks.model)):
                    yield example
            if (child := _best(Leader(*siblings), score)) and child.loss > goal:
                followed[child.tokens.tobytes()] = child
        waiting = [*followed.values()][: LEADERS // 2] + waiting


def _scored_children(
    tasks: Tasks, task: Task, grafts: Grafts, leaders: Leader, goal: float
) -> tuple[Leader, np.ndarray]:
    """[LEADERS, GRAFTS]: fitted children, and their worth with noise; -inf where they have none."""
    tokens, starts, written = grafts.children(leaders.tokens, leaders.constants, GRAFTS)
    flat, starts = (array.reshape(1, -1, tasks.model.length) for array in (tokens, starts))
    to_beat = SAME_FIT * np.repeat(leaders.loss, GRAFTS)[None]
    fit = fitted(FITTER, flat, starts, [task], tasks.model.rows, SCALE | OFFSET, to_beat)
    children = Leader(tokens, fit[0].reshape(tokens.shape), fit[1].reshape(written.shape))
    growth = np.count_nonzero(tokens, axis=-1) - np.count_nonzero(leaders.tokens, axis=-1)[:, None]
    gain = np.log(leaders.loss[:, None]) - np.log(np.maximum(children.loss, goal))
    worth = np.minimum(gain, MOST_GAIN) - NODE_PRICE * growth - GUESS_PRICE * written
    is_worthy = (worth > LEAST_WORTH) & (gain > -np.log(SAME_FIT))
    noise = TEMPERATURE * tasks.numbers.gumbel(size=worth.shape)
    return children, np.where(is_worthy, worth + noise, -np.inf)


def _best(siblings: Leader, scores: np.ndarray) -> Leader | None:
    best = np.argmax(scores)
    return Leader(*(field[best] for field in siblings)) if scores[best] > -np.inf else None


def _example(parent: Leader, child: Leader, model: Architecture) -> Mutation | None:
    """None if a search would not let the editor write so long an edit."""
    written = examples.as_symbols(child.tokens, child.constants)
    edit = examples.edit(parent.tokens, parent.constants, child.tokens, written, model)
    return edit if edit and np.count_nonzero(edit.span) <= LONGEST_EDIT else None


def _grammar(tasks: Tasks, task: Task) -> Grammar:
    allowed = frozenset(operator.token for operator in tasks.operators)
    usual = {op.BY_NAME[name].token for name in DEFAULT_OPERATORS}
    usual |= {node.token for node in task.law.walk()}
    operators = allowed if tasks.rng.random() < ALL_OPERATORS else allowed & usual
    return make_grammar(operators, list(range(len(task.columns))), tasks.model.length)
