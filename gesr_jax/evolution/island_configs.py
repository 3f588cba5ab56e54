"""What each new island is given to search."""

import dataclasses
import math
from collections.abc import Iterator, Sequence
from itertools import accumulate, cycle, repeat
from operator import not_
from typing import NamedTuple

import numpy as np

from gesr_jax.evolution.config import EvolutionConfig
from gesr_jax.evolution.hall_of_fame import Elite, HallOfFame
from gesr_jax.kernels.contract import OFFSET, SCALE
from gesr_jax.language.tree import Node, frozen, values, variable
from gesr_jax.problem import transforms
from gesr_jax.problem.knowledge.constraints import NO_LIMIT
from gesr_jax.problem.knowledge.rules import Knowledge
from gesr_jax.problem.knowledge.substitutions import (
    MOST_SUBSTITUTIONS,
    ChangeOfVariables,
    Expression,
)
from gesr_jax.problem.measures import node_price
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.transforms import DataTransform, TargetTransform

NARROW_TABLE = 16  # columns; the kernels compile apart for tables with more


class IslandConfig(NamedTuple):
    transform: DataTransform
    operators: frozenset[int]
    max_size: int
    starts_from_guesses: bool = False
    node_price: float = 0.0  # in log loss; with one, the island refines its transform's elites


def why_untransformed(problem: Problem, options: Options) -> str | None:
    """Why no island can search a function of the target, such as its logarithm."""
    if not options.scaling:
        return "scaling=False keeps the table as it is."
    if problem.knowledge.template:
        return "The template is a formula for the target itself."
    if problem.knowledge.loss.needs_raw_target:
        return "The loss compares predictions with the target itself."
    return None


def island_configs(
    sample: Problem, options: Options, config: EvolutionConfig
) -> Iterator[IslandConfig]:
    """An endless round, on the table's columns or on the dimensionless groups of its units."""
    known = sample.knowledge
    substitutions: list[ChangeOfVariables | None] = list(known.substitutions) or [None]
    if known.dimensions and known.dimensions.constants_have_units:
        substitutions = [s if index % 3 == 1 else None for index, s in enumerate(substitutions)]
    # A wrong guess must not hold every island.
    guessing = cycle((True, False))
    seen = _transforms(sample, options, config, substitutions)
    return map(IslandConfig, seen, repeat(options.operators), repeat(options.max_size), guessing)


def reduced_configs(
    sample: Problem, options: Options, config: EvolutionConfig, reduction: ChangeOfVariables
) -> Iterator[IslandConfig]:
    """Some also offer the table's columns, for a small effect that the reduction has lost."""
    columns = [Expression(variable(column)) for column in sample.searched_columns]
    parts = (*reduction.groups, reduction.prefactor)
    least_size = sum(1 + part.tree().size for part in parts) - 3
    # A context may be wrong, and the islands would lose what they have for it.
    if reduction.context or list(reduction.groups) == columns or least_size > options.max_size:
        return iter(())
    both = tuple(dict.fromkeys([*reduction.groups, *columns]))[:NARROW_TABLE]
    wide, turned = ChangeOfVariables(both, reduction.prefactor), cycle(reduction.orientations())
    substitutions = [wide if i % 3 == 2 else next(turned) for i in range(MOST_SUBSTITUTIONS)]
    seen = _transforms(sample, options, config, substitutions)
    return map(IslandConfig, seen, repeat(options.operators), repeat(options.max_size))


def widened_configs(
    sample: Problem, options: Options, config: EvolutionConfig, further: Sequence[Node]
) -> Iterator[IslandConfig]:
    """Beside the table's columns, with as many further variables as the kernels have room for."""
    if len(columns := sample.searched_columns) >= NARROW_TABLE:
        return iter(())
    groups = tuple(map(Expression, (*map(variable, columns), *further)))[:NARROW_TABLE]
    seen = _transforms(sample, options, config, [ChangeOfVariables(groups, Expression(frozen(1)))])
    return map(IslandConfig, seen, repeat(options.operators), repeat(options.max_size))


def residual_config(sample: Problem, options: Options, base: Node) -> IslandConfig:
    """Relaxed, since what is known holds for the whole formula and not for one term."""
    substitution = next(iter(sample.knowledge.substitutions), None)
    transform = transforms.make_transform(
        sample.relaxed(), relative=sample.spans_decades, base=base, substitution=substitution
    )
    transform = dataclasses.replace(transform, relaxed=_can_relax(sample.knowledge))
    return IslandConfig(transform, options.operators, options.max_size)


def refining_configs(
    hall_of_fame: HallOfFame, sample: Problem, options: Options, count: int
) -> list[IslandConfig]:
    """For the transforms whose elites describe the sample most briefly, in that order.

    Other islands look for laws, and favour small parents. Over hundreds of rows a fall of a
    hundredth in the loss is already evidence, and many of those add up.
    """
    loss = sample.knowledge.loss
    price = node_price(sample.rows) * loss.power / 2

    @np.errstate(all="ignore")
    def score(elite: Elite) -> float:
        predicted = values(elite.formula(), sample.columns)
        squares = (predicted - sample.y) ** 2
        losses = squares if loss.is_least_squares else loss.of_rows(predicted, sample.y)
        total = np.log(np.sum(sample.weights * losses)) + price * elite.size
        return math.inf if np.isnan(total) else float(total)

    scores = {
        transform: score(min(by_size.values(), key=lambda elite: elite.score(price)))
        for (transform, rows), by_size in hall_of_fame.by_transform.items()
        if by_size and rows == sample.rows and not transform.relaxed
    }
    return [
        IslandConfig(transform, options.operators, options.max_size, node_price=price)
        for transform in sorted(scores, key=scores.__getitem__)[:count]
    ]


def _can_relax(known: Knowledge) -> bool:
    return bool(known.limits or known.shape or known.loss.is_robust) and not known.template


def _transforms(
    sample: Problem,
    options: Options,
    config: EvolutionConfig,
    substitutions: Sequence[ChangeOfVariables | None],
) -> Iterator[DataTransform]:
    """Relaxed islands search as if nothing were known, and selection filters what they find.

    The others keep to what is known at every step, which is slower, but works where it binds.
    """

    def transform(
        relaxed: bool,
        decades: float,
        function: TargetTransform,
        relative: bool,
        substitution: ChangeOfVariables | None,
        turn: int,
    ) -> DataTransform:
        problem = sample.relaxed() if relaxed else sample
        known = problem.knowledge
        seen = problem.substituted(substitution) if substitution else problem
        usable = transforms.usable_target_transforms(seen, options.operators)
        if why_untransformed(problem, options) or _can_relax(known) or function not in usable:
            function = TargetTransform.NONE
        scalings = _linear_scalings(known, substitution) if options.scaling else [0]
        relative &= known.loss.is_least_squares
        made = transforms.make_transform(
            problem, decades, function, relative, None, substitution, scalings[turn % len(scalings)]
        )
        return dataclasses.replace(made, relaxed=relaxed)

    wide, known = sample.spans_decades, sample.knowledge
    return map(
        transform,
        cycle(config.relaxed) if _can_relax(known) else repeat(False),
        cycle((transforms.FAR_FROM_UNIT, transforms.NEAR_UNIT)),
        cycle(config.target_transforms),
        cycle((wide, wide, not wide)),  # whether errors are relative
        cycle(substitutions),
        accumulate(map(not_, cycle(config.relaxed)), initial=0),  # the strict islands so far
    )


def _linear_scalings(known: Knowledge, substitution: ChangeOfVariables | None) -> list[int]:
    """Which of a scale and an offset are solved for, on each island in turn."""
    limits, shape, scalings = known.limits, known.shape, [SCALE | OFFSET]
    if known.template:
        return [0]
    if shape and (shape.lower, shape.upper) != (-math.inf, math.inf):
        scalings = [SCALE | OFFSET, 0, SCALE]  # an offset tends to cross a bound that the law nears
    if limits and limits.max_depth < NO_LIMIT:  # the scale and the offset each take a level
        scalings = [s for s in (SCALE, SCALE | OFFSET, 0) if s.bit_count() < limits.max_depth]
    if limits and not limits.offset and not (substitution and substitution.prefactor.powers):
        return [scaling & SCALE for scaling in scalings]
    return scalings
