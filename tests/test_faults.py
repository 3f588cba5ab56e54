"""Signals, forks, full disks and missing platforms: nothing is lost, and nothing hangs."""

import contextlib
import errno
import faulthandler
import gc
import multiprocessing
import signal
import sys
import threading
from pathlib import Path

import jax
import numpy as np
import pytest

import gesr_jax
from gesr_jax import interrupts
from gesr_jax.cli import export, main
from gesr_jax.engine import clock
from gesr_jax.evolution.hardware import place

X = np.random.default_rng(0).uniform(1, 3, (30, 1))
# A guess that is exact spares all compilation.
QUICK = {"X": X, "y": 2 * X[:, 0], "guesses": ["2*x0"], "progress": False}


@pytest.fixture(autouse=True)
def usual_ctrl_c():
    before = signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job has none
    yield
    assert signal.signal(signal.SIGINT, before) is signal.default_int_handler


def ctrl_c_in_a_collection():
    gc.callbacks.append(lambda phase, _: phase == "stop" and signal.raise_signal(signal.SIGINT))
    gc.collect(0)
    gc.callbacks.pop()


def ctrl_c_under_a_bare_except():
    with contextlib.suppress(BaseException):
        signal.raise_signal(signal.SIGINT)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("swallow", [ctrl_c_in_a_collection, ctrl_c_under_a_bare_except])
def test_a_swallowed_ctrl_c_still_ends_a_command(monkeypatch, swallow):
    steps = []

    def run(_):
        try:
            swallow()
            steps.append("swallowed")
            for _ in range(3000):
                threading.Event().wait(0.01)
            steps.append("ran on")
        finally:
            threading.Event().wait(3 * interrupts.REPEAT_SECONDS)
            steps.append("cleaned up")

    monkeypatch.setattr(export, "run", run)
    assert main(["export", "law.json", "--to", "latex"]) == 130
    assert steps == ["swallowed", "cleaned up"]


def test_ctrl_c_that_an_import_turns_into_another_error_is_ctrl_c():
    with pytest.raises(KeyboardInterrupt), interrupts.insisting():
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            raise ImportError from None


def test_a_search_takes_ctrl_c_over_from_the_command():
    with interrupts.insisting(), (timer := clock.Clock(10)).catching_interrupts():
        signal.raise_signal(signal.SIGINT)
    assert timer.interrupted


@pytest.mark.skipif(sys.platform == "win32", reason="has no such signal")
def test_sigterm_stops_a_distributed_search_and_goes_back_to_its_native_handler(
    monkeypatch, tmp_path
):
    monkeypatch.setattr(jax.distributed, "is_initialized", lambda: True)
    with (tmp_path / "dump").open("w") as dump:
        faulthandler.register(signal.SIGTERM, dump)  # set in C and unknown to `signal`, like XLA's
        with (timer := clock.Clock(10)).catching_interrupts():
            signal.raise_signal(signal.SIGTERM)
        assert (timer.interrupted, (tmp_path / "dump").read_text()) == (True, "")
        signal.raise_signal(signal.SIGTERM)
        faulthandler.unregister(signal.SIGTERM)
    assert "test_faults.py" in (tmp_path / "dump").read_text()


def test_a_failed_checkpoint_write_keeps_the_result_and_the_old_file(monkeypatch, tmp_path):
    def fill_disk(path, _):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    gesr_jax.search(**QUICK, checkpoint=(path := tmp_path / "state.npz"))
    before = path.read_bytes()
    monkeypatch.setattr(Path, "write_bytes", fill_disk)
    with pytest.warns(RuntimeWarning, match=r"state\.npz could not be written \(No space left"):
        assert str(gesr_jax.search(**QUICK, checkpoint=path).best) == "2*x0"
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], before)


@pytest.mark.parametrize("url", ["gs://bucket/state.npz", Path("s3://bucket/state.npz")])
def test_a_url_is_not_taken_for_a_local_folder(monkeypatch, tmp_path, url):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="is a URL"):
        gesr_jax.search(**QUICK, checkpoint=url)


@pytest.mark.skipif(sys.platform != "linux", reason="does not fork")
@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_worker_is_refused_with_the_remedy():
    jax.devices()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        outcome = pool.apply_async(gesr_jax.search, kwds=QUICK)
        with pytest.raises(RuntimeError, match=r"get_context\('spawn'\)"):
            outcome.get(timeout=60)
    assert str(gesr_jax.search(**QUICK).best) == "2*x0"


def test_without_the_cpu_platform_the_accelerator_is_used(monkeypatch):
    devices = jax.local_devices()

    def local_devices(backend=None):
        if backend:
            raise RuntimeError(f"Unknown backend {backend}")
        return devices

    monkeypatch.setattr(jax, "local_devices", local_devices)
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    settings = jax.config.values | {"jax_platforms": "tpu"}
    monkeypatch.setattr(type(jax.config), "values", settings)
    assert place("auto").backend.NAME == "jax"
    with pytest.raises(ValueError, match="JAX_PLATFORMS does not list cpu"):
        place("cpu")


def test_starting_the_devices_is_not_charged_to_the_time_limit(monkeypatch):
    now, local_devices = [0.0], jax.local_devices

    def slow_at_first(**which):
        now[0] = 20.0
        return local_devices(**which)

    monkeypatch.setattr(clock, "perf_counter", lambda: now[0])
    monkeypatch.setattr(jax, "local_devices", slow_at_first)
    result = gesr_jax.search(**QUICK)
    assert (result.seconds, result.compile_seconds) == (0, 20)
