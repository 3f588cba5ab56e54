"""A system's right-hand sides as programs, and the links between nodes that they give.

Axes: S states, M nodes, C constants, F free leaves of one trajectory's equations, K chunks.
"""

import copy
from collections.abc import Sequence

import numpy as np

from gesr_jax.dynamics.grid import Grid
from gesr_jax.dynamics.integrator import SLOTS, Blocks, Flow
from gesr_jax.language import operators as op
from gesr_jax.language.population import host_arrays
from gesr_jax.language.tree import Node
from gesr_jax.problem.group_constants import GroupConstants

FORWARD, CENTRAL = 1e-7, 1e-5  # the relative steps of finite differences


class VectorField:
    """Each free leaf of `trees` holds the place of its constant among `constants`.

    A constant that differs by trajectory is a sum over indicator columns, after the controls.
    `start_places` [trajectories, S] gives the constant that is each state's first value, or -1.
    Derivatives are finite differences over the same Runge-Kutta steps, central if `is_precise`.
    """

    def __init__(
        self,
        trees: Sequence[Node],
        constants: np.ndarray,
        grid: Grid,
        bounds: np.ndarray | None = None,
        start_places: np.ndarray | None = None,
        is_precise: bool = False,
    ) -> None:
        self.constants, self.bounds, self._grid = constants, bounds, grid
        self.start_places = start_places
        by_group = GroupConstants(len(trees) + grid.controls.shape[1], len(grid.labels))
        varies = any(c >= by_group.first_column for tree in trees for c in tree.columns())
        each = list(zip(*map(by_group.instances, trees), strict=True)) if varies else [trees]
        slots = -(-max(tree.size for tree in each[0]) // SLOTS) * SLOTS
        self._tokens, self._numbers = host_arrays(each[0], slots)
        self._equations, self._slots = np.nonzero(self._tokens == op.CONSTANT)  # of each leaf
        places = np.array([[c for tree in one for c in tree.free_values()] for one in each], int)
        self.chunks = grid.chunks(varies)
        self._places = places[grid.trajectories[self.chunks[:, 0]] * varies]  # [K, F]
        self._step_sizes = np.array([CENTRAL, -CENTRAL] if is_precise else [FORWARD])

    def with_first_values_held(self) -> "VectorField":
        """Process noise would otherwise be made cheap by shrinking an unmeasured state."""
        if self.start_places is None or self.bounds is None:
            return self
        held, places = copy.copy(self), self.start_places[self.start_places >= 0]
        held.bounds = self.bounds.copy()
        held.bounds[:, places] = self.constants[None, places]
        return held

    def blocks(self, constants: np.ndarray, nodes: np.ndarray, steps: np.ndarray) -> Blocks:
        """For each chunk: the system itself, and with each state and each leaf nudged."""
        grid, chunks, width = self._grid, self.chunks, len(nodes)
        of_states, of_leaves = self._scales(constants, nodes)
        count = width + of_leaves.shape[1]
        copies = 1 + len(self._step_sizes) * count

        def tiled(part: np.ndarray) -> np.ndarray:
            return np.repeat(part[None], copies, axis=0)

        numbers = np.repeat(self._numbers[None], len(chunks), axis=0)
        numbers[:, self._equations, self._slots] = constants[self._places]
        numbers, states = tiled(numbers), tiled(nodes[:, chunks - 1].transpose(1, 0, 2))
        for side, step_size in enumerate(self._step_sizes):
            perturbed = 1 + side * count + np.arange(count)
            states[perturbed[:width], :, np.arange(width)] += step_size * of_states
            numbers[perturbed[width:], :, self._equations, self._slots] += step_size * of_leaves.T
        tokens = np.broadcast_to(self._tokens, numbers.shape)
        controls = tiled(grid.controls[..., chunks - 1].transpose(2, 0, 1, 3))
        parts = (tokens, numbers, states, controls, tiled(grid.spans[chunks]), tiled(steps))
        return Blocks(*(part.reshape(copies * len(chunks), *part.shape[2:]) for part in parts))

    def links(
        self, constants: np.ndarray, nodes: np.ndarray, flow: Flow
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The defects, transitions and effects of `Links`, from the flow of those blocks."""
        grid, chunks, (width, count) = self._grid, self.chunks, nodes.shape
        of_states, of_leaves = self._scales(constants, nodes)
        changes = flow.changes.reshape(-1, len(chunks), width, chunks.shape[1])
        changes = changes.transpose(1, 3, 2, 0) / grid.sizes[:, None]  # [K, R, S, copies]
        sides = np.split(changes[..., 1:] - changes[..., :1], len(self._step_sizes), axis=-1)
        quotients = [side / step for side, step in zip(sides, self._step_sizes, strict=True)]
        derivatives = np.mean(quotients, axis=0)

        defects, transitions = np.zeros((count, width)), np.zeros((count, width, width))
        defects[chunks] = np.diff(nodes).T[chunks - 1] / grid.sizes - changes[..., 0]
        per_size = (grid.sizes / of_states.transpose(1, 2, 0))[:, :, None]
        transitions[chunks] = np.eye(width) + derivatives[..., :width] * per_size
        effects = np.zeros((count, width, len(constants)))
        owners = (self._places[..., None] == np.arange(len(constants))) / of_leaves[..., None]
        effects[chunks] = derivatives[..., width:] @ owners[:, None]
        if self.start_places is not None:
            trajectory, state = np.nonzero(self.start_places >= 0)
            node, place = grid.firsts[trajectory], self.start_places[trajectory, state]
            defects[node, state] = (nodes[state, node] - constants[place]) / grid.sizes[state]
            effects[node, state, place] = 1 / grid.sizes[state]
        return defects, transitions, effects

    def _scales(self, constants: np.ndarray, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of the nudges: [S, K, R] and [K, F]. None may vanish where a value passes through 0."""
        levels, sizes = np.abs(nodes[:, self.chunks - 1]), self._grid.sizes[:, None, None]
        of_constants = np.maximum(np.abs(constants), 1e-2 * np.abs(self.constants))
        of_constants[of_constants == 0] = 1e-2
        return np.minimum(levels, sizes) + 1e-3 * (levels + sizes), of_constants[self._places]
