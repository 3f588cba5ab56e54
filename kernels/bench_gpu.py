"""A GPU beside its host's cores: a new process's time to an answer, and a whole search's rate.

The tables are those of bench_start.py and bench_cores.py. Linux only. Unless the CUDA kernels are
already built, the first run also compiles them.
"""

import argparse
import json
import os
import sys
import tempfile

from bench_cores import searched
from bench_start import EASY, timed


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=20, help="each search's time_limit")
    parser.add_argument("--backend", default="cuda", help="the one that is compared with the CPU's")
    args = parser.parse_args()
    cores = sorted(os.sched_getaffinity(0))
    with tempfile.TemporaryDirectory() as host_cache, tempfile.TemporaryDirectory() as cache:
        timed(sys.executable, "from gesr_jax import search", cache)  # which writes bytecode
        for backend, folder in (("auto", cache), ("cpu", host_cache)):
            code = EASY.format(f"backend={backend!r}")
            first, later = (round(timed(sys.executable, code, folder)[-1], 1) for _ in range(2))
            print(json.dumps({"backend": backend, "first_run": first, "later_run": later}))
        os.environ["GESR_CACHE"] = cache  # which spares the kernels a second check
        runs = (searched(sys.executable, cores, args.seconds, b) for b in (args.backend, "cpu"))
        gpu, host = (round(run["rate"]) for run in runs)
    print(
        json.dumps({"gpu": gpu, "host": host, "cores": len(cores), "ratio": round(gpu / host, 1)})
    )


if __name__ == "__main__":
    main()
