"""Puts programs that the host knows into an island's cells, as its first parents."""

from collections.abc import Iterable
from typing import Any

from gesr_jax.evolution.archive import SHAPES
from gesr_jax.evolution.leaders import Leader
from gesr_jax.evolution.plans import Plan
from gesr_jax.language.population import host_arrays
from gesr_jax.problem.knowledge.rules import Knowledge
from gesr_jax.problem.views import Transform

UNFITTED = 1e20  # the loss of a guess


def sow_leaders(archive: Any, island: int, leaders: Iterable[Leader]) -> None:
    """They must be of the island's view and sample, since they keep their losses."""
    for leader in leaders:
        for part, value in zip(archive, (*leader[3:], leader.loss), strict=True):
            part[island, leader.size - 1, 0] = value


def sow_guesses(archive: Any, island: int, plan: Plan, knowledge: Knowledge) -> None:
    """With a template's first programs, as parents that any child beats."""
    trees = knowledge.template.starters() if knowledge.template else []
    if plan.starts_from_guesses and plan.view.transform is Transform.NONE:
        trees += knowledge.guesses
    programs = [
        program for program in map(plan.view.from_user, trees) if program.size <= plan.max_size
    ]
    arrays = zip(programs, *host_arrays(programs, archive.loss.shape[1]), strict=True)
    for index, (program, tokens, constants) in enumerate(arrays):
        for part, value in zip(archive, (tokens, constants, (1, 0), UNFITTED), strict=True):
            part[island, program.size - 1, index % SHAPES] = value
