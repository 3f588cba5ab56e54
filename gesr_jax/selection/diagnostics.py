"""What speaks against a fit, in plain words. Each check errs on about one sound table in 100."""

import dataclasses
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gesr_jax.language.jacobian import Program
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.problem import Problem
from gesr_jax.results.formula import Formula
from gesr_jax.selection.correlation import LEAST_POINTS
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.poles import PoleFinder

ALPHA = 0.01
MOST_ROWS, MOST_COLUMNS = 5000, 24  # whose residuals are examined
LEAST_SPARE_ROWS = 4
LEAST_VARIANCE = 8  # of the number of yeses; the residuals of fewer are too far from normal to test
DEGREE = 4  # of the polynomial in a column's ranks that the residuals are tested against
CLIP = 3.0  # standard deviations; a lone outlier is no pattern
FAR = 1.5  # a factor on chi-square, since no error bar is known better than to a fifth
COOK, LEVERAGE = 1.0, 0.99
NAMED_COLUMNS = 3


class _Residuals(NamedTuple):
    """Weighted so that they would be alike in size, if the formula and noise model were right."""

    rows: np.ndarray  # [N]: places in the table
    errors: np.ndarray  # [N]
    weights: np.ndarray  # [N]: how a change in the formula's value shows in `errors`
    basis: np.ndarray  # [N, R], orthonormal: the changes that its constants can make

    @property
    def spare_rows(self) -> int:
        return len(self.errors) - self.basis.shape[1]

    def unexplained(self, vectors: np.ndarray) -> np.ndarray:
        return np.asarray(vectors - self.basis @ (self.basis.T @ vectors))


@np.errstate(all="ignore")
def diagnosed(formula: Formula, evidence: Evidence) -> Formula:
    """With its `diagnostics`. An exact fit has none."""
    if formula.r2 >= 1 or evidence.is_exact(evidence.loss(formula.numeric_tree)):
        return formula
    table, residuals = evidence.table, _residuals(formula, evidence)
    found: list[str | None] = []
    if residuals.spare_rows >= LEAST_SPARE_ROWS and 0 < np.abs(residuals.errors).max() < np.inf:
        found = [_pattern(formula, table, residuals), _deciding_row(formula, table, residuals)]
    found += [_chi_square(formula), _pole(formula, table)]
    return dataclasses.replace(formula, diagnostics=tuple(filter(None, found)))


def _residuals(formula: Formula, evidence: Evidence) -> _Residuals:
    table, uncertainty = evidence.table, formula.uncertainty
    rows = np.random.default_rng(0).permutation(table.rows)[:MOST_ROWS]  # shuffled, to break ties
    tree, weights = uncertainty.tree, evidence.rows.sqrt_weights[rows]
    columns, ones = table.columns[:, rows], np.ones(len(rows))
    expected, jacobian = Program(tree).jacobian(tree.free_values(), columns, ones)
    expected, slope = expected * ones, ones
    if formula.extras.loss == Loss("logistic"):  # Pearson's residuals
        expected = (1 + np.tanh(expected / 2)) / 2
        slope = np.maximum(expected * (1 - expected), 1e-12)
        weights = weights / np.sqrt(slope) * (slope.sum() > LEAST_VARIANCE)
    elif evidence.rows.loss and (deviations := formula.noise_model.deviations(expected)).any():
        weights = weights / np.maximum(deviations / deviations.max(), 1e-6)
    basis = _orthonormal((jacobian * weights * slope).T @ uncertainty.owners)
    return _Residuals(rows, (table.y[rows] - expected) * weights, weights * slope, basis)


def _orthonormal(vectors: np.ndarray, sizes: np.ndarray | None = None) -> np.ndarray:
    """A basis of the columns' span, without what is mere rounding beside their `sizes`."""
    sizes = np.abs(vectors).max(axis=0) if sizes is None else sizes
    left, singular_values, _ = np.linalg.svd(np.nan_to_num(vectors / sizes), full_matrices=False)
    return np.asarray(left[:, singular_values > 1e-9])


def _pattern(formula: Formula, table: Problem, residuals: _Residuals) -> str | None:
    errors = residuals.errors / np.abs(residuals.errors).max()
    is_robust = formula.extras.loss.is_robust or formula.noise_model.kind == "heavy-tailed"
    spread = 1.4826 * np.median(np.abs(errors)) if is_robust else np.std(errors)
    errors = residuals.unexplained(np.clip(errors, -CLIP * spread, CLIP * spread))
    tests = list(_tests(formula, table, residuals._replace(errors=errors))) if errors.any() else []
    chance, sentence = min(tests, default=(1.0, ""))
    return sentence if chance * len(tests) < 1.5 * ALPHA else None  # Bonferroni's, of related tests


def _tests(formula: Formula, table: Problem, residuals: _Residuals) -> Iterator[tuple[float, str]]:
    """The p-value of each, and what to say if it is the lowest."""
    groups = np.zeros(table.rows, int) if table.groups is None else table.groups
    groups, used = groups[residuals.rows], formula.tree.columns()
    for index in sorted(range(len(formula.names)), key=lambda c: c not in used)[:MOST_COLUMNS]:
        name, column = table.names[index], table.columns[index, residuals.rows]
        places = (np.searchsorted(np.sort(column), column, side) for side in ("left", "right"))
        ranks = (sum(places) + 1) / (len(column) + 1) - 1  # scipy.stats takes a second to import
        degree = min(DEGREE, residuals.spare_rows // 3)
        chance = _lack_of_fit(residuals, np.polynomial.legendre.legvander(ranks, degree))
        correlation, serial = _durbin_watson(residuals, np.lexsort((column, groups)))
        found = f"The residuals show a pattern along {name}: the formula misses something there."
        is_serial = serial < ALPHA and len(np.unique(column)) >= LEAST_POINTS
        if is_serial or formula.noise_model.along == name:
            found = (
                f"The residuals are correlated along {name} ({correlation:.2f} from row to row): "
                f"the formula misses a pattern there, or the errors drift."
            )
        yield from ((chance, found), (serial, found))
    if groups.any():
        chance = _lack_of_fit(residuals, np.eye(groups.max() + 1)[groups])
        yield chance, "The residuals differ between groups: the formula misses something there."


def _lack_of_fit(residuals: _Residuals, terms: np.ndarray) -> float:
    """The F test of adding these terms [N, K] to the formula."""
    from scipy import special

    terms = terms * residuals.weights[:, None]
    added = _orthonormal(residuals.unexplained(terms), np.abs(terms).max(axis=0))
    count, spare = added.shape[1], residuals.spare_rows - added.shape[1]
    if not (count and spare > 0):
        return 1.0
    share = np.sum((added.T @ residuals.errors) ** 2) / np.sum(residuals.errors**2)
    return float(special.betainc(spare / 2, count / 2, max(1 - share, 0)))


def _durbin_watson(residuals: _Residuals, order: np.ndarray) -> tuple[float, float]:
    """The lag-1 autocorrelation, and its p-value from its exact mean and variance."""
    from scipy import special

    errors, basis, spare = residuals.errors[order], residuals.basis[order], residuals.spare_rows
    correlation = float(errors[1:] @ errors[:-1] / (errors @ errors))
    padded = np.pad(basis, ((1, 1), (0, 0)))
    neighbours = (padded[2:] + padded[:-2]) / 2
    inner = basis.T @ neighbours
    mean = -np.trace(inner) / spare
    squares = (len(errors) - 1) / 2 - 2 * np.sum(neighbours**2) + np.sum(inner**2)
    variance = 2 * (squares - spare * mean**2) / (spare * (spare + 2))
    return correlation, float(special.ndtr((mean - correlation) / np.sqrt(max(variance, 1e-12))))


def _deciding_row(formula: Formula, table: Problem, residuals: _Residuals) -> str | None:
    """One with nearly all the leverage, or an outlier with a large Cook's distance."""
    from scipy import special

    count, spare = residuals.basis.shape[1], residuals.spare_rows
    if table.rows > MOST_ROWS or not count:  # a sample would overstate a row's part
        return None
    leverages = np.sum(residuals.basis**2, axis=1)
    if leverages.max() > LEVERAGE and spare >= LEAST_SPARE_ROWS * count:
        row = _named(formula, table, residuals.rows[np.argmax(leverages)])
        return f"{row} decides part of the fit on its own: no other row can check it."
    is_normal = formula.noise_model.kind in ("constant", "proportional")
    if not (is_normal and formula.extras.loss.is_least_squares):
        return None
    errors = residuals.unexplained(residuals.errors / np.abs(residuals.errors).max())
    shares = np.nan_to_num(errors**2 / (errors @ errors) / (1 - leverages), posinf=0)
    distances = shares * spare / count * leverages / np.maximum(1 - leverages, 1e-12)
    worst = int(np.argmax(distances))
    chance = special.betainc((spare - 1) / 2, 0.5, max(1 - shares[worst], 0))  # Student's test
    if chance * table.rows > ALPHA or distances[worst] < COOK:
        return None
    row = _named(formula, table, residuals.rows[worst])
    return f"{row} is an outlier that decides the fit: without it the constants would differ."


def _named(formula: Formula, table: Problem, row: int) -> str:
    """By its values, since rows that were left out shift the numbers of the rest."""
    used = [column for column in formula.tree.columns() if column < len(formula.names)]
    parts = [f"{table.names[c]} = {table.columns[c, row]:.7g}" for c in used[:NAMED_COLUMNS]]
    group = "" if table.groups is None else f" of group {table.group_labels[table.groups[row]]}"
    return f"The row{group} with {', '.join([*parts, f'{table.target} = {table.y[row]:.7g}'])}"


def _chi_square(formula: Formula) -> str | None:
    from scipy import special

    value, spare = formula.reduced_chi_square, formula.uncertainty.spare_rows
    if value is None or not spare or 1 / FAR <= value <= FAR:
        return None
    above = special.chdtrc(spare, value * spare)
    if not min(above, 1 - above) < ALPHA / 2:
        return None
    if value > 1:
        return (
            f"The reduced chi-square is {value:.3g}, far above 1: the formula misses something or "
            f"the errors assumed are too small, so the constants' errors are too small as well."
        )
    return (
        f"The reduced chi-square is {value:.2g}, far below 1: the errors assumed are probably too "
        f"large, and the constants' errors with them."
    )


def _pole(formula: Formula, table: Problem) -> str | None:
    sample = table.sample(MOST_ROWS, np.random.default_rng(0))
    if not PoleFinder(sample).has_pole(formula.numeric_tree):
        return None
    return (
        "The formula has a pole near the data: between the rows or just beyond them, it runs far "
        "outside their range or has no value."
    )
