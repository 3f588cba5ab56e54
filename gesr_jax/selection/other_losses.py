"""Judging formulas under a loss that is not least squares."""

import dataclasses
import math
from collections.abc import Sequence

import numpy as np

from gesr_jax.language.tree import Node, constant, values
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.measures import NODE_COST
from gesr_jax.problem.noise import NoiseModel
from gesr_jax.problem.problem import Problem
from gesr_jax.results.uncertainty import Uncertainty
from gesr_jax.selection.error_bars import is_stationary
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.refit import Fitted, Rows, loss_of, refit

OUTLIER = 3.0  # standard deviations
LEAST_SHARE_VARIANCE, TINY = 0.01, 1e-30
INLIER_SHARE, GUIDES = 0.75, 10
HUBER_DEVIATIONS, LEAST_DELTA = 1.345, 1e-3  # the first loses 5% on normal errors; of y's spread


class LossEvidence(Evidence):
    """Losses are shares of the best constant's, and exactness is left to least squares."""

    def __init__(self, problem: Problem, loss: Loss) -> None:
        super().__init__(problem)
        self.kind, rows = loss, Rows(problem.columns, problem.y, np.sqrt(problem.weights), loss)
        starts = (constant(self.mean), constant(np.median(problem.y)), constant(0))
        flat = refit(min(starts, key=lambda start: loss_of(start, rows)), rows, steps=50)
        if not flat.loss < math.inf:
            raise ValueError(f"The loss {loss.name!r} is not finite for any constant prediction.")
        self.mean, self.total = flat.tree.value, flat.loss or 1.0
        self.rows = rows._replace(sqrt_weights=rows.sqrt_weights / math.sqrt(self.total))
        self.floor, self.log_unit = 1e-300, 0.0

    def _anew(self, problem: Problem) -> Evidence:
        return LossEvidence(problem, self.kind)

    def residuals(self, tree: Node) -> np.ndarray:
        columns, y, sqrt_weights, *_ = self.rows
        _, gradient, curvature = self.kind.terms(values(tree, columns), y)
        return sqrt_weights * gradient / np.sqrt(2 * curvature)

    def noise_model(self, deviation: float) -> NoiseModel:
        return NoiseModel(self.noise_kind, deviation * self.unit)

    def noise(self, fitted: Fitted) -> float:
        return fitted.loss * self.kind.power / (2 * self.problem.rows)

    def saving_on_outliers(self, tree: Node, loss: float) -> float:
        return 0.0

    def cost_of_errors(self, loss: float) -> tuple[float, float]:
        rows = self.problem.independent_rows
        level = math.log(max(loss, 1e-30)) / self.kind.power
        return rows * level, 0.5 * math.log(rows) - min(level, 0)


class Deviance(LossEvidence):
    """The likelihood of counts, or of yes-or-no outcomes and their shares.

    Counts and shares may scatter more than chance alone would make them, so they are judged by the
    extended quasi-likelihood, which also compares with that of normal errors.
    """

    def __init__(
        self, problem: Problem, loss: Loss, is_dispersed: bool = False, may_repeat: bool = False
    ) -> None:
        """With `is_dispersed`, error bars follow the scatter that is seen.

        Weights on single outcomes may only balance the classes. With `may_repeat` they are counts.
        """
        super().__init__(problem, loss)
        y, is_count = problem.y, loss.name == "poisson"
        self._is_yes_or_no = not is_count and bool(np.isin(y, (0, 1)).all())
        # The logistic loss of a share is above 0 even where it is met exactly.
        exact = np.log(y + TINY) - np.log(1 - y + TINY) if loss.name == "logistic" else y
        self._least = float(self.rows.sqrt_weights**2 @ loss.terms(exact, y)[0])
        # Weights are trials, exposures or frequencies if that makes whole numbers of the events.
        events = (1 if self._is_yes_or_no else y) * problem.weights * problem.trials
        tolerance = 1e-6 if self._is_yes_or_no else 0.05  # shares may have been rounded
        are_whole = np.allclose(events, events.round(), rtol=0, atol=tolerance)
        are_whole &= may_repeat or not self._is_yes_or_no
        self._may_repeat = may_repeat
        self._trials, self._is_dispersed = problem.trials if are_whole else 1, is_dispersed
        self._by_chance = 0.5 / self.total / self._trials  # a row's expected loss
        is_known = self._is_yes_or_no or (are_whole and not is_dispersed)
        self._expected_loss = problem.rows * self._by_chance * is_known
        if not self._is_yes_or_no:
            # The 1/6 is Nelder and Pregibon's, and keeps a count of 0 from having no variance.
            variances = y + 1 / 6 if is_count else np.maximum(y * (1 - y), LEAST_SHARE_VARIANCE)
            log_variances = np.log(2 * self.total * variances / problem.weights)
            self.log_unit = 0.5 * float(log_variances.mean())

    def _anew(self, problem: Problem) -> Evidence:
        return Deviance(problem, self.kind, self._is_dispersed, self._may_repeat)

    def dispersion(self, loss: float) -> float:
        """The variance, over that which chance alone gives."""
        return (loss - self._least) / self._by_chance / self.problem.rows

    @property
    def noise_kind(self) -> str:
        return "counts" if self.kind.name == "poisson" else self.kind.name

    def noise_model(self, deviation: float) -> NoiseModel:
        return NoiseModel(self.noise_kind, deviation * math.sqrt(2 * self.total))

    def noise(self, fitted: Fitted) -> float:
        excess = fitted._replace(loss=max(fitted.loss - self._least, TINY))
        return self._by_chance if self._is_yes_or_no else Evidence.noise(self, excess)

    def cost_of_errors(self, loss: float) -> tuple[float, float]:
        if self._is_yes_or_no:
            return loss * self.total * self._trials, 0.5 * math.log(self.problem.independent_rows)
        return Evidence.cost_of_errors(self, max(loss - self._least, TINY))


class Winsorized(Evidence):
    """Least squares, once rows further than `reach` from a guide are pulled in to that distance.

    That leaves a robust loss's minimum where it was. Otherwise the outliers would be most of the
    loss, and hide the difference between a law and a rough likeness of it.
    """

    def __init__(self, table: Problem, guide: Node, reach: float, loss: Loss) -> None:
        expected = values(guide, table.columns)
        pulled = np.clip(table.y, expected - reach, expected + reach)
        super().__init__(table.with_target(np.where(np.isfinite(pulled), pulled, table.y)))
        self.table, self._robust_loss, self._limits = table, loss, (guide, reach)
        self.reported_loss = loss if self.reported_loss.is_robust else self.reported_loss

    @property
    def noise_kind(self) -> str:
        return "heavy-tailed"

    def _anew(self, problem: Problem) -> Evidence:
        return Winsorized(problem, *self._limits, self._robust_loss)

    def final_fit(self, fitted: Fitted) -> tuple[Fitted, Evidence]:
        if self.is_exact(fitted.loss):
            return fitted, self
        robust = LossEvidence(self.table, self._robust_loss)
        return robust.fit(fitted.tree, steps=50), robust

    def reported(
        self, tree: Node, error_bars: Uncertainty, fitted: Fitted
    ) -> tuple[Node, Uncertainty]:
        """The robust minimum is not quite that of these rows, on which convergence is judged."""
        return tree, dataclasses.replace(error_bars, converged=is_stationary(fitted.r_factor, self))


def winsorized(sample: Problem, finalists: Sequence[Node]) -> Winsorized:
    """Huber's delta is taken from the errors, unless it was given."""
    rows, median = Evidence(sample).rows, np.median(sample.y)
    spread = float(np.median(np.abs(sample.y - median))) or float(np.std(sample.y)) or 1.0

    def absolute_errors(tree: Node) -> np.ndarray:
        errors = values(tree, sample.columns) - sample.y
        return np.nan_to_num(np.abs(errors), nan=np.inf, posinf=np.inf)

    def length(tree: Node) -> float:
        errors = np.sort(absolute_errors(tree))
        typical = errors[: math.ceil(INLIER_SHARE * len(errors))].mean() / spread + sample.precision
        cost = NODE_COST * tree.size + len(tree.free_values()) * (2 - math.log(min(typical, 1)))
        return sample.rows * math.log(typical) + cost if errors[-1] < math.inf else math.inf

    def deviation(tree: Node) -> float:
        spare = sample.rows / max(sample.rows - len(tree.free_values()), 1)
        return 1.4826 * spare * float(np.median(absolute_errors(tree)))

    def fitted_to_inliers(tree: Node) -> Node:
        for _ in range(4):
            weights = rows.sqrt_weights * (absolute_errors(tree) <= OUTLIER * deviation(tree))
            tree = refit(tree, rows._replace(sqrt_weights=weights), steps=8).tree
        return tree

    others = [constant(median)] * (len(finalists) != 1)  # a lone formula is the user's
    likely = sorted({*others, *finalists}, key=lambda tree: (length(tree), tree))
    guide = min(map(fitted_to_inliers, likely[:GUIDES]), key=length)
    loss, scale = sample.knowledge.loss, deviation(guide)
    if loss.name != "absolute" and loss.delta is None:
        loss = Loss("huber", max(HUBER_DEVIATIONS * scale, LEAST_DELTA * spread))
    return Winsorized(sample, guide, OUTLIER * scale, loss)
