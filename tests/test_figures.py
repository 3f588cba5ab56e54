"""search/figures.py: resuming, refusing rows of other conditions, and the tables that it writes."""

import importlib
import json
import re
import sys
from pathlib import Path

import pytest

SEARCH = Path(__file__).parents[1] / "search"
NOW = {"commit": "abc1234", "package": ["aaa", "bbb"], "python": "3.11", "jax": "0.10"}
NOW |= {"processor": "Z80", "cores": 2, "gesr-jax": "0.3.0"}
PAGE = "Before.\n<!-- figures: hard -->\nOld.\n<!-- end -->\nBetween.\n"
PAGE += "<!-- figures: nist -->\n<!-- end -->\nAfter.\n"
# Stands in for run.py. It recovers two laws of three, and stops after one while `fault` exists.
SCRIPT = """
import sys
from pathlib import Path
sys.path.insert(0, {search!r})
from journal import Journal
here, journal = Path(__file__).parent, Journal(Path(sys.argv[-1]))
for law in range(3):
    if not journal.find(key := {{"problem": f"hard/{{law}}"}}):
        with (here / "searches").open("a") as log:
            print(sys.argv[1], law, file=log)
        journal.add(key, {{"recovered": law > 0, "seconds": law}})
    if sys.argv[1] == "ours" and (here / "fault").exists():
        sys.exit(1)
"""


@pytest.fixture
def figures(monkeypatch):
    monkeypatch.syspath_prepend(SEARCH)
    yield importlib.import_module("figures")
    for path in SEARCH.glob("*.py"):  # names such as `run` must not shadow another test's
        if getattr(sys.modules.get(path.stem), "__file__", None) == str(path):
            del sys.modules[path.stem]


@pytest.fixture
def run(figures, monkeypatch, tmp_path):
    """Runs the command under the given conditions, and gives the searches that it made."""
    script, log = tmp_path / "script.py", tmp_path / "searches"
    script.write_text(SCRIPT.format(search=str(SEARCH)))
    (tmp_path / "page.md").write_text(PAGE)
    measurements = {
        "hard-held-out": figures.Measurement(["DIR/script.py ours"]),
        "hard-held-out-baseline": figures.Measurement(["DIR/script.py theirs"], "baseline"),
    }
    monkeypatch.setattr(figures, "MEASUREMENTS", measurements)
    monkeypatch.setattr(figures, "PAGES", [tmp_path / "page.md"])

    def command(*flags, **changes):
        monkeypatch.setattr(figures, "conditions", lambda python: NOW | changes)
        log.write_text("")
        places = [f"--data={tmp_path}", f"--baseline={sys.executable}", f"--out={tmp_path}/rows"]
        figures.main([*places, *flags])
        return log.read_text().splitlines()

    return command


def test_a_failure_stops_no_later_measurement_and_is_resumed(run, tmp_path):
    (tmp_path / "fault").touch()
    with pytest.raises(SystemExit, match=r"Not complete: hard-held-out\."):
        run()
    assert "| `hard:held-out` | not measured | 2 of 3 |" in (tmp_path / "page.md").read_text()
    (tmp_path / "fault").unlink()
    assert run() == ["ours 1", "ours 2"]
    assert run(commit="a change of the docs") == []
    page = (tmp_path / "page.md").read_text()
    assert "| `hard:held-out` | 2 of 3 | 2 of 3 | 1.0 | 1.0 |" in page
    assert "hard:tuning" not in page and "Not measured." in page
    assert re.sub(r"(?s)<!-- figures.*?end -->\n", "", page) == "Before.\nBetween.\nAfter.\n"


@pytest.mark.parametrize(
    ("change", "repeated"),
    [({"package": ["ccc", "bbb"]}, {"ours"}), ({"processor": "6502"}, {"ours", "theirs"})],
)
def test_rows_of_other_code_or_another_machine_are_refused(run, change, repeated):
    run()
    with pytest.raises(SystemExit, match=f"hard-held-out: {next(iter(change))}"):
        run(**change)
    assert run("--report", **change) == []
    assert {search.split()[0] for search in run("--discard", **change)} == repeated


def test_a_report_refuses_rows_that_were_mixed_by_hand(run, tmp_path):
    run()
    path = tmp_path / "rows" / "hard-held-out-baseline.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"cores": 64}))
    with pytest.raises(SystemExit, match="hard-held-out-baseline: cores"):
        run("--report")


def test_the_pages_have_a_place_for_every_table(figures):
    report = importlib.import_module("figures_report")
    texts = (page.read_text("utf-8") for page in figures.PAGES)
    marked = [match[2] for text in texts for match in report.BLOCK.finditer(text)]
    assert sorted(marked) == sorted(report.tables({}, {}))


def test_a_crash_counts_as_a_miss(figures):
    rows = [
        {"name": "A", "half": "tuning", "passes": True, "best": "2*x0"},
        {"name": "B", "half": "held-out", "passes": False, "failed": "size", "best": "x0**9"},
        {"name": "C", "half": "tuning", "error": "ValueError()"},
    ]
    tables = importlib.import_module("figures_report").tables({"experts": rows}, {})
    assert "| `best` passes | 1 of 3 | 1 of 2 | 0 of 1 |" in tables["experts"]
    assert "| B | no: size | `x0**9` |\n| C | no: error |" in tables["formulas"]


def test_the_rate_on_two_cores_is_given_over_both_others(figures):
    row = {"one": 2e5, "two": 3e5, "baseline": 1e5, "same_work": 1.4, "serial": 0.2, "predicted": 4}
    table = importlib.import_module("figures_report").tables({"cores": [row]}, {})["cores"]
    assert "on one core | 1.50 |" in table and "baseline's rate on two cores | 3.00 |" in table


def test_a_crash_of_the_baseline_is_shown_beside_its_misses(figures):
    rows = {"hard-tuning-baseline": [{"recovered": False, "error": "ImportError()"}] * 2}
    records = {"hard-tuning-baseline": NOW | {"by": "baseline"}}
    table = importlib.import_module("figures_report").tables(rows, records)["conditions"]
    assert "| The baseline's that did | 2 |" in table and "Our searches" not in table


@pytest.mark.parametrize(
    ("theirs", "verdict"),
    [([0.4, 0.6, 0.4, 0.6], "+0.000 (-0.100 to +0.100): a tie"), ([0.6] * 4, "Operon is ahead")],
)
def test_a_gap_whose_interval_includes_zero_is_a_tie(figures, theirs, verdict):
    rows = {
        name: [{"problem": str(table), "seed": 0, "r2": r2} for table, r2 in enumerate(scores)]
        for name, scores in (("blackbox", [0.5] * 4), ("blackbox-operon", theirs))
    }
    assert verdict in importlib.import_module("figures_report").tables(rows, {})["operon"]
