"""Every row of the operator table, on every backend and in every export."""

import ctypes
import pickle
import re
import shutil
import subprocess
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import pytest
import sympy
from oracles import FUNCTIONS
from scipy import special

import gesr_jax
from gesr_jax import Operator, kernels
from gesr_jax.kernels.contract import Data, Objective
from gesr_jax.language import operators as op
from gesr_jax.language.parsing import parse
from gesr_jax.language.population import from_trees
from gesr_jax.language.printing import to_text
from gesr_jax.language.symbolic import to_sympy
from gesr_jax.language.tree import call, constant, from_lists, to_lists, values, variable
from gesr_jax.problem.knowledge.dimensions import Dimensions
from gesr_jax.problem.knowledge.template import check_template
from gesr_jax.problem.options import check_options
from gesr_jax.results.exports.code import to_code
from gesr_jax.results.exports.latex import to_latex
from gesr_jax.results.exports.trainable import jax_function

ORACLES = FUNCTIONS | {
    **{"+": np.add, "-": np.subtract, "*": np.multiply, "/": np.divide, "^": np.power},
    **{"min": np.minimum, "max": np.maximum, "hypot": np.hypot, "atan2": np.arctan2},
    **{"sinh": np.sinh, "cosh": np.cosh, "cbrt": np.cbrt, "log10": np.log10},
    **{"sigmoid": special.expit, "neg": np.negative, "inv": np.reciprocal},
}
TREES = [call(o, *map(variable, range(o.arity))) for o in op.OPERATORS]
X = np.random.default_rng(0).uniform(-2, 2, (60, 2))
NAMES = ["x0", "x1"]
METRES = dict.fromkeys([*NAMES, "y"], "m")
QUICK = {"max_evaluations": 20_000, "progress": False, "guidance": "none"}
every_operator = pytest.mark.parametrize(
    ("operator", "tree"),
    [*zip(op.OPERATORS, TREES, strict=True)],
    ids=[o.name for o in op.OPERATORS],
)


@np.errstate(all="ignore")
def expected(operator, X=X):
    return ORACLES[operator.name](*X.T[: operator.arity].astype(float))


def cosine(a):
    return jnp.cos(a)


def test_the_cpp_table_has_the_same_ids_and_arities():
    header = (Path(__file__).parents[1] / "kernels/src/operators.h").read_text()
    rows = re.findall(r"X\(k(\w+), (\d+), (\d),", header)
    words = {"+": "add", "-": "sub", "*": "mul", "/": "div", "^": "pow"}
    assert {(name.lower(), int(token), int(arity)) for name, token, arity in rows} == {
        (words.get(o.name, o.name), o.token, o.arity) for o in op.OPERATORS
    }
    assert all(op.ARITY[o.token] == o.arity for o in op.OPERATORS)


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float32, 1e-6), (np.float64, 1e-13)])
def test_values_on_every_backend(backend, dtype, tolerance, x64):
    edges = [0.0, 1.0, -1.0, 0.5, -8.0, np.inf, -np.inf, np.nan, 1e-20, 80.0, 1e5, -3e9, 1e30]
    spread = [np.random.default_rng(0).uniform(-r, r, (100, 2)) for r in (1e-3, 1, 5, 80, 1e4)]
    rows = np.concatenate([*spread, [(a, b) for a in edges for b in edges]]).astype(dtype)
    found = kernels.evaluate(from_trees(TREES), rows, backend=backend.NAME)
    for operator, row in zip(op.OPERATORS, found, strict=True):
        if operator is op.POW:  # its error grows with the exponent; tests/kernels has its cases
            continue
        with np.errstate(over="ignore"):
            wanted = expected(operator, rows).astype(dtype)
        # XLA rounds the exponent of its hyperbolic functions, which costs digits at 80.
        slack = 10 if backend.NAME == "jax" and operator in (op.SINH, op.COSH) else 1
        np.testing.assert_allclose(row, wanted, tolerance * slack, 1e-37, err_msg=operator.name)


def test_derivatives_on_every_backend_match_finite_differences(backend, x64):
    def loss(operator, point):
        return np.mean(expected(operator, rows * point) ** 2)

    rows, point = np.random.default_rng(0).uniform(0.1, 0.9, (20, 2)), np.array([0.9, 1.1])
    trees = [tree.map_leaves(lambda leaf: call(op.MUL, constant(1), leaf)) for tree in TREES]
    data = Data(jnp.asarray(rows.T[None]), jnp.zeros((1, 20)), jnp.ones((1, 20)))
    points = jnp.tile(point, (len(trees), 1, 1))
    score = backend.score(from_trees(trees), points, data, Objective(linear_scaling=0))
    for o, gradient in zip(op.OPERATORS, score.gradient[:, 0], strict=True):
        wanted = [(loss(o, point + h) - loss(o, point - h)) / 2e-6 for h in 1e-6 * np.eye(2)]
        np.testing.assert_allclose(gradient, wanted, 1e-6, 1e-9, err_msg=o.name)


@every_operator
@np.errstate(all="ignore")
def test_the_facts_in_the_table_are_true(operator, tree):
    value, positive = expected(operator), np.abs(X)
    partials = operator.partials(np, value, *X.T[: operator.arity])
    for partial, h in zip(partials, 1e-7 * np.eye(2), strict=False):
        wanted = (expected(operator, X + h) - expected(operator, X - h)) / 2e-7
        is_defined = np.isfinite(wanted)
        np.testing.assert_allclose(
            (partial + 0 * value)[is_defined], wanted[is_defined], 1e-5, 1e-7
        )
    if operator.arity == 1:
        mirrored = expected(operator, -X)
        signs = [s for s in (1, -1) if np.allclose(mirrored, s * value, equal_nan=True)]
        assert operator.parity == sum(signs)
        assert operator.is_periodic == np.allclose(expected(operator, X + 2 * np.pi), value)
    if operator.power is not None:
        np.testing.assert_allclose(expected(operator, positive), positive[:, 0] ** operator.power)
    if operator.degree is not None:
        np.testing.assert_allclose(expected(operator, 3 * X), 3**operator.degree * value)
    for side in range(operator.arity):
        at_zero = expected(operator, positive * (np.arange(2) != side))
        assert np.isinf(at_zero).all() == (side == operator.pole)
        assert side >= operator.factors or not at_zero.any()


@every_operator
def test_text_storage_sympy_and_python_code(operator, tree):
    wanted = expected(operator)
    assert from_lists(to_lists(tree)) == tree
    np.testing.assert_allclose(values(parse(to_text(tree)), X.T), wanted)
    expression = to_sympy(tree, NAMES)
    for row in np.flatnonzero(np.isfinite(wanted))[:6]:
        found = expression.subs(dict(zip(sympy.symbols(NAMES), X[row], strict=True)))
        assert float(found) == pytest.approx(wanted[row])
    np.testing.assert_allclose(jax_function(tree, [], NAMES)({}, X), wanted, 1e-4)
    for language in ("numpy", "jax"):
        exec(to_code(tree, NAMES, language, "f"), scope := {})
        with np.errstate(all="ignore"):
            np.testing.assert_allclose(scope["f"](X), wanted, 1e-4)


def test_torch_module_and_code():
    torch = pytest.importorskip("torch")
    from gesr_jax.results.exports.pytorch import FormulaModule

    rows = np.column_stack([X[:, 0], np.full(len(X), 1.5)])
    for operator, tree in zip(op.OPERATORS, TREES, strict=True):
        with_number = tree._replace(children=(variable(0), constant(1.5))[: operator.arity])
        exec(to_code(with_number, NAMES, "torch", "f"), scope := {})
        for function in (scope["f"], FormulaModule(tree, [], {}, NAMES)):
            found = function(torch.tensor(rows)).detach()
            np.testing.assert_allclose(found, expected(operator, rows), err_msg=operator.name)


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_c_code(tmp_path):
    source = "".join(to_code(tree, NAMES, "c", f"f{tree.token}") for tree in TREES)
    command = ["cc", "-std=c99", "-Werror", "-shared", "-fPIC", "-xc", "-", "-lm", "-o", "f.so"]
    subprocess.run(command, input=source, text=True, check=True, cwd=tmp_path)
    library = ctypes.CDLL(str(tmp_path / "f.so"))
    signature = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_void_p)
    for operator in op.OPERATORS:
        function = signature((f"f{operator.token}", library))
        found = [function(row.ctypes.data) for row in X]
        np.testing.assert_allclose(found, expected(operator), err_msg=operator.name)


@pytest.mark.parametrize(
    ("text", "printed", "latex"),
    [
        ("neg(a + b)", "-(a + b)", r"-\left(a + b\right)"),
        ("a + neg(b)", "a - b", "a - b"),
        ("pow(neg(a), b)", "(-a)**b", r"\left(-a\right)^{b}"),
        ("a/inv(a*b)", "a/(1/(a*b))", r"\frac{a}{\frac{1}{a \, b}}"),
        ("cbrt(a)", "cbrt(a)", r"\sqrt[3]{a}"),
        ("log10(sinh(a))", "log10(sinh(a))", r"\log_{10}\left(\sinh\left(a\right)\right)"),
        ("atan2(a, b)", "atan2(a, b)", r"\operatorname{atan2}\left(a, b\right)"),
    ],
)
def test_printing(text, printed, latex):
    tree = parse(text, "ab")
    assert (to_text(tree, "ab"), to_latex(tree, "ab")) == (printed, latex)


def test_unit_rules():
    metres = Dimensions(("length",), np.array([[1.0], [1], [3], [1]]), np.ones(4), False)
    for text in ("hypot(x0, x1)", "cbrt(x2)", "x0*atan2(x0, x1)", "neg(x0)", "x2*inv(x0*x1)"):
        assert metres.is_consistent(parse(text)), text
    for text in ("hypot(x0, x2)", "x0*atan2(x0, x2)", "atan2(x0, x1)", "x0*sinh(x1)", "inv(x0)"):
        assert not metres.is_consistent(parse(text)), text
        free = Dimensions(metres.bases, metres.powers, metres.sizes, True)
        assert free.is_consistent(free.repaired(parse(text))), text


@pytest.mark.parametrize(
    ("operators", "law", "options"),
    [
        (["+", "neg"], "-x0", {"scaling": False}),
        (["+", "neg"], "x0 - x1", {"scaling": False}),
        (["*", "inv"], "1/x0", {"scaling": False}),
        (["*", "pow", "inv"], "x1/x0", {"constraints": {"costs": {"pow": 3, "inv": 2}}}),
        (["+", "*", "sinh", "cbrt"], "cbrt(x1) + sinh(x0)", {"guidance": "both"}),
        (["*", "hypot", "atan2"], "hypot(x0, x1)", {"units": METRES}),
        (["*", "hypot", "atan2"], "x0*atan2(x1, x0)", {"units": METRES}),
    ],
)
@pytest.mark.filterwarnings("ignore::gesr_jax.DataWarning")
def test_a_search_finds_the_law_and_saves_it(operators, law, options, tmp_path):
    rows = np.abs(X) if "units" in options else X  # dimensionless ratios lose the signs
    y = values(parse(law), rows.T)
    result = gesr_jax.search(rows, y, operators=operators, **QUICK | options)
    result.save(tmp_path / "result.json")
    loaded = gesr_jax.load(tmp_path / "result.json")
    assert loaded.best.size <= parse(law).size + 2  # as for pi/2 - atan2(x0, x1)
    np.testing.assert_allclose(loaded.best.predict(rows), y)
    assert gesr_jax.replay(loaded, rows, y).best == result.best


def test_a_template_hole_may_have_the_name_of_an_operator_that_was_not_requested():
    text = "sigmoid(x0) * sinh(f(x1)) + inv"
    assert check_template(text, NAMES, 40).names == ("sigmoid", "f", "inv")
    assert check_template(text, NAMES, 40, {op.SIGMOID.token}).names == ("f", "inv")
    assert to_text(parse("cosh(cosh)", ["cosh"]), ["cosh"]) == "cosh(cosh)"


def test_custom_operators_take_any_free_id_and_keep_their_meaning():
    shifts = [Operator(f"f{k}", lambda a, k=k: a + k) for k in range(15)]
    custom = check_options(operators=[*shifts, Operator("sinh", cosine)]).custom
    assert int(custom[-1]) == op.NEG.token != custom[-1]
    with op.using(custom):
        tree = from_lists({"tokens": [47, 64], "constants": [0, 0]})
        assert tree == parse("sinh(x0)") and op.named("neg") is None
    assert to_text(tree) == "sinh(x0)" and pickle.loads(pickle.dumps(tree)) == tree
    np.testing.assert_allclose(values(tree, X.T), np.cos(X[:, 0]))
    assert int(check_options(operators=[*shifts, "inv"]).custom[-1]) == 47
    with pytest.raises(ValueError, match="limit is 14"):
        check_options(operators=[*shifts, "inv", "neg"])
    with pytest.raises(ValueError, match="same name"):
        check_options(operators=["sinh", jnp.sinh])


def test_a_custom_operator_is_never_replayed_as_the_built_in_one(tmp_path):
    y, sigmoid = np.cos(X[:, 0]), Operator("sigmoid", jnp.cos)
    limits = {"nesting": {"sigmoid": {"sigmoid": 0}}}
    result = gesr_jax.search(
        X, y, operators=["+", sigmoid], constraints=limits, backend="jax", **QUICK
    )
    assert str(result.best) == "sigmoid(x0)"
    assert not any("sigmoid(sigmoid" in str(formula) for formula in result.front)
    with pytest.raises(ValueError, match="your own sigmoid"):
        gesr_jax.replay(result, X, y)
