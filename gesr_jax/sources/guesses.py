"""What the user's knowledge suggests before any search."""

import dataclasses
from typing import Any

from gesr_jax.sources.base import Proposal, SearchState, Source, Steps


@dataclasses.dataclass(frozen=True, kw_only=True)
class Guesses(Source):
    """The guesses, the products that have the target's unit, and a template's plainest forms."""

    name = "guesses"

    def steps(self, search: SearchState, memory: dict[str, Any]) -> Steps:
        yield Proposal(search.problem.knowledge.starting_points())
        return None
