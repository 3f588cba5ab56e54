"""What each island sees and may build, on the host, and as the arrays that a generation takes."""

import dataclasses
import functools
from typing import Any

import numpy as np

from gesr_jax.evolution.generation import Settings
from gesr_jax.evolution.grammar import Grammar, make_grammar
from gesr_jax.evolution.plans import Plan
from gesr_jax.kernels.contract import OFFSET, SCALE, Data
from gesr_jax.language.population import stacked
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.views import Arrays


@dataclasses.dataclass(frozen=True, eq=False)
class Sight:
    arrays: Arrays
    width: int  # the columns, with their padding
    columns: list[int]  # those that vary
    operators: frozenset[int]
    max_size: int
    salt: int  # new at each restart

    @functools.cached_property
    def grammar(self) -> Grammar:
        return make_grammar(self.operators, self.columns, self.max_size)


def make_sight(plan: Plan, sample: Problem, rng: np.random.Generator) -> Sight:
    columns = sample.columns
    varying = np.flatnonzero((columns != columns[:, :1]).any(axis=1)).tolist()
    varying = [own for own in varying if own not in sample.copies] or [0]
    width, salt = 16 if len(columns) <= 16 else 256, int(rng.integers(2**32))
    return Sight(plan.view.arrays(sample), width, varying, plan.operators, plan.max_size, salt)


def settings_for(sights: list[Sight], scaling: bool, seed: np.ndarray) -> Settings:
    return Settings(
        stacked([sight.grammar for sight in sights]),
        np.array([sight.salt for sight in sights], np.uint32),
        np.array([sight.arrays.variance for sight in sights], np.float32),
        np.int32(SCALE | OFFSET if scaling else 0),
        seed,
    )


def padded_data(sights: list[Sight]) -> Data:
    """Shapes are rounded up to a few sizes, so that most tables share their compiled code."""
    tables = [sight.arrays for sight in sights]
    width, rows = tables[0].columns.shape
    padded_rows = max(32, 1 << (rows - 1).bit_length())
    columns: Any = np.ones((len(tables), sights[0].width, padded_rows), np.float32)
    target, weights = np.zeros((2, len(tables), padded_rows), np.float32)
    for index, table in enumerate(tables):
        columns[index, :width, :rows], target[index, :rows], weights[index, :rows] = table[:3]
    return Data(columns, target, weights)
