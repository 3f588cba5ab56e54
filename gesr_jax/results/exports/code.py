"""Formulas as source code that stands alone. Columns go by position, with names in comments."""

import json
import math
import re
from collections.abc import Sequence

import numpy as np

from gesr_jax.language import operators as op
from gesr_jax.language.tree import Node, constant, values
from gesr_jax.problem.categories import indicator_levels
from gesr_jax.results.fitted import FittedFormula
from gesr_jax.results.summary import gives_log_odds

LANGUAGES = ("c", "numpy", "jax", "torch")
_ALIASES = {"python": "numpy", "pytorch": "torch"}
_TABLE_ORDER = "of the fitted table"

# The import, the library's name, where its special functions live, and how X is read.
_LIBRARIES = {
    "numpy": ("numpy as np", "np.", "scipy.special", "np.asarray(X, dtype=float)"),
    "jax": ("jax.numpy as jnp", "jnp.", "jax.scipy.special", "jnp.asarray(X, dtype=float)"),
    "torch": ("torch", "torch.", "torch.special", "X if X.is_floating_point() else X.double()"),
}


def of_formula(formula: FittedFormula, language: str, function: str) -> str:
    """With comments on what its indicator columns and its value mean."""
    notes, behind = [], indicator_levels(formula.categories)
    if behind:
        notes.append("Labels are passed as indicators. The columns are:")
        for index, name in enumerate(formula.names):
            meaning = json.dumps(name)
            if name in behind:
                meaning = "1 where {} is {}, else 0".format(*map(json.dumps, behind[name]))
            notes.append(f"  {index}: {meaning}")
    for name, (unit, origin) in formula.dates.items():
        notes.append(f"{json.dumps(name)} is passed as {unit} since {origin}.")
    if gives_log_odds(formula):
        event = json.dumps(formula.outcome[1] if formula.outcome else 1)
        notes.append(f"It returns the log-odds z that {json.dumps(formula.target)} is {event}.")
        notes.append("The probability is 1 / (1 + exp(-z)).")
    order = "listed above" if behind else _TABLE_ORDER
    return to_code(formula.numeric_tree, formula.names, language, function, notes, order)


def to_code(
    tree: Node,
    names: Sequence[str],
    language: str,
    function: str,
    notes: Sequence[str] = (),
    order: str = _TABLE_ORDER,
) -> str:
    language = _ALIASES.get(str(language).lower(), str(language).lower())
    if language not in LANGUAGES:
        raise ValueError(f"language must be one of {', '.join(LANGUAGES)}; got {language!r}.")
    if not (isinstance(function, str) and function.isascii() and function.isidentifier()):
        raise ValueError(f"name must be an identifier, got {function!r}.")
    tree = _folded(tree)
    # Quoted and in ASCII, a name cannot end its comment or carry it on to the next line.
    labels = {column: json.dumps(names[column]) for column in tree.columns()}
    if language == "c":
        return _c(tree, labels, function, notes, order)
    return _python(tree, labels, function, language, notes, order)


def _folded(tree: Node) -> Node:
    """With each part that has no column as one number, which every language reads alike."""
    if not tree.children:
        return tree
    if not tree.columns():
        return constant(values(tree, np.zeros((0, 1)))[0])
    return tree.map_children(_folded)


def _expression(tree: Node, language: str, function: str) -> str:
    library = "" if language == "c" else _LIBRARIES[language][1]

    def write(node: Node, as_tensor: bool = False) -> str:
        if node.is_number:
            text = repr(node.value)
            if not math.isfinite(node.value):
                text = f'float("{text}")' if library else text.upper().replace("INF", "INFINITY")
            if as_tensor:
                return f"X.new_tensor({text})"
            return f"({text})" if text.startswith("-") else text
        if not node.children:
            return f"x{node.column}"
        operator = op.BY_TOKEN[node.token]
        forms = {"c": operator.c, "torch": operator.torch or operator.python}
        form = forms.get(language, operator.python)
        form = form or f"{{m}}{operator.name}({'{0}, {1}' if operator.arity == 2 else '{0}'})"
        needs_tensors = language == "torch" and form.startswith("{m}")
        arguments = [write(child, needs_tensors) for child in node.children]
        return form.format(*arguments, m=library, f=function)

    text = write(tree)
    return text[1:-1] if text.startswith("(") else text


def _c(tree: Node, labels: dict[int, str], function: str, notes: Sequence[str], order: str) -> str:
    body = _expression(tree, "c", function)
    helpers = [
        f"static double {function}_{operator.name}{operator.c_helper}"
        for operator in op.OPERATORS
        if f"{function}_{operator.name}(" in body
    ]
    reads = [f"    const double x{c} = x[{c}];  // {label}" for c, label in labels.items()]
    lines = [
        *("#include <math.h>", ""),
        *helpers,
        *(f"// {note}" for note in notes),
        f"// x is one row, with the columns in the order {order}.",
        f"double {function}(const double *x) {{",
        *(reads or ["    (void)x;"]),
        f"    return {body};",
        "}",
    ]
    return "\n".join(lines) + "\n"


def _python(
    tree: Node,
    labels: dict[int, str],
    function: str,
    language: str,
    notes: Sequence[str],
    order: str,
) -> str:
    module, library, special, reading = _LIBRARIES[language]
    body = _expression(tree, language, function)
    bare_calls = {*re.findall(r"(?<![\w.])(\w+)\(", body)} - {"float"}
    lines = [
        f"import {module}",
        *(f"from {special} import {name}" for name in sorted(bare_calls)),
        *("", "", *(f"# {note}" for note in notes), f"def {function}(X):"),
        f'    """X is [rows, features], with the columns in the order {order}."""',
        f"    X = {reading}",
        *(f"    x{column} = X[..., {column}]  # {label}" for column, label in labels.items()),
        f"    return {body}" if labels else f"    return {library}full_like(X[..., 0], {body})",
    ]
    return "\n".join(lines) + "\n"
