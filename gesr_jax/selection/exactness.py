"""Checks in float64 whether a fit that float32 can hardly fault is really exact."""

from collections.abc import Callable
from typing import NamedTuple

from gesr_jax.language.tree import Node
from gesr_jax.selection.selector import ModelSelector

FLOAT32_LIMIT = 1e-11  # below this share of the variance, the search cannot see what is left
MOST_BASE_CONSTANTS = 6  # a close fit with more is an approximation, not a law that hides a term


class Verdict(NamedTuple):
    tree: Node  # polished, unless that is switched off
    exact: bool  # if not, it is closer than float32 can improve on, and may hide a small term
    length: float


def examine(tree: Node, selector: ModelSelector, out_of_time: Callable[[], bool]) -> Verdict | None:
    """None unless the formula is at least as close as float32 can tell, and may be reported."""
    evidence, problem, options = selector.strict, selector.problem, selector.options
    fitted, limit = evidence.fit(tree), max(FLOAT32_LIMIT, evidence.floor)
    if fitted.loss > limit or (not options.polish and evidence.loss(tree) > limit):
        return None
    polisher = selector.polisher(evidence, options, out_of_time)
    constant_count = len(polisher.smallest_form(fitted.tree).free_values())
    if not evidence.is_exact(fitted.loss) and constant_count > MOST_BASE_CONSTANTS:
        return None
    candidate = polisher.simplify(fitted.tree if options.polish else tree)
    if not candidate.is_feasible:
        candidate = polisher.prune(candidate)
    if polisher.violations(candidate.tree, is_last=True) or (
        options.polish and candidate.fitted.loss > 100 * limit
    ):
        return None
    # Many constants can thread a few rows by chance.
    points = evidence.points(candidate.tree, fitted.loss)
    most_constants = max(points // 3, min(2, points - 1))
    if len(candidate.tree.free_values()) > most_constants or candidate.size > options.max_size:
        return None
    proof = candidate.fitted if options.polish else fitted
    exact = evidence.is_exact(proof.loss)
    if exact and selector.sample is not problem:
        whole = evidence.on(problem)
        exact = whole.is_exact(whole.loss(proof.tree))
    return Verdict(candidate.tree, exact, candidate.length)
