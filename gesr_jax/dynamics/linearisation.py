"""One Gauss-Newton step of multiple shooting, with the states at the nodes eliminated.

The nodes x minimise the weighted errors of the samples, subject to x[i] = flow(x[i - 1]). With
a multiplier for each such link, that is one banded linear system. Unlike a single long simulation,
it stays well conditioned when the system is unstable or chaotic. A link may have a variance, and
then the step is that of a Kalman smoother with process noise.

Axes: S states, M nodes, C constants, K right-hand sides. States are in units of their sizes.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dgbtrf, dgbtrs


class Links(NamedTuple):
    """How each node follows from the one before. A start follows from none."""

    defects: np.ndarray  # [M, S]: the node, less where the link leads
    transitions: np.ndarray  # [M, S, S]: the derivatives of the link in the node before
    effects: np.ndarray  # [M, S, C]: and in the constants
    variances: np.ndarray  # [M, S]; 0 for a link that must hold exactly


class Smoother:
    """`weights` [M, S] are the inverse deviations of the samples, and 0 where there is none."""

    def __init__(self, links: Links, weights: np.ndarray) -> None:
        count, width = weights.shape
        self._unit = float(np.median(weights[weights > 0]))  # keeps the pivots near 1
        self._weights, self._band = weights / self._unit, 2 * width - 1
        variances = links.variances * self._unit**2
        self._is_seen, self._is_loose = weights > 0, variances > 0
        self._deviations = np.sqrt(variances[self._is_loose])[:, None]

        # LAPACK's band storage, transposed. Each node has its multipliers, and then its states.
        bands, middle = np.zeros((count, 2, width, 3 * self._band + 1)), 2 * self._band
        bands[:, 0, :, middle], bands[:, 1, :, middle] = -variances, self._weights**2
        bands[:, 0, :, middle + width] = bands[:, 1, :, middle - width] = 1
        to, of = np.indices((width, width))
        bands[:-1, 1, of, middle + width + to - of] = -links.transitions[1:]
        bands[1:, 0, to, middle - width - to + of] = -links.transitions[1:]
        matrix = bands.reshape(2 * count * width, -1).T
        self._factors, self._pivots, _ = dgbtrf(matrix, self._band, self._band, overwrite_ab=True)
        # The Occam factor of the starts, and of the process noise if there is any.
        self.log_determinant = float(np.log(np.abs(self._factors[middle])).sum() / 2)

    def solve(
        self, forcing: np.ndarray, errors: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """The nodes' moves [M, S, K] and the residuals [rows, K], for `forcing` [M, S, K] on links.

        `errors` [M, S], the nodes less the samples, belong to the last right-hand side.
        """
        sides = np.zeros((forcing.shape[2], len(forcing), 2, forcing.shape[1]))
        sides[:, :, 0] = forcing.transpose(2, 0, 1)
        if errors is not None:
            sides[-1, :, 1] = -(self._weights**2) * errors
        multipliers, moves = self._solved(sides)
        seen = moves[self._is_seen]
        if errors is not None:
            seen[:, -1] += errors[self._is_seen]
        seen *= self._unit * self._weights[self._is_seen][:, None]
        loose = self._unit * self._deviations * multipliers[self._is_loose]
        return moves, np.vstack([seen, loose])

    def covariances(self, nodes: np.ndarray) -> np.ndarray:
        """[len(nodes), S, S] for known constants. The nodes must lie in different trajectories."""
        count, width = self._weights.shape
        sides = np.zeros((width, count, 2, width))
        sides[:, nodes, 1] = np.eye(width)[:, None]
        return np.asarray(self._solved(sides)[1][nodes] / self._unit**2)

    def _solved(self, sides: np.ndarray) -> np.ndarray:
        """[K, M, 2, S] -> [2, M, S, K]."""
        flat = sides.reshape(len(sides), -1).T
        solved = dgbtrs(self._factors, self._band, self._band, flat, self._pivots, overwrite_b=True)
        return np.asarray(solved[0].T.reshape(sides.shape).transpose(2, 1, 3, 0))
