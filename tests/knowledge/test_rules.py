"""Every formula on the front honours what is known, by independent checks."""

import ast
import itertools
import warnings

import numpy as np
import pytest
import sympy
from oracles import FUNCTIONS, python_value, random_formula

import gesr_jax
from gesr_jax import Constraints, Units
from gesr_jax.kernels import cpu

pytestmark = [
    pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel"),
    pytest.mark.filterwarnings("error"),
]
X = np.random.default_rng(0).uniform(1, 3, (60, 4))
NOISE = np.random.default_rng(1).standard_normal(60)
MECHANICS = {"x0": "kg", "x1": "m/s", "x2": "m/s", "x3": "s", "y": "J"}


def search(y, X=X, **options):
    return gesr_jax.search(X, y, **{"max_evaluations": 6000, "max_size": 20} | options)


def lawless(seed):
    """A target that breaks every rule, so that the search is tempted to."""
    y = python_value(random_formula(np.random.default_rng(seed), 3, ["sin", "cos"], "+-*", 4), X)
    return y + np.sin(np.sin(3 * X[:, 0]) + X[:, 1]) + 2 + 0.05 * NOISE


@pytest.mark.parametrize("seed", range(6))
def test_a_sound_formula_keeps_its_value_in_any_system_of_units(seed):
    rng = np.random.default_rng(seed)
    powers = rng.integers(-1, 2, (4, 2))
    powers = np.vstack([powers, rng.integers(-1, 2, 4) @ powers])
    texts = [f"m**{a} * s**{b}" for a, b in powers]
    units = dict(zip(["x0", "x1", "x2", "x3", "y"], texts, strict=True))
    factors = np.prod(np.array([2.0, 5.0]) ** powers, axis=1)
    result = search(lawless(seed), units=units, guidance="both" if seed == 0 else "none")
    for formula in (*result.front, *result.best.rivals):
        expected = formula.predict(X) * factors[-1]
        np.testing.assert_allclose(formula.predict(X * factors[:-1]), expected, rtol=1e-6)


def test_units_find_a_law_with_a_known_constant_and_mixed_units(tmp_path):
    table = {"m": X[:, 0], "v": X[:, 1] * 9e4}
    y = X[:, 0] * 299792458**2 * (1 - table["v"] * 1e3 / 299792458)
    units = Units({"m": "kg", "v": "km/s", "y": "J"}, constants=["c"])
    best = search(y, table, units=units).best
    best.save(tmp_path / "read.json")
    assert "v: kilometer/second (1000 m/s)" in gesr_jax.load(tmp_path / "read.json").summary()
    m, v, c = sympy.symbols("m v c")
    assert sympy.expand(sympy.nsimplify(best.sympy()) - m * c * (c - 1000 * v)) == 0
    assert (best.names, best.known_constants) == (("m", "v"), {"c": 299792458})
    best.save(tmp_path / "law.json")
    exec(gesr_jax.load(tmp_path / "law.json").code("numpy"), scope := {})
    np.testing.assert_allclose(scope["formula"](np.column_stack([*table.values()])), y)
    np.testing.assert_allclose(best.predict(table), y)


def test_constants_may_carry_units_and_then_stand_wherever_one_is_needed():
    units = Units(MECHANICS, fitted_constants_have_units=True)
    best = search(
        X[:, 0] * X[:, 1] ** 2 * np.exp(-X[:, 3]), units=units, max_evaluations=60_000
    ).best
    assert str(best) == "x0*x1**2*exp(-1*x3)"


def depth(node):
    return 1 + max(map(depth, arguments(node)), default=0)


def size(node):
    return 1 + sum(map(size, arguments(node)))


def arguments(node):
    """As a formula is counted: a negative number is a leaf, and a square has one argument."""
    if isinstance(node, ast.UnaryOp):
        return arguments(node.operand)
    if isinstance(node, ast.BinOp):
        if isinstance(node.op, ast.Pow) and getattr(node.right, "value", 0) in (2, 3):
            return [node.left]
        return [node.left, node.right] if any(map(is_column, ast.walk(node))) else []
    return getattr(node, "args", [])


def is_column(node):
    return isinstance(node, ast.Name) and node.id not in (*FUNCTIONS, "pi")


def calls(node, *names):
    return [
        inner for inner in ast.walk(node) if isinstance(inner, ast.Call) and inner.func.id in names
    ]


WAVES = {"sin": 0, "cos": 0}
LIMITS = Constraints(
    max_depth=5,
    nesting={"sin": WAVES, "cos": WAVES},
    arguments={"exp": 1, "^": (3, 1)},
    costs={"sin": 4},
    required=["x2"],
    offset=False,
)


@pytest.mark.parametrize("seed", range(5))
def test_no_formula_breaks_a_limit(seed):
    guidance = "both" if seed == 0 else "none"
    result = search(lawless(seed), constraints=LIMITS, seed=seed, guidance=guidance)
    assert len(result.front) > 2
    for formula in (*result.front, *result.best.rivals):
        tree = ast.parse(str(formula), mode="eval").body
        assert depth(tree) <= 5
        assert all(len(calls(wave, *WAVES)) == 1 for wave in calls(tree, *WAVES))
        assert all(size(exponential.args[0]) == 1 for exponential in calls(tree, "exp"))
        assert formula.size + 3 * len(calls(tree, "sin")) <= 20
        assert "x2" in formula.variables
        assert not any(term.is_number for term in sympy.Add.make_args(formula.sympy()))


@pytest.mark.parametrize("seed", range(3))
def test_no_formula_leaves_its_shape_between_or_beyond_the_rows(seed):
    shape = {"bounds": (0.5, 6), "increasing": "x0", "decreasing": "x1", "ranges": {"x0": (0, 5)}}
    y = X[:, 0] - 0.5 * X[:, 1] + np.sin(4 * X[:, 0]) + 2 + 0.1 * NOISE
    front = search(y, X[:, :2], constraints=shape, seed=seed, max_evaluations=15_000).front
    assert len(front) > 2
    grid = [*itertools.product(np.linspace(0, 5, 301), np.linspace(*np.sort(X[:, 1])[[0, -1]], 41))]
    for formula in front:
        values = formula.predict(grid).reshape(301, 41)
        assert 0.5 - 1e-6 <= values.min() <= values.max() <= 6 + 1e-6
        assert np.diff(values, axis=0).min() > -1e-9 < -np.diff(values, axis=1).max()


@pytest.mark.parametrize("seed", range(3))
def test_an_offset_cannot_hide_in_a_longer_spelling(seed):
    y = 2 * X[:, 0] + 5
    warnings.filterwarnings("ignore", "Over this range a polynomial")  # the forbidden line is one
    for formula in search(y, X[:, :1], constraints={"offset": False}, seed=seed).front:
        assert not np.allclose(formula.predict(X[:, :1]), y, rtol=1e-12) or formula.size > 9


def test_a_guess_may_take_a_root_of_units():
    units = Units({"L": "m", "y": "s"}, constants=["g"])
    y = 2 * np.pi * np.sqrt(X[:, 0] / 9.80665)
    best = search(y, {"L": X[:, 0]}, units=units, guesses="6*(L/g)**0.5").best
    assert str(best) == "2*pi*sqrt(L/g)"


TEMPLATE = "f(x0) * g(x1, x2) + b * x3"


def test_a_template_is_filled_in():
    y = np.sin(X[:, 0]) * (X[:, 1] + X[:, 2]) + 1.7 * X[:, 3]
    result = search(y, template=TEMPLATE, max_evaluations=60_000)
    assert (result.stop_reason, result.best.parts["b"]) == ("exact", "1.7")


@pytest.mark.parametrize("guidance", ["none", "both"])
def test_every_formula_has_the_templates_form(guidance):
    for formula in search(lawless(0), template=TEMPLATE, guidance=guidance).front:
        f, g, b = (formula.parts[name] for name in "fgb")
        assert not any(name in f for name in ("x1", "x2", "x3"))
        assert not any(name in g for name in ("x0", "x3")) and "x" not in b
        whole = python_value(f"({f}) * ({g}) + ({b}) * x3", X)
        np.testing.assert_allclose(formula.predict(X), whole, rtol=1e-9)


def test_a_guess_is_completed_and_a_right_one_needs_no_search():
    y = np.sin(7.3 * X[:, 0] * X[:, 1]) * X[:, 2] + X[:, 3]
    assert search(y).stop_reason != "exact"
    completed = search(y, guesses="sin(7.25 * x0 * x1) * x2")
    right = search(y, guesses=["x0", "sin(7.25 * x0 * x1) * x2 + 2 * x3"])
    assert str(completed.best) == str(right.best) == "x2*sin(7.3*x0*x1) + x3"
    assert right.evaluations == 0


def test_knowledge_is_saved_replayed_and_resumed(tmp_path):
    y = X[:, 0] * (X[:, 1] - X[:, 2]) ** 2 + 0.01 * NOISE
    known = {"units": MECHANICS, "constraints": LIMITS, "guesses": ["x0 * x1 * x2"]}
    whole = search(y, **known)
    whole.save(tmp_path / "law.json")
    assert gesr_jax.replay(gesr_jax.load(tmp_path / "law.json"), X, y).front == whole.front
    state = tmp_path / "state"
    search(y, **known, checkpoint=state, callback=lambda now: now.evaluations > 2000)
    assert search(y, **known, checkpoint=state).front == whole.front
    model = gesr_jax.GESRRegressor(max_evaluations=6000, max_size=20, **known).fit(X, y)
    assert model.result_.front == whole.front


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"units": MECHANICS | {"x0": "m"}}, r"unit of 'y' \(J\): none has mass"),
        ({"units": MECHANICS | {"x3": "", "y": "m"}}, "they lack a length or a time"),
        ({"units": MECHANICS | {"x0": "kgs of it"}}, "Cannot read the unit 'kgs of it' of 'x0'"),
        ({"units": MECHANICS | {"x0": "m**9**9**9"}}, "too long or too large"),
        ({"units": MECHANICS | {"y": "nm*A"}}, r"x0: kilogram \(kg\).* y: ampere\*nanometer"),
        ({"units": MECHANICS | {"x0": "AU"}}, r"x0: absorbance_unit \(the number 1\)"),
        *(({"units": MECHANICS | {"x0": t}}, "as in '1500.5 m'") for t in ("1,5 g", "1 500 g")),
        ({"units": MECHANICS | {"x3": "degC"}}, "no true zero"),
        ({"units": {"x0": "kg", "y": "J"}}, "units lacks 'x1', 'x2', 'x3'"),
        ({"units": MECHANICS | {"X4": "m"}}, "units names 'X4', which is no column"),
        ({"units": MECHANICS, "constraints": {"required": "x3"}}, "no other unit can cancel"),
        ({"units": MECHANICS, "guesses": "x0 * x1"}, "The guess 'x0 \\* x1' breaks units"),
        ({"units": MECHANICS, "max_size": 2}, "unit takes 2 columns"),
        ({"constraints": {"maxdepth": 3}}, "Did you mean 'max_depth'"),
        ({"constraints": {"increasing": "x0", "decreasing": "x0"}}, "cannot be both"),
        ({"constraints": {"sign": "negative", "bounds": (1, 2)}}, "leave no room"),
        ({"constraints": {"sign": "negative"}}, "Every value of y lies outside"),
        ({"constraints": {"required": ["x0", "x1", "x2"], "max_depth": 2}}, "cannot all appear"),
        ({"constraints": {"nesting": {"sine": {}, "sin": {"kos": 0}}}}, "no operator"),
        ({"template": "f(x0) + b", "constraints": {"offset": False}}, "template itself breaks"),
        ({"template": "f(x0)", "constraints": {"required": "x1"}}, "template does not have it"),
        ({"template": "f(x0) + f(x1)"}, "'f' stands 2 times"),
        ({"template": "f(2 * x0)"}, "must be plain columns"),
        ({"template": "a * x0"}, "no unknown function"),
        ({"guesses": ["tan(x0)"]}, "breaks operators"),
        ({"guesses": ["x0 +"]}, "Cannot read the formula"),
        ({"loss": "logistic"}, "needs a y of 0 and 1"),
        ({"loss": "hubber"}, "Did you mean 'huber'"),
        ({"loss": lambda p, y: ((p - y) ** 2).mean()}, "one value for each element"),
        ({"loss": "huber", "sigma": 1}, "sigma describes"),
        ({"loss": "huber", "strategy": "paper"}, "has no loss"),
        ({"operators": [gesr_jax.Operator("f", np.sin)]}, "must be a JAX function"),
        ({"groups": [0] * 59 + [1]}, "rows, but 1 has 1"),
        ({"groups": "run"}, "which X does not have"),
    ],
)
def test_knowledge_that_cannot_hold_is_refused_before_the_search(options, message):
    with pytest.raises(ValueError, match=message):
        search(X[:, 0], callback=pytest.fail, **options)
