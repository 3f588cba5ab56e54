"""Fits systems to trajectories by multiple shooting, many side by side.

A fit is a generator that yields the intervals which it needs integrated, so that one call of the
integrator serves all the fits that are under way. Axes: S states, M nodes, C constants, K chunks.
"""

import dataclasses
import functools
import math
from collections.abc import Callable, Generator, Sequence
from typing import NamedTuple, TypeVar

import numpy as np

from gesr_jax.dynamics.field import VectorField
from gesr_jax.dynamics.grid import Grid
from gesr_jax.dynamics.integrator import Blocks, Flow, Integrator
from gesr_jax.dynamics.linearisation import Links, Smoother
from gesr_jax.dynamics.scatter import FLOORS, Scatter
from gesr_jax.selection.refit import TO_BOUND, JacobianSVD, column_norms, r_factor_of

# Process noise, over the samples' noise. A fit by continuation has it at first, so that the nodes
# keep near the samples while the constants find their way.
PROCESS_NOISES, LOOSE_STEPS = (1.0, 0.1), 4
FREE_START = 10.0  # the deviation of its prior, over the state's size
ACCURACY = 0.03  # the integration's error in an interval, over the errors of the fit
FINEST, COARSEST = 1e-9, 3e-3  # and its limits, over a state's size
UNDETERMINED = 1e-7  # a smaller singular value is within the error of the finite differences
GAP_WEIGHT = 4  # a loss is only as good as its linearisation, so a step must also close the gap
SETTLED = 0.01  # of the loss; with a smaller gap the simulation counts as continuous
CLOSING_STEPS = 3  # that only close the gap, after a fit that ran out of steps
NOISE_STEPS = 8  # of a fit under a new model of the noise

Outcome = TypeVar("Outcome")
Fitting = Generator[Blocks, Flow, Outcome]


class Shot(NamedTuple):
    """A system linearised at its constants and nodes."""

    constants: np.ndarray  # [C]
    nodes: np.ndarray  # [S, M]
    steps: np.ndarray  # [K]: of Runge-Kutta, in each interval
    links: Links
    smoother: Smoother
    moves: np.ndarray  # [M, S, C + 1]: the nodes move by moves @ [step in the constants, 1]
    residuals: np.ndarray  # [rows, C + 1]: likewise; the samples' rows come first
    loss: float  # chi-square, once the nodes have moved
    gap: float  # the chi-square of that move, which is 0 on a continuous simulation
    inaccuracy: np.ndarray  # [K]: the integration's error, over what is allowed
    has_converged: bool = False

    @property
    def is_continuous(self) -> bool:
        """Whether its nodes lie on one simulation, so that its loss can be trusted."""
        return self.has_converged or self.gap <= SETTLED * self.loss


@dataclasses.dataclass(frozen=True)
class Shooting:
    grid: Grid
    scatter: Scatter
    integrator: Integrator
    most_substeps: int = 16
    tolerance: float = 0.02  # a fit ends when it can gain less, in units of one sample's variance

    def run(
        self, fits: Sequence[Fitting[Outcome]], out_of_time: Callable[[], bool] = lambda: False
    ) -> list[Outcome | None]:
        """Each one's outcome; None for those that the time cut short."""
        outcomes: list[Outcome | None] = [None] * len(fits)
        replies: dict[int, Flow | None] = dict.fromkeys(range(len(fits)))
        while replies and not out_of_time():
            requests = {}
            for index, reply in replies.items():
                try:
                    requests[index] = fits[index].send(reply)  # type: ignore[arg-type]
                except StopIteration as end:
                    outcomes[index] = end.value
            flows = self.integrator(list(requests.values())) if requests else []
            replies = dict(zip(requests, flows, strict=True))
        return outcomes

    def fit_by_continuation(
        self, field: VectorField, nodes: np.ndarray, steps: int, process_noise: float = 0
    ) -> Fitting[Shot | None]:
        """For constants that may be far off. The process noise is taken away in stages."""
        constants, held = field.constants, field.with_first_values_held()
        for stage in (stage for stage in PROCESS_NOISES if stage > process_noise):
            loose = yield from self.fit(held, constants, nodes, max(LOOSE_STEPS, steps // 4), stage)
            if not loose:
                return None
            constants, nodes = loose.constants, loose.nodes
        return (yield from self.fit(field, constants, nodes, steps, process_noise))

    def fit(
        self,
        field: VectorField,
        constants: np.ndarray,
        nodes: np.ndarray,
        steps: int,
        process_noise: float = 0,
    ) -> Fitting[Shot | None]:
        """Levenberg-Marquardt. None if the system cannot be integrated from these nodes."""
        linearised = functools.partial(self._linearised, field, process_noise)
        substeps = np.ones(len(field.chunks), int)
        if not (shot := (yield from linearised(constants, nodes, substeps))):
            shot = yield from linearised(constants, nodes, substeps * self.most_substeps)
        damping, share = 0.0, 1.0
        for _ in range(steps):
            if not (shot := (yield from self._accurate(linearised, shot))):
                return None
            svd = self._svd(field, shot)
            unit = max(shot.loss, self.scatter.chi_square_at(FINEST)) / len(shot.residuals)
            if svd.step()[1] + shot.gap < self.tolerance * unit:
                return shot._replace(has_converged=True)
            if field.start_places is not None and (field.start_places >= 0).any():
                # An unmeasured state's scale may be free, which shows only once the gap is closed.
                threshold = 10 * math.sqrt(shot.gap / self.scatter.chi_square_at(1))
                svd = _truncated(svd, min(threshold, 1e-2))
            step = svd.step(damping)[0]
            if field.bounds is not None:
                step = np.clip(step, *(TO_BOUND * (field.bounds - shot.constants)))
            nodes = shot.nodes + share * (shot.moves @ np.append(step, 1) * self.grid.sizes).T
            trial = yield from linearised(shot.constants + share * step, nodes, shot.steps)
            if trial and _is_better(trial, shot):
                shot, damping, share = trial, damping / 10, min(2 * share, 1)
            elif share < 1e-3:
                break
            else:  # damping weaker than the weakest direction would change nothing
                weakest = min(max(svd.singular_values.min(initial=1) ** 2, 1e-10), 1e-2)
                damping, share = max(10 * damping, weakest), share / 2
        # The constants stay as they are.
        for _ in range(CLOSING_STEPS * bool(steps and not process_noise)):
            if shot and not shot.is_continuous:
                nodes = shot.nodes + (shot.moves[..., -1] * self.grid.sizes).T
                closer = yield from linearised(shot.constants, nodes, shot.steps)
                if not (closer and closer.gap < shot.gap):
                    break
                shot = closer
        return (yield from self._accurate(linearised, shot))

    def likeliest_noise(
        self,
        field: VectorField,
        shot: Shot,
        kinds: Sequence[str],
        least: float,
        out_of_time: Callable[[], bool] = lambda: False,
        enough: float = np.inf,
    ) -> "Reweighted | None":
        """With the noise estimated from that fit's errors, and the fit again under that noise.

        `least` and `enough` are those of `Scatter`.
        """
        errors = self.errors(shot)
        if np.sum((errors * self.scatter.weights) ** 2) < self.scatter.chi_square_at(least):
            kinds = kinds[:1]  # the errors are the integration's, or next to none
        given = (self.grid, shot.nodes, errors, least)
        scatters = [Scatter(kind, *given, FLOORS, enough) for kind in kinds]
        # A fit with equal weights misses small values by much, which hides that they are precise.
        if "proportional" in kinds and (self.grid.guess[self.grid.is_seen] > 0).all():
            scatters.append(Scatter("proportional", *given, FLOORS[:1], enough))
        trials, found = [dataclasses.replace(self, scatter=each) for each in scatters], []
        fits = [trial.fit(field, shot.constants, shot.nodes, NOISE_STEPS) for trial in trials]
        for trial, new in zip(trials, self.run(fits, out_of_time), strict=True):
            if new and new.is_continuous:
                # A wrong system's errors follow one another, and say less of the noise.
                price = trial.scatter.price / trial.scatter.independent_share(trial.errors(new))
                cost = trial.scatter.cost(trial.errors(new), least) + new.smoother.log_determinant
                # Without this, few samples would favour extreme weights.
                cost += _occam_factor(new) - _occam_factor(shot)
                found.append(Reweighted(trial, new, cost + price))
        return min(found, key=lambda entry: entry.cost, default=None)

    def errors(self, shot: Shot) -> np.ndarray:
        """[S, M]: the simulation less the samples, and 0 where there is none."""
        nodes = shot.nodes + shot.moves[..., -1].T * self.grid.sizes[:, None]
        return np.where(self.grid.is_seen, nodes - self.grid.guess, 0)

    def _svd(self, field: VectorField, shot: Shot) -> JacobianSVD:
        r_factor = r_factor_of_shot(shot)
        if field.bounds is not None:
            step = -(r_factor[:, -1] @ r_factor[:, :-1]) / column_norms(r_factor) ** 2
            low, high = np.abs(field.bounds - shot.constants)
            is_free = np.where(step > 0, high, low) > 1e-4 * np.abs(step)
            r_factor = r_factor * np.append(is_free, True)
        return _truncated(JacobianSVD.of(r_factor), UNDETERMINED)

    def _accurate(
        self, linearised: Callable[..., Fitting[Shot | None]], shot: Shot | None
    ) -> Fitting[Shot | None]:
        """With shorter steps where the integration's errors would show in the fit."""
        while shot and ((shot.inaccuracy > 1) & (shot.steps < self.most_substeps)).any():
            factors = np.where(shot.inaccuracy > 1, 1.2 * shot.inaccuracy**0.25, 1).clip(max=4)
            steps = np.ceil(shot.steps * factors).clip(max=self.most_substeps).astype(int)
            shot = yield from linearised(shot.constants, shot.nodes, steps)
        return shot

    def _linearised(
        self,
        field: VectorField,
        process_noise: float,
        constants: np.ndarray,
        nodes: np.ndarray,
        steps: np.ndarray,
    ) -> Fitting[Shot | None]:
        flow = yield field.blocks(constants, nodes, steps)
        if not np.abs(flow.changes).max() < 1e100:
            return None
        grid, sizes = self.grid, self.grid.sizes
        variances = process_noise**2 * self.scatter.drifts
        variances[grid.is_start] = FREE_START**2
        if field.start_places is not None:
            variances[grid.firsts] *= field.start_places < 0
        links = Links(*field.links(constants, nodes, flow), variances)
        smoother = Smoother(links, self.scatter.weights.T * sizes)
        forcing = np.dstack([links.effects, -links.defects])
        moves, residuals = smoother.solve(forcing, (nodes - grid.guess).T / sizes)
        if not np.abs(residuals).max() < 1e100:
            return None
        # Rounding must not make a state that acts on none seem to.
        if field.start_places is not None:
            effects = np.linalg.norm(residuals, axis=0)[field.start_places] * sizes[None]
            least = 1e-10 * math.sqrt(self.scatter.chi_square_at(1))
            is_idle = (field.start_places >= 0) & (effects < least)
            residuals[:, field.start_places[is_idle]] = 0
        loss = float(residuals[:, -1] @ residuals[:, -1])
        deviations = self.scatter.deviations / sizes[:, None]
        gap = float(np.mean((moves[..., -1] / deviations.T) ** 2) * len(residuals))
        allowed = (ACCURACY * math.sqrt(loss / len(residuals)) * deviations).clip(FINEST, COARSEST)
        errors = flow.errors[: len(steps)].transpose(1, 0, 2) / sizes[:, None, None]
        inaccuracy = np.max(errors / allowed[:, field.chunks], axis=(0, 2))
        parts = (links, smoother, moves, residuals, loss, gap, inaccuracy)
        return Shot(constants, nodes, steps, *parts)


class Reweighted(NamedTuple):
    shooting: Shooting
    shot: Shot
    cost: float  # of the errors, the starts and the kind of noise, in nats


def _is_better(trial: Shot, shot: Shot) -> bool:
    rounding = 1e-10 * shot.loss * (trial.gap < shot.gap / 2)
    return trial.loss + GAP_WEIGHT * trial.gap < shot.loss + GAP_WEIGHT * shot.gap + rounding


def _occam_factor(shot: Shot) -> float:
    """The constants' Occam factor, but for the widths of their prior."""
    svd = JacobianSVD.of(r_factor_of_shot(shot))
    sizes = svd.norms * svd.singular_values / math.sqrt(shot.loss / len(shot.residuals) + 1e-300)
    return float(np.log(sizes[svd.singular_values > UNDETERMINED]).sum())


def _truncated(svd: JacobianSVD, least: float) -> JacobianSVD:
    return svd._replace(singular_values=svd.singular_values * (svd.singular_values > least))


def r_factor_of_shot(shot: Shot) -> np.ndarray:
    width = shot.residuals.shape[1]
    return r_factor_of(np.vstack([shot.residuals, np.zeros((width, width))]))
