"""What only a new process can show."""

import os
import subprocess
import sys

import pytest

from gesr_jax.kernels import cpu

needs_kernel = pytest.mark.skipif(bool(cpu.why_missing()), reason="the C++ kernel is not built")


def python(code, **environment):
    command = [sys.executable, "-c", code]
    done = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done


def test_importing_the_package_or_its_command_loads_nothing_heavy():
    code = "import sys, gesr_jax.cli; print({'jax', 'numpy', 'sympy'} & set(sys.modules))"
    assert python(code).stdout == "set()\n"


def test_a_search_imports_no_library_that_it_may_not_need_and_leaves_the_collector_as_it_was():
    code = """
import gc, sys, gesr_jax
frozen = gc.get_freeze_count()
gesr_jax.search
slow = {"scipy", "sympy", "flax", "pandas", "pint", "jax.extend", "jax.scipy.linalg"}
print(slow & set(sys.modules))
print(gc.isenabled(), gc.get_freeze_count() == frozen)
gc.freeze(), gesr_jax.merge, gc.disable(), gesr_jax.load
print(gc.isenabled(), gc.get_freeze_count() > frozen)
"""
    assert python(code).stdout == "set()\nTrue True\nFalse True\n"


@needs_kernel
@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="cannot choose cores here")
def test_the_result_does_not_depend_on_the_number_of_threads():
    code = """
import gc, os
gc.disable()
os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:{}])
import numpy as np, gesr_jax
rng = np.random.default_rng(0)
X = rng.uniform(1, 3, (20_000, 3))
y = X[:, 0] * np.sin(X[:, 1] * X[:, 2]) + rng.normal(0, 0.1, len(X))
print([(str(f), f.loss) for f in gesr_jax.search(X, y, max_evaluations=120_000).front])
"""
    # XLA splits its loops by the number of cores, so the two must not share compiled code.
    on_one_core = python(code.format(1), JAX_ENABLE_COMPILATION_CACHE="false").stdout
    assert "x0" in on_one_core
    assert on_one_core == python(code.format(None)).stdout


def test_without_the_kernel_it_says_so_once_and_still_works():
    code = """
import warnings, numpy as np, gesr_jax
warnings.simplefilter("always", RuntimeWarning)
for _ in range(2):
    print(gesr_jax.kernels.evaluate(gesr_jax.encode(["x0 + 1"]), np.ones((1, 1))))
"""
    done = python(code, GESR_CPU_LIBRARY="no-such-library.so")
    assert done.stdout == "[[2.]]\n" * 2
    assert done.stderr.count("slower JAX backend") == 1
    assert "no-such-library.so" in done.stderr


@needs_kernel
@pytest.mark.parametrize("wanted", ["baseline", "avx2"])
def test_narrower_instruction_sets_pass_the_kernel_tests(wanted):
    order = ["baseline", "avx2", "avx512"]
    if order.index(wanted) >= order.index(cpu.instruction_set()):
        pytest.skip("the other tests already run on this processor's best instruction set")
    folder = os.path.join(os.path.dirname(__file__), "kernels")
    code = f"""
import pytest
from gesr_jax.kernels import cpu
assert cpu.instruction_set() == {wanted!r}
only_the_kernel = ["-m", "kernel", "-k", "not gradients_through and not agree"]
raise SystemExit(pytest.main(["-q", *only_the_kernel, {folder!r}]))
"""
    done = python(code, GESR_CPU_ISA=wanted, PYTEST_DISABLE_PLUGIN_AUTOLOAD="1")
    assert " passed" in done.stdout
