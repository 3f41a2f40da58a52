"""Wrappers round inline PTX, and the second build that Hopper's own instructions need.

No build option selects sm_90a, but the driver gives and takes programs as PTX. So such text is
built once inside comments, uncovered in that PTX, and built again.
"""

import re
from collections.abc import Collection, Sequence

from ckw_py.errors import Location
from ckw_py.ir.expr import Expr, Symbol
from ckw_py.ir.statements import Call, Intrinsic
from ckw_py.targets.capabilities import SecondBuild
from ckw_py.templates import templates, wrapped

WARP, WARP_GROUP = 32, 128
# What plain OpenCL allows. More than this needs the second build.
_PLAIN_LOCAL_BYTES = 48 * 1024
_POOL = "ckw_pool"
_COVER = "//sm_90a: "
_TRAP = "trap; // until the second build"
_CONSTRAINTS = {"f32": "f", "f64": "d", "i32": "r", "u32": "r", "i64": "l", "u64": "l"}


def ptx(
    section: str, *args: Expr, outputs: Sequence[Symbol] = (), collective: Location | None = None, **words: object
) -> Intrinsic:
    """The instructions under that name in the .ptx files, with `words` filled in."""
    return Intrinsic(section, args, tuple(outputs), tuple(f"{key}={word}" for key, word in words.items()), collective)


def _is_hidden(section: str) -> bool:
    return section in templates("sm90a.ptx", package=__package__)


def wrapper(name: str, call: Call, parameters: str) -> str:
    numbers = [f"%{at}" for at in range(len(call.reads))]
    outputs, inputs = numbers[: len(call.outputs)], numbers[len(call.outputs) :]
    words = dict(word.split("=") for word in call.text) | {f"a{at}": each for at, each in enumerate(inputs)}
    words |= {f"FROM{at}": ", ".join(inputs[at:]) for at in range(len(inputs))}
    template = templates("instructions.ptx", "sm90a.ptx", package=__package__)[call.name]
    lines, cover = template.substitute(words, OUT=", ".join(outputs)).splitlines(), _COVER * _is_hidden(call.name)
    text = "\n        ".join(piece for line in lines for piece in _string_pieces(f"{cover}{line}\\n"))
    written = [
        f'"{"+" if each.mutable else "="}{_CONSTRAINTS[each.dtype.name]}"(*out{at})'
        for at, each in enumerate(call.outputs)
    ]
    read = [f'"{_CONSTRAINTS[each.dtype.name]}"(a{at})' for at, each in enumerate(call.args)]
    return (
        f"static inline __attribute__((always_inline)) void {name}({parameters}) {{\n"
        f'    asm volatile({text}\n        : {wrapped(written, 10)} : {wrapped(read, 10)} : "memory");\n}}'
    )


def second_build(entry: str, intrinsics: Collection[str], local_bytes: int) -> SecondBuild | None:
    """Without that build, the kernel stops at once."""
    if local_bytes <= _PLAIN_LOCAL_BYTES and not any(map(_is_hidden, intrinsics)):
        return None
    pool = f"{_COVER}.shared .align 1024 .b8 {_POOL}[{max(local_bytes, 1)}];\\n{_COVER}mov.u32 %0, {_POOL};\\n"
    opening = [f"uint {_POOL};", f'asm volatile("{_TRAP}\\nmov.u32 %0, 0;\\n"', f'{"":13}"{pool}" : "=r"({_POOL}));']
    first_entry = f"{entry}_before_second_build"
    edits = [(".target sm_90", ".target sm_90a"), (_TRAP, ""), (_COVER, ""), (first_entry, entry)]
    if "set_registers" in intrinsics:  # Handing registers over needs a whole multiprocessor for each group.
        edits.append((".reqntid", ".minnctapersm 1\n.reqntid"))
    return SecondBuild(first_entry, opening, _POOL, tuple(edits))


def _string_pieces(line: str) -> list[str]:
    return [f'"{piece}"' for piece in re.findall(r".{1,100}(?: |$)", line)]
