"""`gesr profile`: times the kernels and the phases of a search, and writes a trace of it."""

import argparse
import json
from pathlib import Path
from typing import Any

from gesr_jax.cli import hardware

TRACED_GENERATIONS, TRACED_SECONDS = 6, 0.2


def add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--out", type=Path, required=True, metavar="DIR", help="for the trace and profile.json")
    add("--population", type=int, metavar="N", help="children a generation (default: as a search)")
    add("--length", type=int, default=40, metavar="N", help="the most nodes (default: 40)")
    add("--rows", type=int, default=128, metavar="N", help="of the table (default: 128)")
    add("--backend", nargs="+", metavar="NAME", help="jax, cpu or cuda (default: all that can run)")
    add("--guidance", default="none", metavar="NAME", help="of the search (default: none)")
    hardware.add_device_options(add)
    add("--json", action="store_true", help="print the figures as JSON")


def run(options: argparse.Namespace) -> int:
    import jax

    from gesr_jax.evolution.hardware import Hardware
    from gesr_jax.kernels import backends
    from gesr_jax.profiling.measures import ProfiledSearch, kernel_rates

    settings = []
    shared = {"devices": options.devices, "population": options.population}
    for name in options.backend or backends.usable():
        threads = options.threads if name in ("cpu", "auto") else None
        settings.append(Hardware(name, threads=threads, **shared))
    options.out.mkdir(parents=True, exist_ok=True)
    reports, searches = [], []
    for setting in settings:
        search = ProfiledSearch(setting, options.length, options.rows, options.guidance)
        placement = search.placement
        population = options.population or search.evolution.sizes.children
        rates = kernel_rates(placement, population, options.length, options.rows)
        report = {
            "backend": placement.backend.NAME,
            "devices": str(placement.devices),
            "population": population,
            "length": options.length,
            "rows": options.rows,
            "kernels": rates._asdict(),
            "search": {"compile_seconds": search.compile_seconds} | search.phases(),
        }
        reports.append(report)
        searches.append(search)
        if not options.json:
            print(_described(report), flush=True)

    quiet = jax.profiler.ProfileOptions()
    quiet.python_tracer_level = 0  # tracing every Python call would slow the host severalfold
    with jax.profiler.trace(options.out, create_perfetto_trace=True, profiler_options=quiet):
        for search in searches:
            with jax.profiler.TraceAnnotation(f"backend {search.placement.backend.NAME}"):
                search.run(TRACED_GENERATIONS, TRACED_SECONDS)
    text = json.dumps(reports, indent=2)
    (options.out / "profile.json").write_text(text)
    trace = max(options.out.glob("plugins/profile/*/perfetto_trace.json.gz"))
    print(text if options.json else f"XProf: xprof --logdir {options.out}\nPerfetto: {trace}")
    return 0


def _described(report: dict[str, Any]) -> str:
    kernels, search = report["kernels"], report["search"]
    phases = search["seconds_a_generation"]
    lines = [
        f"backend {report['backend']} on {report['devices']}: {report['population']:,} programs "
        f"of up to {report['length']} nodes, {report['rows']:,} rows",
        f"  compiling  {kernels['compile_seconds']:.1f} s for the kernels, "
        f"{search['compile_seconds']:.1f} s for the search",
        f"  evaluation {kernels['nodes_by_rows']:.3g} nodes x rows a second",
        f"  fitting    {kernels['fits']:,.0f} fits a second",
        f"  searching  {search['candidates_a_second']:,.0f} candidates a second; a generation:",
    ]
    for name, spent in phases.items():
        lines.append(f"    {name:8} {1e3 * spent:9.2f} ms {spent / sum(phases.values()):5.0%}")
    return "\n".join(lines) + "\n"
