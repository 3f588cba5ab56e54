"""Masked-token error on unseen formulas, with their own data and with another formula's.

The formulas are new draws of the training generator, or the benchmarks', whose skeletons training
never saw. The other formula has as many columns, so that their number gives nothing away.
"""

import argparse
import itertools
import json
import random
from collections.abc import Iterable, Iterator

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

REPEATS = 4  # groups of masks for each benchmark formula
DRAWN = 4000


class Given(Tasks):
    """A stream of the given tasks, in place of random ones."""

    def __init__(self, given: Iterable[Task], model) -> None:
        super().__init__(random.Random(0), DataSettings(), model)
        self._given = iter(given)

    def __next__(self) -> Task:
        return next(self._given)


def benchmark_tasks(suites: list[str], longest: int) -> Iterator[Task]:
    for problem in itertools.chain(*(select(spec, 0, None) for spec in suites)):
        (X, y), text = problem.train, str(problem.truth).replace("Abs", "abs")
        law = None if "polygamma" in text else as_written(parse(text))
        if law and law.size <= longest and X.shape[1] <= symbols.COLUMNS:
            yield Task(law, X.T, y, np.ones(len(y)))


def paired(tasks: list[Task]) -> Iterator[tuple[Task, Task]]:
    """Each task, and its law with the table of another."""
    rng, by_width = random.Random(0), {}
    for task in tasks:
        by_width.setdefault(len(task.columns), []).append(task)
    for alike in by_width.values():
        for task in alike:
            rivals = (
                candidate for candidate in rng.choices(alike, k=20) if candidate.law != task.law
            )
            if rival := next(rivals, None):
                yield task, rival._replace(law=task.law)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("suites", nargs="*", default=["feynman", "classic", "sciences"])
    parser.add_argument("--editors", help="a training run's folder")
    args = parser.parse_args()
    editors = load_editors(args.editors)
    sizes = editors.architecture
    weights = {"params": traverse_util.unflatten_dict(dict(editors.weights), sep="/")}

    @jax.jit
    def errors(part: losses.BatchPart) -> jax.Array:
        def of_group(*arguments):
            return Network(editors.architecture).apply(weights, *arguments, method=losses.scores)[
                "token"
            ]

        found = jax.vmap(of_group)(
            part.table_features, part.examples, *losses.inputs(backends.choose("auto"), part)
        )
        return found.wrong.sum() / found.asked.sum()

    def error(tasks: tuple[Task, ...]) -> float:
        table, examples = stacked(list(masking.tokens(Given(tasks, sizes))))
        return float(
            errors(
                losses.BatchPart(tables.table_features(table), tables.hint_data(table), examples)
            )
        )

    drawn = itertools.islice(Tasks(random.Random("unseen"), DataSettings(), sizes), DRAWN)
    benchmarks = list(benchmark_tasks(args.suites, sizes.length)) * REPEATS
    for name, tasks in (("drawn", list(drawn)), ("benchmarks", benchmarks)):
        matched, other = map(error, zip(*paired(tasks), strict=True))
        rates = {"own data": matched, "other data": other, "lower by": 1 - matched / other}
        print(json.dumps({"formulas": name} | {k: round(v, 3) for k, v in rates.items()}))


if __name__ == "__main__":
    main()
