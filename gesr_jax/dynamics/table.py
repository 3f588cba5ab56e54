"""The trajectories as a table: smoothed states, velocities and controls, and their noise."""

import dataclasses
import functools
from typing import Any

import numpy as np
from scipy import sparse

from gesr_jax.dynamics.pieces import Pieces
from gesr_jax.dynamics.record import Roles
from gesr_jax.dynamics.smoothing import Smoothed, smoothed
from gesr_jax.dynamics.stencils import Stencils, differentiator, stencils
from gesr_jax.problem.inputs import check_names

# Of a state's deviation. Cleaner samples mostly come from an integrator, whose errors are smooth
# and would be taken for small terms.
LEAST_NOISE = 3e-4
UNRESOLVED = 0.4  # of a state's deviation; more noise than this may well be the motion itself
HELD = 0.5  # a control that stays the same in more of the steps is taken to move in jumps
BLOCK = 4  # measured derivatives that are averaged, so that noise in the states biases less
VELOCITY = "_dot"


@dataclasses.dataclass(frozen=True, eq=False)
class Table:
    roles: Roles
    order: int
    pieces: Pieces
    smooth: Smoothed

    @classmethod
    def of(cls, roles: Roles, pieces: Pieces, order: int) -> "Table":
        smooth, count = smoothed(pieces, len(roles.states)), len(roles.states)
        samples = pieces.whole.values[:count]
        if order == 1 and len(roles.measured) == count:  # then nothing needs to be differentiated
            is_sparse = smooth.noise > UNRESOLVED / 4 * samples.std(axis=1)
            smooth.curves[0, is_sparse], smooth.noise[is_sparse] = samples[is_sparse], 0
        table = cls(roles, order, pieces, smooth)
        check_names(table.names, "states, with their velocities and controls,")
        return table

    @property
    def states(self) -> tuple[str, ...]:
        """With the velocities of a second-order system after its positions."""
        velocities = [name + VELOCITY for name in self.roles.states] * (self.order - 1)
        return (*self.roles.states, *velocities)

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.states, *self.roles.controls)

    @functools.cached_property
    def columns(self) -> np.ndarray:
        return np.vstack([*self.smooth.curves[: self.order], self._controls])

    @functools.cached_property
    def offsets(self) -> np.ndarray:
        """[C, N]: from the smoothed columns to those of the samples themselves."""
        offsets = np.zeros_like(self.columns)
        for column, state, operator in self.sources:
            offsets[column] = operator @ self.samples(state) - self.columns[column]
        return offsets

    @functools.cached_property
    def sources(self) -> list[tuple[int, int, Any]]:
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

    def measured(self, state: int) -> np.ndarray | None:
        name, roles = self.roles.states[state], self.roles
        if name not in roles.measured:
            return None
        return self.pieces.whole.values[roles.measured.index(name) - len(roles.measured)]

    def derivative(self, state: int) -> np.ndarray:
        """The left-hand side of its equation: measured, or else numerical."""
        measured = self.measured(state)
        return self.smooth.curves[self.order, state] if measured is None else measured

    def stencils_for(self, state: int) -> Stencils:
        return self._integrals if self.measured(state) is None else self._means

    def doubts(self) -> list[str]:
        shares = self.smooth.noise / (
            self.pieces.whole.values[: len(self.roles.states)].std(axis=1) + 1e-300
        )
        found = [
            f"{name!r} looks like noise from one sample to the next, by {share:.0%} of its "
            f"deviation. If that is its motion, the steps are too long to show the equations."
            for name, share, own in zip(self.roles.states, shares, self.columns, strict=False)
            if share > UNRESOLVED and np.ptp(own)
        ]
        return found + [
            f"{name!r} never changes, so the data cannot show its effect."
            for name, own in zip(
                (*self.roles.states, *self.roles.controls), self.pieces.whole.values, strict=False
            )
            if not np.ptp(own)
        ]

    @property
    def _controls(self) -> np.ndarray:
        return self.pieces.whole.values[len(self.roles.states) :][: len(self.roles.controls)]

    @functools.cached_property
    def _integrals(self) -> Stencils:
        """Without the rows that would integrate across a jump, whose time is unknown."""
        whole, moves = stencils(self.pieces, self.order), np.diff(self._controls) != 0
        jumps = np.cumsum(np.r_[0, moves[moves.mean(axis=1) < 1 - HELD].any(axis=0)])
        under = jumps[whole.integral.indices].reshape(len(whole.places), -1)
        clear = np.flatnonzero(np.ptp(under, axis=1) == 0)
        return whole.at(clear) if len(clear) > len(under) / 10 else whole

    @functools.cached_property
    def _means(self) -> Stencils:
        samples = np.arange(len(self.pieces.whole.t))
        is_smooth = self.smooth.noise.all() and len(samples) > 100 * BLOCK
        row = samples // (BLOCK if is_smooth else 1)
        means = sparse.csr_array((1 / np.bincount(row)[row], (row, samples)))
        return Stencils(0 * means, means, 0 * means, means @ samples)
