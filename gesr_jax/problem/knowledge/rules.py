"""All that is known, and the one test of whether a formula honours it."""

import dataclasses
from typing import Any

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant
from gesr_jax.problem.knowledge.constraints import Limits
from gesr_jax.problem.knowledge.dimensions import Dimensions
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.knowledge.shape import Shape
from gesr_jax.problem.knowledge.substitutions import ChangeOfVariables
from gesr_jax.problem.knowledge.template import Template


@dataclasses.dataclass(frozen=True, eq=False)
class Knowledge:
    loss: Loss = dataclasses.field(default_factory=Loss)
    operators: tuple[op.CustomToken, ...] = ()
    dimensions: Dimensions | None = None
    known: dict[str, float] = dataclasses.field(default_factory=dict)  # the last columns
    substitutions: tuple[ChangeOfVariables, ...] = ()
    limits: Limits | None = None
    shape: Shape | None = None
    template: Template | None = None
    guesses: tuple[Node, ...] = ()
    prior: str = "uniform"
    some_rows: Any = None  # [D, a few]

    @property
    def restricts(self) -> bool:
        return any((self.dimensions, self.limits, self.shape, self.template))

    def violations(self, tree: Node, is_last: bool = False) -> list[str]:
        """What the formula breaks. `is_last` checks its shape densely."""
        found = []
        if self.dimensions and not self.dimensions.is_consistent(tree):
            found.append("units")
        if self.template and self.template.parts(tree) is None:
            found.append("template")
        if self.limits:
            found += self.limits.violations(tree, self.some_rows)
        if self.shape:
            found += self.shape.violations(tree, is_last)
        return found

    def repaired(self, tree: Node) -> Node:
        if not self.dimensions or self.dimensions.is_consistent(tree):
            return tree
        if self.template:
            return self.template.changed(tree, self.dimensions.with_free_unit)
        return self.dimensions.repaired(tree)

    def starting_points(self) -> list[Node]:
        """Formulas that are worth a look before any search."""
        prefactors = (substitution.prefactor.tree() for substitution in self.substitutions)
        products = dict.fromkeys(call(op.MUL, constant(1), prefactor) for prefactor in prefactors)
        return [*self.guesses, *products, *(self.template.starters() if self.template else ())]
