"""search/figures.py: resuming, refusing rows of other conditions, and the tables that it writes."""

import contextlib
import importlib
import json
import re
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

SEARCH = Path(__file__).parents[1] / "search"
NOW = {"commit": "abc1234", "package": ["aaa", "bbb"], "python": "3.11", "jax": "0.10"}
NOW |= {"processor": "Z80", "cores": 2, "gesr-jax": "0.3.0", "pyoperon": "0.6"}
PAGE = "Before.\n<!-- figures: hard -->\n\nOld.\n\n<!-- end -->\nBetween.\n"
KEPT = "<!-- figures: nist -->\n\n| Old |\n\n*Commit 0ld0ld0.*\n\n<!-- end -->\n"
PAGE += f"{KEPT}After.\n"
# Stands in for run.py. It recovers three laws of four, and stops after one while `fault` exists.
SCRIPT = """
import sys
from pathlib import Path
sys.path.insert(0, {search!r})
from journal import Journal
here, journal = Path(__file__).parent, Journal(Path(sys.argv[-1]))
for law in range(4):
    if not journal.find(key := {{"problem": f"hard/{{law}}", "seed": 0}}):
        with (here / "searches").open("a") as log:
            print(sys.argv[1], law, file=log)
        half = ["tuning", "held-out"][law % 2]
        journal.add(key, {{"recovered": law > 0, "seconds": law, "half": half}})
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
def pages(figures):
    return importlib.import_module("figures_pages")


@pytest.fixture
def tables(figures, pages):
    """The tables of these rows, as if all were measured under `NOW`."""

    def texts(rows):
        records = {name: NOW | {"by": figures.MEASUREMENTS[name].by} for name in rows}
        return pages.tables(rows, records)

    return texts


def searches(seed, recovered, **fields):
    """A row for each digit of `recovered`. The first half of the laws is the tuning half."""
    return [
        {"problem": f"hard/{law}", "seed": seed, "recovered": digit == "1", "seconds": 2.0}
        | {"half": "tuning" if 2 * law < len(recovered) else "held-out"}
        | fields
        for law, digit in enumerate(recovered)
    ]


@pytest.fixture
def run(figures, monkeypatch, tmp_path):
    """Runs the command under the given conditions, and gives the searches that it made."""
    script, log = tmp_path / "script.py", tmp_path / "searches"
    script.write_text(SCRIPT.format(search=str(SEARCH)))
    (tmp_path / "page.md").write_text(PAGE)
    measurements = {
        "hard-0": figures.Measurement(["DIR/script.py ours"]),
        "hard-0-baseline": figures.Measurement(["DIR/script.py theirs"], "baseline"),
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
    with pytest.raises(SystemExit, match=r"Not complete: hard-0\."):
        run()
    assert (tmp_path / "page.md").read_text() == PAGE
    (tmp_path / "fault").unlink()
    assert run() == ["ours 1", "ours 2", "ours 3"]
    assert run(commit="a change of the docs") == []
    page = (tmp_path / "page.md").read_text()
    assert "| Both halves | The baseline | 1 | 75.0% | 1.5 | +0.0 (+0.0 to +0.0) | 1 |" in page
    assert "*Commit abc1234, on 2 cores of Z80; Python 3.11, JAX 0.10, baseline 0.3.0.*" in page
    assert KEPT in page and "Old." not in page
    assert re.sub(r"(?s)<!-- figures.*?end -->\n", "", page) == "Before.\nBetween.\nAfter.\n"


def test_a_measurement_waits_for_the_rows_that_it_reads(figures, run, capsys):
    figures.MEASUREMENTS["hard-long"] = figures.Measurement(["DIR/script.py OUT/hard-0.jsonl"])
    with pytest.raises(SystemExit):
        run("--only", "hard-long")
    assert "hard-long: skipped, for want of hard-0" in capsys.readouterr().out


def test_misses_are_sampled_evenly(figures, tmp_path):
    laws = [SimpleNamespace(label=str(number)) for number in range(12)]
    rows = (json.dumps({"problem": law.label, "recovered": int(law.label) < 4}) for law in laws)
    (path := tmp_path / "rows.jsonl").write_text("".join(f"{row}\n" for row in rows))
    missed = importlib.import_module("run").missed
    assert missed(laws, path, 4) == laws[4::2]
    assert missed(laws, path, 20) == laws[4:]


@pytest.mark.parametrize(
    ("change", "repeated"),
    [({"package": ["ccc", "bbb"]}, {"ours"}), ({"processor": "6502"}, {"ours", "theirs"})],
)
def test_rows_of_other_code_or_another_machine_are_refused(run, change, repeated):
    run()
    with pytest.raises(SystemExit, match=f"hard-0: {next(iter(change))}"):
        run(**change)
    assert run("--report", **change) == []
    assert {search.split()[0] for search in run("--discard", **change)} == repeated


def test_a_report_refuses_rows_that_were_mixed_by_hand(run, tmp_path):
    run()
    path = tmp_path / "rows" / "hard-0-baseline.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | {"cores": 64}))
    with pytest.raises(SystemExit, match="hard-0-baseline: cores"):
        run("--report")


def test_a_table_outlasts_its_discarded_rows(run, tmp_path):
    run()
    page = (tmp_path / "page.md").read_text()
    assert run("--discard", "--only", "hard-0-baseline", package=["ccc", "bbb"]) == []
    assert (tmp_path / "page.md").read_text() == page
    run(package=["ccc", "bbb"], commit="def5678")
    assert (tmp_path / "page.md").read_text() == page.replace("abc1234", "def5678")


def test_the_pages_have_a_place_for_every_table(figures, pages):
    texts = (page.read_text("utf-8") for page in figures.PAGES)
    marked = [match[1] for text in texts for match in pages.BLOCK.finditer(text)]
    assert sorted(marked) == sorted(["headline", *(table.__name__ for table in pages.TABLES)])


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_tables_ask_for_the_listed_measurements_and_no_others(figures, pages):
    """A misspelt name would keep a table's old text for good."""
    rows = pages.CompleteRows({name: [] for name in figures.MEASUREMENTS})
    for table in pages.TABLES:
        with contextlib.suppress(ValueError):  # the bootstrap of no rows
            table(rows)
    assert set(rows.used) == set(figures.MEASUREMENTS)


def test_only_the_figure_that_was_measured_changes_on_the_pages(figures, pages, tmp_path):
    before = [page.read_text("utf-8") for page in figures.PAGES]
    copies = [Path(shutil.copy(page, tmp_path)) for page in figures.PAGES]
    pages.write(copies, {}, pages.headline_figures({"hard-0": searches(0, "0011"), "feynman": []}))
    expected = [re.sub(r"(?<=PHYBench\) \| )\d+ of \d+", "2 of 2", text) for text in before]
    assert [copy.read_text("utf-8") for copy in copies] == expected != before


def test_gains_on_hard_are_paired_on_the_seeds_that_both_arms_have(tables):
    rows = {"hard-0": searches(0, "1111"), "hard-1": searches(1, "0000")}
    rows |= {"hard-0-unguided": searches(0, "1100"), "hard-2-unguided": searches(2, "0000")}
    rows |= {"hard-2-baseline": searches(2, "1000")}
    table = tables(rows)["hard"]
    assert "| Both halves | The default | 2 | 50.0% | 2.0 |  |  |" in table
    unguided = '| `hard:held-out` | `guidance="none"` | 2 | 0.0% | 2.0 |'
    assert f"{unguided} +100.0 (+100.0 to +100.0) | 1 |" in table
    assert "| `hard:tuning` | The baseline | 1 | 50.0% | 2.0 | not measured |  |" in table
    assert "| Both halves | Without the learned editors |  | not measured |" in table
    del rows["hard-0"]
    assert tables(rows) == {}


def test_the_bootstrap_keeps_the_seeds_of_a_law_together(tables):
    """Each law gains on one seed what it loses on the other, so no draw of laws has a gain."""
    rows = {"hard-0": searches(0, "1010"), "hard-0-baseline": searches(0, "0101")}
    rows |= {"hard-1": searches(1, "0101"), "hard-1-baseline": searches(1, "1010")}
    assert tables(rows)["hard"].count("| +0.0 (+0.0 to +0.0) | 2 |") == 3


def test_arms_are_told_apart_by_guidance_and_budget(tables):
    arms = (("none", 100_000, "0000"), ("none", 400_000, "1000"), ("insertion", 100_000, "1111"))
    runs = [searches(0, found, guidance=name, limit=limit) for name, limit, found in arms]
    table = tables({"evaluations": runs[0] + runs[1] + runs[2]})["evaluations"]
    assert "| `none` | 400,000 | 1 of 4 | 1 of 2 | 0 of 2 |" in table


def test_each_kind_of_guidance_is_compared_with_the_one_that_it_adds_to(tables):
    arms = (("none", "0000"), ("mutation", "1111"), ("both", "1111"))
    rows = [row for name, found in arms for row in searches(0, found, guidance=name)]
    table = tables({"editors": rows})["editors"]
    assert "| `mutation` | 4 of 4 | +100.0 (+100.0 to +100.0) |" in table
    assert "| `both` | 4 of 4 | +0.0 (+0.0 to +0.0) |" in table


def test_a_crash_counts_as_a_miss(tables):
    rows = [
        {"name": "A", "half": "tuning", "passes": True, "best": "2*x0"},
        {"name": "B", "half": "held-out", "passes": False, "failed": "size", "best": "x0**9"},
        {"name": "C", "half": "tuning", "error": "ValueError()"},
    ]
    assert list(tables({"experts": rows})) == ["formulas"]
    texts = tables({"experts": rows, "experts-uniform": rows[:1]})
    assert "| `best` passes | 1 of 3 | 1 of 2 | 0 of 1 |" in texts["experts"]
    assert "| B | no: size | `x0**9` |\n| C | no: error |" in texts["formulas"]
    assert "Our searches that raised an error: 1." in texts["experts"]


def test_the_rate_on_two_cores_is_given_over_both_others(tables):
    row = {"one": 2e5, "two": 3e5, "baseline": 1e5, "same_work": 1.4, "serial": 0.2, "predicted": 4}
    table = tables({"cores": [row]})["cores"]
    assert "on one core | 1.50 |" in table and "baseline's rate on two cores | 3.00 |" in table


def test_a_crash_of_the_baseline_is_shown_beside_its_misses(tables):
    crashes = searches(0, "0000", error="ImportError()")
    table = tables({"hard-0": searches(0, "1111"), "hard-0-baseline": crashes})["hard"]
    assert "The baseline's searches that raised an error: 4." in table and "Our" not in table


@pytest.mark.parametrize(
    ("theirs", "verdict"),
    [([0.4, 0.6, 0.4, 0.6], "+0.000 (-0.100 to +0.100): a tie"), ([0.6] * 4, "Operon is ahead")],
)
def test_a_gap_whose_interval_includes_zero_is_a_tie(tables, theirs, verdict):
    rows = {
        name: [{"problem": str(table), "seed": 0, "r2": r2} for table, r2 in enumerate(scores)]
        for name, scores in (("blackbox", [0.5] * 4), ("blackbox-operon", theirs))
    }
    assert verdict in tables(rows)["operon"]
