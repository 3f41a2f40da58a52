import ast
from graphlib import TopologicalSorter
from pathlib import Path

ROOT = Path(__file__).parents[1]


def test_no_files_import_each_other_in_a_circle():
    """import-linter holds the order of the folders. `static_order` raises CycleError."""
    files = {".".join(path.relative_to(ROOT).with_suffix("").parts): path for path in ROOT.glob("ckw_py/**/*.py")}
    imports = {
        module: {
            name
            for node in ast.walk(ast.parse(path.read_text(encoding="utf-8")))
            if isinstance(node, ast.ImportFrom)
            for name in (node.module, *(f"{node.module}.{each.name}" for each in node.names))
            if name in files
        }
        for module, path in files.items()
    }
    order = list(TopologicalSorter(imports).static_order())
    assert order.index("ckw_py.tiles.tile") < order.index("ckw_py.writer.kernel_writer")
