"""What a fitted formula holds and predicts. Exports, plots and storage are built on this."""

import dataclasses
import functools
import warnings
from typing import Any, Self

import numpy as np

from gesr_jax.language.operators import CustomToken
from gesr_jax.language.printing import to_text
from gesr_jax.language.tree import Node, values
from gesr_jax.problem import categories as encoding, groups as grouping, inputs
from gesr_jax.problem.dates import Calendar
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.noise import NoiseModel
from gesr_jax.results.data_warning import DataWarning
from gesr_jax.results.extras import Extras, in_one_group, with_numbers
from gesr_jax.results.uncertainty import Uncertainty

_NO_EXTRAS = Extras()
NEAR = 0.1  # of a column's range; a row further outside it is an extrapolation


@dataclasses.dataclass(frozen=True, repr=False)
class FittedFormula:
    """`Formula` documents the public fields. What else it shows is internal, and may change."""

    tree: Node
    names: tuple[str, ...]
    loss: float
    r2: float
    labelled: bool  # whether the names are the user's
    uncertainty: Uncertainty = dataclasses.field(compare=False)
    description_length: float | None = dataclasses.field(default=None, compare=False)
    rivals: tuple[Any, ...] = dataclasses.field(default=(), compare=False)  # of its own class
    target: str = dataclasses.field(default="y", compare=False)
    numbered: bool = dataclasses.field(default=False, compare=False)  # pandas' labels 0, 1, ...
    extras: Extras = dataclasses.field(default=_NO_EXTRAS, compare=False)
    probability: float | None = dataclasses.field(default=None, compare=False)
    diagnostics: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    categories: encoding.Categories = dataclasses.field(default_factory=dict, compare=False)
    outcome: tuple[str, ...] = dataclasses.field(default=(), compare=False)
    dates: dict[str, tuple[str, str]] = dataclasses.field(default_factory=dict, compare=False)
    units: dict[str, str] = dataclasses.field(default_factory=dict, compare=False)

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the columns that it uses."""
        return tuple(self.names[c] for c in self.tree.columns() if c < len(self.names))

    @property
    def known_constants(self) -> dict[str, float]:
        """The value, in SI, of each constant given through `Units`. They print by name."""
        return dict(self.extras.known)

    @property
    def parts(self) -> dict[str, str]:
        """What was found for each function and constant of a `template`."""
        return dict(self.extras.parts)

    @property
    def groups(self) -> tuple[Any, ...]:
        """The labels of `groups=`. A constant that differs among them prints by name."""
        return self.extras.groups

    @property
    def across_groups(self) -> dict[str, tuple[float, float]]:
        """The mean and the standard deviation of each constant that differs by group."""
        extras, fitted = self.extras, self.constants
        each = {n: [fitted[extras.of_group(n, g)] for g in self.groups] for n in extras.varying}
        return {name: (float(np.mean(v)), float(np.std(v, ddof=1))) for name, v in each.items()}

    def for_group(self, label: Any) -> Self:
        """With that group's constants. Its `loss` and `r2` are still those of all groups."""
        if not self.groups:
            raise ValueError("This formula was found without groups.")
        (group,) = grouping.places(label, self.groups, 1)
        whole = (self.tree, len(self.names), self.uncertainty, self.extras)
        tree, uncertainty, extras = in_one_group(*whole, group)
        numbers = {name: f"({uncertainty.values[name]!r})" for name in self.extras.varying}
        parts = {name: with_numbers(text, numbers) for name, text in extras.parts.items()}
        extras = dataclasses.replace(extras, parts=parts)
        return dataclasses.replace(self, tree=tree, uncertainty=uncertainty, extras=extras)

    @property
    def size(self) -> int:
        """The number of operators, variables and constants."""
        return self.tree.size

    @property
    def constants(self) -> dict[str, float]:
        """The fitted numbers by name: the user's own, or c0, c1, ... from left to right."""
        return dict(self.uncertainty.values)

    @property
    def standard_errors(self) -> dict[str, float]:
        """Of each constant; infinite for those that are `undetermined`."""
        return dict(zip(self.constants, self.uncertainty.standard_errors().tolist(), strict=True))

    @property
    def covariance(self) -> np.ndarray:
        """Of the constants, in order. An undetermined one has NaN, and an infinite variance."""
        return self.uncertainty.covariance()

    @property
    def snapped(self) -> dict[str, float]:
        """For each constant snapped to an exact number, the value that the data give it."""
        return dict(self.uncertainty.snapped)

    @property
    def undetermined(self) -> tuple[str, ...]:
        """The constants that the data cannot separate from others, or say nothing about."""
        flags = self.uncertainty.undetermined
        return tuple(name for name, flag in zip(self.constants, flags, strict=True) if flag)

    @property
    def reduced_chi_square(self) -> float | None:
        """Near 1 if the formula fits to within `sigma`; None without `sigma`."""
        return self.uncertainty.reduced_chi_square

    @property
    def noise_model(self) -> NoiseModel:
        """What was assumed of the errors, or chosen by their evidence."""
        return self.uncertainty.noise

    @property
    def profile_intervals(self) -> dict[str, tuple[float, float]]:
        """95% intervals of the constants from the profile likelihood, where they were computed."""
        return dict(self.uncertainty.profile)

    @property
    def converged(self) -> bool:
        """Whether the constants are at a minimum of the loss. If not, error bars mean little."""
        return self.uncertainty.converged

    def predict(self, X: Any, groups: Any = None) -> np.ndarray:
        """The value on each row of `X`, in float64; NaN where the formula is undefined.

        If both the fitted table and `X` have column names, columns are matched by name.
        `groups` is each row's label, or one for all, unless a column of `X` gave them.
        """
        return values(self.numeric_tree, self.columns_of(X, groups))

    def predict_probability(self, X: Any, groups: Any = None) -> np.ndarray:
        """For a logistic formula, whose value is the log-odds: the probability of a 1 in each row.

        If the target held two labels, that is the probability of `outcome[1]`.
        """
        if self.extras.loss != Loss("logistic"):
            raise ValueError(
                "This formula gives no log-odds, since its loss is not logistic. Use predict."
            )
        with np.errstate(invalid="ignore"):
            return np.exp(-np.logaddexp(0, -self.predict(X, groups)))

    def encode(self, X: Any) -> np.ndarray:
        """[rows, len(names)]: `X` as exported code takes it, with indicators in place of labels.

        Columns that the formula does not use are 0.
        """
        columns = self._table_columns(X, self.tree.columns())
        return np.pad(columns, ((0, len(self.names) - len(columns)), (0, 0))).T

    def target_of(self, y: Any, rows: int) -> np.ndarray:
        """[N]: `y` as numbers, with 0 and 1 for the labels of `outcome`."""
        column = inputs.as_vector(y, "y", rows)
        if self.outcome and encoding.holds_labels(column, inputs.categorical_dtype(y)):
            return encoding.codes(column, self.outcome, "y")
        return inputs.as_floats(column, "y")

    def columns_of(self, X: Any, groups: Any = None, used: list[int] | None = None) -> np.ndarray:
        """[D, N], then the groups' indicators. Unused columns, by default its own, are 0."""
        column, known = self.extras.group_column, self.groups
        column = column if column and hasattr(X, "keys") and column in X else None
        groups = None if isinstance(groups, str) and groups == column else groups
        X, labels = grouping.take_out(X, column if groups is None else None)
        labels = groups if labels is None else labels
        columns = self._table_columns(X, used or self.tree.columns())
        if not known or (labels is None and used is None and not self.extras.varying):
            return columns
        if labels is None:
            raise ValueError("Its constants differ by group. Pass groups=, with each row's label.")
        numbers = grouping.places(labels, known, columns.shape[1])
        padded = np.pad(columns, ((0, len(self.names) - len(columns)), (0, 0)))
        return np.vstack([padded, grouping.indicators(numbers, len(known))])

    def prediction_interval(
        self, X: Any, level: float = 0.95, sigma: Any = None, groups: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Bounds that hold a new measurement at each row of `X`, with probability `level`.

        `sigma` is the error of those measurements, by default that of a typical fitted row; 0
        gives the band of the formula itself. The bounds assume that the formula is the right one.

        Warns:
            DataWarning: If rows lie well outside the range of the fitted table.
        """
        columns = self.columns_of(X, groups)
        noise = None if sigma is None else inputs.per_row(sigma, "sigma", columns.shape[1])
        centre = values(self.numeric_tree, columns)
        half = self.uncertainty.half_width(columns, level, noise)
        self.warn_if_extrapolating(columns)
        possible = self.noise_model.possible
        return possible(centre - half, sigma is None), possible(centre + half, sigma is None)

    def warn_if_extrapolating(self, columns: np.ndarray, depth: int = 3) -> None:
        is_far = self.uncertainty.nearest_in_range(columns)[1] > NEAR
        if is_far.any() and (ranges := self.uncertainty.ranges) is not None:
            column = int(is_far.sum(axis=1).argmax())
            warnings.warn(
                f"{is_far.any(axis=0).sum()} of {columns.shape[1]} rows lie outside the data, in "
                f"which {self.names[column]!r} runs from {ranges[0, column]:.6g} to "
                f"{ranges[1, column]:.6g}. Nothing shows that the formula holds there.",
                DataWarning,
                stacklevel=depth,
            )

    def __str__(self) -> str:
        return to_text(self.tree, self.symbols)

    def __repr__(self) -> str:
        warning = "" if self.converged else ", not converged"
        return f"<Formula {self}, size {self.size}, loss {self.loss:.4g}{warning}>"

    @property
    def symbols(self) -> tuple[str, ...]:
        return (*self.names, *self.extras.known, *self.extras.varying)

    @property
    def numeric_tree(self) -> Node:
        """Over the columns, and then the groups' indicators."""
        return self.tree if self.symbols == self.names else self.uncertainty.tree

    def check_exportable(self, may_be_custom: bool) -> None:
        if self.extras.varying:
            raise ValueError("Its constants differ by group. Export formula.for_group(label).")
        for node in () if may_be_custom else self.tree.walk():
            if isinstance(node.token, CustomToken):
                used = f"your own operator {node.token.operator.name!r}"
                raise ValueError(f"It uses {used}, which only jax() can export.")

    def _table_columns(self, X: Any, used: list[int]) -> np.ndarray:
        sources = list(dict.fromkeys(encoding.source_names(self.names, self.categories)))
        table = inputs.split_columns(X, vector_is_column=len(sources) == 1)
        labels = self._labels_of(table, sources) or self._labels_by_position(table, sources)
        behind = encoding.indicator_levels(self.categories)

        def read(name: str) -> tuple[np.ndarray, str]:
            if (count := labels.count(name)) != 1:
                raise ValueError(f"The formula needs one column named {name!r}, but X has {count}.")
            return table.columns[labels.index(name)], f"Column {name!r} of X"

        @functools.cache
        def places(name: str) -> np.ndarray:
            column, what = read(name)
            return encoding.codes(column, self.categories[name], what)

        used = [column for column in used if column < len(self.names)]
        columns = np.zeros((max(used, default=0) + 1, len(table.columns[0])))
        for index in used:
            name = self.names[index]
            if name in behind and name not in labels:
                source, level = behind[name]
                place = self.categories[source].index(level)
                columns[index] = encoding.indicator(places(source), place)
            elif name in self.dates:
                columns[index] = Calendar(*self.dates[name]).numbers(*read(name))
            else:
                columns[index] = inputs.as_floats(*read(name))
            if name in behind and (np.abs(columns[index] - 0.5) > 0.5).any():
                raise ValueError(f"X must have labels, or else 0 and 1, for {name!r}.")
        return columns

    def _labels_by_position(self, table: inputs.Inputs, sources: list[str]) -> list[str]:
        """A table of numbers alone may have the indicators already, as `encode` gives them."""
        count = len(table.columns)
        has_text = (any(isinstance(c, str) for c in v) for v in table.columns if v.dtype == object)
        if count == len(self.names) and not (self.categories and any(has_text)):
            return list(self.names)
        if count != len(sources):
            raise ValueError(f"X has {count} columns, but the fitted table had {len(sources)}.")
        return sources

    def _labels_of(self, table: inputs.Inputs, sources: list[str]) -> list[str] | None:
        """The names by which its columns are matched, or None if they go by position."""
        if table.numbers is not None and self.numbered:
            return [f"x{number}" for number in table.numbers]
        if table.numbers is not None and all(name.isdecimal() for name in sources):
            return list(map(str, table.numbers))
        is_named = self.labelled or set(sources) <= set(table.labels or ())
        return table.labels if is_named else None
