"""What `gesr profile` measures, for one backend."""

import time
from concurrent.futures import wait
from typing import Any, NamedTuple

import jax
import numpy as np

from gesr_jax.editors.guidance import check_guidance
from gesr_jax.editors.schedule import automatic, guidance_schedule
from gesr_jax.evolution.compilation import PHASES, timing_phases
from gesr_jax.evolution.config import EvolutionConfig
from gesr_jax.evolution.hardware import Hardware, Placement, place
from gesr_jax.evolution.islands import Evolution
from gesr_jax.fitters import LevenbergMarquardt
from gesr_jax.kernels.contract import Data, Effort, Objective
from gesr_jax.language.population import Population, host_arrays
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import SIZE_LIMIT, check_options, check_whole
from gesr_jax.profiling.workload import median_seconds, table, workload

DIFFERENT_FORMULAS = 1024  # a larger population repeats them
MOST_ROWS = 1 << 20
WARM_GENERATIONS, WARM_SECONDS = 30, 3.0  # the first generations hold only small programs
TIMED_GENERATIONS, TIMED_SECONDS = 20, 2.0


class Rates(NamedTuple):
    compile_seconds: float
    nodes_by_rows: float  # a second, in evaluation
    fits: float  # a second, of up to 8 LM steps


def kernel_rates(placement: Placement, population: int, length: int, rows: int) -> Rates:
    """On one device, for random formulas that have from half of `length` nodes to all of it."""
    backend, device = placement.backend, placement.devices.members[0]
    X, y = table(rows)
    sizes = range(length // 2, length + 1)
    trees = workload(min(population, DIFFERENT_FORMULAS), X[:1024], sizes)
    tokens, constants = (np.resize(a, (population, length)) for a in host_arrays(trees, length))
    programs = jax.device_put(Population._make((tokens, constants.astype(np.float32))), device)
    data = jax.device_put(Data._make((X.T[None], y[None], np.ones_like(y)[None])), device)
    start = time.perf_counter()
    evaluate = jax.jit(backend.evaluate).lower(programs, data.columns).compile()
    fit = jax.jit(lambda batch, rows: backend.fit(batch, rows, Objective(), Effort(8), max_free=10))
    compiled_fit = fit.lower(programs, data).compile()
    compiling = time.perf_counter() - start
    evaluating, fitting = median_seconds(
        lambda: jax.block_until_ready(evaluate(programs, data.columns)),
        lambda: jax.block_until_ready(compiled_fit(programs, data)),
        rounds=3,
    )
    return Rates(compiling, np.count_nonzero(tokens) * rows / evaluating, population / fitting)


class ProfiledSearch:
    """A search of a noisy table, past its first generations."""

    def __init__(self, hardware: Hardware, length: int, rows: int, guidance: str) -> None:
        rows = check_whole("rows", rows, 2, MOST_ROWS)
        options = check_options(max_size=check_whole("length", length, 4, SIZE_LIMIT))
        X, y = table(rows)
        problem = check_problem(X, y + np.random.default_rng(0).normal(0, 0.1, rows))
        self.placement, fitter = place(hardware), LevenbergMarquardt()
        chosen = check_guidance(guidance, None) or automatic(None, self.placement, fitter)
        schedule = guidance_schedule(chosen, None, self.placement)
        schedule = schedule and schedule._replace(evaluations=0)
        start = time.perf_counter()
        config = EvolutionConfig(growth_evaluations=2**50)  # so that the rows stay as asked
        self.evolution = Evolution(problem, options, self.placement, fitter, config, schedule, rows)
        wait(self.evolution.prepare())
        self.compile_seconds = time.perf_counter() - start
        self.run(WARM_GENERATIONS, WARM_SECONDS)

    def run(self, generations: int, seconds: float) -> tuple[int, int, float]:
        """Up to either limit. Returns the generations, evaluations and seconds that it took."""
        search, start = self.evolution, time.perf_counter()
        first, spent = search.generations, search.evaluations
        while search.generations < first + generations and time.perf_counter() < start + seconds:
            search.advance()
        elapsed = time.perf_counter() - start
        search.pause()
        return search.generations - first, search.evaluations - spent, elapsed

    def phases(self) -> dict[str, Any]:
        """Seconds a generation. `host` is the rest: mostly reading the archive."""
        with timing_phases() as seconds:
            generations, _, total = self.run(TIMED_GENERATIONS, TIMED_SECONDS)
        by_phase = {name: seconds[name] for name in PHASES}
        by_phase["host"] = total - sum(seconds.values())
        # Timing the phases runs the shards in turn, which a search does not.
        _, evaluations, elapsed = self.run(TIMED_GENERATIONS, TIMED_SECONDS)
        return {
            "seconds_a_generation": {name: spent / generations for name, spent in by_phase.items()},
            "candidates_a_second": evaluations / elapsed,
        }
