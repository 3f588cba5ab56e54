"""Formulas and results laid out for pandas, LaTeX and HTML."""

import functools
from html import escape
from typing import Any

from gesr_jax.problem.options import check_whole
from gesr_jax.results import summary
from gesr_jax.results.exports import latex
from gesr_jax.results.fitted import FittedFormula
from gesr_jax.results.outcome import SearchOutcome
from gesr_jax.results.presentation import Presentation


def data_frame(result: SearchOutcome) -> Any:
    import pandas as pd

    fields = ("size", "loss", "r2", "description_length")
    return pd.DataFrame(
        {"formula": str(formula)}
        | {name: getattr(formula, name) for name in fields}
        | {"best": formula == result.best}
        for formula in result.front
    )


def group_table(formula: FittedFormula) -> Any:
    import pandas as pd

    if not formula.groups:
        raise ValueError("This formula was found without groups.")
    rows = [
        {
            key: value
            for name, error in member.standard_errors.items()
            for key, value in ((name, member.constants[name]), (f"{name}_error", error))
        }
        for member in map(formula.for_group, formula.groups)
    ]
    return pd.DataFrame(rows, pd.Index(formula.groups, name=formula.extras.group_column or "group"))


def formula_latex(formula: FittedFormula, digits: int | str | None = None) -> str:
    """`digits` is a count, "all", or "errors" to add those; by default the errors decide."""
    if isinstance(digits, str) and digits not in ("all", "errors"):
        raise ValueError(f"digits must be a number, 'all' or 'errors'; got {digits!r}.")
    if digits not in (None, "errors"):
        count = None if digits == "all" else check_whole("digits", digits, 1, 17)
        return latex.to_latex(formula.tree, formula.symbols, count)
    shown, with_errors = Presentation(formula), digits == "errors"
    typeset = functools.partial(latex.to_latex, names=shown.symbols)
    pieces, thresholds = shown.pieces(with_errors)
    if not pieces:
        return typeset(shown.rounded(with_errors))
    name, conditions, start = latex.symbol(shown.symbols[thresholds[0].column]), [], ""
    for _, at, is_in_upper in thresholds:
        below, above = ("<", r"\le") if is_in_upper else (r"\le", "<")
        conditions.append(f"{start}{name} {below} {typeset(at)}")
        start = f"{typeset(at)} {above} "
    last = " ".join([name, r"\ge" if is_in_upper else ">", typeset(at)])
    return latex.cases(list(map(typeset, pieces)), [*conditions, last])


def left_side_latex(formula: FittedFormula) -> str:
    name = " = ".join(map(latex.symbol, [formula.target, *formula.outcome[1:]]))
    is_logit = summary.gives_log_odds(formula)
    return rf"\operatorname{{logit}} P\left({name}\right)" if is_logit else name


def latex_table(result: SearchOutcome, digits: int | str | None) -> str:
    rows = [
        f"{formula.size}{'*' * (formula == result.best)} & ${latex.number(formula.loss, 3)}$ & "
        rf"${latex.number(round(formula.r2, 6) + 0.0)}$ & "
        rf"$\displaystyle {formula_latex(formula, digits)}$ \\[1.5ex]"
        for formula in result.front
    ]
    heading = rf"Size & Loss & $R^2$ & ${left_side_latex(result.best)}$ \\"
    lines = [r"\begin{tabular}{rrrl}", r"\hline", heading, r"\hline", *rows, r"\hline"]
    return "\n".join([*lines, r"\end{tabular}"])


def html_table(headings: list[str], rows: list[list[str]], marked: int | None = None) -> str:
    """Every cell is text. The last column is set to the left."""

    def line(cells: list[str], tag: str, style: str = "") -> str:
        sides = ["right"] * (len(cells) - 1) + ["left"]
        parts = (
            f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>'
            for cell, side in zip(cells, sides, strict=True)
        )
        return f"<tr{style}>{''.join(parts)}</tr>"

    bold = ' style="font-weight:bold"'
    body = "\n".join(line(row, "td", bold * (index == marked)) for index, row in enumerate(rows))
    return f"<table>\n<thead>{line(headings, 'th')}</thead>\n<tbody>\n{body}\n</tbody>\n</table>"


def html_result(result: SearchOutcome) -> str:
    """What `print` shows, for a notebook."""
    best = result.best
    answer = f"{summary.left_side(best)} = {summary.text(best)}"
    head = f"<p><strong>{escape(answer)}</strong><br>{escape(summary.verdict(result))}</p>"
    details = escape("\n".join(summary.details(best)))
    remarks = html_remarks(summary.remarks(best, result))
    front = f"<details><summary>The front</summary>{html_front(result)}</details>"
    return f"{head}<pre>{details}</pre>{remarks}{html_alternatives(result, 'h4')}{front}"


def html_front(result: SearchOutcome) -> str:
    """With every digit."""
    rows = [[str(f.size), f"{f.loss:.3e}", f"{f.r2:.6f}", str(f)] for f in result.front]
    return html_table(["size", "loss", "R²", "formula"], rows, result.front.index(result.best))


def html_alternatives(result: SearchOutcome, heading: str) -> str:
    shown = summary.alternatives(result).items()
    return "".join(f"<{heading}>{title}</{heading}>{html_table(*table)}" for title, table in shown)


def html_remarks(remarks: list[str]) -> str:
    return "".join(f'<p class="remark">{escape(remark)}</p>' for remark in remarks)
