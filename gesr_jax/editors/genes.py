"""The editors as the paper uses them: to fill in masked tokens, and to pick crossover points."""

import dataclasses

import jax
import jax.numpy as jnp

from gesr_jax.editors import passes, symbols
from gesr_jax.editors.architecture import Architecture
from gesr_jax.editors.choices import Litter, chosen
from gesr_jax.editors.hints import masked_reading
from gesr_jax.editors.models import NEVER, Network
from gesr_jax.editors.outlook import Outlook
from gesr_jax.editors.passes import Knowledge
from gesr_jax.editors.weights import Editors
from gesr_jax.editors.writing import symbol_genes
from gesr_jax.evolution.draws import Draws, Key, pick
from gesr_jax.evolution.sights import Sight
from gesr_jax.evolution.variation import unpack
from gesr_jax.language.population import Population

Context = tuple[Knowledge, Knowledge]  # for mutation, and for crossover


@dataclasses.dataclass(frozen=True)
class BertEditor:
    """The weights travel in the context, so editors of one size share their compiled code."""

    editors: Editors = dataclasses.field(compare=False)
    sizes: Architecture = dataclasses.field(init=False)
    device: jax.Device
    mutates: bool = True
    crosses: bool = True
    greedy: bool = True
    temperature: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "sizes", self.editors.architecture)

    @property
    def longest(self) -> int:
        return self.sizes.length

    def context(self, sight: Sight) -> Context:
        outlook = Outlook(self.editors, self.device, self.temperature)
        outlook.look([sight])
        return outlook.knowledge("mutation"), outlook.knowledge("crossover")

    def fill(
        self, context: Context, programs: Population, masks: jax.Array, key: Key
    ) -> Population | None:
        if not self.mutates:
            return None
        weights, data, limits = context[0]
        shown = symbols.read(jnp, programs.tokens, programs.constants, limits.in_sight)
        shown = jnp.where(masks, symbols.MASK, shown)[None, :, : self.longest]
        editor = Network(self.sizes).bind(weights).mutation
        logits = jnp.where(
            limits.allowed[None], editor.fill(editor(data, *masked_reading(shown)))[0], NEVER
        )
        genes = pick(
            symbol_genes(limits.in_sight)[0], chosen(self.greedy, Draws(*key), logits, limits)
        )
        return unpack(jnp.pad(genes, ((0, 0), (0, masks.shape[1] - genes.shape[1]))))

    def places(
        self, context: Context, hosts: Population, donors: Population, key: Key
    ) -> tuple[jax.Array, jax.Array] | None:
        if not self.crosses:
            return None
        litter = Litter(self.sizes, 1, self.greedy)
        hosts, donors = jax.tree.map(lambda array: array[None], (hosts, donors))
        here, there, _ = passes.places_to_cross(litter, context[1], hosts, donors, key)
        return here[:, 0], there[:, 0]
