import importlib.metadata
import os
from pathlib import Path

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

if (EMULATOR := Path(__file__).parents[1] / "build" / "libgesr_emulator.so").exists():
    os.environ.setdefault("GESR_EMULATOR_LIBRARY", str(EMULATOR))
EMULATED = Kernel(cuda.NAME, Library("emulator", "cpu", "`make test` builds the emulator"))
BACKENDS = [
    "jax",
    pytest.param("cpu", marks=pytest.mark.kernel),
    pytest.param("emulated", marks=pytest.mark.emulated),
    *([pytest.param("cuda", marks=pytest.mark.gpu)] if os.environ.get("GESR_CUDA_LIBRARY") else []),
]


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
