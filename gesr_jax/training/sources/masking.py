"""Tokens and subtrees masked out of the true formula."""

from collections.abc import Iterator

import numpy as np

from gesr_jax.editors import symbols
from gesr_jax.language.population import host_arrays
from gesr_jax.training import examples
from gesr_jax.training.examples import Group
from gesr_jax.training.recipe import GROUP
from gesr_jax.training.tasks import Tasks

RUN_SHARE = 0.25  # of the examples mask one run of neighbouring tokens


def tokens(tasks: Tasks) -> Iterator[Group]:
    model, rng = tasks.model, tasks.numbers
    for task in tasks:
        (law_tokens,), (constants,) = host_arrays([task.law], model.length)
        truth, size, found = examples.as_symbols(law_tokens, constants), task.law.size, []
        for count in np.maximum(rng.binomial(size, tasks.settings.mask_rate, GROUP), 1):
            if rng.random() < RUN_SHARE:
                hidden = rng.integers(size - count + 1) + np.arange(count)
            else:
                hidden = rng.permutation(size)[:count]
            answers = np.full_like(truth, symbols.PAD)
            answers[hidden] = truth[hidden]
            found.append(examples.masked(law_tokens, constants, answers, model))
        yield examples.group(task, found, model)


def subtrees(tasks: Tasks) -> Iterator[Group]:
    """The whole formula, which teaches the first population, and its larger subtrees."""
    model = tasks.model
    for task in tasks:
        sizes = dict(enumerate(node.size for node in task.law.walk()))
        places = [place for place, size in sizes.items() if size <= model.span]
        places.sort(key=lambda place: (place > 0) * tasks.rng.random() / sizes[place])
        found = [examples.hole(task.law, place, model) for place in places[:GROUP]]
        yield examples.group(task, found, model)
