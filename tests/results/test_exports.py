"""Every export is run, and held to NumPy's own reading of the formula."""

import ctypes
import importlib
import math
import pickle
import re
import shutil
import subprocess
from html.parser import HTMLParser

import jax
import numpy as np
import pytest
import sympy
from matplotlib import mathtext
from matplotlib.figure import Figure
from oracles import FUNCTIONS, python_value, random_formula

import gesr_jax
from gesr_jax.results.exports.latex import symbol

NAMES = [
    *("E", "I", "lambda", "gamma", "sin", "flow rate (m³/s)", "a_1 & b%", "pi", "X", "np", 7),
    *(("a", 1), '*/ "; \\', "line\nimport os", "$\\input{x}$", "<script>", "µΩ"),
]
RNG = np.random.default_rng(0)
X = RNG.uniform(0.1, 0.9, (40, len(NAMES)))
TABLE = dict(zip(NAMES, X.T, strict=True))
TEXTS = [
    " + ".join(f"{index + 1} * x{index}" for index in range(len(NAMES))),
    " + ".join(f"{name}(x0 - 0.05) * x1" for name in FUNCTIONS),
    "min(x0, 0.5) - max(0.3, x1) / min(x2, x3) + step(x0 - x1) + relu(x1 - x0)",
    "(x0 - 2)**-4 + 2**x1 * (-3)**2 - x2**x3 + 1 / 2 * x4 + sin(2) - -x5 + 1e-19 * x6",
    "max(log(x0 - 0.5), x1) + step(sqrt(x1 - 0.5)) + relu(log(x2 - 0.5))",  # undefined in part
    "2.5",
    *(random_formula(RNG, 3, ["sin", "exp", "square", "abs"], "+-*") for _ in range(6)),
]


def formula_of(text, **start):
    """A formula over the awkward names, made without fitting it."""
    positive = np.full((len(NAMES) + 9, len(NAMES)), 0.7)
    formula = gesr_jax.fit(text, positive, python_value(text.replace("k", "2"), positive), start)
    return type(formula)(formula.tree, tuple(map(str, NAMES)), 0, 1, True, formula.uncertainty)


def python_function(source):
    exec(source, scope := {})
    return scope["formula"]


@pytest.fixture
def torch():
    """At the top of the file, every worker would spend seconds on importing it."""
    return importlib.import_module("torch")


@pytest.mark.parametrize("text", TEXTS)
def test_python_exports_compute_the_formula(text, x64, torch):
    formula, expected, tensor = formula_of(text), python_value(text, X), torch.tensor(X)
    function, constants = formula.jax()
    with np.errstate(all="ignore"):
        found = {
            "predict": formula.predict(TABLE),
            "numpy": python_function(formula.code("numpy"))(X),
            "jax code": jax.jit(python_function(formula.code("jax")))(X),
            "torch code": python_function(formula.code("torch"))(tensor),
            "jax": jax.jit(function)(constants, X),
            "torch": pickle.loads(pickle.dumps(formula.torch()))(tensor).detach(),
        }
    for name, values in found.items():
        assert values.shape == (len(X),)
        np.testing.assert_allclose(values, expected, rtol=1e-11, err_msg=name)
    row = np.flatnonzero(np.isfinite(expected))[0]
    point = dict(zip(map(sympy.Symbol, formula.names), X[row], strict=True))
    assert float(formula.sympy().subs(point)) == pytest.approx(expected[row], rel=1e-11)


@pytest.mark.skipif(not shutil.which("cc"), reason="there is no C compiler")
def test_c_compiles_without_a_warning_and_computes_the_formula(tmp_path):
    source = "".join(formula_of(text).code("C", f"f{index}") for index, text in enumerate(TEXTS))
    (tmp_path / "f.c").write_text(source, "ascii")
    flags = ["-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-shared", "-fPIC"]
    subprocess.run(["cc", *flags, "f.c", "-o", "f.so", "-lm"], cwd=tmp_path, check=True)
    library = ctypes.CDLL(str(tmp_path / "f.so"))
    for index, text in enumerate(TEXTS):
        function = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)((f"f{index}", library))
        values = [function(row.ctypes.data) for row in X]
        np.testing.assert_allclose(values, python_value(text, X), rtol=1e-11, err_msg=text)


def test_constants_are_trainable_and_one_name_is_one_constant(x64, torch):
    formula = formula_of("k * x0 + sin(k * x1) + x2**4", k=2.0)
    slope = np.sum(X[:, 0] + X[:, 1] * np.cos(2 * X[:, 1]))
    function, constants = formula.jax()
    assert jax.grad(lambda constants: function(constants, X).sum())(constants) == {
        "k": pytest.approx(slope)
    }
    module = formula.torch()
    module(torch.tensor(X)).sum().backward()
    assert (module.names, module.constants.grad.tolist()) == (["k"], [pytest.approx(slope)])
    with pytest.raises(ValueError, match=r"X must be \[rows, 17\]"):
        function(constants, X[:, :2])


def test_a_name_cannot_smuggle_in_code():
    for arguments, message in ((["fortran"], "language must be"), (["c", "f(){"], "identifier")):
        with pytest.raises(ValueError, match=message):
            formula_of("x0").code(*arguments)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("x0 * x1 / (x2 + x3)", r"\frac{E \, I}{\lambda + \gamma}"),
        ("-x0 / 2 - (x1 - 1e-7)", r"-\frac{E}{2} - \left(I - 10^{-7}\right)"),
        ("(1 - x0) / x1", r"\frac{1 - E}{I}"),
        ("(-1 - x0) / x1", r"\frac{-1 - E}{I}"),
        ("x0 * 2 * (1 / x1)", r"E \cdot 2 \cdot \frac{1}{I}"),
        ("x0 * -2.5e19", r"E \, \left(-2.5 \times 10^{19}\right)"),
        ("(x0**2)**3 + (-2)**2", r"\left(E^{2}\right)^{3} + \left(-2\right)^{2}"),
        ("sin(x4)**2", r"\left(\sin\left(\mathit{sin}\right)\right)^{2}"),
        ("pi * x7", r"\pi \, \mathit{pi}"),
        ("exp(-x0) + sqrt(abs(x1))", r"\exp\left(-E\right) + \sqrt{\left|I\right|}"),
        ("x6**2", r"\left[\mathit{a\_1\ \&\ b\%}\right]^{2}"),
    ],
)  # fmt: skip
def test_latex(text, expected):
    assert formula_of(text).latex() == expected


def test_latex_rounds_on_request_and_keeps_names_as_text():
    assert formula_of("1.23456 * x0 + 1e-7").latex(3) == r"1.23 \, E + 10^{-7}"
    assert [symbol(name) for name in ("x12", "k_B", "T_max", "ω")] == [
        *("x_{12}", "k_{B}", r"T_{\mathit{max}}", r"{\omega}"),
    ]
    assert not re.search(r"(?<!\\)[$%&#\n]|\\input", formula_of(TEXTS[0]).latex())
    for text in TEXTS[1:3]:
        assert mathtext.MathTextParser("path").parse(f"${formula_of(text).latex()}$").width > 0


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="there is no LaTeX")
def test_latex_compiles(found, tmp_path):
    body = "".join(f"\\[{formula_of(text).latex()}\\]" for text in TEXTS) + found[0].latex()
    source = r"\documentclass{article}\usepackage{amsmath}\begin{document}%s\end{document}"
    (tmp_path / "a.tex").write_text(source % body, "utf-8")
    subprocess.run(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path, check=True)
    assert (tmp_path / "a.pdf").exists()


@pytest.fixture(scope="module")
def found():
    table = {"<b>$m$ & co": X[:, 0], "gamma": X[:, 1]}
    y = {"</title><script>": 2 * X[:, 0] * X[:, 1] + RNG.normal(0, 0.01, len(X))}
    return gesr_jax.search(table, y, max_evaluations=5000), table, y


def test_the_front_as_tables(found):
    result = found[0]
    frame = result.to_frame()
    assert frame["formula"].tolist() == list(map(str, result.front))
    assert frame.loc[frame["best"], "loss"].tolist() == [result.best.loss]
    rows = result.latex(4).splitlines()[4:-2]
    assert [len(re.split(r"(?<!\\)&", row)) for row in rows] == [4] * len(result.front)
    cells = Page(result._repr_html_()).cells[-4 * len(result.front) :]
    assert cells[3::4] == list(map(str, result.front))


def test_plots_draw_the_rows_and_the_formula(found):
    result, table, y = found
    (measured,) = y.values()
    axes = Figure().subplots(3)
    points = result.plot_fit(table, y, axes[0]).collections[0].get_offsets()
    np.testing.assert_allclose(points, np.column_stack([result.predict(table), measured]))
    points = result.plot_residuals(table, y, axes[1]).collections[0].get_offsets()
    np.testing.assert_allclose(points[:, 1], measured - result.predict(table))
    ax = result.plot_fit(table, y, Figure().subplots(), weights=np.arange(40) % 2)
    assert len(ax.collections[0].get_offsets()) == 20
    assert list(result.plot_front(axes[2]).lines[0].get_xdata()) == [f.size for f in result.front]


def test_a_formula_of_one_column_is_drawn_against_it():
    t = np.linspace(0, 3, 20)
    table = {"idle": 0 * t, "t": t}
    formula = gesr_jax.fit("a * exp(-t)", table, 2 * np.exp(-t))
    ax = formula.plot_fit(table, 2 * np.exp(-t), Figure().subplots())
    grid, curve = ax.lines[0].get_data()
    assert (ax.get_xlabel(), grid[-1], curve[-1]) == ("t", 3, pytest.approx(2 * math.exp(-3)))


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.links, self.cells = [], [], []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        if self.tags[-1:] == ["td"] and data.strip():
            self.cells.append(data)


def test_the_report_stands_alone_and_names_stay_text(found, tmp_path):
    result, table, y = found
    result.report(tmp_path / "report.html", table, y)
    page = Page((tmp_path / "report.html").read_text("utf-8"))
    assert not {"script", "b", "link"} & set(page.tags)
    assert [link[:18] for link in page.links] == ["data:image/svg+xml"] * 6
    assert str(result.best) in page.cells
