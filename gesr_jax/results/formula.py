"""One fitted formula."""

import dataclasses
import os
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from gesr_jax.extras import needed
from gesr_jax.files import write_whole
from gesr_jax.language.printing import to_text
from gesr_jax.language.symbolic import to_sympy
from gesr_jax.language.tree import Node, values
from gesr_jax.problem import inputs
from gesr_jax.problem.options import check_whole
from gesr_jax.problem.problem import Problem
from gesr_jax.results.exports import code, latex, plots, report, trainable
from gesr_jax.results.uncertainty import Uncertainty

if TYPE_CHECKING:
    import sympy


@dataclasses.dataclass(frozen=True, repr=False)
class Formula:
    """A formula in the user's units. Its text, `predict`, `sympy()` and `loss` all agree.

    Attributes:
        names: The columns of the table, in order.
        loss: The mean squared error on the table, weighted if it had `weights` or `sigma`.
        r2: 1 - loss / variance of the target.
        description_length: The nats that state the formula and its errors; None after `fit`.
        rivals: For a search's `best`, other formulas that describe the data about as briefly.
        target: The name of what it predicts.
    """

    _tree: Node
    names: tuple[str, ...]
    loss: float
    r2: float
    _labelled: bool
    _uncertainty: Uncertainty = dataclasses.field(compare=False)
    description_length: float | None = dataclasses.field(default=None, compare=False)
    rivals: "tuple[Formula, ...]" = dataclasses.field(default=(), compare=False)
    target: str = dataclasses.field(default="y", compare=False)
    _numbered: bool = dataclasses.field(default=False, compare=False)

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the columns that it uses."""
        return tuple(self.names[column] for column in self._tree.columns())

    @property
    def size(self) -> int:
        """The number of operators, variables and constants."""
        return self._tree.size

    @property
    def constants(self) -> dict[str, float]:
        """The fitted numbers by name: the user's own, or c0, c1, ... from left to right."""
        return dict(self._uncertainty.values)

    @property
    def standard_errors(self) -> dict[str, float]:
        """Of each constant; infinite for those that are `undetermined`."""
        return dict(zip(self.constants, self._uncertainty.standard_errors().tolist(), strict=True))

    @property
    def covariance(self) -> np.ndarray:
        """Of the constants, in order. An undetermined one has NaN, and an infinite variance."""
        return self._uncertainty.covariance()

    @property
    def snapped(self) -> dict[str, float]:
        """For each constant snapped to an exact number, the value that the data give it."""
        return dict(self._uncertainty.snapped)

    @property
    def undetermined(self) -> tuple[str, ...]:
        """The constants that the data cannot separate from others, or say nothing about."""
        flags = self._uncertainty.undetermined
        return tuple(name for name, flag in zip(self.constants, flags, strict=True) if flag)

    @property
    def reduced_chi_square(self) -> float | None:
        """Near 1 if the formula fits to within `sigma`; None without `sigma`."""
        return self._uncertainty.reduced_chi_square

    @property
    def converged(self) -> bool:
        """Whether the constants are at a minimum of the loss. If not, error bars mean little."""
        return self._uncertainty.converged

    def predict(self, X: Any) -> np.ndarray:
        """The value on each row of `X`, in float64; NaN where the formula is undefined.

        If both the fitted table and `X` have column names, columns are matched by name.
        """
        return values(self._tree, self._columns(X))

    def prediction_interval(
        self, X: Any, level: float = 0.95, sigma: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Bounds that hold a new measurement at each row of `X`, with probability `level`.

        `sigma` is the error of those measurements, by default that of a typical fitted row; 0
        gives the band of the formula itself. The bounds assume that the formula is the right one.
        """
        columns = self._columns(X)
        noise = None if sigma is None else inputs.per_row(sigma, "sigma", columns.shape[1])
        centre = values(self._tree, columns)
        half = self._uncertainty.half_width(columns, level, noise)
        return centre - half, centre + half

    def sympy(self) -> "sympy.Expr":
        """The formula over plain symbols named as the columns. Snapped constants are exact."""
        return to_sympy(self._tree, self.names)

    def latex(self, digits: int | None = None) -> str:
        """For math mode, with amsmath. `digits` rounds the constants that are not exact."""
        return latex.to_latex(
            self._tree, self.names, digits and check_whole("digits", digits, 1, 17)
        )

    def code(self, language: str, name: str = "formula") -> str:
        """The source of a function that stands alone, in "c", "numpy", "jax" or "torch"."""
        return code.to_code(self._tree, self.names, language, name)

    def jax(self) -> tuple[Callable[..., Any], dict[str, float]]:
        """A function `f(constants, X)` for `jit`, `vmap` and `grad`, and the fitted `constants`.

        `X` is [rows, features] by position. JAX computes in float32 outside its 64-bit mode.
        """
        own = self._uncertainty
        return trainable.jax_function(own.tree, own.labels(), len(self.names)), self.constants

    def torch(self) -> Any:
        """A `torch.nn.Module` from [rows, features] to [rows], whose parameter is the constants."""
        needed("torch", "torch")
        from gesr_jax.results.exports.pytorch import FormulaModule

        own = self._uncertainty
        return FormulaModule(own.tree, own.labels(), self.constants, len(self.names))

    def plot_fit(self, X: Any, y: Any, ax: Any = None) -> Any:
        """The rows and the formula, on new or given matplotlib axes."""
        return plots.fit(self, X, y, ax)

    def plot_residuals(self, X: Any, y: Any, ax: Any = None) -> Any:
        """The errors, in which any pattern is something that the formula misses."""
        return plots.residuals(self, X, y, ax)

    def report(self, path: str | os.PathLike[str], X: Any, y: Any) -> None:
        """Writes one self-contained HTML page, with plots of these rows."""
        write_whole(Path(path), report.page(self, None, X, y).encode(errors="replace"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON that `gesr_jax.load` reads."""
        from gesr_jax.results.storage import save

        save(self, path)

    def summary(self) -> str:
        """The formula, its fit, and its constants with their standard errors, as text."""
        lines = [str(self), f"  loss {self.loss:.6g}, R2 {self.r2:.9g}, size {self.size}"]
        if self.reduced_chi_square is not None:
            lines[-1] += f", reduced chi-square {self.reduced_chi_square:.4g}"
        for name, error in self.standard_errors.items():
            line = f"  {name} = {self.constants[name]:.10g}"
            if name in self.undetermined:
                line += " (not determined by the data)"
            elif name in self.snapped:
                line += f" (snapped from {self.snapped[name]:.10g} +/- {error:.3g})"
            else:
                line += f" +/- {error:.3g}"
            lines.append(line)
        lines += [f"  {own} fits about as well (loss {own.loss:.6g})" for own in self.rivals]
        return "\n".join(lines + ["  The fit has not converged."] * (not self.converged))

    def __str__(self) -> str:
        return to_text(self._tree, self.names)

    def __repr__(self) -> str:
        warning = "" if self.converged else ", not converged"
        return f"<Formula {self}, size {self.size}, loss {self.loss:.4g}{warning}>"

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {self.latex()}$"

    def _columns(self, X: Any, used: list[int] | None = None) -> np.ndarray:
        """[D, N], with zeros in the columns that are not `used`, by default by the formula."""
        table = inputs.split_columns(X, vector_is_column=len(self.names) == 1)
        labels = self._labels_of(table)
        if labels is None and len(table.columns) != len(self.names):
            raise ValueError(
                f"X has {len(table.columns)} columns, but the fitted table had {len(self.names)}."
            )
        used = self._tree.columns() if used is None else used
        columns = np.zeros((max(used, default=0) + 1, len(table.columns[0])))
        for index in used:
            name = self.names[index]
            if labels and (count := labels.count(name)) != 1:
                raise ValueError(f"The formula needs one column named {name!r}, but X has {count}.")
            column = table.columns[labels.index(name) if labels else index]
            columns[index] = inputs.as_floats(column, f"Column {name!r} of X")
        return columns

    def _labels_of(self, table: inputs.Inputs) -> list[str] | None:
        """The names by which its columns are matched, or None if they go by position."""
        if table.numbers is not None and self._numbered:
            return [f"x{own}" for own in table.numbers]
        if table.numbers is not None and all(own.isdecimal() for own in self.names):
            return list(map(str, table.numbers))
        is_named = self._labelled or set(self.names) <= set(table.labels or ())
        return table.labels if is_named else None


def make_formula(
    tree: Node, problem: Problem, uncertainty: Uncertainty, length: float | None = None
) -> Formula:
    loss, r2 = loss_and_r2(tree, problem)
    return Formula(
        tree,
        problem.names,
        loss,
        r2,
        problem.labelled,
        uncertainty,
        length,
        (),
        problem.target,
        problem.numbered,
    )


def loss_and_r2(tree: Node, problem: Problem) -> tuple[float, float]:
    y, weights = problem.y, problem.weights
    unit = np.abs(y).max() or 1.0  # squares of raw values could overflow
    with np.errstate(all="ignore"):
        error = np.mean(weights * ((values(tree, problem.columns) - y) / unit) ** 2)
        centred = (y - y[0]) / unit
        variance = np.mean(weights * (centred - np.mean(weights * centred)) ** 2)
        r2 = 1 - error / variance if variance else error < 1e-28
        return float(error * unit * unit), float(r2)
