"""Ranks written formulas on one table by the evidence that ranks a search's candidates."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from gesr_jax.language.tree import Node, constant, frozen
from gesr_jax.problem.measures import probabilities
from gesr_jax.results.formula import Formula
from gesr_jax.selection.correlation import discount, independent_share
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.frequencies import price_of_frequencies
from gesr_jax.selection.noise_models import most_probable
from gesr_jax.selection.poles import PoleFinder
from gesr_jax.selection.refit import Fitted, LeastSquares
from gesr_jax.selection.written import WrittenFit, under

POLE_ROWS, STEPS = 2000, 25


@np.errstate(all="ignore")
def under_one_model(
    fits: Sequence[WrittenFit], kinds: Sequence[str], max_steps: int
) -> tuple[list[WrittenFit], Evidence]:
    """The fits under the one kind of errors that suits the best of them, and its evidence."""
    table = fits[0].evidence.table
    exact = (f.evidence for f in fits if f.evidence.is_exact(f.evidence.loss(f.tree)))
    common = next(exact, None) or most_probable(kinds, table, [fit.tree for fit in fits])
    alike = [
        fit if fit.evidence.noise_kind == common.noise_kind else under(common, fit, max_steps)
        for fit in fits
    ]
    return alike, common


@np.errstate(all="ignore")
def description_lengths(fits: Sequence[WrittenFit], evidence: Evidence) -> np.ndarray:
    """Minus each one's log posterior, in nats."""
    table, judged = evidence.table, [_judged(fit, evidence) for fit in fits]
    sample = table.sample(POLE_ROWS, np.random.default_rng(0))

    def price(tree: Node, loss: float) -> float:
        pole = PoleFinder(sample).price(tree, evidence.effective_rows)
        return (pole + price_of_frequencies(tree, table.columns)) * (not evidence.is_exact(loss))

    savings = np.array([evidence.saving_on_outliers(tree, loss) for tree, loss, _ in judged])
    lengths = np.array([evidence.length(*fit) + price(fit.tree, fit.loss) for fit in judged])
    # Correlated errors discount each formula's distance from the leader.
    errors = np.array([evidence.cost_of_errors(fit.loss)[0] for fit in judged]) - savings
    leader = int(np.nan_to_num(lengths - savings, nan=np.inf).argmin())
    share = independent_share(judged[leader].tree, evidence)
    discounts = discount(share, errors - errors[leader], evidence)
    lengths += table.independent_rows * evidence.log_unit - savings - discounts
    return np.where(np.isnan(lengths), np.inf, lengths)


def with_probabilities(formulas: Sequence[Formula], lengths: np.ndarray) -> list[Formula]:
    if lengths.min() == np.inf:
        raise ValueError("Every formula has as many constants as there are rows, or more.")
    shares = probabilities(lengths, formulas[int(lengths.argmin())].r2)
    return [
        dataclasses.replace(formula, description_length=float(length), probability=float(share))
        for formula, length, share in zip(formulas, lengths, shares, strict=True)
    ]


def _judged(fit: WrittenFit, evidence: Evidence) -> Fitted:
    """Refitted on the evidence's rows. A name that stands twice is paid for once."""
    model, seen = fit.model, set[int]()
    solver = LeastSquares(model.tree, evidence.rows, model.ties, model.bounds)
    point, loss, r_factor = solver.minimise(fit.point, STEPS)

    def once(place: int) -> Node:
        kind = frozen if place in seen else constant
        seen.add(place)
        return kind(point[place])

    return Fitted(model.substituted(once), loss, r_factor)
