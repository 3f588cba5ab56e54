"""Keeps benchmark formulas out of training, by a hash of what is left without their constants.

A skeleton ignores coefficients, a constant offset, the names of variables, the order of terms and
factors, and whether brackets are multiplied out.
"""

import functools
import hashlib
import math
from collections.abc import Mapping
from importlib import resources

import numpy as np

from gesr_jax.algebra.normal_form import Algebra, Base, Sum
from gesr_jax.language import operators as op
from gesr_jax.language.parsing import parse
from gesr_jax.language.tree import Node, constant

HASH_FILE = "benchmark_skeletons.txt"
# Operators that the algebra keeps whole, but that a benchmark may spell with others.
SPELLINGS = {
    op.SINH.token: "(exp(x0) - exp(-x0))/2",
    op.COSH.token: "(exp(x0) + exp(-x0))/2",
    op.LOG10.token: "log(x0)/2.302585",
    op.SIGMOID.token: "1/(1 + exp(-x0))",
    op.CBRT.token: "x0**(1/3)",
    op.HYPOT.token: "sqrt(x0**2 + x1**2)",
}


def is_benchmark(tree: Node) -> bool:
    return not _benchmark_hashes().isdisjoint(skeleton_hashes(tree))


def skeleton_hashes(tree: Node) -> set[str]:
    """One hash with brackets kept, and one with them multiplied out."""
    tree, hashes = _with_moderate_numbers(_spelt_out(tree)), set()
    plain = {op.FIRST_VARIABLE + column: "x" for column in tree.columns()}
    with np.errstate(all="ignore"):
        forms = {Algebra(lambda base: True, expand).read(tree) for expand in (False, True)}
    for form in forms:
        form = tuple(term for term in form if term[0])
        # Each variable is named after how the formula looks from where it stands.
        names = {token: _digest(_outline(form, plain | {token: "this"})) for token in plain}
        hashes.add(_digest(_outline(form, names)))
    return hashes


def listing() -> str:
    """The benchmarks' hashes, a line each."""
    return resources.files(__package__).joinpath(HASH_FILE).read_text()


@functools.cache
def _benchmark_hashes() -> frozenset[str]:
    return frozenset(listing().split())


def _spelt_out(tree: Node) -> Node:
    arguments = tuple(map(_spelt_out, tree.children))
    if tree.token in SPELLINGS:
        return parse(SPELLINGS[tree.token]).map_columns(arguments.__getitem__)
    return Node(tree.token, arguments) if arguments else tree


def _with_moderate_numbers(tree: Node) -> Node:
    """Draws all numbers but exponents towards 1, since physical constants would overflow."""
    if tree.is_number:
        return constant(math.copysign(abs(tree.value) ** 0.02, tree.value))
    if tree.token == op.POW.token and not tree.children[1].columns():
        return Node(tree.token, (_with_moderate_numbers(tree.children[0]), tree.children[1]))
    return Node(tree.token, tuple(map(_with_moderate_numbers, tree.children)))


def _outline(form: Sum, names: Mapping[int, str]) -> str:
    def factor(base: Base, exponent: float) -> str:
        inside = ",".join(_outline(argument, names) for argument in base.arguments)
        power = exponent if (2 * exponent).is_integer() else "c"
        return f"{names.get(base.token, base.token)}({inside})^{power}"

    return "+".join(sorted("*".join(sorted(factor(*power) for power in term)) for term, _ in form))


def _digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=6).hexdigest()
