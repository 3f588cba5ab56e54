"""Errors that are correlated along a column, as when an instrument drifts or runs differ.

Neighbouring rows then repeat each other, so a closer fit is less evidence than it seems.
"""

import numpy as np

from gesr_jax.language.tree import Node, values
from gesr_jax.selection.evidence import Evidence

SIGNIFICANT = 2.5  # standard errors of an autocorrelation
# Smooth residuals may also mean that the law is yet to be found, so a closer fit always counts.
LEAST_SHARE, LEAST_ROWS = 0.25, 12


@np.errstate(all="ignore")
def independent_share(closest: Node, evidence: Evidence) -> float:
    """The effective sample size of AR(1) errors over the rows, from the closest fit's residuals."""
    rows, knowledge = evidence.rows, evidence.problem.knowledge
    if knowledge.prior == "uniform" or not knowledge.loss.is_least_squares:
        return 1.0
    errors, count = rows.errors(values(closest, rows.columns)), evidence.problem.rows
    # A table that is sorted by its target has that order among ties, which is no correlation.
    shuffled = np.random.default_rng(0).permutation(count)
    columns = rows.columns[: len(evidence.problem.names), shuffled]
    ordered = errors[shuffled][np.argsort(columns, axis=1, kind="stable")]
    correlation = np.max(np.sum(ordered[:, 1:] * ordered[:, :-1], axis=1)) / (errors @ errors)
    if evidence.is_exact(errors @ errors) or not correlation > SIGNIFICANT / np.sqrt(count):
        return 1.0
    return min(
        max(float((1 - correlation) / (1 + correlation)), LEAST_SHARE, LEAST_ROWS / count), 1
    )
