"""Wrappers round inline PTX, and the second build that Hopper's own instructions need.

No build option selects sm_90a, but the driver gives and takes programs as PTX. So such text is
built once inside comments, uncovered in that PTX, and built again.
"""

import re
import textwrap
from collections.abc import Sequence
from typing import NamedTuple

from ckw_py.dtypes import DType
from ckw_py.opencl.syntax import type_name
from ckw_py.templates import templates

# What plain OpenCL allows on NVIDIA's GPUs. More than this needs the second build.
PLAIN_LOCAL_BYTES = 48 * 1024
POOL = "ckw_pool"
UNFINISHED_SUFFIX = "_before_second_build"
_COVER = "//sm_90a: "
_TRAP = "trap; // until the second build"
_CONSTRAINTS = {"f32": "f", "i32": "r", "u32": "r", "i64": "l", "u64": "l"}


class Operand(NamedTuple):
    dtype: DType
    # For an output: whether the instruction reads it too.
    is_read: bool = True


def is_hidden(section: str) -> bool:
    return section in templates("sm90a.ptx")


def wrapper(name: str, section: str, words: dict[str, str], outputs: Sequence[Operand], args: Sequence[Operand]) -> str:
    numbers = [f"%{at}" for at in range(len(outputs) + len(args))]
    inputs = numbers[len(outputs) :]
    places = {f"a{at}": each for at, each in enumerate(inputs)}
    places |= {f"FROM{at}": ", ".join(inputs[at:]) for at in range(len(inputs))}
    template = templates("sm90a.ptx" if is_hidden(section) else "instructions.ptx")[section]
    lines = template.substitute(words | places, OUT=", ".join(numbers[: len(outputs)])).splitlines()
    cover = _COVER * is_hidden(section)
    text = "\n        ".join(piece for line in lines for piece in _string_pieces(f"{cover}{line}\\n"))
    parameters = [f"{type_name(each.dtype)} *out{at}" for at, each in enumerate(outputs)]
    parameters += [f"{type_name(each.dtype)} a{at}" for at, each in enumerate(args)]
    written = [
        f'"{"+" if read else "="}{_CONSTRAINTS[dtype.name]}"(*out{at})' for at, (dtype, read) in enumerate(outputs)
    ]
    read = [f'"{_CONSTRAINTS[each.dtype.name]}"(a{at})' for at, each in enumerate(args)]
    return (
        f"static inline __attribute__((always_inline)) void {name}({wrapped(parameters, 8) or 'void'}) {{\n"
        f'    asm volatile({text}\n        : {wrapped(written, 10)} : {wrapped(read, 10)} : "memory");\n}}'
    )


def wrapped(items: Sequence[str], indent: int) -> str:
    """A comma-separated list, over several lines if it is long."""
    lines = textwrap.wrap(
        ", ".join(item.replace(" ", "\0") for item in items), 100, break_long_words=False, break_on_hyphens=False
    )
    return ("\n" + " " * indent).join(lines).replace("\0", " ")


def pool_opening(size: int) -> list[str]:
    """The first lines of a kernel that needs the second build. Without that build, it stops at once."""
    declaration = f"{_COVER}.shared .align 1024 .b8 {POOL}[{max(size, 1)}];\\n{_COVER}mov.u32 %0, {POOL};\\n"
    return [
        f"uint {POOL};",
        f'asm volatile("{_TRAP}\\nmov.u32 %0, 0;\\n"',
        f'             "{declaration}" : "=r"({POOL}));',
    ]


def second_build_edits(entry: str, alone: bool) -> tuple[tuple[str, str], ...]:
    """`alone` says that a group takes a whole multiprocessor, which handing registers over requires."""
    edits = (".target sm_90", ".target sm_90a"), (_TRAP, ""), (_COVER, ""), (entry + UNFINISHED_SUFFIX, entry)
    return (*edits, (".reqntid", ".minnctapersm 1\n.reqntid")) if alone else edits


def _string_pieces(line: str) -> list[str]:
    return [f'"{piece}"' for piece in re.findall(r".{1,100}(?: |$)", line)]
