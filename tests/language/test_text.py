import numpy as np
import pytest
import sympy
from oracles import python_value, random_formula

from gesr_jax import decode, encode
from gesr_jax.language import operators as op
from gesr_jax.language.exact import exact_numbers
from gesr_jax.language.parsing import parse, parse_named
from gesr_jax.language.population import arities, subtree_ends
from gesr_jax.language.printing import to_text
from gesr_jax.language.symbolic import to_sympy
from gesr_jax.language.tree import call, frozen, values, variable

X = np.random.default_rng(0).uniform(-2, 2, (40, 3))
TRICKY = [
    "-x0**2", "(-x0)**2", "2**-x0", "x0 - -x1", "x0 - (x1 - x2)", "x0/(x1*x2)", "x0/x1/x2",
    "x0*-x1", "-(x0 + x1)*x2", "exp(-x0*x1/x2)", "exp(-x0 + x1)", "(-2.5)**2*x0", "x0**2**2",
    "x0 + -1.5*x1", "x0 - -1.5*x1", "- - x0", "min(x0, max(x1, -x2))", "1e-3*x0 + .5E+2", "x0**-2",
    "x0/(-2)", "-x0/-x1", "pi*x0/pi**2",
]  # fmt: skip


def test_token_ids_never_change():
    names = "+ - * / ^ min max square cube sqrt exp expneg log sin cos tan tanh abs asin acos atan"
    names += " erf step relu sinh cosh log10 sigmoid cbrt"
    ids = dict(enumerate(names.split(), start=3)) | {46: "inv", 47: "neg", 62: "hypot", 63: "atan2"}
    assert ids.items() <= {(o.token, o.name) for o in op.OPERATORS}
    assert len(op.BY_TOKEN) == len(op.OPERATORS)
    assert (op.PAD, op.CONSTANT, op.FROZEN, op.FIRST_VARIABLE) == (0, 1, 2, 64)
    np.testing.assert_array_equal(arities(np.arange(op.VOCABULARY)), op.ARITY)


def test_reading_printing_and_python_agree():
    rng = np.random.default_rng(1)
    for text in TRICKY + [random_formula(rng, 4) for _ in range(200)]:
        tree, expected = parse(text), python_value(text, X)
        printed = to_text(tree)
        for found in (values(tree, X.T), python_value(printed, X), values(parse(printed), X.T)):
            np.testing.assert_allclose(found, expected, rtol=1e-7, atol=1e-12, err_msg=text)


@pytest.mark.parametrize("operator", op.OPERATORS, ids=lambda o: o.name)
def test_sympy_form_has_the_same_values(operator):
    tree = call(operator, *map(variable, range(operator.arity)))
    expression = to_sympy(tree, ["a", "b"])
    for a, b in [(0.3, 0.8), (0.9, -1.7), (-0.4, 2.0), (0.0, 1.0)]:
        expected = values(tree, np.array([[a], [b]]))[0]
        if np.isfinite(expected):
            assert float(expression.subs({"a": a, "b": b})) == pytest.approx(expected)


def test_exact_numbers_print_to_their_own_value():
    for value in exact_numbers():
        tree = call(op.DIV, variable(0), frozen(-value))
        np.testing.assert_array_equal(python_value(to_text(tree), X), values(tree, X.T))
        assert not to_sympy(tree, ["x"]).atoms(sympy.Float)


def test_any_column_name_reads_back():
    names = ["flow rate (m³/s)", "a`b", "sin", "pi", "lambda"]
    tree = parse("`flow rate (m³/s)` * `a``b` + sin(sin) * pi / lambda", names)
    tree = call(op.MUL, frozen(np.pi), tree)
    columns = np.random.default_rng(0).uniform(1, 2, (5, 4))
    np.testing.assert_allclose(
        values(parse(to_text(tree, names), names), columns), values(tree, columns)
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x0 +", "position 5"),
        ("x0 x1", "expected an operator at position 4"),
        ("sin(x0", r"expected '\)' at position 7"),
        ("2 * foo(x0)", "unknown function 'foo' at position 5"),
        ("x0 + y", "unknown name 'y' at position 6"),
        ("__import__('os')", "unknown function"),
        ("min(x0)", "expected two arguments"),
        ("", "position 1"),
        ("1e999", "too large"),
        pytest.param("(" * 10**5, "limit of 64 levels", id="deep"),
        pytest.param("x0+" * 10**5 + "1", "limit of 256 nodes", id="long"),
    ],
)
def test_bad_text_is_refused_with_its_position(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text)


def test_named_constants_are_the_only_free_leaves():
    tree, labels = parse_named("-a * exp(-k * t) + 2 * a**k", ["t"], None)
    assert labels == ["a", "k", "a", "k"]
    found = values(tree.with_free_values([3, 0.5, 3, 0.5]), np.array([[2.0]]))
    assert found[0] == pytest.approx(-3 * np.exp(-1) + 2 * 3**0.5)


def test_encode_pads_preorder_and_decodes():
    population = encode(["x0 * sin(1.5 * x1)", "x2**4"], length=8)
    assert population.tokens.tolist() == [[5, 64, 16, 5, 1, 65, 0, 0], [7, 66, 2, 0, 0, 0, 0, 0]]
    assert decode(population) == ["x0*sin(1.5*x1)", "x2**4"]
    with pytest.raises(ValueError, match="6 nodes, more than length=4"):
        encode(["x0 * sin(1.5 * x1)"], length=4)
    with pytest.raises(ValueError, match="Program 1 is not"):
        decode(population._replace(tokens=population.tokens.at[1, 2].set(0)))


@pytest.mark.parametrize("form", ["cpu", "default"])
def test_subtree_ends_match_the_tree(monkeypatch, form):
    monkeypatch.setattr("jax.lax.platform_dependent", lambda *given, **forms: forms[form](*given))
    rng = np.random.default_rng(2)
    texts = [random_formula(rng, 4) for _ in range(50)]
    for text, ends in zip(texts, np.asarray(subtree_ends(encode(texts).tokens)), strict=True):
        expected = [slot + node.size for slot, node in enumerate(parse(text).walk())]
        assert ends[: len(expected)].tolist() == expected
