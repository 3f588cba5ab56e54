"""`gesr_jax.discover_ode`."""

import dataclasses
import inspect
import os
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from gesr_jax.api import check_callback, search
from gesr_jax.dynamics.assembly import assembled
from gesr_jax.dynamics.record import read_runs
from gesr_jax.dynamics.samples import Samples, samples_of
from gesr_jax.dynamics.stages import MOST_SIMULATED, MOST_VARYING, Discovery
from gesr_jax.dynamics.system import System
from gesr_jax.dynamics.targets import checked_targets
from gesr_jax.engine import loop
from gesr_jax.engine.checking import check_config
from gesr_jax.engine.clock import Clock
from gesr_jax.engine.displays import check_progress
from gesr_jax.evolution.hardware import place
from gesr_jax.language import operators as op
from gesr_jax.problem.dates import Calendar
from gesr_jax.problem.options import (
    SIZE_LIMIT,
    check_options,
    check_switch,
    check_whole,
    suggestion,
)
from gesr_jax.results.data_warning import DataWarning

DEFAULT_SECONDS = 30.0
_REFUSED = {
    "groups": "Label several trajectories with `trajectory`. With varying=True, their constants "
    "may differ.",
    "loss": "Its errors are those of a simulation. For outliers, give noise='heavy-tailed'.",
    "x_sigma": "Give the states' errors as sigma. Times and controls are taken to be exact.",
}


def discover_ode(
    t: Any,
    states: Any,
    *,
    names: Sequence[str] | None = None,
    order: int = 1,
    controls: Any = None,
    derivatives: Any = None,
    known: Mapping[str, str] | None = None,
    trajectory: Any = None,
    weights: Any = None,
    sigma: Any = None,
    noise: str = "auto",
    varying: bool = False,
    time_unit: str = "days",
    time_limit: float | None = None,
    max_evaluations: int | None = None,
    progress: bool | str = True,
    **options: Any,
) -> System:
    """Finds the differential equations that noisy trajectories follow.

    For several trajectories, `states` is a list. Each other argument that has a value for every
    sample is then a list too, or serves them all. Where `states` is a DataFrame or a dict, such an
    argument may instead name its columns.

    Args:
        t: The times or dates, evenly spaced or not; at least 6 in a trajectory.
        states: [samples, states]: an array, a DataFrame or a dict of columns. NaN marks a
            value that is missing.
        names: Of the states. By default those of the columns, or x0, x1, ...
        order: 2 for accelerations from positions alone. The velocity of `x` is called `x_dot`.
        controls: Inputs that the equations may use, and that have no equation of their own.
        derivatives: Measured left-hand sides: of all states, or a dict for some.
        known: By state, terms that its equation has, such as {"v": "-9.81 * sin(x)"}.
        trajectory: Each sample's label, where one table holds several trajectories.
        weights: Of each sample, as the inverse of its variance. Those of weight 0 are ignored.
        sigma: The measurement errors, in place of `weights`: one for all, one for each sample, a
            table like `states`, or a dict of those by state.
        noise: The model of the states' errors, as for `search`.
        varying: Whether to give each trajectory its own constants, where they differ.
        time_unit: What rates are measured in, if `t` holds dates: from "seconds" to "years".
        time_limit: Seconds for all equations, not counting one-off compilation. By default 30,
            or no limit if `max_evaluations` is given.
        max_evaluations: For all equations. Alone, it makes the result repeatable.
        progress: As for `search`.
        options: Those of `search`, but for `groups`, `loss` and `x_sigma`. `template`, `guesses`
            and `constraints` may be dicts by state. `units` gives those of "t" and every column.

    Warns:
        DataWarning: If samples were left out, or the simulation leaves more than noise.

    Raises:
        ValueError: If the data or an option is unusable. The message names the cause.
        TypeError: If an option is unknown.
    """
    _check_names_of(options)
    if time_limit is None and max_evaluations is None:
        time_limit = DEFAULT_SECONDS
    names_of_plain = inspect.signature(check_options).parameters.keys() & options.keys()
    plain = {name: options.pop(name) for name in names_of_plain}
    # The prior ranks whole systems. Until then, length alone keeps unusual formulas in the pool.
    prior = check_options(prior=plain.get("prior", "science")).prior
    plain |= {"prior": "uniform", "noise": "constant"}  # the weak form models its own errors
    searched = check_options(time_limit=time_limit, max_evaluations=max_evaluations, **plain)
    # A sum may be longer than what is searched for.
    checked = dataclasses.replace(searched, max_size=plain.get("max_size", SIZE_LIMIT))
    clock, order = Clock(checked.time_limit), check_whole("order", order, 1, 2)
    shows, callback = check_progress(progress), check_callback(options.pop("callback", None))
    config, checkpoint = check_config(options.get("config")), options.pop("checkpoint", None)
    if not (checkpoint is None or isinstance(checkpoint, str | os.PathLike)):
        raise TypeError(f"checkpoint must be a path, got {checkpoint!r}.")
    with clock.stopped():  # an accelerator starts, and its kernels may be compiled and checked
        devices, calendar = place(options.get("backend", "auto")).devices, Calendar(time_unit)
    sampled = {"t": t, "controls": controls, "derivatives": derivatives, "weights": weights}
    roles, runs = read_runs(states, names, calendar, **sampled, sigma=sigma, trajectory=trajectory)
    samples = samples_of(roles, runs, order, noise, sigma is not None, checked.time_limit)
    if check_switch("varying", varying):
        _check_may_vary(samples)

    with op.using(checked.custom), clock.catching_interrupts(), np.errstate(all="ignore"):
        targets = checked_targets(samples.table, known, options, checked)
        discovery = Discovery(samples, targets, checked, config, clock)
        discovery.simulate(prior, varying)
        searches = discovery.searches(searched, checkpoint)
        limit = loop.run(searches, checked.max_evaluations, clock, devices, shows, callback)
        found = discovery.findings(searches, varying)
    if limit != "interrupted" and all(task.is_finished for task in searches):
        limit = None
    evaluations = sum(task.evaluations for task in searches)
    system = assembled(samples, found, evaluations, limit, clock, calendar)
    for message in system.warnings:
        warnings.warn(message, DataWarning, stacklevel=2)
    return system


def _check_names_of(options: dict[str, Any]) -> None:
    names = {*inspect.signature(search).parameters, *inspect.signature(discover_ode).parameters}
    names -= {"X", "y", "unknown", "options", *_REFUSED}
    for name in options.keys() - names:
        advice = f" {_REFUSED[name]}" if name in _REFUSED else suggestion(name, names)
        raise TypeError(f"discover_ode() has no option {name!r}.{advice}")


def _check_may_vary(samples: Samples) -> None:
    if not 1 < (count := len(samples.labels)) <= MOST_VARYING:
        raise ValueError(f"varying needs from 2 to {MOST_VARYING} trajectories, not {count}.")
    if samples.table.roles.derivatives or len(samples.table.states) > MOST_SIMULATED:
        raise ValueError(
            f"varying needs a simulation, so at most {MOST_SIMULATED} states and no derivatives."
        )
