import os

# Compiling is most of the tests' time, and this halves it. New processes inherit it.
os.environ["XLA_FLAGS"] = f"--xla_backend_optimization_level=0 {os.environ.get('XLA_FLAGS', '')}"

import jax
import pytest

from gesr_jax.kernels import backends, cpu

jax.config.update("jax_numpy_rank_promotion", "raise")


@pytest.fixture(params=["jax", pytest.param("cpu", marks=pytest.mark.kernel)])
def backend(request):
    if request.param == "cpu" and cpu.why_missing():
        pytest.skip(cpu.why_missing())
    return backends.choose(request.param)


@pytest.fixture
def x64():
    with jax.enable_x64(True):
        yield
