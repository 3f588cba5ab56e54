"""The times at which multiple shooting holds the states as unknowns: the samples, and some between.

Axes: S states, of which the first may be measured, U controls, M nodes.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.interpolate import PchipInterpolator, make_interp_spline

from gesr_jax.dynamics.integrator import POWERS, ROWS
from gesr_jax.dynamics.pieces import LONG_RUN, Pieces
from gesr_jax.dynamics.record import Roles
from gesr_jax.dynamics.table import are_held

LEAST_NODES, MANY_SAMPLES = 24, 1000  # in a piece; in all, from where few nodes are added
LONGEST_MOVE = 0.8  # of a state's deviation, from node to node
MOST_PARTS, MOST_PARTS_OF_A_GAP = 3, 16  # of the step between two samples


class Grid:
    """`unmeasured` [S - measured, N] are first guesses of the other states at the samples.

    A simulation starts afresh in each piece, where a control jumps, and after `longest` samples.
    """

    def __init__(
        self,
        roles: Roles,
        pieces: Pieces,
        unmeasured: np.ndarray,
        labels: Sequence[object],
        longest: float = math.inf,
    ) -> None:
        t, values, _, precisions, trajectories = pieces.whole
        self.measured, self.labels = len(roles.states), tuple(labels)
        states = np.vstack([values[: self.measured], unmeasured])
        controls = values[self.measured : self.measured + len(roles.controls)]
        self.sizes = np.array(
            [state.std() if np.ptp(state) else abs(state[0]) or 1 for state in states]
        )  # [S]

        is_held = are_held(controls)
        is_start = np.r_[True, (np.diff(controls[is_held]) != 0).any(axis=0)]
        is_start &= is_start.mean() < 0.5  # or else little would be left to simulate
        for span in pieces.slices:
            count = span.stop - span.start
            is_start[span][:: math.ceil(count / max(math.ceil(count / longest), 1))] = True
        parts = np.where(is_start, 1, _parts(t, states[: self.measured], self.sizes, pieces.slices))
        self.samples = np.cumsum(parts) - 1  # [N]: the node of each
        owner = np.repeat(np.arange(len(t)), parts)  # [M]: the sample that ends each node's step
        self.spans = (np.diff(t, prepend=t[0]) * ~is_start / parts)[owner]  # from the node before
        self.t = t[owner] - self.spans * (self.samples[owner] - np.arange(len(owner)))
        self.is_start, self.trajectories = is_start[owner], trajectories[owner]
        self.firsts = np.unique(self.trajectories, return_index=True)[1]  # a node a trajectory
        self.step = float(np.median(np.diff(t)[~is_start[1:]]))  # the usual one between samples
        self.is_short = len(t) < min(LONG_RUN * len(self.firsts), MANY_SAMPLES / 4)

        self.guess = np.empty((len(states), len(owner)))  # [S, M]; the samples where there are any
        self.controls = np.zeros((POWERS, len(controls), len(owner)))  # Taylor coefficients
        for span in pieces.slices:
            nodes = slice(self.samples[span.start], self.samples[span.stop - 1] + 1)
            self.guess[:, nodes] = PchipInterpolator(t[span], states[:, span], 1)(self.t[nodes])
            self.controls[..., nodes] = _taylor(t[span], controls[:, span], self.t[nodes])
        self.controls[:, is_held] = 0
        self.controls[0, is_held] = controls[is_held][:, owner]
        self.guess[:, self.samples] = states
        self.precisions = np.zeros_like(self.guess)  # 0 where nothing was measured
        self.precisions[: self.measured, self.samples] = precisions
        self.is_seen = self.precisions > 0

    def chunks(self, by_trajectory: bool) -> np.ndarray:
        """[K, ROWS]: the nodes that end an interval, with some repeated to fill the last rows."""
        ends = np.flatnonzero(~self.is_start)
        changes = np.flatnonzero(np.diff(self.trajectories[ends])) + 1
        groups = np.split(ends, changes) if by_trajectory else [ends]
        padded = [np.pad(group, (0, -len(group) % ROWS), "edge") for group in groups]
        return np.concatenate(padded).reshape(-1, ROWS)


def _parts(t: np.ndarray, states: np.ndarray, sizes: np.ndarray, spans: list[slice]) -> np.ndarray:
    """[N]: into how many intervals the step before each sample is divided."""
    moves = np.abs(np.diff(states, prepend=states[:, :1])) / sizes[: len(states), None]
    moves = moves.max(axis=0)
    parts = np.minimum(np.ceil(moves / LONGEST_MOVE), MOST_PARTS)
    # A brief transient shows much of the equations, and needs its nodes the most.
    parts = np.maximum(parts, np.ceil(moves / max(3 * np.median(moves), LONGEST_MOVE / 5)))
    parts *= len(t) <= MANY_SAMPLES
    for span in spans:
        steps = np.diff(t[span], prepend=t[span.start])
        usual = min(1.5 * np.median(steps[1:]), steps.sum() / LEAST_NODES)
        parts[span] = np.maximum(parts[span], np.ceil(steps / usual - 1e-6))
    return parts.clip(1, MOST_PARTS_OF_A_GAP).astype(int)


def _taylor(t: np.ndarray, controls: np.ndarray, at: np.ndarray) -> np.ndarray:
    """[POWERS, U, len(at)]. A spline of odd degree has its knots at the samples."""
    coefficients = np.zeros((POWERS, len(controls), len(at)))
    if len(controls):
        degree = 5 if len(t) >= 20 else 3 if len(t) >= 4 else 1
        spline = make_interp_spline(t, controls, degree, axis=1)
        for power in range(degree + 1):
            coefficients[power] = spline(at, power) / math.factorial(power)
    return coefficients
