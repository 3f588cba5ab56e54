"""Tells how exactly a table could hold a law, by its digits and its replicates."""

import numpy as np

from gesr_jax.language.tree import Node
from gesr_jax.problem.problem import FLOAT32_PRECISION, Problem
from gesr_jax.selection.evidence import CLOSE, Evidence

MEASURED_DIGITS, LEAST_COMPUTED_ROWS = 10, 150
SPARE_CONSTANTS = 2  # beside one for each column, in a close fit to a float32 table


@np.errstate(over="ignore")
def may_be_computed(table: Problem) -> bool:
    """Whether it could hold a long exact law in several columns. Measurements have few digits."""
    has_few_digits = [float(f"{value:.{MEASURED_DIGITS}g}") == value for value in table.y.tolist()]
    is_rounded = has_few_digits | np.isclose(table.y.astype(np.float32), table.y, 1e-12, 0)
    is_precise = table.precision < FLOAT32_PRECISION and 2 * is_rounded.sum() < table.rows
    is_large = table.rows >= LEAST_COMPUTED_ROWS and len(table.searched_columns) > 1
    return bool(is_large and is_precise and may_be_noiseless(table))


@np.errstate(over="ignore")
def rounding_of(table: Problem) -> float:
    """The relative error that the last digit of a typical target stands for."""
    mantissas = (np.format_float_scientific(value).split("e")[0] for value in np.abs(table.y))
    digits = np.median([len(mantissa) - 1 for mantissa in mantissas])
    is_single = np.allclose(table.y.astype(np.float32), table.y, 1e-12, 0)
    return max(3 * 10.0**-digits, FLOAT32_PRECISION * is_single, table.precision)


def may_be_noiseless(table: Problem) -> bool:
    """Not with known errors, nor where rows with the same inputs have different targets."""
    if table.sigma is not None:
        return False
    _, firsts, points = np.unique(table.columns, return_index=True, return_inverse=True, axis=1)
    return np.allclose(table.y[firsts[points.ravel()]], table.y, 0, 1e-6 * np.abs(table.y).max())


def may_be_a_law(tree: Node, evidence: Evidence) -> bool:
    """A few terms meet any smooth curve to float32's last digit, which would end the search."""
    if (loss := evidence.loss(tree)) < CLOSE and evidence.problem.precision >= FLOAT32_PRECISION:
        return len(tree.free_values()) <= len(tree.columns()) + SPARE_CONSTANTS
    return loss < np.inf
