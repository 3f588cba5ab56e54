"""Finds which constants differ by trajectory."""

from collections.abc import Iterator

import numpy as np

from gesr_jax.dynamics.selection import SystemSelection
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, constant
from gesr_jax.problem.group_constants import GroupConstants

STEPWISE = 4  # leading systems whose constants are then tried one at a time


def with_varying_constants(shared: SystemSelection, trajectories: np.ndarray) -> SystemSelection:
    """Tries the leading systems with all constants by trajectory, then a stepwise choice of those.

    `trajectories` gives that of each row of the equations' tables.
    """
    selection = shared.over(shared.posterior.form.by_trajectory(trajectories))
    by_group, systems = GroupConstants.of(selection.posterior.form.problems[0]), shared.proposed()
    for trees in systems:
        selection.simulate([trees, tuple(map(by_group.everywhere, trees))])
    selection.reweigh()
    while not selection.out_of_time():
        leaders = selection.ranked()[:STEPWISE]
        changed = (
            (*system.trees[:index], other, *system.trees[index + 1 :])
            for system in leaders
            for index, tree in enumerate(system.trees)
            for other in _with_one_switched(tree, by_group)
        )
        if not selection.simulate(changed):
            break
    return selection if selection.best() else shared


def _with_one_switched(tree: Node, by_group: GroupConstants) -> Iterator[Node]:
    """With one shared constant by trajectory, or the reverse."""
    if by_group.is_one(tree):
        yield constant(sum(tree.free_values()) / by_group.count)
    elif tree.token == op.CONSTANT:
        yield by_group.everywhere(tree)
    else:
        for place, child in enumerate(tree.children):
            for other in _with_one_switched(child, by_group):
                children = (*tree.children[:place], other, *tree.children[place + 1 :])
                yield tree._replace(children=children)
