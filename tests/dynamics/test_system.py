import dataclasses
import json
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from scipy.linalg import expm

import gesr_jax
from gesr_jax.cli import main

matplotlib.use("Agg")
SAMPLE = Path(__file__).parents[1] / "samples" / "system-v1.json"
MATRIX, T = np.array([[-0.13, 1.7], [-0.83, 0]]), np.linspace(0, 20, 200)
PATH = np.array([expm(MATRIX * t) @ [2, 0] for t in T])


@pytest.fixture(scope="module")
def system():
    return gesr_jax.load(SAMPLE)


def with_equations(system, *texts):
    X = {"x": [1.0, 2, 3], "y": [2.0, 1, 5]}
    equations = tuple(gesr_jax.fit(text, X, [1, 2, 3]) for text in texts)
    return dataclasses.replace(system, equations=equations)


def test_the_stored_system_opens_whole_and_saves_again(system, tmp_path):
    np.testing.assert_allclose(system.predict(np.eye(2)).T, MATRIX, atol=1e-5)
    assert (system.states, system.order, system.stop_reason) == (("x", "y"), 1, "explained")
    assert 0 < system["y"].standard_errors["c0"] < 1e-3
    assert (system.candidates, system.starts, system.probability) == ((system,), (), None)
    system.save(tmp_path / "again.json")
    assert gesr_jax.load(tmp_path / "again.json") == system
    (tmp_path / "bad.json").write_text(SAMPLE.read_text().replace("explained", "time_limit"))
    with pytest.raises(ValueError, match="checksum"):
        gesr_jax.load(tmp_path / "bad.json")


def test_a_stored_system_of_version_2_keeps_its_candidates_and_errors(tmp_path):
    system = gesr_jax.load(sample := SAMPLE.with_name("system-v2.json"))
    chances = [candidate.probability for candidate in system.candidates]
    assert chances == pytest.approx([0.822, 0.110, 0.068], abs=1e-3)
    assert system.standard_errors == pytest.approx({"x.c0": 0.004296}, 1e-3)
    assert system.starts[0].standard_errors == pytest.approx([0.03085], 1e-3)
    path, low, high = system.simulate(None, ["2024-03-20"], level=0.95)
    assert path[0, 0] == pytest.approx(4.99492 * np.exp(-3.955), 1e-5)
    assert high - path > 2 * (path - low)  # one candidate levels off above 0
    system.save(tmp_path / "again.json")
    assert json.loads((tmp_path / "again.json").read_text()) == json.loads(sample.read_text())
    (panel,) = system.plot_series(np.arange(8.0), level=0.95)
    assert len(panel.collections) == 1


def test_simulation_matches_the_matrix_exponential_both_ways(system):
    np.testing.assert_allclose(system.simulate({"y": 0, "x": 2}, T), PATH, atol=1e-3)
    np.testing.assert_allclose(system.simulate(PATH[-1], T[::-1]), PATH[::-1], atol=1e-3)


@pytest.mark.parametrize(
    ("text", "cause", "end"),
    [("x**2", "blew up", 1), ("-1 + 0*sqrt(x)", "defined", 1), ("1 - 2*step(x)", "stalled", 1)],
)
def test_trouble_in_a_simulation_is_reported(system, text, cause, end):
    with pytest.warns(gesr_jax.SimulationWarning, match=cause):
        path = with_equations(system, text, "-y").simulate([1, 1], T)
    assert np.isfinite(path[0]).all() and np.isnan(path[end + 0.1 < T]).all()


@pytest.mark.parametrize(
    ("start", "t", "message"),
    [([1], T, "each of x, y"), ({"x": 1}, T, "lacks 'y'"), ([1, 1], [0, 2, 1], "only rise")],
)
def test_a_simulation_refuses_bad_input(system, start, t, message):
    with pytest.raises(ValueError, match=message):
        system.simulate(start, t)


def test_plots_draw_the_samples_and_the_simulation(system):
    for panel, column in zip(system.plot_series(T, PATH), PATH.T, strict=True):
        np.testing.assert_allclose(panel.lines[0].get_ydata(), column, atol=1e-3)
        np.testing.assert_allclose(panel.collections[0].get_offsets()[:, 1], column)
    ax = system.plot_phase(T, start=[2, 0], pair=("y", "x"))
    np.testing.assert_allclose(ax.lines[0].get_xydata(), PATH[:, ::-1], atol=1e-3)


def test_the_command_reads_a_table_as_people_save_it(tmp_path, capsys):
    rows = [";".join(f"{v:.8f}" for v in sample).replace(".", ",") for sample in np.c_[T, PATH]]
    rows[50] = rows[50].rpartition(";")[0] + ";"
    (table := tmp_path / "run.csv").write_text("\n".join(["A damped turn", "", "Time;x;y", *rows]))
    out, image = tmp_path / "system.json", tmp_path / "system.png"
    assert (
        main(
            [
                "ode",
                str(table),
                "--json",
                "--max-evaluations",
                "20000",
                "--out",
                str(out),
                "--plot",
                str(image),
            ]
        )
        == 0
    )
    printed, notices = capsys.readouterr()
    assert [equation["target"] for equation in json.loads(printed)["equations"]] == [
        "dx/dt",
        "dy/dt",
    ]
    assert "line 54" in notices and image.read_bytes().startswith(b"\x89PNG")
    np.testing.assert_allclose(gesr_jax.load(out).predict(np.eye(2)).T, MATRIX, atol=1e-4)
    assert main(["export", str(out)]) == 2
    assert "--state, one of x, y" in capsys.readouterr().err
    assert main(["export", str(out), "--state", "y"]) == 0
    assert capsys.readouterr().out.strip() == str(gesr_jax.load(out)["y"])


def test_a_temperature_is_not_taken_for_the_time(tmp_path, capsys):
    (table := tmp_path / "cooling.csv").write_text("seconds,T\n0,90\n1,80\n")
    assert main(["ode", str(table)]) == 2
    assert "--time" in capsys.readouterr().err
