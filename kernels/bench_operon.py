"""Times the kernels beside pyoperon, on the same formulas, rows and cores."""

import argparse
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import jax
import numpy as np

from gesr_jax import kernels
from gesr_jax.kernels import cpu
from gesr_jax.language import operators as op
from gesr_jax.language.population import from_trees
from gesr_jax.language.tree import Node
from gesr_jax.profiling.workload import losses, median_seconds, table, typical, workload

try:
    import pyoperon
except ImportError:
    pyoperon = None

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
STEPS = 8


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


def compare(rows: int, count: int, backend: str) -> dict[str, Any]:
    X, y = table(rows)
    trees = workload(count, X)
    population, (device_X, device_y) = from_trees(trees), jax.device_put((X, y))
    work = sum(tree.size for tree in trees) * rows / 1e9

    def evaluate(programs: Any = population) -> Any:
        return kernels.evaluate(programs, device_X, backend=backend).block_until_ready()

    def fit() -> Any:
        return jax.block_until_ready(
            kernels.fit(population, device_X, device_y, STEPS, backend=backend)
        )

    def typical_loss(predictions: Any) -> float:
        return typical(losses(predictions, y))

    label = f"{rows:5d} rows "
    if pyoperon is None:
        evaluating, fitting = median_seconds(evaluate, fit)
        print(f"{label} {work / evaluating:6.2f}e9 nodes x rows/s, {count / fitting:9,.0f} fits/s")
        return {}
    peer = Operon(trees, X, y)
    if np.isclose(peer.evaluate(), evaluate(), rtol=1e-3, atol=1e-3).mean() < 0.99:
        raise SystemExit("pyoperon computes other values, so the formulas are not the same.")
    ours, theirs = (work / seconds for seconds in median_seconds(evaluate, peer.evaluate))
    print(f"{label} evaluate {ours:9.2f} {theirs:9.2f} {ours / theirs:6.1f}x  1e9 nodes x rows/s")
    figures = {"rows": rows, "programs": count, "evaluation": [ours, theirs]}
    ours, theirs = (count / seconds for seconds in median_seconds(fit, peer.fit))
    theirs *= CORES  # its optimiser can only be called on one thread from Python
    reached = [
        float(typical_loss(fitted)) for fitted in (evaluate(fit()), peer.evaluate(peer.fit()))
    ]
    after = "{:.3f} and {:.3f}".format(*reached)
    print(f"{label} fit      {ours:9,.0f} {theirs:9,.0f} {ours / theirs:6.1f}x  fits/s, to {after}")
    return figures | {"fits": [ours, theirs], "loss": reached, "isa": cpu.instruction_set()}


def compare_releases(python: str, figures: list[dict[str, Any]], backend: str) -> None:
    """Adds the baseline's figures. Ratios to pyoperon cancel a change in the machine's speed."""
    print(f"The baseline, {python}:", flush=True)
    with tempfile.TemporaryDirectory() as folder:
        out, rows = Path(folder, "figures"), [str(row["rows"]) for row in figures]
        options = ["--programs", str(figures[0]["programs"]), "--backend", backend, "--rows", *rows]
        subprocess.run([python, __file__, *options, "--out", str(out)], check=True)
        earlier = [json.loads(line) for line in out.read_text().splitlines()]
    for new, old in zip(figures, earlier, strict=True):
        new["baseline"] = old
        gain = np.divide(*new["fits"]) / np.divide(*old["fits"])
        loss = new["loss"][0] / old["loss"][0]
        print(f"{new['rows']:5d} rows  {gain:.2f}x the baseline's fits/s, to {loss:.3f}x its loss")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[128, 1024])
    parser.add_argument("--programs", type=int, default=1024)
    parser.add_argument("--backend", default="cpu", choices=["cpu", "jax"])
    parser.add_argument("--out", type=Path, help="for the figures, as lines of JSON")
    parser.add_argument("--baseline", metavar="PYTHON", help="the python of an earlier release")
    args = parser.parse_args()
    if (args.out or args.baseline) and pyoperon is None:
        parser.error("--out and --baseline need pyoperon.")
    print(f"{args.programs} formulas, {CORES} cores, {args.backend} ({cpu.instruction_set()})")
    print(f"{'gesr-jax':>30} {'pyoperon':>9}" if pyoperon else "pyoperon is not installed")
    figures = [compare(rows, args.programs, args.backend) for rows in args.rows]
    if args.baseline:
        compare_releases(args.baseline, figures, args.backend)
    if args.out:
        args.out.write_text("".join(f"{json.dumps(row)}\n" for row in figures))


if __name__ == "__main__":
    main()
