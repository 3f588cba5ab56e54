"""Tells a table that a program may have computed from one that was measured."""

import numpy as np

from gesr_jax.problem.problem import FLOAT32_PRECISION, Problem

MEASURED_DIGITS, LEAST_COMPUTED_ROWS = 10, 150


@np.errstate(over="ignore")
def may_be_computed(table: Problem) -> bool:
    """Whether it could hold a long exact law in several columns. Measurements have few digits."""
    has_few_digits = [float(f"{value:.{MEASURED_DIGITS}g}") == value for value in table.y.tolist()]
    is_rounded = has_few_digits | np.isclose(table.y.astype(np.float32), table.y, 1e-12, 0)
    is_precise = table.precision < FLOAT32_PRECISION and 2 * is_rounded.sum() < table.rows
    is_large = table.rows >= LEAST_COMPUTED_ROWS and len(table.searched_columns) > 1
    return bool(is_large and is_precise and table.sigma is None and _replicates_agree(table))


def _replicates_agree(table: Problem) -> bool:
    """No law is exact where rows with the same inputs have different targets."""
    _, firsts, points = np.unique(table.columns, return_index=True, return_inverse=True, axis=1)
    return np.allclose(table.y[firsts[points.ravel()]], table.y, 0, 1e-6 * np.abs(table.y).max())
