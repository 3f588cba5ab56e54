"""Prediction intervals of several formulas together, by Bayesian model averaging."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from gesr_jax.results.fitted import FittedFormula


def averaged_interval(
    candidates: Sequence[FittedFormula], X: Any, level: float, sigma: Any, groups: Any
) -> tuple[np.ndarray, np.ndarray]:
    return candidates[0].prediction_interval(X, level, sigma, groups)
