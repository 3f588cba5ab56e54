"""`gesr_jax.search`, `gesr_jax.replay` and `gesr_jax.fit`."""

import dataclasses
import functools
import inspect
import math
import os
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from gesr_jax import recording
from gesr_jax.checkpoints import Checkpoint
from gesr_jax.clock import Clock
from gesr_jax.displays import check_progress, showing
from gesr_jax.driver import Driver
from gesr_jax.editors.guidance import Guidance, check_guidance, gene_editor, invitation
from gesr_jax.editors.weights import Editors, load_editors
from gesr_jax.evolution.hardware import Hardware, place
from gesr_jax.evolution.islands import Evolution
from gesr_jax.evolution.paper import PaperEvolution, PaperStrategy
from gesr_jax.evolution.strategies import Strategy
from gesr_jax.fitters import Fitter, resolve
from gesr_jax.language.parsing import parse_named
from gesr_jax.problem.model import check_model
from gesr_jax.problem.options import (
    DEFAULT_MAX_SIZE,
    DEFAULT_MAX_STEPS,
    DEFAULT_OPERATORS,
    check_options,
    check_whole,
    suggestion,
)
from gesr_jax.problem.problem import check_problem
from gesr_jax.progress import Progress
from gesr_jax.results.doubts import DataWarning
from gesr_jax.results.formula import Formula
from gesr_jax.results.result import Result

_FIXED_BY_A_CHECKPOINT = ("seed", "operators", "max_size", "scaling", "polish", "snap", "strategy")


def search(
    X: Any,
    y: Any,
    *,
    time_limit: float | None = None,
    max_evaluations: int | None = None,
    seed: int = 0,
    progress: bool | str = True,
    operators: Sequence[str] = DEFAULT_OPERATORS,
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
    **unknown: Any,
) -> Result:
    """Finds a formula for `y` in the columns of `X`.

    The search stops on an exact fit, at a limit, or on Ctrl-C, and returns the best so far.

    Args:
        X: [rows, features]: an array, nested lists, a DataFrame or a dict of columns.
        y: One target a row.
        time_limit: Seconds for the whole call, not counting one-off compilation. By default 10,
            or no limit if `max_evaluations` is given.
        max_evaluations: The most candidates to fit. Alone, it makes the result repeatable.
        seed: Seeds every random choice.
        progress: Whether to show the front while searching. Outside a terminal or notebook, plain
            lines go to standard error after 15 s; with "log" they do from the start.
        operators: The operators to build formulas from.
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
        guidance: Which edits the learned editors make: "none", "mutation", "both" (crossover too),
            or a `gesr_jax.editors.Guidance`. Under "auto" they join a search that is not soon
            over, and take a small share of its time.
        editors: The folder that `gesr train` wrote; by default the package's own editors.
        strategy: "archive", or "paper" for the GESR paper's Algorithm 1, or a `PaperStrategy`.
        callback: Called with a `Progress` every few generations. A true value stops the search.
        checkpoint: A file that keeps the state of the search. If it exists, the search carries on
            from it, and `max_evaluations` includes what was spent before.

    Warns:
        DataWarning: If the data cannot decide something about the formula.

    Raises:
        ValueError: If the data or an option is unusable. The message names the place.
        TypeError: If an option is unknown.
    """
    for name in unknown:
        known = set(inspect.signature(search).parameters) - {"unknown"}
        raise TypeError(f"search() has no option {name!r}.{suggestion(name, known)}")
    options = check_options(
        time_limit=time_limit,
        max_evaluations=max_evaluations,
        seed=seed,
        operators=operators,
        max_size=max_size,
        scaling=scaling,
        polish=polish,
        snap=snap,
    )
    clock = Clock(options.time_limit)
    paper, shows = _paper_strategy(strategy), check_progress(progress)
    if not (callback is None or callable(callback)):
        raise TypeError(f"callback must be a function of one argument, got {callback!r}.")
    chosen_fitter = resolve(("bfgs" if paper else "lm") if fitter is None else fitter)
    loaded = None if editors is None else load_editors(editors)
    chosen_guidance = check_guidance(guidance, loaded)
    problem = check_problem(X, y, weights, sigma)
    placement = place(backend, problem.rows)
    record = recording.recorded(
        options, loaded, fitter=chosen_fitter, guidance=guidance, strategy=paper or "archive"
    )
    placement.devices.check_hosts_agree(
        problem.digest, record, placement.settings(), checkpoint is None
    )

    state = save = None
    if checkpoint is not None:
        kept = checkpoint if isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
        identity = {name: record[name] for name in _FIXED_BY_A_CHECKPOINT}
        identity |= {"data": problem.digest, "devices": len(placement.devices)}
        state = placement.devices.from_first_host(lambda: kept.read(identity))
        save = functools.partial(kept.write, identity)
    if not paper:
        children = placement.sizes(chosen_fitter, options).children
        placement = placement._replace(
            population=state["evolution"]["population"] if state else children
        )

    with clock.catching_interrupts(), showing(shows) as display:
        parts = (problem, options, placement, chosen_fitter)
        evolution: Strategy = (
            PaperEvolution(*parts, paper, gene_editor(chosen_guidance, loaded, placement))
            if paper
            else Evolution(*parts, invitation(chosen_guidance, loaded, placement, chosen_fitter))
        )
        driver = Driver(problem, options, placement, evolution, clock, callback, save)
        if save and kept.path is None:  # memory does not outlive a kill, so only the end counts
            driver.next_save = math.inf
        if state:
            driver.restore(state)
        result = driver.run(display)
    for message in result.warnings:
        warnings.warn(message, DataWarning, stacklevel=2)
    record |= {"backend": recording.plain(placement.settings())}
    return dataclasses.replace(result, options=record, versions=recording.versions())


def replay(result: Result, X: Any, y: Any, **options: Any) -> Result:
    """Runs the search behind a result again, for as many evaluations, with no time limit.

    With the same versions and kind of processor it finds the same formulas, unless the time limit
    had cut their polishing short. `options` are those of `search`: give `weights` or `sigma` again.

    Raises:
        ValueError: If these are not the data that were searched.
    """
    if not (isinstance(result, Result) and result.options):
        raise ValueError("replay takes a result of `search`, which records its options.")
    if check_problem(X, y, options.get("weights"), options.get("sigma")).digest != result.data_hash:
        raise ValueError(
            "The result comes from other data. The rows, column names and weights must be the same."
        )
    if result.versions != recording.versions():
        message = f"The result was found with {result.versions}, so its replay may differ."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    budget = {"time_limit": None, "max_evaluations": max(result.evaluations, 1)}
    return search(X, y, **recording.revived(result.options | budget, options))


def _paper_strategy(strategy: Any) -> PaperStrategy | None:
    if isinstance(strategy, PaperStrategy):
        return strategy
    if not isinstance(strategy, str) or strategy not in ("archive", "paper"):
        raise ValueError(
            f"strategy must be 'archive', 'paper' or a PaperStrategy, got {strategy!r}."
        )
    return PaperStrategy() if strategy == "paper" else None


def fit(
    formula: str,
    X: Any,
    y: Any,
    start: Mapping[str, float] | None = None,
    *,
    bounds: Mapping[str, tuple[float | None, float | None]] | None = None,
    weights: Any = None,
    sigma: Any = None,
    max_steps: int = DEFAULT_MAX_STEPS,
) -> Formula:
    """Fits the named constants of a formula by least squares, in float64.

    Args:
        formula: Such as "b1 * (1 - exp(-b2 * x))". Its numbers stay as written.
        X: As for `search`. Unnamed columns are x0, x1, ...; a lone one may also be called x.
        y: One target a row.
        start: A starting value for every constant. Without it, each name that is no column is a
            constant, and several starts are tried.
        bounds: (lower, upper) by constant; None for a side that is open.
        weights: One non-negative weight a row. Rows of weight 0 are ignored.
        sigma: Each row's measurement error, or one for all, in place of `weights`.
        max_steps: The most points that each of the optimisers may try.

    Warns:
        RuntimeWarning: If the fit has not converged, or the data cannot separate some constants.
    """
    from gesr_jax.results.written import fit_model  # a search should not wait for scipy.optimize

    max_steps = check_whole("max_steps", max_steps, 1)
    problem = check_problem(X, y, weights, sigma, vector_is_column=True)
    if problem.names == ("x0",) and not problem.labelled and "x" not in (start or {}):
        labels = parse_named(formula, problem.names, None)[1]
        problem = dataclasses.replace(problem, names=("x",)) if "x" in labels else problem
    fitted = fit_model(check_model(formula, problem.names, start, bounds), problem, max_steps)
    if not fitted.converged:
        advice = "Try another start, or more max_steps."
        warnings.warn(f"The fit has not converged. {advice}", RuntimeWarning, stacklevel=2)
    if names := ", ".join(fitted.undetermined):
        message = f"The data cannot determine or separate these constants: {names}."
        warnings.warn(message, RuntimeWarning, stacklevel=2)
    return fitted
