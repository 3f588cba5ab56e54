"""What a system of equations holds and predicts. Plots and storage are built on this."""

import dataclasses
import warnings
from typing import Any

import numpy as np

from gesr_jax.dynamics import simulation
from gesr_jax.problem.options import check_between, suggestion
from gesr_jax.results.formula import Formula


@dataclasses.dataclass(frozen=True, repr=False)
class FittedSystem:
    """`System` documents the fields."""

    equations: tuple[Formula, ...]
    states: tuple[str, ...]
    controls: tuple[str, ...]
    time: str | None
    order: int
    noise: dict[str, float] = dataclasses.field(hash=False)
    sizes: tuple[float, ...]
    evaluations: int
    stop_reason: str
    seconds: float
    compile_seconds: float
    warnings: tuple[str, ...]
    versions: dict[str, str] = dataclasses.field(hash=False)

    def __getitem__(self, state: str | int) -> Formula:
        if isinstance(state, str) and state not in self.states:
            raise KeyError(f"There is no state {state!r}.{suggestion(state, self.states)}")
        return self.equations[self.states.index(state) if isinstance(state, str) else state]

    def predict(self, X: Any) -> np.ndarray:
        """The derivatives [rows, states] on a table of the states and the controls."""
        return np.column_stack([equation.predict(X) for equation in self.equations])

    def simulate(
        self, start: Any, t: Any, controls: Any = None, tolerance: float = 1e-9
    ) -> np.ndarray:
        """The states [len(t), states] from `start` at `t[0]`.

        Args:
            start: A value for each of `states`, in order or by name.
            t: The times, rising or falling.
            controls: By name, a function of time, a number, or a value at each of `t`.
            tolerance: The relative error allowed in each step.

        Warns:
            SimulationWarning: If it blows up or stalls. The states from there on are NaN.
        """
        check_between("tolerance", tolerance, 1e-13, 0.1)
        times, first = simulation.checked_times(t), simulation.checked_start(start, self.states)
        if self.time and (controls is None or hasattr(controls, "keys")):
            controls = {self.time: float} | dict({} if controls is None else controls)
        inputs = simulation.signals(controls, self.controls, times)
        trees, sizes = [equation.numeric_tree for equation in self.equations], np.array(self.sizes)
        states, trouble = simulation.simulated(trees, first, times, inputs, tolerance, sizes)
        if trouble:
            warnings.warn(trouble, simulation.SimulationWarning, stacklevel=2)
        return states
