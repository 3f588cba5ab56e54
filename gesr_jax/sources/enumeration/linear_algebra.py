"""Operations on many vectors at once. Axes: K vectors, N rows of the table."""

import numpy as np


def centred(vectors: np.ndarray) -> np.ndarray:
    return vectors - (vectors @ np.full(vectors.shape[1], 1 / vectors.shape[1]))[:, None]


def norms_of(vectors: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("ij,ij->i", vectors, vectors))


def unit_vectors(vectors: np.ndarray) -> np.ndarray:
    return vectors / norms_of(vectors)[:, None]


def orthogonal_parts(vectors: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """Each vector less its projection on the matching unit vector of `directions`."""
    return vectors - np.sum(vectors * directions, axis=1, keepdims=True) * directions


def scaled_least_squares(terms: np.ndarray, target: np.ndarray) -> tuple[np.ndarray, ...] | None:
    """The coefficients [K] of terms [K, N], and the norm of what each adds to the sum.

    None if a term is undefined on a row, or 0 on all.
    """
    norms = np.linalg.norm(terms, axis=1)
    if not np.isfinite(terms / norms[:, None]).all():
        return None
    scaled = np.linalg.lstsq(terms.T / norms, target)[0]
    return scaled / norms, np.abs(scaled)
