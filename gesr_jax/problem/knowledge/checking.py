"""Joins what the user knows to a problem, and refuses what contradicts itself."""

import dataclasses
from typing import Any

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import Node, call, frozen, values
from gesr_jax.problem import inputs
from gesr_jax.problem.categories import indicator_levels
from gesr_jax.problem.knowledge.buckingham import dimensionless_groups
from gesr_jax.problem.knowledge.constraints import as_constraints, check_limits
from gesr_jax.problem.knowledge.dimensions import Dimensions
from gesr_jax.problem.knowledge.losses import Loss, check_loss, loss_for
from gesr_jax.problem.knowledge.rules import Knowledge
from gesr_jax.problem.knowledge.shape import check_shape
from gesr_jax.problem.knowledge.template import check_template
from gesr_jax.problem.knowledge.units import Units, as_units, check_units
from gesr_jax.problem.measures import relative_weights
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem

MOST_GUESSES = 100
_ALWAYS = {o.token for o in (op.ADD, op.SUB, op.MUL, op.DIV, op.NEG, op.INV, op.SQUARE, op.CUBE)}


def informed(
    problem: Problem,
    options: Options,
    loss: Any,
    units: Any,
    constraints: Any,
    template: Any,
    guesses: Any,
) -> Problem:
    loss = loss_for(loss, problem.outcome)
    parts: dict[str, Any] = {"loss": check_loss(loss, problem.y), "operators": options.custom}
    if problem.sigma is not None and loss != "squared":
        raise ValueError("sigma describes errors for the squared loss. With another, give weights.")
    if parts["loss"].name == "relative" and parts["loss"].is_least_squares:
        weights = problem.weights * relative_weights(problem.y / np.abs(problem.y).min()) ** 2
        problem = dataclasses.replace(problem, weights=weights / weights.mean())
    if units is not None:
        units = _with_unitless_labels(as_units(units), problem)
        parts["dimensions"], parts["known"] = check_units(units, problem.names, problem.target)
        problem = _with_constants(problem, parts["known"])
    names = problem.names
    if constraints is not None:
        given = as_constraints(constraints)
        parts["limits"] = check_limits(given, names, options.max_size)
        parts["shape"] = check_shape(given, names, problem.columns)
    if template is not None:
        template = problem.with_known_indicators(template)
        parts["template"] = check_template(template, names, options.max_size, options.operators)
    sample = problem.sample(256, np.random.default_rng(0)) if len(parts) > 2 else problem
    knowledge = Knowledge(**parts, prior=options.prior, some_rows=sample.columns[:, :64])
    if knowledge.dimensions and not knowledge.template:
        substitutions = tuple(dimensionless_groups(sample, knowledge.dimensions))
        knowledge = dataclasses.replace(knowledge, substitutions=substitutions)
        if not (substitutions or parts["dimensions"].constants_have_units):
            raise parts["dimensions"].error(
                f"The unit of {problem.target!r} needs a root of a negative column, or a column "
                f"that is 0. Give magnitudes, or set fitted_constants_have_units."
            )
    _check_agreement(knowledge, problem)
    if knowledge.dimensions:
        _check_units_leave_room(knowledge, knowledge.dimensions, options.max_size)
    trees = _guesses(guesses, knowledge, problem, options)
    return dataclasses.replace(problem, knowledge=dataclasses.replace(knowledge, guesses=trees))


def _with_unitless_labels(units: Units, problem: Problem) -> Units:
    """A categorical column needs no entry, since its indicators have no unit."""
    for name in (column for column in problem.categories if units.columns.get(column)):
        raise ValueError(f"units gives a unit to {name!r}, which is categorical.")
    given = {name: unit for name, unit in units.columns.items() if name not in problem.categories}
    unitless = dict.fromkeys(indicator_levels(problem.categories), "")
    return dataclasses.replace(units, columns=unitless | given)


def _with_constants(problem: Problem, known: dict[str, float]) -> Problem:
    if not known:
        return problem
    inputs.check_names(names := (*problem.names, *known))
    rows = np.repeat(np.array([*known.values()])[:, None], problem.rows, axis=1)
    return dataclasses.replace(problem.with_exact_columns(rows), names=names)


def _check_agreement(knowledge: Knowledge, problem: Problem) -> None:
    dimensions, limits, template = knowledge.dimensions, knowledge.limits, knowledge.template
    for column in limits.required if limits else ():
        cause = ""
        if dimensions and not dimensions.can_appear(column):
            cause = "no other unit can cancel its own"
        elif template and column not in template.tree.columns():
            cause = "the template does not have it"
        if cause:
            message = f"{problem.names[column]!r} is required, but {cause}."
            raise dimensions.error(message) if dimensions else ValueError(message)
    if limits and template:
        least = template.filled(lambda hole: hole.children[0])
        if violations := set(limits.violations(least, knowledge.some_rows)) - {"required"}:
            raise ValueError(f"The template itself breaks the constraint {min(violations)}.")
    if dimensions and template and not dimensions.constants_have_units:
        raise ValueError(
            "A template's constants and functions take whatever unit its form needs, so with units "
            "it needs fitted_constants_have_units."
        )
    if dimensions and template and not dimensions.is_consistent(template.starters()[0]):
        raise dimensions.error("The template itself is not dimensionally sound.")
    shape, y = knowledge.shape, problem.y
    is_outside = shape and (y.max() < shape.lower or y.min() > shape.upper)
    if is_outside and not knowledge.loss.needs_raw_target:
        raise ValueError(f"Every value of {problem.target} lies outside the given sign or bounds.")


def _check_units_leave_room(knowledge: Knowledge, dimensions: Dimensions, max_size: int) -> None:
    if knowledge.loss == Loss("logistic") and dimensions.powers[-1].any():
        raise dimensions.error("loss='logistic' gives log-odds, so the target must have no unit.")
    if dimensions.constants_have_units or not knowledge.substitutions:
        return
    count = min(len(substitution.prefactor.powers) for substitution in knowledge.substitutions)
    depth = knowledge.limits.max_depth if knowledge.limits else max_size
    if 2 * count - 1 > max_size or count > 2 ** min(depth - 1, 10):
        raise dimensions.error(
            f"The target's unit takes {count} columns, too many for max_size or max_depth."
        )


def _with_fixed_powers(tree: Node) -> Node:
    """Units need the 0.5 of (L/g)**0.5 to stay what it is."""
    children = tuple(map(_with_fixed_powers, tree.children))
    if tree.token == op.POW.token and not children[1].columns():
        power = float(values(children[1], np.zeros((0, 1)))[0])
        if power == 0.5:
            return call(op.SQRT, children[0])
        children = (children[0], frozen(power)) if 12 * power % 1 == 0 else children
    return tree._replace(children=children)


def _guesses(
    texts: Any, knowledge: Knowledge, problem: Problem, options: Options
) -> tuple[Node, ...]:
    if len(texts) > MOST_GUESSES:
        raise ValueError(f"There are {len(texts)} guesses; the limit is {MOST_GUESSES}.")
    allowed = options.operators | _ALWAYS
    exponentials = {op.EXP.token, op.EXPNEG.token}
    allowed |= exponentials if exponentials & allowed else set()
    allowed |= {op.SQRT.token} if op.POW.token in allowed else set()
    if knowledge.template:
        allowed |= {node.token for node in knowledge.template.tree.walk()}
    trees = []
    for text in texts:
        tree = parse(problem.with_known_indicators(text), problem.names)
        tree = _with_fixed_powers(tree) if "units" in knowledge.violations(tree) else tree
        tree = knowledge.repaired(tree)
        # Its shape may change when it is fitted, and what it lacks may be added.
        violations = set(dataclasses.replace(knowledge, shape=None).violations(tree)) - {"required"}
        violations |= {"max_size"} if tree.size > options.max_size else set()
        if any(node.children and node.token not in allowed for node in tree.walk()):
            violations.add("operators")
        if violations:
            message = f"The guess {text!r} breaks {' and '.join(sorted(violations))}."
            dimensions = knowledge.dimensions if "units" in violations else None
            raise dimensions.error(message) if dimensions else ValueError(message)
        trees.append(tree)
    return tuple(trees)
