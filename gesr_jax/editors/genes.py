"""The editors as the paper uses them: to fill in masked tokens, and to pick crossover points."""

import dataclasses

import jax
import jax.numpy as jnp

from gesr_jax.editors import passes, symbols
from gesr_jax.editors.activations import NEVER
from gesr_jax.editors.architecture import Architecture
from gesr_jax.editors.choices import OffspringSpec, chosen
from gesr_jax.editors.encoding_cache import EncodingCache
from gesr_jax.editors.hints import masked_reading
from gesr_jax.editors.passes import EditorContext
from gesr_jax.editors.weights import Editors
from gesr_jax.editors.writing import symbol_genes
from gesr_jax.evolution.draws import Draws, Key, pick
from gesr_jax.evolution.island_data import IslandData
from gesr_jax.evolution.variation import unpack
from gesr_jax.language.population import Population

Context = tuple[EditorContext, EditorContext]  # for mutation, and for crossover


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

    def context(self, island: IslandData) -> Context:
        encodings = EncodingCache(self.editors, self.device, self.temperature)
        encodings.look([island])
        return encodings.context("mutation"), encodings.context("crossover")

    def fill(
        self, context: Context, programs: Population, masks: jax.Array, key: Key
    ) -> Population | None:
        if not self.mutates:
            return None
        weights, data, limits = context[0]
        shown = symbols.read(jnp, programs.tokens, programs.constants, limits.visible_columns)
        shown = jnp.where(masks, symbols.MASK, shown)[None, :, : self.longest]
        editor = passes.network(self.sizes, weights).mutation
        logits = editor.fill(editor(data, *masked_reading(shown)))[0]
        logits = jnp.where(limits.allowed[None], logits, NEVER)
        written = chosen(self.greedy, Draws(*key), logits, limits)
        genes = pick(symbol_genes(limits.visible_columns)[0], written)
        return unpack(jnp.pad(genes, ((0, 0), (0, masks.shape[1] - genes.shape[1]))))

    def places(
        self, context: Context, hosts: Population, donors: Population, key: Key
    ) -> tuple[jax.Array, jax.Array] | None:
        if not self.crosses:
            return None
        spec = OffspringSpec(self.sizes, 1, self.greedy)
        hosts, donors = jax.tree.map(lambda array: array[None], (hosts, donors))
        here, there, _ = passes.places_to_cross(spec, context[1], hosts, donors, key)
        return here[:, 0], there[:, 0]
