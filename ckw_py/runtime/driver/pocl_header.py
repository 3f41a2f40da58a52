"""Spares the PoCL wheel its header of built-in functions.

It parses all 18,000 lines twice in each build, which is most of the time that a small kernel takes. We switch the
header off by its include guard, and put the declarations that a kernel names in front of its source.
"""

import re
from collections import defaultdict
from functools import cache as once
from pathlib import Path

import pyopencl as cl

from ckw_py.runtime.driver import pocl_wheel

# From the folder of installed packages.
_HEADER = "pocl_binary_distribution/.libs/share/pocl/include/opencl-c.h"
_GUARD = "_OPENCL_H_"
OPTION = f"-D{_GUARD}"
# The key of the preprocessor's lines, which every kernel gets.
_DIRECTIVES = "#"


def with_declarations(device: cl.Device, source: str) -> str | None:
    """What to build under OPTION in place of `source`. None if that needs the whole header, or on another driver."""
    may_hide_names = re.search(r"##|\w\\\n|#\s*include", source)
    if may_hide_names or not pocl_wheel.drives(device):
        return None
    if not (entries := _read(pocl_wheel.library_of(device).parents[2] / _HEADER)):
        return None
    names = {_DIRECTIVES, *re.findall(r"\w+", source)}
    kept = sorted(entry for name in names for entry in entries.get(name, ()))
    return "\n".join([*(text for _, text in kept), "#line 1", source])


@once
def _read(header: Path) -> dict[str, list[tuple[int, str]]]:
    """The declarations of each name, with their places in the header."""
    try:
        text = header.read_text(encoding="utf-8")
    except OSError:
        return {}
    text = re.sub(r"/\*.*?\*/|//(?:\\\n|[^\n])*|\\\n|#include[^\n]*", "", text, flags=re.DOTALL)
    text = text.replace(_GUARD, f"CKW{_GUARD}")
    entries = defaultdict(list)
    for found in re.finditer(r"#.*|\w[^#;(]*\s\*?(\w+) ?\([^#;]*;", text):
        entries[found[1] or _DIRECTIVES].append((found.start(), found[0]))
    return entries
