"""The Pareto front of size against loss."""

from gesr_jax.results.formula import Formula


def front_through(best: Formula, formulas: list[Formula]) -> tuple[Formula, ...]:
    """A strictly falling front that holds `best`, and ends there if nothing is left to explain."""

    def error(formula: Formula) -> tuple[float, float]:
        return formula.loss, -formula.r2  # the loss alone may overflow or underflow

    front: list[Formula] = []
    for formula in sorted({best, *formulas}, key=lambda f: (f.size, error(f), str(f))):
        before_best = formula.size < best.size and error(formula) > error(best)
        after_best = formula.size > best.size and best.r2 < 1
        falls = not front or error(formula) < error(front[-1])
        if formula is best or ((before_best or after_best) and falls):
            front.append(formula)
    return tuple(front)
