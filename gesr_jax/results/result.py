"""What a search returns."""

import dataclasses
import os
from typing import TYPE_CHECKING, Any

import numpy as np

from gesr_jax.files import write_local
from gesr_jax.results import plots, report, storage, summary
from gesr_jax.results.exports import tables
from gesr_jax.results.formula import Formula
from gesr_jax.results.outcome import SearchOutcome
from gesr_jax.results.rescoring import rescored

if TYPE_CHECKING:
    import pandas


@dataclasses.dataclass(frozen=True, repr=False)
class Result(SearchOutcome[Formula]):
    """The outcome of a search.

    Attributes:
        best: The most probable formula, which is on the front.
        front: Formulas by rising size and falling loss.
        evaluations: How many candidates were fitted and scored.
        stop_reason: "exact", "converged", "time_limit", "max_evaluations", "interrupted" or
            "callback".
        backend: "cpu" for the C++ kernel, "cuda" for the CUDA kernels, "jax" for the JAX machine.
        seconds: The whole call, less `compile_seconds`.
        compile_seconds: The wait for one-off compilation, which `time_limit` does not count.
        guided_evaluations: How many of the candidates the editors or term insertion made.
        devices: What it ran on, such as "4 x cpu".
        data_hash: SHA-256 of the table's names, numbers and weights.
        warnings: What the data cannot decide. Each was also given as a `DataWarning`.
        options: Those of the search, seed included, as plain data. `gesr_jax.replay` reads them.
        versions: Of gesr-jax, Python and the libraries that the numbers depend on.
        origin: "search", or "merged" or "rescored" for what those return.
        skipped: For each stage of the search that could not serve this problem, the reason.
        candidates: Distinct formulas by falling `probability`, of which `best` is the first.
        complete_size: Every formula of up to so many nodes was fitted, not counting coefficients.
    """

    def predict(self, X: Any, groups: Any = None) -> np.ndarray:
        """The best formula's value on each row of `X`."""
        return self.best.predict(X, groups)

    def rescore(self, X: Any, y: Any, weights: Any = None, groups: Any = None) -> "Result":
        """The same formulas, with their `loss` and `r2` on other rows. Nothing is refitted.

        `best` is then the smallest whose loss is within a standard error of the lowest. One that
        is undefined on any of the rows has an infinite loss.
        """
        best, front = rescored(self.front, X, y, weights, groups)
        return dataclasses.replace(
            self, best=best, front=front, candidates=(best, *best.rivals), origin="rescored"
        )

    def to_frame(self) -> "pandas.DataFrame":
        """The front, a row a formula."""
        return tables.data_frame(self)

    def latex(self, digits: int | str | None = None) -> str:
        """The front as a LaTeX `tabular`, with a star at `best`. See `Formula.latex`."""
        return tables.latex_table(self, digits)

    def plot_front(self, ax: Any = None) -> Any:
        """Loss against size, on new or given matplotlib axes."""
        return plots.front(self, ax)

    def plot_fit(self, X: Any, y: Any, ax: Any = None, **rows: Any) -> Any:
        """As a formula's, with the band of all candidates, and the leading ones beyond the data."""
        return plots.fit(self, X, y, ax, **rows)

    def plot_residuals(self, X: Any, y: Any, ax: Any = None, **rows: Any) -> Any:
        """Those of `best`."""
        return self.best.plot_residuals(X, y, ax, **rows)

    def report(self, path: str | os.PathLike[str], X: Any, y: Any, **rows: Any) -> None:
        """Writes one self-contained HTML page, with plots of these rows."""
        write_local(path, report.page(self.best, self, X, y, **rows).encode(errors="replace"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON that `gesr_jax.load` reads. A kill leaves no half file."""
        storage.save(self, path)

    def __repr__(self) -> str:
        return summary.of_result(self)

    def _repr_html_(self) -> str:
        return tables.html_result(self)
