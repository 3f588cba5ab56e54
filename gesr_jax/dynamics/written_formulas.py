"""Turns the fit of written equations into formulas, with error bars under the user's names."""

import dataclasses

import numpy as np

from gesr_jax.dynamics.estimate import Estimate
from gesr_jax.dynamics.shooting import Shot
from gesr_jax.dynamics.written import WrittenSystem
from gesr_jax.language.tree import Node, values, variable
from gesr_jax.problem.noise import NoiseModel
from gesr_jax.problem.problem import Problem
from gesr_jax.results.formula import Formula, make_formula
from gesr_jax.results.uncertainty import Uncertainty


def equation_of(
    written: WrittenSystem,
    state: int,
    shot: Shot,
    estimate: Estimate,
    table: Problem,
    slopes: dict[str, np.ndarray],
) -> Formula:
    """Its loss is against the smoothed derivative, and 0 for a state that was not measured."""
    model, plain, indices = written.models[state], written.plain[state], written.places(state)
    tree, name = model.at(shot.constants[indices]), table.names[state]
    fitted = dict(zip(model.names, shot.constants[indices].tolist(), strict=True))
    rates = values(tree, table.columns)
    table = dataclasses.replace(
        table, y=slopes.get(name, rates), target=f"d{name}/dt", group_labels=()
    )
    uncertainty = Uncertainty(
        tree=tree,
        owners=np.eye(len(indices))[model.ties],
        values=fitted,
        snapped={},
        noise=NoiseModel(size=float(np.std(rates - table.y))),
        ranges=np.array([table.columns.min(axis=1), table.columns.max(axis=1)]),
        **estimate.fields_for(indices),
    )
    formula = make_formula(tree, table, uncertainty)
    if not plain.varying:
        return formula
    groups = tuple(first.trajectory for first in estimate.starts)
    extras = dataclasses.replace(formula.extras, varying=plain.varying, groups=groups)
    return dataclasses.replace(formula, tree=plain.printed(fitted, len(table.names)), extras=extras)


def reordered(formula: Formula, places: list[int]) -> Formula:
    """With the states in the user's order, where `places` has the column of each."""
    order = [*places, *range(len(places), len(formula.names))]

    def moved(column: int) -> Node:
        return variable(order.index(column) if column < len(order) else column)

    old = formula.uncertainty
    assert old.ranges is not None
    ranges = np.hstack([old.ranges[:, order], old.ranges[:, len(order) :]])
    new = dataclasses.replace(old, tree=old.tree.map_columns(moved), ranges=ranges)
    names = tuple(formula.names[place] for place in order)
    return dataclasses.replace(
        formula, tree=formula.tree.map_columns(moved), names=names, uncertainty=new
    )
