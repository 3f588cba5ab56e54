"""The front of size against loss among polished formulas, and the best one on it."""

import math

from gesr_jax.results.formula import Formula
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.polish import Candidate, shortest


def undominated(candidates: list[Candidate]) -> list[Candidate]:
    """By rising size, those that beat every smaller one; of one size, the shortest to describe."""
    kept: list[Candidate] = []
    for candidate in sorted(candidates, key=lambda c: (c.size, c.length)):
        if not kept or (
            candidate.size > kept[-1].size
            and (
                candidate.fitted.loss < kept[-1].fitted.loss
                or candidate.length < shortest(kept).length
            )
        ):
            kept.append(candidate)
    return kept


def best_of(finished: dict[Formula, Candidate], evidence: Evidence) -> Formula:
    """A larger formula must be shorter to describe both with and without allowing for outliers.

    Otherwise a pole placed on one wild row would pay for itself.
    """

    def lenient(candidate: Candidate) -> float:
        if evidence.is_exact(candidate.fitted.loss):
            return -math.inf
        return candidate.length - evidence.saving_on_outliers(candidate.tree, candidate.fitted.loss)

    best, *larger = sorted(finished, key=lambda formula: formula.size)
    for rival in larger:
        new, old = finished[rival], finished[best]
        if new.length < old.length - 1e-3 and lenient(new) <= lenient(old):
            best = rival
    return best


def front_through(best: Formula, formulas: list[Formula]) -> tuple[Formula, ...]:
    """A strictly falling front that holds `best`, and ends there if nothing is left to explain."""

    def error(formula: Formula) -> tuple[float, float]:
        return formula.loss, -formula.r2  # the loss alone may overflow or underflow

    front: list[Formula] = []
    for formula in sorted({best, *formulas}, key=lambda f: (f.size, error(f), str(f))):
        before_best = formula.size < best.size and error(formula) > error(best)
        after_best = formula.size > best.size and best.r2 < 1
        falls = not front or error(formula) < error(front[-1])
        if formula is best or ((before_best or after_best) and falls):
            front.append(formula)
    return tuple(front)
