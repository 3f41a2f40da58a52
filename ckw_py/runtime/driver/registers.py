"""What a GPU's driver tells of a built kernel's registers and spills."""

import re

import pyopencl as cl

from ckw_py.opencl.program import Program
from ckw_py.runtime.driver import cache, probe
from ckw_py.runtime.driver.build import Function, build


def describe(context: cl.Context, device: cl.Device, program: Program, function: Function) -> str:
    if "cl_nv_compiler_options" in device.extensions.split() and (
        found := from_assembler_log(_assembler_log(context, device, program))
    ):
        return found
    size = function.kernel.get_work_group_info(cl.kernel_work_group_info.PRIVATE_MEM_SIZE, device)
    return f"registers not reported; {size:,} bytes of private memory for each work-item, which includes any spills"


def from_assembler_log(log: str) -> str | None:
    if not (used := re.search(r"Used (\d+) registers", log)):
        return None
    spilled = sum(map(int, re.findall(r"(\d+) bytes spill stores", log)))
    return f"{used[1]} registers for each work-item; {spilled:,} bytes of spill stores"


def _assembler_log(context: cl.Context, device: cl.Device, program: Program) -> str:
    """NVIDIA's driver gives it only for a build that asks, and that misses the driver's own cache. So we keep it."""
    key = ("assembler log", *probe.identity(device), *program.options, program.source)
    if (log := cache.load(key)) is None:
        built = build(context, device, program.source, (*program.options, "-cl-nv-verbose"), program.second_build)
        cache.store(key, log := built.get_build_info(device, cl.program_build_info.LOG).encode())
    return log.decode()
