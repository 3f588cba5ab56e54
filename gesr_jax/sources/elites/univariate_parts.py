"""Finds the part of an elite that only imitates a function of one variable.

On noisy rows, evolution soon has `n*exp(-c*t - a*t/(1 - tanh(0.17*b*t))**3)`. It fits as well as
the law, so nothing leads on from it. But all of its fitted constants are in one function of `b*t`,
and a function of one variable can be searched exhaustively.
"""

import dataclasses
import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from gesr_jax.algebra.limits import with_round_numbers
from gesr_jax.algebra.normal_form import Base, Product, Sum, add, single
from gesr_jax.algebra.simplification import normal_forms, to_tree, where_defined
from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, frozen, values, variable
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables, Context, Expression
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.polish import Polisher
from gesr_jax.selection.prior import hypothesis_of
from gesr_jax.sources.base import (
    IDLE,
    Proposal,
    SearchState,
    Source,
    Steps,
    at_doublings,
    why_no_least_squares,
)
from gesr_jax.sources.elites.reading import factors_in, is_fitted

TESTED_ROWS, STEP, PARALLEL = 8, 1e-5, 1e-4  # of two gradients, in the logarithms of the columns
MOST_CONTEXT_CONSTANTS = 3
CONSTANT_NODES = 4  # that a fitted constant counts for, in a context


@dataclasses.dataclass(frozen=True, kw_only=True)
class UnivariateParts(Source):
    """Looks at evolution's elites whenever the evaluations have doubled."""

    name, waits_for = "univariate parts", ("symmetry detection",)
    after: int = 400_000
    least_rows: int = 30
    rows: int = 128
    screened: int = 30  # of the elites
    read: int = 4  # of those, the likeliest
    most_loss: float = 0.01  # in a rougher fit, the rest is unlikely to be right

    def why_skipped(self, problem: Problem, options: Options) -> str | None:
        return why_no_least_squares(problem, options)

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        table = search.sample(self.rows, np.random.default_rng(search.options.seed))
        while len(table.searched_columns) > 1 and table.rows >= self.least_rows:
            # A new change of variables would cut short the work in the last.
            is_free = not (search.is_reducing or search.single_variables())
            is_due = is_free and at_doublings(search, memory)
            changes = self._changes(search, table) if is_due else []
            tried = memory.setdefault("tried", [])
            fresh = (change for change in changes if _form_of(change) not in tried)
            if change := min(fresh, key=_complexity, default=None):
                tried.append(_form_of(change))
                yield Proposal(reformulation=change)
            else:
                yield IDLE
        return None

    @np.errstate(all="ignore")
    def _changes(self, search: SearchState, table: Problem) -> list[ChangeOfVariables]:
        evidence = Evidence(table, table.rounding_floor if table.spans_decades else None)
        polisher = Polisher(evidence, search.options, lambda: False)
        fitted = (evidence.fit(tree, steps=2).tree for tree in search.elites()[: self.screened])
        close = (tree for tree in fitted if evidence.loss(tree) < self.most_loss)
        changes: list[ChangeOfVariables] = []
        for elite in sorted(close, key=evidence.rough)[: self.read]:
            settled = polisher.settle(polisher.smallest_form(elite)).tree
            for form in normal_forms(settled, table.columns)[:1]:
                with where_defined():
                    changes += changes_for(form, table.columns)
        allowed = (c for c in changes if polisher.uses_allowed_operators(c.to_user(variable(0))))
        # A part that is saturated, or lost beside the rest, has no weight.
        return [c for c in allowed if (table.substituted(c).weights > 0).sum() >= self.least_rows]


def changes_for(form: Sum, columns: np.ndarray) -> Iterator[ChangeOfVariables]:
    """One for each variable whose fitted functions stand together in the form."""
    hole = variable(len(columns))
    inner = (argument for base, _ in factors_in(form) for argument in base.arguments)
    indices = dict.fromkeys(index for argument in inner for index in _indices(argument))
    for index in (index for index in indices if index.columns() and not index.free_values()):
        is_pure = functools.cache(functools.partial(_is_function_of, index, columns))
        if cut := _cut(form, is_pure, Base(hole.token)):
            context = Context(to_tree(cut[0]), hole.column, to_tree(cut[1]))
            # With more constants than the part, the context is likely to be an imitation too.
            most = min(len(context.estimate.free_values()), MOST_CONTEXT_CONSTANTS)
            if len(context.formula.free_values()) <= most:
                yield ChangeOfVariables((Expression(index),), Expression(frozen(1)), context)


def _form_of(change: ChangeOfVariables) -> str:
    """As a checkpoint can hold it."""
    return repr(hypothesis_of(change.to_user(call(op.EXP, variable(0)))))


def _complexity(change: ChangeOfVariables) -> int:
    rest = change.to_user(variable(0))
    return rest.size + CONSTANT_NODES * len(rest.free_values())


def _indices(total: Sum) -> Iterator[Node]:
    """The sum without its constant and its scale, and each term at its lowest power."""
    terms = tuple(term for term in total if term[0])
    if len(terms) > 1:
        unit = abs(terms[0][1])
        yield to_tree(with_round_numbers(tuple((product, c / unit) for product, c in terms)))
    for product, _ in terms:
        least = min(abs(exponent) for _, exponent in product)
        lowest = tuple((base, exponent / least) for base, exponent in product)
        yield to_tree(with_round_numbers(((lowest, 1.0),)))


def _cut(total: Sum, is_pure: Callable[[Base], bool], hole: Base) -> tuple[Sum, Sum] | None:
    """The sum with a hole in place of its fitted functions of the variable, and what it held."""

    def holds_one(product: Product) -> bool:
        factors = factors_in(((product, 1.0),))
        return any(is_pure(factor[0]) and is_fitted((factor,)) for factor in factors)

    def cofactor(product: Product) -> Product:
        return tuple(factor for factor in product if not is_pure(factor[0]))

    holders = [term for term in total if holds_one(term[0])]
    if len(cofactors := {cofactor(product) for product, _ in holders}) != 1:
        return None
    (shared,) = cofactors
    if not holds_one(shared):
        rest = tuple(term for term in total if cofactor(term[0]) != shared)
        alike = (term for term in total if term not in rest)
        part = add(tuple((tuple(f for f in p if f not in shared), c) for p, c in alike))
        return add(rest, (((*shared, (hole, 1.0)), 1.0),)), part
    (product, coefficient), *others = holders
    (base, exponent), *more = (factor for factor in product if holds_one((factor,)))
    if others or more or len(base.arguments) > 1:
        return None
    if not (cut := _cut(base.arguments[0], is_pure, hole)):
        return None
    opened = (Base(base.token, cut[:1]), exponent)
    term = (tuple(opened if factor[0] == base else factor for factor in product), coefficient)
    return tuple(term if other[0] == product else other for other in total), cut[1]


def _is_function_of(index: Node, columns: np.ndarray, base: Base) -> bool:
    """Whether their gradients are parallel, on some rows from all over the table."""
    tree, used = to_tree(single(base)), index.columns()
    if tree.columns() != used:
        return False
    rows = columns[:, :: max(columns.shape[1] // TESTED_ROWS, 1)]
    cosines = np.sum(_directions(index, rows, used) * _directions(tree, rows, used), axis=0)
    defined = cosines[np.isfinite(cosines)]
    return bool(defined.size and np.median(1 - np.abs(defined)) < PARALLEL)


def _directions(tree: Node, columns: np.ndarray, used: list[int]) -> np.ndarray:
    """[U, N]: those of its gradients in the `used` columns."""
    shifts = STEP * np.eye(len(columns))[used, :, None] * columns
    changes = np.array([values(tree, columns + s) - values(tree, columns - s) for s in shifts])
    return np.asarray(changes / np.linalg.norm(changes, axis=0))
