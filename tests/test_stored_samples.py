"""Files that earlier releases wrote. `stored_searches` says how."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import stored_searches
from stored_searches import FUNCTIONS, SAVED_RESULTS, SEARCHES

import gesr_jax
from gesr_jax.kernels import cpu

pytestmark = [
    pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel"),
    pytest.mark.filterwarnings("ignore::gesr_jax.DataWarning"),
]
RELEASE, LATER = (Path(__file__).with_name("samples") / name for name in ("0.3.0", "0.4.0"))
RESULTS = [*(RELEASE / f"{name}.json" for name in SAVED_RESULTS), LATER / "units.json"]


def holds(new, old):
    """Asserts that `new` has all that `old` has. A later version may add keys."""
    if isinstance(old, dict):
        for key, value in old.items():
            holds(new[key], value)
    elif isinstance(old, list):
        for pair in zip(new, old, strict=True):
            holds(*pair)
    else:
        np.testing.assert_array_equal(new, old)


def evolution_in(path):
    return state_in(path)["evolution"]


def state_in(path):
    with np.load(path) as file:
        header = json.loads(
            file["header.json"].tobytes(),
            object_hook=lambda entry: file[entry["$array"]] if "$array" in entry else entry,
        )
    return header["state"]


def label(path):
    return f"{path.parent.name}-{path.stem}"


@pytest.mark.parametrize("path", RESULTS, ids=label)
def test_a_stored_result_gives_the_answers_that_it_gave(path):
    result, name = gesr_jax.load(path, FUNCTIONS), path.stem
    expected = json.loads(path.with_name("answers.json").read_text())[name]
    for new, old in zip(stored_searches.answers(result, name), expected, strict=True):
        text = old.get("text") or old["summary"].splitlines()[0]  # 0.3.0's had every digit
        assert (new["text"], new["latex"]) == (text, old["latex"])
        for key in ("predictions", "lower"):
            np.testing.assert_allclose(new[key], old[key], rtol=1e-10)


@pytest.mark.parametrize(
    "path", [*RESULTS, LATER / "formula.json", RELEASE.parent / "system-v1.json"], ids=label
)
def test_saving_a_stored_result_again_loses_nothing(path, tmp_path):
    gesr_jax.load(path, FUNCTIONS).save(tmp_path / "again.json")
    old, new = (json.loads(file.read_text()) for file in (path, tmp_path / "again.json"))
    del old["version"], old["checksum"]
    holds(new, old)


@pytest.mark.parametrize(("name", "is_reduced"), [("symmetries", False), ("enumeration", True)])
def test_the_sources_of_a_stored_checkpoint_keep_their_work(name, is_reduced, tmp_path):
    path = shutil.copy(RELEASE / f"{name}.npz", tmp_path)
    stored_searches.search(name, path, SEARCHES[name][-1])
    old, new = evolution_in(RELEASE / f"{name}.npz"), state_in(path)["sources"]
    holds(new["memories"]["symmetry detection"]["processes"][0], old["scout"]["surrogates"])
    assert new["reduction"] == old["planner"]["frame"]
    assert ("symmetry detection" in new["ended"]) == bool(new["reduction"]) == is_reduced


@pytest.mark.parametrize("name", sorted(path.stem for path in RELEASE.glob("*.npz")))
def test_a_stored_checkpoint_opens_whole_and_carries_on(name, tmp_path):
    path, caught_at = shutil.copy(RELEASE / f"{name}.npz", tmp_path), SEARCHES[name][-1]
    before = stored_searches.search(name, path, caught_at)
    old = evolution_in(RELEASE / f"{name}.npz")
    del old["scout"], old["planner"]  # these are now the sources' state
    old["is_shortening"] = bool(old.pop("only_plan"))
    old["islands"] = [{key: island[key] for key in ("plan", "salt")} for island in old["islands"]]
    for island in old["islands"]:
        del island["plan"]["operators"]  # each now has them all
    turn, new = old.pop("guide_turn"), evolution_in(path)
    assert (new["paces"] and new["paces"][0]["editors"]["waited"]) == turn
    holds(new, old)

    seen = []
    after = stored_searches.search(name, path, caught_at + 2500, callback=seen.append)
    assert before.evaluations == caught_at < seen[0].evaluations <= after.evaluations
    assert after.front[-1].loss <= 1.1 * before.front[-1].loss
    assert (after.stop_reason == "exact") == (name in ("residual", "shortening"))


@pytest.mark.parametrize(
    ("name", "version"), [("units", 3), ("enumeration", 3), ("paced", 4), ("part", 5)]
)
def test_a_checkpoint_of_a_later_format_opens_whole_and_carries_on(name, version, tmp_path):
    path, caught_at = shutil.copy(LATER / f"{name}.npz", tmp_path), SEARCHES[name][-1]
    stored_searches.search(name, path, caught_at)
    old = state_in(LATER / f"{name}.npz")
    for source in ("guesses", "small functions"):  # with no memory, these start afresh
        old["sources"]["ended"].pop(source, None)
    if version == 3:
        old["evolution"]["paces"] = old["evolution"].pop("guide_turn")  # no guide had joined
    elif version == 4:
        assert old["evolution"]["paces"][0].keys() == {"editors", "insertion"}
    else:
        assert old["sources"]["change"]["context"]
    new = state_in(path)
    # Another NumPy may round the same guess differently, which then joins the pool again.
    del new["examined"][len(old["examined"]) :]
    holds(new, old)
    seen = []
    stored_searches.search(name, path, caught_at + 2500, callback=seen.append)
    assert seen[0].evaluations > caught_at
