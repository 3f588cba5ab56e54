"""Saved results, replays and checkpoints. tests/samples holds a file of each released format."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest

import gesr_jax
from gesr_jax.editors import Guidance
from gesr_jax.fitters import LevenbergMarquardt
from gesr_jax.kernels import cpu
from gesr_jax.sources.enumeration import Enumeration
from gesr_jax.sources.symmetries import SymmetryDetection

pytestmark = pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel")
SAMPLES = Path(__file__).with_name("samples")
# Exact in binary, so that the samples' hash of the data is the same everywhere.
STEPS = np.arange(60)
TABLE = {"mass": 1 + STEPS / 16, "speed (m/s)": 1 + STEPS * 7 % 60 / 32}
Y = TABLE["mass"] * TABLE["speed (m/s)"] ** 2 / 2 + (STEPS * 37 % 61 - 30) / 256

EARLY = gesr_jax.Config(sources=(SymmetryDetection(after=500), Enumeration(after=500)))


def search(**options):
    return gesr_jax.search(TABLE, Y, **{"max_evaluations": 12_000} | options)


def facts(formula):
    low, high = formula.prediction_interval(TABLE)
    parts = (formula.predict(TABLE), low, high, formula.covariance)
    return [formula.summary(), formula.target, formula.description_length, *parts]


@pytest.fixture(scope="module")
def result():
    return search(seed=3, fitter=LevenbergMarquardt(steps=6), operators=["+", "*", "/", "square"])


def test_a_saved_result_comes_back_whole(result, tmp_path):
    result.save(tmp_path / "new" / "result.json")
    loaded = gesr_jax.load(tmp_path / "new" / "result.json")
    assert loaded == result
    assert any(member is loaded.best for member in loaded.front)
    np.testing.assert_equal(*([facts(formula) for formula in r.front] for r in (loaded, result)))
    assert (loaded.options["seed"], loaded.versions["gesr-jax"]) == (3, gesr_jax.__version__)
    assert [file.name for file in (tmp_path / "new").iterdir()] == ["result.json"]


def test_a_saved_fit_keeps_what_is_not_finite(tmp_path):
    with pytest.warns(RuntimeWarning, match="cannot determine"):
        formula = gesr_jax.fit("a * b * mass + c", TABLE, Y, sigma=0.1)
    formula.save(tmp_path / "fit.json")
    json.loads((tmp_path / "fit.json").read_text(), parse_constant=pytest.fail)
    np.testing.assert_equal(facts(gesr_jax.load(tmp_path / "fit.json")), facts(formula))


def test_saving_goes_to_the_home_folder_and_through_a_link(result, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / "real.json").write_text("old")
    (tmp_path / "link.json").symlink_to("real.json")
    result.save("~/link.json")
    assert (gesr_jax.load("~/real.json"), (tmp_path / "link.json").is_symlink()) == (result, True)


def test_a_failed_save_leaves_the_old_file(result, tmp_path, monkeypatch):
    (path := tmp_path / "result.json").write_text("old")

    def fill_the_disk(self, content):
        self.write_text("half")
        raise OSError("No space left on device")

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(OSError, match="No space"):
        result.save(path)
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "old")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda text: text[: len(text) // 2], "is damaged"),
        (lambda text: "", "is damaged"),
        (lambda text: "[1]", "is not a gesr-jax result"),
        (lambda text: text.replace('"version": 1', '"version": 99'), "version 99, newer"),
        (lambda text: text.replace('"r2": 0.9', '"r2": 0.8'), "do not match its checksum"),
        (lambda text: text.replace('"checksum"', '"check"'), "it lacks 'checksum'"),
    ],
)
def test_a_damaged_or_newer_result_is_refused_and_left(tmp_path, change, message):
    text = change((SAMPLES / "result-v1.json").read_text())
    (path := tmp_path / "result.json").write_text(text)
    with pytest.raises(ValueError, match=message):
        gesr_jax.load(path)
    assert path.read_text() == text


def test_the_stored_samples_open(tmp_path):
    result, formula = (gesr_jax.load(SAMPLES / f"{kind}-v1.json") for kind in ("result", "formula"))
    assert (str(result.best), result.evaluations) == ("0.5*mass*`speed (m/s)`**2", 12_000)
    assert result.best.loss == pytest.approx(np.mean((result.predict(TABLE) - Y) ** 2))
    assert formula.constants == {"a": pytest.approx(0.5, abs=1e-3)}
    assert 0 < formula.standard_errors["a"] < 1e-3
    reformatted = json.dumps(json.loads((SAMPLES / "result-v1.json").read_text()), sort_keys=True)
    (tmp_path / "result.json").write_text(reformatted)
    assert gesr_jax.load(tmp_path / "result.json") == result


@pytest.mark.parametrize("strategy", ["archive", "paper"])
def test_the_stored_checkpoints_carry_on(tmp_path, strategy):
    path = shutil.copy(SAMPLES / f"checkpoint-v1-{strategy}.npz", tmp_path)
    seen, how = [], {"strategy": strategy, "guidance": "none", "fitter": "lm"}
    result = search(checkpoint=path, max_evaluations=14_000, callback=seen.append, **how)
    assert 12_000 < seen[0].evaluations < result.evaluations == 14_000
    assert result.best.r2 > 0.999


def test_the_stored_checkpoint_with_a_reduction_carries_on(tmp_path):
    path, seen = shutil.copy(SAMPLES / "checkpoint-v2.npz", tmp_path), []
    result = search(
        checkpoint=path, max_evaluations=14_000, callback=seen.append, guidance="none", config=EARLY
    )
    assert 12_000 < seen[0].evaluations < result.evaluations == 14_000
    assert result.best.r2 > 0.999


def test_a_search_resumes_wherever_its_sources_are():
    state = gesr_jax.Checkpoint()
    how = {"max_evaluations": 20_000, "guidance": "none", "config": EARLY}
    for last in (3, 7, 30):  # while they reduce, match, and have ended
        cut = search(checkpoint=state, callback=lambda now, n=last: now.generations >= n, **how)
        assert cut.stop_reason == "callback"
    assert search(checkpoint=state, **how).front == search(**how).front


def test_a_search_resumes_just_as_a_formula_has_come_close(tmp_path):
    y = TABLE["mass"] * TABLE["speed (m/s)"] + 1e-7 * (STEPS * 37 % 61)
    how = {"max_evaluations": 3000, "guidance": "none", "progress": False}

    def arrays(name, callback=None):
        gesr_jax.search(TABLE, y, checkpoint=tmp_path / name, callback=callback, **how)
        with np.load(tmp_path / name) as stored:
            return {key: stored[key] for key in stored if key != "header.json"}

    arrays("cut", lambda now: now.front[-1].loss < 1e-9)
    np.testing.assert_equal(arrays("cut"), arrays("whole"))


def test_a_search_cut_by_the_clock_replays_from_its_file(tmp_path):
    first = search(max_evaluations=None, time_limit=1e6, callback=lambda now: now.generations > 5)
    first.save(tmp_path / "result.json")
    loaded = gesr_jax.load(tmp_path / "result.json")
    again = gesr_jax.replay(loaded, TABLE, Y)
    assert (again.front, again.evaluations) == (first.front, first.evaluations)
    with pytest.raises(ValueError, match="other data"):
        gesr_jax.replay(loaded, TABLE, Y + 1)


class Killed(Exception):
    pass


@pytest.mark.parametrize(
    "options",
    [
        {"max_evaluations": 40_000},
        {"max_evaluations": 8000, "guidance": Guidance(mutation=1 / 48, crossover=0, after=900)},
        {"max_evaluations": 4000, "strategy": "paper", "guidance": "none", "fitter": "lm"},
    ],
)
def test_a_killed_search_resumes_to_the_same_end(tmp_path, options):
    def die(now):
        if now.evaluations > 0.7 * options["max_evaluations"]:
            raise Killed

    eager = gesr_jax.Config(saving_pause=0.02, saving_share=1e9)
    with pytest.raises(Killed):
        search(checkpoint=tmp_path / "state", callback=die, config=eager, **options)
    seen, whole = [], search(**options)
    resumed = search(checkpoint=tmp_path / "state", callback=seen.append, **options)
    assert seen[0].generations > 1
    assert (resumed.front, resumed.guided_evaluations) == (whole.front, whole.guided_evaluations)


def test_a_search_of_a_noisy_table_is_resumed():
    """One search is cut on more rows, and again as it refines."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-3, 3, (500, 2))
    y, how = X[:, 0] + rng.standard_normal(500), {"max_evaluations": 400_000, "guidance": "none"}
    state = gesr_jax.Checkpoint()
    for stop in (lambda now: now.evaluations > 280_000, lambda now: now.evaluations > 360_000):
        assert gesr_jax.search(X, y, checkpoint=state, callback=stop, **how).evaluations < 400_000
        state = pickle.loads(pickle.dumps(state))
    resumed = gesr_jax.search(X, y, checkpoint=state, **how)
    assert resumed.front == gesr_jax.search(X, y, **how).front


def test_a_finished_search_is_repeated_or_extended(tmp_path):
    first, seen = search(checkpoint=tmp_path / "state", max_evaluations=600), []
    same = search(checkpoint=tmp_path / "state", max_evaluations=600, callback=seen.append)
    assert (same.front, seen) == (first.front, [])
    longer = search(checkpoint=tmp_path / "state")
    assert (longer.evaluations, longer.front[-1].loss < first.front[-1].loss) == (12_000, True)


def test_an_exact_search_stays_finished(tmp_path):
    y = TABLE["mass"] * np.sin(TABLE["speed (m/s)"]) + 1e-7 * TABLE["mass"] ** 2
    first, again = (
        gesr_jax.search(TABLE, y, max_evaluations=10**6, checkpoint=tmp_path / "state")
        for _ in range(2)
    )
    assert (again.best, again.evaluations) == (first.best, first.evaluations)
    assert again.stop_reason == "exact"


@pytest.mark.parametrize(
    ("change", "options", "message"),
    [
        (bytes, {"weights": 1 + STEPS}, "belongs to other data"),
        (bytes, {"seed": 1}, "was made with seed=0, not 1"),
        (lambda content: content[:-40], {}, "is damaged"),
        (lambda content: content[:900] + b"?" + content[901:], {}, "is damaged"),
        (lambda _: b"a,b\n1,2\n", {}, "is not a gesr-jax checkpoint"),
    ],
)
def test_a_checkpoint_that_does_not_suit_is_refused_and_left(tmp_path, change, options, message):
    content = change((SAMPLES / "checkpoint-v1-archive.npz").read_bytes())
    (path := tmp_path / "state").write_bytes(content)
    with pytest.raises(ValueError, match=message):
        search(checkpoint=path, **options)
    assert path.read_bytes() == content


def test_a_newer_checkpoint_is_refused(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr("gesr_jax.engine.checkpoints.VERSION", 99)
        search(checkpoint=tmp_path / "state", max_evaluations=100)
    with pytest.raises(ValueError, match="version 99, newer than this release"):
        search(checkpoint=tmp_path / "state")
