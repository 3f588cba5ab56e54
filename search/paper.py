"""Repeats the GESR paper's experiments, beside Operon and PySR. Run it again and it carries on."""

import argparse
import itertools
import json
import shlex
import subprocess
import sys
from pathlib import Path

import experiments as e
from paper_report import Report

HERE = Path(__file__).resolve().parent
PARTS = ("suites", "longer", "noise", "editors", "peers", "report")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", default=PARTS, help=f"of {', '.join(PARTS)}")
    add("--data", type=Path, required=True, help="the folder of strogatz/ and blackbox/")
    add("--pysr", help="the command for a Python that has PySR; without it PySR is left out")
    add("--out", type=Path, default=Path("runs/suites.jsonl"))
    add("--figure", type=Path, default=Path("runs/comparison.png"))
    args = parser.parse_args()

    def run(job: e.Job, noises: list[float]) -> None:
        python = shlex.split(args.pysr or "") if job.method == "pysr" else [sys.executable]
        flags = {"method": job.method, "options": json.dumps(job.options), "seconds": job.limit}
        flags |= {"noise-kind": job.noise_kind, "data": args.data, "out": args.out}
        if python and job.suites:
            words = [
                *(f"--{name}={value}" for name, value in flags.items()),
                "--noise",
                *map(str, noises),
            ]
            subprocess.run([*python, HERE / "run.py", *job.suites, *words], check=True)

    for part in args.parts:
        if part == "suites":
            jobs = [e.OURS, e.ONE_PERCENT]
        elif part == "longer":
            jobs = [e.longer(Report(args.out, args.data).missed())]
        elif part == "editors":
            recipe = HERE.parent / "train" / "brief.toml"
            train = [
                sys.executable,
                "-m",
                "gesr_jax.cli",
                "train",
                recipe,
                "--out",
                e.BRIEF_EDITORS,
            ]
            subprocess.run(train, check=True)
            jobs = list(e.EDITORS.values())
        elif part == "noise":
            jobs = [job for variants in e.NOISE.values() for jobs in variants for job in jobs]
        elif part == "peers":
            jobs = [job for jobs in e.PEERS.values() for job in jobs]
        elif part == "report":
            jobs = []
            Report(args.out, args.data).show(args.figure)
        else:
            parser.error(f"There is no part named {part!r}.")
        # Jobs that differ only in noise share a process, since PySR compiles for minutes in each.
        for job, alike in itertools.groupby(jobs, lambda run: run._replace(noise=0)):
            run(job, [run.noise for run in alike])


if __name__ == "__main__":
    main()
