"""Finds which constants differ by trajectory."""

from collections.abc import Iterator, Sequence

import numpy as np

from gesr_jax.dynamics.posterior import ScoredSystem, Trees
from gesr_jax.dynamics.reporting import FEWEST, LISTED
from gesr_jax.dynamics.selection import SystemSelection, swapped
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, constant
from gesr_jax.problem.group_constants import GroupConstants

# Leading systems whose constants are then tried one at a time: in the first round, and later.
FIRST_STEPWISE, STEPWISE = 6, 3
MOST_ROUNDS, COMMON_STEPS = 8, 20


def differ(shared: SystemSelection, trajectories: np.ndarray) -> bool:
    """Whether the best system gains from constants by trajectory, given that of each row."""
    if not (ranked := shared.ranked()):
        return False
    selection, trees = _by_trajectory(shared, trajectories), ranked[0].trees
    by_group = GroupConstants.of(selection.posterior.form.problems[0])
    everywhere = tuple(map(by_group.everywhere, trees))
    selection.simulate([everywhere])
    selection.simulate([trees, *_switched(trees, by_group)], ranked[0])
    return leader_varies(selection)


def with_varying_constants(shared: SystemSelection, trajectories: np.ndarray) -> SystemSelection:
    """Tries the leading systems with all constants by trajectory, then chooses stepwise."""
    selection = _by_trajectory(shared, trajectories)
    by_group = GroupConstants.of(selection.posterior.form.problems[0])
    proposed = shared.proposed()
    selection.simulate(proposed[:1])
    tried = selection.simulate(tuple(map(by_group.everywhere, trees)) for trees in proposed)
    tried = sorted(tried, key=lambda system: system.length(1))[:FIRST_STEPWISE]
    for _ in range(MOST_ROUNDS):
        if not tried or selection.out_of_time():
            break
        fresh = [
            new for old in tried for new in selection.simulate(_switched(old.trees, by_group), old)
        ]
        keys = {new.hypothesis for new in fresh if new.shot.has_converged}
        selection.reweight()
        tried = [system for system in selection.ranked()[:STEPWISE] if system.hypothesis in keys]
    return selection if selection.best() else shared


def with_common_constants(varied: SystemSelection, shared: SystemSelection) -> list[ScoredSystem]:
    """The systems of `varied`, with their order and lengths, refitted with shared constants."""
    by_group, share = GroupConstants.of(varied.posterior.form.problems[0]), varied.independent_share
    form, shooting, found = shared.posterior.form, shared.posterior.shooting, []
    ranked = varied.ranked()[:LISTED]
    systems = [tuple(by_group.replaced(tree, _mean) for tree in s.trees) for s in ranked]
    fits = [
        shooting.fit_by_continuation(form.field(trees), form.grid.guess, COMMON_STEPS)
        for trees in systems
    ]
    # One to spare, since two may differ only in which constants varied.
    shots = shooting.run(fits[: FEWEST + 1]) + shooting.run(fits[FEWEST + 1 :], shared.out_of_time)
    for system, trees, shot in zip(ranked, systems, shots, strict=True):
        if shot:
            common = shared.posterior.scored(trees, shot)
            found.append(common._replace(cost_of_errors=0, cost_of_form=system.length(share)))
    return found


def _by_trajectory(shared: SystemSelection, trajectories: np.ndarray) -> SystemSelection:
    return shared.over(shared.posterior.form.by_trajectory(trajectories))


def leader_varies(selection: SystemSelection) -> bool:
    first = len(selection.posterior.form.problems[0].names)  # of the indicator columns
    trees = (tree for system in selection.ranked()[:1] for tree in system.trees)
    return any(column >= first for tree in trees for column in tree.columns())


def _mean(values: Sequence[float]) -> Node:
    return constant(sum(values) / len(values))


def _switched(trees: Trees, by_group: GroupConstants) -> list[Trees]:
    return swapped(trees, (_with_one_switched(tree, by_group) for tree in trees))


def _with_one_switched(tree: Node, by_group: GroupConstants) -> Iterator[Node]:
    """With one shared constant by trajectory, or the reverse."""
    if by_group.is_one(tree):
        yield by_group.replaced(tree, _mean)
    elif tree.token == op.CONSTANT:
        yield by_group.everywhere(tree)
    else:
        yield from (tree._replace(children=each) for each in _switched(tree.children, by_group))
