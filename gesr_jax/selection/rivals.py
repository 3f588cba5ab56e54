"""Tells distinct hypotheses from equivalent forms, and finds rivals in other columns."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from gesr_jax.language.tree import Node, skeleton, values, variable
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.prior import hypothesis_of

RIVAL_MARGIN = 5.0  # nats
MOST_RIVALS, PROBES = 3, 256
LEAST_CORRELATION = 0.9  # at which one column is tried for another


def twins(trees: Sequence[Node], problem: Problem) -> Iterator[int]:
    """For each tree, the place of the first that is the same hypothesis; perhaps its own."""
    probes, firsts = _probes(problem), list[tuple[int, set[Any], np.ndarray]]()
    for place, tree in enumerate(trees):
        form, new = {skeleton(tree), hypothesis_of(tree)}, values(tree, probes)
        error = float(np.median(np.abs(values(tree, problem.columns) - problem.y)))
        alike = (at for at, other, old in firsts if form & other or _are_alike(new, old, error))
        if (twin := next(alike, place)) == place:
            firsts.append((place, form, new))
        yield twin


@np.errstate(all="ignore")
def parts_from(best: Node, other: Node, problem: Problem) -> bool:
    """Whether it matters which is right. The best with a faint extra term is no rival to it."""
    if other.size <= best.size:
        return True
    probes, error = _probes(problem), np.median(np.abs(values(best, problem.columns) - problem.y))
    return not np.all(np.abs(values(other, probes) - values(best, probes)) <= error)


def with_correlated_columns(tree: Node, sample: Problem) -> Iterator[Node]:
    """The formula with one of its columns replaced by another that follows it closely."""
    with np.errstate(all="ignore"):
        named = sample.columns[: len(sample.names)]  # the groups' indicators follow them
        scaled = named / np.abs(named).max(axis=1, keepdims=True)
        centred = scaled - scaled.mean(axis=1, keepdims=True)
        units = np.nan_to_num(centred / np.linalg.norm(centred, axis=1, keepdims=True))
    for column in (column for column in tree.columns() if column < len(named)):
        correlation = np.abs(units @ units[column])
        for other in np.argsort(-correlation, kind="stable")[: 1 + MOST_RIVALS].tolist():
            if other != column and correlation[other] > LEAST_CORRELATION:
                yield _renamed(tree, column, other)


def _renamed(tree: Node, old: int, new: int) -> Node:
    return tree.map_columns(lambda column: variable(new if column == old else column))


def _probes(problem: Problem) -> np.ndarray:
    """Points between and just beyond the rows, where formulas that agree on them may part."""
    rng = np.random.default_rng(0)
    drawn = np.array([rng.choice(column, PROBES) for column in problem.columns])
    spread = np.minimum(np.abs(drawn), np.ptp(drawn, axis=1, keepdims=True))
    return drawn + spread * rng.uniform(-0.3, 0.3, drawn.shape)


@np.errstate(all="ignore")
def _are_alike(new: np.ndarray, old: np.ndarray, error: float) -> bool:
    """Whether they are one function in two forms, with constants that were fitted apart."""
    both = np.isfinite(new) & np.isfinite(old)
    if not both.any():
        return True
    new, old = new[both], old[both]
    gap, rank = np.abs(new - old), int(0.9 * len(new))
    if np.count_nonzero(gap <= 1e-4 * (old.max() - old.min())) <= rank:  # spares the sorting
        return False
    spread = np.abs(old - np.median(old))
    gap, spread = (np.partition(sizes, rank)[rank] for sizes in (gap, spread))
    # On very precise data, formulas that are not the same still agree to many digits.
    return bool(gap <= 1e-8 * spread or (gap <= 0.1 * error and gap <= 1e-4 * spread))
