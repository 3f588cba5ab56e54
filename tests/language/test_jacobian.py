import numpy as np

from gesr_jax.language.jacobian import Program
from gesr_jax.language.parsing import parse


def test_only_the_wanted_constants_get_a_derivative():
    tree, x = parse("1.5*exp(0.3*x0) + x0/2.5"), np.linspace(1, 2, 5)
    program, growth = Program(tree), np.exp(0.3 * x)
    values = program.forward(tree.free_values(), x[None])
    jacobian = np.array([growth, 1.5 * x * growth, -x / 2.5**2])
    np.testing.assert_allclose(program.backward(values, x), jacobian * x)
    np.testing.assert_allclose(program.backward(values, x, 0b101), jacobian * x * [[1], [0], [1]])
