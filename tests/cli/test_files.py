"""Tables as people save them, through `gesr fit`, `predict`, `export` and `merge`."""

import io
import json
import subprocess
import sys
import warnings
import zipfile

import numpy as np
import openpyxl
import pandas as pd
import pytest

import gesr_jax
from gesr_jax.cli import main
from gesr_jax.cli.sheets import read_sheet
from gesr_jax.cli.tables import FileTable
from gesr_jax.kernels import cpu

RNG = np.random.default_rng(0)
FRAME = pd.DataFrame({"t": RNG.uniform(0, 3, 12).round(4), "on": RNG.random(12) < 0.5})
FRAME["Counts"] = (2 * FRAME["t"] + 3 * FRAME["on"] + RNG.normal(0, 0.1, 12)).round(4)
EXPECTED = np.linalg.lstsq(FRAME[["t", "on"]].to_numpy(float), FRAME["Counts"])[0]
FIT = ["--target", "counts", "--formula", "a*t + b*on", "--json"]
CLEAN = FRAME.to_csv(index=False)


def fitted(capsys, path, *more):
    assert main(["fit", str(path), *FIT, *more]) == 0
    out, err = capsys.readouterr()
    return list(json.loads(out)["best"]["constants"].values()), err


def refusal(capsys, *arguments):
    assert main(list(map(str, arguments))) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    return err


def workbook(path, **sheets):
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame([["Counts", "are explained here"]]).to_excel(book, sheet_name="Notes")
        for name, frame in sheets.items():
            frame.to_excel(book, sheet_name=name, index=False, startrow=3, startcol=1)
            book.sheets[name]["A1"] = "Counts against time"


SAVERS = {
    "a.XLSX": lambda path: workbook(path, Data=FRAME.assign(day=pd.Timestamp("2026-01-01"))),
    "a.parquet": lambda path: FRAME.assign(note="x").set_index("t").to_parquet(path),
    "german.csv": lambda path: FRAME.to_csv(path, sep=";", decimal=",", encoding="utf-8-sig"),
    "aligned.txt": lambda path: path.write_text(FRAME.to_string(index=False).replace("  ", " \t")),
    "mac.csv": lambda path: path.write_bytes(CLEAN.replace("\n", "\r").encode()),
    "comments.dat": lambda path: path.write_text(
        "# run 3\n# " + CLEAN.replace(",", " ").replace("\n", "\n# 1 1 99\n", 2)
    ),
}


@pytest.mark.parametrize("name", SAVERS)
def test_every_format_gives_the_same_fit(tmp_path, capsys, name):
    SAVERS[name](tmp_path / name)
    assert fitted(capsys, tmp_path / name)[0] == pytest.approx(EXPECTED)


def test_standard_input_and_other_encodings(capsys, monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(CLEAN.encode("utf-16"))))
    assert fitted(capsys, "-", "--encoding", "utf-16")[0] == pytest.approx(EXPECTED)


def test_a_table_without_a_header(tmp_path, capsys):
    np.savetxt(path := tmp_path / "a.txt", [[1, 2], [2, 4], [3, 6]])
    assert "its columns are x0 to x1" in refusal(capsys, "fit", path, "--target", "y")
    assert main(["fit", str(path), "--target", "x1", "--formula", "a*x0"]) == 0
    assert capsys.readouterr().out.startswith("x1 = 2*x0\n")


def test_two_sheets_that_could_be_meant(tmp_path, capsys):
    workbook(path := tmp_path / "a.xlsx", First=FRAME.iloc[:5], Second=FRAME)
    assert "First, Second. Pass --sheet" in refusal(capsys, "fit", path, *FIT)
    assert fitted(capsys, path, "--sheet", "second")[0] == pytest.approx(EXPECTED)


@pytest.mark.parametrize("name", ["a.xlsx", "a.parquet", "a.xls"])
def test_a_damaged_binary_file(tmp_path, capsys, name):
    (tmp_path / name).write_text(CLEAN)
    assert "cannot be read" in refusal(capsys, "fit", tmp_path / name, *FIT)


def test_incomplete_rows_are_refused_or_listed(tmp_path, capsys):
    (path := tmp_path / "a.csv").write_text(CLEAN + "1,,5\n#N/A,True,4\n")
    message = refusal(capsys, "fit", path, *FIT)
    assert "Line 14" in message and "--drop-incomplete leaves out the 2 incomplete rows" in message
    constants, notice = fitted(capsys, path, "--drop-incomplete")
    assert constants == pytest.approx(EXPECTED)
    assert notice == "gesr: Leaving out 2 incomplete rows (lines 14, 15).\n"
    path.write_text(CLEAN + '"1,234.5",True,4\n')
    assert "remove other marks" in refusal(capsys, "fit", path, *FIT, "--drop-incomplete")


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('t,y,note\n1,2,ok\n2,4,"big\n3,6,ok\n4,8,ok', "Line 3 of .* opens a quote"),
        ("t,y\n1,NA\n2,4\ny,t\n10,20\n20,40", "Lines 1 and 4 of .* could each be a header"),
        ("t\ty\n1.200\t950\n800\t1.900", "could be a fraction or thousands"),
    ],
)
def test_a_file_that_would_lose_rows_or_digits_is_refused(tmp_path, text, message):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=message):
        FileTable(read_sheet(tmp_path / "a.csv", "y")).complete_rows(["t", "y"], may_drop=True)


def test_labels_with_a_hash_and_notes_of_two_lines_are_no_comments(tmp_path):
    (tmp_path / "a.csv").write_text('# of run,y,note\n# 1,2,"two\nlines, here"\n# 2,4,\n# end')
    table = FileTable(read_sheet(tmp_path / "a.csv", "# of run"))
    assert list(table.complete_rows(["y"])["y"]) == [2, 4]
    assert list(table.labels("# of run")) == ["# 1", "# 2"]


def test_rows_of_weight_zero_may_hold_anything(tmp_path, capsys):
    (path := tmp_path / "a.csv").write_text(FRAME.assign(w=1).to_csv(index=False) + ",n/a,1e999,0")
    assert fitted(capsys, path, "--weights", "W") == (pytest.approx(EXPECTED), "")


def test_outputs_are_checked_before_the_work(tmp_path, capsys, monkeypatch):
    (path := tmp_path / "a.csv").write_text(CLEAN)
    assert "would overwrite the table" in refusal(capsys, "fit", path, *FIT, "--out", path)
    assert "it is a folder" in refusal(capsys, "fit", path, *FIT, "--out", tmp_path)
    assert "No such file" in refusal(capsys, "fit", tmp_path / "b.csv", *FIT)
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "[plot]" in refusal(capsys, "fit", path, *FIT, "--report", tmp_path / "a.html")
    assert path.read_text() == CLEAN


def test_too_many_columns_are_refused_by_their_limit(tmp_path, capsys):
    pd.DataFrame(np.ones((2, 300))).add_prefix("c").to_csv(path := tmp_path / "a.csv", index=False)
    assert "the limit is 256" in refusal(capsys, "fit", path, "--target", "c0")


@pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel")
def test_from_a_table_to_predictions_and_code(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    frame = FRAME.assign(**{"rate, in 1/s": RNG.uniform(1, 2, 12)})
    frame.assign(y=frame["t"] / frame["rate, in 1/s"]).to_csv("a.csv", index=False)
    command = ["fit", "a.csv", "--target", "Y", "--features", "T", "--features", "RATE, in 1/s"]
    for seed in "01":
        more = ["--seed", seed, "--out", f"{seed}.json", "--report", "a.html"]
        assert main([*command, "--max-evaluations", "9000", *more]) == 0
    assert main(["merge", "0.json", "1.json", "--out", "all.json"]) == 0
    assert capsys.readouterr().out.count("y = t/`rate, in 1/s`") == 3
    assert gesr_jax.load("all.json").best.names == ("t", "rate, in 1/s")
    assert "A formula for y" in (tmp_path / "a.html").read_text("utf-8")

    (tmp_path / "new.csv").write_text("Rate, in 1/s;other;T\n0,5;a;3\n2;b;\n4;c;1\n")
    assert main(["predict", "all.json", "new.csv"]) == 0
    notice = "gesr: Giving nan for 1 incomplete row (line 3).\n"
    printed, said = capsys.readouterr()
    assert printed == "6.0\nnan\n0.25\n" and said.startswith(notice)
    assert "2 of 3 rows lie outside the data" in said
    assert main(["predict", "all.json", "new.csv", "--interval"]) == 0
    first, gap, _ = capsys.readouterr().out.split()
    assert list(map(float, first.split(","))) == pytest.approx([6] * 3) and gap == "nan,nan,nan"
    assert main(["predict", "all.json", "new.csv", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["predictions"] == [6, None, 0.25]
    assert main(["export", "all.json", "--to", "C"]) == 0
    assert "return x0 / x1;" in capsys.readouterr().out
    (tmp_path / "new.csv").write_text("t\n1\n")
    assert "named 'rate, in 1/s'" in refusal(capsys, "predict", "all.json", "new.csv")
    assert "The sizes are 1, " in refusal(capsys, "export", "all.json", "--size", "9")
    assert "is damaged, or is not" in refusal(capsys, "predict", "a.csv", "a.csv")


def test_a_reader_that_stops_early_gets_no_traceback(tmp_path):
    gesr_jax.fit("a*t", FRAME, FRAME["Counts"]).save(tmp_path / "a.json")
    (tmp_path / "a.csv").write_text("t\n" + "1.5\n" * 50_000)
    command = f"{sys.executable} -m gesr_jax.cli predict a.json a.csv | head -n 1"
    done = subprocess.run(command, shell=True, cwd=tmp_path, capture_output=True, text=True)
    assert (done.stdout.count("\n"), done.stderr) == (1, "")


def with_hidden_rows(path, **hidden):
    """Each sheet has its header in row 4, and its data in rows 5 to 16."""
    workbook(path, **dict.fromkeys(hidden, FRAME))
    book = openpyxl.load_workbook(path)
    for name, rows in hidden.items():
        for row in rows:
            book[name].row_dimensions[row].hidden = True
    book["Notes"]["A1"].comment = openpyxl.comments.Comment("A note", "")
    book.save(path)


def rows_and_notices(path):
    with warnings.catch_warnings(record=True, action="always") as notices:
        sheet = read_sheet(path, FRAME.columns[-1], "Data")
    return len(sheet.places), [str(notice.message) for notice in notices]


@pytest.mark.parametrize(
    ("hidden", "notices"),
    [
        ([5, 9, 16], ["Reading 3 hidden rows too (rows 5, 9, 16)."]),
        ([2, 7, 17], ["Reading 1 hidden row too (row 7)."]),
        ([2, 40], []),
        ([], []),
    ],
)
def test_hidden_rows_of_the_table_are_read_and_counted(tmp_path, hidden, notices):
    with_hidden_rows(path := tmp_path / "a.xlsx", Other=[6], Data=hidden)
    assert rows_and_notices(path) == (len(FRAME), notices)


@pytest.mark.parametrize(
    ("part", "old", "new"),
    [
        ("xl/comments", b"</", b"<"),  # a damaged note
        ("xl/worksheets/sheet", b'hidden="1"', b'hidden="true"'),  # as LibreOffice writes it
        ("xl/worksheets/sheet", b'<row r="6"', b"<row"),  # a row's number is optional
    ],
)
def test_hidden_rows_are_counted_however_the_workbook_was_written(tmp_path, part, old, new):
    with_hidden_rows(tmp_path / "plain.xlsx", Data=[6])
    path = tmp_path / "a.xlsx"
    with zipfile.ZipFile(tmp_path / "plain.xlsx") as plain, zipfile.ZipFile(path, "w") as changed:
        assert any(old in plain.read(name) for name in plain.namelist() if name.startswith(part))
        for name in plain.namelist():
            content = plain.read(name)
            changed.writestr(name, content.replace(old, new) if name.startswith(part) else content)
    assert rows_and_notices(path) == (len(FRAME), ["Reading 1 hidden row too (row 6)."])
