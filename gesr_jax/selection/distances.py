"""How near rows are to each other, whatever the units of their columns."""

import numpy as np


@np.errstate(all="ignore")
def in_unit_box(points: np.ndarray) -> np.ndarray:
    """[D, N], with each column from 0 to 1. One that does not vary is 0."""
    shifted = points - points.min(axis=1, keepdims=True)
    return np.asarray(np.nan_to_num(shifted / np.ptp(points, axis=1, keepdims=True)))


def distance_keys(points: np.ndarray) -> np.ndarray:
    """[N, N]: row i sorts all points [D, N] by their distance from point i, in the unit box."""
    scaled = in_unit_box(points)
    return np.asarray(np.sum(scaled**2, axis=0, keepdims=True) - 2 * scaled.T @ scaled)
