"""The search for one target: evolution and the sources feed a pool, from which selection picks."""

import functools
import math
import warnings
from concurrent.futures import Future
from typing import Any

import jax
import numpy as np

from gesr_jax.engine import recording
from gesr_jax.engine.checkpoints import Checkpoint
from gesr_jax.engine.clock import Clock
from gesr_jax.engine.convergence import Convergence
from gesr_jax.engine.progress import Progress
from gesr_jax.engine.schedule import SourceSchedule
from gesr_jax.engine.setup import LEAST_GROUPS, Setup
from gesr_jax.evolution.hall_of_fame import Elite, likeliest_first
from gesr_jax.evolution.hardware import FIRST_ROWS, MOST_ROWS
from gesr_jax.language.tree import Node, constant
from gesr_jax.problem.measures import NODE_PRICE, node_price
from gesr_jax.problem.options import SIZE_LIMIT
from gesr_jax.problem.transforms import Reformulation
from gesr_jax.results.diagnostics import warnings_about
from gesr_jax.results.outcome import StopReason
from gesr_jax.results.result import Result
from gesr_jax.selection.polish import Polisher
from gesr_jax.selection.pool import CandidatePool
from gesr_jax.selection.ranking import Ranked
from gesr_jax.selection.selector import ModelSelector
from gesr_jax.sources.base import SearchState
from gesr_jax.sources.computed import may_be_computed


class Search:
    """A `TargetSearch`. With several hosts, the first decides all that rounding could sway."""

    def __init__(self, setup: Setup, clock: Clock, checkpoint: Any = None) -> None:
        problem, options, devices = setup.problem, setup.options, setup.placement.devices
        self._clock, self._config = clock, setup.config
        self._on_first_host, self._on_all_hosts = devices.from_first_host, devices.from_all_hosts
        hardware = setup.placement.settings()
        if devices.spans_hosts:
            devices.check_hosts_agree(setup.data_hash, setup.record, hardware, checkpoint is None)
        is_path = not (checkpoint is None or isinstance(checkpoint, Checkpoint))
        self._checkpoint = kept = Checkpoint(checkpoint) if is_path else checkpoint
        stored = self._on_first_host(lambda: kept.read(setup.identity())) if kept else None
        self._setup = setup.sized(stored["evolution"] if stored else {})
        options = self._setup.options
        self.evolution, self._selector = self._setup.strategy(), ModelSelector(problem, options)
        # Evaluations that were asked for are all spent, so that a replay repeats any search.
        may_converge = options.max_evaluations == math.inf and not setup.paper
        self._convergence = Convergence(self._config.patience if may_converge else None)
        self._pool = CandidatePool(self._selector, clock.seconds_left)
        sample = problem.sample(MOST_ROWS, np.random.default_rng(options.seed))
        self._skipped = setup.skipped() | self._selector.skipped()
        sources = [source for source in self._config.sources if source.name not in self._skipped]
        state = SearchState(sample, options, self._polisher, elites=self._elites)
        self._sources = SourceSchedule(sources, state)
        self._last_generation, self._epoch_seconds, self._has_converged = math.inf, 0.0, False
        self._next_save = 0.0 if kept and kept.path else math.inf  # memory does not outlive a kill
        if stored:
            self._restore(stored)
        # A constant or a guess may be exact, and spare all compilation.
        self._consider(constant(self._selector.strict.mean), is_kept=False)
        self._sources.start_due(0)
        # Had the search not been stopped, the sources would have seen this in the next epoch.
        waiting, self._pool.nearly_exact = self._pool.nearly_exact, None
        for reformulation in self._step_sources():
            self.evolution.adopt(reformulation)
        self._pool.nearly_exact = self._pool.nearly_exact or waiting

    @property
    def evaluations(self) -> int:
        return self.evolution.evaluations

    @property
    def is_finished(self) -> bool:
        return self._has_converged or self.evolution.generations >= self._last_generation

    @property
    def has_answer(self) -> bool:
        return self.evaluations > 0

    @property
    def seconds_needed(self) -> float:
        """Less while a source may yet find an exact law, which beats any polished approximation."""
        if self._sources.is_busy and not self._sources.state.seems_noisy and self._may_be_exact:
            return self._epoch_seconds + self._selector.least_seconds
        return self.unhurried_seconds

    @property
    def unhurried_seconds(self) -> float:
        return self._epoch_seconds + self._selector.seconds_needed

    def prepare(self) -> list[Future[Any]]:
        compiling = self.evolution.prepare()
        self._sources.start_due(self.evaluations)
        self._selector.load()
        return compiling

    def step(self, allowance: int) -> None:
        start = self._clock.elapsed()
        posed: list[Reformulation] = []
        new_elites = self.evolution.advance(allowance, lambda: posed.extend(self._step_sources()))
        for reformulation in posed:
            self.evolution.adopt(reformulation)
        for elite in likeliest_first(list(filter(self._is_close, new_elites)), NODE_PRICE)[:2]:
            if self._consider(elite.formula(), is_kept=False):
                self.evolution.shorten(elite)
                break
        self._convergence.update(self.evolution.hall_of_fame, self.evaluations)
        if self._convergence.is_reached and not self._pool.exact:
            self._has_converged = not self._on_first_host(lambda: self._sources.is_busy)
        # An epoch that ran ahead takes no time here, which says nothing of the next.
        self._epoch_seconds = max(self._clock.elapsed() - start, self._epoch_seconds / 2)
        if self._checkpoint and any(self._on_all_hosts(self._clock.elapsed() >= self._next_save)):
            self.save()

    def pause(self) -> None:
        self.evolution.pause()

    def progress(self, seconds: float) -> Progress:
        return Progress(self.evolution, self._setup.problem, seconds)

    def select(self, reserve: float = 0) -> Ranked:
        """The best formula so far, and the Pareto front. The search can go on afterwards."""
        selector, problem = self._selector, self._setup.problem
        groups = min(len(problem.group_labels) or 1, LEAST_GROUPS)
        price = node_price(min(problem.rows, FIRST_ROWS), groups)

        def seconds_left() -> float:
            return self._clock.seconds_left() - reserve

        def chosen() -> Ranked:
            elites = likeliest_first(self.evolution.hall_of_fame.finalists(), price)
            finalists = selector.finalists([elite.formula() for elite in elites], seconds_left)
            trees = self._pool.trees + finalists
            return selector.choose(trees, seconds_left, self._sources.last_step)

        with jax.profiler.TraceAnnotation("polish"):
            return self._on_first_host(chosen)

    def result(self, limit: StopReason | None) -> Result:
        """`limit` is what ended the loop."""
        (best, front, candidates), setup, exact = self.select(), self._setup, self._pool.exact
        return Result(
            best=best,
            front=front,
            candidates=candidates,
            evaluations=self.evaluations,
            stop_reason="exact" if exact and limit != "interrupted" else limit or "converged",
            backend=setup.placement.backend.NAME,
            seconds=self._clock.elapsed(),
            compile_seconds=self._clock.compile_seconds,
            guided_evaluations=self.evolution.guided_evaluations,
            devices=str(setup.placement.devices),
            data_hash=setup.data_hash,
            warnings=(*warnings_about(best, setup.problem, exact), *self._about_max_size()),
            options=setup.record | {"backend": recording.plain(setup.placement.settings())},
            versions=recording.versions(),
            skipped=self._skipped | self._on_first_host(lambda: self._sources.reasons),
            complete_size=self._on_first_host(lambda: self._sources.complete_size),
        )

    def save(self) -> None:
        if not (checkpoint := self._checkpoint):
            return
        start, config = self._clock.elapsed(), self._config
        state = self._pool.snapshot() | {
            "evolution": self.evolution.snapshot(),
            "sources": self._sources.snapshot(),
            "last_generation": self._last_generation,
        }
        try:
            self._on_first_host(lambda: checkpoint.write(self._setup.identity(), state))
        except OSError as error:  # a full disk must not take the result with it
            message = (
                f"{checkpoint} could not be written ({error.strerror or error}), and keeps what "
                f"it held. The search's result is not affected."
            )
            warnings.warn(message, RuntimeWarning, stacklevel=1)
        now = self._clock.elapsed()
        self._next_save = now + max(config.saving_pause, (now - start) / config.saving_share)

    def _about_max_size(self) -> list[str]:
        if not (size := self._on_first_host(self._pool.size_needed)):
            return []
        limit = f"max_size allows only {self._setup.options.max_size}. Raise it to see that formula"
        limit = limit if size <= SIZE_LIMIT else f"none of over {SIZE_LIMIT} can be reported"
        return [f"A formula of {size} nodes fits every row exactly, but {limit}."]

    def _restore(self, state: dict[str, Any]) -> None:
        self._pool.restore(state)
        self.evolution.restore(state["evolution"])
        self._sources.restore(state["sources"])
        self._last_generation = state["last_generation"]

    @functools.cached_property
    def _may_be_exact(self) -> bool:
        sample = self._sources.state.problem
        return not self._setup.problem.group_labels and may_be_computed(sample)

    def _polisher(self) -> Polisher:
        strict, options = self._selector.strict, self._setup.options
        return self._selector.polisher(strict, options, lambda: self._clock.seconds_left() < 0)

    def _elites(self) -> list[Node]:
        elites = self.evolution.hall_of_fame.finalists()
        elites.sort(key=lambda elite: elite.score(NODE_PRICE))
        return [elite.formula() for elite in elites]

    def _is_close(self, elite: Elite) -> bool:
        power = 2 if elite.transform.relaxed else self._setup.problem.knowledge.loss.power
        return elite.loss < self._config.nearly_exact ** (power / 2)

    def _step_sources(self) -> list[Reformulation]:
        """Their formulas go to the pool. The islands may be busy, so the rest is returned."""
        if self._pool.exact:
            return []
        self._sources.state.nearly_exact, self._pool.nearly_exact = self._pool.nearly_exact, None
        self._sources.state.seems_noisy = self.evolution.hall_of_fame.is_noisy()
        proposals = self._on_first_host(self._sources.step)
        for proposal in proposals:
            for tree in proposal.formulas:
                self._consider(tree, is_kept=True)
        return [proposal.reformulation for proposal in proposals if proposal.reformulation]

    def _consider(self, tree: Node, is_kept: bool) -> bool:
        """Whether it is the smallest exact formula yet. Unless `is_kept`, only close fits stay."""
        with jax.profiler.TraceAnnotation("polish"):
            forms, verdict = self._on_first_host(lambda: self._pool.judge(tree))
        before = self._pool.exact
        self._pool.add(forms if is_kept else [], verdict)
        if (exact := self._pool.exact) is None or exact is before:
            return False
        is_long = self.evaluations > 0 and exact.size > self._config.plainly_short
        self._last_generation = self.evolution.generations + is_long * self._config.shortening
        return True
