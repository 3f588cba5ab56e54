"""Turns systems that were fitted by shooting into formulas with error bars."""

import dataclasses
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gesr_jax.dynamics.fitted import Start
from gesr_jax.dynamics.posterior import Judged, Posterior, places
from gesr_jax.dynamics.shooting import UNDETERMINED, Shooting, Shot, r_factor_of_shot
from gesr_jax.dynamics.weak_form import NOTHING, with_known_terms
from gesr_jax.language.printing import with_printed_signs
from gesr_jax.language.tree import Node
from gesr_jax.problem.measures import probabilities
from gesr_jax.problem.noise import NoiseModel
from gesr_jax.results.formula import Formula, make_formula
from gesr_jax.results.uncertainty import Uncertainty
from gesr_jax.selection import error_bars
from gesr_jax.problem.options import Options
from gesr_jax.selection.polish import Polisher
from gesr_jax.selection.refit import JacobianSVD
from gesr_jax.selection.rivals import MOST_RIVALS, RIVAL_MARGIN, parts_from, twins
from gesr_jax.selection.snapping import round_constants

LISTED, NEGLIGIBLE = 10, 20.0  # candidates; nats behind the best, from where none is listed


class Estimate(NamedTuple):
    """All of a system's constants together. Axes: C constants, R directions that are determined."""

    factor: np.ndarray  # [C, R]: the covariance is factor @ factor.T
    null_space: np.ndarray  # [C, C - R]
    spare_rows: int
    reduced_chi_square: float | None
    has_converged: bool
    starts: tuple[Start, ...]
    noise: list[float]  # by measured state: the deviation of a typical sample
    noise_models: list[NoiseModel]

    def applied_to(self, uncertainty: Uncertainty, own: slice | list[int]) -> Uncertainty:
        """The factors of all equations keep the same columns, and so their covariances too."""
        return dataclasses.replace(
            uncertainty,
            factor=self.factor[own],
            null_space=self.null_space[own],
            undetermined=self.null_space[own].any(axis=1),
            spare_rows=self.spare_rows,
            reduced_chi_square=self.reduced_chi_square,
            converged=self.has_converged,
        )


class Reported(NamedTuple):
    formulas: tuple[Formula, ...]  # of the equations that were searched for
    estimate: Estimate
    length: float
    probability: float = 1.0


def estimate_of(shot: Shot, shooting: Shooting, is_fixed: np.ndarray | None = None) -> Estimate:
    """Correlated errors widen it. The constants that `is_fixed` marks have no error."""
    grid, scatter, errors = shooting.grid, shooting.scatter, shooting.errors(shot)
    is_free = np.ones(len(shot.constants), bool) if is_fixed is None else ~is_fixed
    columns = shot.residuals[:, np.append(is_free, True)]
    svd = JacobianSVD.of(r_factor_of_shot(shot._replace(residuals=columns)))
    is_seen, count = svd.singular_values > UNDETERMINED, int(scatter.counts.sum())
    free_starts = np.count_nonzero(shot.links.variances[grid.is_start])
    spare = max(count - int(is_seen.sum() + free_starts), 1)
    correlation, is_given = scatter.correlation(errors), scatter.kind == "sigma"
    variance = 1 if is_given else shot.loss / spare
    deviation = math.sqrt(variance * (1 + correlation) / (1 - correlation))

    factor, null_space = (np.zeros((len(is_free), n.sum())) for n in (is_seen, ~is_seen))
    factor[is_free] = deviation * svd.vectors[is_seen].T / svd.singular_values[is_seen]
    null_space[is_free] = svd.vectors[~is_seen].T * (np.abs(svd.vectors[~is_seen].T) > 1e-4)
    for part in (factor, null_space):
        part[is_free] /= svd.norms[:, None]
    ratios = np.sqrt(scatter.variances(errors) * count / spare) ** (not is_given)
    models = [
        dataclasses.replace(model, size=float(size), correlation=correlation, along="t" if correlation else None)
        for model, size in zip(scatter.models, ratios * (scatter.typical if is_given else [m.size for m in scatter.models]), strict=True)
    ]
    chi_square, noise = shot.loss / spare if is_given else None, (ratios * scatter.typical).tolist()
    starts = _starts(shot, shooting, factor, null_space, deviation)
    return Estimate(factor, null_space, spare, chi_square, shot.has_converged, starts, noise, models)


def _starts(shot: Shot, shooting: Shooting, factor: np.ndarray, null_space: np.ndarray, deviation: float) -> tuple[Start, ...]:
    grid, starts = shooting.grid, []
    for node, covariance in zip(grid.firsts, shot.smoother.covariances(grid.firsts), strict=True):
        variances, directions = np.linalg.eigh(covariance)
        own = deviation * directions * np.sqrt(variances.clip(0))
        whole = np.hstack([shot.moves[node, :, :-1] @ factor, own]) * grid.sizes[:, None]
        # Only an unmeasured state's first value is a constant, which it then follows exactly.
        is_free = (shot.links.effects[node] @ np.abs(null_space)).any(axis=1)
        label, rows = grid.labels[grid.trajectories[node]], tuple(map(tuple, whole.tolist()))
        starts.append(Start(label, float(grid.t[node]), tuple(shot.nodes[:, node].tolist()), rows, tuple(is_free.tolist())))
    return tuple(starts)


def ranked_systems(
    systems: Sequence[Judged], share: float, posterior: Posterior, options: Options, out_of_time: Callable[[], bool]
) -> list[Reported]:
    """The distinct ones among `systems`, which come likeliest first, with their probabilities."""
    if not systems:
        return []
    near = [s for s in systems[: 3 * LISTED] if s.length(share) < systems[0].length(share) + NEGLIGIBLE]
    columns = zip(zip(*(system.expanded for system in near), strict=True), posterior.form.problems, strict=True)
    hypotheses = list(zip(*(twins(trees, problem) for trees, problem in columns), strict=True))
    found: dict[tuple[int, ...], Reported] = {}
    for system, hypothesis in zip(near, hypotheses, strict=True):
        if len(found) >= LISTED or (found and out_of_time()):
            break
        if hypothesis not in found and (reported := _reported(system, share, posterior, options)):
            found[hypothesis] = reported
    if not found:
        return []
    chances = probabilities([reported.length for reported in found.values()]).tolist()
    ranked = [r._replace(probability=p) for r, p in zip(found.values(), chances, strict=True)]
    return _with_rivals(ranked, list(found), [s.trees for s in near], posterior)


def _with_rivals(
    ranked: list[Reported], hypotheses: list[tuple[int, ...]], trees: list[tuple[Node, ...]], posterior: Posterior
) -> list[Reported]:
    """A formula's probability is that of all the systems which have it."""
    table = [list(reported.formulas) for reported in ranked]
    for index, problem in enumerate(posterior.form.problems):
        kinds, rivals = [hypothesis[index] for hypothesis in hypotheses], []
        for place, (formulas, kind) in enumerate(zip(table, kinds, strict=True)):
            chance = sum(r.probability for r, k in zip(ranked, kinds, strict=True) if k == kind)
            formulas[index] = dataclasses.replace(formulas[index], probability=min(chance, 1))
            is_near = ranked[place].length < ranked[0].length + RIVAL_MARGIN
            is_new = is_near and place > 0 and kinds.index(kind) == place
            if is_new and parts_from(trees[kinds[0]][index], trees[kind][index], problem):
                rivals.append(formulas[index])
        table[0][index] = dataclasses.replace(table[0][index], rivals=tuple(rivals[:MOST_RIVALS]))
    return [r._replace(formulas=tuple(formulas)) for r, formulas in zip(ranked, table, strict=True)]


def _reported(system: Judged, share: float, posterior: Posterior, options: Options) -> Reported | None:
    form, shooting, trees, rough = posterior.form, posterior.shooting, [], []
    for index, (tree, problem) in enumerate(zip(system.trees, form.problems, strict=True)):
        evidence, plain = posterior.linearised(system, index), tree
        if not problem.group_labels:  # a constant by group is printed by name
            polisher = Polisher(evidence, options, lambda: False)
            fitted = polisher.plainly_written(polisher.fit(tree, steps=0))
            plain = with_printed_signs(round_constants(fitted, evidence))
        trees.append(tree if problem.knowledge.violations(plain, True) else plain)
        # This decides which snapped numbers count as fitted, and what the data would make of them.
        if not (uncertainty := error_bars.of_found(trees[-1], evidence)):
            return None
        rough.append(with_known_terms(trees[-1], uncertainty, form.known[index], evidence))
    field = dataclasses.replace(form, known=(NOTHING,) * len(trees)).field(free := tuple(u.tree for _, u in rough), is_precise=True)
    (shot,) = shooting.run([shooting.fit(field, field.constants, system.shot.nodes, 0)])
    if not shot:
        return None
    estimate = estimate_of(shot._replace(has_converged=system.shot.has_converged), shooting)
    length = system.length(share)
    formulas = (
        make_formula(whole, problem, estimate.applied_to(uncertainty, own), length)
        for (whole, uncertainty), problem, own in zip(rough, form.problems, places(free), strict=True)
    )
    return Reported(tuple(formulas), estimate, length)
