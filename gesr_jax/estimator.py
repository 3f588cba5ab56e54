"""`search` as a scikit-learn regressor."""

import numbers
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, MultiOutputMixin, RegressorMixin
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted, validate_data

from gesr_jax.api import search
from gesr_jax.engine.checkpoints import Checkpoint
from gesr_jax.problem import inputs
from gesr_jax.problem.groups import take_out
from gesr_jax.problem.options import DEFAULT_MAX_SIZE, DEFAULT_OPERATORS, check_options


class GESRRegressor(MultiOutputMixin, RegressorMixin, BaseEstimator):
    """Finds a formula for each target. Its parameters are the options of `gesr_jax.search`.

    Args:
        time_limit: Seconds for a whole `fit`, which its targets share.
        max_evaluations: For each target, in each `fit`.
        random_state: The seed, or what scikit-learn draws one from.
        warm_start: Whether each `fit` carries on from the last, on the same data.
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
        loss: Any = "squared",
        units: Any = None,
        constraints: Any = None,
        template: str | None = None,
        guesses: Any = (),
        group_column: str | None = None,
        prior: str = "science",
        noise: str = "auto",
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
        """`y` is [rows] or [rows, targets]. Rows whose `sample_weight` is 0 are ignored."""
        names = list(map(str, y.columns)) if inputs.is_pandas(y, "DataFrame") else None
        names = names or ([inputs.name_of(y)] if inputs.is_pandas(y, "Series") else None)
        X, groups = self._split_groups(X, groups)
        labels = list(X.columns) if inputs.is_pandas(X, "DataFrame") else []
        for label in labels:  # scikit-learn would take a date for its count of ticks
            if (column := np.asarray(X[label])).dtype.kind in "mM":
                inputs.as_floats(column, f"Column {label!r} of X")
        X = _with_text_labels(X)
        is_warm = self.warm_start and hasattr(self, "results_")
        numeric = {"dtype": (np.float64, np.float32), "ensure_all_finite": sample_weight is None}
        checks = (numeric, numeric | {"ensure_2d": False})
        X, y = validate_data(self, X, y, reset=not is_warm, validate_separately=checks)
        if sample_weight is not None:
            sample_weight = inputs.as_array(sample_weight, "sample_weight")
        columns = y.reshape(len(y), -1).T
        names = names or ([f"y{index}" for index in range(len(columns))] if y.ndim > 1 else ["y"])
        if is_warm and len(columns) != len(self.results_):
            raise ValueError(f"warm_start needs {len(self.results_)} targets, as the last fit had.")
        rows = {"weights": sample_weight, "groups": groups}
        self.results_: list[Any] = self._search(X, names, columns, is_warm, **rows)
        self._labels, self._is_flat = labels, y.ndim == 1
        return self

    def predict(self, X: Any, groups: Any = None) -> np.ndarray:
        """NaN where a formula is undefined. A DataFrame's columns may come in any order."""
        check_is_fitted(self, "results_")
        X, groups = self._split_groups(X, groups)
        if self._labels and inputs.is_pandas(X, "DataFrame"):
            for label in (name for name in self._labels if name not in X.columns):
                if not isinstance(label, str):  # scikit-learn names those that are
                    raise ValueError(f"X has no column {label!r}, which the fitted table had.")
            X = _with_text_labels(X[self._labels] if set(self._labels) <= set(X.columns) else X)
        X = validate_data(self, X, reset=False)
        predictions = np.column_stack([result.predict(X, groups) for result in self.results_])
        return predictions[:, 0] if self._is_flat else predictions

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
        self, X: np.ndarray, names: list[str], targets: np.ndarray, is_warm: bool, **rows: Any
    ) -> list[Any]:
        options = self.get_params(deep=False)
        state, *_ = map(options.pop, ("random_state", "warm_start", "group_column"))
        limits = check_options(time_limit=self.time_limit, max_evaluations=self.max_evaluations)
        is_seed = isinstance(state, numbers.Integral)
        seed = state if is_seed else check_random_state(state).randint(2**31 - 1)
        checkpoints = self._checkpoints if is_warm else [Checkpoint() for _ in targets]
        labels = getattr(self, "feature_names_in_", None)
        table = X if labels is None else dict(zip(labels, X.T, strict=True))
        results, seconds = [], limits.time_limit
        for index, (name, target) in enumerate(zip(names, targets, strict=True)):
            earlier = self.results_[index] if is_warm else None
            spent = earlier.evaluations if earlier else 0
            options["seed"] = earlier.options["seed"] if earlier else seed
            options["time_limit"] = max(seconds / (len(targets) - index), 1e-3)
            options["max_evaluations"] = self.max_evaluations and self.max_evaluations + spent
            options["checkpoint"] = checkpoints[index]
            results.append(search(table, {name: target}, **rows, **options))
            seconds -= results[-1].seconds
        self._checkpoints: list[Checkpoint] = checkpoints
        return results


def _with_text_labels(X: Any) -> Any:
    """scikit-learn ignores labels that are not text, and refuses a mix."""
    is_named = inputs.is_pandas(X, "DataFrame") and list(X.columns) != list(range(X.shape[1]))
    return X.set_axis(list(map(str, X.columns)), axis=1) if is_named else X
