"""The user's table, checked, in float64 and in the user's units."""

import contextvars
import dataclasses
import functools
import hashlib
import importlib
import json
import math
import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import numpy as np

from gesr_jax.language.tree import values
from gesr_jax.problem import categories as encoding, groups as grouping
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.knowledge.rules import Knowledge
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables
from gesr_jax.problem.measures import relative_weights

FLOAT64_PRECISION = 3e-13  # room for rounding inside a formula, and for text with 15 digits
FLOAT32_PRECISION = 5e-7
SMALLEST_TARGET = 1e-280  # errors of such values are too near the end of float64
WIDE_RATIO = 50
LEAST_GROUP_ROWS = 32  # in a sample
PART_ROWS = 1 << 16


@dataclasses.dataclass(frozen=True, eq=False)
class Problem:
    names: tuple[str, ...]
    columns: np.ndarray  # [D, N]
    y: np.ndarray  # [N]
    weights: np.ndarray  # [N], positive, with a mean of 1
    precision: float  # a fit to this relative error is exact
    labelled: bool  # whether the names are the user's own
    sigma: float | None  # if errors were given: that of a row of weight 1
    target: str = "y"
    numbered: bool = False  # whether the columns bore pandas' labels 0, 1, ...
    copies: dict[int, int] = dataclasses.field(default_factory=dict)  # column: an earlier equal one
    groups: np.ndarray | None = None  # [N]: places in `group_labels`
    group_labels: tuple[Any, ...] = ()
    group_column: str | None = None
    knowledge: Knowledge = dataclasses.field(default_factory=Knowledge)
    x_sigma: np.ndarray | None = None  # [D, N], if errors were given; 0 for an exact column
    # The levels of each categorical column, whose indicators are among `names` and `columns`.
    categories: encoding.Categories = dataclasses.field(default_factory=dict)
    outcome: tuple[str, ...] = ()  # the labels that 0 and 1 stand for, if y held labels
    trials: float = 1.0  # the weight, as it was given, of a row whose weight here is 1

    @property
    def rows(self) -> int:
        return len(self.y)

    def sample(self, rows: int, rng: np.random.Generator) -> "Problem":
        """Random rows, with some of the heaviest, and the extremes, where formulas tend to fail."""
        return self if rows >= self.rows else self._of_rows(self._drawn(rows, rng))

    def thinned(self, rows: float) -> "Problem":
        """About so many rows, from all over the table and in its order, and those of a sample."""
        if rows >= self.rows:
            return self
        rng, count = np.random.default_rng(0), int(rows)
        spread = ((np.arange(count) + rng.random(count)) * (self.rows / count)).astype(int)
        kept = np.zeros(self.rows, bool)
        kept[spread] = kept[self._extreme_rows] = kept[self._drawn(min(count, 2000), rng)] = True
        return self._of_rows(np.flatnonzero(kept))

    def part(self, first: int = 0) -> "Problem":
        """A view of so few rows that they stay in cache. Their weights are as in the whole."""
        return self._taken(slice(first, first + PART_ROWS))

    def total(self, of_part: Callable[["Problem"], Any]) -> Any:
        """The sum over all parts. They are done in parallel, and added in order."""
        if self.rows <= PART_ROWS:
            return of_part(self)
        with ThreadPoolExecutor(os.cpu_count()) as pool:
            parts = map(self.part, range(0, self.rows, PART_ROWS))
            terms = [pool.submit(contextvars.copy_context().run, of_part, part) for part in parts]
            return sum(term.result() for term in terms)

    def _drawn(self, rows: int, rng: np.random.Generator) -> list[int]:
        drawn = rng.choice(self.rows, rows, replace=False).tolist()
        if self.weights.min() < self.weights.max():
            priority = self.weights / (1 - rng.random(self.rows))
            drawn = np.argpartition(-priority, rows // 2)[: rows // 2].tolist() + drawn
        chosen = list(dict.fromkeys(self._extreme_rows[: rows // 8] + drawn))[:rows]
        if self.groups is not None:
            count = len(self.group_labels)
            each = max(rows // count, LEAST_GROUP_ROWS)
            members = (np.flatnonzero(self.groups == group) for group in range(count))
            chosen = [row for group in members for row in rng.permutation(group)[:each].tolist()]
        return chosen

    def _of_rows(self, rows: Any) -> "Problem":
        taken = self._taken(rows)
        mean = float(taken.weights.mean())
        return dataclasses.replace(
            taken,
            columns=np.ascontiguousarray(taken.columns),
            weights=taken.weights / mean,
            sigma=None if self.sigma is None else self.sigma / mean**0.5,
            trials=self.trials * mean,
        )

    def _taken(self, rows: Any) -> "Problem":
        return dataclasses.replace(
            self,
            columns=self.columns[:, rows],
            y=self.y[rows],
            weights=self.weights[rows],
            groups=None if self.groups is None else self.groups[rows],
            x_sigma=None if self.x_sigma is None else self.x_sigma[:, rows],
        )

    def with_target(self, y: np.ndarray) -> "Problem":
        return dataclasses.replace(self, y=y)

    def of_largest_group(self) -> "Problem":
        """Rows that share all their constants."""
        if self.groups is None:
            return self
        group = self._of_rows(self.groups == np.bincount(self.groups).argmax())
        return dataclasses.replace(group, groups=None)

    def of_few_groups(self, least: int, rows: int) -> "Problem":
        """Groups from all over the table: at least so many, and enough for about so many rows."""
        count = len(self.group_labels)
        wanted = max(least, math.ceil(count * rows / self.rows))
        if self.groups is None or wanted >= count:
            return self
        kept = np.linspace(0, count - 1, wanted).round().astype(int)
        few = self._of_rows(np.flatnonzero(is_kept := np.isin(self.groups, kept)))
        labels = tuple(self.group_labels[group] for group in kept)
        return dataclasses.replace(
            few, groups=kept.searchsorted(self.groups[is_kept]), group_labels=labels
        )

    def relaxed(self) -> "Problem":
        """Without limits or a shape, and with squared errors in place of a robust loss."""
        loss = Loss() if self.knowledge.loss.is_robust else self.knowledge.loss
        knowledge = dataclasses.replace(self.knowledge, limits=None, shape=None, loss=loss)
        return dataclasses.replace(self, knowledge=knowledge)

    def substituted(self, change: ChangeOfVariables, relative: bool = False) -> "Problem":
        """The same errors, in the new variables. A row on which those fail has weight 0."""
        columns = change.group_values(self.columns)
        unit = values(change.prefactor.tree(), self.columns)
        with np.errstate(all="ignore"):
            context = change.context
            y, derivative = context.linearised(self.columns, self.y) if context else (self.y, 1)
            y, unit = y / unit, unit * derivative
            usable = np.isfinite(columns).all(axis=0) & np.isfinite(y) & np.isfinite(unit)
            sizes = np.where(usable, 1.0 if relative else np.abs(unit), 0)
            weights = self.weights * (sizes / sizes.max()) ** (2 - self.knowledge.loss.is_robust)
        rows = np.where(usable, np.arange(len(y)), np.argmax(usable))
        weights /= weights.mean()
        return dataclasses.replace(
            self, columns=columns[:, rows], y=y[rows], weights=weights, copies={}, x_sigma=None
        )

    def with_indicators(self) -> "Problem":
        """With a column for each group after the named ones, which is 1 in that group alone."""
        if self.groups is None:
            return self
        return self.with_exact_columns(grouping.indicators(self.groups, len(self.group_labels)))

    def with_exact_columns(self, columns: np.ndarray) -> "Problem":
        """With these after its own."""
        padding = ((0, len(columns)), (0, 0))
        x_sigma = None if self.x_sigma is None else np.pad(self.x_sigma, padding)
        columns = np.vstack([self.columns, columns])
        return dataclasses.replace(self, columns=columns, x_sigma=x_sigma)

    @functools.cached_property
    def digest(self) -> str:
        """SHA-256 of all that a search takes from the table."""
        digest = hashlib.sha256(json.dumps([self.names, self.precision, self.sigma]).encode())
        for part in (self.columns, self.y, self.weights):
            digest.update(np.ascontiguousarray(part, "<f8").data)
        if self.groups is not None:
            digest.update(json.dumps([self.group_labels, self.groups.tolist()]).encode())
        if self.x_sigma is not None:
            digest.update(np.ascontiguousarray(self.x_sigma, "<f8").data)
        if self.categories or self.outcome:
            digest.update(json.dumps([self.categories, self.outcome]).encode())
        return digest.hexdigest()

    def with_known_indicators(self, text: str) -> str:
        """A formula that the user wrote, in terms of `names`."""
        return encoding.with_known_indicators(text, self.names, self.categories)

    @functools.cached_property
    def constant_columns(self) -> list[int]:
        measured = self.columns[: len(self.names) - len(self.knowledge.known)]
        return [index for index, column in enumerate(measured) if column.min() == column.max()]

    def proportional_to(self, column: int) -> list[int]:
        """The other columns that are multiples of it, to within rounding."""
        reference = self.columns[column]
        peak = max(self._extreme_rows, key=lambda row: abs(reference[row]))
        with np.errstate(all="ignore"):
            factors = self.columns[:, peak] / reference[peak]

        def holds(other: int, rows: slice) -> bool:
            multiple = factors[other] * reference[rows]
            return np.allclose(self.columns[other, rows], multiple, rtol=self.precision, atol=0)

        others = np.flatnonzero(np.isfinite(factors) & (factors != 0)).tolist()
        return [o for o in others if o != column and holds(o, slice(16)) and holds(o, slice(None))]

    @property
    def searched_columns(self) -> list[int]:
        idle = {*self.constant_columns, *self.copies}
        return [column for column in range(len(self.columns)) if column not in idle]

    def distinct_points(self, columns: Iterable[int]) -> int:
        """How many different rows these columns have."""
        return _distinct([self.columns[column] for column in columns])

    @functools.cached_property
    def independent_rows(self) -> int:
        """Repeated rows are further evidence only if a repeat can come out differently."""
        points = _distinct(list(self.columns))
        are_copies = points < self.rows and points == _distinct([*self.columns, self.y])
        return points if are_copies else self.rows

    @functools.cached_property
    def _extreme_rows(self) -> list[int]:
        vectors = (self.y, *self.columns)
        return [int(pick(vector)) for vector in vectors for pick in (np.argmin, np.argmax)]

    @functools.cached_property
    def spans_decades(self) -> bool:
        """Whether squared errors would let the large targets drown the rest."""
        if self._target_sizes.size < 4:
            return False
        low, middle, high, top = np.quantile(self._target_sizes, [0.1, 0.5, 0.9, 1])
        return bool(high / WIDE_RATIO > low or top / WIDE_RATIO > middle)

    @functools.cached_property
    def target_floor(self) -> float:
        """Relative errors are relative to |y| plus this, so that a y near 0 does not rule."""
        sizes = self._target_sizes
        return float(max(np.quantile(sizes, 0.05), 1e-100 * sizes.max())) if sizes.size else 1.0

    @property
    def rounding_floor(self) -> float:
        """The same for rounding errors, which stay large in a y that is small by cancellation."""
        return min(self.target_floor * 1e4, max(self.target_floor, 0.1 * np.abs(self.y).mean()))

    def error_weights(self, floor: float | None, expected: np.ndarray | None = None) -> np.ndarray:
        """[N]: each row's factor on its error, which is relative if there is a `floor`.

        Errors relative to y itself favour the rows that came out low, which biases a fit, so
        they are relative to the `expected` values where those are near.
        """
        sqrt_weights, sizes = np.sqrt(self.weights), np.abs(self.y)
        if floor is None:
            return sqrt_weights
        if expected is not None:
            sizes = np.fmin(np.fmax(np.abs(expected), sizes / 2), sizes * 2)
        return sqrt_weights * relative_weights(sqrt_weights * sizes, floor)

    @property
    def _target_sizes(self) -> np.ndarray:
        sizes = np.sqrt(self.weights) * np.abs(self.y)
        return sizes[sizes > 0]


def _distinct(columns: list[np.ndarray]) -> int:
    """Counts different rows by a hash, since sorting whole rows is slow."""
    mixed = np.zeros(len(columns[0]) if columns else 1, np.uint64)
    for column in columns:
        mixed = (mixed ^ column.view(np.uint64)) * np.uint64(0x9E3779B97F4A7C15)
        mixed ^= mixed >> np.uint64(32)
    return 1 + int(np.count_nonzero(np.diff(np.sort(mixed))))


if not TYPE_CHECKING:  # so that mypy still refuses a name that is not here

    def __getattr__(name: str) -> Any:
        """Release 0.3.0 had `check_problem` here. It loads on use, since its file imports this."""
        if name != "check_problem":
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return importlib.import_module("gesr_jax.problem.checking").check_problem
