"""What a result holds. Exports, plots and storage are built on this."""

import dataclasses
from typing import Any, Generic, Literal, TypeVar

import numpy as np

from gesr_jax.problem.noise import NoiseModel
from gesr_jax.results.fitted import FittedFormula
from gesr_jax.results.intervals import averaged_interval

StopReason = Literal[
    "exact", "time_limit", "max_evaluations", "interrupted", "callback", "converged"
]
CLEAR, MOST_LEADING = 0.9, 5  # the probability of a clear winner; how many share the lead otherwise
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
    complete_size: int = 0

    @property
    def noise_model(self) -> NoiseModel:
        """What was assumed of the errors, or chosen by their evidence."""
        return self.best.noise_model

    @property
    def diagnostics(self) -> tuple[str, ...]:
        """What speaks against the fit of `best`, in plain words."""
        return self.best.diagnostics

    def prediction_interval(
        self, X: Any, level: float = 0.95, sigma: Any = None, groups: Any = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """As a formula's, but over the `candidates`, so it widens where they disagree."""
        if self.stop_reason == "exact":
            return self.best.prediction_interval(X, level, sigma, groups)
        return averaged_interval(self.candidates or (self.best,), X, level, sigma, groups)

    def remarks(self) -> list[str]:
        """The warnings, and a sentence on each rival of `best`."""
        rivals = (f"{r} fits about as well (loss {r.loss:.3e})." for r in self.best.rivals)
        return [*self.warnings, *rivals]

    def leading(self) -> list[AnyFormula]:
        """`best`, and the candidates that the data cannot tell from it."""
        if self.stop_reason == "exact" or (self.best.probability or 0) >= CLEAR:
            return [self.best]
        if self.best.probability is None:
            return [self.best, *self.best.rivals]
        first, *others = self.candidates[1:MOST_LEADING] or [self.best]
        likely = (f for f in others if (f.probability or 0) > (1 - CLEAR) * self.best.probability)
        return list(dict.fromkeys([self.best, first, *likely]))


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
