"""Chooses the elites that are closest to an exact law, and lists the parts that they agree on."""

from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np

from gesr_jax.algebra.limits import with_round_numbers
from gesr_jax.algebra.normal_form import Base, Product, Sum
from gesr_jax.algebra.simplification import normal_forms, to_tree, where_defined
from gesr_jax.language.tree import Node, skeleton, values
from gesr_jax.problem.problem import Problem
from gesr_jax.sources.enumeration.small_formulas import distinct_directions
from gesr_jax.sources.sinusoids.envelopes import robustly_fitted

SCREENED, REFITTED, READ = 200, 12, 8  # of the elites
SIZE_PRICE = 0.05  # of a node, in the mean logarithm of the squared errors
LEAST_HOLDERS, LEAST_SIZE, MOST_SUBEXPRESSIONS = 3, 3, 3


@np.errstate(all="ignore")
def closest_forms(elites: Sequence[Node], table: Problem) -> list[Sum]:
    """Of those that are closest on a typical row, with their nearly round numbers rounded."""

    def score(tree: Node) -> float:
        errors = np.abs(values(tree, table.columns) - table.y) + 1e-15 * np.abs(table.y) + 1e-300
        return float(np.fmin(2 * np.log(errors).mean() + SIZE_PRICE * tree.size, np.inf))

    distinct = {skeleton(tree): tree for tree in reversed(elites[:SCREENED])}.values()
    likely = (tree for tree in sorted(distinct, key=score)[:REFITTED] if score(tree) < np.inf)
    refitted = (robustly_fitted(tree, table, np.ones(table.rows), steps=4) for tree in likely)
    forms: list[Sum] = []
    for tree in sorted(refitted, key=score)[:READ]:
        with where_defined():
            forms += map(with_round_numbers, normal_forms(tree, table.columns)[:1])
    return forms


@np.errstate(all="ignore")
def shared_subexpressions(forms: Sequence[Sum], table: Problem) -> list[Node]:
    """Functions, roots and brackets that several of them hold, and that have no fitted constant."""
    holders = Counter[Node]()
    for form in forms:
        with where_defined():
            factors = ((base, 0.5 if e % 1 == 0.5 else 1.0) for base, e in factors_in(form))
            holders.update(dict.fromkeys((to_tree((((f,), 1.0),)) for f in factors), 1))
    shared = [tree for tree, count in holders.items() if count >= LEAST_HOLDERS]
    shared = [tree for tree in shared if tree.size >= LEAST_SIZE and not tree.free_values()]
    shared.sort(key=lambda tree: -holders[tree] * tree.size**0.5)
    outputs = np.array([*table.columns, *(values(tree, table.columns) for tree in shared)])
    places = distinct_directions(outputs)[0] - len(table.columns)
    return [shared[place] for place in places[places >= 0][:MOST_SUBEXPRESSIONS]]


def is_fitted(product: Product) -> bool:
    """Whether it holds a fitted constant."""
    return bool(to_tree(((product, 1.0),)).free_values())


def factors_in(total: Sum) -> Iterator[tuple[Base, float]]:
    """At any depth, each with its exponent."""
    for base, exponent in (factor for product, _ in total for factor in product):
        yield base, exponent
        for argument in base.arguments:
            yield from factors_in(argument)
