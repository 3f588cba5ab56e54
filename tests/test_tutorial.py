"""Runs the code of the README and the docs' worked examples, and holds it to the output shown."""

import re
from pathlib import Path

import matplotlib
import pytest

from gesr_jax.kernels import cpu

ROOT = Path(__file__).parents[1]


@pytest.mark.skipif(bool(cpu.why_missing()), reason="too slow without the kernel")
@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/{n}.md"
            for n in ("tutorial", "search", "results", "noise", "knowledge", "exports")
        ),
    ],
)
def test_a_page_prints_what_it_shows(page, tmp_path, monkeypatch, capsys):
    matplotlib.use("agg")
    monkeypatch.chdir(tmp_path)
    scope, checked = {}, 0
    for code in re.findall(r"(?s)```python\n(.*?)```", (ROOT / page).read_text("utf-8")):
        exec(code, scope)
        printed = capsys.readouterr().out
        for shown in re.findall(r"(?m)# prints (.*)$", code):
            assert re.search(".*".join(map(re.escape, shown.split("..."))), printed), printed
            checked += 1
    assert checked
