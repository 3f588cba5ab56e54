"""Checks the arguments of a search, and puts its parts together."""

import dataclasses
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from gesr_jax.editors.guidance import check_guidance
from gesr_jax.editors.weights import load_editors
from gesr_jax.engine import recording
from gesr_jax.engine.clock import Clock
from gesr_jax.engine.config import Config
from gesr_jax.engine.setup import Setup
from gesr_jax.evolution.hardware import as_hardware, place
from gesr_jax.evolution.paper import PaperStrategy
from gesr_jax.fitters import Fitter, LevenbergMarquardt, resolve
from gesr_jax.kernels import backends
from gesr_jax.problem.knowledge.checking import informed
from gesr_jax.problem.knowledge.constraints import as_constraints
from gesr_jax.problem.knowledge.units import Units
from gesr_jax.problem.options import SIZE_LIMIT, Options
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.noise_models import check_noise_options


def check_setup(
    table: Problem,
    options: Options,
    loss: Any = "squared",
    units: Mapping[Any, Any] | Units | None = None,
    constraints: Any = None,
    template: str | None = None,
    guesses: Sequence[str] = (),
    fitter: Any = None,
    backend: Any = "auto",
    guidance: Any = "auto",
    editors: Any = None,
    strategy: Any = "archive",
    config: Config | None = None,
    clock: Clock | None = None,
) -> Setup:
    """The settings are those of `search`. The user's custom operators must be in use."""
    paper = _paper_strategy(strategy)
    known: dict[str, Any] = {
        "loss": loss,
        "units": units if units is None or isinstance(units, Units) else Units(units),
        "constraints": None if constraints is None else as_constraints(constraints),
        "template": template,
        "guesses": [guesses] if isinstance(guesses, str) else list(map(str, guesses or ())),
    }
    given, options = options, _with_room_for_template(table, options, known)
    problem = informed(table, options, **known)
    check_noise_options(options.noise, problem)
    others = known | {
        "loss": problem.knowledge.loss.name,
        "groups": table.group_labels,
        "operators of your own": options.custom,
    }
    if paper and (unknown := [name for name, v in others.items() if v and v != "squared"]):
        raise ValueError(f"strategy='paper' is Algorithm 1 as printed, and has no {unknown[0]}.")
    hardware, clock = as_hardware(backend), clock or Clock(options.time_limit)
    with clock.stopped():  # the CUDA kernels may be compiled and checked
        placement = place(hardware, problem.knowledge)
    chosen = resolve(_default_fitter(problem, paper) if fitter is None else fitter)
    loaded = None if editors is None else load_editors(editors)
    checked, config = check_guidance(guidance, loaded), check_config(config)
    record = recording.recorded(
        given, loaded, fitter=chosen, guidance=guidance, strategy=paper or "archive", **known
    )
    record |= {} if config == Config() else {"config": {"type": "Config"}}
    worker = ThreadPoolExecutor(1, thread_name_prefix="gesr-hash")
    digest = worker.submit(lambda: table.digest)
    worker.shutdown(wait=False)
    setup = Setup(
        problem, options, config, placement, chosen, checked, loaded, paper, record, digest
    )
    if hardware.backend != "auto" or hardware.devices or backends.default_platform() == "cpu":
        return setup
    with clock.stopped():
        from gesr_jax.engine import calibration

        return calibration.faster(setup, hardware)


def _with_room_for_template(table: Problem, options: Options, known: dict[str, Any]) -> Options:
    """`max_size` limits what is searched, which a template's fixed part is not."""
    if known["template"] is None:
        return options
    widest = dataclasses.replace(options, max_size=SIZE_LIMIT)
    template = informed(table, widest, **known).knowledge.template
    fixed = template.starters()[0].size - len(template.holes()) if template else 0
    return dataclasses.replace(options, max_size=min(options.max_size + fixed, SIZE_LIMIT))


def check_config(config: Any) -> Config:
    if not (config is None or isinstance(config, Config)):
        raise TypeError(f"config must be a gesr_jax.Config, got {config!r}.")
    return config or Config()


def _default_fitter(problem: Problem, paper: PaperStrategy | None) -> str | Fitter:
    if problem.group_labels:  # each group starts from the constants of all
        return LevenbergMarquardt(steps=10)
    if not problem.knowledge.loss.is_least_squares:  # much of such a loss is beyond any formula
        return LevenbergMarquardt(tolerance=1e-3)
    return "bfgs" if paper else "lm"


def _paper_strategy(strategy: Any) -> PaperStrategy | None:
    if isinstance(strategy, PaperStrategy):
        return strategy
    if not isinstance(strategy, str) or strategy not in ("archive", "paper"):
        raise ValueError(
            f"strategy must be 'archive', 'paper' or a PaperStrategy, got {strategy!r}."
        )
    return PaperStrategy() if strategy == "paper" else None
