"""Candidates a second in a whole search on one core and on two, and its serial share. Linux only.

python kernels/bench_cores.py --baseline OTHER/bin/python
"""

import argparse
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np

SHARDS = 2  # of a default generation; each does all but its fits on one thread
MANY_CORES = 16
# It must run in release 0.3.0 too. The cores are set before JAX counts them.
SEARCH = """
import json, os, time
os.sched_setaffinity(0, {cores})
import numpy as np, gesr_jax
from gesr_jax.kernels import cpu

rng = np.random.default_rng(0)
X = rng.uniform(1, 3, (128, 4))
y = X[:, 0] * np.sin(X[:, 1] * X[:, 2]) + X[:, 1] * np.exp(-X[:, 3])
y += rng.normal(0, 0.1 * y.std(), 128)
# A first search compiles, and a budget keeps the second from ending early.
options = dict(progress=False, backend={backend!r})
gesr_jax.search(X, y, max_evaluations=180_000, polish=False, **options)
epochs, kernel, host = [], cpu.busy_seconds(), time.thread_time()
result = gesr_jax.search(
    X, y, seed=0, time_limit={seconds}, max_evaluations=10**9, **options,
    callback=lambda progress: epochs.append((progress.evaluations, progress.seconds)),
)
spent = dict(kernel=cpu.busy_seconds() - kernel, host=time.thread_time() - host)
print(json.dumps(dict(spent, seconds=result.seconds, epochs=epochs, best=str(result.best))))
"""


def searched(python: str, cores: list[int], seconds: float, backend: str = "cpu") -> dict:
    code = SEARCH.format(cores=cores, seconds=seconds, backend=backend)
    # From kernels/, so that each Python imports its own release.
    output = subprocess.check_output([python, "-c", code], cwd=Path(__file__).parent)
    run = json.loads(output)
    run["rate"] = run["epochs"][-1][0] / run["seconds"]
    print(f"{python} on {len(cores)}: {run['rate']:,.0f} a second, {run['best']}", flush=True)
    return run


def one_round(cores: list[int], seconds: float, baseline: str | None) -> dict:
    """The search on two cores stands between those that it is compared with."""
    one, two = (searched(sys.executable, cores[:count], seconds) for count in (1, 2))
    row = {"one": one["rate"], "two": two["rate"]}
    if baseline:
        row["baseline"] = searched(baseline, cores, seconds)["rate"]
        print(f"Over the baseline, on two cores: {two['rate'] / row['baseline']:.2f}")
    print(f"Two cores over one: {two['rate'] / one['rate']:.2f}")
    evaluations, elapsed = np.transpose(two["epochs"])
    selecting = two["seconds"] - elapsed[-1]
    for_as_many = np.interp(one["epochs"][-1][0], evaluations, elapsed) + selecting
    row["same_work"] = one["seconds"] / for_as_many
    print(f"The same, for equally many evaluations: {row['same_work']:.2f}")
    # Only on two cores is the calling thread left with nothing but the host's own work.
    host, kernel = two["host"] / one["seconds"], one["kernel"] / one["seconds"]
    rest = max(1 - host - kernel, 0)
    print(f"Of one core's time: kernel {kernel:.0%}, host {host:.0%}, other stages {rest:.0%}")
    row["serial"] = serial = host + rest / SHARDS
    row["predicted"] = 1 / (serial + (1 - serial) / MANY_CORES)
    print(f"Serial share {serial:.0%}: {row['predicted']:.1f} times as fast on {MANY_CORES} cores")
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--baseline", type=os.path.abspath, metavar="PYTHON", help="of a release")
    parser.add_argument("--seconds", type=float, default=20, help="each search's time_limit")
    parser.add_argument("--rounds", type=int, default=3, help="since a machine's speed drifts")
    parser.add_argument("--out", type=Path, help="for the figures, as a line of JSON a round")
    args = parser.parse_args()
    if len(cores := sorted(os.sched_getaffinity(0))[:2]) < 2:
        parser.error("it needs two cores")
    rows = [one_round(cores, args.seconds, args.baseline) for _ in range(args.rounds)]
    if args.out:
        args.out.write_text("".join(f"{json.dumps(row)}\n" for row in rows))


if __name__ == "__main__":
    main()
