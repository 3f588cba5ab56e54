import json
from pathlib import Path

import numpy as np
import pytest
import sympy
from scipy import optimize

from gesr_jax.cli import main
from gesr_jax.cli.sheets import read_sheet
from gesr_jax.cli.tables import FileTable
from gesr_jax.kernels import cpu

needs_kernel = pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel")
ORBITS = Path(__file__).parents[2] / "examples" / "orbits.csv"
CLEAN = "t,Mass\n0.5,1.25\n-2,3e-4\n"


@pytest.fixture
def save(tmp_path):
    def write(text):
        (tmp_path / "table.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return tmp_path / "table.csv"

    return write


@needs_kernel
def test_the_demo_table_gives_keplers_law(capsys):
    assert main(["fit", str(ORBITS), "--target", "T", "--max-evaluations", "400000", "--json"]) == 0
    out, err = capsys.readouterr()
    report = json.loads(out)
    assert report["best"] in report["front"]
    law = 2 * np.pi * sympy.sqrt(sympy.Symbol("a") ** 3 / (6.6743e-11 * sympy.Symbol("M")))
    factor, form = report["best"]["formula"].split("*", 1)
    assert form == "sqrt(a**3/M)"
    assert float(factor) == pytest.approx(float(law.subs({"a": 1, "M": 1})), rel=0.005)
    assert "'body', which holds no numbers" in err


def test_fitting_a_formula_with_sigma(save, capsys):
    t, sigma = np.linspace(0, 4, 25), np.linspace(0.02, 0.1, 25)
    y = 3 * np.exp(-0.8 * t) + sigma * np.random.default_rng(0).standard_normal(25)
    rows = [f"run {i},{a},{b},{c}" for i, (a, b, c) in enumerate(zip(t, y, sigma, strict=True))]
    path = save("\n".join(["note,T,y,err", *rows]))
    command = ["fit", str(path), "--target", "y", "--formula", "a*exp(-k*t)", "--sigma", "err"]
    assert main([*command, "--start", "a=1", "k=2", "--bounds", "k=0:", "--json"]) == 0
    best = json.loads(capsys.readouterr().out)["best"]
    values, covariance = optimize.curve_fit(
        lambda t, a, k: a * np.exp(-k * t), t, y, [1, 1], sigma, True
    )
    assert list(best["constants"].values()) == pytest.approx(values, rel=1e-5)
    assert list(best["standard_errors"].values()) == pytest.approx(
        np.diag(covariance) ** 0.5, rel=1e-3
    )
    assert main(command) == 0
    assert "reduced chi-square" in capsys.readouterr().out


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", "    "),
        "# " + CLEAN.replace(",", " "),
        CLEAN.replace(",", " , ").upper(),
        "Mass, against time\n\n" + CLEAN.replace("\n", ",\n,,\n"),
        '"t","Mass"\n"0,5","1,25"\n"-2","3e-4"',
    ],
)
def test_a_resaved_file_reads_the_same(save, text):
    table = FileTable(read_sheet(save(text), "mass"))
    columns = table.complete_rows(["t", "mass"])
    assert (list(columns["t"]), list(columns["mass"])) == ([0.5, -2], [1.25, 3e-4])
    assert len(table.features([table.find("mass")])) == 1


@pytest.mark.parametrize(
    ("text", "more", "message"),
    [
        ("t,y\n1,2\n2,\n", [], "Line 3 of {}: column 'y' is empty"),
        ("t,y\n1,2\nn/a,3\n", [], "Line 3 of {}: column 't' holds 'n/a'"),
        ("t,y\n1,2\n2,3,4\n", [], "Line 3 of {} has 3 cells"),
        ("t;y\n1,234;2\n", [], "Pass --decimal"),
        ("t;y\n1,5;2.5\n", [], "the decimal mark is ','"),
        ("t,z\n1,2\n", [], "no column named 'y'. Its first line holds: t, z"),
        ("t,t,y\n1,2,3\n", [], "2 columns named 't'"),
        ("t,y\n", [], "no rows"),
        ("no t y\n1 2\n", [], "Line 2 of {} has 2 cells"),
        ("t,y\n1,2\n".encode("utf-16"), [], "not UTF-8"),
        ("t,y\n1,2\n", ["--units", "t=s,y=m", "--constants", "L=1,5 m"], "unit '1,5 m' of 'L'"),
        ("t,y\n1,2\n", ["--formula", "a*t", "--start", "a=1,5"], "'1,5' is not a number"),
        ("t,y\n1,2\n", ["--time-limit", "-1"], "time_limit must be"),
        ("t,y\n1,2\n", ["--formula", "a*(t"], "position 5"),
        ("t,y\n1,2\n", ["--formula", "a*t", "--seed", "1"], "--seed does not go with --formula"),
    ],
)
def test_mistakes_get_one_line_that_names_the_cause(save, capsys, text, more, message):
    path = save(text)
    assert main(["fit", str(path), "--target", "y", *more]) == 2
    out, err = capsys.readouterr()
    assert message.format(path) in err
    assert (out, err.count("\n")) == ("", 1)


def test_a_constant_is_not_taken_for_a_column_in_another_case(save, capsys):
    path = save("t,A,y\n1,5,2\n2,3,4\n3,9,6\n")
    assert main(["fit", str(path), "--target", "y", "--formula", "a*t", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["best"]["constants"] == {"a": pytest.approx(2)}
