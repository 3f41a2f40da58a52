import re
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[1] / "docs"


@pytest.mark.parametrize(
    "page",
    [
        "../README.md",
        "kernels.md",
        "convolution.md",
        "edges.md",
        "operators.md",
        "quantisation.md",
        "tensor-cores.md",
        "tuning.md",
        pytest.param("testing.md", marks=pytest.mark.oclgrind),
    ],
)
def test_a_pages_code_runs(page):
    text = (DOCS / page).read_text(encoding="utf-8")
    blocks = list(re.finditer(r"^```python\n(.*?)^```", text, re.MULTILINE | re.DOTALL))
    assert blocks
    names = {"__name__": "page"}
    for block in blocks:
        padding = "\n" * text.count("\n", 0, block.start(1))  # A traceback then shows the page's own lines.
        exec(compile(padding + block[1], DOCS / page, "exec"), names)
