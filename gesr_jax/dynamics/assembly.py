"""Puts a `System` together from its formulas, and words its warnings."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

from gesr_jax.dynamics.reporting import Reported
from gesr_jax.dynamics.samples import Samples
from gesr_jax.dynamics.stages import Findings
from gesr_jax.dynamics.system import System
from gesr_jax.dynamics.table import TrajectoryTable, time_control
from gesr_jax.dynamics.targets import problem_of
from gesr_jax.engine import recording
from gesr_jax.engine.clock import Clock
from gesr_jax.language.tree import variable
from gesr_jax.problem.dates import Calendar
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
    samples: Samples,
    found: Findings,
    evaluations: int,
    limit: str | None,
    clock: Clock,
    calendar: Calendar,
) -> System:
    """`limit` is what ended the search, if anything did."""
    table, diagnostics = samples.table, _diagnostics(found)
    roles, first = table.roles, _velocities(table)
    unexplained = "time_limit" if found.was_cut_short else "unexplained"
    # Smoothing overrates the noise of a coarse series, and a wrong simulation that of any.
    noise = table.smooth.noise.tolist()
    noise = list(map(min, noise, found.reported[0].estimate.noise)) if found.reported else noise
    plain = System(
        (*first, *found.formulas),
        table.states,
        roles.controls,
        time_control(roles, table.pieces),
        table.order,
        dict(zip(roles.states, table.smooth.noise.tolist(), strict=True)),
        sizes_of(table.columns[: len(table.states)]),
        evaluations,
        limit or (unexplained if diagnostics else "explained"),
        clock.elapsed(),
        clock.compile_seconds,
        (*samples.notes, *table.diagnostics(noise), *diagnostics),
        recording.versions(),
        time_unit=calendar.unit,
        time_origin=calendar.origin,
    )
    systems = [_with_fit(plain, first, reported) for reported in found.reported] or [plain]
    return dataclasses.replace(systems[0], alternatives=tuple(systems[1:]))


def sizes_of(states: np.ndarray) -> tuple[float, ...]:
    return tuple(float(state.std() or abs(state[0]) or 1) for state in states)


def pattern_warning(formulas: Sequence[Formula], patterned: Any, also: str) -> str:
    names = ", ".join(np.compress(patterned, [formula.target for formula in formulas]))
    return (
        f"A pattern is left in the errors of {names}, so the equations may be only an "
        f"approximation. A state or an input may be missing, the noise may be correlated, "
        f"or {also}."
    )


def _diagnostics(found: Findings) -> list[str]:
    formulas = found.reported[0].formulas if found.reported else found.formulas
    if found.hides_differences:
        return [CONSTANTS_DIFFER]
    messages = [NOT_SIMULATED] * found.lacks_simulation
    if any(found.patterned):
        messages.append(pattern_warning(formulas, found.patterned, "the search may need longer"))
    return messages


def _with_fit(system: System, first: Sequence[Formula], reported: Reported) -> System:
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


def _velocities(table: TrajectoryTable) -> list[Formula]:
    """The equations that only say what the velocities of a second-order system are."""
    count, formulas = len(table.roles.states), []
    for index, name in enumerate(table.states[:-count]):
        tree = variable(count + index)
        problem = problem_of(table, table.columns[count + index], f"d{name}/dt")
        # Its coefficient of 1 is a definition, and has no error.
        exact = error_bars.of_written(tree, [], Evidence(problem), [])
        formulas.append(make_formula(tree, problem, exact))
    return formulas
