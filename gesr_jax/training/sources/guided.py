"""The paper's Algorithm 3: random crossovers in a population that the mutation editor has edited.

A crossover that does harm is kept too, read backwards, since the same two places undo it.
"""

import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gesr_jax.editors.genes import BertEditor
from gesr_jax.editors.symbols import COLUMNS
from gesr_jax.editors.weights import Editors
from gesr_jax.evolution import paper_steps
from gesr_jax.evolution.draws import Draws
from gesr_jax.evolution.grammar import Grammar
from gesr_jax.evolution.island_data import IslandData
from gesr_jax.fitters import BFGS
from gesr_jax.kernels import backends
from gesr_jax.language.population import stacked
from gesr_jax.problem.transforms import Arrays
from gesr_jax.training import examples
from gesr_jax.training.examples import Crossover, Group
from gesr_jax.training.sources.fitting import fitted, host_backend
from gesr_jax.training.tasks import Tasks

PAIRS = 24  # many tie, or are undefined


def guided(teacher: Editors, tasks: Tasks) -> Iterator[Group]:
    model, editor = tasks.model, BertEditor(teacher, backends.device_of(host_backend()))
    operators = frozenset(operator.token for operator in tasks.operators)
    for task in tasks:
        columns = list(range(len(task.columns)))
        island = IslandData(Arrays(*task[1:], 1.0), COLUMNS, columns, operators, model.length, 0)
        seed = tasks.numbers.integers(2**32, size=2, dtype=np.uint32)
        context, grammar = editor.context(island), stacked([island.grammar])
        families = _families(editor, context, grammar, seed, tasks.settings.mask_rate)
        (tokens, starts), places = jax.device_get(families)
        flat, starts = (array.reshape(1, -1, model.length) for array in (tokens, starts))
        constants, loss = fitted(BFGS(), flat, starts, [task], model.rows, linear_scaling=0)
        constants, best = constants.reshape(tokens.shape), loss.reshape(PAIRS, 2, 2).min(axis=-1)
        is_tie = np.isclose(best[:, 0], best[:, 1], rtol=1e-4, atol=0)
        differ = np.isfinite(best).all(axis=1) & ~is_tie
        worse = (np.arange(PAIRS), np.argmax(best, axis=1))
        pairs = zip(tokens[worse][differ], constants[worse][differ], places[differ], strict=True)
        if found := [Crossover(*pair) for pair in pairs]:
            yield examples.group(task, found, model)


@functools.partial(jax.jit, static_argnums=0)
def _families(
    editor: BertEditor, context: Any, grammar: Grammar, seed: jax.Array, rate: float
) -> Any:
    """Programs [PAIRS, parents or children, 2, L], and the places [PAIRS, 2] that were swapped."""
    key = (seed, jnp.uint32(0))
    draws = Draws(*key)
    programs = paper_steps.random_programs(draws, grammar, 2 * PAIRS, editor.longest)
    programs = paper_steps.mutated(editor, context, key, draws, grammar, programs, rate)
    first, second = (paper_steps.rows(programs, slice(side, None, 2)) for side in (0, 1))
    places = (paper_steps.random_places(draws, first), paper_steps.random_places(draws, second))
    children = paper_steps.swapped(first, second, places, grammar.max_size[0])
    family = jax.tree.map(lambda *arrays: jnp.stack(arrays, axis=1), first, second, *children)
    family = jax.tree.map(lambda array: array.reshape(PAIRS, 2, 2, -1), family)
    return family, jnp.stack(places, axis=1)
