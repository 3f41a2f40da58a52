"""Which devices there are, what each can do, and which of them the user asks for."""

import os
from contextlib import nullcontext, suppress
from dataclasses import replace
from functools import cache

import pyopencl as cl
from pyopencl.characterize import get_pocl_version

from ckw_py.errors import DeviceError
from ckw_py.opencl.program import EXTENSIONS
from ckw_py.runtime.driver import forks, pinning, pocl, probe, stacks
from ckw_py.runtime.driver.environment import default_variable
from ckw_py.targets.nvidia import cuda
from ckw_py.targets.profiles import FEW_REGISTERS
from ckw_py.targets.target import Target

_FP = cl.device_fp_config
# Every GPU of Intel's has sub-groups of this size among others. Its compiler chooses for each kernel.
_INTEL_SUB_GROUP = 16


def is_simulator(device: cl.Device) -> bool:
    return device.platform.name == "Oclgrind"


def kind_of(device: cl.Device) -> str:
    return "cpu" if device.type & cl.device_type.CPU and not is_simulator(device) else "gpu"


def label(device: cl.Device) -> str:
    return f"{device.name.strip()} ({device.platform.name}, driver {device.driver_version})"


def target_of(device: cl.Device) -> Target:
    on_cpu, extensions = kind_of(device) == "cpu", set(device.extensions.split())
    listed = {need: extensions.issuperset(names) for need, names in EXTENSIONS.items()}
    has_c3, on_pocl = _major_version(device) >= 3, on_cpu and pocl.is_pocl(device)
    # PoCL makes each shuffle on a CPU from memory and barriers, as our own path does once for many.
    shuffles = has_c3 and listed["sub_group_shuffles"] and not on_pocl
    plain = Target(
        name=device.name.strip(),
        kind="cpu" if on_cpu else "gpu",
        compute_units=device.max_compute_units,
        max_group_size=device.max_work_group_size,
        local_memory_bytes=device.local_mem_size,
        vector_bytes=max(16, 4 * device.native_vector_width_float) if on_cpu else 16,
        max_image_shape=(device.image2d_max_width, device.image2d_max_height) if device.image_support else (0, 0),
        fp64=listed["fp64"],
        int64_atomics=listed["int64_atomics"],
        fast_fma=not on_cpu and bool(device.single_fp_config & _FP.FMA),
        exact_division=bool(device.single_fp_config & _FP.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        sub_group_size=_sub_group_size(device, extensions, shuffles),
        vector_swizzles=not is_simulator(device),
        max_parameter_bytes=device.max_parameter_size,
        real_local_memory=on_cpu or is_simulator(device) or device.local_mem_type == cl.device_local_mem_type.LOCAL,
        prefers_images=bool(device.image_support) and _is_mali_or_adreno(device),
        fp16=listed["fp16"] and not (on_pocl or is_simulator(device)) and _converts_f16_exactly(device),
        sub_group_shuffles=shuffles,
        integer_dot_product=has_c3 and listed["integer_dot_product"],
        command_buffers="cl_khr_command_buffer" in extensions,
        group_private_bytes=stacks.group_private_bytes(device),
    )
    if not plain.real_local_memory:
        plain = replace(plain, registers=FEW_REGISTERS)
    return replace(plain, **cuda.describe(device))


def _major_version(device: cl.Device) -> int:
    return int(device.version.split()[1].partition(".")[0])


def _converts_f16_exactly(device: cl.Device) -> bool:
    # A CPU's conversions keep subnormal numbers, even where its driver does not promise that of f16 arithmetic.
    needed = _FP.ROUND_TO_NEAREST | _FP.INF_NAN | (_FP.DENORM if kind_of(device) == "gpu" else 0)
    return device.half_fp_config & needed == needed


def _is_mali_or_adreno(device: cl.Device) -> bool:
    # Mesa names an Adreno by its number alone, as in FD740.
    return any(
        word in f"{device.name} {device.vendor}".lower() for word in ("mali", "immortalis", "adreno", "qualcomm")
    )


def _sub_group_size(device: cl.Device, extensions: set[str], shuffles: bool) -> int:
    """The likeliest. No result depends on it."""
    size = Target.sub_group_size
    if kind_of(device) == "cpu":
        size = device.native_vector_width_float if shuffles else size
    elif "cl_amd_device_attribute_query" in extensions:
        size = device.wavefront_width_amd
    elif "cl_intel_required_subgroup_size" in extensions:
        size = _INTEL_SUB_GROUP
    elif _major_version(device) >= 3 and not is_simulator(device):
        with suppress(cl.Error):
            size = device.preferred_work_group_size_multiple
    return size if size.bit_count() == 1 else Target.sub_group_size


def installed() -> tuple[cl.Device, ...]:
    """Every device, working or not, best first."""
    forks.claim_drivers()
    return _installed()


@cache
def _installed() -> tuple[cl.Device, ...]:
    workspace, earlier_threads = pocl.workspace(), pinning.running_threads()
    # PoCL reads this as it first lists its devices.
    with default_variable("POCL_CACHE_DIR", str(workspace.path)) if workspace else nullcontext():
        devices = stacks.list_with_large_stacks(probe.listed_devices)
    if workspace:
        workspace.in_use = workspace.path.exists()
    pinning.workers.adopt(pinning.running_threads() - earlier_threads, devices)
    return tuple(sorted(devices, key=_merit, reverse=True))


def _merit(device: cl.Device) -> tuple[object, ...]:
    return (
        not is_simulator(device),
        kind_of(device) == "gpu",
        device.max_compute_units if not device.host_unified_memory else 0,
        get_pocl_version(device.platform, fallback_value=(0, 0)) if pocl.is_pocl(device) else (0, 0),
    )


def matching(selector: str) -> list[cl.Device]:
    """The devices that `cpu`, `gpu` or part of a name picks out. An empty selector picks all."""
    selector = selector.strip().lower()
    if selector in ("cpu", "gpu"):
        return [device for device in installed() if kind_of(device) == selector]
    return [device for device in installed() if selector in f"{label(device)} {device.platform.version}".lower()]


def requested() -> list[cl.Device]:
    """The devices that the environment allows as the default, best first."""
    devices = list(installed())
    if not devices:
        return devices
    choices = "The devices are: " + "; ".join(map(label, devices))
    if selector := os.environ.get("CKW_DEVICE"):
        if devices := matching(selector):
            return devices
        raise DeviceError(f"CKW_DEVICE={selector!r} matches no device; use cpu, gpu or part of a name. {choices}")
    if answers := os.environ.get("PYOPENCL_CTX"):
        try:
            return cl.choose_devices(interactive=False, answers=answers.split(":"))
        except (cl.Error, RuntimeError) as error:
            raise DeviceError(f"PYOPENCL_CTX={answers!r} matches no device ({error}). {choices}") from None
    return devices
