"""Formulas that were fitted to one table, and how probable each is."""

import dataclasses
from collections.abc import Iterator
from typing import Any

from gesr_jax.results.exports.tables import html_table
from gesr_jax.results.formula import Formula
from gesr_jax.results.summary import aligned

_HEADINGS = ["probability", "constants", "loss", "R2", "formula"]


@dataclasses.dataclass(frozen=True, repr=False)
class Comparison:
    """What `compare` returns. `comparison[text]` is the fit of the formula that was written so.

    Attributes:
        formulas: By their text, most probable first. Each has its `probability`.
    """

    formulas: dict[str, Formula]

    @property
    def best(self) -> Formula:
        """The most probable."""
        return next(iter(self))

    def table(self) -> Any:
        """A DataFrame with a row for each formula."""
        import pandas as pd

        fields = ("probability", "description_length", "loss", "r2", "converged")
        return pd.DataFrame(
            {"formula": text} | {name: getattr(formula, name) for name in fields}
            for text, formula in self.formulas.items()
        )

    def __getitem__(self, text: str) -> Formula:
        return self.formulas[text]

    def __iter__(self) -> Iterator[Formula]:
        return iter(self.formulas.values())

    def __len__(self) -> int:
        return len(self.formulas)

    def __repr__(self) -> str:
        return "\n".join(aligned((_HEADINGS, self._rows())))

    def _repr_html_(self) -> str:
        return html_table(_HEADINGS, self._rows(), marked=0)

    def _rows(self) -> list[list[str]]:
        return [
            [
                f"{formula.probability:.3g}",
                str(len(formula.constants)),
                f"{formula.loss:.4g}",
                f"{formula.r2:.6f}",
                text + " (not converged)" * (not formula.converged),
            ]
            for text, formula in self.formulas.items()
        ]
