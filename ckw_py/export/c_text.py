"""Names, text and tables in C. Whatever a user wrote reaches C only by way of this module."""

import re
from collections.abc import Iterable, Sequence

from ckw_py.errors import ArgumentError
from ckw_py.export.builds import Build
from ckw_py.ir.variant import ALIGNMENT_BYTES, SIZE_LIMIT
from ckw_py.launching.limits import MAX_GROUPS
from ckw_py.opencl.program import EXACT_DIVISION, EXTENSIONS
from ckw_py.targets.nvidia import cuda
from ckw_py.targets.target import PORTABLE
from ckw_py.templates import templates

_SUPPORT = "support", "devices", "programs", "groups", "tensors", "queues"
_LONGEST_NAME = 64
# Compilers need not take longer string literals, even joined ones.
_LONGEST_LITERAL = 4000
_ESCAPES = {n: chr(n) if 32 <= n < 127 else f"\\{n:03o}" for n in range(256)}
_ESCAPES |= {ord(x): f"\\{x}" for x in '"\\?'} | {ord("\n"): "\\n"}
# Keywords of C and C++, and common macros in small letters.
_NO_FIELD = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char class co_await co_return co_yield compl
    complex concept const const_cast consteval constexpr constinit continue decltype default delete do double
    dynamic_cast else enum errno explicit export extern false far float for friend goto i386 if imaginary inline int
    interface linux long math_errhandling mutable namespace near new noexcept noreturn not not_eq nullptr operator or
    or_eq private protected public register reinterpret_cast requires restrict return short signed sizeof small st_atime
    st_ctime st_mtime static static_assert static_cast stderr stdin stdout struct switch template this thread_local
    throw true try typedef typeid typename typeof typeof_unqual union unix unsigned using virtual void volatile while
    xor xor_eq I
"""
# NAME.h would hide a system header or be a device on Windows, or NAME_create or NAME_kernel is taken.
_NO_EXPORT = """
    alloca assert aux cl complex con ctype emmintrin endian epoll errno features fenv float immintrin inttypes limits
    locale malloc math memfd memory mmintrin nul prn pthread sched search setjmp signal stdarg stdbool stddef stdint
    stdio stdlib string strings thrd threads time timer tss unistd wchar wctype xmmintrin
"""


def _identifier(wish: str, fallback: str) -> str:
    base = re.sub(r"[^A-Za-z0-9]+", "_", wish).strip("_")[:_LONGEST_NAME].rstrip("_")
    return base if base[:1].isalpha() else f"{fallback}_{base}".rstrip("_")


def export_name(given: str | None, wish: str) -> str:
    """What an export's files and functions start with. Only a name that we derive from `wish` is ever adjusted."""
    name = _identifier(wish if given is None else str(given), "exported")
    if name.lower() in _NO_EXPORT.split() or re.match(r"ckw(_|$)|(com|lpt)\d$", name, re.IGNORECASE):
        name = f"exported_{name}"
    if given is not None and given != name:
        raise ArgumentError(f"{given!r} cannot name an export's files and C functions; try {name!r}")
    return name


def field_names(wishes: Iterable[str]) -> dict[str, str]:
    """A member's name for each, which stays as it is wherever C, C++ and their macros allow."""
    fields: dict[str, str] = {}
    for wish in sorted(wishes, key=lambda wish: _identifier(wish, "arg") != wish):
        base = _identifier(wish, "arg")
        if base in _NO_FIELD.split() or re.fullmatch(r"[A-Z][A-Z0-9_]{2,}|\w+_t|(ckw|CKW|CL|[LMP])_\w+|PRI\w+", base):
            base += "_"
        name, count = base, 1
        while name in fields.values():
            count += 1
            name = f"{base.rstrip('_')}_{count}"
        fields[wish] = name
    return fields


def string(text: str) -> str:
    data = text.encode(errors="backslashreplace")[:_LONGEST_LITERAL]
    return '"' + data.decode("latin-1").translate(_ESCAPES) + '"'


def comment(text: str) -> str:
    """Text that cannot end its comment or line, start a comment, or make a trigraph."""
    return re.sub(r"(?<=\*)(?=/)|(?<=/)(?=\*)|(?<=\?)(?=\?)", " ", text.encode("unicode_escape").decode())


def integer(value: int) -> str:
    """An int64_t with the low 64 bits of `value`."""
    value = (value + 2**63) % 2**64 - 2**63
    return "INT64_MIN" if value == -(2**63) else str(value) if abs(value) < 2**31 else f"INT64_C({value})"


def bits(data: bytes) -> str:
    value = int.from_bytes(data, "little")
    return str(value) if value < 2**31 else f"UINT64_C({value:#x})"


def braces(*items: object) -> str:
    return "{" + ", ".join(str(int(each) if isinstance(each, bool) else each) for each in items) + "}"


def table(declaration: str, rows: Iterable[str]) -> str:
    return f"{declaration} = {{\n" + "".join(f"    {row},\n" for row in rows) + "};"


def header(section: str, **words: object) -> str:
    sections = templates("host/interface.h")
    return sections[section].substitute(words, types=sections["types"].template) + "\n"


def support(name: str, max_rank: int) -> str:
    limits = {"alignment": ALIGNMENT_BYTES, "size_limit": SIZE_LIMIT, "max_groups": MAX_GROUPS}
    limits |= {"sub_group_size": PORTABLE.sub_group_size}
    parts = templates(*(f"host/{part}.c" for part in _SUPPORT))
    # GCC sees indices out of range, in code that does not run, unless arrays have room for three axes.
    words = {"name": name, "max_rank": max(max_rank, 3), "exact_division": EXACT_DIVISION}
    return "\n\n".join(parts[part].substitute(limits | words | cuda.c_words()) for part in _SUPPORT)


def programs(builds: Sequence[tuple[Build, tuple[int, ...] | None]]) -> list[str]:
    """The table `ckw_programs`, after what it points to. Each build comes with its work-group."""
    tables, rows = [], []
    for number, (build, group) in enumerate(builds):
        program, edits = build.program, "NULL"
        # A character takes at most four bytes.
        lines = re.findall(rf"[^\n]{{1,{_LONGEST_LITERAL // 4 - 1}}}\n?|\n", program.source)
        tables.append(table(f"static const char *const ckw_source_{number}[]", [*map(string, lines), "NULL"]))
        if program.second_build:
            edits = f"ckw_edits_{number}"
            pairs = [f"{string(old)}, {string(new)}" for old, new in program.second_build]
            tables.append(table(f"static const char *const {edits}[]", [*pairs, "NULL"]))
        numbers = [each for each in program.parameters if each.kind not in ("buffer", "image", "scratch")]
        rows.append(
            braces(
                *(string(program.entry), string(" ".join(program.options)), f"ckw_source_{number}", edits),
                *(need in program.needs for need in (*EXTENSIONS, "images")),
                *(EXACT_DIVISION in program.options, program.has_barriers, build.cpu_only),
                *("tma" in program.paths, *(build.cuda_archs or (0, 0))),
                *(len(program.parameters) - len(numbers), sum(each.dtype.itemsize for each in numbers)),
                *(program.local_memory_bytes, program.extra_items, program.scratch_bytes_per_group),
                braces(*((*group, 1, 1)[:3] if group else (0, 0, 0))),
            )
        )
    nothing = braces(*["NULL"] * 4, *[0] * 17, braces(0, 0, 0))
    return [*tables, table("static const ckw_program ckw_programs[]", rows or [nothing])]
