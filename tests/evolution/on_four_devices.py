"""Prints what test_several_devices.py checks. With an address and an id, it is one of two hosts."""

import gc
import json
import signal
import sys
import threading

import jax
import numpy as np

import gesr_jax
from gesr_jax.evolution import migration
from gesr_jax.evolution.archive import Parents
from gesr_jax.evolution.compilation import compile_ahead
from gesr_jax.evolution.hardware import place
from gesr_jax.language.operators import FIRST_VARIABLE

gc.set_threshold(100_000, 10, 100)  # as in conftest.py
jax.config.update("jax_num_cpu_devices", 2 if sys.argv[1:] else 4)
if sys.argv[1:]:
    jax.distributed.initialize(
        sys.argv[1], 2, int(sys.argv[2]), coordinator_bind_address=sys.argv[1]
    )
ALL = gesr_jax.Hardware(devices="all", population=512)
X = np.random.default_rng(0).uniform(1, 3, (100, 2))
y = 2.5 * X[:, 0] * np.sin(X[:, 1]) + 1
noisy = y + np.random.default_rng(1).normal(0, 0.1, len(y))


def arrivals(columns):
    """Each device's parents are the one column that bears its number."""
    devices, parts = place(ALL).devices, []
    for number in range(4):
        tokens = np.zeros((2, 3, 4), np.int32)
        tokens[..., 0] = FIRST_VARIABLE + number
        programs = gesr_jax.Population(tokens, np.zeros(tokens.shape, np.float32))
        parents = Parents(programs, np.ones((2, 3), np.float32), np.ones((2, 3), np.int32))
        limits = (np.full(2, token, np.int32) for token in (4, FIRST_VARIABLE + columns - 1))
        parts.append((parents, np.zeros((2, 5, 4), np.uint32), *limits))
    arguments = devices.put(parts)
    genes = devices.get(compile_ahead(migration.with_migrants, devices, *arguments)(*arguments))
    return [gene - FIRST_VARIABLE if gene else None for gene in genes[:, -1, 0].tolist()]


exact = gesr_jax.search(X, y, backend=ALL, max_evaluations=50_000)
rough = gesr_jax.search(X, noisy, backend=ALL, max_evaluations=50_001, guidance="none")
report = {
    "exact": [str(exact.best), exact.stop_reason, exact.devices],
    "evaluations": rough.evaluations,
    "front": [str(formula) for formula in rough.front],
    "arrived from": arrivals(4),
    "arrived in two columns": arrivals(2),
}
if sys.argv[1:]:
    if jax.process_index() == 1:
        threading.Timer(1, signal.raise_signal, [signal.SIGTERM]).start()
    endless = gesr_jax.search(X, noisy, backend=ALL, time_limit=300, guidance="none")
    report["interrupted"] = endless.stop_reason
    try:
        gesr_jax.search(X, y + jax.process_index(), backend=ALL)
    except ValueError as error:
        report["refusal"] = str(error)
else:
    guided = gesr_jax.search(X, noisy, backend=ALL, max_evaluations=4000, guidance="both")
    report["guided share"] = guided.guided_evaluations / guided.evaluations
print(json.dumps(report))
