"""`gesr_jax.fit` and `gesr_jax.compare`, for formulas that the user wrote."""

import dataclasses
import warnings
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from gesr_jax.language.parsing import parse_named
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.knowledge.checking import informed
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.model import check_models
from gesr_jax.problem.options import DEFAULT_MAX_STEPS, check_options, check_whole
from gesr_jax.problem.problem import Problem
from gesr_jax.results.comparison import Comparison
from gesr_jax.results.formula import Formula
from gesr_jax.selection.comparing import description_lengths, under_one_model, with_probabilities
from gesr_jax.selection.noise_models import check_noise_options
from gesr_jax.selection.written import fit_model
from gesr_jax.selection.written_formula import formula_of

Bounds = Mapping[str, tuple[float | None, float | None]]


def fit(
    formula: str,
    X: Any,
    y: Any,
    start: Mapping[str, float] | None = None,
    *,
    bounds: Bounds | None = None,
    fixed: Mapping[str, float] | None = None,
    weights: Any = None,
    sigma: Any = None,
    x_sigma: Any = None,
    groups: Any = None,
    shared: Sequence[str] | None = None,
    loss: Any = "squared",
    noise: str | None = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> Formula:
    """Fits the named constants of a formula, in float64.

    Args:
        formula: Such as "b1 * (1 - exp(-b2 * x))". Its numbers stay as written.
        X: As for `search`. Unnamed columns are x0, x1, ...; a lone one may also be called x.
        y: One target a row.
        start: A starting value for every constant. Without it, each name that is no column is a
            constant, and starts are taken from the data.
        bounds: (lower, upper) by constant; None for a side that is open.
        fixed: Values for constants that are not to be fitted.
        weights: One non-negative weight a row. Rows of weight 0 are ignored.
        sigma: Each row's measurement error, or one for all, in place of `weights`.
        x_sigma: The columns' errors, as for `search`, for an orthogonal distance regression.
        groups: Each row's label, or the column that holds it. Each group has its own constants.
        shared: The constants that all groups have in common.
        loss: As for `search`.
        noise: As for `search`, such as "proportional" or "auto". By default errors are constant.
        max_steps: The most points that each of the optimisers may try.

    Warns:
        RuntimeWarning: If the fit has not converged, or the data cannot separate some constants.
    """
    max_steps = check_whole("max_steps", max_steps, 1)
    table = check_problem(X, y, weights, sigma, True, groups, x_sigma)
    table, kinds = _prepared(table, [formula], loss, noise, start, fixed)
    (model,) = check_models([formula], table, start, bounds, fixed, shared)
    fitted, messages = formula_of(fit_model(model, table, kinds, max_steps))
    for message in messages:
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return fitted


def compare(
    formulas: Iterable[str],
    X: Any,
    y: Any,
    start: Mapping[str, float] | None = None,
    *,
    bounds: Bounds | None = None,
    fixed: Mapping[str, float] | None = None,
    weights: Any = None,
    sigma: Any = None,
    x_sigma: Any = None,
    groups: Any = None,
    shared: Sequence[str] | None = None,
    loss: Any = "squared",
    noise: str | None = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> Comparison:
    """Fits several formulas to one table, and ranks them as `search` ranks its candidates.

    The arguments are those of `fit`. What is said of a constant holds in each formula that has it.
    """
    texts = [] if isinstance(formulas, str) else list(dict.fromkeys(formulas))
    if not texts:
        raise ValueError(f"formulas must be a list of formulas' texts, got {formulas!r}.")
    max_steps = check_whole("max_steps", max_steps, 1)
    table = check_problem(X, y, weights, sigma, True, groups, x_sigma)
    table, kinds = _prepared(table, texts, loss, noise, start, fixed)
    models = check_models(texts, table, start, bounds, fixed, shared)
    fits = [fit_model(model, table, kinds, max_steps) for model in models]
    fits, evidence = under_one_model(fits, kinds, max_steps)
    fitted, said = zip(*map(formula_of, fits), strict=True)
    for text, messages in zip(texts, said, strict=True):
        for message in messages:
            warnings.warn(f"{text}: {message}", RuntimeWarning, stacklevel=2)
    lengths = description_lengths(fits, evidence)
    ranked = with_probabilities(fitted, lengths)
    return Comparison({texts[place]: ranked[place] for place in np.argsort(lengths, kind="stable")})


def _prepared(
    table: Problem, texts: list[str], loss: Any, noise: str | None, *by_constant: Any
) -> tuple[Problem, tuple[str, ...]]:
    """The table with its loss and its groups' indicators, and the kinds of errors to consider."""
    constants = [name for given in by_constant if isinstance(given, Mapping) for name in given]
    if table.names == ("x0",) and not table.labelled and "x" not in constants:
        labels = [label for text in texts for label in parse_named(text, table.names, None)[1]]
        table = dataclasses.replace(table, names=("x",)) if "x" in labels else table
    plain = dataclasses.replace(table, sigma=None)
    known = informed(plain, check_options(), loss, None, None, None, ())
    chosen = known.knowledge.loss
    if table.sigma is not None and not (chosen == Loss() or chosen.is_robust):
        raise ValueError("sigma goes with the squared loss or a robust one. Give weights instead.")
    table = dataclasses.replace(known, sigma=table.sigma)
    kinds = check_noise_options("auto" if noise is None else noise, table)
    return table.with_indicators(), ("constant",) if noise is None else kinds
