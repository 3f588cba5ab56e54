"""Polishes a formula whose constants may differ by group.

Such a constant is a sum over the groups of a free number times an indicator column, which is 1 in
that group alone. Refitting, snapping and error bars then need know nothing of groups.
"""

import math
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, constant, skeleton
from gesr_jax.problem.group_constants import GroupConstants
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.by_group import LeastSquaresByGroup
from gesr_jax.selection.polish import Candidate, Polisher, shortest

WORK_A_SECOND = 1e5  # of the time limit: rows times the square of the groups
LEAST_CHI_SQUARE = 1.5  # for each group; chance gives 1, and the posterior asks about 2
MOST_ROWS = 2048  # of a sample
NUDGE = 1e-3


def has_too_many_groups(problem: Problem, options: Options) -> bool:
    """For the time limit to allow a fit, and a rewrite, of every constant in every group."""
    work = min(problem.rows, MOST_ROWS) * len(problem.group_labels) ** 2
    return work > WORK_A_SECOND * options.time_limit


class GroupPolisher(Polisher):
    @property
    def group_constants(self) -> GroupConstants:
        return GroupConstants.of(self.evidence.problem)

    def settle(self, tree: Node, steps: int = 25) -> Candidate:
        """Shares each constant that the data do not need to differ, and then snaps."""
        best = self.fit(tree, steps)
        while self.options.polish and not self.out_of_time():
            trials = [
                self.fit(best.tree.replace(place, constant(np.median(node.free_values()))), steps=8)
                for place, node in enumerate(best.tree.walk())
                if self.group_constants.is_one(node)
            ]
            if (rival := shortest([best, *trials])) is best:
                break
            best = rival
        return super().settle(best.tree, steps=2)

    def fit_by_group(self, tree: Node) -> Candidate:
        """Fits a formula of the search, with each of its constants free in every group.

        Where the time limit does not allow for so many, only those that need to differ do.
        """
        simplified = min([*super()._equivalent_forms(tree), tree], key=lambda form: form.size)
        if has_too_many_groups(self.evidence.problem, self.options):
            return self._forward_selection(simplified)
        by_group = self.group_constants.everywhere(simplified)
        return self._judged(self.evidence.fit(by_group, steps=15))

    def _forward_selection(self, form: Node) -> Candidate:
        """Lets one constant after another differ, in the order of a score test."""
        best, by_group = self._judged(self.evidence.fit(form, steps=15)), self.group_constants
        varying, shared = list[int](), list(range(len(form.free_values())))
        while shared and best.fitted.loss < math.inf:
            solver = LeastSquaresByGroup(best.tree, self.evidence.rows_by_group, by_group)
            gains = solver.gains(np.array(best.tree.free_values()), varying, shared)
            least = LEAST_CHI_SQUARE * by_group.count * self.evidence.noise(best.fitted)
            if not gains.max() > least:
                break
            varying.append(shared.pop(int(gains.argmax())))
            rival = self._judged(self.evidence.fit(by_group.varied(best.tree, varying), steps=8))
            if not rival.length < best.length:
                break
            best = rival
        return best

    def with_shared_constants(self, tree: Node) -> Node:
        return self.group_constants.replaced(tree, lambda values: constant(np.median(values)))

    def limiting_forms(self, tree: Node) -> list[Node]:
        return list(self._in_each_group(super().limiting_forms, tree))

    def size(self, tree: Node) -> int:
        return self.group_constants.instance(tree, 0).size

    def violations(self, tree: Node, is_last: bool = False) -> list[str]:
        shared = self.with_shared_constants(tree)
        if max(shared.columns(), default=-1) >= self.group_constants.first_column:
            return ["groups"]  # an edit has broken up a constant by group
        if not self.knowledge.restricts:
            return []
        trees = self.group_constants.instances(tree)[: None if self.knowledge.shape else 1]
        return max((Polisher.violations(self, instance, is_last) for instance in trees), key=len)

    def _repaired(self, tree: Node) -> Node:
        first = self.group_constants.instance(tree, 0)
        if super()._repaired(first) is first:
            return tree
        instances = self.group_constants.instances(tree)
        return self.group_constants.joined(list(map(super()._repaired, instances)))

    def _snappable(self, tree: Node) -> list[bool]:
        if self.group_constants.is_one(tree):
            return [False] * self.group_constants.count
        below = [flag for child in tree.children for flag in self._snappable(child)]
        return [True] * (tree.token == op.CONSTANT) + below

    def _equivalent_forms(self, tree: Node) -> list[Node]:
        return list(self._in_each_group(super()._equivalent_forms, tree))

    def _as_published(self, tree: Node) -> list[Node]:
        return list(self._in_each_group(super()._as_published, tree))

    def _cuts(self, tree: Node) -> Iterator[Node]:
        return self._in_each_group(super()._cuts, tree)

    def _in_each_group(self, edit: Callable[[Node], Iterable[Node]], tree: Node) -> Iterator[Node]:
        if has_too_many_groups(self.evidence.problem, self.options):
            yield from self._to_first_order(edit, tree)
            return
        first, *others = (list(edit(instance)) for instance in self.group_constants.instances(tree))
        for index, variant in enumerate(first):
            form = skeleton(variant)
            alike = [o[index] for o in others if o[index:] and skeleton(o[index]) == form]
            if len(alike) == len(others):
                yield self.group_constants.joined([variant, *alike])
            else:  # a constant of another sign is written another way, and has to be found again
                yield self.group_constants.everywhere(variant)

    def _to_first_order(self, edit: Callable[[Node], Iterable[Node]], tree: Node) -> Iterator[Node]:
        """Edits the median group's formula, and carries the groups' deviations from it over."""
        by_group, middle = self.group_constants, self.with_shared_constants(tree)
        if middle == tree or not LeastSquaresByGroup.suits(tree, by_group):
            yield from edit(middle)
            return
        centre = np.array(middle.free_values())
        deviations = np.array(tree.free_values())[by_group.places(tree)] - centre  # [G, K]
        varying = np.flatnonzero(deviations.any(axis=0))
        steps = NUDGE * np.abs(deviations).max(axis=0)
        nudged = [list(edit(middle.with_free_values(centre + s))) for s in np.diag(steps)[varying]]
        for index, variant in enumerate(edit(middle)):
            form, numbers = skeleton(variant), _numbers(variant)
            alike = [o[index] for o in nudged if o[index:] and skeleton(o[index]) == form]
            if len(alike) < len(nudged):
                continue
            moves = np.reshape([_numbers(o) - numbers for o in alike], (len(alike), len(numbers)))
            moves[np.abs(moves) <= 1e-12 * np.abs(numbers)] = 0
            by_number = numbers + deviations[:, varying] / steps[varying] @ moves
            yield by_group.with_numbers(variant, by_number.T.tolist())


def _numbers(tree: Node) -> np.ndarray:
    return np.array([node.value for node in tree.walk() if node.is_number])
