"""Chooses between an accelerator and the host's CPU by timing a few generations on each."""

import dataclasses
import statistics
import warnings
from concurrent.futures import wait
from time import perf_counter
from typing import Any

import jax

from gesr_jax.engine.setup import Setup
from gesr_jax.evolution.hardware import FIRST_ROWS, Hardware, place
from gesr_jax.kernels import cache_keys, store

MOST_EPOCHS, ENOUGH_SECONDS = 12, 1.0
MARGIN = 1.25  # timings vary, and the host's smaller generations gain more from an evaluation


def faster(setup: Setup, hardware: Hardware) -> Setup:
    """`setup`, which is on an accelerator, or the same search on the C++ kernel."""
    try:
        host = place(dataclasses.replace(hardware, backend="cpu"), setup.problem.knowledge)
    except ValueError:  # the kernel is missing, or cannot run the user's functions
        return setup
    setups = (setup, dataclasses.replace(setup, placement=host))
    devices = setup.placement.devices.members
    key = cache_keys.key_of((hardware.threads, *map(_workload, setups)), (), devices)
    try:
        accelerator_rate, host_rate = store.remembered(key, lambda: tuple(map(_rate, setups)))
    except jax.errors.JaxRuntimeError as error:  # such as a lack of memory
        message = f"gesr-jax is using the CPU, because a trial on the accelerator failed: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)
        return setups[1]
    return setup if accelerator_rate > MARGIN * host_rate else setups[1]


def _workload(setup: Setup) -> tuple[Any, ...]:
    """Searches that agree in this share a calibration."""
    problem, placement = setup.problem, setup.sized({}).placement
    return (
        placement.backend.NAME,
        tuple(placement.sizes(setup.fitter, setup.options)),
        (min(problem.rows, FIRST_ROWS) - 1).bit_length(),
        len(problem.group_labels).bit_length(),
        repr((setup.record["fitter"], setup.record["strategy"])),
    )


def _rate(setup: Setup) -> float:
    """Evaluations a second, in an evolution that is then thrown away."""
    # A sample that grew would be compiled for while the clock runs.
    fixed_sample = dataclasses.replace(setup.config.evolution, growth_evaluations=2**50)
    config = dataclasses.replace(setup.config, evolution=fixed_sample)
    evolution = dataclasses.replace(setup, config=config).sized({}).strategy()
    wait(evolution.prepare())
    evolution.advance(2**30, lambda: None)  # the first call also loads the code
    rates, deadline = list[float](), perf_counter() + ENOUGH_SECONDS
    while not rates or (len(rates) < MOST_EPOCHS and perf_counter() < deadline):
        evaluations, start = evolution.evaluations, perf_counter()
        evolution.advance(2**30, lambda: None)
        rates.append((evolution.evaluations - evaluations) / (perf_counter() - start))
    evolution.pause()
    return statistics.median(rates)
