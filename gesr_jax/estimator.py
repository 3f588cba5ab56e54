"""`search` as a scikit-learn regressor."""

import numbers
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from gesr_jax.api import search
from gesr_jax.engine.checkpoints import Checkpoint
from gesr_jax.problem import categories as encoding, inputs
from gesr_jax.problem.groups import take_out
from gesr_jax.problem.knowledge.units import for_target
from gesr_jax.problem.options import DEFAULT_MAX_SIZE, DEFAULT_OPERATORS, check_options
from gesr_jax.results.rescoring import rescored


class GESRRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Finds a formula for each target. Its parameters are the options of `gesr_jax.search`.

    Args:
        time_limit: Seconds for a whole `fit`, which its targets share.
        max_evaluations: For each target, in each `fit`.
        random_state: The seed, or what scikit-learn draws one from.
        warm_start: Whether each `fit` carries on from the last, on the same data.
        units: Of each column and each target, by name. That of "y" serves targets without one.
        group_column: The column of a DataFrame that holds `groups`, as cross-validation needs.

    Attributes:
        results_: A `Result` for each target.
        result_: The same, for a single target.
        formula_: Its best formula.
    """

    def __init__(
        self,
        *,
        time_limit: float | None = None,
        max_evaluations: int | None = None,
        random_state: Any = 0,
        warm_start: bool = False,
        operators: Any = DEFAULT_OPERATORS,
        max_size: int = DEFAULT_MAX_SIZE,
        fitter: Any = None,
        backend: Any = "auto",
        scaling: bool = True,
        polish: bool = True,
        snap: bool = True,
        guidance: Any = "auto",
        editors: Any = None,
        strategy: Any = "archive",
        progress: bool | str = False,
        callback: Any = None,
        loss: Any = None,
        units: Any = None,
        constraints: Any = None,
        template: str | None = None,
        guesses: Any = (),
        group_column: str | None = None,
        prior: str = "science",
        noise: str | None = None,
        config: Any = None,
    ) -> None:
        self.time_limit, self.max_evaluations = time_limit, max_evaluations
        self.random_state, self.warm_start = random_state, warm_start
        self.operators, self.max_size, self.fitter = operators, max_size, fitter
        self.backend, self.scaling, self.polish, self.snap = backend, scaling, polish, snap
        self.guidance, self.editors, self.strategy = guidance, editors, strategy
        self.progress, self.callback = progress, callback
        self.loss, self.units, self.constraints = loss, units, constraints
        self.template, self.guesses, self.group_column = template, guesses, group_column
        self.prior, self.noise, self.config = prior, noise, config

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> "GESRRegressor":
        """`y` is [rows] or [rows, targets]. Rows whose `sample_weight` is 0 are ignored.

        Columns of labels are categorical, and for a `y` of two labels the formula gives log-odds.
        """
        names = list(map(str, y.columns)) if inputs.is_pandas(y, "DataFrame") else None
        names = names or ([inputs.name_of(y)] if inputs.is_pandas(y, "Series") else None)
        X, groups = self._split_groups(X, groups)
        labels = list(X.columns) if inputs.is_pandas(X, "DataFrame") else []
        for label in labels:  # scikit-learn would take a date for its count of ticks
            if (column := np.asarray(X[label])).dtype.kind in "mM":
                inputs.as_floats(column, f"Column {label!r} of X")
        (X, categorical), (y, outcomes) = _without_labels(_with_text_labels(X)), _without_labels(y)
        is_warm = self.warm_start and hasattr(self, "results_")
        numeric = {"dtype": (np.float64, np.float32), "ensure_all_finite": sample_weight is None}
        checks = (numeric, numeric | {"ensure_2d": False})
        X, y = validate_data(self, X, y, reset=not is_warm, validate_separately=checks)
        if sample_weight is not None:
            sample_weight = inputs.as_array(sample_weight, "sample_weight")
        columns = [outcomes.get(i, column) for i, column in enumerate(y.reshape(len(y), -1).T)]
        names = names or ([f"y{index}" for index in range(len(columns))] if y.ndim > 1 else ["y"])
        if is_warm and len(columns) != len(self.results_):
            raise ValueError(f"warm_start needs {len(self.results_)} targets, as the last fit had.")
        rows = {"weights": sample_weight, "groups": groups}
        self.results_: list[Any] = self._search(
            self._table(X, categorical), names, columns, is_warm, **rows
        )
        self._labels, self._is_flat = labels, y.ndim == 1
        return self

    def predict(self, X: Any, groups: Any = None) -> np.ndarray:
        """NaN where a formula is undefined. A DataFrame's columns may come in any order."""
        X, groups = self._checked(X, groups)
        predictions = np.column_stack([result.predict(X, groups) for result in self.results_])
        return predictions[:, 0] if self._is_flat else predictions

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R². For a `y` of two labels it is McFadden's, since `predict` gives log-odds."""
        check_is_fitted(self, "results_")
        if len(self.results_) > 1 or not self.formula_.outcome:
            return super().score(X, y, sample_weight)
        X, groups = self._checked(X, None)
        return rescored([self.formula_], X, y, sample_weight, groups)[0].r2

    def _checked(self, X: Any, groups: Any) -> tuple[Any, Any]:
        """New rows, laid out as the fitted ones, and their groups."""
        check_is_fitted(self, "results_")
        X, groups = self._split_groups(X, groups)
        if self._labels and inputs.is_pandas(X, "DataFrame"):
            for label in (name for name in self._labels if name not in X.columns):
                if not isinstance(label, str):  # scikit-learn names those that are
                    raise ValueError(f"X has no column {label!r}, which the fitted table had.")
            X = _with_text_labels(X[self._labels] if set(self._labels) <= set(X.columns) else X)
        X, categorical = _without_labels(X) if self.results_[0].best.categories else (X, {})
        return self._table(validate_data(self, X, reset=False), categorical), groups

    def _table(self, X: np.ndarray, categorical: dict[int, Any]) -> Any:
        """With its names, and with the labels back in their columns."""
        names = getattr(self, "feature_names_in_", None)
        if names is None and not categorical:
            return X
        columns = (categorical.get(index, column) for index, column in enumerate(X.T))
        return dict(enumerate(columns) if names is None else zip(names, columns, strict=True))

    @property
    def result_(self) -> Any:
        if len(self.results_) > 1:
            raise AttributeError("There are several targets; see results_.")
        return self.results_[0]

    @property
    def formula_(self) -> Any:
        return self.result_.best

    def _split_groups(self, X: Any, groups: Any) -> tuple[Any, Any]:
        if groups is None and self.group_column is not None:
            return take_out(X, self.group_column)
        if isinstance(groups, str) and inputs.is_pandas(X, "DataFrame") and groups in X:
            raise ValueError(f"Set group_column={groups!r}; groups= takes the labels themselves.")
        return X, groups

    def _search(
        self, table: Any, names: list[str], targets: list[Any], is_warm: bool, **rows: Any
    ) -> list[Any]:
        options = self.get_params(deep=False)
        state, *_ = map(options.pop, ("random_state", "warm_start", "group_column"))
        limits = check_options(time_limit=self.time_limit, max_evaluations=self.max_evaluations)
        is_seed = isinstance(state, numbers.Integral)
        seed = state if is_seed else check_random_state(state).randint(2**31 - 1)
        checkpoints = self._checkpoints if is_warm else [Checkpoint() for _ in targets]
        others = {*names, "y"} - {*inputs.split_columns(table).names} if len(names) > 1 else set()
        results, seconds = [], limits.time_limit
        for index, (name, target) in enumerate(zip(names, targets, strict=True)):
            earlier = self.results_[index] if is_warm else None
            spent = earlier.evaluations if earlier else 0
            options["seed"] = earlier.options["seed"] if earlier else seed
            options["time_limit"] = max(seconds / (len(targets) - index), 1e-3)
            options["max_evaluations"] = self.max_evaluations and self.max_evaluations + spent
            options["units"] = for_target(self.units, name, others)
            options["checkpoint"] = checkpoints[index]
            results.append(search(table, {name: target}, **rows, **options))
            seconds -= results[-1].seconds
        self._checkpoints: list[Checkpoint] = checkpoints
        return results


def _without_labels(X: Any) -> tuple[Any, dict[int, Any]]:
    """For scikit-learn's checks, zeros in place of each column of labels; and those by position."""
    if not (inputs.is_pandas(X, "DataFrame") or inputs.is_pandas(X, "Series")):
        if not isinstance(X, list | np.ndarray | pd.Categorical):
            return X, {}
        if inputs.as_array(X, "X").dtype != object or np.ndim(X) > 2:
            return X, {}
    frame = pd.DataFrame(X, copy=False)
    found = {
        index: column
        for index, (_, column) in enumerate(frame.items())
        if encoding.holds_labels(np.asarray(column), inputs.categorical_dtype(column))
    }
    if not found:
        return X, {}
    frame = frame.copy()
    for index in found:
        frame.isetitem(index, np.zeros(len(frame), np.float32))
    return frame.iloc[:, 0] if np.ndim(X) == 1 else frame, found


def _with_text_labels(X: Any) -> Any:
    """scikit-learn ignores labels that are not text, and refuses a mix."""
    is_named = inputs.is_pandas(X, "DataFrame") and list(X.columns) != list(range(X.shape[1]))
    return X.set_axis(list(map(str, X.columns)), axis=1) if is_named else X
