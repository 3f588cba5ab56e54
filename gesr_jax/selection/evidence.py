"""Minus the log posterior of a formula, which is also the length of the data's description.

It is the likelihood at the best fit, the Occam factor of the constants, and the prior of the form.
"""

import functools
import math
from collections.abc import Iterable

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.exact import exact_form
from gesr_jax.language.jacobian import Program
from gesr_jax.language.tree import Node, constant, thawed, values
from gesr_jax.problem.group_constants import GroupConstants
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.measures import NODE_COST
from gesr_jax.problem.noise import NoiseModel
from gesr_jax.problem.problem import Problem
from gesr_jax.results.uncertainty import Uncertainty
from gesr_jax.selection.by_group import LeastSquaresByGroup, split_rows
from gesr_jax.selection.prior import BASE_COST, cost_of_details, is_rate_as_base, prior_cost
from gesr_jax.selection.refit import CHUNK_ROWS, Fitted, LeastSquares, Rows, column_norms, refit_by

FUNCTION_COST = 1.0  # on top, for the rarer operators
MAGNITUDE_COST = 1.5  # to place a free constant's leading digit
CONSTANT_COST = 0.5  # for the sign and the order of magnitude of a free constant
LEAST_EFFECT = 0.2  # of the target's spread; a constant's prior is wide enough to move it so far
SPREAD_COST = 1.5  # for how far a constant differs between groups
LEAST_SPREAD = 3.0  # so that groups which differ by chance alone share their constant
ILL_CONDITIONED = 5.0  # times the size of the target
FEW_ROWS, MOST_OUTLIERS = 500, 4  # in a larger table, single rows carry little weight
FLOAT32_LIMIT = 1e-11  # below this share of the variance, the search cannot see what is left
ROUGH_LOSS = 0.1
CLOSE = 1e-9  # a loss this low means a law or an interpolation, perhaps not yet fully fitted


class Evidence:
    """Judges formulas on a table whose errors are all of one size, or `relative` to the target.

    Losses here are shares of the target's variance, so nothing overflows at any magnitude.
    """

    def __init__(
        self, problem: Problem, relative: float | None = None, guide: Node | None = None
    ) -> None:
        """Errors are relative to `relative` plus the size of y, or of `guide` if there is one."""
        self.problem, self.relative, self.guide = problem, relative, guide
        self.table, self.reported_loss = problem, problem.knowledge.loss  # for `Formula.loss`
        y, expected = problem.y, None if guide is None else values(guide, problem.columns)
        base_unit = 1.0 if relative else float(np.abs(y).max()) or 1.0
        sqrt_weights = problem.error_weights(relative, expected) / base_unit
        shares = (sqrt_weights / sqrt_weights.max()) ** 2
        centre = y[np.argmax(shares)]  # so that a constant target's mean is exactly its value
        self.mean = float(centre + np.sum((y - centre) * (shares / shares.sum())))
        size = math.sqrt(np.sum((sqrt_weights * y) ** 2)) or 1.0
        variation = math.sqrt(np.sum((sqrt_weights * (y - self.mean)) ** 2))
        spread = max(variation, problem.precision * size)
        self.rows = Rows(problem.columns, y, sqrt_weights / spread)
        self.unit = base_unit * spread  # the error of a typical row that adds 1 to the loss
        self.log_unit = -float(np.mean(np.log(self.rows.sqrt_weights)))  # to compare error models
        # Rounding is relative to the values, but must not excuse missing all their variation.
        self.floor = min((problem.precision * size / spread) ** 2, 1e-4)
        # With known errors: the loss that they explain. Fitting closer than that earns little.
        known = 0.0 if problem.sigma is None else min(problem.sigma / self.unit, 1e100)
        self._expected_loss = problem.rows * known * known
        # The standard errors from which an autocorrelation counts; None for independent errors.
        self.least_correlation: float | None = None
        # Polishing comes back to the same trees by many ways.
        self._rough: dict[Node, tuple[float, float]] = {}
        self._fits: dict[tuple[Node, int], Fitted] = {}

    @property
    def noise_kind(self) -> str:
        is_relative = self.relative is not None or self.reported_loss == Loss("relative")
        return "proportional" if is_relative else "constant"

    @property
    def known_deviation(self) -> float | None:
        """Of one row's error, in the units of `rows`, unless the fit has to tell."""
        return math.sqrt(self._expected_loss / self.problem.rows) or None

    def noise_model(self, deviation: float) -> NoiseModel:
        size, problem = deviation * self.unit, self.problem
        if self.relative is None and self.noise_kind == "proportional":  # weights hold 1 / y^2
            size /= float(np.mean(np.sqrt(problem.weights) * np.abs(problem.y)))
        return NoiseModel(self.noise_kind, size, self.relative or 0.0)

    def residuals(self, tree: Node) -> np.ndarray:
        """[N], each scaled so that all should scatter alike."""
        return self.rows.errors(values(tree, self.rows.columns))

    @property
    def effective_rows(self) -> float:
        """How many independent errors a loss is made of."""
        return self.problem.independent_rows

    def on(self, problem: Problem) -> "Evidence":
        """The same model of the errors, for other rows."""
        return self if problem is self.problem or problem is self.table else self._anew(problem)

    def _anew(self, problem: Problem) -> "Evidence":
        return Evidence(problem, self.relative, self.guide)

    def about(self, tree: Node) -> "Evidence":
        """For this formula's error bars, where those depend on a linearisation."""
        return self

    def loss(self, tree: Node) -> float:
        with np.errstate(all="ignore"):
            return self._solver(tree).loss(tree.free_values())

    def fit(self, tree: Node, steps: int = 25) -> Fitted:
        if (tree, steps) not in self._fits:
            self._fits[tree, steps] = refit_by(self._solver(tree), tree, steps, 1e-5 * self.floor)
        return self._fits[tree, steps]

    def _solver(self, tree: Node) -> LeastSquares:
        """By group where there are rows enough to repay a call for each."""
        if self.problem.groups is not None and len(self.rows.y) > CHUNK_ROWS:
            by_group = GroupConstants.of(self.problem)
            if not self.rows.linear_map and LeastSquaresByGroup.suits(tree, by_group):
                return LeastSquaresByGroup(tree, self.rows_by_group, by_group)
        return LeastSquares(tree, self.rows)

    @functools.cached_property
    def rows_by_group(self) -> list[Rows]:
        return split_rows(self.rows, self.problem)

    def is_exact(self, loss: float) -> bool:
        return loss <= self.floor

    def noise(self, fitted: Fitted) -> float:
        """The rise in loss that is one unit of chi-square."""
        spare_rows = max(self.problem.rows - len(fitted.r_factor) + 1, 1)
        if self.is_exact(fitted.loss):
            return self.floor / 100
        return max(fitted.loss / spare_rows, self._expected_loss / self.problem.rows)

    def negligible(self, fitted: Fitted) -> float:
        """The rise in loss that rounding the constants may cause."""
        return self.floor / 100 if self.is_exact(fitted.loss) else 1e-7 * fitted.loss

    def final_fit(self, fitted: Fitted) -> tuple[Fitted, "Evidence"]:
        """The fit that is reported, and the evidence whose loss it minimises."""
        return fitted, self

    def reported(
        self, tree: Node, error_bars: Uncertainty, fitted: Fitted
    ) -> tuple[Node, Uncertainty]:
        """What the user is given for a formula that was judged so."""
        return tree, error_bars

    def length(
        self, tree: Node, loss: float, r_factor: np.ndarray | None = None, is_given: bool = False
    ) -> float:
        """Minus the log posterior. Without the R factor of a fit, the constants' part is rough.

        The numbers of a formula that `is_given` by the user are knowledge, and no coincidence.
        """
        count, problem, points = len(tree.free_values()), self.problem, self.points(tree, loss)
        if loss == math.inf or count >= points:
            return math.inf
        errors, digits = self.cost_of_errors(loss)
        fitted = None if r_factor is None else Fitted(tree, loss, r_factor)
        form = GroupConstants.of(problem).instance(tree, 0) if problem.group_labels else tree
        # Of formulas that are exact, or all but, the shortest is wanted, however it is written.
        is_law = loss <= max(self.floor, FLOAT32_LIMIT) and count <= max(points // 3, 2)
        if is_law or problem.knowledge.prior == "uniform":
            by_group = (count - len(form.free_values())) * (MAGNITUDE_COST + digits)
            further_digits = self._cost_of_ill_conditioning(fitted) if fitted else 0
            return errors + cost_of_nodes(form.walk(), digits) + by_group + further_digits
        occam = self._occam(fitted) if fitted else count * digits
        if tree.token == op.CONSTANT and not self.rows.loss:  # noise is as often as not about 0
            at_zero = self.cost_of_errors(self.loss(constant(0)))[0] - errors - CONSTANT_COST
            occam = -float(np.logaddexp(-occam, np.fmax(-at_zero, -np.inf)))
        form = thawed(form) if is_given else form
        structure = prior_cost(form, len(problem.names)) + cost_of_details(form, problem.rows)
        return errors + structure + CONSTANT_COST * count + occam

    def rough(self, tree: Node) -> tuple[float, float]:
        """Its length and its loss, without a fit."""
        if tree not in self._rough:
            loss = self.loss(tree)
            self._rough[tree] = self.length(tree, loss), loss
        return self._rough[tree]

    def cost_of_form(self, tree: Node) -> float:
        """Its length without the errors, as for a rough fit."""
        return self.length(tree, ROUGH_LOSS) - self.cost_of_errors(ROUGH_LOSS)[0]

    @np.errstate(all="ignore")
    def _occam(self, fitted: Fitted) -> float:
        """Laplace's approximation, for constants whose prior is as wide as they are large.

        Each has at least the width that one row would leave it, since some may act alike.
        One that differs by group is a common value, and deviations as wide as they turn out to be.
        """
        widths, common = _prior_widths(fitted.tree, self.problem)
        effects = np.nan_to_num(fitted.r_factor[:-1, :-1] @ widths)
        sizes = np.hypot.reduce(effects, axis=0, initial=0)
        if common == len(sizes):  # a constant near 0 could as well have been large
            directions = fitted.r_factor[:-1, :-1] / column_norms(fitted.r_factor)
            effects[:, sizes < LEAST_EFFECT] = LEAST_EFFECT * directions[:, sizes < LEAST_EFFECT]
        if (offset := _place_of_offset(fitted.tree)) is not None:
            # It is the level at the middle of the data, wherever the columns have their zero.
            level = fitted.r_factor[:-1, offset]
            effects -= np.nan_to_num(np.outer(level, level @ effects) / (level @ level))
            effects[:, offset] = level * self.mean
        if not np.isfinite(effects).all():  # as for a constant that has run off to 1e308
            return math.inf
        ratios = np.linalg.svd(effects, compute_uv=False) ** 2 / self.noise(fitted)
        least = np.where(np.arange(len(ratios)) < common, self.effective_rows, LEAST_SPREAD)
        varying = widths.shape[1] - len(widths)
        return float(np.log(ratios + least).sum() / 2) + SPREAD_COST * varying

    def cost_of_errors(self, loss: float) -> tuple[float, float]:
        """Also that of a constant's digits."""
        rows = self.effective_rows
        if self.is_exact(loss):
            # Past an exact fit more digits are no burden, and the smaller formula should win.
            return 0.5 * rows * math.log(self.floor), 3.0
        level = max(loss, self._expected_loss)
        errors = 0.5 * rows * (math.log(level) + loss / level - 1)
        return errors, 0.5 * math.log(rows / min(level, 1))  # as many as the errors warrant

    def _cost_of_ill_conditioning(self, fitted: Fitted) -> float:
        """The further digits of constants that move the formula by much more than its own size.

        Such are the frequency of a sinusoid that fits the noise, and large terms that cancel.
        """
        if self.rows.loss or not self.floor < fitted.loss < math.inf:
            return 0.0
        with np.errstate(all="ignore"):
            effects = np.abs(fitted.tree.free_values()) * column_norms(fitted.r_factor)
            return float(np.log(np.fmax(effects / (ILL_CONDITIONED * self._size), 1)).sum())

    @functools.cached_property
    def _size(self) -> float:
        return max(float(np.linalg.norm(self.rows.errors(0.0))), 1.0)

    def saving_on_outliers(self, tree: Node, loss: float) -> float:
        """The nats saved by stating a few outliers one by one."""
        if self.problem.rows > FEW_ROWS or loss <= max(self._expected_loss, self.floor):
            return 0.0
        # The constants take up as many rows, or leaving some out would let them meet the rest.
        rows = self.problem.independent_rows - len(tree.free_values())
        columns, y, sqrt_weights, *_ = self.rows
        with np.errstate(all="ignore"):
            predicted, jacobian = Program(tree).jacobian(tree.free_values(), columns, sqrt_weights)
        jacobian = jacobian.T / (np.abs(jacobian).max(axis=1, initial=0) + 1e-300)
        errors, kept = (predicted - y) * sqrt_weights, np.ones(len(y), bool)
        plain, saving = 0.5 * rows * math.log(np.mean(errors**2)), 0.0
        least = max(self._expected_loss, self.floor) / len(y)
        for count in range(1, min(rows // 7, MOST_OUTLIERS) + 1):
            kept[np.argmax(np.abs(errors) * kept)] = False
            # The outliers had pulled the constants their way.
            errors = errors - jacobian @ np.linalg.lstsq(jacobian[kept], errors[kept])[0]
            rest = max(np.mean(errors[kept] ** 2), least)
            outliers = np.log(np.maximum(errors[~kept] ** 2, rest)).sum()
            cost = 0.5 * ((rows - count) * math.log(rest) + outliers) + count * math.log(4 * rows)
            saving = max(saving, plain - float(cost))
        return saving

    def points(self, tree: Node, loss: float) -> int:
        """How many points the formula has to meet. With as many constants it could meet any."""
        if loss > CLOSE:
            return max(self.problem.independent_rows, 2)
        return max(self.problem.distinct_points(tree.columns()), 2)


def _place_of_offset(tree: Node) -> int | None:
    """Among the free constants, that of one which is added to all the rest."""
    if tree.token not in (op.ADD.token, op.SUB.token):
        return 0 if tree.token == op.CONSTANT else None
    left, right = map(_place_of_offset, tree.children)
    return left if right is None else len(tree.children[0].free_values()) + right


def _prior_widths(tree: Node, problem: Problem) -> tuple[np.ndarray, int]:
    """A factor [F, K] of the constants' prior covariance, and how many the form itself has."""
    constants = np.array(tree.free_values())
    if not problem.group_labels:
        return np.diag(constants), len(constants)
    by_group, means = GroupConstants.of(problem), []
    marked = by_group.replaced(tree, lambda _: Node(op.PAD)).walk()
    counts = [by_group.count if n.token == op.PAD else 1 for n in marked if n.token <= op.CONSTANT]
    if sum(counts) != len(constants):  # some group's value is frozen
        return np.diag(constants), len(constants)
    owners, widths = np.repeat(np.arange(len(counts)), counts), constants.copy()
    for members in (owners == place for place, count in enumerate(counts) if count > 1):
        widths[members] = constants[members].std(ddof=1)
        means.append(members * constants[members].mean())
    return np.column_stack([np.diag(widths), *means]), len(counts)


def cost_of_nodes(nodes: Iterable[Node], digits: float) -> float:
    return sum(NODE_COST + _extra_cost(node, digits) for node in nodes)


def _extra_cost(node: Node, digits: float) -> float:
    if node.token == op.CONSTANT:
        return MAGNITUDE_COST + digits
    if node.token == op.FROZEN:
        exact = exact_form(node.value)
        return min(exact.cost - 1, digits) if exact else digits
    if is_rate_as_base(node):
        return BASE_COST
    return FUNCTION_COST * (bool(node.children) and op.BY_TOKEN[node.token].is_transcendental)
