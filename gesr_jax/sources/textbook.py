"""Fits every form of the corpus from many starts, in the C++ kernel."""

import dataclasses
import functools
import itertools
import math
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from gesr_jax.kernels import backends, cpu
from gesr_jax.kernels.contract import SCALE, Data, Effort, Fit, Objective
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population, host_arrays
from gesr_jax.language.tree import Node, from_preorder, skeleton, variable
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.transforms import DataTransform, Scaling
from gesr_jax.selection.corpus import textbook_formulas
from gesr_jax.selection.polish import Polisher
from gesr_jax.selection.prior import prior_cost, science_grammar
from gesr_jax.sources.base import Proposal, SearchState, Source, Steps, resumed, why_not_rescaled

BATCH, SLOTS, ROWS, COLUMNS = 8192, 48, 128, 16  # fixed, so that one compilation serves all tables


@dataclasses.dataclass(frozen=True, kw_only=True)
class TextbookForms(Source):
    name, waits_for = "textbook forms", ("enumeration",)
    after: int = 100_000
    batches: int = 3  # of fits, for a table of one column; twice as many for a wider one
    placements: int = 12  # the most ways in which one form is laid on the columns
    fitting_steps: int = 30
    proposed: int = 24

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        if options.prior == "uniform":
            return "prior='uniform' leaves the corpus out."
        if problem.knowledge.loss.needs_raw_target:
            return "It solves least-squares problems, which this loss is not."
        if not problem.searched_columns or len(problem.names) > COLUMNS:
            return f"It needs a column that varies, and at most {COLUMNS} in all."
        if cpu.why_missing() or "cpu" not in (jax.config.values["jax_platforms"] or "cpu"):
            return "It needs the C++ kernel, and JAX's CPU platform."
        return why_not_rescaled(problem, options)

    def load(self) -> None:
        science_grammar()
        _fit_batch()

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        yield from resumed(self._proposals(search), memory)
        return None

    def _proposals(self, search: SearchState) -> Iterator[Proposal]:
        rng, polisher = np.random.default_rng(search.options.seed), search.polisher()
        table = search.problem.of_largest_group().relaxed().sample(ROWS, rng)
        if not (forms := list(self._placed(table, polisher, rng))):
            return
        transforms = _transforms(table)
        data, variances = _padded(table, transforms)
        tokens, values = host_arrays(forms, SLOTS)
        best: dict[tuple[int, bool], tuple[float, DataTransform, np.ndarray, float]] = {}
        for _ in range(self.batches * min(len(table.searched_columns), 2)):
            form = rng.integers(len(forms), size=BATCH)
            seen = rng.integers(len(transforms), size=BATCH).astype(np.int32)
            starts = _starts(tokens[form], values[form], data.columns, seen, table.rows, rng)
            programs, steps = Population._make((tokens[form], starts)), np.int32(self.fitting_steps)
            fit = jax.device_get(_fit_batch()(programs, data, seen, steps))
            for index, loss in enumerate((fit.loss / variances[seen]).tolist()):
                transform = transforms[seen[index]]
                if loss < best.get(key := (form[index], transform.relative), (math.inf,))[0]:
                    best[key] = (loss, transform, fit.constants[index], float(fit.scale[index]))
            yield Proposal()

        def cost(key: tuple[int, bool]) -> float:
            form, errors = forms[key[0]], table.rows / 2 * math.log(max(best[key][0], 1e-12))
            return errors + prior_cost(form, len(table.names)) + 2 * len(form.free_values())

        trees = []
        for relative in {transform.relative for transform in transforms}:
            ranked = sorted((key for key in best if key[1] == relative), key=cost)
            for key in ranked[: self.proposed // (1 + 2 * bool(table.group_labels))]:
                _, transform, constants, scale = best[key]
                trees.append(transform.to_user(from_preorder(tokens[key[0]], constants), scale, 0))
        yield Proposal(list(map(polisher.smallest_form, trees)))

    def _placed(
        self, table: Problem, polisher: Polisher, rng: np.random.Generator
    ) -> Iterator[Node]:
        columns, longest = table.searched_columns, min(polisher.options.max_size, SLOTS)
        for form in {skeleton(tree): tree for tree in textbook_formulas()}.values():
            count = len(form.columns())
            if (
                count > len(columns)
                or form.size > longest
                or not polisher.uses_allowed_operators(form)
            ):
                continue
            if math.perm(len(columns), count) <= self.placements:
                placements = list(itertools.permutations(columns, count))
            else:
                placements = [
                    tuple(rng.permutation(columns)[:count].tolist()) for _ in range(self.placements)
                ]
            for placement in dict.fromkeys(placements):
                yield form.map_columns(list(map(variable, placement)).__getitem__)


def _transforms(table: Problem) -> list[DataTransform]:
    """Columns near unit size, which suits the starts; shifted to begin at 0; and as they are."""
    sizes, spans = np.abs(table.columns).max(axis=1), np.ptp(table.columns, axis=1)
    scaled = tuple(Scaling(0, size / 2 or 1) for size in sizes.tolist())
    shifted = tuple(
        Scaling(float(column.min()), float(span) / 2) if 0 < span < size / 2 else plain
        for column, span, size, plain in zip(table.columns, spans, sizes, scaled, strict=True)
    )
    third = (Scaling(),) * len(sizes) if len(sizes) > 1 else scaled
    target = Scaling(0, float(np.abs(table.y).max()) or 1)
    return [
        DataTransform(columns, target, relative=relative, linear_scaling=SCALE)
        for relative in (False, table.spans_decades)
        for columns in (scaled, shifted, third)
    ]


def _padded(table: Problem, transforms: list[DataTransform]) -> tuple[Any, np.ndarray]:
    columns = np.ones((len(transforms), COLUMNS, ROWS), np.float32)
    target, weights = np.zeros((2, len(transforms), ROWS), np.float32)
    seen, rows = [transform.arrays(table) for transform in transforms], slice(table.rows)
    for index, arrays in enumerate(seen):
        columns[index, : len(table.columns), rows] = arrays.columns
        target[index, rows], weights[index, rows] = arrays.target, arrays.weights
    return Data._make((columns, target, weights)), np.array([arrays.variance for arrays in seen])


def _starts(
    tokens: np.ndarray,
    values: np.ndarray,
    columns: Any,
    seen: np.ndarray,
    rows: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Mostly positive, over a few decades. The c of x - c starts at one of the values of x."""
    starts = rng.lognormal(0, 1.2, tokens.shape) * rng.choice([1, -1], tokens.shape, p=[0.85, 0.15])
    before = np.roll(tokens, 1, axis=1)
    is_centre = (np.roll(tokens, 2, axis=1) == op.SUB.token) & (before >= op.FIRST_VARIABLE)
    column = np.maximum(before - op.FIRST_VARIABLE, 0)
    centres = columns[seen[:, None], column, rng.integers(rows, size=tokens.shape)]
    starts = np.where(is_centre, centres, starts)
    return np.where(tokens == op.CONSTANT, starts, values).astype(np.float32)


@functools.cache
def _fit_batch() -> Any:
    def fit(programs: Population, data: Data, seen: jax.Array, steps: jax.Array) -> Fit:
        objective = Objective(linear_scaling=SCALE, dataset=seen)
        return backends.choose(cpu.NAME).fit(programs, data, objective, Effort(steps), max_free=10)

    def shape(*sizes: int, dtype: Any = np.float32) -> Any:
        on_host = jax.sharding.SingleDeviceSharding(jax.local_devices(backend="cpu")[0])
        return jax.ShapeDtypeStruct(sizes, dtype, sharding=on_host)

    programs = Population(shape(BATCH, SLOTS, dtype=np.int32), shape(BATCH, SLOTS))
    data = Data(shape(6, COLUMNS, ROWS), shape(6, ROWS), shape(6, ROWS))
    with jax.enable_x64(False):
        return (
            jax.jit(fit)
            .lower(programs, data, shape(BATCH, dtype=np.int32), shape(dtype=np.int32))
            .compile()
        )
