import functools
import math
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from types import SimpleNamespace

import numpy as np
import pytest
import sympy

from gesr_jax import metrics
from gesr_jax.language.parsing import parse
from gesr_jax.metrics import mse, r2, size, symbolic_recovery, tree_edit_distance
from gesr_jax.metrics.distance import skeleton, zhang_shasha
from gesr_jax.metrics.reading import Tree, read
from gesr_jax.metrics.recovery import POINTS, _evaluate
from gesr_jax.metrics.simplifying import as_tree, simplified
from gesr_jax.results.extras import Extras
from gesr_jax.results.formula import Formula

x, y = sympy.symbols("x y")
UNARY = ["sin", "cos", "tan", "tanh", "abs", "log", "exp", "expneg", "sqrt", "square", "cube"]


def random_tree(rng, nodes):
    children, left = [], nodes - 1
    while left:
        children.append(random_tree(rng, taken := rng.randint(1, left)))
        left -= taken
    return Tree(rng.choice("abc"), tuple(children))


def random_forms(rng, nodes):
    """One formula twice, the second time with its sums and products reversed."""
    if nodes == 1:
        return (rng.choice(["x", "x", "y", "2", f"({rng.uniform(-1, 3)})"]),) * 2
    if nodes == 2 or rng.random() < 0.25:
        name = rng.choice(UNARY)
        return tuple(f"{name}({inner})" for inner in random_forms(rng, nodes - 1))
    left, sign = rng.randint(1, nodes - 2), rng.choice("+-*/")
    (a, a2), (b, b2) = random_forms(rng, left), random_forms(rng, nodes - 1 - left)
    other = {"+": f"{b2} + {a2}", "-": f"-{b2} + {a2}", "*": f"{b2}*{a2}", "/": f"1/{b2}*{a2}"}
    return f"({a} {sign} {b})", f"({other[sign]})"


@functools.cache
def forest_distance(first, second):
    """The definition: remove, insert or match the last root."""
    if not first or not second:
        return sum(tree.size for tree in first + second)
    a, b = first[-1], second[-1]
    matched = forest_distance(a.children, b.children) + forest_distance(first[:-1], second[:-1])
    return min(
        forest_distance(first[:-1] + a.children, second) + 1,
        forest_distance(first, second[:-1] + b.children) + 1,
        matched + (a.label != b.label),
    )


def test_errors_match_their_definitions():
    truth, prediction, weights = np.random.default_rng(0).uniform(0.1, 2, (3, 50))
    error = np.average((truth - prediction) ** 2, weights=weights)
    variance = np.cov(truth, aweights=weights, ddof=0)
    assert mse(truth, prediction[:, None], weights) == pytest.approx(error)
    assert r2(truth, prediction, weights * 1e307) == pytest.approx(1 - error / variance)


@pytest.mark.parametrize("unit", [5e-324, 1e-200, 1, 1e200, 4e307])
def test_r2_does_not_depend_on_the_unit(unit):
    assert r2(np.array([1, 2, 3]) * unit, np.array([1, 2, 4]) * unit) == pytest.approx(0.5)


def test_errors_at_the_edges():
    assert mse([0] * 100, [1e155] + [0] * 99) == pytest.approx(1e308)
    assert mse([1e300, 1], [1e300, 2]) == pytest.approx(0.5)
    assert mse([1e308], [-1e308]) == math.inf
    assert r2([1e-300, 0], [1e300, 0]) == -math.inf
    for bad in (math.nan, math.inf):
        assert (mse([1, 2], [1, bad]), r2([1, 2], [1, bad])) == (math.inf, -math.inf)
        assert mse([1, bad], [1, bad], [1, 0]) == 0
    assert (r2([0.3] * 3, [0.1 + 0.2] * 3), r2([0.3] * 3, [0.4] * 3), r2([0], [0])) == (1, 0, 1)


@pytest.mark.parametrize("measure", [mse, r2])
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (([1, 2], [1]), "2 rows, but y_pred has 1"),
        (([1, 2], [1, 2], [1]), "weights has 1"),
        (([[1, 2]], [[1, 2]]), "shape"),
        (([], []), "at least one row"),
        (([1, math.nan], [1, 2]), "y_true must be finite"),
        (([1, 2], [1, 2], [1, -1]), "not negative"),
        (([1], ["a"]), "y_pred must hold numbers"),
        (([1], [1j]), "complex"),
    ],
)
def test_bad_arrays_are_refused(measure, arguments, message):
    with pytest.raises(ValueError, match=message):
        measure(*arguments)


def test_distance_matches_the_definition():
    rng = random.Random(0)
    for _ in range(200):
        a, b = (random_tree(rng, rng.randint(1, 9)) for _ in range(2))
        assert zhang_shasha(a, b) == forest_distance((a,), (b,))


def test_distance_matches_apted():
    apted, rng = pytest.importorskip("apted"), random.Random(1)

    def convert(tree):
        return SimpleNamespace(name=tree.label, children=[convert(c) for c in tree.children])

    for _ in range(20):
        a, b = (random_tree(rng, rng.randint(10, 30)) for _ in range(2))
        assert zhang_shasha(a, b) == apted.APTED(convert(a), convert(b)).compute_edit_distance()


def test_distance_obeys_the_metric_axioms():
    rng = random.Random(2)
    for _ in range(25):
        a, b, c = (random_forms(rng, rng.randint(1, 14))[0] for _ in range(3))
        assert tree_edit_distance(a, a) == 0
        assert tree_edit_distance(a, b) == tree_edit_distance(b, a)
        assert tree_edit_distance(a, c) <= tree_edit_distance(a, b) + tree_edit_distance(b, c)


def test_simplifying_keeps_values_and_ignores_order():
    rng = random.Random(3)
    points = dict(
        zip(("$x", "$y"), np.random.default_rng(0).uniform(-2, 2, (2, 4 * POINTS)), strict=True)
    )
    for _ in range(120):
        text, reordered = random_forms(rng, rng.randint(3, 30))
        assert tree_edit_distance(text, reordered) == 0, text
        if skeleton(text).label == "undefined":
            continue
        with np.errstate(all="ignore"):
            a, b = (
                _evaluate(tree, points) for tree in (read(text), as_tree(simplified(read(text))))
            )
            wrong = np.abs(a.value - b.value) > 1e-9 + 1e3 * (a.noise + b.noise)
        assert not wrong.any(), text


@pytest.mark.parametrize(
    "expression",
    [
        1.57 + 24.3 * x,
        -2.3 + 0.13 * sympy.sin(x),
        3 + 2.13 * sympy.log(x),
        1.3 + 0.13 * sympy.sqrt(x),
        213.81 * (1 - sympy.exp(-0.547237 * x)),
        6.87 + 11 * sympy.cos(7.23 * x**3),
        10 * sympy.exp(-0.5 * sympy.exp(-0.5 * x + 2)),
        sympy.exp(-x / 10) * 3 * sympy.cos(2 * x),
        10 * sympy.exp(-0.5 * x),
    ],
    ids=str,
)
def test_preprocessing_gives_sympys_tree_for_the_papers_problems(expression):
    def unordered(node):
        if isinstance(node, Tree):
            return node.label, sorted(map(unordered, node.children))
        name = type(node).__name__
        labels = {"Add": "+", "Mul": "*", "Pow": "^", "Symbol": "$x"}
        label = "#" if node.is_Number else labels.get(name, name)
        return label, sorted(map(unordered, node.args))

    def in_floats(node):
        return (node.func(*map(in_floats, node.args)) if node.args else node).evalf(15)

    expected = in_floats(sympy.expand(sympy.nsimplify(expression, rational=True)))
    assert unordered(skeleton(expression)) == unordered(expected)


@pytest.mark.parametrize(
    ("found", "truth", "distance"),
    [
        ("2*x + 1", "5 + x*3", 0),
        ("x*(6 - 9.8*x)", "6*x - 9.8*x^2", 0),
        ("2.13*log(4.09*x)", "3 + 2.13*log(x)", 0),
        ("exp(2.3 - x/4)/exp(x/4)", "10*exp(-0.5*x)", 0),
        ("sin(x + 1e-17*y)", "1.0*sin(x)", 0),
        ("sin(x)^2 + y + cos(x)^2", "y + 1", 0),
        ("(x^2 - 1)/(x - 1)", "x + 1", 0),
        ("1/x/(x + 1)/(x + 2)", "1/(x^3 + 3*x^2 + 2*x)", 0),
        ("1/(3*x*y + x^2)", "1/x/(3*y + x)", 0),
        ("sin(pi/2 - x)", "cos(x)", 0),
        ("sin(x)/cos(-x)", "tan(x)", 0),
        ("sqrt(x^2)", "abs(-x)", 0),
        ("x^2", "x^3", 0),
        ("6.6e-34*f", "2*f", 0),
        ("sin(x)", "cos(x)", 1),
        ("x", "y", 1),
        ("2*x", "x", 2),
        ("abs(2 + y)", "y + cos(x)", 3),  # a removal, a substitution and an insertion
    ],
)
def test_known_distances(found, truth, distance):
    assert tree_edit_distance(found, truth) == distance


def test_precision_sets_what_is_negligible():
    assert tree_edit_distance("1.0000001*x + 1e-8", "x") == 4
    assert tree_edit_distance("1.0000001*x + 1e-8", "x", precision=6) == 0
    with pytest.raises(ValueError, match="precision"):
        tree_edit_distance("x", "x", precision=0)


def test_sizes_and_the_normalised_distance():
    assert (size("x + y + 1"), size(x + y + 1), size(x + y + 1, preprocessed=True)) == (5, 5, 4)
    assert (size(x - y), size(x / y), size(sympy.sqrt(x)), size(x**2)) == (3, 3, 2, 2)
    assert metrics.normalised_edit_distance("2*cos(x)", "3*sin(x)") == 1 / 4
    assert metrics.normalized_edit_distance("sin(y) + y^2", "x") == 1


def test_every_kind_of_formula_agrees():
    text, names = "2.5*relu(`a b`)/E + abs(exp(E)) - step(E)*min(E, 1e2) + pi", ("E", "a b")
    formula = Formula(parse(text, names), names, 0.0, 1.0, True, None)
    assert size(formula) == size(text) == formula.size
    for other in (formula, formula.sympy()):
        assert tree_edit_distance(other, text) == 0
        assert symbolic_recovery(other, text, strict=True)
    assert tree_edit_distance(sympy.Symbol("x", positive=True), x) == 0


def test_a_constant_that_prints_by_name_is_read_by_that_name():
    tree, extras = parse("2*m*c**2", ("m", "c")), Extras(known={"c": 299_792_458.0})
    formula = Formula(tree, ("m",), 0.0, 1.0, True, None, extras=extras)
    assert size(formula) == formula.size
    assert symbolic_recovery(formula, "2*m*c**2", strict=True)


def test_bad_formulas_are_refused(tmp_path):
    with pytest.raises(ValueError, match="position"):
        size(f"open({str(tmp_path / 'ran')!r}, 'w')")
    assert not list(tmp_path.iterdir())
    with pytest.raises(ValueError, match="gamma"):
        size(sympy.gamma(x))
    with pytest.raises(TypeError, match="got NoneType"):
        size(None)


@pytest.mark.parametrize(
    ("found", "truth", "loose", "strict"),
    [
        ("x*(x + 1)", "x^2 + x", True, True),
        ("2*sin(x)*cos(x)", "sin(2*x)", True, True),
        ("1 - cos(x)", "2*sin(x/2)^2", True, True),
        ("log(x) + log(y)", "log(x*y)", True, True),
        ("4.2001*exp(-0.37002*x) + 1.5", "4.2*exp(-0.37*x) + 1.5", True, True),
        ("sin(x) + 3", "sin(x)", True, False),
        ("-3*sin(x) - 3*y", "sin(x) + y", True, False),
        ("sin(x) + 1e-5*y", "sin(x)", True, False),
        ("2e-34*f", "6.6e-34*f", True, False),
        ("2", "3", True, False),
        ("2*sin(x) + 3", "sin(x)", False, False),
        ("sin(1.01*x)", "sin(x)", False, False),
        ("abs(x)", "x", False, False),
        ("min(x, 1e6)", "x", False, False),
        ("relu(x) + 5*step(-x)", "relu(x)", False, False),
        ("0", "x", False, False),
        ("1e-9*y", "1e-9*x", False, False),
        ("1", "1 - v^2/9e16", False, False),
        ("sin(2*x) - 2*sin(x)*cos(x)", "x", False, False),
        ("x", "3", False, False),
        ("x/0", "x/0", False, False),
    ],
)
def test_recovery(found, truth, loose, strict):
    assert symbolic_recovery(found, truth) is loose
    assert symbolic_recovery(found, truth, strict=True) is strict


@pytest.mark.parametrize(
    "text",
    [
        "9^9^9^9^9*x",
        "(x + y + 1)^1000000",
        "x*sin(exp(exp(exp(exp(9)))))",
        "*".join(f"(x{i} + {i + 2})" for i in range(60)),
        "+".join(f"1/(x + {i}.37)^3" for i in range(35)),
        "(" * 30 + "x" + " + y)^2" * 30,
        "1/(x + " * 60 + "y" + ")" * 60,
        "abs(1 - tan(" * 30 + "x" + "))" * 30,
        "(" * 60 + "1.1*x" + ")^1e300" * 60,
        "^".join(["x"] * 60),
    ],
    ids=range(10),
)
def test_explosive_formulas_get_an_answer_in_any_thread(text):
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(metrics.normalised_edit_distance, text, "z").result() == 1
    assert not symbolic_recovery(text, "z")


def test_formulas_past_the_limits_are_refused():
    shared = x
    for _ in range(40):
        shared = sympy.Pow(shared, shared, evaluate=False)
    for formula in (shared, "+".join(["x"] * 100_000), "(" * 1000):
        with pytest.raises(ValueError, match="limit"):
            tree_edit_distance(formula, "x")
    with pytest.raises(ValueError, match="limit"):
        tree_edit_distance("^".join(["x"] * 60), "^".join(["y"] * 60))


def test_text_needs_neither_jax_nor_sympy():
    code = "import sys, gesr_jax.metrics as m; m.size('x')\n"
    code += "assert not {'jax', 'sympy'} & {*sys.modules}"
    subprocess.run([sys.executable, "-c", code], check=True)
