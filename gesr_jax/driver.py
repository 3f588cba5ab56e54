"""Runs a search: stretches of evolution on the device, and between them the checks on the host."""

import math

import jax

from gesr_jax.clock import Clock
from gesr_jax.evolution.hardware import Placement
from gesr_jax.evolution.leaders import Leader
from gesr_jax.evolution.strategies import Strategy
from gesr_jax.language.tree import Node, constant
from gesr_jax.problem.options import Options
from gesr_jax.problem.problem import Problem
from gesr_jax.progress import Display
from gesr_jax.results.exactness import Verdict, examine
from gesr_jax.results.front import Chooser
from gesr_jax.results.result import Result, StopReason

NEARLY_EXACT = 1e-7  # a leader that leaves less of the variance is examined in float64
SHORTENING = 12  # generations spent on finding a smaller exact formula, before stopping
PLAINLY_SHORT = 8  # nodes; an exact formula this small is not shortened


class Driver:
    def __init__(
        self,
        problem: Problem,
        options: Options,
        placement: Placement,
        evolution: Strategy,
        clock: Clock,
    ) -> None:
        self.problem, self.options, self.clock = problem, options, clock
        self.backend, self.devices, self.evolution = placement.backend, placement.devices, evolution
        self.chooser = Chooser(problem, options)
        self.examined: list[Node] = []
        self.exact: Verdict | None = None
        self.last_generation = math.inf
        self.residual_length = math.inf

    def run(self, display: Display) -> Result:
        try:
            reason = self._evolve(display)
        except KeyboardInterrupt:  # raised by a signal handler of the user's own
            self.clock.interrupt()
            reason = "interrupted"
        leaders = self.evolution.leaders.finalists()
        finalists = self.examined + [leader.formula() for leader in leaders]
        with jax.profiler.TraceAnnotation("polish"):
            best, front = self.devices.from_first_host(
                lambda: self.chooser.choose(finalists, self.clock.seconds_left)
            )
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
            self.problem.digest,
        )

    def _evolve(self, display: Display) -> StopReason:
        flat = self._verdict(constant(self.chooser.strict.mean))
        if flat and flat.exact:
            return "exact"
        stretch_seconds = 0.0
        while not (reason := self._stop_reason(stretch_seconds)):
            self.clock.wait_for_compilation(self.evolution.prepare)
            if self._is_interrupted():
                return "interrupted"
            start = self.clock.elapsed()
            news = self.evolution.advance()
            stretch_seconds = self.clock.elapsed() - start
            self._examine(news)
            display.update(self.evolution, self.clock.elapsed())
        return reason

    def _stop_reason(self, stretch_seconds: float) -> StopReason | None:
        if self._is_interrupted():
            return "interrupted"
        evaluations, seconds = self.evolution.evaluations, self.chooser.seconds_needed
        reason: StopReason | None = None
        if evaluations >= self.options.max_evaluations:
            reason = "max_evaluations"
        elif evaluations and self._on_any_host(
            self.clock.seconds_left() < seconds + stretch_seconds
        ):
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

    def _examine(self, news: list[Leader]) -> None:
        close = [leader for leader in news if leader.loss < NEARLY_EXACT]
        for leader in sorted(close, key=lambda leader: math.log(leader.loss) + leader.size)[:2]:
            verdict = self._verdict(leader.formula())
            if verdict and verdict.exact:
                self._accept(verdict, leader)
                return
            if verdict and not self.exact and verdict.length < self.residual_length - 10:
                self.examined.append(verdict.tree)
                self.residual_length = verdict.length
                if self.options.scaling and verdict.tree.size + 2 <= self.options.max_size:
                    self.evolution.search_residual(verdict.tree)

    def _verdict(self, tree: Node) -> Verdict | None:
        with jax.profiler.TraceAnnotation("polish"):
            return self.devices.from_first_host(
                lambda: examine(tree, self.chooser, lambda: self.clock.seconds_left() < 0)
            )

    def _accept(self, verdict: Verdict, leader: Leader) -> None:
        if self.exact and verdict.tree.size >= self.exact.tree.size:
            return
        self.examined.append(verdict.tree)
        self.exact = verdict
        more = SHORTENING if verdict.tree.size > PLAINLY_SHORT else 0
        self.last_generation = self.evolution.generations + more
        self.evolution.shorten(leader)
