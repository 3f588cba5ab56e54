"""What a formula carries beyond the columns: known constants, groups, parts and its loss."""

import dataclasses
import itertools
import re
from typing import Any

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.printing import to_text
from gesr_jax.language.tree import Node, constant, frozen, variable
from gesr_jax.problem.group_constants import GroupConstants
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.problem import Problem
from gesr_jax.results.uncertainty import Uncertainty


@dataclasses.dataclass(frozen=True)
class Extras:
    """In the printed tree, `known` and then `varying` follow the columns as further variables.

    The tree of the error bars, which gives the values, has numbers and sums by group instead.
    """

    loss: Loss = dataclasses.field(default_factory=Loss)
    known: dict[str, float] = dataclasses.field(default_factory=dict)
    varying: tuple[str, ...] = ()
    groups: tuple[Any, ...] = ()
    group_column: str | None = None
    parts: dict[str, str] = dataclasses.field(default_factory=dict)

    def of_group(self, name: str, group: Any) -> str:
        return f"{name}[{group}]"


def separated(
    tree: Node, problem: Problem, uncertainty: Uncertainty
) -> tuple[Node, Uncertainty, Extras]:
    """The printed tree, and the error bars over the table's own columns and the groups."""
    knowledge, extras = problem.knowledge, Extras()
    if problem.group_labels:
        extras = Extras(groups=problem.group_labels, group_column=problem.group_column)
        tree, uncertainty, extras = _with_named_group_constants(tree, problem, uncertainty, extras)
    parts = {}
    if template := knowledge.template:
        symbols = (*problem.names, *extras.varying)
        texts = (to_text(part, symbols) for part in template.parts(tree) or ())
        parts = dict(zip(template.names, texts, strict=False))
    numeric = with_known_values(uncertainty.tree, problem)
    uncertainty = dataclasses.replace(uncertainty, tree=numeric)
    if uncertainty.ranges is not None:
        first = len(problem.names) - len(knowledge.known)
        ranges = np.delete(uncertainty.ranges, range(first, len(problem.names)), axis=1)
        uncertainty = dataclasses.replace(uncertainty, ranges=ranges)
    extras = dataclasses.replace(extras, loss=knowledge.loss, known=knowledge.known, parts=parts)
    return tree, uncertainty, extras


def with_known_values(tree: Node, problem: Problem) -> Node:
    """With numbers for the known constants' columns. The groups' indicators move into the gap."""
    known = list(problem.knowledge.known.values())
    first = len(problem.names) - len(known)

    def leaf(column: int) -> Node:
        if column >= len(problem.names):
            return variable(column - len(known))
        return frozen(known[column - first]) if column >= first else variable(column)

    return tree.map_columns(leaf) if known else tree


def _with_named_group_constants(
    tree: Node, problem: Problem, uncertainty: Uncertainty, extras: Extras
) -> tuple[Node, Uncertainty, Extras]:
    group_constants, names, varying = GroupConstants.of(problem), [], []
    unused = (name for name in map("c{}".format, itertools.count()) if name not in problem.names)
    for node in group_constants.replaced(uncertainty.tree, lambda _: Node(op.PAD)).walk():
        if node.token == op.CONSTANT:
            names.append(next(unused))
        elif node.token == op.PAD:
            varying.append(next(unused))
            names += [extras.of_group(varying[-1], group) for group in extras.groups]
    renamed = dict(zip(uncertainty.values, names, strict=True))
    values = {renamed[name]: value for name, value in uncertainty.values.items()}
    snapped = {renamed[name]: value for name, value in uncertainty.snapped.items()}
    profile = {renamed[name]: ends for name, ends in uncertainty.profile.items()}
    uncertainty = dataclasses.replace(uncertainty, values=values, snapped=snapped, profile=profile)
    columns = itertools.count(len(problem.names))
    tree = group_constants.replaced(tree, lambda _: variable(next(columns)))
    return tree, uncertainty, dataclasses.replace(extras, varying=tuple(varying))


def in_one_group(
    tree: Node, width: int, uncertainty: Uncertainty, extras: Extras, group: int
) -> tuple[Node, Uncertainty, Extras]:
    """For a table of `width` columns."""
    plain_names = {extras.of_group(name, extras.groups[group]): name for name in extras.varying}
    every = {extras.of_group(name, label) for name in extras.varying for label in extras.groups}
    others = every - plain_names.keys()
    kept = [place for place, name in enumerate(uncertainty.values) if name not in others]

    def of_this_group(by_name: dict[str, Any]) -> dict[str, Any]:
        return {plain_names.get(n, n): entry for n, entry in by_name.items() if n not in others}

    values, owners = of_this_group(uncertainty.values), uncertainty.owners[:, kept]
    first = op.FIRST_VARIABLE + width + len(extras.known)

    def with_number(leaf: Node) -> Node:
        return leaf if leaf.token < first else constant(values[extras.varying[leaf.token - first]])

    uncertainty = dataclasses.replace(
        uncertainty,
        tree=GroupConstants(width, len(extras.groups)).instance(uncertainty.tree, group),
        owners=owners[owners.any(axis=1)],
        values=values,
        profile=of_this_group(uncertainty.profile),
        factor=uncertainty.factor[kept],
        null_space=uncertainty.null_space[kept],
        undetermined=uncertainty.undetermined[kept],
    )
    extras_left = Extras(extras.loss, extras.known, parts=extras.parts)
    return tree.map_leaves(with_number), uncertainty, extras_left


def with_numbers(text: str, numbers: dict[str, str]) -> str:
    """With these in place of the constants' names; a name in backticks is a column's."""
    return re.sub(r"`(?:[^`]|``)*`|\w+", lambda match: numbers.get(match[0], match[0]), text)
