"""The trajectories as a table: smoothed states, velocities and controls, and their noise."""

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import sparse

from gesr_jax.dynamics.pieces import Pieces
from gesr_jax.dynamics.record import Roles
from gesr_jax.dynamics.smoothing import smoothed
from gesr_jax.dynamics.stencils import Stencils, differentiator, stencils
from gesr_jax.problem.inputs import check_names

# Of a state's deviation. Cleaner samples mostly come from an integrator, whose errors are smooth
# and would be taken for small terms.
LEAST_NOISE = 3e-4
UNRESOLVED = 0.4  # of a state's deviation; more noise than this may well be the motion itself
HELD = 0.5  # a control that stays the same in more of the steps is taken to move in jumps
BLOCK = 4  # measured derivatives that are averaged, so that noise in the states biases less
VELOCITY = "_dot"


def are_held(controls: np.ndarray) -> np.ndarray:
    """[U]: which of the controls [U, N] move in jumps."""
    return np.asarray(np.mean(np.diff(controls) == 0, axis=1) > HELD)


def time_control(roles: Roles, pieces: Pieces) -> str | None:
    """The control that is the time itself."""
    pairs = zip(roles.controls, pieces.whole.values[len(roles.states) :], strict=False)
    return next((n for n, control in pairs if np.allclose(control, pieces.whole.t, 1e-14, 0)), None)


class TrajectoryTable:
    def __init__(self, roles: Roles, pieces: Pieces, order: int) -> None:
        self.roles, self.pieces, self.order = roles, pieces, order
        # The velocities of a second-order system follow its positions.
        velocities = [name + VELOCITY for name in roles.states] * (order - 1)
        self.states = (*roles.states, *velocities)
        self.names = (*self.states, *roles.controls)
        check_names(self.names, "states, with their velocities and controls,")

        count = len(roles.states)
        self.smooth = smooth = smoothed(pieces, count)
        samples = pieces.whole.values[:count]
        if order == 1 and len(roles.derivatives) == count:  # nothing needs to be differentiated
            is_sparse = smooth.noise > UNRESOLVED / 4 * samples.std(axis=1)
            smooth.curves[0, is_sparse], smooth.noise[is_sparse] = samples[is_sparse], 0
        self._controls = pieces.whole.values[count : count + len(roles.controls)]
        self._is_held = are_held(self._controls)
        self.columns = np.vstack([*smooth.curves[:order], self._controls])

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        """[C, N]: from the smoothed columns to those of the samples themselves."""
        offsets = np.zeros_like(self.columns)
        for column, state, operator in self.noisy_columns:
            offsets[column] = operator @ self.samples(state) - self.columns[column]
        return offsets

    @functools.cached_property
    def noisy_columns(self) -> list[tuple[int, int, Any]]:
        """Each column that carries noise, the state that it has it from, and by which operator."""
        operators = [sparse.eye_array(len(self.pieces.whole.t), format="csr")]
        operators += [differentiator(self.pieces)] if self.order == 2 else []
        count = len(self.roles.states)
        return [
            (level * count + state, state, operator)
            for level, operator in enumerate(operators)
            for state in np.flatnonzero(~self.smooth.is_straight).tolist()
        ]

    def deviations(self, state: int) -> np.ndarray:
        """[N]: of the noise in its samples."""
        spread = self.columns[state].std() + 1e-9 * np.abs(self.columns[state]).max() or 1
        return max(self.smooth.noise[state], LEAST_NOISE * spread) / self.pieces.whole.weights**0.5

    def samples(self, state: int) -> np.ndarray:
        return self.pieces.whole.values[state]

    def measured_derivative(self, state: int) -> np.ndarray | None:
        name, roles = self.roles.states[state], self.roles
        if name not in roles.derivatives:
            return None
        return self.pieces.whole.values[roles.derivatives.index(name) - len(roles.derivatives)]

    def derivative(self, state: int) -> np.ndarray:
        """The left-hand side of its equation: measured, or else numerical."""
        measured = self.measured_derivative(state)
        return self.smooth.curves[self.order, state] if measured is None else measured

    def stencils_for(self, state: int) -> Stencils:
        return self._integrals if self.measured_derivative(state) is None else self._means

    def diagnostics(self, noise: Sequence[float]) -> list[str]:
        """`noise` is each measured state's."""
        names, samples = (*self.roles.states, *self.roles.controls), self.pieces.whole.values
        found = []
        for index, (name, column) in enumerate(zip(names, samples, strict=False)):
            control, limit = index - len(self.roles.states), UNRESOLVED * column.std()
            is_interpolated = control >= 0 and not self._is_held[control]
            if not np.ptp(column):
                found.append(f"{name!r} never changes, so the data cannot show its effect.")
            elif control < 0 and noise[index] > limit:
                found.append(
                    f"{name!r} is mostly noise from one sample to the next. Either it hardly "
                    f"changes, or the steps are too long to show its motion."
                )
            elif is_interpolated and len(column) > 20 and np.diff(column, 2).std() > 3 * limit:
                found.append(
                    f"The control {name!r} leaps from sample to sample, but is taken to be smooth "
                    f"between them. If it was held over each step, its coefficients are biased."
                )
        return found

    @functools.cached_property
    def _integrals(self) -> Stencils:
        moves = np.diff(self._controls) != 0
        jumps = moves[self._is_held].any(axis=0)
        is_usable = jumps.mean() < 0.9 / self.order  # or else no step would be left
        return stencils(self.pieces, self.order, np.cumsum(np.r_[0, jumps]) if is_usable else None)

    @functools.cached_property
    def _means(self) -> Stencils:
        samples = np.arange(len(self.pieces.whole.t))
        is_smooth = self.smooth.noise.all() and len(samples) > 100 * BLOCK
        row = samples // (BLOCK if is_smooth else 1)
        means = sparse.csr_array((1 / np.bincount(row)[row], (row, samples)))
        return Stencils(0 * means, means, 0 * means, means @ samples)
