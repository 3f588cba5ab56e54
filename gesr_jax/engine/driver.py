"""Runs a search: stretches of evolution on the device, and between them the checks on the host."""

import functools
import math
from collections.abc import Callable
from typing import Any

import jax

from gesr_jax.engine.clock import Clock
from gesr_jax.engine.displays import Display
from gesr_jax.engine.progress import Progress
from gesr_jax.evolution.hall_of_fame import Elite
from gesr_jax.evolution.hardware import Placement
from gesr_jax.evolution.strategies import Strategy
from gesr_jax.language.tree import Node, constant, from_lists, to_lists
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.results.formula import Formula
from gesr_jax.results.result import Result, StopReason
from gesr_jax.selection.diagnostics import warnings_about
from gesr_jax.selection.exactness import Verdict, examine
from gesr_jax.selection.selector import ModelSelector

NEARLY_EXACT = 1e-7  # a leader that leaves less of the variance is examined in float64
SHORTENING = 12  # generations spent on finding a smaller exact formula, before stopping
PLAINLY_SHORT = 8  # nodes; an exact formula this small is not shortened
SAVING_PAUSE, SAVING_SHARE = 1.0, 0.05  # the least seconds between checkpoints; their most time


class Driver:
    def __init__(
        self,
        problem: Problem,
        options: Options,
        placement: Placement,
        evolution: Strategy,
        clock: Clock,
        callback: Callable[[Progress], Any] | None = None,
        save: Callable[[dict[str, Any]], None] | None = None,
    ) -> None:
        self.problem, self.options, self.clock = problem, options, clock
        self.backend, self.devices, self.evolution = placement.backend, placement.devices, evolution
        self.callback, self.save, self.next_save = callback, save, 0.0
        self.selector = ModelSelector(problem, options)
        self.examined: list[Node] = []
        self.exact: Node | None = None
        self.last_generation = math.inf
        self.residual_length = math.inf

    def restore(self, state: dict[str, Any]) -> None:
        self.evolution.restore(state["evolution"])
        self.examined = list(map(from_lists, state["examined"]))
        self.exact = state["exact"] and from_lists(state["exact"])
        self.last_generation = state["last_generation"]
        self.residual_length = state["residual_length"]

    def run(self, display: Display) -> Result:
        try:
            reason = self._evolve(display)
            self._save(is_last=True)
        except KeyboardInterrupt:  # from a signal handler of the user's own, perhaps in mid-step
            self.clock.interrupt()
            reason = "interrupted"
        with jax.profiler.TraceAnnotation("polish"):
            best, front = self.devices.from_first_host(self._choose)
        return Result(
            best,
            front,
            self.evolution.evaluations,
            reason,
            self.backend.NAME,
            self.clock.elapsed(),
            self.clock.compile_seconds,
            self.evolution.guided_evaluations,
            str(self.devices),
            warnings=warnings_about(best, self.problem, self.exact),
        )

    def _choose(self) -> tuple[Formula, tuple[Formula, ...]]:
        hall_of_fame = self.evolution.hall_of_fame.likeliest_first(self.problem.rows)
        trees = [*self.problem.knowledge.guesses, *(elite.formula() for elite in hall_of_fame)]
        finalists = self.selector.finalists(trees, self.clock.seconds_left)
        starts = self.problem.knowledge.starting_points()
        if self.options.polish:
            finalists += [self.selector.strict.fit(start).tree for start in starts]
        return self.selector.choose(self.examined + finalists + starts, self.clock.seconds_left)

    def _evolve(self, display: Display) -> StopReason:
        for tree in (
            constant(self.selector.strict.mean),
            *self.problem.knowledge.starting_points(),
        ):
            if (verdict := self._verdict(tree)) and verdict.exact:
                self.examined.append(verdict.tree)
                return "exact"
        epoch_seconds, is_called_off = 0.0, False
        while not (reason := self._stop_reason(epoch_seconds, is_called_off)):
            self.clock.wait_for_compilation(self.evolution.prepare)
            if self._is_interrupted():
                return "interrupted"
            start = self.clock.elapsed()
            news = self.evolution.advance()
            epoch_seconds = self.clock.elapsed() - start
            self._examine(news)
            self._examine_proposals()
            self._save()
            is_called_off = self._report(display)
        return reason

    def _report(self, display: Display) -> bool:
        """Whether the callback says to stop."""
        seconds = self.clock.elapsed()
        progress = functools.partial(Progress, self.evolution, self.problem, seconds)
        display.update(seconds, progress)
        return bool(self.callback and self.callback(progress()))

    def _save(self, is_last: bool = False) -> None:
        save, start = self.save, self.clock.elapsed()
        if not (save and self._on_any_host(is_last or start >= self.next_save)):
            return
        state = {
            "evolution": self.evolution.snapshot(),
            "examined": list(map(to_lists, self.examined)),
            "exact": self.exact and to_lists(self.exact),
            "last_generation": self.last_generation,
            "residual_length": self.residual_length,
        }
        self.devices.from_first_host(lambda: save(state))
        now = self.clock.elapsed()
        self.next_save = now + max(SAVING_PAUSE, (now - start) / SAVING_SHARE)

    def _stop_reason(self, epoch_seconds: float, is_called_off: bool) -> StopReason | None:
        if self._is_interrupted():
            return "interrupted"
        evaluations, seconds = self.evolution.evaluations, self.selector.seconds_needed
        reason: StopReason | None = None
        if self._on_any_host(is_called_off):
            reason = "callback"
        elif evaluations >= self.options.max_evaluations:
            reason = "max_evaluations"
        elif evaluations and self._on_any_host(self.clock.seconds_left() < seconds + epoch_seconds):
            reason = "time_limit"
        if self.exact and (reason or self.evolution.generations >= self.last_generation):
            return "exact"
        return reason

    def _is_interrupted(self) -> bool:
        is_interrupted = self._on_any_host(self.clock.interrupted)
        if is_interrupted and not self.clock.interrupted:
            self.clock.interrupt()
        return is_interrupted

    def _on_any_host(self, holds: bool) -> bool:
        return any(self.devices.from_all_hosts(holds))

    def _examine(self, news: list[Elite]) -> None:
        limit = NEARLY_EXACT ** (self.problem.knowledge.loss.power / 2)
        close = [elite for elite in news if elite.loss < limit]
        for elite in sorted(close, key=lambda elite: math.log(elite.loss) + elite.size)[:2]:
            verdict = self._verdict(elite.formula())
            if verdict and verdict.exact:
                self._accept(verdict.tree, elite)
                return
            if verdict and not self.exact and verdict.length < self.residual_length - 10:
                self.examined.append(verdict.tree)
                self.residual_length = verdict.length
                if self._may_add_terms() and verdict.tree.size + 2 <= self.options.max_size:
                    self.evolution.search_residual(verdict.tree)

    def _examine_proposals(self) -> None:
        for verdict in filter(None, map(self._verdict, self.evolution.proposals)):
            if verdict.exact:
                self._accept(verdict.tree)
            else:
                self.examined.append(verdict.tree)

    def _may_add_terms(self) -> bool:
        knowledge = self.problem.knowledge
        is_plain = knowledge.loss.is_least_squares and not self.problem.group_labels
        return self.options.scaling and is_plain and not knowledge.template

    def _verdict(self, tree: Node) -> Verdict | None:
        with jax.profiler.TraceAnnotation("polish"):
            return self.devices.from_first_host(
                lambda: examine(
                    self.selector.finalists([tree], self.clock.seconds_left)[0],
                    self.selector,
                    lambda: self.clock.seconds_left() < 0,
                )
            )

    def _accept(self, tree: Node, elite: Elite | None = None) -> None:
        if self.exact and tree.size >= self.exact.size:
            return
        self.examined.append(tree)
        self.exact = tree
        more = SHORTENING if tree.size > PLAINLY_SHORT else 0
        self.last_generation = self.evolution.generations + more
        if elite:  # without one the islands go on as they were, and may find a smaller one so
            self.evolution.shorten(elite)
