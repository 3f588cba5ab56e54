"""The steps of Algorithm 1, against trees on the host."""

import jax
import numpy as np
import pytest

from gesr_jax import decode, encode
from gesr_jax.evolution import paper_steps
from gesr_jax.evolution.draws import Draws
from gesr_jax.evolution.grammar import make_grammar
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population, lengths, stacked, well_formed
from gesr_jax.language.tree import from_preorder

KEY = (np.uint32([1, 2]), np.uint32(0))
GRAMMAR = jax.device_put(stacked([make_grammar(frozenset({op.ADD.token, op.SIN.token}), [7], 16)]))


@jax.jit
def repaired(tokens, sizes):
    return paper_steps.repaired(Draws(*KEY), GRAMMAR, Population(tokens, 1.0 * tokens), sizes)


def trees(programs):
    return [from_preorder(*program) for program in zip(*jax.device_get(programs), strict=True)]


def test_repair_makes_a_tree_of_any_string_and_leaves_a_tree_alone():
    rng = np.random.default_rng(0)
    strings = rng.choice(
        [op.PAD, op.CONSTANT, op.ADD.token, op.ADD.token, op.SIN.token, 64], (500, 16)
    )
    sizes = rng.integers(1, 17, 500)
    tokens = repaired(strings, sizes).tokens
    assert well_formed(tokens, 8).all() and (lengths(tokens) <= sizes).all()
    np.testing.assert_array_equal(repaired(tokens, sizes).tokens, tokens)
    strings[:3, :4] = [[64, 3, 64, 64], [3, 64, 0, 0], [16, 3, 64, 64]]
    sizes[:3] = 16, 16, 3
    assert decode(repaired(strings, sizes))[:3] == ["x0", "x0 + x7", "sin(x7)"]


def test_a_swap_exchanges_subtrees_unless_a_child_is_too_large():
    @jax.jit
    def swap():
        draws = Draws(*KEY)
        pair = [paper_steps.random_programs(draws, GRAMMAR, 300, 16) for _ in range(2)]
        places = [paper_steps.random_places(draws, side) for side in pair]
        return pair, places, paper_steps.swapped(*pair, places, 14)

    pair, places, children = swap()
    refused = 0
    for a, b, i, j, *got in zip(
        *map(trees, pair), *np.array(places), *map(trees, children), strict=True
    ):
        expected = [a.replace(i, list(b.walk())[j]), b.replace(j, list(a.walk())[i])]
        is_too_large = max(tree.size for tree in expected) > 14
        assert got == ([a, b] if is_too_large else expected)
        refused += is_too_large
    assert 10 < refused < 200


def test_mutation_asks_the_editor_for_about_the_mask_rate_and_at_least_one_token():
    class Marker:
        def fill(self, context, programs, masks, key):
            return Population(
                jax.numpy.where(programs.tokens == 64, 65, op.MUL.token), programs.constants
            )

    programs = encode(["+".join(["x0"] * 8)] * 400 + ["x0"] * 20)
    mutate = jax.jit(
        lambda: paper_steps.mutated(Marker(), None, KEY, Draws(*KEY), GRAMMAR, programs, 0.3)
    )
    changed = np.sum(mutate().tokens != programs.tokens, axis=1)
    assert changed[:400].mean() / 15 == pytest.approx(0.3, abs=0.02)
    assert changed.min() == 1


def test_selection_keeps_the_top_n_of_the_children_and_the_elite_once_each():
    parents, children = encode(["x0", "x1", "x2", "x3"]), encode(["x4", "x5", "x6", "x7"])
    losses = np.float32([0.5, 0.1, np.inf, 0.9]), np.float32([0.1, 0.2, 0.3, 0.4])
    kept, loss = jax.jit(paper_steps.selected, static_argnums=4)(
        children, losses[0], parents, losses[1], 2
    )
    assert decode(kept) == ["x0", "x1", "x4", "x7"]
    assert loss.tolist() == pytest.approx([0.1, 0.2, 0.5, 0.9])
