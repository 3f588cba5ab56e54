"""A formula or a result as text for a reader."""

import math
from collections.abc import Sequence

from gesr_jax.language import operators as op
from gesr_jax.language.printing import Rounded, to_text
from gesr_jax.language.tree import variable
from gesr_jax.problem.knowledge.losses import Loss
from gesr_jax.results import rounding
from gesr_jax.results.fitted import FittedFormula
from gesr_jax.results.outcome import SearchOutcome
from gesr_jax.results.presentation import Presentation

# Simpler formulas are listed if they have at most this share of best's size, and that of its R2.
SMALLER, CLOSE, MOST_SIMPLER = 0.75, 0.9, 3
ROUNDING_ERROR = 1e-13  # of a constant; so small an error is that of arithmetic
Table = tuple[list[str], list[list[str]]]  # headings and rows, whose last cell is a formula


def of_result(result: SearchOutcome) -> str:
    best = result.best
    blocks = [
        [f"{left_side(best)} = {text(best)}", verdict(result)],
        [f"  {line}" for line in details(best)],
        remarks(best, result),
        *([f"{title}:", *aligned(table, "  ")] for title, table in alternatives(result).items()),
    ]
    return "\n\n".join("\n".join(block) for block in blocks if block)


def of_formula(formula: FittedFormula) -> str:
    rivals = (f"{text(r)} fits about as well (loss {r.loss:.4g})" for r in formula.rivals)
    notes = [f"It gives the {left_side(formula)}."] * gives_log_odds(formula)
    notes += [*rivals, *remarks(formula)]
    return "\n  ".join([text(formula), *details(formula), *notes])


def text(formula: FittedFormula, with_errors: bool = False) -> str:
    """With its constants rounded by their errors."""
    shown = Presentation(formula)
    return to_text(shown.rounded(with_errors), shown.symbols)


def piecewise(formula: FittedFormula) -> str:
    """Such as "1098 for year <= 1898.5, 850 above"; empty for a formula without thresholds."""
    shown = Presentation(formula)
    pieces, thresholds = shown.pieces()
    if not pieces:
        return ""
    *lower, last = (to_text(piece, shown.symbols) for piece in pieces)
    name, parts, start = to_text(variable(thresholds[0].column), shown.symbols), [], ""
    for piece, (_, at, is_in_upper) in zip(lower, thresholds, strict=True):
        parts.append(f"{piece} for {start}{name} {'<' if is_in_upper else '<='} {to_text(at)}")
        start = f"{to_text(at)} {'<=' if is_in_upper else '<'} "
    return ", ".join([*parts, f"{last} {'from there on' if is_in_upper else 'above'}"])


def gives_log_odds(formula: FittedFormula) -> bool:
    return formula.extras.loss == Loss("logistic")


def left_side(formula: FittedFormula) -> str:
    return "log-odds of " * gives_log_odds(formula) + event(formula)


def event(formula: FittedFormula) -> str:
    """The target, with the label that counts as 1 if it held labels."""
    return f"{formula.target} ({formula.outcome[1]})" if formula.outcome else formula.target


def verdict(result: SearchOutcome) -> str:
    chance = result.best.probability
    if result.origin == "rescored":
        return "These scores are on rows that it was not fitted to."
    if result.stop_reason == "exact":
        return "It is exact: it fits every row to within rounding."
    share = "" if chance is None else f" (probability {percent(chance)})"
    if len(result.leading()) > 1:
        return f"It is one of several formulas that the data cannot tell apart{share}."
    if chance is None:
        return "It is the best balance of fit and size that the search found, not a proven law."
    return f"It is clearly the best of the formulas found{share}."


def remarks(formula: FittedFormula, result: SearchOutcome | None = None) -> list[str]:
    """What a reader should know before trusting it."""
    unconverged = [] if formula.converged else ["The fit has not converged."]
    read = [f"{n} counts {unit} since {origin}." for n, (unit, origin) in formula.dates.items()]
    if units := "; ".join(f"{name}: {text}" for name, text in formula.units.items()):
        read.append(f"The units were read as {units}.")
    return [*read, *(result.warnings if result else ()), *formula.diagnostics, *unconverged]


def scores(formula: FittedFormula) -> str:
    line = f"loss {formula.loss:.4g}, R2 {_r2(formula)}, size {formula.size}"
    if formula.reduced_chi_square is not None:
        line += f", reduced chi-square {formula.reduced_chi_square:.3g}"
    return line


def noise(formula: FittedFormula) -> str:
    """Empty where nothing was estimated or chosen."""
    model = formula.noise_model
    is_plain = model.kind == "constant" and model.along is None
    is_given = formula.reduced_chi_square is not None or gives_log_odds(formula)
    is_unknown = Presentation(formula).is_exact or not math.isfinite(model.size)
    return "" if is_unknown or (is_plain and is_given) else str(model)


def constants(formula: FittedFormula) -> list[tuple[str, str, str]]:
    """The name of each, its value with its error, and what else is known of it."""
    shown, errors, rows = Presentation(formula), formula.standard_errors, []
    for name, number in shown.constants.items():
        value, notes = str(number), []
        if name in formula.undetermined:
            notes.append("not determined by the data")
        elif name in formula.snapped and not shown.is_exact:
            fitted = rounding.with_error(formula.snapped[name], errors[name])
            notes.append(f"snapped from {fitted}")
        if name in formula.snapped or errors[name] <= ROUNDING_ERROR * abs(number):
            value = f"{formula.constants[name]:.12g}"
        if (interval := formula.profile_intervals.get(name)) and not shown.is_exact:
            widths = (min(errors[name], abs(end - number), 10 * abs(end)) for end in interval)
            low, high = map(Rounded.without_error, map(rounding.with_error, interval, widths))
            notes.append(f"95% profile interval {low} to {high}")
        rows.append((name, value, "; ".join(notes)))
    for name, (mean, deviation) in formula.across_groups.items():
        spread = rounding.with_error(mean, deviation)
        rows.append((name, str(spread), "mean and standard deviation of the groups"))
    used = {formula.symbols[column] for column in formula.tree.columns()}
    known = [(name, value) for name, value in formula.known_constants.items() if name in used]
    return rows + [(name, f"{value:.10g}", "known, in SI") for name, value in known]


def alternatives(result: SearchOutcome) -> dict[str, Table]:
    """By title, the other formulas that are worth a look."""
    if result.origin == "rescored":
        return {"The front": table(result.front)}
    leading = result.leading()
    simpler = [formula for formula in _simpler(result) if formula not in leading]
    found = {"The leading candidates": leading * (len(leading) > 1), "Simpler formulas": simpler}
    return {title: table(formulas) for title, formulas in found.items() if formulas}


def table(formulas: Sequence[FittedFormula]) -> Table:
    rows = [
        [percent(f.probability or 0), str(f.size), f"{f.loss:.4g}", _r2(f), text(f)]
        for f in formulas
    ]
    first = any(formula.probability is None for formula in formulas)
    return ["probability", "size", "loss", "R2", "formula"][first:], [row[first:] for row in rows]


def _simpler(result: SearchOutcome) -> list[FittedFormula]:
    """Members of the front that explain most of what `best` does, with no function of their own."""

    def functions(formula: FittedFormula) -> set[int]:
        used = (op.BY_TOKEN[node.token] for node in formula.tree.walk() if node.children)
        return {called.token for called in used if called.is_transcendental or called is op.POW}

    best = result.best
    smaller = (formula for formula in result.front if formula.size <= SMALLER * best.size)
    least_r2, known = max(CLOSE * best.r2, 0), functions(best)
    close = [f for f in smaller if f.r2 > least_r2 and functions(f) <= known]
    return [] if result.stop_reason == "exact" else close[-MOST_SIMPLER:]


def details(formula: FittedFormula) -> list[str]:
    """Its other spellings, its fit and its constants, a line each."""
    shown = Presentation(formula)
    facts = {
        "in pieces: ": piecewise(formula),
        "with errors: ": text(formula, with_errors=True) if shown.is_recentred else "",
        "": scores(formula),
        "noise: ": noise(formula),
    }
    return [label + fact for label, fact in facts.items() if fact] + constant_lines(formula)


def constant_lines(formula: FittedFormula) -> list[str]:
    """Its form with the constants' names, and then each constant and each part of a template."""
    shown, listed = Presentation(formula), constants(formula)
    lines = [f"form: {to_text(shown.named, shown.symbols)}"] if formula.constants else []
    lines += [f"{name} = {value}" + f" ({note})" * bool(note) for name, value, note in listed]
    return lines + [f"{name} = {part}" for name, part in formula.parts.items()]


def aligned(shown: Table, indent: str = "") -> list[str]:
    rows = [shown[0], *shown[1]]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)][:-1]
    return [indent + "  ".join([*map(str.rjust, row, widths), row[-1]]) for row in rows]


def _r2(formula: FittedFormula) -> str:
    """To the second digit of what is left unexplained."""
    if not 0 < (left := 1 - formula.r2) < 2:
        return f"{formula.r2:.3g}"
    return f"{round(formula.r2, 12) + 0.0:.{min(max(1 - math.floor(math.log10(left)), 3), 9)}f}"


def percent(share: float) -> str:
    return "<1%" if share < 0.005 else ">99%" if share > 0.995 else f"{share:.0%}"
