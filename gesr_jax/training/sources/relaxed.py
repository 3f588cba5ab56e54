"""The paper's Algorithm 2: relax some nodes of a random tree, optimise them, and discretise.

A relaxed node is a softmax-weighted sum of every operator of its arity and every variable.
"""

import functools
import itertools
from collections.abc import Callable, Iterator

import numpy as np
from scipy import optimize, special

from gesr_jax.editors import symbols
from gesr_jax.language import operators as op
from gesr_jax.language.population import host_arrays
from gesr_jax.language.tree import Node, constant, values
from gesr_jax.training import examples
from gesr_jax.training.examples import Group, Mutation
from gesr_jax.training.recipe import GROUP
from gesr_jax.training.tasks import Task, Tasks

BFGS_STEPS, ATTEMPTS = 15, 4 * GROUP
UNDEFINED = 1e30  # the error of a relaxed tree that has left its domain

Pullback = Callable[[np.ndarray], None]


def relaxed(tasks: Tasks) -> Iterator[Group]:
    for task in tasks:
        tried = (_example(tasks, task) for _ in range(ATTEMPTS))
        if found := list(itertools.islice(filter(None, tried), GROUP)):
            yield examples.group(task, found, tasks.model)


class Relaxation:
    """A tree whose nodes at `places` are relaxed. Their logits and its constants are free."""

    def __init__(
        self, tree: Node, places: list[int], operators: list[op.Primitive], columns: np.ndarray
    ) -> None:
        self.tree, self.columns, self.nodes = tree, columns, dict(enumerate(tree.walk()))
        self.choices = {place: self._choices(self.nodes[place], operators) for place in places}
        counts = [
            len(self.choices.get(at, ())) or node.is_number for at, node in self.nodes.items()
        ]
        self.edges = np.cumsum([0, *counts])
        starts = [node.value * (at not in places) for at, node in self.nodes.items()]
        self.start = np.repeat(starts, counts)

    def error(self, point: np.ndarray, target: np.ndarray) -> tuple[float, np.ndarray]:
        """The mean squared error, and its gradient by reverse accumulation."""
        gradient = np.zeros_like(point)
        predicted, pull = self._forward(itertools.count(), point, gradient)
        pull(2 * (predicted - target) / len(target))
        error = np.mean((predicted - target) ** 2)
        is_defined = error < UNDEFINED and np.isfinite(gradient).all()
        return (float(error), gradient) if is_defined else (UNDEFINED, np.zeros_like(point))

    def discretised(self, point: np.ndarray) -> tuple[Node, list[int]]:
        """The likeliest tree, and the place in the first tree of each of its nodes."""
        counter = itertools.count()

        def visit(node: Node) -> tuple[Node, list[int]]:
            place = next(counter)
            below = [visit(child) for child in node.children]
            free = point[self.edges[place] : self.edges[place + 1]]
            if place not in self.choices and node.is_number:
                return constant(free[0]), [place]
            token = self.choices[place][np.argmax(free)] if place in self.choices else node.token
            below = below[: op.ARITY[token]]  # a node that becomes a variable loses its arguments
            origins = [origin for _, subtree in below for origin in subtree]
            return Node(token, tuple(tree for tree, _ in below)), [place, *origins]

        return visit(self.tree)

    def _choices(self, node: Node, operators: list[op.Primitive]) -> list[int]:
        """Nothing is protected, so an operator is left out where it is undefined."""
        alike = [operator.token for operator in operators if operator.arity == len(node.children)]
        outputs = {token: values(Node(token, node.children), self.columns) for token in alike}
        defined = [token for token in alike if np.all(np.abs(outputs[token]) < 1e6)]
        return defined + [op.FIRST_VARIABLE + column for column in range(len(self.columns))]

    def _apply(self, token: int, arguments: list[np.ndarray]) -> np.ndarray:
        if token in op.BY_TOKEN:
            return op.BY_TOKEN[token].apply(np, *arguments)
        return self.columns[token - op.FIRST_VARIABLE]

    def _forward(
        self, counter: Iterator[int], point: np.ndarray, gradient: np.ndarray
    ) -> tuple[np.ndarray, Pullback]:
        place = next(counter)
        node, span = self.nodes[place], slice(self.edges[place], self.edges[place + 1])
        if node.is_number and place not in self.choices:
            output = np.full(self.columns.shape[1], point[span])
            return output, lambda cotangent: np.copyto(gradient[span], cotangent.sum())
        below = [self._forward(counter, point, gradient) for _ in node.children]
        arguments, tokens = [value for value, _ in below], self.choices.get(place, [node.token])
        shares = special.softmax(point[span]) if place in self.choices else np.ones(1)
        outputs = np.array([self._apply(token, arguments) for token in tokens])
        mixed = shares @ outputs

        def pull(cotangent: np.ndarray) -> None:
            if place in self.choices:
                gradient[span] = shares * ((outputs - mixed) @ cotangent)
            totals = np.zeros((len(below), len(cotangent)))
            for token, share, output in zip(tokens, shares, outputs, strict=True):
                if token in op.BY_TOKEN:
                    partials = op.BY_TOKEN[token].partials(np, output, *arguments)
                    for total, partial in zip(totals, partials, strict=True):
                        total += share * partial
            for (_, pull_below), total in zip(below, totals, strict=True):
                pull_below(cotangent * total)

        return mixed, pull


def _example(tasks: Tasks, task: Task) -> Mutation | None:
    first = tasks.random_tree(len(task.columns))
    count = max(tasks.numbers.binomial(first.size, tasks.settings.mask_rate), 1)
    places = tasks.rng.sample(range(first.size), count)
    with np.errstate(all="ignore"):
        if not _error(first, task) < UNDEFINED:
            return None
        relaxation = Relaxation(first, places, tasks.operators, task.columns)
        error = functools.partial(relaxation.error, target=task.target)
        options = {"maxiter": BFGS_STEPS}
        best = optimize.minimize(error, relaxation.start, method="BFGS", jac=True, options=options)
        second, origins = relaxation.discretised(best.x)
        is_better = _error(second, task) < _error(first, task)
    tokens, constants = host_arrays([first, second], tasks.model.length)
    constants = constants.clip(-1e30, 1e30)
    written = examples.as_symbols(tokens, constants)
    shown, wanted = (0, 1) if is_better else (1, 0)
    answers = np.full_like(written[0], symbols.PAD)
    for slots in zip(origins, itertools.count()):
        if tokens[0, slots[0]] != tokens[1, slots[1]]:
            answers[slots[shown]] = written[wanted, slots[wanted]]
    example = examples.masked(tokens[shown], constants[shown], answers, tasks.model)
    return example if answers.any() else None


def _error(tree: Node, task: Task) -> float:
    """It ranks trees as R² does."""
    return float(np.mean((values(tree, task.columns) - task.target) ** 2))
