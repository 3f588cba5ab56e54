"""What `discover_ode` returns."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from gesr_jax.dynamics import plots, storage
from gesr_jax.dynamics.fitted import FittedSystem
from gesr_jax.results.exports.latex import symbol


@dataclasses.dataclass(frozen=True, repr=False)
class System(FittedSystem):
    """Differential equations. `system["x"]` is the right-hand side of dx/dt.

    Attributes:
        equations: A `Formula` for each of `states`, over the states and then the controls. Its
            `loss` and `r2` are against the numerical or the measured derivative.
        states: Their names. In a second-order system the velocities follow the positions.
        controls: The names of the inputs.
        time: The control that is the time itself, if any. A simulation need not be given it.
        order: 1 or 2.
        noise: The estimated deviation of the noise in each measured state.
        sizes: The deviation of each state, which sets the absolute tolerance of a simulation.
        evaluations: How many candidates the searches fitted.
        stop_reason: "explained" if every equation leaves only noise, and no shorter one turned
            up. Otherwise "time_limit", "max_evaluations", "interrupted", "callback", or "exact"
            if a search could find nothing more.
        seconds: The whole call, less `compile_seconds`.
        compile_seconds: The wait for one-off compilation, which `time_limit` does not count.
        warnings: What was left out or is in doubt. Each was also given as a `DataWarning`.
        versions: Of gesr-jax, Python and the libraries that the numbers depend on.
    """

    def latex(self, digits: int | str | None = None) -> str:
        """An `aligned` block for math mode, with amsmath. See `Formula.latex`."""
        count, dots = len(self.noise), "d" * self.order + "ot"
        lines = []
        for name, equation in zip(self.states, self.equations[-count:], strict=False):
            right = equation.latex(digits)
            for velocity, position in zip(self.states[count:], self.states, strict=False):
                right = right.replace(symbol(velocity), rf"\dot{{{symbol(position)}}}")
            lines.append(rf"\{dots}{{{symbol(name)}}} &= {right}")
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def summary(self) -> str:
        """Each equation with its constants' standard errors and its rivals, as text."""
        return "\n".join(f"{equation.target} = {equation.summary()}" for equation in self.equations)

    def plot_series(
        self, t: Any, states: Any = None, *, start: Any = None, controls: Any = None, ax: Any = None
    ) -> Any:
        """Each state against time, measured and simulated, on a matplotlib axes each.

        `states` is one measured trajectory. `start` is by default its smoothed first sample.
        """
        return plots.series(self, plots.paths(self, t, states, start, controls), ax)

    def plot_phase(
        self,
        t: Any,
        states: Any = None,
        *,
        start: Any = None,
        controls: Any = None,
        pair: Sequence[str] | None = None,
        ax: Any = None,
    ) -> Any:
        """One state against another, by default the first two. See `plot_series`."""
        return plots.phase(self, plots.paths(self, t, states, start, controls), pair, ax)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes JSON that `gesr_jax.load` reads."""
        storage.save(self, path)

    def __repr__(self) -> str:
        return "\n".join(f"{equation.target} = {equation}" for equation in self.equations)

    def _repr_latex_(self) -> str:
        return f"$${self.latex(5)}$$"
