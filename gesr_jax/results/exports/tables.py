"""The front as a table: for pandas, LaTeX and HTML."""

from html import escape
from typing import Any

from gesr_jax.problem.options import check_whole
from gesr_jax.results.exports import latex
from gesr_jax.results.fitted import FittedFormula
from gesr_jax.results.outcome import SearchOutcome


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


def formula_latex(formula: FittedFormula, digits: int | None = None) -> str:
    digits = None if digits is None else check_whole("digits", digits, 1, 17)
    return latex.to_latex(formula.tree, formula.symbols, digits)


def latex_table(result: SearchOutcome, digits: int | None) -> str:
    rows = [
        f"{formula.size}{'*' * (formula == result.best)} & ${latex.number(formula.loss, 3)}$ & "
        rf"${latex.number(round(formula.r2, 6) + 0.0)}$ & "
        rf"$\displaystyle {formula_latex(formula, digits)}$ \\[1.5ex]"
        for formula in result.front
    ]
    heading = rf"Size & Loss & $R^2$ & ${latex.symbol(result.best.target)}$ \\"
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


def html_front(front: tuple[FittedFormula, ...], best: FittedFormula | None = None) -> str:
    rows = [
        [str(formula.size), f"{formula.loss:.3e}", f"{formula.r2:.6f}", str(formula)]
        for formula in front
    ]
    marked = front.index(best) if best in front else None
    return html_table(["size", "loss", "R²", "formula"], rows, marked)


def html_remarks(remarks: list[str]) -> str:
    return "".join(f'<p class="remark">{escape(remark)}</p>' for remark in remarks)
