"""`gesr_jax.fit`, for a formula that the user wrote."""

import dataclasses
import warnings
from collections.abc import Mapping
from typing import Any

from gesr_jax.language.parsing import parse_named
from gesr_jax.problem.model import check_model
from gesr_jax.problem.options import DEFAULT_MAX_STEPS, check_whole
from gesr_jax.problem.problem import check_problem
from gesr_jax.results.formula import Formula
from gesr_jax.selection.written import fit_model


def fit(
    formula: str,
    X: Any,
    y: Any,
    start: Mapping[str, float] | None = None,
    *,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    weights: Any = None,
    sigma: Any = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> Formula:
    """Fits the named constants of a formula by least squares, in float64.

    Args:
        formula: Such as "b1 * (1 - exp(-b2 * x))". Its numbers stay as written.
        X: As for `search`. Unnamed columns are x0, x1, ...; a lone one may also be called x.
        y: One target a row.
        start: A starting value for every constant. Without it, each name that is no column is a
            constant, and several starts are tried.
        bounds: (lower, upper) by constant; None for a side that is open.
        weights: One non-negative weight a row. Rows of weight 0 are ignored.
        sigma: Each row's measurement error, or one for all, in place of `weights`.
        max_steps: The most points that each of the optimisers may try.

    Warns:
        RuntimeWarning: If the fit has not converged, or the data cannot separate some constants.
    """
    max_steps = check_whole("max_steps", max_steps, 1)
    problem = check_problem(X, y, weights, sigma, vector_is_column=True)
    if problem.names == ("x0",) and not problem.labelled and "x" not in (start or {}):
        labels = parse_named(formula, problem.names, None)[1]
        problem = dataclasses.replace(problem, names=("x",)) if "x" in labels else problem
    fitted = fit_model(check_model(formula, problem.names, start, bounds), problem, max_steps)
    if not fitted.converged:
        advice = "Try another start, or more max_steps."
        warnings.warn(f"The fit has not converged. {advice}", RuntimeWarning, stacklevel=2)
    if names := ", ".join(fitted.undetermined):
        message = f"The data cannot determine or separate these constants: {names}."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return fitted
