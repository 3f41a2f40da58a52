"""Compiles the default kernels for AMD's and Intel's GPUs, with no device, and prints their registers and spills.

The exit status is 1 if any kernel spills.
"""

import argparse
import re
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import cache, partial
from pathlib import Path
from typing import NamedTuple

import ckw_py as ckw
from benchmarks.default_kernels import CASES, programs

ADVICE = {
    "gfx1100": "gfx1100 needs clang and ROCm's device libraries. Debian 13 and later have `clang` and "
    "`rocm-device-libs-N`. Or run `micromamba create -p DIR -c conda-forge clang=19 rocm-device-libs=6.4`, and pass "
    "--clang DIR/bin/clang.",
    "dg2": "dg2 needs Intel's ocloc. It is in Debian's `intel-opencl-icd`, and in later releases in `intel-ocloc`.",
}


class Usage(NamedTuple):
    # On gfx1100, a work-item's vector registers. On dg2 those follow from the lanes that share a thread's.
    registers: int
    # Private memory that is not in registers: for each work-item on gfx1100, and for each thread on dg2.
    scratch_bytes: int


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


def _device_libraries(clang: str) -> Iterator[Path]:
    for prefix in dict.fromkeys(each.parent.parent for each in (Path(clang), Path(clang).resolve())):
        for pattern in ("lib/amdgcn/bitcode", "lib/clang/*/amdgcn/bitcode", "lib/llvm-*/lib/clang/*/amdgcn/bitcode"):
            yield from (each for each in prefix.glob(pattern) if (each / "oclc_isa_version_1100.bc").exists())


def _compilers(given: argparse.Namespace) -> dict[str, Callable[[Path, tuple[str, ...]], Usage]]:
    found: dict[str, Callable[[Path, tuple[str, ...]], Usage]] = {}
    if (clang := shutil.which(given.clang)) and (
        libraries := given.device_libs or next(_device_libraries(clang), None)
    ):
        found["gfx1100"] = partial(on_gfx1100, clang, libraries)
    if ocloc := shutil.which(given.ocloc):
        found["dg2"] = partial(on_dg2, ocloc)
    return {name: each for name, each in found.items() if given.target in (None, name)}


def main() -> int:
    parser = argparse.ArgumentParser(prog="./dev spills", description=__doc__, epilog=" ".join(ADVICE.values()))
    parser.add_argument("pattern", nargs="?", default="", help="only the cases that match this regular expression")
    parser.add_argument("--target", choices=ADVICE, help="only this one")
    parser.add_argument("--clang", default="clang")
    parser.add_argument("--device-libs", type=Path, help="the folder with ocml.bc, if it is not beside clang")
    parser.add_argument("--ocloc", default="ocloc")
    given = parser.parse_args()
    compilers = _compilers(given)
    if missing := [advice for name, advice in ADVICE.items() if name not in compilers and given.target in (None, name)]:
        sys.exit("\n".join(missing))

    @cache
    def usage(name: str, text: str, options: tuple[str, ...]) -> Usage:
        with tempfile.TemporaryDirectory() as folder:
            (source := Path(folder, "kernel.cl")).write_text(text)
            return compilers[name](source, options)

    print("| Work | " + " | ".join(f"{name}: registers, scratch bytes" for name in compilers) + " |")
    print("|---" * (1 + len(compilers)) + "|")
    spills = False
    for case in filter(re.compile(given.pattern).search, CASES):
        cells = []
        for name in compilers:
            found = [usage(name, x.source, x.options) for x in programs(CASES[case], ckw.Target.named(name))]
            registers, scratch_bytes = map(max, zip(*found, strict=True))
            cells.append(f"{registers}, {scratch_bytes}")
            spills |= scratch_bytes > 0
        print(f"| {case} | {' | '.join(cells)} |", flush=True)
    return int(spills)


if __name__ == "__main__":
    sys.exit(main())
