"""Measures the figures of docs/benchmarks.md and the README, and writes their tables.

Run it again and it carries on where it stopped.
"""

import argparse
import json
import os
import platform
import re
import shlex
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

from journal import Journal, Row

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ("gesr_jax", "kernels/src")
PAGES = (ROOT / "docs" / "benchmarks.md", ROOT / "README.md")
MACHINE, CODE = ("processor", "cores"), ("package", "python", "jax")
TIMEOUT = 40 * 60  # seconds for one command, so that a hang does not hold up the others
VERSIONS = """
import importlib.metadata as m, importlib.util as u, json, platform
found = {d.name.replace("_", "-"): d.version for d in m.distributions()}
versions = {name: found.get(name) for name in ("gesr-jax", "jax", "pyoperon")}
place = u.find_spec("gesr_jax").origin
print(json.dumps(versions | {"python": platform.python_version(), "place": place}))
"""


class Measurement(NamedTuple):
    commands: list[str]  # DIR, BASELINE and OUT stand for the options; each also gets --out
    by: str = "us"  # or "operon" or "baseline", whose rows outlast a change of this package


BLACKBOX = [f"search/run.py blackbox --data DIR --seed {seed}" for seed in range(3)]
CERTIFIED = "Gauss1 Gauss3 Lanczos3 MGH17 ENSO Rat43"
UNSEEN = """--options '{"unseen": true}'"""
WITHOUT = """--options '{{"unseen": true, "without": "{}"}}'"""
SOURCE_SUITES = {"ratios": ("rational laws", ""), "waves": ("sinusoids", " --noise 0.03")}
HARD = {  # by the end of the measurement's name
    "": (UNSEEN, "us"),
    "-unguided": ("""--options '{"unseen": true, "guidance": "none"}'""", "us"),
    "-baseline": ("", "baseline"),
    "-insertion": ("""--options '{"unseen": true, "guidance": "insertion"}'""", "us"),
}
MEASUREMENTS = {
    "experts": Measurement(["search/measured.py DIR/experts.csv --other-units"]),
    "certified": Measurement([f"search/measured.py DIR/experts.csv --all-rows --only {CERTIFIED}"]),
    "small": Measurement(["search/measured.py sciences"]),
    "noise": Measurement(["search/measured.py noise --seconds 5"]),
    "feynman": Measurement(["search/run.py feynman"]),
    "feynman-noisy": Measurement(["search/run.py feynman:4 --noise 0.01"]),
    "blackbox": Measurement(BLACKBOX),
    "blackbox-operon": Measurement([f"{run} --method operon" for run in BLACKBOX], "operon"),
    "experts-uniform": Measurement(["search/measured.py DIR/experts.csv --prior uniform"]),
    "small-uniform": Measurement(["search/measured.py sciences --prior uniform"]),
    **{
        f"{suite}-unseen": Measurement([f"search/run.py {suite} {UNSEEN}"])
        for suite in ("feynman", "classic", "sciences")
    },
    **{
        name: Measurement(
            [f"search/run.py composites{noise} --seed {s} {UNSEEN}" for s in range(3)]
        )
        for name, noise in (("composites", ""), ("composites-noisy", " --noise 0.001"))
    },
    "compound": Measurement([f"search/run.py search/compound/held-out.csv --noise 0.001 {UNSEEN}"]),
    **{
        suite + arm: Measurement([f"search/run.py {suite}{noise}{options}"], by)
        for suite, (source, noise) in SOURCE_SUITES.items()
        for arm, options, by in (
            ("", f" {UNSEEN}", "us"),
            ("-without", f" {WITHOUT.format(source)}", "us"),
            ("-baseline", "", "baseline"),
        )
    },
    "kernel": Measurement(["kernels/bench_operon.py --baseline BASELINE"]),
    "start": Measurement(["kernels/bench_start.py BASELINE"]),
    "cores": Measurement(["kernels/bench_cores.py --baseline BASELINE"]),
    "custom": Measurement(["kernels/bench_custom.py"]),
    "nist": Measurement(["search/nist.py DIR/nist"]),
    **{
        suite: Measurement([f"search/odes.py {suite} --methods gesr --noises 0.02"])
        for suite in ("odes", "odes-beyond")
    },
    "editors": Measurement(["search/ablation.py evaluations --seeds 0 1 2 --only mutation both"]),
    "evaluations": Measurement(
        [f"search/ablation.py evolution hard:{half} --seeds 0" for half in ("tuning", "held-out")]
    ),
    **{
        f"hard-{seed}{arm}": Measurement([f"search/run.py hard --seed {seed} {options}"], by)
        for seed in range(3)
        for arm, (options, by) in HARD.items()
        if seed == 0 or arm != "-insertion"
    },
    "hard-long": Measurement(
        [f"search/run.py hard --seconds 100 --missed-in OUT/hard-0.jsonl {UNSEEN}"]
    ),
}


def output_of(*words: str) -> str:
    # From search/, so that Python imports the package that the scripts will.
    return subprocess.check_output(words, cwd=ROOT / "search", text=True).strip()


def processor() -> str:
    """With its family and model, since virtual machines give many processors one name."""
    if not (path := Path("/proc/cpuinfo")).exists():
        return platform.processor()
    lines = (line.partition(":") for line in path.read_text().splitlines())
    facts = {name.strip(): value.strip() for name, _, value in lines}
    name = facts.get("model name", platform.machine())
    return f"{name} (family {facts.get('cpu family')}, model {facts.get('model')})"


def conditions(python: str) -> Row:
    """The code and the machine that a measurement by this interpreter would be of."""
    git = ("git", "-C", str(ROOT))
    if output_of(*git, "status", "--porcelain", "--", *PACKAGE):
        raise SystemExit(f"Commit the changes to {' and '.join(PACKAGE)} before measuring.")
    versions = json.loads(output_of(python, "-c", VERSIONS))
    place = Path(versions.pop("place")).resolve()
    if python == sys.executable and not place.is_relative_to(ROOT / PACKAGE[0]):
        raise SystemExit(f"Python imports {place}. Install this checkout with `pip install -e .`.")
    commit, *trees = output_of(*git, "rev-parse", "HEAD", *(f"HEAD:{p}" for p in PACKAGE)).split()
    machine = {"processor": processor(), "cores": len(os.sched_getaffinity(0))}
    return {"commit": commit[:7], "package": [tree[:12] for tree in trees]} | machine | versions


def records(folder: Path) -> dict[str, Row]:
    """NAME.json has the conditions of the rows in NAME.jsonl, and whether they are complete."""
    paths = {name: folder / f"{name}.json" for name in MEASUREMENTS}
    return {name: json.loads(path.read_text()) for name, path in paths.items() if path.exists()}


def outdated(stored: dict[str, Row], now: Row) -> dict[str, str]:
    """The measurements that may not stand beside one made under `now`, and what differs."""
    differences = {}
    for name, record in stored.items():
        wanted = {field: now[field] for field in MACHINE + CODE * (record["by"] == "us")}
        wanted["commands"] = MEASUREMENTS[name].commands
        if fields := [field for field, value in wanted.items() if record[field] != value]:
            differences[name] = ", ".join(fields)
    return differences


def refuse_to_mix(folder: Path, now: Row) -> None:
    if differences := outdated(records(folder), now):
        listing = "".join(f"\n  {name}: {fields}" for name, fields in differences.items())
        raise SystemExit(
            f"{folder} has rows that were measured under other conditions:{listing}\n"
            "Pass --discard to delete those rows, or --out for another folder."
        )


def measure(name: str, folder: Path, places: dict[str, str | None]) -> bool:
    """Whether it is complete. `places` has the paths for DIR, BASELINE and OUT."""
    commands, by = MEASUREMENTS[name]
    if records(folder).get(name, {}).get("complete"):
        return True
    needs = " ".join(commands) + " BASELINE" * (by == "baseline")
    missing = [word for word, place in places.items() if word in needs and not place]
    earlier = re.findall(r"OUT/([\w-]+)\.jsonl", needs)
    missing += [other for other in earlier if not records(folder).get(other, {}).get("complete")]
    if missing:
        print(f"{name}: skipped, for want of {' and '.join(missing)}", flush=True)
        return False
    refuse_to_mix(folder, now := conditions(sys.executable))  # the code may change during a run
    path, began = folder / f"{name}.json", time.monotonic()
    python = places["BASELINE"] if by == "baseline" else sys.executable
    print(f"{name}: started at {time.strftime('%H:%M')}", flush=True)
    try:
        record = now | {"commands": commands, "by": by}
        if "BASELINE" in needs:
            record["baseline"] = conditions(places["BASELINE"])["gesr-jax"]
        path.write_text(json.dumps(record | {"complete": False}))
        for command in commands:
            parts = (word.partition("/") for word in shlex.split(command))
            words = [places.get(first, first) + slash + rest for first, slash, rest in parts]
            words += ["--out", folder / f"{name}.jsonl"]
            subprocess.run([python, *words], cwd=ROOT, check=True, timeout=TIMEOUT)
    except (OSError, subprocess.SubprocessError) as error:
        print(f"{name}: failed. {error}", flush=True)
        return False
    path.write_text(json.dumps(record | {"complete": True}))
    print(f"{name}: complete in {time.monotonic() - began:.0f} s", flush=True)
    return True


def report(folder: Path) -> None:
    """Needs the stored rows alone, so it also works on another commit or machine."""
    import figures_pages

    stored = records(folder)
    complete = {name: record for name, record in stored.items() if record["complete"]}
    if ours := [record for record in complete.values() if record["by"] == "us"]:
        refuse_to_mix(folder, ours[0])
    rows = {name: Journal(folder / f"{name}.jsonl").rows for name in complete}
    texts = figures_pages.tables(rows, complete)
    figures_pages.write(PAGES, texts, figures_pages.headline_figures(rows))
    print(f"Tables written: {', '.join(texts) or 'none'}. The others stay as they are.")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("--data", type=os.path.abspath, metavar="DIR", help="the folder of measured tables")
    add("--baseline", type=os.path.abspath, metavar="PYTHON", help="that of an earlier release")
    add("--only", nargs="+", choices=MEASUREMENTS, metavar="NAME", help=", ".join(MEASUREMENTS))
    add("--report", action="store_true", help="only write the tables, from the stored rows")
    add("--discard", action="store_true", help="delete rows of other code or another machine")
    add("--out", type=Path, default=ROOT / "runs" / "figures", help="the folder of the rows")
    args = parser.parse_args(arguments)
    folder, unfinished = args.out.resolve(), []
    if not args.report:
        folder.mkdir(parents=True, exist_ok=True)
        now = conditions(sys.executable)
        for name in outdated(records(folder), now) if args.discard else ():
            (folder / f"{name}.jsonl").unlink(missing_ok=True)
            (folder / f"{name}.json").unlink()
        refuse_to_mix(folder, now)
        places = {"DIR": args.data, "BASELINE": args.baseline, "OUT": str(folder)}
        unfinished = [n for n in args.only or MEASUREMENTS if not measure(n, folder, places)]
    if not any(record["complete"] for record in records(folder).values()):
        raise SystemExit(f"{folder} has no complete measurement, so the tables stay as they are.")
    report(folder)
    if unfinished:
        raise SystemExit(f"Not complete: {', '.join(unfinished)}.")


if __name__ == "__main__":
    main()
