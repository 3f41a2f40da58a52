"""Which devices there are, what each can do, and which of them the user asks for."""

import os
from contextlib import nullcontext
from dataclasses import replace
from functools import cache

import pyopencl as cl
from pyopencl.characterize import get_pocl_version

from ckw_py.errors import DeviceError
from ckw_py.runtime.driver import forks, pinning, pocl, probe, stacks
from ckw_py.runtime.driver.environment import default_variable
from ckw_py.targets.nvidia import cuda
from ckw_py.targets.target import Target


def is_simulator(device: cl.Device) -> bool:
    return device.platform.name == "Oclgrind"


def kind_of(device: cl.Device) -> str:
    return "cpu" if device.type & cl.device_type.CPU and not is_simulator(device) else "gpu"


def label(device: cl.Device) -> str:
    return f"{device.name.strip()} ({device.platform.name}, driver {device.driver_version})"


def target_of(device: cl.Device) -> Target:
    on_cpu = kind_of(device) == "cpu"
    extensions = device.extensions.split()
    plain = Target(
        name=device.name.strip(),
        kind="cpu" if on_cpu else "gpu",
        compute_units=device.max_compute_units,
        max_group_size=device.max_work_group_size,
        local_memory_bytes=device.local_mem_size,
        vector_bytes=max(16, 4 * device.native_vector_width_float) if on_cpu else 16,
        max_image_shape=(device.image2d_max_width, device.image2d_max_height) if device.image_support else (0, 0),
        fp64="cl_khr_fp64" in extensions,
        int64_atomics={"cl_khr_int64_base_atomics", "cl_khr_int64_extended_atomics"} <= set(extensions),
        fast_fma=not on_cpu and bool(device.single_fp_config & cl.device_fp_config.FMA),
        exact_division=bool(device.single_fp_config & cl.device_fp_config.CORRECTLY_ROUNDED_DIVIDE_SQRT),
        vector_swizzles=not is_simulator(device),
        max_parameter_bytes=device.max_parameter_size,
        group_private_bytes=stacks.group_private_bytes(device),
    )
    return replace(plain, **cuda.describe(device))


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
