"""What each new island is given to search: a view of the table, and a set of operators."""

import functools
import math
from collections.abc import Iterator, Sequence
from itertools import count, cycle, repeat
from typing import NamedTuple

from gesr_jax.kernels.contract import OFFSET, SCALE
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, variable
from gesr_jax.problem import views
from gesr_jax.problem.knowledge.constraints import NO_LIMIT
from gesr_jax.problem.knowledge.frames import MOST_FRAMES, Frame, Part
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.views import Transform, View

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
_NONE = Transform.NONE
TRANSFORMS = (
    *(_NONE, _NONE, Transform.SQUARE, _NONE),
    *(Transform.INVERSE, Transform.EXP, Transform.LOG),
)


class Plan(NamedTuple):
    view: View
    operators: frozenset[int]
    max_size: int
    starts_from_guesses: bool = False
    node_price: float = 0.0  # in log loss; with one, the island refines the leaders of its view


def plans(sample: Problem, options: Options) -> Iterator[Plan]:
    """An endless round of plans. The cycles have coprime lengths, so every pairing comes up."""
    knowledge = sample.knowledge
    frames: list[Frame | None] = list(knowledge.frames) or [None]
    if knowledge.frames and knowledge.dimensions and knowledge.dimensions.constants_are_wild:
        frames = [frame if index % 3 == 1 else None for index, frame in enumerate(frames)]
    # A wrong guess must not hold every island, nor a good one be forgotten.
    guessing = (index % (2 if index < 8 else 8) == 0 for index in count())
    seen = _views(sample, options, frames)
    return map(Plan, seen, _families(options), repeat(options.max_size), guessing)


def reduced_plans(sample: Problem, options: Options, frame: Frame) -> Iterator[Plan]:
    """Some also offer the table's own columns, for a small effect that the reduction has lost."""
    columns = [Part(variable(column)) for column in sample.searched_columns]
    least_size = sum(1 + group.tree().size for group in (*frame.groups, frame.prefactor)) - 3
    if list(frame.groups) == columns or least_size > options.max_size:
        return iter(())
    wide = Frame(tuple(dict.fromkeys([*frame.groups, *columns]))[:NARROW_TABLE], frame.prefactor)
    turned = cycle(frame.orientations())
    frames = [wide if index % 3 == 2 else next(turned) for index in range(MOST_FRAMES)]
    return map(Plan, _views(sample, options, frames), _families(options), repeat(options.max_size))


def residual_plan(sample: Problem, options: Options, base: Node) -> Plan:
    frame = next(iter(sample.knowledge.frames), None)
    view = views.make_view(sample, relative=sample.spans_decades, base=base, frame=frame)
    return Plan(view, options.operators, options.max_size)


def _families(options: Options) -> Iterator[frozenset[int]]:
    return cycle(
        options.operators & (family | set(options.own)) or options.operators for family in FAMILIES
    )


def _views(sample: Problem, options: Options, frames: Sequence[Frame | None]) -> Iterator[View]:
    knowledge, limits = sample.knowledge, sample.knowledge.limits
    is_squared = knowledge.loss.is_least_squares
    may_transform = is_squared and not (limits or knowledge.shape)
    lines = [SCALE | OFFSET]
    if (shape := knowledge.shape) and (shape.lower, shape.upper) != (-math.inf, math.inf):
        lines = [
            SCALE | OFFSET,
            0,
            SCALE,
        ]  # a fitted line tends to cross a bound that the law nears
    if limits and limits.max_depth < NO_LIMIT:  # the scale and the offset each take a level
        lines = [line for line in (SCALE, SCALE | OFFSET, 0) if line.bit_count() < limits.max_depth]
    if knowledge.template or not options.scaling:
        lines = [0]

    @functools.cache
    def view(
        decades: float, transform: Transform, relative: bool, frame: Frame | None, line: int
    ) -> View:
        if limits and not limits.offset and not (frame and frame.prefactor.powers):
            line &= SCALE
        seen = frame.reduced(sample) if frame else sample
        if not (may_transform and transform in views.usable_transforms(seen, options.operators)):
            transform = _NONE
        return views.make_view(
            sample, decades, transform, relative and is_squared, None, frame, line
        )

    wide = sample.spans_decades
    return map(
        view,
        cycle((views.FAR_FROM_UNIT, views.NEAR_UNIT)),
        cycle(TRANSFORMS),
        cycle((wide, wide, not wide)),  # whether errors are relative
        cycle(frames),
        cycle((lines * 13)[:13]),
    )
