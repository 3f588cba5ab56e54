"""What a search costs: time to an answer, peak memory, and the fit kernel's share of its time."""

import argparse
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any


def table(rows: int, columns: int, noise: float = 0.0) -> tuple[Any, Any]:
    import numpy as np

    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (rows, columns))
    return X, 2.5 * X[:, 0] * np.sin(X[:, 1]) + 1 + noise * rng.standard_normal(rows)


def start() -> None:
    for label, shape in (("import to answer, 100 rows", (100, 2)), ("then 3,000 x 12", (3000, 12))):
        began = time.perf_counter()
        import gesr_jax

        result = gesr_jax.search(*table(*shape), progress=False)
        seconds = time.perf_counter() - began
        print(f"{label}: {seconds:.2f} s ({result.compile_seconds:.2f} compiling): {result.best}")


def joining() -> None:
    """New processes that end after a few generations, so that the rest of their time is alike."""
    script = (
        "import numpy as np, gesr_jax; from dataclasses import replace\n"
        "from gesr_jax.editors.schedule import CHEAP_CANDIDATES\n"
        "X = np.random.default_rng(0).normal(size=(100, 3))\n"
        "gesr_jax.search(X[:, :2], X[:, 2], max_evaluations=600, polish=False, guidance={})"
    )
    arms = {"none": "'none'", "auto": "replace(CHEAP_CANDIDATES, after=1)"}
    arms |= {"mutation": "'mutation'", "both": "'both'"}
    seconds = {name: [] for name in arms}
    for name in [*arms] * 3:
        began = time.perf_counter()
        subprocess.run([sys.executable, "-c", script.format(arms[name])], check=True)
        seconds[name].append(time.perf_counter() - began)
    unguided = statistics.median(seconds.pop("none"))
    for name, spent in seconds.items():
        print(f"{name}: {statistics.median(spent) - unguided:.2f} s more than {unguided:.2f} s")


def memory() -> None:
    import gesr_jax

    result = gesr_jax.search(*table(1_000_000, 10, noise=0.5), progress=False)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (
        1 if sys.platform == "darwin" else 1024
    )
    costs = f"{peak / 1e9:.2f} GB, {result.seconds:.1f} s"
    print(f"1,000,000 x 10, noisy, 10 s limit: {costs}: {result.best}")


def share() -> None:
    import gesr_jax
    from gesr_jax.kernels import cpu

    result = gesr_jax.search(*table(128, 5, noise=0.1), progress=False)
    in_kernel, rate = cpu.busy_seconds() / result.seconds, result.evaluations / result.seconds
    print(f"128 rows, 10 s: {in_kernel:.0%} in the fit kernel, {rate:,.0f} candidates/s")


def fitters() -> None:
    import numpy as np

    import gesr_jax

    x = np.random.default_rng(0).uniform(0, 10, (200, 1))
    runs = [(name, "cpu") for name in gesr_jax.fitters.BY_NAME if name != "none"]
    for fitter, backend in [*runs, ("lm", "jax"), ("lbfgs", "jax")]:
        y = 4.2 * np.exp(-0.37 * x[:, 0]) + 1.5
        result = gesr_jax.search(
            x, y, fitter=fitter, backend=backend, time_limit=60, progress=False
        )
        times = f"{result.seconds:.2f} s + {result.compile_seconds:.1f} s compiling"
        print(f"{fitter} on {backend}: {times}: {result.best}")


def repeats() -> None:
    """Resident memory over 200 searches of tables of many shapes; Linux only."""
    import numpy as np

    import gesr_jax

    rng, sizes = np.random.default_rng(0), []
    for seed in range(200):
        X, y = table(int(rng.integers(20, 3000)), int(rng.integers(2, 30)), noise=0.1 * (seed % 2))
        budget = 200_000 if seed % 10 == 9 else 3000  # the editors join the long ones
        gesr_jax.search(X, y, max_evaluations=budget, seed=seed, progress=False)
        sizes.append(int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize())
    growth = sizes[-1] / sizes[19] - 1
    print(f"{sizes[19] / 1e6:.0f} MB after 20 searches, and {growth:+.1%} after 200")


def rows() -> None:
    """Reading a CSV file, and polishing the same finalists on it."""
    import numpy as np

    from gesr_jax.cli.sheets import read_sheet
    from gesr_jax.cli.tables import FileTable
    from gesr_jax.language.parsing import parse
    from gesr_jax.problem.checking import check_problem
    from gesr_jax.problem.options import check_options
    from gesr_jax.selection.selector import ModelSelector

    texts = ["0.9*x0*x1 + 1.1", "2*x0*tanh(x1) + 1.1", "2.4*x0*sin(1.02*x1) + 0.9 + 0.01*x2"]
    for count in (10_000, 100_000, 1_000_000):
        with tempfile.TemporaryDirectory() as folder:
            path = Path(folder, "table.csv")
            cells = np.column_stack(table(count, 5, noise=0.1))
            np.savetxt(path, cells, "%.9g", ",", header="a,b,c,d,e,y", comments="")
            began = time.perf_counter()
            X = FileTable(read_sheet(path, "y")).complete_rows([*"abcdey"])
            read, y = time.perf_counter(), X.pop("y")
        selector = ModelSelector(check_problem(X, y), check_options())
        best = selector.choose(list(map(parse, texts)), lambda: np.inf).best
        seconds = f"{read - began:.2f} s to read, {time.perf_counter() - read:.2f} s to polish"
        print(f"{count:,} rows: {seconds}: {best}")


def usage() -> None:
    def seconds() -> float:
        began = time.perf_counter()
        subprocess.run(
            [Path(sys.executable).with_name("gesr"), "--help"], capture_output=True, check=True
        )
        return time.perf_counter() - began

    print(f"gesr --help: {statistics.median(seconds() for _ in range(5)):.2f} s")


def main() -> None:
    measures = {
        measure.__name__: measure
        for measure in (start, joining, memory, share, fitters, repeats, rows, usage)
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "measure", nargs="?", choices=measures, help="by default each, in a new process"
    )
    if name := parser.parse_args().measure:
        measures[name]()
    else:
        for name in measures:
            subprocess.run([sys.executable, __file__, name], check=True)


if __name__ == "__main__":
    main()
