"""Builds, tests, sanitises and measures the CUDA kernels on this machine's GPU, into one report.

It needs no network, and stops within ten minutes.
"""

import argparse
import json
import os
import shlex
import signal
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryFile

import jaxlib

ROOT = Path(__file__).resolve().parents[1]
BUILD = ROOT / "build" / "gpu-check"
SECONDS, SHOWN_LINES = 570, 60
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider"]
SANITISED = "malformed_programs or (wild_settings and 130) or planted or tied or long_formulas"
ASK_GPU = (
    "import jax; gpu = jax.devices('cuda')[0]; "
    "print('jax', jax.__version__, gpu.device_kind, gpu.compute_capability)"
)


def _outcome(words: list[str], seconds: float, environment: dict) -> tuple[int, str, str]:
    """The exit status, the output and the errors. The command's children end with it."""
    # Into files, since a child that leaves the group would hold a pipe open.
    with TemporaryFile("w+") as out, TemporaryFile("w+") as errors:
        how = {"cwd": ROOT, "env": environment, "stdout": out, "stderr": errors}
        # Through `env`, a missing program is a failed step and not an exception.
        with subprocess.Popen(["env", *words], start_new_session=True, **how) as process:
            try:
                with suppress(subprocess.TimeoutExpired):
                    process.wait(seconds)
            finally:
                with suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)
        out.seek(0)
        errors.seek(0)
        return process.returncode, out.read(), errors.read()


class Report:
    """Rewritten after each step, so that it holds all that ran however the check ends."""

    def __init__(self, path: Path) -> None:
        self.path, self.sections, self.failures = path, [], []
        self.deadline = time.monotonic() + SECONDS

    def run(self, title: str, command: list, seconds: float, **environment: str) -> str | None:
        """The command's output, or None if it failed."""
        start, words = time.monotonic(), [str(word) for word in command]
        limit = max(1, min(seconds, self.deadline - start))
        status, printed, complaints = _outcome(words, limit, os.environ | environment)
        verdict = {0: "passed", -signal.SIGKILL: "OUT OF TIME"}.get(status, "FAILED")
        heading = f"{title}: {verdict} in {time.monotonic() - start:.0f} s"
        output = printed + (complaints if status else "")
        shown = "\n".join(output.splitlines()[-SHOWN_LINES:])
        self.sections.append(f"## {heading}\n\n```\n$ {shlex.join(words)}\n{shown}\n```\n")
        self.failures += [title] * bool(status)
        self.write("Unfinished.")
        print(heading, flush=True)
        return None if status else printed

    def write(self, verdict: str) -> None:
        self.path.write_text("\n".join(["# GPU check\n", f"{verdict}\n", *self.sections]))


def build(report: Report, on_gpu: bool) -> bool:
    flags = [f"-DXLA_INCLUDE_DIR={jaxlib.__path__[0]}/include", f"-DGESR_CUDA={int(on_gpu)}"]
    if on_gpu:
        if not (gpu := report.run("Finding the GPU", [sys.executable, "-c", ASK_GPU], 60)):
            return False
        flags.append(f"-DGESR_CUDA_ARCHITECTURES={gpu.split()[-1].replace('.', '')}")
        os.environ["GESR_CUDA_LIBRARY"] = str(BUILD / "kernels" / "libgesr_cuda.so")
    os.environ["GESR_CPU_LIBRARY"] = str(BUILD / "kernels" / "libgesr_cpu.so")
    configure = ["cmake", "-S", ROOT, "-B", BUILD, "-DCMAKE_BUILD_TYPE=Release", *flags]
    if report.run("Configuring", configure, 30) is not None:
        report.run("Building", ["cmake", "--build", BUILD, "--parallel"], 240)
    # Without a compiler CMake only warns, since the package can do without the kernels.
    libraries = [os.environ[f"GESR_{kind}_LIBRARY"] for kind in ("CPU", "CUDA")[: 1 + on_gpu]]
    report.run("Finding the libraries", ["ls", "-l", *libraries], 10)
    return not report.failures


def check(report: Report, on_gpu: bool) -> None:
    """These only need right answers, so they share the machine."""
    tests = [*PYTEST, "-n", "auto", "--maxprocesses", "6", "-m", "not emulated"]
    tests += ["tests/kernels", "tests/evolution/test_on_device.py"]
    with ThreadPoolExecutor() as pool:
        steps = [pool.submit(report.run, "Every backend against the oracles", tests, 200)]
        name = "cuda" if on_gpu else "cpu"  # of the library, and of its platform
        first_use = [sys.executable, "-m", "gesr_jax.kernels.cuda_check", name, name]
        steps.append(pool.submit(report.run, "The check on first use", first_use, 200))
        # One at a time: of several that start together, all but one may crash or hang.
        for tool in ("memcheck", "racecheck", "synccheck") if on_gpu else ():
            command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
            command += ["--kernel-name", "kns=on_warps", "--report-api-errors", "no"]
            command += [*PYTEST, "tests/kernels", "-m", "gpu", "-k", SANITISED]
            # Within JAX's one large allocation, an overrun would not show.
            report.run(tool, command, 70, XLA_PYTHON_CLIENT_ALLOCATOR="platform")
    for step in steps:
        step.result()


def measure(report: Report, name: str, programs: int) -> None:
    hint_data = [sys.executable, "kernels/bench_machines.py", "--programs", programs]
    report.run("Kernel rates", [*hint_data, "--rows", 100, 1024, "--backend", "jax", name], 120)
    journal = BUILD / "recovery.jsonl"
    journal.unlink(missing_ok=True)
    recovery = [sys.executable, "search/run.py", "feynman:7", "--seconds", 2, "--out", journal]
    options = ["--options", json.dumps({"backend": name, "guidance": "none"})]
    if output := report.run("Recovery", recovery + options, 120):
        summary = json.loads(output.splitlines()[-1])
        if summary["errors"] or summary["recovered"] < summary["problems"] * 2 / 3:
            report.failures.append("Recovery, which is below two thirds or crashed")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=BUILD / "report.md")
    parser.add_argument("--rehearse", action="store_true", help="on the C++ kernel, with no GPU")
    args = parser.parse_args()
    BUILD.mkdir(parents=True, exist_ok=True)
    path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    os.environ.update(PYTHONPATH=path, XLA_PYTHON_CLIENT_PREALLOCATE="false")
    os.environ["PATH"] += os.pathsep + "/usr/local/cuda/bin"
    report, on_gpu = Report(args.out), not args.rehearse
    if build(report, on_gpu):
        check(report, on_gpu)
        measure(report, *(("cuda", 16_000) if on_gpu else ("cpu", 256)))
    passed = "Every step passed." if on_gpu else "The rehearsal passed. No GPU was used."
    verdict = f"Failed: {'; '.join(report.failures)}." if report.failures else passed
    report.write(verdict)
    print(f"{verdict} The report is {args.out}.")
    return int(bool(report.failures))


if __name__ == "__main__":
    sys.exit(main())
