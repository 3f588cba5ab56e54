"""Fits thousands of given programs from random starts, in the C++ kernel."""

import dataclasses
import functools
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from gesr_jax.kernels import backends, cache, cpu
from gesr_jax.kernels.contract import Backend, Data, Effort, Fit, Objective
from gesr_jax.language import operators as op
from gesr_jax.language.degrees import with_degrees
from gesr_jax.language.population import Population
from gesr_jax.language.tree import Node, from_preorder
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.transforms import DataTransform, Scaling, in_radians, padded
from gesr_jax.selection.frequencies import price_of_frequencies
from gesr_jax.selection.polish import Polisher
from gesr_jax.selection.prior import hypothesis_of
from gesr_jax.sources.base import why_no_least_squares

BATCH, SLOTS, COLUMNS = 8192, 48, 16  # fixed, so that few compilations serve all tables
FEW_ROWS, ROWS = 32, 128
MOST_FREE = 16
# On the loss, for each negative constant. Two fits can be one curve, and (b - x**2)**2 + c*x**2
# shows a resonance only with the signs that it is written with.
SIGN_PENALTY = 1.005
# A quick fit costs half as much, and nearly always tells whether a form deserves a thorough one.
QUICK, THOROUGH = Effort(np.int32(20), np.float32(1e-2)), Effort(np.int32(30), np.float32(1e-3))


def why_no_multistart(problem: Problem, options: Options) -> str | None:
    """For a source that uses `Multistart`."""
    if not problem.searched_columns or len(problem.names) > COLUMNS:
        return f"It needs a column that varies, and at most {COLUMNS} in all."
    if cpu.why_missing():
        return "It needs the C++ kernel, and JAX's CPU platform."
    return why_no_least_squares(problem, options)


class Multistart:
    """Keeps each program's best fit. Axes: P programs, E kinds of error, L slots.

    A constant starts at its place in `values`, or at random where that is NaN. With a
    `substitution`, the programs are of its groups.
    """

    def __init__(
        self,
        table: Problem,
        tokens: np.ndarray,
        values: np.ndarray,
        linear_scaling: int,
        substitution: ChangeOfVariables | None = None,
    ) -> None:
        self._table, self._tokens, self._values = table, tokens, values
        self._transforms = _transforms(table, linear_scaling, substitution)
        datasets = [transform.arrays(table) for transform in self._transforms]
        self._data = padded(datasets, COLUMNS, FEW_ROWS if table.rows <= FEW_ROWS else ROWS)
        self._variances = np.array([arrays.variance for arrays in datasets])
        self._fit_batch = _compiled(self._data.target.shape[1], linear_scaling)
        shape = (len(tokens), 1 + table.spans_decades)  # absolute errors, then relative ones
        self._losses = np.full(shape, np.inf)
        self._transform_ids = np.zeros(shape, int)  # which of the transforms gave that loss
        self._constants = np.zeros((*shape, SLOTS + 2), np.float32)  # then the scale and offset

    @property
    def batches_a_step(self) -> int:
        return 6 if self._table.rows <= FEW_ROWS else 3

    @property
    def costs(self) -> np.ndarray:
        """[P, E]: minus the log likelihood, beside that of the closest fit."""
        logarithms = np.log(self._losses.clip(1e-12, 1e12))
        return self._table.rows / 2 * (logarithms - logarithms.min(axis=0))

    def fit(self, chosen: np.ndarray, rng: np.random.Generator, effort: Effort = QUICK) -> None:
        """One more start for each of `BATCH` programs, which may repeat."""
        transform_ids = rng.integers(len(self._transforms), size=BATCH).astype(np.int32)
        starts = self._starts(chosen, transform_ids, rng)
        programs = Population._make((self._tokens[chosen], starts))
        fit = jax.device_get(self._fit_batch(programs, self._data, transform_ids, effort))
        negatives = np.sum((programs.tokens == op.CONSTANT) & (fit.constants < 0), axis=1)
        losses = fit.loss * SIGN_PENALTY**negatives / self._variances[transform_ids]
        losses = np.nan_to_num(losses, nan=np.inf)
        kinds = np.array([transform.relative for transform in self._transforms], int)[transform_ids]
        np.minimum.at(self._losses, (chosen, kinds), losses)
        is_best = losses == self._losses[chosen, kinds]
        places = (chosen[is_best], kinds[is_best])
        self._transform_ids[places] = transform_ids[is_best]
        self._constants[places] = np.column_stack([fit.constants, fit.scale, fit.offset])[is_best]

    def refine(self, priors: np.ndarray, count: int, rng: np.random.Generator) -> None:
        """Gives the `count` likeliest programs a batch of thorough fits to themselves."""
        leading = np.argsort(self.costs.min(axis=1) + priors, kind="stable")[:count]
        self.fit(rng.choice(leading, BATCH), rng, THOROUGH)

    def likeliest(self, priors: np.ndarray, count: int, polisher: Polisher) -> Iterator[Node]:
        """So many of each kind of error, as judged on the host among thrice as many."""
        costs = self.costs
        for kind, order in enumerate(np.argsort(costs + priors[:, None], 0, "stable").T):
            scores = {}
            for place in (p for p in order[: 3 * count] if self._losses[p, kind] < np.inf):
                *constants, scale, offset = self._constants[place, kind].tolist()
                program = from_preorder(self._tokens[place], constants)
                transform = self._transforms[self._transform_ids[place, kind]]
                tree = polisher.smallest_form(transform.to_user(program, scale, offset))
                tree = with_degrees(tree, self._table.columns)
                scores[tree] = costs[place, kind] + polisher.evidence.cost_of_form(tree)
                scores[tree] += price_of_frequencies(tree, self._table.columns)
            distinct = {hypothesis_of(t): t for t in sorted(scores, key=scores.__getitem__)[::-1]}
            yield from sorted(distinct.values(), key=scores.__getitem__)[:count]

    def _starts(
        self, chosen: np.ndarray, transform_ids: np.ndarray, rng: np.random.Generator
    ) -> np.ndarray:
        """Mostly positive, over a few decades.

        The c of x - c often starts at a value of x, for a peak, or below them all, for a pole.
        """
        starts = self._values[chosen].astype(np.float32)
        places = np.flatnonzero(np.isnan(starts))
        count, program, tokens = len(places), places // SLOTS, self._tokens[chosen].ravel()
        drawn = rng.lognormal(0, 1.2, count) * np.where(rng.random(count) < 0.8, 1, -1)
        is_centre = (tokens[places - 2] == op.SUB.token) & (rng.random(count) < 0.7)
        is_centre &= (column := tokens[places - 1] - op.FIRST_VARIABLE) >= 0
        row = rng.integers(self._table.rows, size=count)[is_centre]
        transform, column = transform_ids[program[is_centre]], column[is_centre]
        columns = np.asarray(self._data.columns)[..., : self._table.rows]
        centres = columns[transform, column, row]
        mirrored = 2 * columns.min(axis=-1)[transform, column] - centres
        drawn[is_centre] = np.where(rng.random(count)[is_centre] < 1 / 3, mirrored, centres)
        starts.put(places, drawn)
        return starts


def _transforms(
    table: Problem, linear_scaling: int, substitution: ChangeOfVariables | None
) -> list[DataTransform]:
    """Columns near unit size, which suits the starts; shifted to begin at 0, or else read as
    degrees; and as they are.
    """
    substituted = table.substituted(substitution) if substitution else table
    sizes, spans = np.abs(substituted.columns).max(axis=1), np.ptp(substituted.columns, axis=1)
    scaled = tuple(Scaling(0, size / 2 or 1) for size in sizes.tolist())
    shifted = tuple(
        Scaling(float(column.min()), float(span) / 2)
        if 0 < span < size / 2
        else in_radians(column) or plain
        for column, span, size, plain in zip(substituted.columns, spans, sizes, scaled, strict=True)
    )
    unscaled = (Scaling(),) * len(sizes) if len(sizes) > 1 else scaled
    target = Scaling(0, float(np.abs(substituted.y).max()) or 1)
    first = DataTransform(scaled, target, substitution=substitution, linear_scaling=linear_scaling)
    return [
        dataclasses.replace(first, columns=columns, relative=relative)
        for relative in (False, table.spans_decades)
        for columns in (scaled, shifted, unscaled)
    ]


def _fit(
    backend: Backend, scaling: int, programs: Any, data: Data, transform_ids: Any, effort: Any
) -> Fit:
    objective = Objective(linear_scaling=scaling, dataset=transform_ids)
    return backend.fit(programs, data, objective, effort, max_free=MOST_FREE)


def compile_fits(linear_scaling: int) -> None:
    for rows in (FEW_ROWS, ROWS):
        _compiled(rows, linear_scaling)


@functools.cache
def _compiled(rows: int, linear_scaling: int) -> Any:
    def shape(*sizes: int, dtype: Any = np.float32) -> Any:
        return jax.ShapeDtypeStruct(sizes, dtype)

    programs = Population(shape(BATCH, SLOTS, dtype=np.int32), shape(BATCH, SLOTS))
    data = Data(shape(6, COLUMNS, rows), shape(6, rows), shape(6, rows))
    transform_ids = shape(BATCH, dtype=np.int32)
    effort = Effort(shape(dtype=np.int32), shape())
    static = (backends.choose(cpu.NAME), linear_scaling)
    with jax.enable_x64(False):
        return cache.compiled_for_host(_fit, static, programs, data, transform_ids, effort)
