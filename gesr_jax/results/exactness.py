"""Checks in float64 whether a fit that float32 can hardly fault is really exact."""

from collections.abc import Callable
from typing import NamedTuple

from gesr_jax.language.tree import Node
from gesr_jax.results.front import Chooser

FLOAT32_LIMIT = 1e-11  # below this share of the variance, the search cannot see what is left
MOST_BASE_CONSTANTS = 6  # a close fit with more is an approximation, not a law that hides a term


class Verdict(NamedTuple):
    tree: Node  # polished, unless that is switched off
    exact: bool  # if not, it is closer than float32 can improve on, and may hide a small term
    length: float


def examine(tree: Node, chooser: Chooser, out_of_time: Callable[[], bool]) -> Verdict | None:
    """None unless the formula is at least as close as float32 can tell, and may be reported."""
    criterion, problem, options = chooser.strict, chooser.problem, chooser.options
    fitted, limit = criterion.fit(tree), max(FLOAT32_LIMIT, criterion.floor)
    if fitted.loss > limit or (not options.polish and criterion.loss(tree) > limit):
        return None
    polisher = chooser.polisher(criterion, options, out_of_time)
    own_constants = len(polisher.smallest_spelling(fitted.tree).free_values())
    if not criterion.is_exact(fitted.loss) and own_constants > MOST_BASE_CONSTANTS:
        return None
    candidate = polisher.simplify(fitted.tree if options.polish else tree)
    if not candidate.is_sound:
        candidate = polisher.prune(candidate)
    if polisher.faults(candidate.tree, is_last=True) or (
        options.polish and candidate.fitted.loss > 100 * limit
    ):
        return None
    # Many constants can thread a few rows by chance.
    points = criterion.points(candidate.tree, fitted.loss)
    most_constants = max(points // 3, min(2, points - 1))
    if len(candidate.tree.free_values()) > most_constants or candidate.size > options.max_size:
        return None
    proof = candidate.fitted if options.polish else fitted
    exact = criterion.is_exact(proof.loss)
    if exact and chooser.sample is not problem:
        whole = criterion.on(problem)
        exact = whole.is_exact(whole.loss(proof.tree))
    return Verdict(candidate.tree, exact, candidate.length)
