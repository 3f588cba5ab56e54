"""What each island sees and may build, on the host, and as the arrays that a generation takes."""

import dataclasses
import functools
from typing import Any

import numpy as np

from gesr_jax.evolution.constraint_check import ConstraintData
from gesr_jax.evolution.generation import Settings
from gesr_jax.evolution.grammar import Grammar, make_grammar
from gesr_jax.evolution.island_configs import NARROW_TABLE, IslandConfig
from gesr_jax.kernels.contract import LOSSES, SQUARED, Data
from gesr_jax.language.population import stacked
from gesr_jax.problem.knowledge.constraints import NO_LIMIT
from gesr_jax.problem.knowledge.shape import ON_DEVICE
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.transforms import Arrays, padded


@dataclasses.dataclass(frozen=True, eq=False)
class IslandData:
    arrays: Arrays
    width: int  # the columns, with their padding
    columns: list[int]  # those that vary
    operators: frozenset[int]
    max_size: int
    salt: int  # new with each transform
    transform: Any = None  # these three are only for `settings_for` and `padded_data`
    sample: Any = None
    node_price: float = 0.0

    @functools.cached_property
    def grammar(self) -> Grammar:
        return make_grammar(self.operators, self.columns, self.max_size)

    @functools.cached_property
    def tables(self) -> list[tuple[np.ndarray, ...]]:
        """The columns, target and weights of each group."""
        groups, whole = self.sample.groups, self.arrays[:3]
        if groups is None:
            return [whole]
        masks = (groups == group for group in range(groups.max() + 1))
        return [tuple(array[..., mask] for array in whole) for mask in masks]

    @functools.cached_property
    def checks(self) -> ConstraintData | None:
        knowledge, transform = self.sample.knowledge, self.transform
        if not (knowledge.limits or knowledge.shape or knowledge.template):
            return None
        depth = knowledge.limits.max_depth if knowledge.limits else NO_LIMIT
        depth -= transform.linear_scaling.bit_count()
        form = (np.bool_(transform.relaxed), np.int32(depth), np.bool_(not transform.substitution))
        if not (shape := knowledge.shape):
            return ConstraintData(*form)
        probes, unit = shape.probes(ON_DEVICE), float(np.std(self.sample.y)) or 1.0
        columns, gain, bias = transform.at(probes.columns)
        wide = np.ones((self.width, len(gain)))
        wide[: len(columns)] = columns
        bounds = np.array([shape.lower, shape.upper])
        parts = (wide, gain / unit, bias / unit, bounds / unit, probes.directions)
        with np.errstate(over="ignore"):
            return ConstraintData(*form, *(array.astype(np.float32) for array in parts))


def make_island_data(config: IslandConfig, sample: Problem, rng: np.random.Generator) -> IslandData:
    arrays, transform = config.transform.arrays(sample), config.transform
    columns = arrays.columns if transform.substitution else sample.columns
    copies = {} if transform.substitution else sample.copies
    varying = np.flatnonzero((columns != columns[:, :1]).any(axis=1)).tolist()
    limits = None if transform.substitution else sample.knowledge.limits
    varying = sorted({*varying} - {*copies} | {*(limits.required if limits else ())}) or [0]
    width = NARROW_TABLE if len(sample.columns) <= NARROW_TABLE else 256
    salt = int(rng.integers(2**32))
    operators, max_size, price = config.operators, config.max_size, config.node_price
    return IslandData(arrays, width, varying, operators, max_size, salt, transform, sample, price)


def settings_for(islands: list[IslandData], seed: np.ndarray) -> Settings:
    sample, shares = islands[0].sample, None
    loss, transforms = sample.knowledge.loss, [island.transform for island in islands]
    if sample.groups is not None:
        sums = np.array([[t[2].sum(dtype=float) for t in island.tables] for island in islands])
        shares = (sums / sums.sum(axis=1, keepdims=True)).astype(np.float32)
    # The kernels take one delta, and islands that use it share the unit of their target.
    typical = min(transforms, key=lambda seen: (seen.relaxed, bool(seen.substitution)))
    kind = SQUARED if loss.is_least_squares or loss.function else LOSSES.index(loss.name)
    return Settings(
        grammar=stacked([island.grammar for island in islands]),
        salt=np.array([island.salt for island in islands], np.uint32),
        variance=np.array([island.arrays.variance for island in islands], np.float32),
        linear_scaling=np.array([seen.linear_scaling for seen in transforms], np.int32),
        seed=seed,
        loss=np.int32(kind),
        huber_delta=np.float32(typical.huber_delta(loss)),
        shares=shares,
        checks=islands[0].checks and stacked([island.checks for island in islands]),
        node_price=np.array([island.node_price for island in islands], np.float32),
        relaxed=np.array([seen.relaxed for seen in transforms]) if loss.is_robust else None,
    )


def padded_data(islands: list[IslandData]) -> Data:
    """Shapes are rounded up to a few sizes, so that most tables share their compiled code."""
    tables = [table for island in islands for table in island.tables]
    rows = max(32, 1 << (max(len(table[1]) for table in tables) - 1).bit_length())
    return padded(tables, islands[0].width, rows)
