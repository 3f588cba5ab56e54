"""The trajectories that `discover_ode` works on, checked and cut to what its time allows."""

import math
from typing import NamedTuple

import numpy as np

from gesr_jax.dynamics import pieces as cutting
from gesr_jax.dynamics.grid import LONGEST_MOVE, Grid
from gesr_jax.dynamics.pieces import LONG_RUN, Pieces
from gesr_jax.dynamics.record import Roles, Run
from gesr_jax.dynamics.scatter import Scatter, check_kinds, first_scatter
from gesr_jax.dynamics.smoothing import smoothed
from gesr_jax.dynamics.table import LEAST_NOISE, TrajectoryTable

FEWEST_SAMPLES, MOST_SAMPLES, SAMPLES_A_SECOND = 1000, 10_000, 2500  # an equation
CLEAN, ENOUGH_IF_CLEAN = 1e-5, 400  # noise over a state's size; the samples that then suffice
LONGEST_SIMULATION = 300  # samples, after which it starts afresh


class Samples(NamedTuple):
    table: TrajectoryTable  # for the weak form, which does without incomplete samples if it can
    pieces: Pieces  # all of them, for the simulations
    labels: tuple[object, ...]  # of the trajectories
    kinds: list[str]  # of noise, to choose among
    notes: list[str]  # on whatever was left out or changed

    def for_shooting(self) -> tuple[Grid, Scatter]:
        table, count, pieces = self.table, len(self.table.roles.states), self.pieces
        is_same = len(pieces.whole.t) == len(table.pieces.whole.t)
        smooth = table.smooth if is_same else smoothed(pieces, count)
        curves, sizes = smooth.curves, pieces.whole.values.std(axis=1)
        if is_same and not table.roles.controls and (smooth.noise <= CLEAN * sizes).all():
            rows = _fewer_rows(pieces, sizes)
            pieces = Pieces.of([pieces.whole.at(some) for some in rows])
            curves = curves[..., np.concatenate(rows)]
        velocities = curves[1 : table.order].reshape(-1, curves.shape[-1])
        grid = Grid(table.roles, pieces, velocities, self.labels, LONGEST_SIMULATION)
        return grid, first_scatter(self.kinds, grid, curves[0], LEAST_NOISE)


def _fewer_rows(pieces: Pieces, sizes: np.ndarray) -> list[np.ndarray]:
    """Of each piece. Without noise to average out, close samples only repeat each other."""
    moves = np.abs(np.diff(pieces.whole.values)) / (sizes[:, None] + 1e-300)
    shortest = min(span.stop - span.start for span in pieces.slices)
    usual = np.quantile(moves.max(axis=0), 0.9) + 1e-9
    spare = math.ceil(len(pieces.whole.t) / ENOUGH_IF_CLEAN)
    stride = max(int(min(spare, LONGEST_MOVE / 2 / usual, shortest / LONG_RUN)), 1)
    return [np.arange(span.start, span.stop, stride) for span in pieces.slices]


def samples_of(
    roles: Roles, runs: list[Run], order: int, noise: str, has_sigma: bool, seconds: float
) -> Samples:
    notes: list[str] = []
    runs = cutting.without_spikes(cutting.in_order(roles, runs, cutting.SHORTEST_RUN, notes), notes)
    runs, labels = cutting.numbered(runs)
    kinds = check_kinds(noise, runs, has_sigma)
    affordable = SAMPLES_A_SECOND * seconds / len(roles.states)
    most = int(np.clip(affordable, FEWEST_SAMPLES, MOST_SAMPLES))
    pieces = complete = cutting.in_pieces(runs, most, notes)
    if not all(run.precisions.all() for run in runs):
        complete = cutting.in_pieces(list(map(cutting.mostly_complete, runs)), most, [])
    return Samples(TrajectoryTable(roles, complete, order), pieces, labels, kinds, notes)
