"""Puts a `System` together from its formulas, and words its warnings."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from gesr_jax.dynamics.dates import Calendar
from gesr_jax.dynamics.reporting import Reported
from gesr_jax.dynamics.system import System
from gesr_jax.dynamics.table import TrajectoryTable, time_control
from gesr_jax.dynamics.targets import problem_of
from gesr_jax.engine import recording
from gesr_jax.engine.clock import Clock
from gesr_jax.language.tree import variable
from gesr_jax.results.formula import Formula, make_formula
from gesr_jax.selection import error_bars
from gesr_jax.selection.evidence import Evidence

CONSTANTS_DIFFER = (
    "Some constants differ by trajectory. The equations were chosen with that in mind, and then "
    "fitted with one set of constants. For those of each trajectory, pass varying=True."
)
NOT_SIMULATED = (
    "No simulation was found that follows the samples, so these equations were chosen by their "
    "fit from step to step. The system may be driven by noise, or the search may need longer."
)


def assembled(
    table: TrajectoryTable,
    first: Sequence[Formula],
    formulas: Sequence[Formula],
    reported: Sequence[Reported],
    evaluations: int,
    stop_reason: str,
    clock: Clock,
    notes: Sequence[str],
    calendar: Calendar,
) -> System:
    """Of the `reported` systems, or else of the weak form's `formulas`. `first` precede either."""
    roles, columns = table.roles, table.columns[: len(table.states)]
    plain = System(
        (*first, *formulas),
        table.states,
        roles.controls,
        time_control(roles, table.pieces),
        table.order,
        dict(zip(roles.states, table.smooth.noise.tolist(), strict=True)),
        tuple(float(column.std() or abs(column[0]) or 1) for column in columns),
        evaluations,
        stop_reason,
        clock.elapsed(),
        clock.compile_seconds,
        tuple(notes),
        recording.versions(),
        time_unit=calendar.unit,
        time_origin=calendar.origin,
    )
    systems = [with_fit(plain, first, one) for one in reported] or [plain]
    return dataclasses.replace(systems[0], alternatives=tuple(systems[1:]))


def with_fit(system: System, first: Sequence[Formula], reported: Reported) -> System:
    estimate, measured = reported.estimate, list(system.noise)
    return dataclasses.replace(
        system,
        equations=(*first, *reported.formulas),
        noise=dict(zip(measured, estimate.noise, strict=True)),
        noise_models=dict(zip(measured, estimate.noise_models, strict=True)),
        starts=estimate.starts,
        probability=reported.probability,
        description_length=reported.length,
    )


def pattern_warning(names: Sequence[str], is_open: Any, may_vary: bool) -> str:
    causes = "A state or an input may be missing, the noise may be correlated, "
    causes += "constants may differ by trajectory (see `varying`), " * may_vary
    return (
        f"A pattern is left in the errors of {', '.join(np.compress(is_open, names))}, so the "
        f"equations may be only an approximation. {causes}or a term may be wrong."
    )


def velocities(table: TrajectoryTable) -> list[Formula]:
    """The equations that only say what the velocities of a second-order system are."""
    count, formulas = len(table.roles.states), []
    for index, name in enumerate(table.states[:-count]):
        tree = variable(count + index)
        problem = problem_of(table, table.columns[count + index], f"d{name}/dt")
        spread = error_bars.of_found(tree, Evidence(problem))
        assert spread
        formulas.append(make_formula(tree, problem, spread))
    return formulas
