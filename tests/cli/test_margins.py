"""What surrounds the data in a file: headers, comments, units, totals, sheets; and dates."""

import datetime
import json
import warnings

import numpy as np
import openpyxl
import pandas as pd
import pytest

import gesr_jax
from gesr_jax.cli import main
from gesr_jax.cli.sheets import read_sheet
from gesr_jax.cli.tables import FileTable
from gesr_jax.problem.categories import levels_of

NAMES = ["mass", "speed", "energy"]
DATA = np.random.default_rng(0).uniform(1, 9, (8, 3)).round(3)


def lines(rows, labels=None, separator=","):
    cells = [list(map(str, row)) for row in np.atleast_2d(rows).tolist()]
    if labels:
        cells = [[label, *row] for label, row in zip(labels, cells, strict=True)]
    return "".join(separator.join(row) + "\n" for row in cells)


HEADER, RUNS = "run,mass,speed,energy\n", [f"R{run}" for run in range(8)]
BODY, BARE, SPACED = lines(DATA, RUNS), lines(DATA), lines(DATA, separator=" ")
SUM, MEAN, SD = DATA.sum(0), DATA.mean(0), DATA.std(0)


@pytest.fixture
def read(tmp_path):
    def read(content):
        path = tmp_path / ("a.csv" if isinstance(content, str) else "a.xlsx")
        if isinstance(content, str):
            path.write_text(content, "utf-8")
        else:
            book = openpyxl.Workbook()
            for name, rows in content.items():
                sheet = book.create_sheet(name)
                for row in rows:
                    sheet.append(row)
            book.save(path)
        with warnings.catch_warnings(record=True, action="always") as notices:
            columns = FileTable(read_sheet(path, "energy")).complete_rows(NAMES)
        return np.column_stack(list(columns.values())), " ".join(str(n.message) for n in notices)

    return read


@pytest.mark.parametrize(
    ("text", "notice"),
    [
        (HEADER + BODY + lines(SUM, ["Total"]), "line 10, taken for a total"),
        (HEADER + BODY + lines([MEAN[0], *SUM[1:].round(1)], ["GRAND TOTAL:"]), "line 10,"),
        (HEADER + BODY + lines([[8] * 3, MEAN.round(2)], ["n", "Mean"]), "lines 10, 11,"),
        (HEADER + BODY + lines(np.median(DATA, 0), ["Median"]), "line 10,"),
        (HEADER + BODY + "\n" + lines([MEAN, SD, [8] * 3], ["Mean", "SD", "n"]), "11, 12, 13,"),
        (HEADER + BODY + lines([DATA.min(0), DATA.max(0)], ["min", "max"]), "lines 10, 11,"),
        (HEADER + BODY + lines(SD.round(2), ["SD"]), "line 10,"),
        (HEADER + BODY + lines(DATA.max(0), ["Max"]), "line 10,"),
        (
            HEADER + BODY + f"Average,,,{MEAN[2]:.2f}\nSource: the lab\n",
            "line 11, taken for units or a note",
        ),
        (HEADER + ",kg,m/s,J\n" + BODY, "line 2, taken for units"),
        *((HEADER + BODY + f"{m}R8,1,2,9\n", "line 10: commented") for m in ("# ", "#", "// ")),
        (HEADER + lines(DATA, "12345678") + "#9,1,2,9\n", "line 10: commented"),
        ("# energy against speed\n# mass speed energy\n" + SPACED, "line 2 for the header"),
        ("# mass speed energy\n# energy in joules\n" + SPACED, "line 1 for the header"),
        ("mass speed energy\n# energy measured twice\n" + SPACED, "line 1 for the header"),
        ("Target,energy\nRows,8\n" + HEADER + BODY, "line 2: commented out"),
    ],
)
def test_what_is_no_data_is_left_out_and_announced(read, text, notice):
    table, said = read(text)
    np.testing.assert_array_equal(table, DATA)
    assert notice in said


@pytest.mark.parametrize(
    "text",
    [
        HEADER + lines(DATA, ["Ann", "Max", "Bo", "SD", *"KNLM"]),
        HEADER + lines(DATA, [*"YYNYNYYN"]),
        HEADER + lines(DATA, ["blank", *(f"#{run}a" for run in range(7))]),
        HEADER + lines(DATA, [f"//server/{run}" for run in RUNS]),
        HEADER + lines(DATA, [*(f"#{run}" for run in range(7)), "blank"]),
        HEADER + lines(DATA, [f"#ff000{run}" for run in range(8)]),
        HEADER + lines(DATA, ["#N/A", *RUNS[1:]]),
        HEADER + lines(DATA, ["energy"] * 8),
        "energy against speed\nmass speed energy\n" + SPACED,
        ",Inputs,,Energy\n" + HEADER + "# energy,speed,mass,run\n" + BODY,
    ],
)
def test_data_that_only_resemble_it_are_kept(read, text):
    table, said = read(text)
    np.testing.assert_array_equal(table, DATA)
    assert not said


@pytest.mark.parametrize(
    "labels", [["free", "total"] * 4, ["free"] * 4 + ["total"] * 4, [*"abcd", "Total", *"efg"]]
)
def test_a_category_that_is_called_total_is_kept_with_a_notice(read, labels):
    table, said = read(HEADER + lines(DATA, labels))
    np.testing.assert_array_equal(table, DATA)
    assert said.startswith("Keeping line")


def test_extremes_above_a_last_row_of_another_kind_are_announced(read):
    footer = lines([DATA.min(0), DATA.max(0), [0.3, 0.7, 12.5]], ["Min", "Max", "slope"])
    assert "Keeping lines 10, 11, equal to a statistic" in read(HEADER + BODY + footer)[1]


@pytest.mark.parametrize(
    "last",
    [
        *([label] for label in ("Total", "Total nitrogen", "mean of two runs", "#B2", "% fat")),
        *(["below average", "above average"], ["SD", "SE"]),
    ],
)
def test_a_last_label_that_only_resembles_a_statistic_or_comment_is_kept_with_a_notice(read, last):
    table, said = read(HEADER + lines(DATA, [*RUNS[len(last) :], *last]))
    np.testing.assert_array_equal(table, DATA)
    assert said.startswith("Keeping line")


@pytest.mark.parametrize(
    "rows",
    [
        [(a, b, a + b) for a, b in [(1, 10), (3, 10), (1, 30), (3, 30)] * 2 + [(2, 20)]],
        [(a, b, a + b) for a, b in [(1, 10), (3, 10), (1, 30), (3, 30)] * 2 + [(2, 20)] * 3],
        [(a, b, 5 + a * b) for a, b in [(-1, -1), (1, -1), (-1, 1), (1, 1)] * 2 + [(1, 0), (0, 1)]],
        [(a, 2 * a, 3 * a) for a in (0, 1, 2, 3, 4, 10)],
    ],
    ids=["centre point", "replicated centre", "axial points", "doses"],
)
def test_the_last_runs_of_a_designed_experiment_are_kept(read, rows):
    np.testing.assert_array_equal(read(HEADER[4:] + lines(rows))[0], rows)


def test_labels_that_start_like_a_month_are_no_dates(tmp_path):
    (path := tmp_path / "a.csv").write_text("lot,y\n" + "Marble 2020,1\nDecking 2021,2\n" * 2)
    table = FileTable(read_sheet(path, "y"))
    assert table.features(["y"], with_labels=True) == ["lot"] and not table.holds_dates("lot")


def test_a_gap_in_the_first_row_between_tabs(tmp_path):
    (path := tmp_path / "a.tsv").write_text("t\tu\ty\n\t1\t2\n3\t4\t5\n")
    assert list(FileTable(read_sheet(path, "y")).complete_rows(["y"])["y"]) == [2, 5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# 1: mass (kg)\n# 3: energy (J)\n" + SPACED, "its columns are x0 to x2"),
        ("# Kinetic energy data\n# mass speed energy\n" + SPACED, "Lines 1 and 2 .* a header"),
        (HEADER[4:] + BARE + "\n" + HEADER + "x,y,z,1\n", "Lines 1 and 11 .* a header"),
        ("mass,energy\n1,2\n" + HEADER + BODY, "Lines 1 and 3 .* a header"),
        (HEADER + lines(SUM.round(1), ["Total"]) + BODY, "Line 2 .* total .* follow on lines 3,"),
        (HEADER + lines([*DATA[:4], DATA[:4].sum(0)], [*"abcd", "May Total"]) + BODY, "Line 6 "),
        (HEADER + BODY + lines([MEAN, [0.3, 1.2, 0.9]], ["Mean", "Slope"]), "follow on line 11"),
        (HEADER[4:] + BARE + "Total,3,4\n", "Line 10 .* holds 'Total'"),
        (HEADER + BODY + "Second day\n" + BODY, "Line 10 .* is empty"),
    ],
)
def test_what_is_ambiguous_is_refused(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_a_row_of_units_does_not_hide_a_sheet(read):
    sheet = [NAMES, ["kg", "m/s", "J"], *DATA.tolist()]
    with pytest.raises(ValueError, match=r"Data, Old\. Pass --sheet"):
        read({"Data": sheet, "Old": [NAMES, [1, 2, 3]]})
    table, said = read({"Legend": [["energy", "kinetic"]], "Data": sheet})
    np.testing.assert_array_equal(table, DATA)
    assert "Reading sheet 'Data'" in said


@pytest.mark.parametrize("note", ["1,5", "1,234"])
def test_a_note_does_not_spoil_a_sheets_numbers(read, note):
    rows = [["note", *NAMES], *([None, *row] for row in DATA.tolist())]
    rows[1][0], rows[2] = note, [*rows[2], None, "beside the table"]
    np.testing.assert_array_equal(read({"Data": rows})[0], DATA)


DAYS = np.array([0, 9, 20, 45, 60, 71])
DATES = pd.Timestamp("2024-01-03") + pd.to_timedelta(DAYS, "D")
FRAME = pd.DataFrame({"Day": DATES, "y": 2 + DAYS / 4})


def fit(capsys, path, *more):
    status = main(["fit", str(path), "--target", "y", "--formula", "a + b*Day", "--json", *more])
    out, err = capsys.readouterr()
    return (list(json.loads(out)["best"]["constants"].values()) if out else status), err


@pytest.mark.parametrize(
    "form",
    ["%Y-%m-%d", "%d.%m.%Y", "%d/%m/%Y %H:%M", "%m/%d/%Y", "%d-%b-%y", "%B %d, %Y", "%Y/%m/%d"],
)
def test_dates_in_any_order_that_the_column_proves(tmp_path, form):
    FRAME.to_csv(path := tmp_path / "a.csv", index=False, date_format=form)
    table = FileTable(read_sheet(path, "y"))
    assert table.features(["y"], with_labels=True) == ["Day"]
    np.testing.assert_array_equal(table.complete_rows(["Day"], dates=["Day"])["Day"], DATES)


def test_dates_that_could_be_read_in_two_ways(tmp_path, capsys):
    (path := tmp_path / "a.csv").write_text("Day,y\n1/2/2024,1\n1/3/2024,30\n1/4/2024,61\n")
    status, said = fit(capsys, path)
    assert status == 2 and "'1/2/2024', which can be read in several ways" in said
    assert fit(capsys, path, "--date-format", "%d/%m/%Y")[0] == pytest.approx([1, 1])
    assert "is unusable" in fit(capsys, path, "--date-format", "%d/%m/%Y %H:%m")[1]
    assert "takes codes" in fit(capsys, path, "--date-format", "dd/mm/yyyy")[1]


@pytest.mark.parametrize("slip", ["Clay", "clay.", "\uff43lay"])
def test_a_slip_in_a_label_is_remarked_on(slip):
    with pytest.warns(UserWarning, match="count as different levels"):
        levels_of(np.array(["clay", "sand"] * 3 + [slip], object), None, "soil")


def test_new_dates_count_from_the_origin_of_the_fit(tmp_path, capsys):
    FRAME[::-1].to_excel(path := tmp_path / "a.xlsx", index=False)
    constants, said = fit(capsys, path, "--time-unit", "weeks", "--out", str(tmp_path / "a.json"))
    assert constants == pytest.approx([2, 7 / 4]) and "as weeks since 2024-01-03" in said
    predict = ["predict", str(tmp_path / "a.json"), str(new := tmp_path / "new.csv")]
    new.write_text("day,y\n2024-01-07,3\n2024-01-11T02:00+02:00,\n")
    assert main(predict) == 0
    assert list(map(float, capsys.readouterr().out.split())) == pytest.approx([3, 4])
    new.write_text("day\n45300\n")
    assert main(predict) == 2 and "should hold dates" in capsys.readouterr().err
    formula = gesr_jax.load(tmp_path / "a.json")
    assert formula.predict({"Day": [datetime.date(2024, 1, 7)]}) == pytest.approx([3])
    assert all("weeks since 2024-01-03" in text for text in (formula.summary(), formula.code("c")))


def test_every_row_to_predict_keeps_its_place(tmp_path):
    (path := tmp_path / "a.csv").write_text(HEADER + "R9,n.d.,,\n" + BODY + lines(MEAN, ["Mean"]))
    table = FileTable(read_sheet(path, "mass"), has_target=False)
    with pytest.warns(UserWarning, match=r"Giving nan for 1 incomplete row \(line 2\)"):
        columns, _ = table.all_rows(["mass"], {}, ())
    np.testing.assert_array_equal(columns["mass"], [np.nan, *DATA[:, 0], MEAN[0]])


@pytest.mark.parametrize(
    ("rows", "line"),
    [
        ([*DATA, MEAN.round(2)], 10),
        ([*DATA, SUM.round(1)], 10),
        ([*DATA, [MEAN[0], *SUM[1:]]], 10),
        ([*DATA[:4], DATA[:4].sum(0)], 6),
        ([SUM, *DATA], 2),
    ],
    ids=["rounded mean", "rounded total", "mean beside totals", "short table", "total on top"],
)
def test_an_unlabelled_statistic_that_is_in_doubt_is_announced(read, rows, line):
    table, said = read(HEADER[4:] + lines(rows))
    assert len(table) == len(rows) and f"Keeping line {line}, equal to a statistic" in said


def test_a_mean_that_was_rounded_from_half_a_digit_is_left_out(read):
    rows = np.column_stack([[2.1, 4.3, 5.8, 8.4, 9.7, 12.6]] * 3)  # their mean is 7.15
    table, said = read(HEADER + lines([*rows, [7.2] * 3], [*RUNS[:6], "Mean"]))
    np.testing.assert_array_equal(table, rows)
    assert "line 8, taken for a total" in said


def test_the_rows_of_pandas_describe_are_left_out(read):
    frame = pd.DataFrame(DATA, RUNS, NAMES)
    table, said = read(pd.concat([frame, frame.describe()]).to_csv(index_label="run"))
    np.testing.assert_array_equal(table, DATA)
    assert "lines 10, 11, 12, 13, 14, 15, 16, 17, taken for a total" in said


@pytest.mark.parametrize("last", [[], [SUM]])
def test_concentrations_that_are_labelled_like_quartiles_are_kept(read, last):
    labels = ["0%", "1%", "2%", "5%", "10%", "25%", "50%", "75%", *["Total"] * len(last)]
    np.testing.assert_array_equal(read(HEADER + lines([*DATA, *last], labels))[0], DATA)


def test_an_index_does_not_hide_a_total(read):
    _, said = read(pd.DataFrame([*DATA, SUM], columns=NAMES).to_csv())
    assert "line 10, equal to a statistic" in said


@pytest.mark.parametrize("label", ["Max", "Total nitrogen"])
def test_a_total_does_not_take_the_row_above_it_along(read, label):
    table, said = read(HEADER + lines([*DATA, SUM], [*RUNS[1:], label, "Total"]))
    np.testing.assert_array_equal(table, DATA)
    assert "line 10, taken for a total" in said


def test_a_few_rows_below_an_empty_line_are_announced(read):
    _, said = read(HEADER + BODY + "\n" + lines([[0.1] * 3, [0.3] * 3], ["LOD", "LOQ"]))
    assert "Keeping lines 11, 12, below" in said
    assert not read((HEADER + BODY).replace("\n", "\n\n"))[1]


@pytest.mark.parametrize("note", [[None, "Total", 33], ["average"]])
def test_a_note_beside_the_last_row_does_not_remove_it(read, note):
    rows = [NAMES, *DATA[:-1].tolist(), [*DATA[-1], *note]]
    np.testing.assert_array_equal(read({"Data": rows})[0], DATA)


def test_an_index_that_pandas_has_read_and_saved_again_is_no_feature(tmp_path):
    pd.DataFrame(DATA, columns=NAMES).to_csv(path := tmp_path / "a.csv")
    pd.read_csv(path).to_csv(path, index=False)
    with pytest.warns(UserWarning, match="column 1, which has no name"):
        assert FileTable(read_sheet(path, "energy")).features(["energy"]) == NAMES[:2]


@pytest.mark.parametrize("cells", [("10:00", "10:30"), ("1/2", "1/4"), ("<0.01", "<0.02")])
def test_numbers_that_are_read_as_labels_are_announced(tmp_path, capsys, cells):
    FRAME.assign(z=cells * 3).to_csv(path := tmp_path / "a.csv", index=False)
    main(["fit", str(path), "--target", "y", "--formula", "a + b*z"])
    assert f"'z' as labels, since '{cells[0]}' is no number" in capsys.readouterr().err


def test_dates_that_a_spreadsheet_converted_only_in_part(tmp_path, capsys):
    days = [datetime.datetime(2024, 3, 1), "13/01/2024", "23/01/2024"]  # the first was 03/01/2024
    pd.DataFrame({"Day": days, "y": [1, 2, 3]}).to_excel(path := tmp_path / "a.xlsx", index=False)
    status, said = fit(capsys, path)
    assert status == 2 and "write all alike" in said


def test_a_system_that_was_fitted_to_dates_predicts_only_for_dates(tmp_path, capsys):
    FRAME.assign(y=2 + DAYS**2 / 4).to_csv(path := tmp_path / "a.csv", index=False)
    saved, equation = str(tmp_path / "a.json"), ["--equation", "y=a*Day", "--controls", "Day"]
    assert main(["ode", str(path), "--time", "Day", *equation, "--out", saved]) == 0
    predict, _ = ["predict", saved, str(path), "--state", "y"], capsys.readouterr()
    path.write_text("Day\n2024-01-13\n")
    assert main(predict) == 0 and float(capsys.readouterr().out) == pytest.approx(5)
    path.write_text("Day\n45304\n")  # that date as a spreadsheet stores it
    assert main(predict) == 2 and "should hold dates such as" in capsys.readouterr().err
