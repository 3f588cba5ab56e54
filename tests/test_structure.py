"""Rules for the package as a whole, and for the docs that are generated from it."""

import ast
import graphlib
import runpy
from collections import Counter
from pathlib import Path

ROOT = Path(__file__).parents[1]
MODULES = {
    ".".join(path.relative_to(ROOT).with_suffix("").parts).removesuffix(".__init__"): ast.parse(
        path.read_text("utf-8")
    )
    for path in (ROOT / "gesr_jax").rglob("*.py")
}


def nodes(module, kind):
    return [node for node in ast.walk(MODULES[module]) if isinstance(node, kind)]


def test_no_files_import_each_other_in_a_circle():
    def imported(module):
        for node in nodes(module, ast.ImportFrom):
            names = (f"{node.module}.{alias.name}" for alias in node.names)
            yield from (name if name in MODULES else node.module for name in names)

    # The package itself only lists the public names, which it loads on first use.
    graph = {module: set(imported(module)) for module in MODULES if module != "gesr_jax"}
    order = list(graphlib.TopologicalSorter(graph).static_order())
    assert order.index("gesr_jax.sources.base") < order.index("gesr_jax.api")


def test_no_class_name_has_two_meanings():
    names = Counter(node.name.lstrip("_") for m in MODULES for node in nodes(m, ast.ClassDef))
    assert [name for name, count in names.items() if count > 1] == []


def test_no_module_reads_the_private_fields_of_another():
    public_though_underscored = {"_replace", "_make", "_asdict", "_fields", "_exit"}
    reads = []
    for module in MODULES:
        attributes = nodes(module, ast.Attribute)
        defined = {node.attr for node in attributes if isinstance(node.ctx, ast.Store)}
        defined |= {node.name for node in nodes(module, ast.FunctionDef)}
        reads += [
            f"{module}: {ast.unparse(node)}"
            for node in attributes
            if node.attr.startswith("_")
            and not node.attr.startswith("__")
            and node.attr not in defined | public_though_underscored
            and ast.unparse(node.value) != "self"
        ]
    assert reads == []


def test_the_table_of_options_in_the_docs_is_what_the_code_does():
    table = runpy.run_path(str(ROOT / "search" / "combinations.py"))["table"]()
    assert table in (ROOT / "docs" / "knowledge.md").read_text("utf-8")
