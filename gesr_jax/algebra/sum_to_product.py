"""Sum-to-product, for sinusoids of one amplitude: sin(u + v) + sin(u - v) is 2*sin(u)*cos(v).

A search finds the sum more easily than the product, since each of its terms fits a little.
"""

import functools
import itertools
import math
from collections import defaultdict
from collections.abc import Iterator

from gesr_jax.algebra.normal_form import Algebra, Product, Sum, add, as_number, scaled
from gesr_jax.language import operators as op

_SIN, _COS = op.SIN.token, op.COS.token
# By the function and the sign between the two: a factor, the function of the arguments' mean, and
# that of half their difference.
_IDENTITIES = {
    (_SIN, 1): (2, _SIN, _COS),
    (_SIN, -1): (2, _COS, _SIN),
    (_COS, 1): (2, _COS, _COS),
    (_COS, -1): (-2, _SIN, _SIN),
}
_ALGEBRA = Algebra(lambda _: False, expand=False)


def sums_as_products(total: Sum) -> Iterator[Sum]:
    """The sum with one such pair joined, for each pair whose arguments lose terms by it."""
    alike: dict[tuple[int, Product], list[tuple[int, Sum, float]]] = defaultdict(list)
    for place, (product, amplitude) in enumerate(total):
        for base, exponent in product:
            if base.token in (_SIN, _COS) and exponent == 1:
                envelope = tuple(
                    other_factor for other_factor in product if other_factor[0] != base
                )
                alike[base.token, envelope].append((place, base.arguments[0], amplitude))
    for (token, envelope), sinusoids in alike.items():
        for (first, p, amplitude), (second, q, other) in itertools.combinations(sinusoids, 2):
            halves = [scaled(add(p, scaled(q, sign)), 0.5) for sign in (1, -1)]
            is_shorter = sum(map(len, halves)) < len(p) + len(q)
            both_vary = all(as_number(half) is None for half in halves)
            if is_shorter and both_vary and math.isclose(abs(amplitude), abs(other)):
                factor, *tokens = _IDENTITIES[token, 1 if (amplitude > 0) == (other > 0) else -1]
                outside: Sum = ((envelope, factor * amplitude),)
                joined = functools.reduce(
                    _ALGEBRA.times, map(_ALGEBRA.sinusoid, tokens, halves), outside
                )
                others = (term for place, term in enumerate(total) if place not in (first, second))
                yield add(joined, tuple(others))
