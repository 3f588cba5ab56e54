"""The cache of compiled functions: what finds an entry, what must not, and what it survives."""

import dataclasses
import errno
import functools
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from gesr_jax import Operator
from gesr_jax.evolution import generation
from gesr_jax.fitters import LevenbergMarquardt
from gesr_jax.kernels import cache, cache_keys, cpu, portable
from gesr_jax.kernels.extended import extend
from gesr_jax.kernels.native import Kernel, Library
from gesr_jax.language.custom import tokens_for

X = np.arange(5, dtype=np.float32)
HOST = jax.local_devices(backend="cpu")[:1]


@pytest.fixture
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("GESR_CACHE", str(tmp_path))
    return tmp_path / "compiled"


def is_traced(power=2):
    """Whether a function had to be traced. Either way it must give the right values."""
    traces = []

    def function(x):
        traces.append(x)
        return jnp.cumsum(x**power)

    with jax.default_device(HOST[0]):
        compiled, outputs = cache.load_or_compile(function, ("powers", power), [X], HOST)
    np.testing.assert_array_equal(compiled.result()(X), np.cumsum(X**power))
    assert (outputs.shape, outputs.dtype) == (X.shape, X.dtype)
    return bool(traces)


def key(identity=(generation.fit,), arguments=(X,)):
    return cache_keys.key_of(identity, arguments, HOST)


def test_a_function_is_traced_once_and_settings_stay(home):
    before = dict(jax.config.values)
    assert [is_traced(), is_traced(), is_traced(3), is_traced()] == [True, False, True, False]
    assert jax.config.values == before
    assert home.stat().st_mode & 0o077 == 0


@pytest.mark.parametrize(
    "damage",
    [
        lambda content: b"",
        lambda content: content[:-1],
        lambda content: content[:900] + bytes([content[900] ^ 1]) + content[901:],
    ],
)
def test_a_damaged_entry_is_replaced(home, damage):
    is_traced()
    (entry,) = home.iterdir()
    entry.write_bytes(damage(entry.read_bytes()))
    # JAX's own cache is on in the tests, and must not supply the second entry.
    assert [is_traced(), is_traced()] == [True, False]


def test_an_entry_that_xla_refuses_is_compiled_under_the_callers_settings(home, monkeypatch):
    def refuse(*_):
        raise RuntimeError("Symbols not found")

    def halved(x):
        with jax.enable_x64(True), jax.default_device(HOST[0]):
            return cache.load_or_compile(lambda a: a / 2, "halved", [x], HOST)[0].result()(x)

    x = np.float64([1 + 1e-12])
    assert np.asarray(halved(x)) == np.asarray(halved(x)) == x / 2
    monkeypatch.setattr(cache.serialize_executable, "deserialize_and_load", refuse)
    assert np.asarray(halved(x)) == x / 2 and not list(home.iterdir())


def test_a_full_disk_leaves_nothing_and_stops_nothing(home, monkeypatch):
    def fill_the_disk(path, content):
        path.touch()
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    assert is_traced() and not list(home.iterdir())


def test_a_read_only_cache_is_read(home, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EROFS, "Read-only file system")

    is_traced()
    monkeypatch.setattr(os, "utime", refuse)
    monkeypatch.setattr(os, "access", lambda *_: False)  # root may write whatever the mode
    assert [is_traced(), is_traced(3), len(list(home.iterdir()))] == [False, True, 1]


def test_it_is_off_on_request_where_it_cannot_be_made_and_where_others_can_write(home, monkeypatch):
    is_traced()
    home.chmod(0o777)
    assert is_traced()
    monkeypatch.chdir(home)
    (home / "file").touch()
    for setting in ("off", str(home / "file")):
        monkeypatch.setenv("GESR_CACHE", setting)
        assert is_traced() and is_traced()
    assert len(list(home.iterdir())) == 2


def test_the_least_recently_used_entries_make_room(home, monkeypatch):
    is_traced(2), is_traced(3)
    for entry in home.iterdir():
        os.utime(entry, (1, 1))
    monkeypatch.setattr(cache, "MOST_BYTES", int(2.5 * entry.stat().st_size))
    (home / "notes.txt").write_text("not an entry")
    assert [is_traced(2), is_traced(4), is_traced(2), is_traced(4)] == [False, True, False, False]
    assert len(list(home.iterdir())) == 3 and (home / "notes.txt").exists()


def test_several_writers_at_once_leave_one_whole_entry(home):
    with ThreadPoolExecutor(4) as pool:
        assert any(list(pool.map(is_traced, [2] * 8)))
    assert not is_traced() and len(list(home.iterdir())) == 1


def test_nothing_is_kept_once_the_sources_have_changed_under_a_process(home, monkeypatch):
    monkeypatch.setattr(cache_keys, "_sources", lambda: "edited")
    assert is_traced() and not list(home.iterdir())


def test_whatever_can_change_the_code_changes_the_key(tmp_path, monkeypatch):
    keys = [key(), key(arguments=(X[:4],)), key(arguments=(X.astype(int),)), key(arguments=[X])]
    fitters = [LevenbergMarquardt(), LevenbergMarquardt(steps=3)]
    for static in (1, 1.0, True, portable, cpu.KERNEL, generation.select, *fitters):
        keys.append(key((generation.fit, static)))
    for name in ("one build", "another"):
        (tmp_path / name).write_text(name)
        monkeypatch.setenv("GESR_CPU_LIBRARY", str(tmp_path / name))
        keys.append(key((generation.fit, Kernel("cpu", Library("cpu", "cpu", "")))))
    for setting in (jax.enable_x64(True), jax.default_matmul_precision("bfloat16")):
        with setting:
            keys.append(key())
    monkeypatch.setenv("XLA_FLAGS", "--xla_cpu_enable_fast_math=true")
    keys.append(key())
    for name in ("_processor", "_versions", "_SOURCES_AT_IMPORT"):
        monkeypatch.setattr(cache_keys, name, lambda: "other")
        keys.append(key())
    assert all(keys) and len(set(keys)) == len(keys)


def test_a_users_code_is_known_by_its_content_or_not_at_all():
    @dataclasses.dataclass(frozen=True)
    class Mine(LevenbergMarquardt):
        pass

    def with_operator(backend, function):
        (token,) = tokens_for([Operator("f", function)])
        return key(extend(backend, (token.operator,), None, np.float32))

    disguised = functools.wraps(generation.fit)(lambda: None)
    assert {key(Mine()), key((is_traced,)), key(disguised), key(np)} == {None}
    assert with_operator(portable, jnp.sin) is None
    functions = (lambda a: 2 * a, lambda a: 2 * a, lambda a: 3 * a)
    first, same, other = (with_operator(cpu.KERNEL, function) for function in functions)
    assert first == same != other


SEARCH = """
import jax, numpy as np, gesr_jax
events = []
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
X = np.random.default_rng(0).uniform(-3, 3, (40, 2))
y = np.sin(X[:, 0] * X[:, 1]) ** 3 + np.exp(X[:, 0])
result = gesr_jax.search(X, y, max_evaluations=1500, seed=1, polish=False, prior="uniform")
print(sum("compile" in name for name in events), [(str(f), f.loss) for f in result.front])
"""


@pytest.mark.skipif(bool(cpu.why_missing()), reason="the C++ kernel is not built")
def test_a_second_process_traces_nothing_and_finds_the_same(home):
    outputs = (subprocess.check_output([sys.executable, "-c", SEARCH], text=True) for _ in range(2))
    (first_traces, first), (traces, second) = (output.split(" ", 1) for output in outputs)
    assert int(first_traces) > 0 == int(traces) and first == second


SOLVE = """
import jax, numpy as np
from gesr_jax.kernels import cache
def root(matrix):
    print("traced")
    return jax.numpy.linalg.cholesky(matrix)
matrix, host = 4 * np.eye(2, dtype=np.float32), jax.local_devices(backend="cpu")[:1]
with jax.default_device(host[0]):
    print(cache.load_or_compile(root, "root", [matrix], host)[0].result()(matrix).tolist())
"""


def test_a_second_process_can_call_lapack_as_the_jax_machine_does(home):
    outputs = (subprocess.check_output([sys.executable, "-c", SOLVE], text=True) for _ in range(2))
    assert list(outputs) == ["traced\n[[2.0, 0.0], [0.0, 2.0]]\n", "[[2.0, 0.0], [0.0, 2.0]]\n"]
