"""The evidence under each model of the errors, and the choice among those models."""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, call, constant, frozen, sum_of, values, variable
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.problem.noise import check_noise
from gesr_jax.problem.problem import Problem
from gesr_jax.selection.correlation import SIGNIFICANT, independent_share
from gesr_jax.selection.errors_in_variables import ErrorsInVariables
from gesr_jax.selection.evidence import Evidence
from gesr_jax.selection.other_losses import Deviance, LossEvidence, winsorized
from gesr_jax.selection.polish import Polisher
from gesr_jax.selection.refit import Fitted

# Minus the log prior of each kind, and nats a row: a formula that is slightly wrong leaves uneven
# errors too, and least squares then predicts the large values better.
PRICES = {
    "proportional": (3.0, 0.15),
    "counts": (0.0, 0.0),
    "binomial": (3.0, 0.03),
    "heavy-tailed": (5.0, 0.15),
}
REFITTED = 5  # finalists, under each kind
MOST_RELATIVE_ERROR = 0.4  # with larger ones, relative errors would just favour 0
NO_FLOOR = 1e-6  # of the usual one
MOST_DISPERSION = 1.5  # whole numbers that scatter more have to show that they are counts
STUDENT_DEGREES = 3
MOST_PREDICTORS = 8


def check_noise_options(noise: str, problem: Problem) -> tuple[str, ...]:
    """The kinds to choose among. Refuses one that contradicts what else is known of the errors."""
    loss, errors = problem.knowledge.loss, {"sigma": problem.sigma, "x_sigma": problem.x_sigma}
    if problem.x_sigma is not None and loss != Loss():
        raise ValueError("x_sigma describes errors for the squared loss.")
    given = [name for name, error in errors.items() if error is not None]
    return check_noise(noise, problem.y, given + [f"loss={loss.name!r}"] * (loss != Loss()))


def most_probable(kinds: Sequence[str], problem: Problem, finalists: Sequence[Node]) -> Evidence:
    """The evidence for the kind of errors under which some finalist explains the rows best.

    "correlated" goes with any other kind. Among others, it counts only where it is significant.
    """
    shapes = [kind for kind in kinds if kind != "correlated"] or ["constant"]
    is_open = problem.knowledge.loss == Loss() and problem.sigma is problem.x_sigma is None
    plain, *others = shapes if is_open else shapes[:1]
    best = evidence_under(plain, problem, finalists)
    if "heavy-tailed" not in kinds and not problem.spans_decades:
        others = []  # "normal" departs from plain least squares only where that drowns most rows
    if others:
        best = _best_beside(best, [kind for kind in others if _suits(kind, problem)], finalists)
    if "correlated" in kinds:
        best.least_correlation = SIGNIFICANT if len(kinds) > 1 else 0
    return best


def with_logistic_link(finalists: Sequence[Node], polisher: Polisher) -> Iterator[Node]:
    """Least squares finds trends that leave the range of a probability. These stay within it."""
    for tree in finalists if polisher.evidence.noise_kind == "binomial" else ():
        against = polisher.smallest_form(call(op.SUB, constant(2), call(op.MUL, constant(4), tree)))
        link = call(op.DIV, frozen(1), call(op.ADD, frozen(1), call(op.EXP, against)))
        if polisher.uses_allowed_operators(link):
            yield polisher.evidence.fit(link).tree


def with_linear_log_odds(finalists: Sequence[Node], polisher: Polisher) -> Iterator[Node]:
    """Logistic regressions on the columns and the finalists. Evolution cannot solve for these."""
    if polisher.evidence.noise_kind != "logistic" or not polisher.options.scaling:
        return
    columns = list(map(variable, polisher.evidence.problem.searched_columns[:MOST_PREDICTORS]))
    singles = ([tree] for tree in (*columns, *finalists) if tree.columns())
    for terms in (columns, *singles):
        products = (call(op.MUL, constant(0), term) for term in terms)
        line = sum_of([constant(0), *products])
        yield polisher.evidence.fit(line).tree


def evidence_under(kind: str, problem: Problem, finalists: Sequence[Node]) -> Evidence:
    """For errors of one kind about the best of these fits, under the problem's loss.

    Where the weights depend on that fit, a few rounds of refitting settle them.
    """
    loss = problem.knowledge.loss
    if loss.is_robust or (kind == "heavy-tailed" and loss.is_least_squares):
        return winsorized(problem, finalists)
    if loss == Loss("logistic"):
        return Deviance(problem, loss, may_repeat=kind == "binomial")
    if not loss.is_least_squares:
        return LossEvidence(problem, loss)
    if kind in ("counts", "binomial"):
        return Deviance(problem, Loss("poisson" if kind == "counts" else kind), may_repeat=True)
    if problem.x_sigma is not None:
        evidence: Evidence = ErrorsInVariables(problem, _best(finalists, Evidence(problem)).tree)
        return evidence.about(evidence.final_fit(_best(finalists, evidence))[0].tree)
    if kind == "proportional":
        return _proportional(problem, finalists)
    evidence = Evidence(problem)
    evidence.least_correlation = 0 if kind == "correlated" else None
    return evidence


def _proportional(problem: Problem, finalists: Sequence[Node]) -> Evidence:
    """With a floor under the errors, unless the target keeps its sign and none is needed."""
    floor, keeps_sign = problem.target_floor, problem.y.min() > 0 or problem.y.max() < 0
    guide = _best(finalists, Evidence(problem, floor)).tree
    floors = [floor, NO_FLOOR * floor] if keeps_sign else [floor]
    trials = [Evidence(problem, each, guide) for each in floors]
    return min(trials, key=lambda trial: _length(trial.fit(guide, 8), trial))


def _suits(kind: str, problem: Problem) -> bool:
    y = problem.y
    if kind == "counts":
        return bool(y.min() >= 0 and y.max() > 1 and (y % 1 == 0).all())
    return bool(y.min() >= 0 and y.max() <= 1) if kind == "binomial" else True


def _best_beside(plain: Evidence, kinds: list[str], finalists: Sequence[Node]) -> Evidence:
    problem, fitted = plain.problem, _best(finalists, plain)
    if plain.is_exact(fitted.loss) or np.ptp(problem.y) == 0:
        return plain
    # No density compares with the likelihood of outcomes that are only 0 and 1.
    if "binomial" in kinds and np.isin(problem.y, (0, 1)).all():
        return evidence_under("binomial", problem, finalists)
    plain.least_correlation = SIGNIFICANT
    share, length = independent_share(fitted.tree, plain), _length(fitted, plain)
    best, most = plain, 0.0
    # Large errors that lie side by side are a part of the law, which a robust fit would hide.
    for kind in (kind for kind in kinds if kind != "heavy-tailed" or share == 1):
        evidence = evidence_under(kind, problem, finalists)
        rival = _best(finalists, evidence)
        price, price_a_row = PRICES[kind]
        if isinstance(evidence, Deviance) and evidence.dispersion(rival.loss) > MOST_DISPERSION:
            evidence = Deviance(problem, evidence.kind, is_dispersed=True)
            price, price_a_row = PRICES["proportional"]
        gain = share * (length - _length(rival, evidence) - price_a_row * problem.rows) - price
        if gain > most and _is_near(rival, evidence):
            best, most = evidence, gain
    plain.least_correlation = None
    return best


def _is_near(fitted: Fitted, evidence: Evidence) -> bool:
    if evidence.noise_kind != "proportional":
        return True
    typical_error = evidence.unit * math.sqrt(fitted.loss / evidence.problem.rows)
    return bool(fitted.tree.columns()) and typical_error < MOST_RELATIVE_ERROR


def _best(finalists: Sequence[Node], evidence: Evidence) -> Fitted:
    """Of the few that look likeliest before they are refitted. A lone one is a user's: it stays."""
    if len(finalists) == 1:
        return evidence.fit(finalists[0], steps=0)
    likely = sorted(finalists, key=lambda tree: evidence.rough(tree)[0])
    fits = [evidence.fit(tree, 8) for tree in (constant(evidence.mean), *likely[:REFITTED])]
    return min(fits, key=lambda fitted: evidence.length(*fitted))


def _length(fitted: Fitted, evidence: Evidence) -> float:
    """In the target's own unit, so that it compares between kinds."""
    table = evidence.table
    length = evidence.length(*fitted) + table.independent_rows * evidence.log_unit
    if evidence.noise_kind != "heavy-tailed" or length == math.inf:
        return length
    errors = (values(fitted.tree, table.columns) - table.y) * evidence.rows.sqrt_weights
    return length + table.independent_rows * (_student_cost(errors) - _normal_cost(fitted, table))


def _normal_cost(fitted: Fitted, table: Problem) -> float:
    return 0.5 * math.log(2 * math.pi * math.e * max(fitted.loss, 1e-300) / table.rows)


def _student_cost(errors: np.ndarray) -> float:
    """Minus the log likelihood of a row, at the likeliest scale."""
    degrees, squares = STUDENT_DEGREES, errors**2
    variance = float(np.mean(squares))
    for _ in range(20):
        variance = float(np.mean(squares * (degrees + 1) / (degrees + squares / variance))) + 1e-300
    peak = math.lgamma((degrees + 1) / 2) - math.lgamma(degrees / 2)
    tails = (degrees + 1) / 2 * float(np.mean(np.log1p(squares / variance / degrees)))
    return tails - peak + 0.5 * math.log(math.pi * degrees * variance)
