"""The formula that users get: a `FittedFormula` that can export, plot and save itself."""

import dataclasses
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from gesr_jax.extras import needed
from gesr_jax.files import write_local
from gesr_jax.language.symbolic import to_sympy
from gesr_jax.language.tree import Node
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.problem import Problem
from gesr_jax.results import plots, report, storage, summary
from gesr_jax.results.exports import code, tables, trainable
from gesr_jax.results.extras import separated
from gesr_jax.results.fitted import FittedFormula
from gesr_jax.results.scores import loss_and_r2
from gesr_jax.results.uncertainty import Uncertainty

if TYPE_CHECKING:
    import sympy


@dataclasses.dataclass(frozen=True, repr=False)
class Formula(FittedFormula):
    """A formula in the user's units. Its text, `predict`, `sympy()` and `loss` all agree.

    Attributes:
        names: The columns of the table, in order, with indicators in place of a categorical one.
        categories: The levels of each categorical column.
        outcome: If the target held two labels, those that count as 0 and as 1.
        dates: For each column that `gesr fit` read as dates, the unit and origin of its numbers.
        units: How the unit of each column, known constant and the target was read, in words.
        loss: The mean loss on the table, by default the squared error, weighted if the table was.
        r2: The share of the target's variance that it explains; of the deviance, if logistic.
        description_length: The nats that state the formula and its errors; None after `fit`.
        probability: Its share of the posterior over the formulas found; None after `fit`.
        diagnostics: What speaks against the fit, in plain words; for `best`, and after `fit`.
        rivals: For a search's `best`, other formulas that describe the data about as briefly.
        target: The name of what it predicts.
    """

    def summary(self) -> str:
        """The formula, its fit, its constants rounded by their errors, and its diagnostics."""
        return summary.of_formula(self)

    def group_table(self) -> Any:
        """A DataFrame with a row for each group, of each constant and its standard error."""
        return tables.group_table(self)

    def sympy(self) -> "sympy.Expr":
        """The formula over plain symbols named as the columns. Snapped constants are exact."""
        return to_sympy(self.tree, self.symbols)

    def latex(self, digits: int | str | None = None) -> str:
        """For math mode, with amsmath. Constants are rounded by their errors, unless it is exact.

        `digits` may be "errors" to show those too, "all" for every digit, or a count.
        """
        return tables.formula_latex(self, digits)

    def code(self, language: str, name: str = "formula") -> str:
        """The source of a function that stands alone, in "c", "numpy", "jax" or "torch"."""
        self.check_exportable(may_be_custom=False)
        return code.of_formula(self, language, name)

    def jax(self) -> tuple[Callable[..., Any], dict[str, float]]:
        """A function `f(constants, X)` for `jit`, `vmap` and `grad`, and the fitted `constants`.

        `X` is [rows, features] in the order of `names`, as `encode` gives it. JAX computes in
        float32 outside its 64-bit mode.
        """
        self.check_exportable(may_be_custom=True)
        tree, labels = self.uncertainty.tree, self.uncertainty.labels()
        return trainable.jax_function(tree, labels, self.names), self.constants

    def torch(self) -> Any:
        """A `torch.nn.Module` from [rows, features] to [rows], whose parameter is the constants."""
        self.check_exportable(may_be_custom=False)
        needed("torch", "torch")
        from gesr_jax.results.exports.pytorch import FormulaModule

        tree, labels = self.uncertainty.tree, self.uncertainty.labels()
        return FormulaModule(tree, labels, self.constants, self.names)

    def plot_fit(self, X: Any, y: Any, ax: Any = None, **rows: Any) -> Any:
        """The rows, the formula and its band, on new or given axes.

        `rows` are `sigma`, `x_sigma`, `weights` and `groups`, as for `search`. `along` names the
        column of a slice, and `beyond` is the share of its range to draw outside the data.
        """
        return plots.fit(self, X, y, ax, **rows)

    def plot_residuals(self, X: Any, y: Any, ax: Any = None, **rows: Any) -> Any:
        """The errors, in which any pattern is something that the formula misses."""
        return plots.residuals(self, X, y, ax, **rows)

    def report(self, path: str | os.PathLike[str], X: Any, y: Any, **rows: Any) -> None:
        """Writes one self-contained HTML page, with plots of these rows."""
        write_local(path, report.page(self, None, X, y, **rows).encode(errors="replace"))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON that `gesr_jax.load` reads."""
        storage.save(self, path)

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {self.latex()}$"


def make_formula(
    tree: Node,
    problem: Problem,
    uncertainty: Uncertainty,
    length: float | None = None,
    loss: Loss | None = None,
) -> Formula:
    """`loss` is the problem's, once Huber's delta is known."""
    loss = loss or problem.knowledge.loss
    scores = loss_and_r2(tree, problem, loss)
    tree, uncertainty, extras = separated(tree, problem, uncertainty)
    return Formula(
        tree,
        problem.names[: len(problem.names) - len(extras.known)],
        *scores,
        problem.labelled,
        uncertainty,
        length,
        target=problem.target,
        numbered=problem.numbered,
        categories=problem.categories,
        outcome=problem.outcome,
        units=dimensions.readings if (dimensions := problem.knowledge.dimensions) else {},
        extras=dataclasses.replace(extras, loss=loss),
    )
