"""Masked-token error on benchmark formulas, with their own data and with another formula's.

Training saw none of their skeletons. The other formula has as many variables, so that the number of
columns gives nothing away.
"""

import argparse
import itertools
import json
import random

import jax
import numpy as np
from flax import traverse_util
from run import select

from gesr_jax.editors import load_editors, symbols, tables
from gesr_jax.editors.models import Network
from gesr_jax.kernels import backends
from gesr_jax.language.parsing import parse
from gesr_jax.language.population import stacked
from gesr_jax.training import losses
from gesr_jax.training.recipe import DataSettings
from gesr_jax.training.sources import masking
from gesr_jax.training.tasks import Task, Tasks, as_written

REPEATS = 4  # groups of masks for each formula


class Benchmarks(Tasks):
    """A stream of the given tasks, in place of random ones."""

    def __init__(self, given: list[Task], model) -> None:
        super().__init__(random.Random(0), DataSettings(), model)
        self._given = iter(given)

    def __next__(self) -> Task:
        return next(self._given)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["feynman", "classic", "sciences"])
    parser.add_argument("--editors", help="a training run's folder")
    args = parser.parse_args()
    editors, by_width = load_editors(args.editors), {}
    for problem in itertools.chain(*(select(spec, 0, None) for spec in args.suites)):
        (X, y), text = problem.train, str(problem.truth).replace("Abs", "abs")
        law = None if "polygamma" in text else as_written(parse(text))
        if law and law.size <= editors.architecture.length and X.shape[1] <= symbols.COLUMNS:
            by_width.setdefault(X.shape[1], []).append(Task(law, X.T, y, np.ones(len(y))))
    rng, own, other = random.Random(0), [], []
    for alike in by_width.values():
        for task in alike * REPEATS:
            if rivals := [rival for rival in alike if rival.law != task.law]:
                own, other = [*own, task], [*other, rng.choice(rivals)._replace(law=task.law)]

    weights = {"params": traverse_util.unflatten_dict(dict(editors.weights), sep="/")}

    @jax.jit
    def errors(part: losses.Part) -> jax.Array:
        def of_group(*arguments):
            return Network(editors.architecture).apply(weights, *arguments, method=losses.scores)[
                "token"
            ]

        found = jax.vmap(of_group)(
            part.portrait, part.examples, *losses.inputs(backends.choose("auto"), part)
        )
        return found.wrong.sum() / found.asked.sum()

    rates = {}
    for name, given in (("own data", own), ("other data", other)):
        table, examples = stacked(list(masking.tokens(Benchmarks(given, editors.architecture))))
        rates[name] = round(
            float(errors(losses.Part(tables.portrait(table), tables.bench(table), examples))), 4
        )
    lower = round(1 - rates["own data"] / rates["other data"], 3)
    print(json.dumps({"formulas": len(own) // REPEATS, **rates, "lower by": lower}))


if __name__ == "__main__":
    main()
