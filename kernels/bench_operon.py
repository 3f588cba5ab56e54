"""Times the kernels beside pyoperon, on the same formulas, rows and cores."""

import argparse
import contextlib
import functools
import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from subprocess import PIPE
from typing import Any

import jax
import numpy as np

from gesr_jax import kernels
from gesr_jax.kernels import cpu
from gesr_jax.language import operators as op
from gesr_jax.language.population import from_trees
from gesr_jax.language.tree import Node
from gesr_jax.profiling.workload import losses, table, typical, workload

try:
    import pyoperon
except ImportError:
    pyoperon = None

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
STEPS = 8
ROUNDS, TURN_SECONDS = 31, 0.025
LABELS = {
    "evaluation": ("1e9 nodes x rows/s", "9.2f"),
    "fits": ("fits/s", "9,.0f"),
    "loss": ("loss after them", "9.3f"),
}

Ask = Callable[[str], float]


class Operon:
    """The same trees in pyoperon, with the same free constants and no weights on variables."""

    def __init__(self, trees: list[Node], X: np.ndarray, y: np.ndarray) -> None:
        self.memory = np.asfortranarray(np.column_stack([X, y]))  # the data set only points at it
        self.data = pyoperon.Dataset(self.memory)
        self.variables = sorted(self.data.Variables, key=lambda v: v.Index)
        self.rows = pyoperon.Range(0, len(X))
        self.problem = pyoperon.Problem(self.data)
        self.problem.TrainingRange = self.problem.TestRange = self.rows
        self.problem.Target = self.variables[-1]
        self.problem.InputHashes = [v.Hash for v in self.variables[:-1]]
        self.table = pyoperon.DispatchTable()
        self.method = pyoperon.LMOptimizer(self.table, self.problem, STEPS, len(X))
        self.optimizer = pyoperon.CoefficientOptimizer(self.method)
        self.trees = [pyoperon.Tree(self.postfix(tree)).UpdateNodes() for tree in trees]
        self.out = np.zeros(len(trees) * len(X), np.float32)

    def postfix(self, tree: Node) -> list[Any]:
        if tree.is_number:
            node = pyoperon.Node.Constant(tree.value)
        elif tree.children:
            name = op.BY_TOKEN[tree.token].name
            name = {"+": "add", "-": "sub", "*": "mul", "/": "div"}.get(name, name)
            node = getattr(pyoperon.Node, name.title())()
        else:
            node = pyoperon.Node.Variable(1.0)
            node.HashValue = self.variables[tree.token - op.FIRST_VARIABLE].Hash
        node.Optimize = tree.is_number
        return [n for child in reversed(tree.children) for n in self.postfix(child)] + [node]

    def evaluate(self, trees: list[Any] | None = None) -> np.ndarray:
        pyoperon.EvaluateTrees(trees or self.trees, self.data, self.rows, self.out, CORES)
        return self.out.reshape(len(self.trees), -1)

    def fit(self) -> list[Any]:
        rng = pyoperon.RandomGenerator(0)
        return [self.optimizer(rng, tree)[0] for tree in self.trees]


class Kernels:
    """The same tasks in this Python's gesr_jax."""

    def __init__(self, trees: list[Node], X: np.ndarray, y: np.ndarray, backend: str) -> None:
        self.population, self.backend = from_trees(trees), backend
        self.X, self.y = jax.device_put((X, y))

    def evaluate(self, population: Any = None) -> Any:
        programs = population or self.population
        return kernels.evaluate(programs, self.X, backend=self.backend).block_until_ready()

    def fit(self) -> Any:
        fitted = kernels.fit(self.population, self.X, self.y, STEPS, backend=self.backend)
        return jax.block_until_ready(fitted)


def answer(side: Kernels | Operon, y: np.ndarray, question: str) -> float:
    """The typical "loss" after a fit, or the seconds that "evaluate" or "fit" takes in one turn."""
    if question == "loss":
        return typical(losses(side.evaluate(side.fit()), y))
    task = getattr(side, question)
    task()  # wakes the threads and fills the caches
    calls, start = 0, time.perf_counter()
    while calls == 0 or time.perf_counter() - start < TURN_SECONDS:
        task()
        calls += 1
    return (time.perf_counter() - start) / calls


@contextlib.contextmanager
def other_release(python: str, rows: int, args: argparse.Namespace) -> Iterator[Ask]:
    """Runs this script in another Python, which rests between its turns."""
    options = ["--rows", str(rows), "--programs", str(args.programs), "--backend", args.backend]
    command = [python, __file__, *options, "--answer"]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, text=True) as process:

        def ask(question: str) -> float:
            assert process.stdin and process.stdout
            print(question, file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise SystemExit(f"The benchmark failed in {python}.")
            return float(line)

        yield ask


def measure(sides: dict[str, Ask], trees: list[Node], rows: int) -> dict[str, dict[str, float]]:
    """Each side's figures. They take short turns, so that a change in speed meets them all."""
    figures = {"loss": {name: ask("loss") for name, ask in sides.items()}}
    work = sum(tree.size for tree in trees) * rows / 1e9
    for figure, task, amount in (("evaluation", "evaluate", work), ("fits", "fit", len(trees))):
        turns = [[ask(task) for ask in sides.values()] for _ in range(ROUNDS)]
        figures[figure] = dict(zip(sides, amount / np.median(turns, axis=0), strict=True))
    if "pyoperon" in sides:
        figures["fits"]["pyoperon"] *= CORES  # Python can call its optimiser on one thread only
    return figures


def compare(rows: int, args: argparse.Namespace) -> dict[str, dict[str, float]]:
    X, y = table(rows)
    trees = workload(args.programs, X)
    ours = Kernels(trees, X, y, args.backend)
    sides: dict[str, Ask] = {"gesr-jax": functools.partial(answer, ours, y)}
    if pyoperon:
        peer = Operon(trees, X, y)
        if np.isclose(peer.evaluate(), ours.evaluate(), rtol=1e-3, atol=1e-3).mean() < 0.99:
            raise SystemExit("pyoperon computes other values, so the formulas are not the same.")
        sides["pyoperon"] = functools.partial(answer, peer, y)
    with contextlib.ExitStack() as stack:
        if args.baseline:
            sides["baseline"] = stack.enter_context(other_release(args.baseline, rows, args))
        return measure(sides, trees, rows)


def show(rows: int, figures: dict[str, dict[str, float]]) -> None:
    for figure, (label, style) in LABELS.items():
        (_, ours), *others = figures[figure].items()
        beside = (f"  {name} {value:{style}} ({ours / value:.2f}x)" for name, value in others)
        print(f"{rows:5d} rows  {label:18} {ours:{style}}", *beside, flush=True)


def record(rows: int, programs: int, figures: dict[str, dict[str, float]]) -> dict[str, Any]:
    """The row that search/figures_report.py reads."""

    def beside_operon(name: str) -> dict[str, list[float]]:
        return {figure: [values[name], values["pyoperon"]] for figure, values in figures.items()}

    row = {"rows": rows, "programs": programs, "isa": cpu.instruction_set()}
    baseline = {"baseline": beside_operon("baseline")} if "baseline" in figures["fits"] else {}
    return row | beside_operon("gesr-jax") | baseline


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[128, 1024])
    parser.add_argument("--programs", type=int, default=1024)
    parser.add_argument("--backend", default="cpu", choices=["cpu", "jax"])
    parser.add_argument("--out", type=Path, help="for the figures, as lines of JSON")
    parser.add_argument("--baseline", metavar="PYTHON", help="the python of an earlier release")
    parser.add_argument("--answer", action="store_true", help=argparse.SUPPRESS)
    args = parser.parse_args()
    if args.answer:
        X, y = table(args.rows[0])
        side = Kernels(workload(args.programs, X), X, y, args.backend)
        for question in sys.stdin:
            print(answer(side, y, question.strip()), flush=True)
        return
    if args.out and pyoperon is None:
        parser.error("--out needs pyoperon.")
    print(f"{args.programs} formulas, {CORES} cores, {args.backend} ({cpu.instruction_set()})")
    if pyoperon is None:
        print("pyoperon is not installed")
    measured = []
    for rows in args.rows:
        figures = compare(rows, args)
        show(rows, figures)
        measured.append((rows, args.programs, figures))
    if args.out:
        args.out.write_text("".join(f"{json.dumps(record(*row))}\n" for row in measured))


if __name__ == "__main__":
    main()
