"""How far a search has come, as callbacks and displays see it."""

import functools
import math

import numpy as np

from gesr_jax.algebra.simplification import rewrites
from gesr_jax.evolution.strategies import Strategy
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, constant
from gesr_jax.problem.group_constants import GroupConstants
from gesr_jax.problem.problem import Problem
from gesr_jax.results.formula import Formula, make_formula
from gesr_jax.results.scores import loss_and_r2
from gesr_jax.selection import error_bars
from gesr_jax.selection.evidence import Evidence

SCORED_ROWS = 256
LEAST_GAIN = 0.02  # of the unexplained variance, for a larger formula to be listed


class Progress:
    """What a `callback` is given. Its formulas are not polished, and are scored on 256 rows.

    Attributes:
        evaluations: The candidates fitted so far.
        generations: The generations so far.
        seconds: Since the call began, less compilation.
    """

    def __init__(self, evolution: Strategy, problem: Problem, seconds: float) -> None:
        self.evaluations, self.generations = evolution.evaluations, evolution.generations
        self.seconds, self._problem = seconds, problem
        self._elites = evolution.hall_of_fame.finalists()

    @functools.cached_property
    def front(self) -> tuple[Formula, ...]:
        """By rising size and falling loss. It is worked out only when asked for."""
        sample = self._problem.sample(SCORED_ROWS, np.random.default_rng(0)).with_indicators()
        evidence, knowledge, formulas = Evidence(sample), sample.knowledge, []
        with op.using(knowledge.operators):
            trees = [constant(evidence.mean), *(elite.formula() for elite in self._elites)]
        repaired = (knowledge.repaired(_smallest(t, sample)) for t in _improving(trees, sample))
        feasible = [tree for tree in repaired if not knowledge.violations(tree)]
        for tree in _improving(feasible, sample):
            if sample.group_labels:
                tree = evidence.fit(GroupConstants.of(sample).everywhere(tree), steps=5).tree
            if uncertainty := error_bars.of_found(tree, evidence):
                length = evidence.length(tree, evidence.loss(tree))
                formulas.append(make_formula(tree, sample, uncertainty, length))
        return tuple(formulas)

    @property
    def best(self) -> Formula | None:
        """The member with the shortest description; None while nothing honours the constraints."""
        return min(self.front, key=lambda formula: formula.description_length or 0, default=None)


def _smallest(tree: Node, sample: Problem) -> Node:
    forms = [] if sample.knowledge.template else rewrites(tree, sample.columns)
    return min([tree, *forms], key=lambda form: form.size)


def _improving(trees: list[Node], sample: Problem) -> list[Node]:
    kept: list[Node] = []
    best_r2 = -math.inf
    scores = ((tree.size, -loss_and_r2(tree, sample)[1], tree) for tree in trees)
    for size, minus_r2, tree in sorted(score for score in scores if math.isfinite(score[1])):
        is_larger = not kept or size > kept[-1].size
        if is_larger and -minus_r2 > best_r2 + LEAST_GAIN * min(1 - best_r2, 1):
            kept.append(tree)
            best_r2 = -minus_r2
    return kept
