"""Compares a library with the JAX machine, in a child process that may crash or hang."""

import ctypes
import os
import subprocess
import sys
from typing import Any

import jax
import numpy as np

from gesr_jax.kernels import cache_keys, contract, portable, store
from gesr_jax.kernels.native import Kernel, Library
from gesr_jax.language import operators as op
from gesr_jax.language.population import Population, host_arrays
from gesr_jax.language.tree import call, constant, variable

MOST_SECONDS = 300
_STARTED = "The kernels are called."


def why_failed(library: Library) -> str | None:
    """None if it passes. The verdict is stored, unless the child never came to call the kernels."""
    device = jax.local_devices(backend=library.platform)[0]
    try:
        return store.remembered(cache_keys.key_of(library, (), [device]), lambda: _verdict(library))
    except OSError as error:
        return f"they could not be checked ({error})"


def _verdict(library: Library) -> str | None:
    environment = os.environ | {
        f"GESR_{library.name.upper()}_LIBRARY": library.path,
        "PYTHONPATH": os.pathsep.join(map(str, sys.path)),
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # the parent holds most of the GPU's memory
    }
    command = [sys.executable, "-P", "-m", __name__, library.name, library.platform]
    try:
        done = subprocess.run(command, env=environment, capture_output=True, timeout=MOST_SECONDS)
    except subprocess.TimeoutExpired as expired:
        output, failure = expired.stdout or b"", f"no answer in {MOST_SECONDS} s"
    else:
        if not done.returncode:
            return None
        last_line = done.stderr.decode(errors="replace").strip().rpartition("\n")[2]
        output = done.stdout
        failure = f"a crash with signal {-done.returncode}" if done.returncode < 0 else last_line
    if _STARTED.encode() not in output:
        raise OSError(failure)
    return f"they failed their check against the JAX machine ({failure})"


def _answers(backend: Any, copies: int) -> dict[str, Any]:
    """For every built-in operator and loss, on rows that do not fill their last warp."""
    rng = np.random.default_rng(0)
    columns = rng.uniform(0.2, 0.8, (1, 2, 70)).astype(np.float32)
    target = (columns[:, 0] + columns[:, 1]) / 2
    weights = rng.integers(3, size=target.shape).astype(np.float32)
    data = contract.Data(*jax.device_put((columns, target, weights)))
    terms = [call(op.MUL, constant(0.9), variable(column)) for column in range(2)]
    trees = [call(op.ADD, call(o, *terms[: o.arity]), terms[1]) for o in op.OPERATORS]
    programs = Population(*jax.device_put(host_arrays(trees * copies)))
    points = np.full((len(programs.tokens), 1, 3), 0.8, np.float32)

    @jax.jit
    def with_loss(loss: int, linear_scaling: int) -> dict[str, Any]:
        objective = contract.Objective(loss, 0.1, linear_scaling)
        losses, gradient = backend.score(programs, points, data, objective)
        fit = backend.fit(programs, data, objective, contract.Effort(1), max_free=3)
        values = backend.evaluate(programs, data.columns)
        return {"values": values, "losses": losses, "gradients": gradient, "fits": fit.loss}

    cases = [(loss, 0) for loss in range(len(contract.LOSSES))]
    cases += [(contract.SQUARED, contract.SCALE | contract.OFFSET)]
    return jax.tree.map(lambda *arrays: np.stack(arrays), *(with_loss(*case) for case in cases))


def _compare(name: str, platform: str) -> None:
    library = Library(name, platform, "")
    copies = 1 if platform == "cpu" else 256  # more programs than a GPU has warps
    with jax.default_device(jax.local_devices(backend=platform)[0]), jax.enable_x64(False):
        expected = _answers(portable, copies)
        ctypes.CDLL(library.path)  # a folder that forbids this says nothing about the kernels
        print(_STARTED, flush=True)
        for kind, found in _answers(Kernel(name, library), copies).items():
            tolerance = 0.02 if kind == "fits" else 1e-3  # a step magnifies rounding errors
            if not np.allclose(found, expected[kind], rtol=tolerance, atol=1e-4):
                sys.exit(f"their {kind} differ")


if __name__ == "__main__":
    _compare(*sys.argv[1:])
