"""The CUDA kernels are compiled and checked once. The emulator stands in for them."""

import importlib.metadata
import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from types import SimpleNamespace

import jax
import pytest

from gesr_jax.kernels import backends, cache, cuda, cuda_check, nvcc, store
from gesr_jax.kernels.native import Kernel, Library

# Passes each call on to the emulator, and commits a FAULT after a fit.
FAULTY_LIBRARY = """
#include <cstdlib>
#include <dlfcn.h>
#include "xla/ffi/api/c_api.h"
static XLA_FFI_Error* emulated(const char* name, XLA_FFI_CallFrame* frame) {
  return ((XLA_FFI_Handler*)dlsym(dlopen(EMULATOR, RTLD_NOW), name))(frame);
}
extern "C" {
XLA_FFI_Error* gesr_evaluate(XLA_FFI_CallFrame* frame) { return emulated(__func__, frame); }
XLA_FFI_Error* gesr_score(XLA_FFI_CallFrame* frame) { return emulated(__func__, frame); }
XLA_FFI_Error* gesr_fit(XLA_FFI_CallFrame* frame) {
  XLA_FFI_Error* error = emulated(__func__, frame);
  if (frame->extension_start) return error;  // XLA only asks about the handler
  float* losses = (float*)((XLA_FFI_Buffer*)frame->rets.rets[1])->data;
  FAULT;
  return error;
}
}
"""


def forget():
    """What a new process would not know."""
    store._in_memory.clear()
    cuda._why_failed.cache_clear()
    backends._warn_once.cache_clear()


@pytest.fixture(autouse=True)
def first_use(monkeypatch, tmp_path):
    monkeypatch.setenv("GESR_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(cuda, "HAS_PASSED_ON_A_GPU", False)
    forget()
    yield
    forget()


@pytest.fixture
def children(monkeypatch):
    """The commands that were run."""
    commands, run = [], subprocess.run
    monkeypatch.setattr(subprocess, "run", lambda c, **how: commands.append(c) or run(c, **how))
    return commands


def stand_in(monkeypatch, build):
    monkeypatch.setattr(cuda, "KERNEL", Kernel("cuda", Library("stand_in", "cpu", "", build)))


@pytest.mark.filterwarnings("error")
def test_auto_takes_kernels_that_pass_and_checks_them_once(emulated, children):
    for _ in range(2):
        assert backends.choose("auto", "gpu") is cuda.KERNEL
        forget()
    assert len(children) == 1


@pytest.mark.parametrize(
    ("fault", "reason"), [("losses[7] *= 1.5", "their fits differ"), ("abort()", "signal 6")]
)
def test_auto_says_why_it_leaves_faulty_kernels(
    emulated, children, monkeypatch, tmp_path, fault, reason
):
    path, emulator = tmp_path / "faulty.so", cuda.KERNEL.library.path
    command = ["c++", "-shared", "-fPIC", "-isystem", jax.ffi.include_dir(), f"-DFAULT={fault}"]
    command += [f'-DEMULATOR="{emulator}"', "-xc++", "-", "-ldl", "-o", path]
    subprocess.run(command, input=FAULTY_LIBRARY, text=True, check=True)
    children.clear()
    stand_in(monkeypatch, lambda: str(path))
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match=f"not using its CUDA kernels.*{reason}"):
            assert backends.choose("auto", "gpu").NAME == "jax"
        forget()
    assert len(children) == 1
    assert "loaded" not in vars(cuda.KERNEL.library)
    monkeypatch.setattr(cuda, "why_missing", lambda: None)
    with pytest.warns(RuntimeWarning, match=f"asks for them, but.*{reason}"):
        assert backends.choose("cuda") is cuda.KERNEL


def test_a_check_that_could_not_start_is_tried_again(emulated, children, monkeypatch):
    monkeypatch.setattr(cuda_check, "MOST_SECONDS", 0.01)
    for _ in range(2):
        with pytest.warns(RuntimeWarning, match="could not be checked .no answer"):
            assert backends.choose("auto", "gpu").NAME == "jax"
        forget()
    assert len(children) == 2


def test_the_switch_of_0_3_0_skips_the_check(emulated, children, monkeypatch):
    monkeypatch.setattr(cuda, "HAS_PASSED_ON_A_GPU", True)
    assert (backends.choose("auto", "gpu").NAME, children) == ("cuda", [])


@pytest.fixture
def compiler(monkeypatch, tmp_path):
    """A wheel whose nvcc writes its arguments as the library."""
    (script := tmp_path / "nvidia/cu13/bin/nvcc").parent.mkdir(parents=True)
    script.write_text('#!/bin/sh\nfor last; do :; done\necho "$@" > "$last"\n')
    script.chmod(0o700)
    wheel = SimpleNamespace(version="13.0", locate_file=tmp_path.joinpath)
    find = importlib.metadata.distribution
    monkeypatch.setattr(
        importlib.metadata, "distribution", lambda name: wheel if "nvcc" in name else find(name)
    )
    sources = shutil.copytree(Path(__file__).parents[2] / "kernels/src", tmp_path / "src")
    monkeypatch.setattr(nvcc, "installed", lambda _: sources)
    return script


def test_the_kernels_are_compiled_once_for_each_gpu_and_source(compiler, children, tmp_path):
    def library(*capabilities):
        forget()
        return Path(nvcc.library_for(capabilities)).read_text()

    assert library("9.0", "9.0").count("arch=compute_90,code=sm_90") == 1
    assert library("9.0") == library("9.0", "9.0")
    assert len(children) == 1
    assert "sm_120" in library("12.0")
    (tmp_path / "src/warp/warp.h").write_text("// a later release")
    library("9.0")
    assert len(children) == 3


def test_a_failed_compilation_runs_once_and_is_not_stored(compiler, children, monkeypatch):
    compiler.write_text("#!/bin/sh\necho 'gcc: No such file' >&2; exit 1\n")
    stand_in(monkeypatch, lambda: nvcc.library_for(["9.0"]))
    with pytest.warns(RuntimeWarning, match=r"needs g\+\+, failed: gcc: No such file"):
        assert backends.choose("auto", "gpu").NAME == "jax"
    with pytest.raises(ValueError, match="gcc: No such file"):
        backends.choose("cuda")
    assert len(children) == 1
    assert not list(cache.folder().iterdir())


def test_the_extra_compiles_with_the_flags_of_cmake():
    recipe = (Path(__file__).parents[2] / "kernels/CMakeLists.txt").read_text()
    command = recipe.partition('COMMAND "${GESR_NVCC}"')[2].partition("-isystem")[0]
    leave_the_code_alone = {"-lineinfo", "--threads", "0", "--resource-usage"}
    assert set(command.split()) - leave_the_code_alone == set(nvcc._FLAGS)


def test_without_the_extra_auto_names_it(monkeypatch):
    monkeypatch.setattr(nvcc, "installed", lambda _: None)
    library = Library("stand_in", "cpu", cuda._IF_ABSENT, lambda: nvcc.library_for(["9.0"]))
    monkeypatch.setattr(cuda, "KERNEL", Kernel("cuda", library))
    with pytest.warns(RuntimeWarning, match=r"extra \[cuda\]"):
        assert backends.choose("auto", "gpu").NAME == "jax"


@pytest.mark.parametrize(
    "damaged",
    [lambda _: b"", lambda old: old[:-5], lambda old: old[:20] + bytes([old[20] ^ 1]) + old[21:]],
)
def test_a_damaged_entry_is_replaced(damaged):
    store.remembered("key", lambda: "the first answer")
    (path,) = cache.folder().iterdir()
    path.write_bytes(damaged(path.read_bytes()))
    for answer in ("second", "third"):
        forget()
        assert store.remembered("key", answer.upper) == "SECOND"


def test_writers_at_once_leave_one_whole_entry():
    answers = [bytes([index]) * 500_000 for index in range(8)]
    with ThreadPoolExecutor(8) as pool:
        assert {*pool.map(lambda a: store.remembered("key", lambda: a), answers)} <= {*answers}
    forget()
    assert store.remembered("key", bytes) in answers
    assert len(list(cache.folder().iterdir())) == 1


def test_a_new_entry_makes_room_within_the_caches_limit(monkeypatch):
    monkeypatch.setattr(cache, "MOST_BYTES", 1500)
    for key in ("old", "new"):
        store.remembered(key, lambda: os.urandom(1000))  # which does not compress
    assert [path.stem for path in cache.folder().iterdir()] == ["new"]


def test_with_the_cache_off_a_process_still_remembers(monkeypatch):
    monkeypatch.setenv("GESR_CACHE", "off")
    assert [store.remembered("key", word.upper) for word in "ab"] == ["A", "A"]


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="there is an accelerator")
def test_a_machine_with_only_a_cpu_imports_none_of_it():
    program = (
        "import sys, numpy as np, gesr_jax; gesr_jax.search(np.arange(9.0)[:, None], np.ones(9)); "
        "print(*sys.modules)"
    )
    modules = subprocess.check_output([sys.executable, "-c", program], text=True).split()
    assert "gesr_jax.engine.setup" in modules
    unwanted = ("kernels.store", "kernels.nvcc", "kernels.cuda_check", "engine.calibration")
    assert not {f"gesr_jax.{name}" for name in unwanted} & set(modules)
