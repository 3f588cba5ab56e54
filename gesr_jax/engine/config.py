"""The one configuration of a search, so that an ablation is an argument."""

import dataclasses

from gesr_jax.engine.convergence import Patience
from gesr_jax.evolution.config import EvolutionConfig
from gesr_jax.problem.options import suggestion
from gesr_jax.sources.base import Source
from gesr_jax.sources.components import Components
from gesr_jax.sources.elites.redecomposition import Redecomposition
from gesr_jax.sources.elites.subexpressions import Subexpressions
from gesr_jax.sources.elites.univariate_parts import UnivariateParts
from gesr_jax.sources.enumeration import Enumeration
from gesr_jax.sources.exhaustive import ExhaustiveSearch, SmallFunctions
from gesr_jax.sources.guesses import Guesses
from gesr_jax.sources.pursuit import MatchingPursuit
from gesr_jax.sources.rational import RationalLaws
from gesr_jax.sources.residual import ResidualSearch
from gesr_jax.sources.sinusoids import Sinusoids
from gesr_jax.sources.sparse_regression import SparseRegression
from gesr_jax.sources.symmetries import SymmetryDetection
from gesr_jax.sources.term_library import TermLibrary
from gesr_jax.sources.textbook import TextbookForms


@dataclasses.dataclass(frozen=True, kw_only=True)
class DynamicsConfig:
    """A part of `Config`, for `discover_ode`.

    Attributes:
        sources: What proposes each equation's first candidates, before any evolution.
        first_round: Evaluations before evolution's front is first judged on the trajectories.
        round_growth: The factor by which each round outlasts those before it.
        ruling_out: A formula that leaves only noise may stand in for a shorter one. This many
            evaluations, times `ruling_out_growth` for each of its nodes, go to ruling that out.
        shooting_rounds: The most rounds of proposals about the best simulated system, each time
            that there are new formulas.
        simulated: The most formulas of each equation that such a round fits by shooting. With 0,
            nothing is simulated, and the weak form chooses.
    """

    sources: tuple[Source, ...] = (Guesses(), TermLibrary())
    first_round: int = 100_000
    round_growth: float = 3
    ruling_out: float = 15_000
    ruling_out_growth: float = 1.3
    shooting_rounds: int = 6
    simulated: int = 6


@dataclasses.dataclass(frozen=True, kw_only=True)
class Config:
    """The settings behind `config=`, for studies of the search itself.

    Attributes:
        sources: What proposes candidates beside evolution. They take their steps in this order.
        evolution: The islands' settings.
        dynamics: Those of `discover_ode`.
        patience: When a search without `max_evaluations` ends early; None for never.
        nearly_exact: A program that leaves less of the variance is examined in float64.
        shortening: Generations spent on finding a smaller exact formula, before stopping.
        plainly_short: An exact formula of at most so many nodes is not shortened.
        saving_pause: The least seconds between two checkpoints.
        saving_share: The most of the time that goes to writing them.
    """

    sources: tuple[Source, ...] = (
        Guesses(),
        ResidualSearch(),
        MatchingPursuit(),
        Redecomposition(),
        RationalLaws(),
        Sinusoids(),
        SymmetryDetection(),
        UnivariateParts(),
        Subexpressions(),
        Enumeration(),
        TextbookForms(),
        Components(),
        ExhaustiveSearch(),
        SmallFunctions(),
        SparseRegression(),
    )
    evolution: EvolutionConfig = dataclasses.field(default_factory=EvolutionConfig)
    dynamics: DynamicsConfig = dataclasses.field(default_factory=DynamicsConfig)
    patience: Patience | None = dataclasses.field(default_factory=Patience)
    nearly_exact: float = 1e-7
    shortening: int = 12
    plainly_short: int = 8
    saving_pause: float = 1.0
    saving_share: float = 0.05

    def without(self, *names: str) -> "Config":
        """With the sources of these names left out."""
        known = dict.fromkeys(source.name for source in (*self.sources, *self.dynamics.sources))
        for name in set(names) - known.keys():
            advice = suggestion(name, known) or f" The sources are: {', '.join(known)}."
            raise ValueError(f"There is no source {name!r}.{advice}")

        def kept(sources: tuple[Source, ...]) -> tuple[Source, ...]:
            return tuple(source for source in sources if source.name not in names)

        dynamics = dataclasses.replace(self.dynamics, sources=kept(self.dynamics.sources))
        return dataclasses.replace(self, sources=kept(self.sources), dynamics=dynamics)
