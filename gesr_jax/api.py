"""`gesr_jax.search` and `gesr_jax.replay`."""

import inspect
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gesr_jax import interrupts
from gesr_jax.editors.guidance import Guidance
from gesr_jax.editors.weights import Editors
from gesr_jax.engine import loop, recording
from gesr_jax.engine.checking import check_setup
from gesr_jax.engine.checkpoints import Checkpoint
from gesr_jax.engine.clock import Clock
from gesr_jax.engine.config import Config
from gesr_jax.engine.displays import check_progress
from gesr_jax.engine.progress import Progress
from gesr_jax.engine.search import Search
from gesr_jax.evolution.hardware import Hardware
from gesr_jax.evolution.paper import PaperStrategy
from gesr_jax.fitters import Fitter
from gesr_jax.fitting import fit as fit  # programs written for 0.3.0 import it from here
from gesr_jax.language import operators as op
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.knowledge.constraints import Constraints
from gesr_jax.problem.knowledge.losses import Huber
from gesr_jax.problem.knowledge.units import Units
from gesr_jax.problem.options import DEFAULT_MAX_SIZE, DEFAULT_OPERATORS, check_options, suggestion
from gesr_jax.results.data_warning import DataWarning
from gesr_jax.results.result import Result


def search(
    X: Any,
    y: Any,
    *,
    time_limit: float | None = None,
    max_evaluations: int | None = None,
    seed: int = 0,
    progress: bool | str = True,
    operators: Sequence[Any] = DEFAULT_OPERATORS,
    max_size: int = DEFAULT_MAX_SIZE,
    weights: Any = None,
    sigma: Any = None,
    fitter: str | Fitter | None = None,
    backend: str | Hardware = "auto",
    scaling: bool = True,
    polish: bool = True,
    snap: bool = True,
    guidance: str | Guidance = "auto",
    editors: str | os.PathLike[str] | Editors | None = None,
    strategy: str | PaperStrategy = "archive",
    callback: Callable[[Progress], Any] | None = None,
    checkpoint: str | os.PathLike[str] | Checkpoint | None = None,
    loss: str | Huber | Callable[..., Any] | None = None,
    units: Mapping[Any, Any] | Units | None = None,
    constraints: Mapping[str, Any] | Constraints | None = None,
    template: str | None = None,
    guesses: Sequence[str] = (),
    groups: Any = None,
    prior: str = "science",
    noise: str | None = None,
    x_sigma: Any = None,
    config: Config | None = None,
    **unknown: Any,
) -> Result:
    """Finds a formula for `y` in the columns of `X`.

    The search stops on an exact fit, once a short formula has long stayed unbeaten, at a limit, or
    on Ctrl-C, and returns the best so far.

    Args:
        X: [rows, features]: an array, nested lists, a DataFrame or a dict of columns. A
            column of labels is categorical.
        y: One target a row: a number, or one of two labels.
        time_limit: Seconds for the whole call, not counting one-off compilation and the
            devices' start. By default 10, or no limit if `max_evaluations` is given.
        max_evaluations: The most candidates to fit. Alone, it makes the result repeatable.
        seed: Seeds every random choice.
        progress: Whether to show the front while searching. Outside a terminal or notebook, plain
            lines go to standard error after 15 s; with "log" they do from the start.
        operators: What formulas are built from: names, or your own `Operator`s or JAX functions.
        max_size: The most nodes in a formula, up to 64.
        weights: One non-negative weight a row. Rows of weight 0 are ignored.
        sigma: Each row's measurement error, or one for all. It weights the rows, makes error bars
            absolute, and gives each formula a `reduced_chi_square`.
        fitter: The optimiser of each candidate's constants: "lm", "lbfgs", "bfgs", "cg",
            "nelder-mead", "pso", "de", "dual-annealing", "none", or one of `gesr_jax.fitters`.
            By default "lm", or "bfgs" under `strategy="paper"`.
        backend: "cpu" for the C++ kernel, "cuda" for the CUDA kernels, "jax" for the JAX machine,
            "auto", or a `Hardware`, which also sets the devices and threads.
        scaling: Whether candidates get a free scale and offset, and the table may be rescaled.
        polish: Whether finalists are refitted in float64 and simplified.
        snap: Whether polishing may replace constants by exact ones such as 2, 1/2 or pi.
        guidance: Which edits are guided by the data. "none"; "mutation" or "both" (crossover too)
            by the learned editors; or a `gesr_jax.editors.Guidance`. Under "auto" the editors and
            term insertion join a search that is not soon over.
        editors: The folder that `gesr train` wrote; by default the package's own editors.
        strategy: "archive", or "paper" for the GESR paper's Algorithm 1, or a `PaperStrategy`.
        callback: Called with a `Progress` every few generations. A true value stops the search.
        checkpoint: A file that keeps the state of the search. If it exists, the search carries on
            from it, and `max_evaluations` includes what was spent before.
        loss: "squared", "absolute", "huber", "relative", "logistic", a `Huber`, or a JAX function
            of (prediction, y), row by row. By default "squared", or "logistic" for two labels.
        units: Of every column and of the target, by name, or a `Units`.
        constraints: A `Constraints`, or a dict of its fields: limits on form and shape.
        template: The form of the answer, such as "f(x0) * g(x1, x2) + b * x3".
        guesses: Formulas to start from.
        groups: Each row's experiment, or the name of the column of `X` that holds it. One formula
            is found for all, with constants that are shared or differ.
        prior: "science" favours, and tries, the forms that the sciences use. "uniform" prices every
            node alike, and makes no use of that corpus.
        noise: How the errors behave: "constant", "proportional" (or "log-normal"), "counts",
            "binomial", "heavy-tailed" or "correlated". Under "auto" their evidence decides. That is
            the default, unless `loss` or `weights` is given; it is then "normal", which is constant
            errors, or proportional ones if y spans decades.
        x_sigma: The measurement errors of columns, by name: one for each row, or one for all.
        config: The sources and thresholds of the search itself, for ablations.

    Warns:
        DataWarning: If the data cannot decide something about the formula.

    Raises:
        ValueError: If the data or an option is unusable. The message names the place.
        TypeError: If an option is unknown.
        RuntimeError: In a process that was forked after JAX had started.
    """
    for name in unknown:
        names = set(inspect.signature(search).parameters) - {"unknown"}
        raise TypeError(f"search() has no option {name!r}.{suggestion(name, names)}")
    if noise is None:  # what the user said of the errors stands
        noise = "auto" if loss is None and weights is None else "normal"
    loss = "squared" if loss is None else loss
    options = check_options(
        time_limit=time_limit,
        max_evaluations=max_evaluations,
        seed=seed,
        operators=operators,
        max_size=max_size,
        scaling=scaling,
        polish=polish,
        snap=snap,
        prior=prior,
        noise=noise,
    )
    clock = Clock(options.time_limit)
    shows, callback = check_progress(progress), check_callback(callback)
    with interrupts.insisting(), op.using(options.custom):
        table = check_problem(X, y, weights, sigma, groups=groups, x_sigma=x_sigma)
        clock.wait_for_devices()
        parts = (fitter, backend, guidance, editors, strategy, config, clock)
        setup = check_setup(table, options, loss, units, constraints, template, guesses, *parts)
        with clock.catching_interrupts():
            task, devices = Search(setup, clock, checkpoint), setup.placement.devices
            limit = loop.run([task], options.max_evaluations, clock, devices, shows, callback)
            result = task.result(limit)
    for message in result.warnings:
        warnings.warn(message, DataWarning, stacklevel=2)
    return result


def check_callback(callback: Any) -> Callable[[Progress], Any] | None:
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function of one argument, got {callback!r}.")
    return callback


def replay(result: Result, X: Any, y: Any, **options: Any) -> Result:
    """Runs the search behind a result again, for as many evaluations, with no time limit.

    With the same versions and kind of processor it finds the same formulas, unless the time limit
    had cut their polishing short. `options` are those of `search`: give
    `weights`, `sigma`, `x_sigma`, `groups` and any functions of your own again.

    Raises:
        ValueError: If these are not the data that were searched.
    """
    if not (isinstance(result, Result) and result.options):
        raise ValueError("replay takes a result of `search`, which records its options.")
    if result.origin == "merged":
        raise ValueError("This result was merged from several searches. Replay each of those.")
    groups = options.setdefault("groups", result.best.extras.group_column)
    errors: dict[str, Any] = {name: options.get(name) for name in ("weights", "sigma", "x_sigma")}
    table = check_problem(X, y, **errors, groups=groups)
    if table.digest != result.data_hash:
        raise ValueError(
            "The result comes from other data. The rows, column names and weights must be the same."
        )
    if result.versions != recording.versions():
        message = f"The result was found with {result.versions}, so its replay may differ."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    budget = {"time_limit": None, "max_evaluations": max(result.evaluations, 1)}
    recorded = {"noise": "normal"} | result.options | budget  # 0.3.0 knew no other
    return search(X, y, **recording.revived(recorded, options))
