"""Puts programs that the host knows into an island's cells, as its first parents."""

from collections.abc import Iterable
from typing import Any

from gesr_jax.evolution.archive import SHAPES
from gesr_jax.evolution.hall_of_fame import Elite
from gesr_jax.evolution.island_configs import IslandConfig
from gesr_jax.language.population import host_arrays
from gesr_jax.problem.knowledge.rules import Knowledge
from gesr_jax.problem.transforms import TargetTransform

UNFITTED = 1e20  # the loss of a guess


def seed_elites(archive: Any, island: int, elites: Iterable[Elite]) -> None:
    """They must be of the island's transform and sample, since they keep their losses."""
    for elite in elites:
        for part, value in zip(archive, (*elite[3:], elite.loss), strict=True):
            part[island, elite.size - 1, 0] = value


def seed_guesses(archive: Any, island: int, config: IslandConfig, knowledge: Knowledge) -> None:
    """With a template's first programs, as parents that any child beats."""
    trees = knowledge.template.starters() if knowledge.template else []
    if config.starts_from_guesses and config.transform.target_transform is TargetTransform.NONE:
        trees += knowledge.guesses
    programs = [p for p in map(config.transform.from_user, trees) if p.size <= config.max_size]
    arrays = zip(programs, *host_arrays(programs, archive.loss.shape[1]), strict=True)
    for index, (program, tokens, constants) in enumerate(arrays):
        for part, value in zip(archive, (tokens, constants, (1, 0), UNFITTED), strict=True):
            part[island, program.size - 1, index % SHAPES] = value
