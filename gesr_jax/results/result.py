"""What a search returns."""

import dataclasses
from typing import Any, Literal

import numpy as np

from gesr_jax.results.formula import Formula

StopReason = Literal["exact", "time_limit", "max_evaluations", "interrupted"]


@dataclasses.dataclass(frozen=True, repr=False)
class Result:
    """The outcome of a search.

    Attributes:
        best: The member of the front with the shortest description of the data.
        front: Formulas by rising size and falling loss.
        evaluations: How many candidates were fitted and scored.
        stop_reason: "exact", "time_limit", "max_evaluations" or "interrupted".
        backend: "cpu" for the C++ kernel, "cuda" for the CUDA kernels, "jax" for the JAX machine.
        seconds: The whole call, less `compile_seconds`.
        compile_seconds: The wait for one-off compilation, which `time_limit` does not count.
        guided_evaluations: How many of the candidates the editors made.
        devices: What it ran on, such as "4 x cpu".
        data_hash: SHA-256 of the table's names, numbers and weights.
    """

    best: Formula
    front: tuple[Formula, ...]
    evaluations: int
    stop_reason: StopReason
    backend: str
    seconds: float
    compile_seconds: float
    guided_evaluations: int = 0
    devices: str = ""
    data_hash: str = ""

    def predict(self, X: Any) -> np.ndarray:
        """The best formula's value on each row of `X`."""
        return self.best.predict(X)

    def __repr__(self) -> str:
        lines = [f"  {'size':>4}  {'loss':>9}  {'R2':>9}  formula"]
        for formula in self.front:
            mark = "*" if formula == self.best else " "
            lines.append(
                f"{mark} {formula.size:4d}  {formula.loss:9.3e}  {formula.r2:9.6f}  {formula}"
            )
        return "\n".join(lines)
