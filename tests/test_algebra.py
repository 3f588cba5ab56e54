"""The normal form, in floats as polishing uses it and in fractions as the metrics do."""

from fractions import Fraction

import numpy as np
import pytest

from gesr_jax import metrics
from gesr_jax.algebra.simplification import rewrites
from gesr_jax.language import operators as op
from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import values
from gesr_jax.metrics.reading import read
from gesr_jax.metrics.recovery import POINTS, _evaluate
from gesr_jax.metrics.simplifying import as_tree, simplified
from gesr_jax.results.formula import Formula

COLUMNS = np.random.default_rng(0).uniform(-2, 2, (2, 4 * POINTS))
NAMED_OPERATORS = [operator for operator in op.OPERATORS if operator.name.isidentifier()]
ARGUMENTS = ["x0", "-x0", "0.3 - x0*x1", "-0.2*x0**2", "x0**3/9", "x1**2/5", "-0.5"]


def formulas_with(operator):
    for argument in ARGUMENTS:
        call = f"{operator.name}({', '.join([argument, '-x1'][: operator.arity])})"
        yield from (f"x1*{call}", f"x1 + {call}**3", f"x1*sqrt({call}**2)")


def numbers_in(form):
    for product, coefficient in form:
        yield coefficient
        for base, exponent in product:
            yield exponent
            for argument in base.arguments:
                yield from numbers_in(argument)


@pytest.mark.parametrize("operator", NAMED_OPERATORS, ids=lambda operator: operator.name)
def test_both_arithmetics_keep_the_values_of_every_operator(operator):
    for text in formulas_with(operator):
        expected = values(parse(text), COLUMNS)
        if not (defined := np.isfinite(expected)).any():
            continue
        form, columns = simplified(read(text)), COLUMNS[:, defined]
        assert all(isinstance(value, Fraction) for value in numbers_in(form)), text
        with np.errstate(all="ignore"):
            exact = _evaluate(as_tree(form), {"$x0": COLUMNS[0], "$x1": COLUMNS[1]}).value
        rewritten = [values(tree, columns) for tree in rewrites(parse(text), columns)]
        assert rewritten, text
        for found in (exact[defined], *rewritten):
            np.testing.assert_allclose(found, expected[defined], 1e-7, 1e-9, err_msg=text)


@pytest.mark.parametrize("operator", NAMED_OPERATORS, ids=lambda operator: operator.name)
def test_metrics_read_every_operator_from_every_kind_of_formula(operator):
    text = f"2.5*{operator.name}({', '.join(['x0', 'x1'][: operator.arity])})"
    formula = Formula(parse(text), ("x0", "x1"), 0.0, 1.0, True, None)
    assert metrics.tree_edit_distance(formula, text) == 0
    for other in (formula, formula.sympy()):
        assert metrics.symbolic_recovery(other, text, strict=True)


def test_a_power_of_a_square_has_a_form_without_abs():
    tree = parse("(x0*x0)**0.24725")
    forms = [{node.token for node in form.walk()} for form in rewrites(tree, COLUMNS)]
    assert any(tokens.isdisjoint({op.ABS.token, op.MUL.token}) for tokens in forms)
    for form in rewrites(tree, COLUMNS):
        np.testing.assert_allclose(values(form, COLUMNS), values(tree, COLUMNS))
