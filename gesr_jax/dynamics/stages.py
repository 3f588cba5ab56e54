"""The stages of `discover_ode`, and their shares of its time."""

import dataclasses
import math
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.dynamics import varying as by_trajectory
from gesr_jax.dynamics.equation import Equation
from gesr_jax.dynamics.grid import MANY_SAMPLES
from gesr_jax.dynamics.integrator import Integrator
from gesr_jax.dynamics.posterior import SystemForm
from gesr_jax.dynamics.reporting import Reported, ranked_systems
from gesr_jax.dynamics.samples import Samples
from gesr_jax.dynamics.search import EquationSearch, evaluations_wanted
from gesr_jax.dynamics.selection import SystemSelection
from gesr_jax.dynamics.shooting import Shooting
from gesr_jax.dynamics.surrogate import Surrogates
from gesr_jax.dynamics.targets import Target
from gesr_jax.engine.checking import check_setup
from gesr_jax.engine.clock import Clock
from gesr_jax.engine.config import Config
from gesr_jax.engine.search import Search
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import Options
from gesr_jax.results.formula import Formula

# Shares of the time limit. By the first two, the weak form and then the simulations hand over.
WEAK_FORM, SIMULATIONS = 0.3, 0.5
LONG_WEAK_FORM = 0.45  # on a long record it is all but as sharp, and one simulation confirms it
# These are kept for after evolution. Constants that vary come first, and may leave it no time.
LAST_SIMULATIONS, VARYING, REPORTING = 0.12, 0.4, 0.04
MOST_SIMULATED = 12  # states; the cost of shooting grows with their cube
MOST_VARYING = 40  # trajectories whose constants may differ


class Findings(NamedTuple):
    reported: list[Reported]  # the systems that simulation chose
    formulas: tuple[Formula, ...]  # or else those that the weak form did
    patterned: list[bool]  # by equation: whether the errors are more than noise
    lacks_simulation: bool = False  # none followed the samples
    hides_differences: bool = False  # constants differ by trajectory, but are reported as shared
    was_cut_short: bool = False


class Discovery:
    """Making it gathers the weak form's candidates, which often leave nothing to search for."""

    def __init__(
        self,
        samples: Samples,
        targets: list[Target],
        options: Options,
        config: Config,
        clock: Clock,
    ) -> None:
        self._samples, self._targets, self._options = samples, targets, options
        self._config, self._clock = config, clock
        self._seconds = options.time_limit if options.time_limit < math.inf else 0
        self._selection: SystemSelection | None = None
        self._kept = 0.0  # seconds for what follows evolution
        surrogates, self._equations = Surrogates(samples.table), list[Equation]()
        for index, (problem, known, _) in enumerate(targets):
            # The first equations must leave the others their share.
            share = LONG_WEAK_FORM if problem.rows > MANY_SAMPLES else WEAK_FORM
            share = share if self._may_simulate else SIMULATIONS
            others = self._seconds * (1 - share * (index + 1) / len(targets))
            given = (problem, samples.table, surrogates, index, known, options)
            self._equations.append(equation := Equation(*given, clock.seconds_left, others))
            equation.consult(config.dynamics.sources, equation.is_settled)
            equation.reserve = min(0.05 * options.time_limit, 0.1 * len(targets))

    def simulate(self, prior: str, varying: bool) -> None:
        """Ranks the systems that those candidates make, and looks for better ones near them."""
        if not self._may_simulate:
            return
        (grid, scatter), samples = self._samples.for_shooting(), self._samples
        problems = tuple(
            dataclasses.replace(p, knowledge=dataclasses.replace(p.knowledge, prior=prior))
            for p, *_ in self._targets
        )
        form = SystemForm(problems, tuple(target.known_terms for target in self._targets), grid)
        shooting = Shooting(grid, scatter, Integrator(self._clock, self._options.custom))
        given = (samples.kinds, self._equations, self._config.dynamics, self._clock)
        self._selection = selection = SystemSelection(form, shooting, *given)
        selection.reserve = (1 - SIMULATIONS) * self._seconds
        selection.update()
        selection.reserve = REPORTING * self._seconds
        if self._seconds and (varying or self._seem_to_differ(selection)):
            selection.reserve += VARYING * self._seconds
        # On a long record evolution gains more from the time, and its own margin suffices.
        spent = 0 if selection.is_long else self._clock.elapsed()
        self._kept = selection.reserve + min(LAST_SIMULATIONS * self._seconds, spent)

    def searches(self, options: Options, checkpoint: Any) -> list[EquationSearch]:
        """One for each equation that evolution might improve."""
        shared = (self._equations, self._selection)
        dynamics, searches = self._config.dynamics, []
        wanted = [i for i in range(len(self._targets)) if evaluations_wanted(i, *shared, dynamics)]
        # The loop keeps to the whole budget. Its shares size the generations and the polishing.
        count = max(len(wanted), 1)
        seconds, evaluations = options.time_limit / count / 2, options.max_evaluations / count
        options = dataclasses.replace(options, time_limit=seconds, max_evaluations=evaluations)
        for index in wanted:
            equation, (problem, _, settings) = self._equations[index], self._targets[index]
            columns, y, sigma = equation.rows_to_search(np.random.default_rng(options.seed))
            X = dict(zip(problem.names, columns, strict=False))
            settings = settings | {"config": dataclasses.replace(self._config, patience=None)}
            table = check_problem(X, {problem.target: y}, sigma=sigma)
            path = checkpoint and Path(checkpoint).with_stem(f"{Path(checkpoint).stem}-{index}")
            setup = check_setup(table, options, **settings, clock=self._clock)
            search = Search(setup, self._clock, path)
            searches.append(EquationSearch(index, *shared, search, dynamics, self._kept / count))
        return searches

    def findings(self, searches: list[EquationSearch], varying: bool) -> Findings:
        for done, task in enumerate(searches):  # each leaves the later ones their share
            seconds = self._clock.seconds_left() - self._kept if self._seconds else 0
            share = max(seconds, 0) / (len(searches) - done)
            task.equation.reserve = self._kept + seconds - share
            task.end_round(reserve=self._kept + seconds - share / 2)
        if self._selection and (found := self._simulated(self._selection, varying)):
            return found
        formulas = tuple(equation.formula() for equation in self._equations)
        patterned = [not equation.is_explained for equation in self._equations]
        is_late = bool(self._selection and self._selection.was_cut_short)
        return Findings([], formulas, patterned, bool(self._selection), was_cut_short=is_late)

    def _simulated(self, shared: SystemSelection, varying: bool) -> Findings | None:
        shared.update(is_last=True)
        shared.reserve, chosen = REPORTING * self._seconds, shared
        if varying or self._seem_to_differ(shared):
            chosen = by_trajectory.with_varying_constants(shared, self._rows)
        if hides := chosen is not shared and not varying and by_trajectory.leader_varies(chosen):
            systems, chosen = by_trajectory.with_common_constants(chosen, shared), shared
        else:
            chosen = chosen if varying else shared
            systems = chosen.ranked() if chosen.best() else []
        given = (chosen.independent_share, chosen.posterior, self._equations[0].options)
        reported = ranked_systems(systems, *given, lambda: self._clock.seconds_left() < 0)
        if not reported:
            return None
        return Findings(reported, (), reported[0].patterned, False, hides, shared.was_cut_short)

    def _seem_to_differ(self, selection: SystemSelection) -> bool:
        """Whether constants do, by trajectory. Many samples that leave only noise say no."""
        best, is_few = selection.best(), 1 < len(self._samples.labels) <= MOST_VARYING
        is_settled = best and not (selection.is_short or best.patterned.any())
        return is_few and not is_settled and by_trajectory.differ(selection, self._rows)

    @property
    def _may_simulate(self) -> bool:
        # Measured derivatives are better evidence than a simulation, and need no smooth trajectory.
        table, is_wanted = self._samples.table, self._config.dynamics.simulated > 0
        return is_wanted and not table.roles.derivatives and len(table.states) <= MOST_SIMULATED

    @property
    def _rows(self) -> np.ndarray:
        """The trajectory of each row of the equations' tables."""
        return self._samples.table.pieces.whole.trajectories
