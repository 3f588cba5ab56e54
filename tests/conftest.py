"""Settings that must precede JAX's import, the order of the files, and shared fixtures."""

# ruff: noqa: E402
import gc
import importlib.metadata
import os
import sys
import tempfile
import warnings
from pathlib import Path

TESTS = Path(__file__).parent
BUILD = TESTS.parent / "build"

# Where bytecode may not be written beside its source, as in many containers, every new process
# would spend four seconds or more on compiling its imports.
if sys.dont_write_bytecode:
    sys.pycache_prefix = os.environ.setdefault("PYTHONPYCACHEPREFIX", str(BUILD / "bytecode"))
    sys.dont_write_bytecode = False
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

# Imports and tracing make millions of long-lived objects, which the default keeps scanning.
gc.set_threshold(100_000, 10, 100)

# Workers and the processes that tests start share the package's cache, which is not the user's.
if not {"PYTEST_XDIST_WORKER", "GESR_CACHE"} <= set(os.environ):
    CACHE = tempfile.TemporaryDirectory(prefix="gesr-tests-", ignore_cleanup_errors=True)
    os.environ["GESR_CACHE"] = CACHE.name
# They share JAX's too, for what the tests compile themselves. An entry holds only the name of a
# call to the kernel, so a kernel that is built again is still the one under test.
os.environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(BUILD / "compilation-cache"))
os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
# Lowering would otherwise attach a Python traceback to every operation.
os.environ.setdefault("JAX_TRACEBACK_IN_LOCATIONS_LIMIT", "0")
# OpenBLAS keeps its threads, but they sleep when idle instead of spinning on another worker's core.
os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "4")

# Compiling is most of the tests' time, and each of these halves it. New processes inherit them.
# XLA's GPU backend does not support the first.
os.environ["XLA_FLAGS"] = (
    "--xla_backend_optimization_level=0 " * ("GESR_CUDA_LIBRARY" not in os.environ)
    + "--xla_cpu_use_fusion_emitters=false --xla_cpu_parallel_codegen_split_count=1 "
    * importlib.metadata.version("jaxlib").startswith("0.10.")
    + os.environ.get("XLA_FLAGS", "")
).strip()

import jax
import pytest

from gesr_jax.kernels import backends, cpu, cuda
from gesr_jax.kernels.native import Kernel, Library

jax.config.update("jax_numpy_rank_promotion", "raise")
cuda.HAS_PASSED_ON_A_GPU = True  # the check on first use has tests of its own

if (EMULATOR := BUILD / "libgesr_emulator.so").exists():
    os.environ.setdefault("GESR_EMULATOR_LIBRARY", str(EMULATOR))
EMULATED = Kernel(cuda.NAME, Library("emulator", "cpu", "`make test` builds the emulator"))
BACKENDS = [
    "jax",
    pytest.param("cpu", marks=pytest.mark.kernel),
    pytest.param("emulated", marks=pytest.mark.emulated),
    *([pytest.param("cuda", marks=pytest.mark.gpu)] if os.environ.get("GESR_CUDA_LIBRARY") else []),
]
# These go first, in this order, so that no worker starts a long file when the others are done.
SLOWEST_FILES = [
    "training/test_runs.py",
    "test_search.py",
    "test_keeping.py",
    "editors/test_guided.py",
    "evolution/test_several_devices.py",
    "knowledge/test_rules.py",
    "kernels/test_fit.py",
    "test_tutorial.py",
    "test_examples.py",
    "test_processes.py",
    "test_fitters.py",
    "knowledge/test_groups_and_losses.py",
    "training/test_recipes.py",
    "kernels/test_values.py",
    "evolution/test_on_device.py",
    "dynamics/test_discovery.py",
    "kernels/test_malformed.py",
    "test_operators.py",
    "test_stored_samples.py",
    "sources/test_sources.py",
    "results/test_exports.py",
    "test_estimator.py",
    "evolution/test_refining.py",
]


def pytest_configure(config):
    config.option.loadscopereorder = False  # xdist would order the files by their number of tests


def pytest_collection_modifyitems(items):
    ranks = {TESTS / name: rank for rank, name in enumerate(SLOWEST_FILES)}
    items.sort(key=lambda item: ranks.get(item.path, len(ranks)))


def pytest_collection_finish():
    gc.freeze()  # what has been imported stays to the end


@pytest.fixture(autouse=True)
def tolerate_partial_cache_entries():
    """JAX does not write an entry atomically. A reader that comes too soon warns, and compiles."""
    warnings.filterwarnings("ignore", "Error reading persistent compilation cache entry")


@pytest.fixture
def emulated(monkeypatch):
    """Makes backend="cuda" run the GPU's kernels on the host, lane by lane."""
    if EMULATED.why_missing():
        pytest.skip(EMULATED.why_missing())
    monkeypatch.setattr(cuda, "KERNEL", EMULATED)


@pytest.fixture(params=BACKENDS)
def backend(request):
    if request.param == "cpu" and cpu.why_missing():
        pytest.skip(cpu.why_missing())
    if request.param == "emulated":
        request.getfixturevalue("emulated")
    chosen = backends.choose("cuda" if request.param == "emulated" else request.param)
    with jax.default_device(backends.device_of(chosen)):
        yield chosen


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
