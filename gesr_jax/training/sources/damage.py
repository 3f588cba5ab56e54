"""The true formula is damaged step by step, and each example undoes one step.

These parents resemble what a search holds when it is near the law, and the way back is often a
longer span than random edits ever find.
"""

import itertools
from collections.abc import Iterator

import numpy as np

from gesr_jax.evolution.archive import LOSS_FLOOR
from gesr_jax.fitters import LevenbergMarquardt
from gesr_jax.kernels.contract import OFFSET, SCALE
from gesr_jax.language import operators as op
from gesr_jax.language.population import host_arrays
from gesr_jax.language.tree import Node, call, constant, variable
from gesr_jax.problem.measures import node_price
from gesr_jax.training import examples
from gesr_jax.training.examples import Group
from gesr_jax.training.formulas import number, random_tree
from gesr_jax.training.recipe import GROUP
from gesr_jax.training.sources.fitting import fitted
from gesr_jax.training.tasks import Task, Tasks

TASKS, CHAINS, STEPS = 16, 8, 3
EVIDENCE_ROWS = 120  # an undoing must gain more than its nodes cost on so many
KINDS = {"drop": 7, "number": 2, "variable": 1.5, "operator": 2, "rewrite": 2, "junk": 1.5}


def damage(tasks: Tasks) -> Iterator[Group]:
    model, length, fitter = tasks.model, tasks.model.length, LevenbergMarquardt()
    while True:
        chosen = list(itertools.islice(tasks, TASKS))
        trees = [tree for task in chosen for _ in range(CHAINS) for tree in _chain(tasks, task)]
        tokens, starts = (a.reshape(TASKS, -1, length) for a in host_arrays(trees, length))
        constants, loss = fitted(fitter, tokens, starts, chosen, model.rows, SCALE | OFFSET)
        written = examples.as_symbols(tokens, constants)
        sizes = np.sum(tokens != op.PAD, axis=-1)
        cost = np.log(loss + 1e3 * LOSS_FLOOR) + node_price(EVIDENCE_ROWS) * sizes
        for index, task in enumerate(chosen):
            program, found = tokens[index], {}
            for parent in range(len(program)):
                child = parent - 1
                if parent % (STEPS + 1) and cost[index, child] < cost[index, parent] < np.inf:
                    before = (program[parent], constants[index, parent])
                    after = (program[child], written[index, child])
                    found[program[parent].tobytes()] = examples.edit(*before, *after, model)
            edits = [example for example in found.values() if example]
            for first in range(0, len(edits) - GROUP + 2, GROUP):
                yield examples.group(task, edits[first : first + GROUP], model)


def _chain(tasks: Tasks, task: Task) -> list[Node]:
    chain = [task.law]
    for _ in range(STEPS):
        nodes = list(chain[-1].walk())
        weights = [1 if node.children else 0.25 for node in nodes]
        (place,) = tasks.rng.choices(range(len(nodes)), weights)
        tree = chain[-1].replace(place, _damaged(tasks, nodes[place], len(task.columns)))
        chain.append(tree if tree.size <= tasks.model.length and tree.columns() else chain[-1])
    return chain


def _damaged(tasks: Tasks, node: Node, columns: int) -> Node:
    rng = tasks.rng
    (kind,) = rng.choices(list(KINDS), list(KINDS.values()))
    if kind == "junk" or (not node.children and rng.random() < 0.4):
        operator = _operator(tasks, rng.choice([1, 2, 2]))
        extra = random_tree(rng, tasks.operators, rng.choice([1, 1, 1, 2, 3]), columns)
        return call(operator, *rng.sample([node, extra][: operator.arity], operator.arity))
    if kind == "number":
        return constant(1) if rng.random() < 0.5 else number(rng)
    if not node.children:
        return variable(rng.randrange(columns))
    if kind == "drop":
        weights = [child.size**1.5 * (0.1 if child.is_number else 1) for child in node.children]
        return rng.choices(node.children, weights)[0]
    if kind == "operator":
        operator = _operator(tasks, len(node.children))
        if len(node.children) == 1 and op.POW in tasks.operators and rng.random() < 0.3:
            return call(op.POW, node.children[0], constant(1))
        return call(operator, *(node.children[:: rng.choice([1, 1, -1])] * 2)[: operator.arity])
    return _stand_in(tasks, node, 1 if kind == "variable" else rng.randint(2, 6))


def _operator(tasks: Tasks, arity: int) -> op.Primitive:
    """Of that arity, if the recipe has any."""
    matching = [operator for operator in tasks.operators if operator.arity == arity]
    return op.BY_TOKEN[random_tree(tasks.rng, matching or tasks.operators, 3, 1).token]


def _stand_in(tasks: Tasks, node: Node, size: int) -> Node:
    """A random tree in the variables of the subtree that it stands for."""
    leaves = [variable(column) for column in node.columns()] or [constant(1)]
    tree = random_tree(tasks.rng, tasks.operators, size, len(leaves))
    return tree.map_columns(leaves.__getitem__)
