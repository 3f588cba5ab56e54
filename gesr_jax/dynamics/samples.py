"""The trajectories that `discover_ode` works on, checked and cut to what its time allows."""

from typing import NamedTuple

import numpy as np

from gesr_jax.dynamics import pieces as cutting
from gesr_jax.dynamics.grid import Grid
from gesr_jax.dynamics.pieces import Pieces
from gesr_jax.dynamics.record import Roles, Run
from gesr_jax.dynamics.scatter import Scatter, check_kinds, first_scatter
from gesr_jax.dynamics.smoothing import smoothed
from gesr_jax.dynamics.table import LEAST_NOISE, TrajectoryTable

FEWEST_SAMPLES, MOST_SAMPLES, SAMPLES_A_SECOND = 1000, 10_000, 2500  # an equation
LONGEST_SIMULATION = 300  # samples, after which it starts afresh


class Samples(NamedTuple):
    table: TrajectoryTable  # for the weak form, which does without incomplete samples if it can
    pieces: Pieces  # all of them, for the simulations
    labels: tuple[object, ...]  # of the trajectories
    kinds: list[str]  # of noise, to choose among
    notes: list[str]  # on whatever was left out or changed

    def for_shooting(self) -> tuple[Grid, Scatter]:
        table, count = self.table, len(self.table.roles.states)
        is_same = len(self.pieces.whole.t) == len(table.pieces.whole.t)
        curves = (table.smooth if is_same else smoothed(self.pieces, count)).curves
        velocities = curves[1 : table.order].reshape(-1, curves.shape[-1])
        grid = Grid(table.roles, self.pieces, velocities, self.labels, LONGEST_SIMULATION)
        return grid, first_scatter(self.kinds, grid, curves[0], LEAST_NOISE)


def samples_of(
    roles: Roles, runs: list[Run], order: int, noise: str, has_sigma: bool, seconds: float
) -> Samples:
    notes: list[str] = []
    runs = cutting.without_spikes(cutting.in_order(roles, runs, cutting.SHORTEST_RUN, notes), notes)
    runs, labels = cutting.numbered(runs)
    kinds = check_kinds(noise, runs, has_sigma)
    most = int(
        np.clip(SAMPLES_A_SECOND * seconds / len(roles.states), FEWEST_SAMPLES, MOST_SAMPLES)
    )
    pieces = complete = cutting.in_pieces(runs, most, notes)
    if not all(run.precisions.all() for run in runs):
        complete = cutting.in_pieces(list(map(cutting.mostly_complete, runs)), most, [])
    return Samples(TrajectoryTable(roles, complete, order), pieces, labels, kinds, notes)
