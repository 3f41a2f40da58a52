"""Reads the files of OpenCL C, PTX and C that generated code is made from."""

import re
import textwrap
from collections.abc import Sequence
from functools import cache
from importlib.resources import files
from string import Template


@cache
def templates(*file_names: str, package: str = "cl_templates") -> dict[str, Template]:
    """Each section of these files, under the names on its `//:` line."""
    found = {}
    for file_name in file_names:
        text = files(package).joinpath(file_name).read_text(encoding="utf-8")
        _, *parts = re.split(r"^//: (.*)\n", text, flags=re.MULTILINE)
        for names, section in zip(parts[::2], parts[1::2], strict=True):
            found.update(dict.fromkeys(names.split(), Template(section.strip())))
    return found


def wrapped(items: Sequence[str], indent: int) -> str:
    """A comma-separated list, over several lines if it is long."""
    lines = textwrap.wrap(
        ", ".join(item.replace(" ", "\0") for item in items), 100, break_long_words=False, break_on_hyphens=False
    )
    return ("\n" + " " * indent).join(lines).replace("\0", " ")
