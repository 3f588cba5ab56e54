"""`strategy="paper"`: the loop of the GESR paper's Algorithm 1."""

import dataclasses
import functools
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.evolution import generation, paper_steps, schema
from gesr_jax.evolution.archive import Archive, Parents, admit, cells_of, empty_archive
from gesr_jax.evolution.compilation import CompiledFunction, compile_ahead, phase, unfinished
from gesr_jax.evolution.draws import Draws
from gesr_jax.evolution.generation import Counters, Settings
from gesr_jax.evolution.hall_of_fame import Elite, HallOfFame
from gesr_jax.evolution.hardware import Placement
from gesr_jax.evolution.island_configs import IslandConfig
from gesr_jax.evolution.island_data import make_island_data, padded_data, settings_for
from gesr_jax.evolution.paper_steps import GeneEditor
from gesr_jax.fitters import Fitter
from gesr_jax.kernels.contract import Fit
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population
from gesr_jax.problem.options import Options, check_between, check_whole
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.transforms import Reformulation, identity_transform, make_transform

ROWS = 256
CONTEXT_PERIOD = 16  # generations, after which editors may see other columns of a wide table


@dataclasses.dataclass(frozen=True, kw_only=True)
class PaperStrategy:
    """The settings behind `strategy="paper"`. The paper gives only the mask rate.

    Attributes:
        population: N, the programs in a generation.
        mask_rate: The share of each program's tokens that mutation masks.
        crossover_rate: The share of the programs that are crossed.
        elite: K, the best parents that compete with the children.
    """

    population: int = 256
    mask_rate: float = 0.15
    crossover_rate: float = 0.5
    elite: int = 128

    def __post_init__(self) -> None:
        object.__setattr__(self, "population", check_whole("population", self.population, 2, 65536))
        object.__setattr__(self, "elite", check_whole("elite", self.elite, 0))
        for name in ("mask_rate", "crossover_rate"):
            check_between(name, getattr(self, name), 0, 1)


class PaperEvolution:
    """One population, on one data transform. The archive only records the best of each size."""

    def __init__(
        self,
        problem: Problem,
        options: Options,
        placement: Placement,
        fitter: Fitter,
        strategy: PaperStrategy,
        editor: GeneEditor | None,
    ) -> None:
        if len(placement.devices) > 1 or placement.population:
            raise ValueError(
                "strategy='paper' has one population on one device. PaperStrategy sets its size."
            )
        self.evaluations = self.guided_evaluations = self.generations = 0
        self.hall_of_fame = HallOfFame()
        self._strategy, self._editor = strategy, editor
        self._fit, self._device = (placement.backend, fitter), placement.devices.members[0]
        rng = np.random.default_rng(options.seed)
        self._sample = sample = problem.sample(ROWS, rng)
        self._transform = make_transform(sample) if options.scaling else identity_transform(sample)
        longest = min(options.max_size, editor.longest if editor else options.max_size)
        config = IslandConfig(self._transform, options.operators, longest)
        self._island = make_island_data(config, sample, rng)
        shape = (strategy.population, 40 if longest <= 40 else 64)
        blank = Population._make((np.zeros(shape, np.int32), np.zeros(shape, np.float32)))
        loss = np.full(shape[0], np.inf, np.float32)
        self._state = self._put((blank, loss, empty_archive(1, shape[1])))
        seed = rng.integers(2**32, size=2, dtype=np.uint32)
        self._settings = self._put(settings_for([self._island], seed))
        self._data = self._put(padded_data([self._island]))

    def prepare(self) -> list[Future[Any]]:
        return unfinished(self._stages)

    def advance(self, allowance: int, meanwhile: Callable[[], None]) -> list[Elite]:
        (vary, fit, select), counters = self._stages, self._counters(allowance)
        children = vary(self._context, self._state[0], counters, self._settings)
        fitted = fit(children, self._data, counters, self._settings)
        self._state = select(self._state, children, fitted)
        meanwhile()
        spent = int(np.count_nonzero(jax.device_get(children.tokens)[..., 0]))
        self.evaluations += spent
        self.guided_evaluations += spent if self._editor else 0
        self.generations += 1
        if self._editor and self.generations % CONTEXT_PERIOD == 0:
            del self._context
        archive = jax.device_get(self._state[2])
        return self.hall_of_fame.record(archive, [self._transform], self._sample.rows)

    def snapshot(self) -> dict[str, Any]:
        programs, loss, record = jax.device_get(self._state)
        return {
            "counts": [self.evaluations, self.guided_evaluations, self.generations],
            "leaders": schema.of_hall_of_fame(self.hall_of_fame),
            "programs": {"tokens": programs.tokens, "constants": programs.constants},
            "loss": loss,
            "record": schema.of_archive(record),
        }

    def restore(self, state: dict[str, Any]) -> None:
        if state["programs"]["tokens"].shape != self._state[0].tokens.shape:
            raise ValueError("The checkpoint was made with editors that read another length.")
        self.evaluations, self.guided_evaluations, self.generations = state["counts"]
        self.hall_of_fame = schema.to_hall_of_fame(state["leaders"])
        programs = Population(state["programs"]["tokens"], state["programs"]["constants"])
        self._state = self._put((programs, state["loss"], schema.to_archive(state["record"])))

    def pause(self) -> None:
        """It never works ahead."""

    def adopt(self, reformulation: Reformulation) -> None:
        """Algorithm 1 has no such step."""

    def shorten(self, elite: Elite) -> None:
        """Nor this one."""

    @functools.cached_property
    def _context(self) -> Any:
        salt = self._island.salt + self.generations // CONTEXT_PERIOD * CONTEXT_PERIOD
        return self._editor and self._editor.context(dataclasses.replace(self._island, salt=salt))

    @functools.cached_property
    def _stages(self) -> tuple[CompiledFunction, CompiledFunction, CompiledFunction]:
        rest, device = (self._counters(0), self._settings), self._device
        varying = (self._strategy, self._editor)
        vary = compile_ahead(_vary, device, self._context, self._state[0], *rest, static=varying)
        children = vary.outputs
        fit = compile_ahead(generation.fit, device, children, self._data, *rest, static=self._fit)
        elite = min(self._strategy.elite, self._strategy.population)
        select = compile_ahead(_select, device, self._state, children, fit.outputs, static=(elite,))
        return vary, fit, select

    def _counters(self, allowance: int) -> Counters:
        return self._put(Counters(np.uint32(self.generations), np.int32(allowance), *[None] * 3))

    def _put(self, arrays: Any) -> Any:
        return jax.device_put(arrays, self._device)


@phase("edit")
def _vary(
    strategy: PaperStrategy,
    editor: GeneEditor | None,
    context: Any,
    parents: Population,
    counters: Counters,
    settings: Settings,
) -> Population:
    """Lines 1 and 4 to 20. The children come back as one island's, blank past the allowance."""
    draws, count = Draws(settings.seed, counters.generation), strategy.population
    fresh = paper_steps.random_programs(draws, settings.grammar, *parents.tokens.shape)
    programs = jax.tree.map(lambda a, b: jnp.where(counters.generation == 0, a, b), fresh, parents)
    how = (editor, context, (~settings.seed, counters.generation), draws, settings.grammar)
    programs = paper_steps.mutated(*how, programs, strategy.mask_rate)
    programs = paper_steps.crossed(*how, programs, int(strategy.crossover_rate * count / 2))
    is_allowed = np.arange(count, dtype=np.int32)[:, None] < counters.allowance
    tokens = jnp.where(is_allowed, programs.tokens, op.PAD)
    return Population(tokens[None], programs.constants[None])


@phase("select")
def _select(
    elite: int, state: tuple[Population, jax.Array, Archive], children: Population, fit: Fit
) -> tuple[Population, jax.Array, Archive]:
    """Lines 24 to 30. The loss is 1 - R²."""
    parents, parent_loss, record = state
    no_loss, no_size = jnp.full((1, 1), jnp.inf, jnp.float32), jnp.zeros((1, 1), jnp.int32)
    fitted = Population(children.tokens[0], fit.constants)
    kept = paper_steps.selected(fitted, fit.loss, parents, parent_loss, elite)
    no_parents, cells = Parents(children, no_loss, no_size), cells_of(children.tokens)
    return *kept, admit(record, children.tokens, cells, fit, no_parents)
