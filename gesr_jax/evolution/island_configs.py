"""What each new island is given to search: a view of the table, and a set of operators."""

import functools
import math
from collections.abc import Iterator, Sequence
from itertools import count, cycle, repeat
from typing import NamedTuple

from gesr_jax.kernels.contract import OFFSET, SCALE
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, variable
from gesr_jax.problem import transforms
from gesr_jax.problem.knowledge.constraints import NO_LIMIT
from gesr_jax.problem.knowledge.substitutions import (
    MOST_SUBSTITUTIONS,
    ChangeOfVariables,
    Expression,
)
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.transforms import DataTransform, TargetTransform

NARROW_TABLE = 16  # columns; the kernels compile apart for tables with more
ALGEBRAIC = frozenset(
    o.token for o in (op.ADD, op.SUB, op.MUL, op.DIV, op.SQUARE, op.CUBE, op.SQRT)
)
EVERY = frozenset(op.BY_TOKEN)
# An island without sines or exponentials cannot waste its time approximating with them.
FAMILIES = (
    EVERY,
    ALGEBRAIC,
    ALGEBRAIC | {op.SIN.token, op.COS.token},
    EVERY,
    ALGEBRAIC | {op.EXP.token, op.EXPNEG.token, op.LOG.token, op.POW.token},
)
_NONE = TargetTransform.NONE
TRANSFORMS = (
    *(_NONE, _NONE, TargetTransform.SQUARE, _NONE),
    *(TargetTransform.INVERSE, TargetTransform.EXP, TargetTransform.LOG),
)


class IslandConfig(NamedTuple):
    transform: DataTransform
    operators: frozenset[int]
    max_size: int
    starts_from_guesses: bool = False
    node_price: float = 0.0  # in log loss; with one, the island refines the leaders of its view


def island_configs(sample: Problem, options: Options) -> Iterator[IslandConfig]:
    """An endless round of plans. The cycles have coprime lengths, so every pairing comes up."""
    knowledge = sample.knowledge
    substitutions: list[ChangeOfVariables | None] = list(knowledge.substitutions) or [None]
    if (
        knowledge.substitutions
        and knowledge.dimensions
        and knowledge.dimensions.constants_have_units
    ):
        substitutions = [
            substitution if index % 3 == 1 else None
            for index, substitution in enumerate(substitutions)
        ]
    # A wrong guess must not hold every island, nor a good one be forgotten.
    guessing = (index % (2 if index < 8 else 8) == 0 for index in count())
    seen = _transforms(sample, options, substitutions)
    return map(IslandConfig, seen, _families(options), repeat(options.max_size), guessing)


def reduced_configs(
    sample: Problem, options: Options, substitution: ChangeOfVariables
) -> Iterator[IslandConfig]:
    """Some also offer the table's own columns, for a small effect that the reduction has lost."""
    columns = [Expression(variable(column)) for column in sample.searched_columns]
    least_size = (
        sum(1 + group.tree().size for group in (*substitution.groups, substitution.prefactor)) - 3
    )
    if list(substitution.groups) == columns or least_size > options.max_size:
        return iter(())
    wide = ChangeOfVariables(
        tuple(dict.fromkeys([*substitution.groups, *columns]))[:NARROW_TABLE],
        substitution.prefactor,
    )
    turned = cycle(substitution.orientations())
    substitutions = [
        wide if index % 3 == 2 else next(turned) for index in range(MOST_SUBSTITUTIONS)
    ]
    return map(
        IslandConfig,
        _transforms(sample, options, substitutions),
        _families(options),
        repeat(options.max_size),
    )


def residual_config(sample: Problem, options: Options, base: Node) -> IslandConfig:
    substitution = next(iter(sample.knowledge.substitutions), None)
    transform = transforms.make_transform(
        sample, relative=sample.spans_decades, base=base, substitution=substitution
    )
    return IslandConfig(transform, options.operators, options.max_size)


def _families(options: Options) -> Iterator[frozenset[int]]:
    return cycle(
        options.operators & (family | set(options.custom)) or options.operators
        for family in FAMILIES
    )


def _transforms(
    sample: Problem, options: Options, substitutions: Sequence[ChangeOfVariables | None]
) -> Iterator[DataTransform]:
    knowledge, limits = sample.knowledge, sample.knowledge.limits
    is_squared = knowledge.loss.is_least_squares
    may_transform = is_squared and not (limits or knowledge.shape)
    linear_scalings = [SCALE | OFFSET]
    if (shape := knowledge.shape) and (shape.lower, shape.upper) != (-math.inf, math.inf):
        linear_scalings = [
            SCALE | OFFSET,
            0,
            SCALE,
        ]  # a fitted line tends to cross a bound that the law nears
    if limits and limits.max_depth < NO_LIMIT:  # the scale and the offset each take a level
        linear_scalings = [
            linear_scaling
            for linear_scaling in (SCALE, SCALE | OFFSET, 0)
            if linear_scaling.bit_count() < limits.max_depth
        ]
    if knowledge.template or not options.scaling:
        linear_scalings = [0]

    @functools.cache
    def transform(
        decades: float,
        target_transform: TargetTransform,
        relative: bool,
        substitution: ChangeOfVariables | None,
        linear_scaling: int,
    ) -> DataTransform:
        if limits and not limits.offset and not (substitution and substitution.prefactor.powers):
            linear_scaling &= SCALE
        seen = substitution.reduced(sample) if substitution else sample
        if not (
            may_transform
            and target_transform in transforms.usable_target_transforms(seen, options.operators)
        ):
            target_transform = _NONE
        return transforms.make_transform(
            sample,
            decades,
            target_transform,
            relative and is_squared,
            None,
            substitution,
            linear_scaling,
        )

    wide = sample.spans_decades
    return map(
        transform,
        cycle((transforms.FAR_FROM_UNIT, transforms.NEAR_UNIT)),
        cycle(TRANSFORMS),
        cycle((wide, wide, not wide)),  # whether errors are relative
        cycle(substitutions),
        cycle((linear_scalings * 13)[:13]),
    )
