"""What a system of equations holds and predicts. Plots and storage are built on this."""

import dataclasses
import warnings
from typing import Any, NamedTuple, Self

import numpy as np

from gesr_jax.dynamics import bands, simulation
from gesr_jax.problem import groups
from gesr_jax.problem.dates import Calendar
from gesr_jax.problem.noise import NoiseModel
from gesr_jax.problem.options import check_between, suggestion
from gesr_jax.results.formula import Formula
from gesr_jax.results.uncertainty import normal_quantile


class Start(NamedTuple):
    """The fitted first state of one trajectory."""

    trajectory: Any  # its label
    t: float
    state: tuple[float, ...]
    # [S, R + S]: its covariance is factor @ factor.T. The equations' factors have the first R too.
    factor: tuple[tuple[float, ...], ...]
    undetermined: tuple[bool, ...]

    @property
    def standard_errors(self) -> tuple[float, ...]:
        errors = np.linalg.norm(self.factor, axis=1)
        return tuple(np.where(self.undetermined, np.inf, errors).tolist())

    def reordered(self, places: list[int]) -> "Start":
        by_state: list[Any] = [tuple(part[place] for place in places) for part in self[2:]]
        return Start(self.trajectory, self.t, *by_state)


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
    starts: tuple[Start, ...] = ()
    noise_models: dict[str, NoiseModel] = dataclasses.field(default_factory=dict, hash=False)
    probability: float | None = None
    description_length: float | None = None
    time_unit: str | None = None
    time_origin: str | None = None
    alternatives: tuple[Any, ...] = ()  # of its own class

    @property
    def candidates(self) -> tuple[Self, ...]:
        """Distinct systems, the most probable first, which is this one."""
        return (self, *self.alternatives)

    @property
    def constants(self) -> dict[str, float]:
        """The fitted numbers by name. Those of `discover_ode` are named as in "x.c0"."""
        return self._by_name("constants")

    @property
    def standard_errors(self) -> dict[str, float]:
        """Of each of `constants`; infinite for one that the data do not determine."""
        return self._by_name("standard_errors")

    def confidence_intervals(self, level: float = 0.95) -> dict[str, tuple[float, float]]:
        """Of each of `constants`, by Student's t unless the errors were given as `sigma`."""
        from scipy import special

        quantile, last = normal_quantile(level), self.equations[-1].uncertainty
        if last.reduced_chi_square is None:
            correlation = max((m.correlation for m in self.noise_models.values()), default=0)
            degrees = NoiseModel(correlation=correlation).degrees(last.spare_rows)
            quantile = float(special.stdtrit(degrees, (1 + level) / 2))
        halves = {name: quantile * error for name, error in self.standard_errors.items()}
        return {name: (c - halves[name], c + halves[name]) for name, c in self.constants.items()}

    @property
    def calendar(self) -> Calendar:
        return Calendar(self.time_unit, self.time_origin)

    def for_trajectory(self, label: Any) -> Self:
        """With that trajectory's constants and start alone."""
        start = self._start_of(label)
        equations = tuple(f.for_group(label) if f.groups else f for f in self.equations)
        others = tuple(other.for_trajectory(label) for other in self.alternatives)
        return dataclasses.replace(self, equations=equations, starts=(start,), alternatives=others)

    def __getitem__(self, state: str | int) -> Formula:
        if isinstance(state, str) and state not in self.states:
            raise KeyError(f"There is no state {state!r}.{suggestion(state, self.states)}")
        return self.equations[self.states.index(state) if isinstance(state, str) else state]

    def predict(self, X: Any) -> np.ndarray:
        """The derivatives [rows, states] on a table of the states and the controls."""
        self._check_constants_are_shared()
        return np.column_stack([equation.predict(X) for equation in self.equations])

    def simulate(
        self,
        start: Any,
        t: Any,
        controls: Any = None,
        tolerance: float = 1e-9,
        *,
        level: float | None = None,
    ) -> Any:
        """The states [len(t), states] from `start` at `t[0]`.

        Args:
            start: A value for each of `states`, in order or by name. With None, the simulation
                runs from the fitted start of the one trajectory, at that start's own time.
            t: The times, rising or falling. They may be dates if the fitted ones were.
            controls: By name, a function of time, a number, or a value at each of `t`.
            tolerance: The relative error allowed in each step.
            level: Such as 0.95, to get `(states, lower, upper)`. The band holds the true states
                with that probability, over the `candidates`, their constants and a fitted start.

        Warns:
            SimulationWarning: If it blows up or stalls. The states from there on are NaN.
        """
        check_between("tolerance", tolerance, 1e-13, 0.1)
        self._check_constants_are_shared()
        wanted = simulation.checked_times(t, self.calendar)
        if self.time and (controls is None or hasattr(controls, "keys")):
            controls = {self.time: float} | dict({} if controls is None else controls)
        inputs = simulation.signals(controls, self.controls, wanted)
        times, (first, _) = wanted, self._first_state(start)
        if start is None:
            times = np.r_[self.starts[0].t, wanted]
            if (np.diff(times) > 0).any() and (np.diff(times) < 0).any():
                raise ValueError(f"From the fitted start, t must lead away from {times[0]:g}.")
            if not np.isclose(times[0], times[1], 1e-12, 0) and simulation.are_sampled(controls):
                raise ValueError(
                    f"The controls' values begin at t = {times[1]:g}, but the fitted start is at "
                    f"{times[0]:g}. Begin t there, give them as functions of time, or give a start."
                )
        field = simulation.right_hand_side([f.numeric_tree for f in self.equations], inputs)
        sizes, rows = np.array(self.sizes), slice(-len(wanted), None)
        states, failure = simulation.simulated(field, first, times, bool(inputs), tolerance, sizes)
        if failure:
            warnings.warn(failure, simulation.SimulationWarning, stacklevel=2)
        if level is None:
            return states[rows]
        normal_quantile(level)
        if any(equation.undetermined for equation in self.equations):
            message = "The band leaves out the constants that the data do not determine."
            warnings.warn(message, simulation.SimulationWarning, stacklevel=2)
        paths = [
            bands.drawn_paths(
                [equation.uncertainty for equation in system.equations],
                *system._first_state(start),
                are_joint=bool(system.starts),
                count=count,
                t=times,
                controls=inputs,
                sizes=sizes,
            )
            for system, count in zip(self.candidates, self._draws(), strict=True)
            if count
        ]
        return states[rows], *bands.central_interval(np.hstack(paths)[rows], level)

    def _draws(self) -> list[int]:
        shares = np.array([system.probability or 1 for system in self.candidates])
        return [2 * int(share * bands.DRAWS / 2) for share in shares / shares.sum()]

    def _first_state(self, start: Any) -> tuple[np.ndarray, np.ndarray]:
        """Also the factor of its errors."""
        if start is not None:
            return simulation.checked_start(start, self.states), np.zeros((len(self.states), 0))
        if len(self.starts) != 1:
            advice = "Give a start, or choose one with for_trajectory(label)."
            advice = advice if self.starts else "Give a start."
            raise ValueError(f"This system has {len(self.starts)} fitted starts. {advice}")
        return np.array(self.starts[0].state), np.array(self.starts[0].factor)

    def _start_of(self, label: Any) -> Start:
        if not self.starts:
            raise ValueError("This system was not fitted by simulation, and has no trajectories.")
        labels = tuple(start.trajectory for start in self.starts)
        return self.starts[int(groups.places(label, labels, 1)[0])]

    def _check_constants_are_shared(self) -> None:
        if any(equation.extras.varying for equation in self.equations):
            raise ValueError("Its constants differ by trajectory. Use for_trajectory(label).")

    def _by_name(self, attribute: str) -> dict[str, float]:
        is_written = self.stop_reason in ("converged", "max_steps")
        return {
            name if is_written else f"{state}.{name}": value
            for state, equation in zip(self.states, self.equations, strict=True)
            for name, value in getattr(equation, attribute).items()
        }
