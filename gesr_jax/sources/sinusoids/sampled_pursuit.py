"""Sparse sums on a table, whose terms are chosen on some of its rows."""

import numpy as np

from gesr_jax.language.tree import Node
from gesr_jax.problem.problem import Problem
from gesr_jax.sources.pursuit.dictionaries import Dictionaries
from gesr_jax.sources.pursuit.greedy import Response, Tuning, sparse_sum
from gesr_jax.sources.sums import linear_combination

ROWS = 200


class SampledPursuit:
    def __init__(self, table: Problem, operators: frozenset[int], terms: int) -> None:
        self.table, self._rows = table, np.random.default_rng(0).permutation(table.rows)[:ROWS]
        columns = table.columns[:, self._rows]
        self._dictionaries = Dictionaries(columns, table.searched_columns, operators, terms)
        self._summands = self._dictionaries.plain_first

    def simplest_terms(self, count: int) -> list[Node]:
        return list(map(self._dictionaries.tree, self._dictionaries.summands.labels[:count]))

    def sum(self, target: np.ndarray, deviations: np.ndarray, tuning: Tuning) -> Node:
        """Of a `target` [N] whose errors are proportional to `deviations` [N]."""
        response = Response(target[self._rows], deviations=deviations[self._rows])
        found = sparse_sum(response, self._summands, tuning)
        terms = (self._dictionaries.product(term, self._summands) for term in found.terms)
        return linear_combination(found.coefficients, terms)
