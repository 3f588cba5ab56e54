"""Other formulas that describe the data about as well as the best."""

from collections.abc import Iterable, Iterator

import numpy as np

from gesr_jax.language.tree import Node, values, variable
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.polish import Candidate, skeleton

RIVAL_MARGIN = 5.0  # nats, or odds of 150 to 1; a needless extra term costs more than this
MOST_RIVALS, PROBES = 3, 256
LEAST_CORRELATION = 0.9  # at which one column is tried for another


def rivals_of(best: Candidate, others: Iterable[Candidate], evidence: Evidence) -> list[Candidate]:
    """Those that describe the data about as briefly, and are other functions of the columns."""
    if not best.tree.columns():
        return []
    probes = _probes(evidence.problem)
    near = (c for c in others if c.is_feasible and c.length < best.length + RIVAL_MARGIN)
    kept = [(best, values(best.tree, probes))]
    for candidate in sorted(near, key=lambda other: other.length):
        form, new = skeleton(candidate.tree), values(candidate.tree, probes)
        if not any(form == skeleton(other.tree) or _are_alike(new, old) for other, old in kept):
            kept.append((candidate, new))
    return [rival for rival, _ in kept[1 : 1 + MOST_RIVALS]]


def with_correlated_columns(tree: Node, sample: Problem) -> Iterator[Node]:
    """The formula with one of its columns replaced by another that follows it closely."""
    with np.errstate(all="ignore"):
        scaled = sample.columns / np.abs(sample.columns).max(axis=1, keepdims=True)
        centred = scaled - scaled.mean(axis=1, keepdims=True)
        units = np.nan_to_num(centred / np.linalg.norm(centred, axis=1, keepdims=True))
    for column in tree.columns():
        correlation = np.abs(units @ units[column])
        for other in np.argsort(-correlation, kind="stable")[: 1 + MOST_RIVALS].tolist():
            if other != column and correlation[other] > LEAST_CORRELATION:
                yield _replaced(tree, variable(column), variable(other))


def _replaced(tree: Node, old: Node, new: Node) -> Node:
    return tree.map_leaves(lambda leaf: new if leaf == old else leaf)


def _probes(problem: Problem) -> np.ndarray:
    """Points between and just beyond the rows, where formulas that agree on them may part."""
    rng = np.random.default_rng(0)
    drawn = np.array([rng.choice(column, PROBES) for column in problem.columns])
    spread = np.minimum(np.abs(drawn), np.ptp(drawn, axis=1, keepdims=True))
    return drawn + spread * rng.uniform(-0.3, 0.3, drawn.shape)


def _are_alike(new: np.ndarray, old: np.ndarray) -> bool:
    """Whether they are one function in two forms, with constants that were fitted apart."""
    both = np.isfinite(new) & np.isfinite(old)
    if not both.any():
        return True
    gap, spread = np.abs(new - old)[both], np.abs(old[both] - np.median(old[both]))
    return bool(np.quantile(gap, 0.9) <= 1e-4 * np.quantile(spread, 0.9))
