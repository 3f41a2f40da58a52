"""Reads cl_templates."""

import re
from functools import cache
from importlib.resources import files
from string import Template


@cache
def templates(*file_names: str) -> dict[str, Template]:
    """Each section of these files, under the names on its `//:` line."""
    found = {}
    for file_name in file_names:
        text = files("cl_templates").joinpath(file_name).read_text(encoding="utf-8")
        _, *parts = re.split(r"^//: (.*)\n", text, flags=re.MULTILINE)
        for names, section in zip(parts[::2], parts[1::2], strict=True):
            found.update(dict.fromkeys(names.split(), Template(section.strip())))
    return found
