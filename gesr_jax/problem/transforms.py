"""A data transform is the table as one island sees it: near unit size, so that float32 is enough.

Transforms differ in how columns are scaled, whether errors are relative, and which function of the
target is searched. Each can carry a formula that it found back to the user's units.
"""

import dataclasses
import enum
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.kernels.contract import OFFSET, SCALE, Data
from gesr_jax.language import operators as op
from gesr_jax.language.degrees import may_be_degrees
from gesr_jax.language.exact import DEGREE
from gesr_jax.language.tree import Node, call, constant, values, variable
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables
from gesr_jax.problem.problem import Problem

NEAR_UNIT, FAR_FROM_UNIT = 1.2, 3.5  # decades from 1 at which a column is scaled: eager, or late
NARROW = 1e-3  # values that spread less than this share of their size are shifted
LOGARITHMIC = (0.5, 12)  # a target with a range between these may be the logarithm of something
HUBER_DELTA = 0.05  # of the target's spread, unless the user gives one
OUTLIER_SPREADS = 2  # a robust loss sees no target further outside the middle four fifths


class TargetTransform(enum.Enum):
    """The function of the target that is searched, by the operator that undoes it."""

    NONE = op.PAD
    LOG = op.EXP.token
    SQUARE = op.SQRT.token
    INVERSE = op.DIV.token
    EXP = op.LOG.token


class Scaling(NamedTuple):
    """The search sees (value - shift) / unit."""

    shift: float = 0.0
    unit: float = 1.0


class Residual(NamedTuple):
    """What a formula leaves of the target."""

    base: Node


class FurtherVariables(NamedTuple):
    """Formulas that a program may use as it does a column."""

    formulas: tuple[Node, ...]


# Another way to pose a problem, which a source can hand to the islands.
Reformulation = ChangeOfVariables | FurtherVariables | Residual


class Arrays(NamedTuple):
    columns: np.ndarray  # [D, N] float32
    target: np.ndarray  # [N] float32
    weights: np.ndarray  # [N] float32
    variance: float  # the loss of the best constant, or 1 if that is 0


@dataclasses.dataclass(frozen=True)
class DataTransform:
    columns: tuple[Scaling, ...]
    target: Scaling
    target_transform: TargetTransform = TargetTransform.NONE
    relative: bool = False
    base: Node | None = None  # the target is what this formula leaves over
    substitution: ChangeOfVariables | None = None  # the columns are its groups
    linear_scaling: int = SCALE | OFFSET  # which of the two are free
    relaxed: bool = False  # whether it is of `Problem.relaxed`

    @np.errstate(all="ignore")
    def arrays(self, sample: Problem) -> Arrays:
        sample = sample.relaxed() if self.relaxed else sample
        seen, loss = _seen(sample, self.base, self.substitution), sample.knowledge.loss
        y = (seen.y - self.target.shift) / self.target.unit
        target, gain = transformed(_winsorized(y) if loss.is_robust else y, self.target_transform)
        # Dividing by the derivative keeps an error in the new target worth what it is in y.
        sqrt_weights = np.nan_to_num(self._error_weights(sample) / gain, posinf=0)
        # Rows too far from the typical for float32 to weigh or hold are left to the host.
        fits = (np.abs(target) < 1e15) & (np.abs(sqrt_weights) < 1e15)
        target, weights = np.where(fits, target, 0), np.where(fits, sqrt_weights**2, 0)
        variance = self._loss_of_a_constant(target, weights / weights.sum(), loss)
        columns = self._scaled(seen.columns).astype(np.float32)
        variance = variance if variance > 1e-37 else 1.0
        return Arrays(columns, target.astype(np.float32), weights.astype(np.float32), variance)

    def _error_weights(self, sample: Problem) -> np.ndarray:
        change = self.substitution
        if self.relative and change and change.context:  # relative to y, and not to the part
            factors = sample.error_weights(sample.target_floor)
            weighted = dataclasses.replace(sample, weights=(factors / factors.max()) ** 2)
            return weighted.substituted(change).error_weights(None)
        errors = sample.substituted(change, self.relative) if change else sample
        floor = errors.target_floor if self.relative else None
        return errors.error_weights(floor) * (self.target.unit if self.relative else 1)

    def _scaled(self, columns: np.ndarray) -> np.ndarray:
        shifts, units = np.array(self.columns).T[..., None]
        return (columns - shifts) / units

    def _loss_of_a_constant(self, target: np.ndarray, shares: np.ndarray, loss: Loss) -> float:
        mean = np.sum(shares * target)
        if loss.is_least_squares:
            return float(np.sum(shares * (target - mean) ** 2))
        if loss.name == "huber":
            loss = dataclasses.replace(loss, delta=self.huber_delta(loss))
        levels = (0.0, np.median(target), mean)
        return float(np.nanmin([np.sum(shares * loss.terms(at, target)[0]) for at in levels]))

    def huber_delta(self, loss: Loss) -> float:
        if loss.delta and not self.substitution:
            return loss.delta / abs(self.target.unit)
        return HUBER_DELTA

    def at(self, columns: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Other rows as it sees them, and the gain (0 if undefined) and bias that give y."""
        gain = np.ones(columns.shape[1])
        bias = 0 * gain if self.base is None else values(self.base, columns)
        if self.substitution:
            gain = values(self.substitution.prefactor.tree(), columns)
            columns = self.substitution.group_values(columns)
        is_defined = np.isfinite([*columns, gain, bias]).all(axis=0)
        gain, bias, columns = (np.where(is_defined, part, 0) for part in (gain, bias, columns))
        return self._scaled(columns), gain * self.target.unit, bias + gain * self.target.shift

    def from_user(self, tree: Node) -> Node:
        """A program for a formula of y, but for a scale and an offset."""

        def unscaled(column: int) -> Node:
            shift, unit = self.columns[column]
            return _affine(variable(column), unit, shift)

        tree = self.substitution.from_user(tree) if self.substitution else tree
        return tree.map_columns(unscaled)

    def to_user(self, program: Node, scale: float, offset: float) -> Node:
        """The formula for y that `scale * program + offset` stands for here."""
        tree = program.map_columns(self._column_to_user)
        shift, unit = self.target
        match self.target_transform:
            case TargetTransform.NONE:
                tree = _affine(tree, scale * unit, offset * unit + shift)
            case TargetTransform.INVERSE:
                tree = call(op.DIV, constant(unit), _affine(tree, scale, offset))
            case _:
                inner = Node(self.target_transform.value, (_affine(tree, scale, offset),))
                tree = _affine(inner, unit, shift)
        tree = self.substitution.to_user(tree) if self.substitution else tree
        return tree if self.base is None else call(op.ADD, self.base, tree)

    def _column_to_user(self, column: int) -> Node:
        leaf = variable(column)
        shift, unit = self.columns[column]
        return _affine(call(op.SUB, leaf, constant(shift)) if shift else leaf, 1 / unit, 0)


def make_transform(
    sample: Problem,
    decades: float = FAR_FROM_UNIT,
    target_transform: TargetTransform = TargetTransform.NONE,
    relative: bool = False,
    base: Node | None = None,
    substitution: ChangeOfVariables | None = None,
    linear_scaling: int = SCALE | OFFSET,
) -> DataTransform:
    """Scales only the columns more than `decades` from unit size, since scaling hides sin(x)."""
    seen, loss = _seen(sample, base, substitution), sample.knowledge.loss
    if not linear_scaling:
        unscaled = (Scaling(),) * len(seen.columns)
        return DataTransform(unscaled, Scaling(), substitution=substitution, linear_scaling=0)
    columns, y = _column_scalings(seen.columns, decades), seen.y
    is_plain = target_transform is TargetTransform.NONE
    shift = _shift(y) if is_plain and linear_scaling & OFFSET else 0.0
    sizes, sign = np.abs(y - shift), 1 if is_plain else np.sign(y[0])
    unit = _magnitude(sizes) if relative or not is_plain else sizes.max() or 1
    unit = _magnitude(y - np.median(y)) if loss.is_robust else unit
    target = Scaling() if loss.needs_raw_target else Scaling(shift, float(sign * unit))
    if target_transform is TargetTransform.EXP:  # any other unit would raise the law to a power
        target = Scaling(float(np.median(y)))
    return DataTransform(
        columns, target, target_transform, relative, base, substitution, linear_scaling
    )


def padded(tables: Sequence[Sequence[Any]], width: int, rows: int) -> Data:
    """Of tables that start like `Arrays`. Further rows have weight 0, and further columns are 1."""
    columns = np.ones((len(tables), width, rows), np.float32)
    target, weights = np.zeros((2, len(tables), rows), np.float32)
    for index, table in enumerate(tables):
        used, count = table[0].shape
        columns[index, :used, :count], target[index, :count], weights[index, :count] = table[:3]
    return Data._make((columns, target, weights))


def identity_transform(sample: Problem) -> DataTransform:
    """The table as it is."""
    return make_transform(sample, linear_scaling=0)


def _seen(sample: Problem, base: Node | None, substitution: ChangeOfVariables | None) -> Problem:
    sample = sample if base is None else sample.with_target(sample.y - values(base, sample.columns))
    return sample.substituted(substitution) if substitution else sample


def _winsorized(y: np.ndarray) -> np.ndarray:
    """How far out a row is changes no robust fit, but would drown the differences between fits."""
    low, high = np.quantile(y, [0.1, 0.9])
    reach = OUTLIER_SPREADS * (high - low) or math.inf
    return np.clip(y, low - reach, high + reach)


def usable_target_transforms(sample: Problem, operators: frozenset[int]) -> list[TargetTransform]:
    one_sign = (sample.y > 0).all() or (sample.y < 0).all()
    usable = []
    if one_sign and not _shift(sample.y):
        usable += [TargetTransform.LOG, TargetTransform.SQUARE, TargetTransform.INVERSE]
    if LOGARITHMIC[0] < np.ptp(sample.y) < LOGARITHMIC[1]:
        usable.append(TargetTransform.EXP)
    return [transform for transform in usable if transform.value in operators]


def transformed(y: np.ndarray, target_transform: TargetTransform) -> tuple[np.ndarray, np.ndarray]:
    """The new target, and its derivative in y."""
    match target_transform:
        case TargetTransform.LOG:
            return np.log(y), 1 / y
        case TargetTransform.SQUARE:
            return y * y, 2 * y
        case TargetTransform.INVERSE:
            return 1 / y, 1 / (y * y)
        case TargetTransform.EXP:
            return np.exp(y), np.exp(y)
    return y, np.ones_like(y)


def _affine(tree: Node, scale: float, offset: float) -> Node:
    tree = tree if scale == 1 else call(op.MUL, constant(scale), tree)
    return tree if offset == 0 else call(op.ADD, tree, constant(offset))


def _magnitude(column: np.ndarray) -> float:
    sizes = np.abs(column[column != 0])
    return float(np.quantile(sizes, 0.5, method="lower")) if sizes.size else 1.0


def _shift(column: np.ndarray) -> float:
    """A round number amid values whose differences float32 would lose; else 0."""
    low, high = float(column.min()), float(column.max())
    if not 0 < high - low < NARROW * abs(high):
        return 0.0
    return round(low / 2 + high / 2, -math.floor(math.log10(high - low)) - 1)


def _column_scalings(columns: np.ndarray, decades: float) -> tuple[Scaling, ...]:
    shifts = [_shift(column) for column in columns]
    sizes = [math.log10(_magnitude(c - shift)) for c, shift in zip(columns, shifts, strict=True)]
    # Columns of about one size share a unit, so that their sum or ratio needs no constant.
    units, exponent = {}, -math.inf
    for size in sorted(size for size in sizes if abs(size) > decades):
        exponent = exponent if size - exponent < 1 else min(max(round(size), -307), 308)
        units[size] = 10.0**exponent
    scalings = (Scaling(shift, units.get(s, 1.0)) for shift, s in zip(shifts, sizes, strict=True))
    return tuple(
        s if s.unit == 1 else in_radians(c) or s for c, s in zip(columns, scalings, strict=True)
    )


def in_radians(column: np.ndarray) -> Scaling | None:
    """If it may be an angle in degrees. That brings it as near to 1 as any other unit would."""
    return Scaling(0, 1 / DEGREE.value) if may_be_degrees(column) else None
