"""Recovery against the editors' training, by evolution alone at equal evaluations.

The laws are generated as in training, from a seed that no recipe uses, and are those that a short
unguided search misses. Run it again and it carries on where it stopped.
"""

import argparse
import itertools
import random
import time
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from journal import Journal, Row
from problems import Problem
from run import select

import gesr_jax
from gesr_jax.editors import Editors, load_editors
from gesr_jax.editors.architecture import Architecture
from gesr_jax.training.recipe import DataSettings
from gesr_jax.training.sources.misses import missed
from gesr_jax.training.tasks import Tasks

ROWS, TRAINING_ROWS = 192, 128
SHORTEST, LONGEST = 10, 32  # nodes in a law
EXACT = 1e-9  # of 1 - R² on the test rows


def generated() -> Iterator[Problem]:
    settings = DataSettings(natural=1, noisy=0, nested=0.7, corpus=0.3)
    tasks = Tasks(random.Random("held out"), settings, Architecture(rows=ROWS, length=LONGEST))
    batches = (missed(tasks) for _ in itertools.count())
    for number, (task, *_) in enumerate(itertools.chain.from_iterable(batches)):
        if len(task.target) == ROWS and task.law.size >= SHORTEST:
            X, y = (np.split(part, [TRAINING_ROWS]) for part in (task.columns.T, task.target))
            yield Problem("generated", f"{number}-{task.law.size}", *zip(X, y, strict=True))


def attempt(problem: Problem, editors: Editors | None, seed: int, budget: int) -> Row:
    start = time.process_time()  # unlike the clock, this hardly notices other work on the machine
    result = gesr_jax.search(
        *problem.train,
        guidance="mutation" if editors else "none",
        editors=editors,
        config=gesr_jax.Config(sources=()),
        max_evaluations=budget,
        seed=seed,
        progress=False,
    )
    seconds, (X, y) = time.process_time() - start, problem.test
    error = np.nan_to_num(np.mean((result.predict(X) - y) ** 2) / y.var(), nan=1)
    return {"error": float(np.clip(error, 1e-12, 1)), "seconds": round(seconds, 2)}


def summary(rows: list[Row], unguided: list[Row]) -> str:
    errors, others = (np.array([row["error"] for row in arm]) for arm in (rows, unguided))
    found, found_unguided = errors < EXACT, others < EXACT
    digits = np.log10(others / errors)
    return (
        f"{found.sum()} of {len(rows)} | "
        f"+{np.sum(found & ~found_unguided)} -{np.sum(~found & found_unguided)} | "
        f"{digits.mean():+.2f} ± {digits.std() / len(rows) ** 0.5:.2f} | "
        f"{np.mean([row['seconds'] for row in rows]):.2f}"
    )


def plot(arms: dict[str, list[Row]], path: Path) -> None:
    """Editors are placed by their steps, so they should be checkpoints of one run."""
    from matplotlib.figure import Figure

    found = {name: sum(row["error"] < EXACT for row in rows) for name, rows in arms.items()}
    figure = Figure((5, 3), layout="constrained")
    axes, count = figure.subplots(), len(arms["none"])
    axes.axhline(found.pop("none"), color="grey", linestyle="--", label="Unguided")
    points = sorted((arms[name][0]["steps"], recovered) for name, recovered in found.items())
    axes.plot(*zip(*points, strict=True), "o-", label="Guided mutation")
    axes.set(xlabel="Steps of training", ylabel=f"Laws recovered, of {count}", xlim=0, ylim=0)
    axes.legend(loc="lower right")
    figure.savefig(path, dpi=110, metadata={"Software": None})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("editors", nargs="+", help="folders of editors, or 'shipped'")
    parser.add_argument("--laws", type=int, default=40, help="how many are generated")
    parser.add_argument("--suite", help="in place of generated laws, such as feynman:6")
    parser.add_argument("--evaluations", type=int, default=40_000, help="the budget of each search")
    parser.add_argument("--seed", type=int, default=0, help="of the searches")
    parser.add_argument("--out", type=Path, default=Path("runs/learning.jsonl"))
    parser.add_argument("--plot", type=Path, help="a picture of recovery against the steps")
    args = parser.parse_args()
    warnings.simplefilter("ignore")

    laws = (
        select(args.suite, 0, None) if args.suite else [*itertools.islice(generated(), args.laws)]
    )
    journal, arms = Journal(args.out), {}
    print("| Editors | Steps | Recovered | Against none | Digits gained | CPU seconds |")
    print("|---|---|---|---|---|---|")
    for name in ["none", *args.editors]:
        editors = None if name == "none" else load_editors(None if name == "shipped" else name)
        steps, settings = editors.steps if editors else 0, (editors, args.seed, args.evaluations)
        shared = {"editors": name, "steps": steps, "seed": args.seed, "budget": args.evaluations}
        keys = [{"problem": law.label} | shared for law in laws]
        if not all(map(journal.find, keys)):
            attempt(laws[0], editors, 0, 1000)  # so that compiling is not timed
        arms[name] = [
            journal.find(key) or journal.add(key, attempt(law, *settings))
            for key, law in zip(keys, laws, strict=True)
        ]
        print(f"| {name} | {steps} | {summary(arms[name], arms['none'])} |", flush=True)
    if args.plot:
        plot(arms, args.plot)


if __name__ == "__main__":
    main()
