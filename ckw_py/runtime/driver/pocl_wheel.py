"""Tells the PoCL in the `pocl-binary-distribution` wheel which CPU to compile for.

Its LLVM 14 goes by the CPU's model number. It calls a newer family "generic", which it then refuses to compile for. It
takes Zen 4 for Zen 3, and Intel's newer cores for Atoms, and so leaves their widest vectors unused. This PoCL has no
variable or build option for the name, so we replace it in the device's record.
"""

import ctypes
import os
import re
import sys
from collections.abc import Set
from functools import cache as once
from pathlib import Path
from typing import NamedTuple

import pyopencl as cl

# The wheel's builder put a hash of the library's contents in its name. The offset holds for that build alone.
_LIBRARY = "libpocl-21062cec.so"
CPU_NAME_OFFSET = 640


class InstructionSet(NamedTuple):
    vector_bytes: int
    flags: str
    # LLVM's names for CPUs that have this set. The first asks for nothing more.
    cpus: str


_AVX = "sse4_2 popcnt cx16 avx"
_AVX2 = f"{_AVX} f16c avx2 fma bmi1 bmi2 abm movbe"
# The wheel has a library of built-in functions for each of these, and takes the first that the CPU can run.
_INSTRUCTION_SETS = (
    InstructionSet(
        64,
        f"{_AVX2} avx512f avx512cd avx512bw avx512dq avx512vl",
        "skylake-avx512 cascadelake cooperlake cannonlake icelake-client icelake-server tigerlake rocketlake "
        "sapphirerapids",
    ),
    InstructionSet(32, _AVX2, "haswell broadwell skylake alderlake bdver4 znver1 znver2 znver3"),
    InstructionSet(32, f"{_AVX} xop fma4", "bdver1 bdver2 bdver3"),
    InstructionSet(32, f"{_AVX} f16c", "ivybridge"),
    InstructionSet(32, _AVX, "sandybridge"),
    InstructionSet(16, "ssse3 sse4_1 cx16", "penryn nehalem westmere silvermont goldmont goldmont-plus tremont"),
    InstructionSet(16, "ssse3 cx16", "core2"),
    InstructionSet(16, "", "x86-64"),
)


def choose_cpu(detected: str, flags: Set[str], vector_bytes: int) -> str:
    """LLVM's own name if that has the best instruction set that Linux's `flags` allow, or else a name that does.

    `vector_bytes` is what the process itself sees. Under an emulator such as Valgrind, it is less than Linux says.
    """
    usable = (each for each in _INSTRUCTION_SETS if each.vector_bytes <= vector_bytes)
    cpus = next(each for each in usable if flags >= set(each.flags.split())).cpus.split()
    return detected if detected in cpus else cpus[0]


def library_of(device: cl.Device) -> Path:
    """The driver's file. For Linux only."""
    dispatch = ctypes.POINTER(ctypes.c_void_p).from_address(device.platform.int_ptr)
    found = (ctypes.c_char_p * 4)()
    ctypes.CDLL(None).dladdr(ctypes.c_void_p(dispatch[1]), found)  # Entry 1 is clGetPlatformInfo.
    return Path(os.fsdecode(found[0] or b""))


def drives(device: cl.Device) -> bool:
    return sys.platform == "linux" and "PoCL 3.0" in device.platform.version and library_of(device).name == _LIBRARY


def cpu_name(device: cl.Device) -> str:
    """The CPU that the wheel compiles for. Empty for any other driver."""
    return (_field(device).value or b"").decode() if drives(device) else ""


def correct_cpu_name(device: cl.Device) -> None:
    """Call this before the first build. It leaves any other driver alone."""
    if drives(device) and (flags := _cpu_flags()):
        # A sub-device has a record of its own, but its programs are built for its parent.
        for each in (device, *device.platform.get_devices()):
            name = choose_cpu(cpu_name(each), flags, 4 * each.native_vector_width_float)
            if name != cpu_name(each):
                strdup = ctypes.CDLL(None).strdup  # PoCL's threads may read the name after Python has gone.
                strdup.restype = ctypes.c_void_p
                _field(each).value = strdup(name.encode())


def _field(device: cl.Device) -> ctypes.c_char_p:
    return ctypes.c_char_p.from_address(device.int_ptr + CPU_NAME_OFFSET)


@once
def _cpu_flags() -> frozenset[str]:
    try:
        with open("/proc/cpuinfo") as lines:
            return frozenset(next((line.split() for line in lines if re.match(r"flags\s*:", line)), ()))
    except OSError:
        return frozenset()
