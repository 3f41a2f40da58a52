"""Compiles the default kernels for GPUs that are not here, and prints their registers and spills.

The exit status is 1 if any kernel spills.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from math import prod
from pathlib import Path
from typing import NamedTuple

import ckw_py as ckw
from benchmarks.default_kernels import CASES, Case, programs
from benchmarks.mesa import GPUS, Mesa

ADVICE = {
    "gfx1100": "gfx1100 needs clang and ROCm's device libraries. Debian 13 and later have `clang` and "
    "`rocm-device-libs-N`. Or run `micromamba create -p DIR -c conda-forge clang=19 rocm-device-libs=6.4`, and pass "
    "--clang DIR/bin/clang.",
    "dg2": "dg2 needs Intel's ocloc. It is in Debian's `intel-opencl-icd`, and in later releases in `intel-ocloc`.",
} | dict.fromkeys(GPUS, "Mali and Adreno need --mesa. docs/other-gpus.md says how to make that folder.")


class Usage(NamedTuple):
    # On gfx1100, a work-item's vector registers. On dg2 those follow from the lanes that share a thread's.
    registers: int
    # Private memory that is not in registers: for each thread on dg2, and elsewhere for each work-item.
    scratch_bytes: int
    # Only Mesa reports these two.
    instructions: int = 0
    largest_group: int = sys.maxsize


Compiler = Callable[[Path, tuple[str, ...]], Usage]


def _run(*command: str | Path) -> None:
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        sys.exit(f"{command[0]} failed:\n{done.stdout}{done.stderr}")


def _number(pattern: str, text: str) -> int:
    if not (found := re.search(pattern, text)):
        sys.exit(f"the compiler's output has nothing like {pattern!r}")
    return int(found[1])


def on_gfx1100(clang: str, libraries: Path, source: Path, options: tuple[str, ...]) -> Usage:
    assembly = source.with_suffix(".s")
    target = "-target", "amdgcn-amd-amdhsa", "-mcpu=gfx1100", f"--rocm-device-lib-path={libraries}"
    _run(clang, "-x", "cl", *options, *target, "-O3", "-S", source, "-o", assembly)
    text = assembly.read_text()
    return Usage(_number(r"\.vgpr_count: +(\d+)", text), _number(r"\.private_segment_fixed_size: +(\d+)", text))


def on_dg2(ocloc: str, source: Path, options: tuple[str, ...]) -> Usage:
    output = "-out_dir", source.parent / "out", "--format", "zebin"
    _run(ocloc, "compile", "-file", source, "-device", "dg2-g10", "-options", " ".join(options), *output)
    text = next((source.parent / "out").glob("*.bin")).read_bytes().decode("latin-1")
    # A register has eight words, which a thread's lanes share.
    registers = 8 * _number(r"grf_count: +(\d+)", text) // _number(r"simd_size: +(\d+)", text)
    sizes = re.findall(r"(?:(?:spill|private)_size:|usage: +\w+_space\s+size:) +(\d+)", text)
    return Usage(registers, max(map(int, sizes), default=0))


def on_mesa(mesa: Mesa, source: Path, options: tuple[str, ...]) -> Usage:
    text = mesa.report(source.read_text(), options)
    # An Adreno's are counted in vectors of four.
    registers = 4 * _number(r"(\d+) full,", text) if " full," in text else _number(r"(\d+) registers used", text)
    patterns = r"(\d+) private bytes", r"(\d+) instrs?,", r"built: groups of (\d+)"
    return Usage(registers, *(_number(each, text) for each in patterns))


def _device_libraries(clang: str) -> Iterator[Path]:
    for prefix in dict.fromkeys(each.parent.parent for each in (Path(clang), Path(clang).resolve())):
        for pattern in ("lib/amdgcn/bitcode", "lib/clang/*/amdgcn/bitcode", "lib/llvm-*/lib/clang/*/amdgcn/bitcode"):
            yield from (each for each in prefix.glob(pattern) if (each / "oclc_isa_version_1100.bc").exists())


def _compilers(given: argparse.Namespace) -> dict[str, Compiler]:
    found: dict[str, Compiler] = {}
    if (clang := shutil.which(given.clang)) and (
        libraries := given.device_libs or next(_device_libraries(clang), None)
    ):
        found["gfx1100"] = partial(on_gfx1100, clang, libraries)
    if ocloc := shutil.which(given.ocloc):
        found["dg2"] = partial(on_dg2, ocloc)
    if given.mesa:
        found |= {name: partial(on_mesa, Mesa(given.mesa, name)) for name in given.target if name in GPUS}
    return {name: found[name] for name in given.target if name in found}


def main() -> int:
    advice = " ".join(dict.fromkeys(ADVICE.values()))
    parser = argparse.ArgumentParser(prog="./dev spills", description=__doc__, epilog=advice)
    parser.add_argument("pattern", nargs="?", default="", help="only the cases that match this regular expression")
    parser.add_argument("--target", choices=ADVICE, action="append", help="may be repeated; gfx1100 and dg2 if absent")
    parser.add_argument("--clang", default="clang")
    parser.add_argument("--device-libs", type=Path, help="the folder with ocml.bc, if it is not beside clang")
    parser.add_argument("--ocloc", default="ocloc")
    parser.add_argument("--mesa", type=Path, help="a folder of Debian's unpacked packages, for Mali and Adreno")
    given = parser.parse_args()
    given.target = given.target or ["gfx1100", "dg2"]
    compilers = _compilers(given)
    if missing := dict.fromkeys(ADVICE[name] for name in given.target if name not in compilers):
        sys.exit("\n".join(missing))

    @cache
    def usage(name: str, text: str, options: tuple[str, ...]) -> Usage:
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, "kernel.cl")).write_text(text)
            return compilers[name](source, options)

    def usages(case: Case, target: ckw.Target) -> list[Usage]:
        """Like a call, this plans again if a kernel is built with too large a group."""
        found = []
        for program in programs(case, target):
            found.append(last := usage(target.name, program.source, program.options))
            sides = re.search(r"reqd_work_group_size\((.*?)\)", program.source)
            if sides and prod(map(int, sides[1].split(","))) > last.largest_group:
                return usages(case, replace(target, max_group_size=last.largest_group))
        return found

    titles = (f"{name}: registers, scratch bytes" + ", instructions" * (name in GPUS) for name in compilers)
    print(f"| Work | {' | '.join(titles)} |")
    print("|---" * (1 + len(compilers)) + "|")
    spills = False
    for case in filter(re.compile(given.pattern).search, CASES):
        cells = []
        for name in compilers:
            most = Usage(*map(max, zip(*usages(CASES[case], ckw.Target.named(name)), strict=True)))
            cells.append(", ".join(map(str, most[: 3 if name in GPUS else 2])))
            spills |= most.scratch_bytes > 0
        print(f"| {case} | {' | '.join(cells)} |", flush=True)
    return int(spills)


if __name__ == "__main__":
    sys.exit(main())
