"""Islands that evolve side by side, each on its own data transform."""

import dataclasses
import itertools
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple

import numpy as np

from gesr_jax.evolution import island_configs, repeats, schema
from gesr_jax.evolution.archive import SHAPES, Archive, empty_archive
from gesr_jax.evolution.config import EvolutionConfig
from gesr_jax.evolution.epochs import EpochRunner, sharding_for
from gesr_jax.evolution.guides import GuidanceSchedule, Pace
from gesr_jax.evolution.hall_of_fame import Elite, HallOfFame
from gesr_jax.evolution.hardware import FIRST_ROWS, LARGE, MOST_ROWS, Placement
from gesr_jax.evolution.island_configs import IslandConfig
from gesr_jax.evolution.island_data import IslandData, make_island_data
from gesr_jax.evolution.shard import IslandShard
from gesr_jax.fitters import Fitter
from gesr_jax.language.population import host_arrays
from gesr_jax.problem.knowledge.rules import Knowledge
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.problem.transforms import FurtherVariables, Reformulation, Residual, TargetTransform

UNFITTED = 1e20  # the loss of a guess
# In generations on FIRST_ROWS. A long epoch takes one core about as long as the sources' steps take
# another. Short ones come first, since most laws are found in the sources' first steps.
SHORT_EPOCH, LONG_EPOCH = 3, 8
EARLY_GENERATIONS = 48  # in short epochs


class _Island(NamedTuple):
    config: IslandConfig
    data: IslandData


class Evolution:
    """The state of a search. Every decision depends on the seed and the data, never on a clock.

    With several hosts, each keeps all of this state, and its devices hold their share of it.
    """

    def __init__(
        self,
        problem: Problem,
        options: Options,
        placement: Placement,
        fitter: Fitter,
        config: EvolutionConfig,
        guidance_schedule: GuidanceSchedule | None = None,
        rows: int = FIRST_ROWS,
    ) -> None:
        self.evaluations = self.guided_evaluations = self.generations = 0
        self.hall_of_fame, self.sizes = HallOfFame(), placement.sizes(fitter, options)
        self._config, self._guidance_schedule = config, guidance_schedule
        # By shard, once the guides have joined this search or the one that it resumes.
        self._paces: list[dict[int, Pace]] | None = None
        self._problem, self._options = problem, options
        self._backend, self._devices = placement.backend, placement.devices
        self._is_small = self.sizes.children < LARGE
        children = len(self._devices) * self.sizes.children
        self._growth = config.growth_evaluations * children // LARGE
        self._rng = np.random.default_rng(options.seed)
        seeds = self._rng.integers(2**32, size=(len(self._devices), 2), dtype=np.uint32)
        self._sample, self._next_growth = problem.sample(rows, self._rng), self._growth
        self._studied = problem.sample(MOST_ROWS, self._rng)  # for choosing transforms
        self._is_shortening = self._is_guided = False
        count = len(self._devices) * self.sizes.islands
        configs = island_configs.island_configs(self._studied, options, config)
        self._islands = list(map(self._new_island, itertools.islice(configs, count)))
        shard_count, workers, cores, placement = sharding_for(placement, self.sizes)
        share = self.sizes._replace(islands=self.sizes.islands // shard_count)
        self._shards = [
            IslandShard(placement, fitter, share, problem, seeds + offset, config)
            for offset in np.array([(index, 0) for index in range(shard_count)], np.uint32)
        ]
        self._runner = EpochRunner(self._shards, workers, cores)
        self._start_shards(np.tile(repeats.empty_memory(self.sizes.children), len(self._devices)))
        archive = empty_archive(count, self.sizes.slots)
        for index, island in enumerate(self._islands):
            _seed_guesses(archive, index, island.config, problem.knowledge)
        self._upload(archive)

    def prepare(self) -> list[Future[Any]]:
        if self._guidance_schedule and self.evaluations >= self._guidance_schedule.evaluations:
            self._runner.discard()
            for shard, paces in zip(self._shards, itertools.cycle(self._paces or [{}])):
                shard.take_guides(self._guidance_schedule.build(shard.sizes), paces)
            self._guidance_schedule, self._is_guided = None, True
        return [pending for shard in self._shards for pending in shard.prepare()]

    def advance(
        self, allowance: int = 2**30, meanwhile: Callable[[], None] = lambda: None
    ) -> list[Elite]:
        length, new_elites = self._epoch_length(), []
        epochs = self._runner.run(allowance, length, meanwhile)
        self.generations += length
        transforms = self._by_shard([island.config.transform for island in self._islands])
        for epoch, seen in zip(epochs, transforms, strict=True):
            self.evaluations += epoch.evaluations
            self.guided_evaluations += epoch.guided_evaluations
            new_elites += self.hall_of_fame.record(epoch.archive, seen, self._sample.rows)
        if self.evaluations >= self._next_growth:
            self._adapt_to_noise()
        return new_elites

    def pause(self) -> None:
        self._runner.abandon()

    def adopt(self, reformulation: Reformulation) -> None:
        if isinstance(reformulation, Residual):
            config = island_configs.residual_config(self._sample, self._options, reformulation.base)
            self._restart({0: config, 1: config})
            return
        given = (self._studied, self._options, self._config)
        if isinstance(reformulation, FurtherVariables):
            configs = island_configs.widened_configs(*given, reformulation.formulas)
        else:
            configs = island_configs.reduced_configs(*given, reformulation)
        if changed := dict(zip(range(1, len(self._islands), 2), configs, strict=False)):
            self._restart(changed)

    def shorten(self, elite: Elite) -> None:
        """Sets every island to look for a smaller equivalent of an exact program."""
        self._is_shortening, self._next_growth, self._guidance_schedule = True, 2**62, None
        config = IslandConfig(elite.transform, self._options.operators, elite.size)
        self._restart(dict.fromkeys(range(len(self._islands)), config), [elite])

    def snapshot(self) -> dict[str, Any]:
        states = [shard.state for shard in self._shards]
        memories = self._devices.get([state.counters.memory for state in states])
        islands = [{"plan": schema.of_island_config(c), "salt": d.salt} for c, d in self._islands]
        paces = [state.paces for state in states] if self._is_guided else self._paces
        return {
            "counts": [self.evaluations, self.guided_evaluations, self.generations],
            "population": self.sizes.children,
            "leaders": schema.of_hall_of_fame(self.hall_of_fame),
            "islands": islands,
            "archive": schema.of_archive(self._host_archive()),
            "memory": np.concatenate(memories),
            "sample": schema.of_sample(self._sample),
            "next_growth": self._next_growth,
            "is_shortening": self._is_shortening,
            "paces": paces and list(map(schema.of_paces, paces)),
            "rng": self._rng.bit_generator.state,
        }

    def restore(self, state: dict[str, Any]) -> None:
        self.evaluations, self.guided_evaluations, self.generations = state["counts"]
        self.hall_of_fame = schema.to_hall_of_fame(state["leaders"])
        self._next_growth = state["next_growth"]
        self._sample = schema.to_sample(state["sample"], self._problem)
        self._is_shortening = state["is_shortening"]
        self._paces = state["paces"] and list(map(schema.to_paces, state["paces"]))
        if self._is_shortening and self._paces is None:
            self._guidance_schedule = None
        for index, stored in enumerate(state["islands"]):
            # Islands of 0.3.0 had only some of the operators, and took turns with them.
            config = schema.to_island_config(stored["plan"])
            config = config._replace(operators=self._options.operators)
            data = dataclasses.replace(self._new_island(config).data, salt=stored["salt"])
            self._islands[index] = _Island(config, data)
        self._rng.bit_generator.state = state["rng"]
        self._start_shards(state["memory"])
        self._upload(schema.to_archive(state["archive"]))

    def _epoch_length(self) -> int:
        """Generations between two looks of the host, each of which costs a quarter of one."""
        if self._is_small or self._backend.NAME == "jax":
            return 1
        is_costly = self._problem.group_labels or not self._problem.knowledge.loss.is_least_squares
        is_short = is_costly or self.generations < EARLY_GENERATIONS
        length = SHORT_EPOCH if is_short and self._devices.platform == "cpu" else LONG_EPOCH
        # About the same work on any sample.
        return max(length * FIRST_ROWS // max(self._sample.rows, FIRST_ROWS), 1)

    def _by_shard(self, whole: Any) -> list[Any]:
        count = len(whole) // len(self._shards)
        return [whole[first : first + count] for first in range(0, len(whole), count)]

    def _start_shards(self, memory: np.ndarray) -> None:
        for shard, part in zip(self._shards, self._by_shard(memory), strict=False):
            shard.start(part, self.generations)

    def _restart(self, configs: dict[int, IslandConfig], elites: Iterable[Elite] = ()) -> None:
        """Each of these islands starts from the guesses, and from the `elites` of its transform."""
        archive = self._host_archive()
        for index, config in configs.items():
            self._islands[index], archive.loss[index] = self._new_island(config), np.inf
            _seed_guesses(archive, index, config, self._problem.knowledge)
            _seed_elites(archive, index, (e for e in elites if e.transform == config.transform))
        self._upload(archive)

    def _adapt_to_noise(self) -> None:
        """More rows cost speed, and are worth it only against noise. Then small gains count."""
        rows, wait = self._sample.rows, self._growth
        has_more = rows < min(self._problem.rows, MOST_ROWS)
        if not self._is_small and has_more and self.hall_of_fame.is_noisy():
            self._grow_sample()
            wait = int(self._config.wait_after_growth * wait)
        elif not self._is_small and rows > FIRST_ROWS:
            self._refine()
        self._next_growth = self.evaluations + wait

    def _refine(self) -> None:
        count = round(self._config.refining_share * len(self._islands))
        given = (self.hall_of_fame, self._sample, self._options, count)
        chosen = self._devices.from_first_host(lambda: island_configs.refining_configs(*given))
        tables = (self.hall_of_fame.by_transform[c.transform, self._sample.rows] for c in chosen)
        elites = [elite for by_size in tables for elite in by_size.values()]
        self._restart(dict(enumerate(chosen, len(self._islands) - len(chosen))), elites)

    def _grow_sample(self) -> None:
        self._sample = self._problem.sample(min(4 * self._sample.rows, MOST_ROWS), self._rng)
        self._islands = [self._new_island(island.config) for island in self._islands]
        # The old programs stay on as parents, but any fit on the new rows beats them.
        archive = self._host_archive()
        self._upload(archive._replace(loss=archive.loss + 1))

    def _new_island(self, config: IslandConfig) -> _Island:
        return _Island(config, make_island_data(config, self._sample, self._rng))

    def _upload(self, archive: Any) -> None:
        self._runner.discard()
        parts = map(self._by_shard, ([island.data for island in self._islands], *archive))
        for shard, island_data, *share in zip(self._shards, *parts, strict=True):
            shard.upload(island_data, share)

    def _host_archive(self) -> Any:
        """A copy that may be written to."""
        shares = self._devices.get([shard.state.archive for shard in self._shards])
        return Archive._make(map(np.concatenate, zip(*shares, strict=True)))


def _seed_elites(archive: Any, island: int, elites: Iterable[Elite]) -> None:
    """They must be of the island's transform and sample, since they keep their losses."""
    for elite in elites:
        for part, value in zip(archive, (*elite[3:], elite.loss), strict=True):
            part[island, elite.size - 1, 0] = value


def _seed_guesses(archive: Any, island: int, config: IslandConfig, knowledge: Knowledge) -> None:
    """Puts them and a template's first programs in the cells, as parents that any child beats."""
    trees = knowledge.template.starters() if knowledge.template else []
    if config.starts_from_guesses and config.transform.target_transform is TargetTransform.NONE:
        trees += knowledge.guesses
    programs = [p for p in map(config.transform.from_user, trees) if p.size <= config.max_size]
    arrays = zip(programs, *host_arrays(programs, archive.loss.shape[1]), strict=True)
    for index, (program, tokens, constants) in enumerate(arrays):
        for part, value in zip(archive, (tokens, constants, (1, 0), UNFITTED), strict=True):
            part[island, program.size - 1, index % SHAPES] = value
