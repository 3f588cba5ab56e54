"""One fitted formula."""

import dataclasses
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from gesr_jax.extras import needed
from gesr_jax.files import write_local
from gesr_jax.language.operators import CustomToken
from gesr_jax.language.printing import to_text
from gesr_jax.language.symbolic import to_sympy
from gesr_jax.language.tree import Node, values
from gesr_jax.problem import groups as grouping
from gesr_jax.problem import inputs
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.options import check_whole
from gesr_jax.problem.problem import Problem
from gesr_jax.results.exports import code, latex, plots, report, tables, trainable
from gesr_jax.results.extras import Extras, in_one_group, separated, with_numbers
from gesr_jax.results.matching import columns_for
from gesr_jax.results.scores import loss_and_r2
from gesr_jax.results.uncertainty import Uncertainty

if TYPE_CHECKING:
    import sympy

_NO_EXTRAS = Extras()


@dataclasses.dataclass(frozen=True, repr=False)
class Formula:
    """A formula in the user's units. Its text, `predict`, `sympy()` and `loss` all agree.

    Attributes:
        names: The columns of the table, in order.
        loss: The mean loss on the table, by default the squared error, weighted if the table was.
        r2: The share of the target's variance that it explains; McFadden's for a logistic loss.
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
    _extras: Extras = dataclasses.field(default=_NO_EXTRAS, compare=False)

    @property
    def variables(self) -> tuple[str, ...]:
        """The names of the columns that it uses."""
        return tuple(
            self.names[column] for column in self._tree.columns() if column < len(self.names)
        )

    @property
    def known_constants(self) -> dict[str, float]:
        """The value, in SI, of each constant given through `Units`. They print by name."""
        return dict(self._extras.known)

    @property
    def parts(self) -> dict[str, str]:
        """What was found for each function and constant of a `template`."""
        return dict(self._extras.parts)

    @property
    def groups(self) -> tuple[Any, ...]:
        """The labels of `groups=`. A constant that differs among them prints by name."""
        return self._extras.groups

    def for_group(self, label: Any) -> "Formula":
        """With that group's constants. Its `loss` and `r2` are still those of all groups."""
        if not self.groups:
            raise ValueError("This formula was found without groups.")
        (group,) = grouping.places(label, self.groups, 1)
        parts = (self._tree, len(self.names), self._uncertainty, self._extras)
        tree, uncertainty, extras = in_one_group(*parts, group)
        numbers = {name: f"({uncertainty.values[name]!r})" for name in self._extras.varying}
        extras = dataclasses.replace(extras, parts=with_numbers(extras.parts, numbers))
        return dataclasses.replace(self, _tree=tree, _uncertainty=uncertainty, _extras=extras)

    def group_table(self) -> Any:
        """A DataFrame with a row for each group, of each constant and its standard error."""
        return tables.group_table(self)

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

    def predict(self, X: Any, groups: Any = None) -> np.ndarray:
        """The value on each row of `X`, in float64; NaN where the formula is undefined.

        If both the fitted table and `X` have column names, columns are matched by name.
        `groups` is each row's label, or one for all, unless a column of `X` gave them.
        """
        return values(self._numeric, columns_for(self, X, groups=groups))

    def prediction_interval(
        self, X: Any, level: float = 0.95, sigma: Any = None, groups: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Bounds that hold a new measurement at each row of `X`, with probability `level`.

        `sigma` is the error of those measurements, by default that of a typical fitted row; 0
        gives the band of the formula itself. The bounds assume that the formula is the right one.
        """
        columns = columns_for(self, X, groups=groups)
        noise = None if sigma is None else inputs.per_row(sigma, "sigma", columns.shape[1])
        centre = values(self._numeric, columns)
        half = self._uncertainty.half_width(columns, level, noise)
        return centre - half, centre + half

    def sympy(self) -> "sympy.Expr":
        """The formula over plain symbols named as the columns. Snapped constants are exact."""
        return to_sympy(self._tree, self._symbols)

    def latex(self, digits: int | None = None) -> str:
        """For math mode, with amsmath. `digits` rounds the constants that are not exact."""
        digits = None if digits is None else check_whole("digits", digits, 1, 17)
        return latex.to_latex(self._tree, self._symbols, digits)

    def code(self, language: str, name: str = "formula") -> str:
        """The source of a function that stands alone, in "c", "numpy", "jax" or "torch"."""
        self._check_stands_alone(may_use_own=False)
        return code.to_code(self._numeric, self.names, language, name)

    def jax(self) -> tuple[Callable[..., Any], dict[str, float]]:
        """A function `f(constants, X)` for `jit`, `vmap` and `grad`, and the fitted `constants`.

        `X` is [rows, features] by position. JAX computes in float32 outside its 64-bit mode.
        """
        self._check_stands_alone(may_use_own=True)
        uncertainty = self._uncertainty
        return trainable.jax_function(
            uncertainty.tree, uncertainty.labels(), len(self.names)
        ), self.constants

    def torch(self) -> Any:
        """A `torch.nn.Module` from [rows, features] to [rows], whose parameter is the constants."""
        self._check_stands_alone(may_use_own=False)
        needed("torch", "torch")
        from gesr_jax.results.exports.pytorch import FormulaModule

        uncertainty = self._uncertainty
        return FormulaModule(
            uncertainty.tree, uncertainty.labels(), self.constants, len(self.names)
        )

    def plot_fit(self, X: Any, y: Any, ax: Any = None, **rows: Any) -> Any:
        """The rows and the formula, on new or given axes. `rows` are `weights` and `groups`."""
        return plots.fit(self, X, y, ax, **rows)

    def plot_residuals(self, X: Any, y: Any, ax: Any = None, **rows: Any) -> Any:
        """The errors, in which any pattern is something that the formula misses."""
        return plots.residuals(self, X, y, ax, **rows)

    def report(self, path: str | os.PathLike[str], X: Any, y: Any, **rows: Any) -> None:
        """Writes one self-contained HTML page, with plots of these rows."""
        write_local(path, report.page(self, None, X, y, **rows).encode(errors="replace"))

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
        lines += [f"  {name} = {part}" for name, part in self.parts.items()]
        used = {self._symbols[column] for column in self._tree.columns()}
        lines += [
            f"  {n} = {v:.10g} (known, in SI)" for n, v in self.known_constants.items() if n in used
        ]
        lines += [f"  {rival} fits about as well (loss {rival.loss:.6g})" for rival in self.rivals]
        return "\n".join(lines + ["  The fit has not converged."] * (not self.converged))

    def __str__(self) -> str:
        return to_text(self._tree, self._symbols)

    def __repr__(self) -> str:
        warning = "" if self.converged else ", not converged"
        return f"<Formula {self}, size {self.size}, loss {self.loss:.4g}{warning}>"

    def _repr_latex_(self) -> str:
        return f"$\\displaystyle {self.latex()}$"

    @property
    def _symbols(self) -> tuple[str, ...]:
        return (*self.names, *self._extras.known, *self._extras.varying)

    @property
    def _numeric(self) -> Node:
        """Over the columns, and then the groups' indicators."""
        return self._tree if self._symbols == self.names else self._uncertainty.tree

    def _check_stands_alone(self, may_use_own: bool) -> None:
        if self._extras.varying:
            raise ValueError("Its constants differ by group. Export formula.for_group(label).")
        for node in () if may_use_own else self._tree.walk():
            if isinstance(node.token, CustomToken):
                name = node.token.operator.name
                raise ValueError(
                    f"It uses your own operator {name!r}, which only jax() can export."
                )


def make_formula(
    tree: Node,
    problem: Problem,
    uncertainty: Uncertainty,
    length: float | None = None,
    loss: Loss | None = None,
) -> Formula:
    """`loss` is the problem's, once Huber's delta is known."""
    loss = loss or problem.knowledge.loss
    scores, (tree, uncertainty, extras) = (
        loss_and_r2(tree, problem, loss),
        separated(tree, problem, uncertainty),
    )
    return Formula(
        tree,
        problem.names[: len(problem.names) - len(extras.known)],
        *scores,
        problem.labelled,
        uncertainty,
        length,
        target=problem.target,
        _numbered=problem.numbered,
        _extras=dataclasses.replace(extras, loss=loss),
    )
