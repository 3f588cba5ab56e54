"""Islands that evolve side by side, each on its own view of the table, and restart when stale."""

import dataclasses
import math
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from typing import Any

import numpy as np

from gesr_jax.evolution import migration, refining, snapshots
from gesr_jax.evolution.archive import NODE_PRICE, Archive, empty_archive
from gesr_jax.evolution.generation import Generation, first_tally
from gesr_jax.evolution.guides import Guide, Invitation
from gesr_jax.evolution.hardware import FIRST_ROWS, LARGE, MOST_ROWS, Placement
from gesr_jax.evolution.leaders import Leader, Leaders
from gesr_jax.evolution.planner import Planner
from gesr_jax.evolution.plans import Plan, residual_plan
from gesr_jax.evolution.scout import Findings, Scout
from gesr_jax.evolution.sights import Sight, make_sight, padded_data, settings_for
from gesr_jax.evolution.sowing import sow_guesses, sow_leaders
from gesr_jax.fitters import Fitter
from gesr_jax.language.tree import Node
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem

GROWTH_EVALUATIONS = 250_000  # for each LARGE generation; then noise makes a sample grow fourfold
PATIENCE, SMALL_PATIENCE = 32, 48  # generations without progress before a restart
PROGRESS = 0.2  # the fall in log loss, beyond the price of the nodes, that counts as progress


@dataclasses.dataclass
class _Island:
    plan: Plan
    sight: Sight
    record: float = math.inf
    record_generation: int = 0

    @property
    def refines(self) -> bool:
        return self.plan.node_price > 0


class Evolution:
    """The state of a search. Every decision depends on the seed and the data, never on a clock.

    With several hosts, each keeps all of this state, and its devices hold their share of it.
    """

    _archive: Archive

    def __init__(
        self,
        problem: Problem,
        options: Options,
        placement: Placement,
        fitter: Fitter,
        invitation: Invitation | None = None,
        rows: int = FIRST_ROWS,
    ) -> None:
        self.evaluations = self.guided_evaluations = self.generations = 0
        self.leaders, self.sizes = Leaders(), placement.sizes(fitter, options)
        self._invitation = invitation
        self._guide: Guide | None = None
        self._guide_turn: int | None = None  # of a guide that had joined a restored search
        self._problem, self._options, self._fitter = problem, options, fitter
        self._backend, self._devices = placement.backend, placement.devices
        self._is_small = self.sizes.children < LARGE
        self._growth = GROWTH_EVALUATIONS * len(self._devices) * self.sizes.children // LARGE
        self._rng = np.random.default_rng(options.seed)
        self._seeds = self._rng.integers(2**32, size=(len(self._devices), 2), dtype=np.uint32)
        self._sample, self._next_growth = problem.sample(rows, self._rng), self._growth
        studied = problem.sample(MOST_ROWS, self._rng)
        self._planner, self._scout = (
            Planner(studied, options),
            Scout(studied, options, self._devices),
        )
        self.proposals: list[Node] = []
        self._only_plan: Plan | None = None
        count = len(self._devices) * self.sizes.islands
        self._islands = [self._found(self._next_plan()) for _ in range(count)]
        self._put_archive(self._sown(empty_archive(count, self.sizes.slots), range(count)))
        self._tally = self._devices.put_copies(first_tally(0, self.sizes.children))
        self._generation: Generation | None = None
        self._upload()

    def prepare(self) -> list[Future[Any]]:
        generation = self._compiled()
        self._scout.prepare(self.evaluations)
        if self._invitation and self.evaluations >= self._invitation.evaluations:
            self._guide, self._invitation = self._invitation.build(self.sizes), None
            self._guide.look([island.sight for island in self._islands])
            self._guide.turn = self._guide_turn or 0
        guiding = (
            self._guide.prepare(generation, self._tally, self._settings) if self._guide else []
        )
        return generation.compiling() + guiding

    def advance(self) -> list[Leader]:
        allowance = int(min(self._options.max_evaluations - self.evaluations, 2**30))
        count = len(self._devices)
        shares = [np.int32((allowance + device) // count) for device in range(count)]
        counts = self._devices.put(
            [{"allowance": share, "guided": np.int32(0)} for share in shares]
        )
        self._tally = self._tally._replace(**counts)
        for _ in range(self._stretch()):
            self.run_generation()
        archive, left, guided = self._devices.get(
            (self._archive, self._tally.allowance, self._tally.guided)
        )
        prepared_at = self.evaluations
        self.evaluations += allowance - int(left.sum())
        self.guided_evaluations += int(guided.sum())

        views = [island.plan.view for island in self._islands]
        news = self.leaders.record(archive, views, self._sample.rows)
        self._losses = archive.loss.copy()
        stale = {index: self._next_plan() for index in self._stale_islands()}
        findings = Findings() if self._only_plan else self._scout.step(prepared_at)
        self.proposals = list(findings.formulas)
        if findings.frame:
            stale |= self._planner.takeovers(findings.frame, len(self._islands))
        self._restart(stale)
        if self.evaluations >= self._next_growth:
            self._answer_noise()
        return news

    def run_generation(self) -> None:
        """Queues it on the devices. Nothing comes back to the host."""
        self.generations += 1
        migrates = len(self._devices) > 1 and self.generations % migration.PERIOD == 0
        state, stages = (self._archive, self._tally), self._compiled()
        brood = stages.breed(*state, self._settings, self._data, self._guide, migrates)
        self._archive, self._tally = stages.select(*state, brood)

    def search_residual(self, base: Node) -> None:
        """Gives two islands to what `base` leaves over, which float32 cannot see beside it."""
        plan = residual_plan(self._sample, self._options, base)
        self._restart({0: plan, 1: plan})

    def shorten(self, leader: Leader) -> None:
        """Sets every island to look for a smaller spelling of an exact leader."""
        self._next_growth, self._invitation = 2**62, None
        plan = Plan(leader.view, self._options.operators, leader.size)
        self._only_plan = plan
        self._islands = [self._found(plan) for _ in self._islands]
        cells = empty_archive(len(self._islands), self.sizes.slots)
        for island in range(len(self._islands)):
            sow_leaders(cells, island, [leader])
        self._put_archive(cells)
        self._upload()

    def snapshot(self) -> dict[str, Any]:
        archive, tally = self._devices.get((self._archive, self._tally))
        islands = [
            {
                "plan": snapshots.of_plan(island.plan),
                "salt": island.sight.salt,
                "record": float(island.record),
                "record_generation": island.record_generation,
            }
            for island in self._islands
        ]
        return {
            "counts": [self.evaluations, self.guided_evaluations, self.generations],
            "population": self.sizes.children,
            "leaders": snapshots.of_leaders(self.leaders),
            "islands": islands,
            "archive": snapshots.of_archive(archive),
            "memory": tally.memory,
            "sample": snapshots.of_sample(self._sample),
            "next_growth": self._next_growth,
            "scout": self._scout.snapshot(),
            "planner": self._planner.snapshot(),
            "only_plan": self._only_plan and snapshots.of_plan(self._only_plan),
            "guide_turn": self._guide.turn if self._guide else self._guide_turn,
            "rng": self._rng.bit_generator.state,
        }

    def restore(self, state: dict[str, Any]) -> None:
        state = state if "planner" in state else snapshots.from_version_1(state)
        self.evaluations, self.guided_evaluations, self.generations = state["counts"]
        self.leaders, self._next_growth = (
            snapshots.to_leaders(state["leaders"]),
            state["next_growth"],
        )
        self._sample = snapshots.to_sample(state["sample"], self._problem)
        self._scout.restore(state["scout"])
        self._planner.restore(state["planner"])
        self._only_plan = state["only_plan"] and snapshots.to_plan(state["only_plan"])
        self._guide_turn = state["guide_turn"]
        if self._only_plan and self._guide_turn is None:
            self._invitation = None
        for index, stored in enumerate(state["islands"]):
            plan = snapshots.to_plan(stored["plan"])
            sight = dataclasses.replace(self._found(plan).sight, salt=stored["salt"])
            self._islands[index] = _Island(
                plan, sight, stored["record"], stored["record_generation"]
            )
        self._rng.bit_generator.state = state["rng"]
        self._put_archive(snapshots.to_archive(state["archive"]))
        first = first_tally()._replace(generation=np.uint32(self.generations))
        memories = self._devices.split(state["memory"])
        self._tally = self._devices.put([first._replace(memory=memory) for memory in memories])
        self._upload()

    def _next_plan(self) -> Plan:
        return self._only_plan or self._planner.next_plan()

    def _stretch(self) -> int:
        """Generations between two looks of the host."""
        is_slow = self._backend.NAME == "jax" or self._sample.rows > FIRST_ROWS
        return 1 if self._is_small or is_slow else 3 if self._devices.platform == "cpu" else 8

    def _compiled(self) -> Generation:
        if self._generation is None:
            state = (self._archive, self._tally, self._settings, self._data)
            self._generation = Generation(
                self._backend,
                self._fitter,
                self._devices,
                self.sizes,
                *state,
                self._problem.knowledge,
            )
        return self._generation

    def _stale_islands(self) -> Iterator[int]:
        patience = SMALL_PATIENCE if self._is_small else PATIENCE
        prices = NODE_PRICE * np.arange(self.sizes.slots)
        scores = np.min(np.log(self._losses.min(axis=-1)) + prices, axis=-1)
        for index, (island, score) in enumerate(zip(self._islands, scores, strict=True)):
            if score < island.record - PROGRESS:
                island.record, island.record_generation = score, self.generations
            elif self.generations - island.record_generation >= patience and not island.refines:
                yield index

    def _restart(self, new_plans: dict[int, Plan]) -> None:
        if not new_plans:
            return
        losses = self._losses.copy()
        for index, plan in new_plans.items():
            self._islands[index], losses[index] = self._found(plan), np.inf
        knowledge = self._problem.knowledge
        if knowledge.guesses or knowledge.template:
            archive = Archive._make(map(np.array, self._devices.get(self._archive)))
            self._put_archive(self._sown(archive._replace(loss=losses), new_plans))
        else:
            self._put_losses(losses)
        self._upload()

    def _sown(self, archive: Any, islands: Iterable[int]) -> Any:
        for island in islands:
            sow_guesses(archive, island, self._islands[island].plan, self._problem.knowledge)
        return archive

    def _answer_noise(self) -> None:
        """More rows cost speed, and are worth it only against noise. Then small gains count."""
        rows, wait = self._sample.rows, self._growth
        has_more = rows < min(self._problem.rows, MOST_ROWS)
        if not self._is_small and has_more and self.leaders.noise_rules(rows):
            self._grow_sample()
            wait = int(refining.WAIT_AFTER_GROWTH * wait)
        elif not self._is_small and rows > FIRST_ROWS:
            self._refine()
        self._next_growth = self.evaluations + wait

    def _refine(self) -> None:
        count = round(refining.SHARE * len(self._islands))
        chosen = self._devices.from_first_host(
            lambda: refining.refining_plans(self.leaders, self._sample, self._options, count)
        )
        archive = Archive._make(map(np.array, self._devices.get(self._archive)))
        for index, plan in enumerate(chosen, len(self._islands) - len(chosen)):
            self._islands[index], archive.loss[index] = self._found(plan), np.inf
            sow_leaders(archive, index, self.leaders.books[plan.view, self._sample.rows].values())
        self._put_archive(archive)
        self._upload()

    def _grow_sample(self) -> None:
        self._sample = self._problem.sample(min(4 * self._sample.rows, MOST_ROWS), self._rng)
        self._islands = [self._found(island.plan) for island in self._islands]
        # The old programs stay on as parents, but any fit on the new rows beats them.
        self._put_losses(self._losses + 1)
        self._generation = None
        self._upload()

    def _found(self, plan: Plan) -> _Island:
        return _Island(plan, make_sight(plan, self._sample, self._rng), math.inf, self.generations)

    def _upload(self) -> None:
        sights = [island.sight for island in self._islands]
        if self._guide:
            self._guide.look(sights)
        parts = zip(self._devices.split(sights), self._seeds, strict=True)
        self._data, self._settings = self._devices.put(
            [
                (padded_data(device_sights), settings_for(device_sights, self._options.scaling, s))
                for device_sights, s in parts
            ]
        )

    def _put_archive(self, archive: Any) -> None:
        self._losses = archive.loss.copy()
        parts = zip(*map(self._devices.split, archive), strict=True)
        self._archive = self._devices.put([Archive(*part) for part in parts])

    def _put_losses(self, losses: np.ndarray) -> None:
        # A copy, since a CPU device may take over the memory, and `select` then writes to it.
        self._losses = losses.copy()
        self._archive = self._archive._replace(loss=self._devices.put(self._devices.split(losses)))
