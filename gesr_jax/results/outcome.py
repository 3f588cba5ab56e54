"""What a result holds. Exports, plots and storage are built on this."""

import dataclasses
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from gesr_jax.problem.noise import NoiseModel
from gesr_jax.results.fitted import FittedFormula
from gesr_jax.results.intervals import averaged_interval

StopReason = Literal["exact", "time_limit", "max_evaluations", "interrupted", "callback"]
AnyFormula = TypeVar("AnyFormula", bound=FittedFormula)


@dataclasses.dataclass(frozen=True, repr=False)
class SearchOutcome(Generic[AnyFormula]):
    """`Result` documents the fields."""

    best: AnyFormula
    front: tuple[AnyFormula, ...]
    evaluations: int
    stop_reason: StopReason
    backend: str
    seconds: float
    compile_seconds: float
    guided_evaluations: int = 0
    devices: str = ""
    data_hash: str = ""
    warnings: tuple[str, ...] = ()
    options: dict[str, Any] | None = dataclasses.field(default=None, hash=False)
    versions: dict[str, str] | None = dataclasses.field(default=None, hash=False)
    origin: Literal["search", "merged", "rescored"] = "search"
    skipped: dict[str, str] = dataclasses.field(default_factory=dict, hash=False)
    candidates: tuple[AnyFormula, ...] = ()

    @property
    def noise_model(self) -> NoiseModel:
        """What was assumed of the errors, or chosen by their evidence."""
        return self.best.noise_model

    def prediction_interval(
        self, X: Any, level: float = 0.95, sigma: Any = None, groups: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """As a formula's, but over the `candidates`, so it widens where they disagree."""
        return averaged_interval(self.candidates or (self.best,), X, level, sigma, groups)

    def remarks(self) -> list[str]:
        """The warnings, and a sentence on each rival of `best`."""
        rivals = (f"{r} fits about as well (loss {r.loss:.3e})." for r in self.best.rivals)
        return [*self.warnings, *rivals]

    def __repr__(self) -> str:
        lines = [f"  {'size':>4}  {'loss':>9}  {'R2':>9}  formula"]
        for formula in self.front:
            mark = "*" if formula == self.best else " "
            scores = f"{formula.size:4d}  {formula.loss:9.3e}  {formula.r2:9.6f}"
            lines.append(f"{mark} {scores}  {formula}")
        return "\n".join(lines)


def front_through(best: AnyFormula, formulas: list[AnyFormula]) -> tuple[AnyFormula, ...]:
    """A strictly falling front that holds `best`, and ends there if nothing is left to explain."""

    def error(formula: AnyFormula) -> tuple[float, float]:
        return formula.loss, -formula.r2  # the loss alone may overflow or underflow

    front: list[AnyFormula] = []
    for formula in sorted({best, *formulas}, key=lambda f: (f.size, error(f), str(f))):
        before_best = formula.size < best.size and error(formula) > error(best)
        after_best = formula.size > best.size and best.r2 < 1
        falls = not front or error(formula) < error(front[-1])
        if formula is best or ((before_best or after_best) and falls):
            front.append(formula)
    return tuple(front)
