"""The time from a new process to an answer, beside that of another release.

python kernels/bench_start.py OTHER/bin/python
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

EASY = """
import numpy as np, gesr_jax
X = np.random.default_rng(0).uniform(-3, 3, (100, 2))
print(gesr_jax.search(X, 2.5 * X[:, 0] * np.sin(X[:, 1]) + 1, seed=0, {}).best)
"""
# One generation, with no polishing, so that the two differ only in the editors' start.
BRIEF = "max_evaluations=500, polish=False, guidance={!r}"


def timed(python: str, code: str, folder: str) -> np.ndarray:
    """Seconds on the wall clock until it has ended, of CPU, and until it has printed."""
    # Neither release may have a cache but its own, and both need their bytecode.
    unset = ("JAX_COMPILATION_CACHE_DIR", "PYTHONDONTWRITEBYTECODE")
    environment = {name: value for name, value in os.environ.items() if name not in unset}
    start, spent = time.perf_counter(), sum(os.times()[2:4])
    how = {"env": environment | {"GESR_CACHE": folder}, "cwd": folder}
    with subprocess.Popen([python, "-u", "-c", code], stdout=subprocess.PIPE, **how) as process:
        process.stdout.readline()
        printed = time.perf_counter() - start
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    return np.array([time.perf_counter() - start, sum(os.times()[2:4]) - spent, printed])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=os.path.abspath, help="the other environment's python")
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--out", type=Path, help="for the figures, as lines of JSON")
    options = parser.parse_args()
    runs = {
        "other release": (options.other, EASY.format("")),
        "second run": (sys.executable, EASY.format("")),
        "importing JAX": (sys.executable, "import jax; print()"),
        "guided": (sys.executable, EASY.format(BRIEF.format("mutation"))),
        "unguided": (sys.executable, EASY.format(BRIEF.format("none"))),
    }
    with tempfile.TemporaryDirectory() as folder:
        for python in (options.other, sys.executable):  # pip writes bytecode before a first run
            timed(python, "from gesr_jax import search", folder)
        first, *later = (
            {name: timed(*run, folder) for name, run in runs.items()}
            for _ in range(1 + options.repeats)
        )
    times = {name: np.median([turn[name] for turn in later], axis=0) for name in runs}
    times |= {"first run": first["second run"], "editors add": times["guided"] - times["unguided"]}
    print(f"{'':14} {'wall, s':>8} {'CPU, s':>8} {'printed':>8} {'ratios to the other':>26}")
    for name in ("other release", "first run", "second run", "importing JAX", "editors add"):
        figures = (*times[name], *(times[name] / times["other release"]))
        print(f"{name:14}", *(f"{figure:8.2f}" for figure in figures))
    if options.out:
        fields = ("wall", "cpu", "printed")
        rows = ({"name": name} | dict(zip(fields, times[name], strict=True)) for name in times)
        options.out.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    main()
