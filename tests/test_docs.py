import re
from operator import attrgetter
from pathlib import Path

import pytest

import ckw_py as ckw

DOCS = Path(__file__).parents[1] / "docs"


WITH_CODE = [page.name for page in sorted(DOCS.glob("*.md")) if "```python" in page.read_text(encoding="utf-8")]


@pytest.mark.parametrize(
    "page",
    [
        "../README.md",
        *(pytest.param(page, marks=[pytest.mark.oclgrind] * (page == "testing.md")) for page in WITH_CODE),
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


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(encoding="utf-8"), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", [DOCS.parent / "README.md", *sorted(DOCS.glob("*.md"))], ids=attrgetter("name"))
def test_a_pages_links_lead_somewhere(page):
    for link in re.findall(r"\]\((?!\w+:)([^)\s]+)\)", re.sub(r"`[^`]*`", "", prose(page))):
        path, _, anchor = link.partition("#")
        target = page.parent / path if path else page
        assert target.exists() and (not anchor or anchor in anchors(target)), link


def test_the_table_of_names_has_only_names_that_exist():
    owners = {"ckw": ckw, "ops": ckw.ops, "w": ckw.KernelWriter, "tile": ckw.Tile, "var": ckw.Var}
    owners |= {"tensor": ckw.Tensor, "sampler": ckw.TensorSampler, "target": ckw.Target.named("h100")}
    page = (DOCS / "names.md").read_text(encoding="utf-8")
    names = re.findall(r"`(?!tl\.|triton\.|mma\.|cp\.)(\w+)\.([\w.]+)", page)
    assert names
    for owner, path in names:
        attrgetter(path)(owners[owner])
