"""Periodograms of a complex signal on scattered rows, in many coordinates at once.

Axes: T terms, B periodograms, K coordinates of each, N rows.
"""

import numpy as np

CHUNK_BINS = 1 << 18  # stay in cache


def spreads(terms: np.ndarray) -> np.ndarray:
    """The range of the middle rows, which those beside a pole do not sway."""
    ordered, tenth = np.sort(terms), terms.shape[-1] // 10
    return np.asarray(ordered[..., -1 - tenth] - ordered[..., tenth])


def nyquist_frequencies(terms: np.ndarray) -> np.ndarray:
    """[T]: above these, rows on a grid cannot tell a frequency from a lower one."""
    gaps = np.diff(ordered := np.sort(terms))
    return np.asarray(np.pi / gaps.min(1, initial=np.inf, where=gaps > 1e-14 * abs(ordered[:, 1:])))


def peaks(
    signal: np.ndarray, coordinates: np.ndarray, limits: np.ndarray, bins: int
) -> tuple[np.ndarray, np.ndarray]:
    """The highest power [B] of each, and its frequencies [B, K]: not 0, and within `limits`.

    The power is |sum(signal * exp(-i * frequencies @ coordinates))|², to within the binning.
    Each coordinate has so many `bins`, a power of 2, which reach a quarter as many cycles.
    """
    count, dimensions, _ = coordinates.shape
    chunk = max(CHUNK_BINS // bins**dimensions, 1)
    parts = [
        _peaks(signal, coordinates[first : first + chunk], limits[first : first + chunk], bins)
        for first in range(0, count, chunk)
    ]
    powers, frequencies = map(np.concatenate, zip(*parts, strict=True))
    return powers, frequencies


def _peaks(
    signal: np.ndarray, coordinates: np.ndarray, limits: np.ndarray, bins: int
) -> tuple[np.ndarray, np.ndarray]:
    from scipy import fft  # NumPy's takes several times as long

    count, dimensions, _ = coordinates.shape
    steps = np.nan_to_num(np.pi / spreads(coordinates), posinf=0)
    # Every frequency of the grid repeats itself after all the bins, so they may wrap round.
    places = np.rint(coordinates * (steps * bins / (2 * np.pi))[..., None]).astype(int) & (bins - 1)
    cells = np.arange(count)[:, None]
    for axis in range(dimensions):
        cells = cells * bins + places[:, axis]
    sums = np.zeros((count, *[bins] * dimensions), np.complex64)
    np.add.at(sums.ravel(), cells.ravel(), np.tile(signal.astype(np.complex64), count))
    sizes = np.abs(fft.fftn(sums, axes=range(1, dimensions + 1), overwrite_x=True))
    grid = steps[..., None] * np.fft.fftfreq(bins, 1 / bins)
    is_allowed = (grid != 0) & (np.abs(grid) < limits[..., None])
    for axis in range(dimensions):
        others = [1 + other for other in range(dimensions) if other != axis]
        sizes *= np.expand_dims(is_allowed[:, axis], others)
    highest = np.column_stack(np.unravel_index(sizes.reshape(count, -1).argmax(1), sizes.shape[1:]))
    frequencies = np.take_along_axis(grid, highest[..., None], axis=-1)[..., 0]
    return sizes[np.arange(count), *highest.T] ** 2, frequencies
