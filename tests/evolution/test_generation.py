import jax
import numpy as np
import pytest

from gesr_jax import encode
from gesr_jax.evolution import archive as archives, variation
from gesr_jax.evolution.draws import Draws
from gesr_jax.evolution.grammar import Grammar, make_grammar
from gesr_jax.kernels.contract import Fit
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population, well_formed


@jax.jit
def breed(parents, grammar, generation):
    draws = Draws(np.uint32([1, 2]), generation)
    pool = variation.fill_pool(draws, grammar, parents)
    spans = variation.draw_edits(draws, grammar, pool, per_parent=8)
    return variation.unpack(pool.genes[variation.gene_places(spans, 24, grammar.max_size)])


@pytest.mark.parametrize("names", [["+", "*", "sin"], ["/"], ["exp"], list(op.BY_NAME)])
def test_descendants_are_well_formed_and_keep_to_the_grammar(names):
    operators = frozenset(op.BY_NAME[name].token for name in names)
    grammar = Grammar(*(np.asarray(table)[None] for table in make_grammar(operators, [0, 200], 20)))
    parents = Population(np.zeros((1, 64, 24), np.int32), np.zeros((1, 64, 24), np.float32))
    used, longest = set(), 0
    for generation in range(25):
        children = jax.tree.map(np.asarray, breed(parents, grammar, np.uint32(generation)))
        tokens = children.tokens[0]
        kept = tokens[:, 0] != op.PAD
        assert np.asarray(jax.jit(well_formed, static_argnums=1)(tokens, 201))[kept].all()
        assert np.isfinite(children.constants).all()
        used, longest = used | set(tokens.ravel().tolist()), max(longest, (tokens > 0).sum(1).max())
        parents = jax.tree.map(lambda part, kept=kept: part[:, kept][:, :64], children)
    exponents = {op.FROZEN} if "^" in names else set()
    assert used == operators | exponents | {op.PAD, op.CONSTANT, 64, 264}
    assert longest <= 20 and (longest == 20 or len(names) == 1)


def test_genes_keep_tokens_and_constants():
    population = encode(["x3**-4 * 1.5e-12 + 0 - 7e20"])
    back = variation.unpack(variation.pack(*population))
    np.testing.assert_array_equal(back.tokens, population.tokens)
    np.testing.assert_allclose(back.constants, population.constants, rtol=3e-7, atol=1e-29)


def test_draws_are_uniform_and_unrelated():
    def draw(generation):
        draws = Draws(np.uint32([0, 0]), np.uint32(generation))
        return [draws.uniform((20_000,)), draws.uniform((20_000,))]

    streams = np.array(draw(0) + draw(1))
    assert np.abs(np.corrcoef(streams) - np.eye(4)).max() < 0.03
    assert np.abs(np.histogram(streams, 10, (0, 1))[0] / 8000 - 1).max() < 0.05


def test_a_cell_keeps_its_best_child_and_gives_it_back():
    texts = ["x0 + x1", "x0 * x1", "x0 - x1", "x0 + 2", "x0 / x1", "sin(x0) + x1"]
    tokens, constants = encode(texts, length=8)
    loss = np.float32([0.5, 0.2, 0.2, 0.9, np.inf, 0.7001])
    parents = archives.Parents(None, np.float32([[0.7]]), np.int32([[3]]))
    empty = jax.device_put(archives.empty_archive(1, 8))
    archive = jax.jit(archives.admit)(
        empty,
        tokens[None],
        archives.cells_of(tokens[None]),
        Fit(constants, loss, loss, loss),
        parents,
    )
    # The first of a tie wins, a constant makes another shape, and a parent's longer twin goes.
    held = np.asarray(archive.tokens)[np.isfinite(archive.loss)]
    np.testing.assert_array_equal(held, np.asarray(tokens)[[1, 3]])
    choose = jax.jit(
        lambda: archives.choose_parents(Draws(np.uint32([1, 2]), np.uint32(0)), archive, 200)
    )
    losses, counts = np.unique(choose().loss, return_counts=True)
    assert losses.tolist() == pytest.approx([0.2, 0.9])
    assert counts[0] > counts[1]
