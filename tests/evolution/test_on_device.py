"""A generation stays on its device, lowers for accelerators, and is of a size that suits it."""

import dataclasses
import gzip
import json
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import gesr_jax
from gesr_jax import Hardware
from gesr_jax.cli import main
from gesr_jax.evolution import compilation, generation, hardware
from gesr_jax.evolution.config import EvolutionConfig
from gesr_jax.evolution.devices import Devices
from gesr_jax.evolution.islands import Evolution
from gesr_jax.fitters import BFGS, LevenbergMarquardt
from gesr_jax.kernels import cpu, cuda, maths, portable
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import check_options

needs_kernel = pytest.mark.skipif(bool(cpu.why_missing()), reason="the C++ kernel is not built")
X = np.random.default_rng(0).uniform(1, 3, (100, 2))
Y = 2.5 * X[:, 0] * np.sin(X[:, 1]) + 1


def evolution(backend):
    options, placement = check_options(max_evaluations=10_000), hardware.place(backend)
    return Evolution(
        check_problem(X, Y), options, placement, LevenbergMarquardt(), EvolutionConfig()
    )


def test_nothing_is_copied_inside_a_generation(backend):
    search = evolution(backend.NAME)
    (shard,) = search._shards
    with jax.transfer_guard("disallow"):  # between generations, only what is asked for by name
        search.advance()
    with jax.transfer_guard("disallow_explicit"):
        state = shard.queue_generation(shard.state)
    assert (state.generations, search.evaluations > 100) == (2, True)


def test_a_search_finds_its_law_on_every_backend(backend):
    result = gesr_jax.search(X, Y, backend=backend.NAME, max_evaluations=9000)
    assert (str(result.best), result.backend) == ("2.5*x0*sin(x1) + 1", backend.NAME)


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_a_generation_lowers_for_accelerators(monkeypatch, platform):
    def inline(function, _, *arguments, static=(), **how):
        def run(*inputs):
            return function(*static, *inputs)

        run.outputs = jax.eval_shape(run, *arguments)
        return run

    search = evolution("jax")
    (shard,) = search._shards
    state = (shard.state.archive, shard.state.counters, shard._settings, shard._data)
    monkeypatch.setattr(compilation, "compile_ahead", inline)
    monkeypatch.setattr(maths, "on_cpu", lambda: False)
    parts = (portable, LevenbergMarquardt(), search._devices, search.sizes)
    compiled = generation.Generation(*parts, *state)
    step = jax.jit(lambda *state: compiled.select(*state[:2], compiled.breed(*state)))
    text = step.trace(*state).lower(lowering_platforms=(platform,)).as_text(debug_info=True)
    assert all(f"/{name}/" in text for name in compilation.PHASES)
    assert "callback" not in text
    assert "lapack" not in text


def test_generations_suit_the_device_and_the_budget():
    def children(platform, backend, fitter=LevenbergMarquardt(), population=None, **options):  # noqa: B008
        devices = Devices((SimpleNamespace(platform=platform),))
        placement = hardware.Placement(backend, devices, population)
        return placement.sizes(fitter, check_options(**options)).children

    assert children("cpu", portable) == children("cpu", cpu.KERNEL, BFGS()) == 512
    assert children("cpu", cpu.KERNEL) == children("gpu", portable, max_evaluations=10**6) == 8192
    assert children("gpu", cuda.KERNEL) == children("tpu", portable) == 65536
    assert children("gpu", cuda.KERNEL, max_evaluations=5000) == 512
    assert 15_000 < children("cpu", cpu.KERNEL, population=16_000) <= 16_000
    on_cpu = hardware.Placement(cpu.KERNEL, Devices((SimpleNamespace(platform="cpu"),)))
    for seconds, expected in ((2, 512), (60, 8192)):
        sizes = on_cpu.sizes(LevenbergMarquardt(), check_options(time_limit=seconds), groups=64)
        assert sizes.children == expected


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"backend": "fpga"}, "backend must be one of"),
        ({"devices": 0}, "devices must be a whole number"),
        ({"devices": "gpu"}, "a count, 'all' or a list"),
        ({"devices": 999}, "devices=999, but JAX has"),
        ({"threads": 1.5}, "threads must be a whole number"),
        ({"backend": "jax", "threads": 2}, "threads is for the C\\+\\+ kernel"),
        ({"population": 3}, "population must be a whole number from 64"),
    ],
)
def test_hardware_that_cannot_be_had_is_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        gesr_jax.search(X, Y, backend=Hardware(**settings))


@pytest.mark.skipif(not cuda.why_missing(), reason="the CUDA kernels are here")
def test_cuda_without_a_gpu_says_why():
    with pytest.raises(ValueError, match=r"no NVIDIA GPU|not built"):
        gesr_jax.search(X, Y, backend="cuda")


@needs_kernel
def test_the_thread_count_changes_no_result():
    one, every = (
        gesr_jax.search(X, Y + X[:, 0] ** 0.3, backend=backend, max_evaluations=5000)
        for backend in (Hardware("cpu", threads=1), "cpu")
    )
    assert one.front == every.front


@needs_kernel
def test_runs_merge_into_one_front():
    y = Y + np.random.default_rng(1).normal(0, 0.01, len(Y))
    runs = [
        gesr_jax.search(X, y, max_evaluations=budget, seed=seed)
        for seed, budget in enumerate((300, 30_000, 600))
    ]
    merged = gesr_jax.merge(runs)
    assert merged.best == runs[1].best == gesr_jax.merge(runs[::-1]).best
    assert merged.best in merged.front
    assert gesr_jax.merge([merged, *runs]).front == merged.front
    assert merged.evaluations == 30_900
    assert np.all(np.diff([formula.size for formula in merged.front]) > 0)
    assert np.all(np.diff([formula.loss for formula in merged.front]) < 0)
    for found in (member for run in runs for member in run.front):
        assert any(kept.size <= found.size and kept.loss <= found.loss for kept in merged.front)
    with pytest.raises(ValueError, match="Result 1 comes from other data"):
        gesr_jax.merge([runs[0], dataclasses.replace(runs[1], data_hash="other")])


def events(folder):
    (path,) = folder.glob("plugins/profile/*/perfetto_trace.json.gz")
    assert list(path.parent.glob("*.xplane.pb"))
    return json.loads(gzip.decompress(path.read_bytes()))["traceEvents"]


@needs_kernel
def test_profile_reports_rates_and_phases_and_traces_them(tmp_path, capsys):
    sizes = ["--population", "512", "--length", "20", "--rows", "100"]
    assert main(["profile", "--out", str(tmp_path), "--backend", "cpu", *sizes]) == 0
    assert "512 programs of up to 20 nodes, 100 rows" in capsys.readouterr().out
    (report,) = json.loads((tmp_path / "profile.json").read_text())
    assert min(report["kernels"].values()) > 0
    assert list(report["search"]["seconds_a_generation"]) == [*compilation.PHASES, "host"]
    assert min(report["search"]["seconds_a_generation"].values()) > 0
    assert {event.get("name") for event in events(tmp_path)} > set(compilation.PHASES)


@needs_kernel
def test_a_users_own_trace_shows_the_same_scopes(tmp_path):
    gesr_jax.search(X, Y, max_evaluations=1000)
    quiet = jax.profiler.ProfileOptions()
    quiet.python_tracer_level = 0  # or writing the trace takes half a minute
    with jax.profiler.trace(tmp_path, create_perfetto_trace=True, profiler_options=quiet):
        gesr_jax.search(X, Y, max_evaluations=1000)
    assert {event.get("name") for event in events(tmp_path)} > {*compilation.PHASES, "polish"}
