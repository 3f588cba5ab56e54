"""Puts a search together from its checked parts, or from a checkpoint, and runs it."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any, NamedTuple

from gesr_jax.editors.guidance import Guidance, gene_editor, guidance_schedule
from gesr_jax.editors.weights import Editors
from gesr_jax.engine import recording
from gesr_jax.engine.checkpoints import Checkpoint
from gesr_jax.engine.clock import Clock
from gesr_jax.engine.displays import showing
from gesr_jax.engine.driver import Driver
from gesr_jax.engine.progress import Progress
from gesr_jax.evolution.hardware import Placement
from gesr_jax.evolution.islands import Evolution
from gesr_jax.evolution.paper import PaperEvolution, PaperStrategy
from gesr_jax.evolution.strategies import Strategy
from gesr_jax.fitters import Fitter
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.results.result import Result

FIXED_BY_A_CHECKPOINT = (
    *("seed", "operators", "max_size", "scaling", "polish", "snap", "strategy"),
    *("loss", "units", "constraints", "template"),
)


class Method(NamedTuple):
    fitter: Fitter
    guidance: Guidance | None
    editors: Editors | None
    paper: PaperStrategy | None


class Setup(NamedTuple):
    problem: Problem
    options: Options
    placement: Placement
    method: Method
    record: dict[str, Any]  # the options as plain data
    data_hash: str


def run(
    setup: Setup,
    clock: Clock,
    shows: bool | str,
    callback: Callable[[Progress], Any] | None,
    checkpoint: Any,
) -> Result:
    problem, options, placement, method, record, data_hash = setup
    devices, state, save = placement.devices, None, None
    devices.check_hosts_agree(data_hash, record, placement.settings(), checkpoint is None)
    if checkpoint is not None:
        checkpoint = checkpoint if isinstance(checkpoint, Checkpoint) else Checkpoint(checkpoint)
        identity = {name: record[name] for name in FIXED_BY_A_CHECKPOINT}
        identity |= {"data": data_hash, "devices": len(devices)}
        state = devices.from_first_host(lambda: checkpoint.read(identity))
        save = functools.partial(checkpoint.write, identity)
    if not method.paper:
        stored = state["evolution"]["population"] if state else None
        placement = placement._replace(
            population=stored or placement.sizes(method.fitter, options).children
        )

    with clock.catching_interrupts(), showing(shows) as display:
        evolution = _strategy(problem, options, placement, method)
        driver = Driver(problem, options, placement, evolution, clock, callback, save)
        if save and checkpoint.path is None:  # memory does not outlive a kill
            driver.next_save = math.inf
        if state:
            driver.restore(state)
        result = driver.run(display)
    record = record | {"backend": recording.plain(placement.settings())}
    return dataclasses.replace(
        result, data_hash=data_hash, options=record, versions=recording.versions()
    )


def _strategy(problem: Problem, options: Options, placement: Placement, method: Method) -> Strategy:
    fitter, guidance, editors, paper = method
    parts = (problem, options, placement, fitter)
    if paper:
        return PaperEvolution(*parts, paper, gene_editor(guidance, editors, placement))
    return Evolution(*parts, guidance_schedule(guidance, editors, placement, fitter))
