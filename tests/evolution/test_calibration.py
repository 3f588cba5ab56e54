"""`auto` times an accelerator against the host. The emulator stands in for a GPU."""

import jax
import numpy as np
import pytest

import gesr_jax
from gesr_jax import Hardware
from gesr_jax.engine import calibration, clock
from gesr_jax.engine.checking import check_setup
from gesr_jax.kernels import backends, cpu, cuda, store
from gesr_jax.problem.checking import check_problem
from gesr_jax.problem.options import check_options

pytestmark = pytest.mark.skipif(bool(cpu.why_missing()), reason="the C++ kernel is not built")
X = np.random.default_rng(0).uniform(1, 3, (100, 2))
Y = 2.5 * X[:, 0] * np.sin(X[:, 1]) + np.random.default_rng(1).normal(0, 0.1, 100)
QUICK = {"max_evaluations": 600, "guidance": "none", "polish": False}


@pytest.fixture(autouse=True)
def gpu(emulated, monkeypatch, tmp_path):
    monkeypatch.setenv("GESR_CACHE", str(tmp_path))
    monkeypatch.setattr(store, "_in_memory", {})
    monkeypatch.setattr(backends, "default_platform", lambda: "gpu")


def pretend_rates(monkeypatch, **rates):
    """Returns the list of the backends that get timed."""
    timed = []

    def rate(setup):
        timed.append(setup.placement.backend.NAME)
        return rates[timed[-1]]

    monkeypatch.setattr(calibration, "_rate", rate)
    return timed


def chosen(rows=100, evaluations=600, **settings):
    table = check_problem(np.resize(X, (rows, 2)), np.resize(Y, rows))
    setup = check_setup(table, check_options(max_evaluations=evaluations), **settings)
    return setup.placement.backend.NAME


@pytest.mark.parametrize(("rate", "expected"), [(0.1, "cpu"), (1.1, "cpu"), (2, "cuda")])
def test_the_accelerator_must_be_clearly_faster(monkeypatch, rate, expected):
    pretend_rates(monkeypatch, cpu=1, cuda=rate)
    assert chosen() == expected


def test_a_calibration_serves_later_searches_of_its_sizes(monkeypatch):
    timed = pretend_rates(monkeypatch, cpu=1, cuda=2)
    for settings, calibrations in [
        ({}, 1),
        ({"rows": 5000}, 1),  # the first sample has 128
        ({"rows": 20}, 2),
        ({"evaluations": 10**6}, 3),
        ({"fitter": "bfgs"}, 4),
        ({"backend": Hardware(threads=1)}, 5),
        ({"backend": Hardware(population=1024)}, 6),
        ({"rows": 30}, 6),
    ]:
        store._in_memory.clear()
        assert (chosen(**settings), len(timed)) == ("cuda", 2 * calibrations)


def test_nothing_is_timed_where_there_is_no_choice(monkeypatch):
    timed = pretend_rates(monkeypatch)
    assert chosen(backend="jax") == "jax"
    assert chosen(backend=Hardware(devices=1)) == "cuda"
    monkeypatch.setattr(cpu, "why_missing", lambda: "it was not built")
    assert (chosen(), timed) == ("cuda", [])


def test_an_accelerator_that_fails_its_trial_is_left(monkeypatch):
    def out_of_memory(_):
        raise jax.errors.JaxRuntimeError("RESOURCE_EXHAUSTED")

    monkeypatch.setattr(calibration, "_rate", out_of_memory)
    with pytest.warns(RuntimeWarning, match="using the CPU.*RESOURCE_EXHAUSTED"):
        assert chosen() == "cpu"


def test_a_real_calibration_changes_no_formula(monkeypatch):
    monkeypatch.setattr(calibration, "MARGIN", np.inf)
    result = gesr_jax.search(X, Y, **QUICK)
    (rates,) = store._in_memory.values()
    assert [0 < rate < np.inf for rate in rates] == [True, True]
    assert result.front == gesr_jax.search(X, Y, backend="cpu", **QUICK).front


@pytest.mark.parametrize(("winner", "loser"), [("cpu", "cuda"), ("cuda", "cpu")])
def test_a_replay_keeps_the_choice_whatever_a_new_calibration_says(
    monkeypatch, tmp_path, winner, loser
):
    pretend_rates(monkeypatch, **{winner: 9, loser: 1})
    (result := gesr_jax.search(X, Y, **QUICK)).save(tmp_path / "result.json")
    monkeypatch.setenv("GESR_CACHE", "off")
    store._in_memory.clear()
    pretend_rates(monkeypatch, **{winner: 1, loser: 9})
    assert chosen() == loser
    again = gesr_jax.replay(gesr_jax.load(tmp_path / "result.json"), X, Y)
    assert (result.backend, again.backend, again.front) == (winner, winner, result.front)


def test_first_use_is_not_charged_to_the_time_limit(monkeypatch):
    now = [0.0]

    def taking(seconds, answer):
        return lambda *_: now.__setitem__(0, now[0] + seconds) or answer

    monkeypatch.setattr(clock, "perf_counter", lambda: now[0])
    monkeypatch.setattr(cuda, "why_untrusted", taking(100, None))
    monkeypatch.setattr(calibration, "_rate", taking(10, 1))
    result = gesr_jax.search(X, Y, time_limit=5, **QUICK)
    assert (result.seconds, result.compile_seconds, result.evaluations) == (0, 120, 600)


def test_the_default_device_is_respected(monkeypatch):
    monkeypatch.undo()
    monkeypatch.setattr(jax, "default_backend", lambda: "tpu")
    assert backends.choose("auto").NAME == "jax"
    for device in ("cpu", jax.devices("cpu")[0]):
        with jax.default_device(device):
            assert backends.choose("auto").NAME == "cpu"
