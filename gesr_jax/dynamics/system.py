"""What `discover_ode` and `fit_ode` return."""

import dataclasses
import os
from collections.abc import Sequence
from typing import Any

from gesr_jax.dynamics import plots, storage
from gesr_jax.dynamics.fitted import FittedSystem
from gesr_jax.results.exports.latex import symbol
from gesr_jax.results.formula import Formula
from gesr_jax.results.rounding import with_error
from gesr_jax.results.summary import constant_lines, percent, text

LIKELY = 0.03  # a less probable candidate is left out of the summary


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
        stop_reason: "explained" if the simulation leaves only noise, and no shorter equation turned
            up. Otherwise "time_limit", "max_evaluations", "interrupted", "callback", or
            "unexplained" if nothing more could be found. After `fit_ode`, "converged" or
            "max_steps".
        seconds: The whole call, less `compile_seconds`.
        compile_seconds: The wait for one-off compilation, which `time_limit` does not count.
        warnings: What was left out or is in doubt. Each was also given as a `DataWarning`.
        versions: Of gesr-jax, Python and the libraries that the numbers depend on.
        starts: The fitted first state of each trajectory. Empty if nothing was simulated.
        noise_models: By measured state, how its samples scatter about the simulation.
        probability: Its share of the posterior over the `candidates`; None if it was not ranked.
        description_length: Minus its log posterior, up to a constant that all candidates share.
        time_unit: That of the rates, if the times were dates or durations.
        time_origin: The date at which t is 0.
        alternatives: The `candidates` after this one.
    """

    def latex(self, digits: int | str | None = None) -> str:
        """An `aligned` block for math mode, with amsmath. See `Formula.latex`."""
        count, dots = len(self.states) // self.order, "d" * self.order + "ot"
        lines = []
        for name, equation in zip(self.states, self.equations[-count:], strict=False):
            right = equation.latex(digits)
            for velocity, position in zip(self.states[count:], self.states, strict=False):
                right = right.replace(symbol(velocity), rf"\dot{{{symbol(position)}}}")
            lines.append(rf"\{dots}{{{symbol(name)}}} &= {right}")
        return "\\begin{aligned}\n" + " \\\\\n".join(lines) + "\n\\end{aligned}"

    def summary(self) -> str:
        """Each equation with its constants' standard errors, the noise and the candidates."""
        describe = _with_constants if self.starts else Formula.summary
        blocks = [[f"{equation.target} = {describe(equation)}" for equation in self.equations]]
        blocks += [self._facts(), self._leading()]
        return "\n\n".join("\n".join(block) for block in blocks if block)

    def _facts(self) -> list[str]:
        lines = [f"noise in {name}: {model}" for name, model in self.noise_models.items()]
        for start in self.starts:
            numbers = map(with_error, start.state, start.standard_errors)
            state = ", ".join(f"{n} = {v}" for n, v in zip(self.states, numbers, strict=True))
            which = f" of {start.trajectory}" * (len(self.starts) > 1)
            lines.append(f"start{which} at t = {start.t:g}: {state}")
        origin = f" since {self.time_origin}" * bool(self.time_origin)
        return lines + [f"t is in {self.time_unit}{origin}"] * bool(self.time_unit)

    def _leading(self) -> list[str]:
        likely = [system for system in self.candidates if (system.probability or 0) > LIKELY]
        lines = [
            f"  {percent(system.probability or 0):>4}  "
            + ";  ".join(f"{f.target} = {text(f)}" for f in system.equations)
            for system in likely
        ]
        return ["The leading candidates:", *lines] if len(lines) > 1 else []

    def plot_series(
        self,
        t: Any,
        states: Any = None,
        *,
        start: Any = None,
        controls: Any = None,
        level: float | None = None,
        ax: Any = None,
    ) -> Any:
        """Each state against time, measured and simulated, on a matplotlib axes each.

        `states` is one measured trajectory. `start` is by default its fitted start, or for
        other data its smoothed first sample. With a `level`, the band of `simulate` is drawn too.
        """
        return plots.series(self, plots.paths(self, t, states, start, controls, level), ax)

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


def _with_constants(equation: Formula) -> str:
    """Without its scores against the numerical derivative, which did not choose it."""
    return "\n  ".join([text(equation), *constant_lines(equation)])
