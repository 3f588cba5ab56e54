"""A Gaussian process fitted to a table, for the gradients that the rows alone do not show."""

from typing import Any, NamedTuple

import numpy as np
import scipy.linalg
import scipy.optimize

EVALUATIONS = 25  # of the likelihood
ENVELOPE_STEPS = 8
TREND = 3.0  # the likely size of a linear trend, beside that of the curved part
LEAST_NUGGET, MOST_NUGGET = -24.0, 1.0  # the logarithm of the noise's share of the variance


class Gradients(NamedTuple):
    """On each row they have a unit of that row's own, which makes their errors about alike."""

    by_column: np.ndarray  # [D, N]
    value: np.ndarray  # [N]: y itself
    error: float  # typical of a row that is left out of the fit
    spread: float  # of what a product of powers leaves to explain
    log_loss: float  # the negative log-likelihood of y, a row, less the mean of log |y|

    def stored(self) -> list[Any]:
        """As a checkpoint holds it, so this order never changes."""
        return [self.by_column, self.value, self.error, self.spread, self.log_loss]

    @classmethod
    def restored(cls, stored: list[Any]) -> "Gradients":
        by_column, value, error, spread, log_loss = stored
        return cls(by_column, value, error, spread, log_loss)


def gradients_of(columns: np.ndarray, y: np.ndarray, logarithmic: bool) -> Gradients | None:
    """Fits log |y|, or else y over a product of powers, to the columns and their logarithms.

    None if the table is not finite, holds a y of 0, or has a column that is all but constant.
    """
    try:
        gradients = _gradients_of(np.asarray_chkfinite(columns), y, logarithmic)
    except ValueError:  # of which LinAlgError is a kind
        return None
    return gradients if np.isfinite(gradients.by_column).all() else None


def _gradients_of(columns: np.ndarray, y: np.ndarray, logarithmic: bool) -> Gradients:
    has_one_sign = (columns > 0).all(axis=1) | (columns < 0).all(axis=1)
    logs = np.log(np.abs(columns[has_one_sign]))
    trend = np.vstack([logs - logs.mean(axis=1, keepdims=True), np.ones(len(y))])
    powers = np.linalg.lstsq(trend.T, np.asarray_chkfinite(np.log(np.abs(y))))[0]
    for _ in range(0 if logarithmic else ENVELOPE_STEPS):
        # A gamma regression, since rows near a zero crossing dominate a fit of the logarithms.
        excess = np.minimum(np.abs(y) / np.exp(powers @ trend) - 1, 10)
        powers += 0.5 * np.linalg.lstsq(trend.T, excess)[0]
    ratio = y / np.exp(powers @ trend)
    target = np.log(np.abs(ratio)) if logarithmic else np.arcsinh(ratio / 2)
    value = np.ones(len(y)) if logarithmic else np.tanh(target)

    units = np.abs(columns).max(axis=1, keepdims=True)
    inputs = np.vstack([columns / units, logs])
    deviations, spread = inputs.std(axis=1, keepdims=True), max(float(target.std()), 1e-12)
    inputs = (inputs - inputs.mean(axis=1, keepdims=True)) / deviations
    standardised = (target - target.mean()) / spread
    process = _GaussianProcess(np.asarray_chkfinite(inputs), np.asarray_chkfinite(standardised))
    log_loss = process.tune() + np.log(spread) - np.mean(np.log(np.abs(value)))

    by_input = process.gradients() * spread / deviations
    by_column, by_logarithm = by_input[: len(columns)] / units, by_input[len(columns) :]
    by_column[has_one_sign] += (by_logarithm + powers[:-1, None] * value) / columns[has_one_sign]
    return Gradients(by_column, value, process.error() * spread, spread, float(log_loss))


class _GaussianProcess:
    """A Gaussian kernel with a length for each input, beside a line and noise."""

    def __init__(self, inputs: np.ndarray, target: np.ndarray) -> None:
        self._inputs, self._target = inputs, target

    def tune(self) -> float:
        """Finds the likeliest lengths and noise, and returns the negative log-likelihood a row."""
        count = len(self._inputs)
        found = scipy.optimize.minimize(
            self._negative_log_likelihood,
            np.array([-0.5 * np.log(count) - 0.5] * count + [-8.0]),
            jac=True,
            method="L-BFGS-B",
            bounds=[(-9, 3)] * count + [(LEAST_NUGGET, MOST_NUGGET)],
            options={"maxfun": EVALUATIONS, "ftol": 1e-3},
        )
        return self._negative_log_likelihood(found.x)[0]

    def gradients(self) -> np.ndarray:
        x, weighted = self._inputs, self._kernel * self._weights
        curved = self._inverse_lengths[:, None] ** 2 * (x @ weighted.T - x * weighted.sum(axis=1))
        return curved + (TREND**2 / len(x) * x @ self._weights)[:, None]

    def error(self) -> float:
        return float(np.mean(np.abs(self._weights / np.diag(self._inverse))))

    def _negative_log_likelihood(self, log_parameters: np.ndarray) -> tuple[float, np.ndarray]:
        x, rows = self._inputs, len(self._target)
        self._inverse_lengths, nugget = np.exp(log_parameters[:-1]), np.exp(log_parameters[-1])
        scaled = x * self._inverse_lengths[:, None]
        half_squares = 0.5 * np.sum(scaled**2, axis=0)
        exponents = scaled.T @ scaled - half_squares - half_squares[:, None]
        self._kernel = np.exp(np.maximum(exponents, -50))
        covariance = self._kernel + TREND**2 / len(x) * (x.T @ x) + 1 + nugget * np.eye(rows)
        factor = scipy.linalg.cholesky(covariance, lower=True, check_finite=False)
        inverse_factor = scipy.linalg.lapack.dtrtri(factor, lower=True)[0]
        self._inverse = inverse_factor.T @ inverse_factor
        self._weights = inverse_factor.T @ (whitened := inverse_factor @ self._target)
        variance = max(whitened @ whitened / rows, 1e-30)
        log_loss = 0.5 * np.log(variance) + np.mean(np.log(np.diag(factor)))
        by_covariance = (self._inverse - np.outer(self._weights, self._weights / variance)) / rows
        weighted = by_covariance * self._kernel
        by_scales = np.sum(scaled * (scaled @ weighted - scaled * weighted.sum(axis=1)), axis=1)
        return float(log_loss), np.append(by_scales, 0.5 * nugget * np.trace(by_covariance))
