"""The parts of one search, as `checking` puts them together."""

import dataclasses
from concurrent.futures import Future
from typing import Any

from gesr_jax.editors.guidance import Guidance
from gesr_jax.editors.schedule import automatic, gene_editor, guidance_schedule, why_no_insertion
from gesr_jax.editors.weights import Editors
from gesr_jax.engine.config import Config
from gesr_jax.evolution import schema
from gesr_jax.evolution.hardware import MOST_ROWS, Placement
from gesr_jax.evolution.island_configs import why_untransformed
from gesr_jax.evolution.islands import Evolution
from gesr_jax.evolution.paper import PaperEvolution, PaperStrategy
from gesr_jax.evolution.strategies import Strategy
from gesr_jax.fitters import Fitter
from gesr_jax.problem.options import SIZE_LIMIT, Options
from gesr_jax.problem.problem import Problem

LEAST_GROUPS = 8  # that evolution sees
FIXED_BY_A_CHECKPOINT = (
    *("seed", "operators", "max_size", "scaling", "polish", "snap", "strategy"),
    *("loss", "units", "constraints", "template"),
)
KEPT_BY_THE_PAPER = ("guesses", "sparse regression")  # they act before or after its loop
NOT_IN_THE_PAPER = (
    "target transforms",
    *(source.name for source in Config().sources if source.name not in KEPT_BY_THE_PAPER),
)


@dataclasses.dataclass(frozen=True)
class Setup:
    problem: Problem
    options: Options
    config: Config
    placement: Placement
    fitter: Fitter
    guidance: Guidance | None  # None for "auto"
    editors: Editors | None  # None for the package's own
    paper: PaperStrategy | None
    record: dict[str, Any]  # the options as plain data
    hashing: Future[str]  # beside the search, since ten million rows take a second
    paper_slots: int = SIZE_LIMIT  # a checkpoint's, whose editors may have read fewer nodes

    @property
    def data_hash(self) -> str:
        return self.hashing.result()

    def identity(self) -> dict[str, Any]:
        """What must be the same for a checkpoint to carry on."""
        fixed = {name: self.record[name] for name in FIXED_BY_A_CHECKPOINT}
        fixed["built_in"] = self.record.get("built_in")  # a custom operator may bear such a name
        return fixed | {"data": self.data_hash, "devices": len(self.placement.devices)}

    def skipped(self) -> dict[str, str]:
        """The stages that cannot serve this problem, each with the reason."""
        given = (self.problem, self.options)
        reasons = {"target transforms": why_untransformed(*given)}
        reasons |= {source.name: source.why_skipped(*given) for source in self.config.sources}
        if self._guidance().insertion and not self.paper:
            reasons["term insertion"] = why_no_insertion(*given)
        if self.paper:
            reasons |= dict.fromkeys(NOT_IN_THE_PAPER, "The paper's Algorithm 1 has no such step.")
        return {stage: reason for stage, reason in reasons.items() if reason}

    def sized(self, stored: dict[str, Any]) -> "Setup":
        """With the sizes of a generation settled: a checkpoint's, or those that suit."""
        if self.paper:
            slots = stored["programs"]["tokens"].shape[-1] if stored else SIZE_LIMIT
            return dataclasses.replace(self, paper_slots=slots)
        options = self.options
        if stored:  # in 0.3.0, a template's fixed part had no slots of its own
            slots = schema.to_archive(stored["archive"]).tokens.shape[-1]
            options = dataclasses.replace(options, max_size=min(options.max_size, slots))
        sizes = self.placement.sizes(self.fitter, options, len(self._evolved().group_labels))
        population = stored.get("population") or sizes.children
        placement = self.placement._replace(population=population)
        return dataclasses.replace(self, placement=placement, options=options)

    def strategy(self) -> Strategy:
        problem, parts = self._evolved(), (self.placement, self.fitter)
        if self.paper:
            editor = gene_editor(self.guidance, self.editors, self.placement)
            longest = min(self.options.max_size, self.paper_slots)
            options = dataclasses.replace(self.options, max_size=longest)
            return PaperEvolution(problem, options, *parts, self.paper, editor)
        guidance = self._guidance()
        if why_no_insertion(self.problem, self.options):
            guidance = dataclasses.replace(guidance, insertion=0)
        schedule = guidance_schedule(guidance, self.editors, self.placement)
        return Evolution(problem, self.options, *parts, self.config.evolution, schedule)

    def _guidance(self) -> Guidance:
        return self.guidance or automatic(self.editors, self.placement, self.fitter)

    def _evolved(self) -> Problem:
        """Each child is fitted once a group, and a few groups with many rows show the form."""
        return self.problem.of_few_groups(LEAST_GROUPS, MOST_ROWS)
