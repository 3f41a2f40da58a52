"""What fits a target, and the work-group size for a kernel that leaves it open."""

import math

from ckw_py.errors import LimitError
from ckw_py.kernel import Kernel
from ckw_py.opencl.program import EXTENSIONS, Program
from ckw_py.sizes import capacity
from ckw_py.targets.target import Target

_CPU_GROUP = 32
_POINTER_BYTES = 8
# PoCL counts work-groups in 32 bits.
MAX_GROUPS = 2**32 - 1


def check_program(kernel: Kernel, program: Program, target: Target) -> None:
    group_size = math.prod(kernel.launch.group or ())
    if group_size > target.max_group_size:
        raise LimitError(
            f"{kernel.name} needs a work-group of {group_size} items, but {target.name} allows "
            f"{target.max_group_size} (max_group_size)"
        )
    if program.local_memory_bytes > target.local_memory_bytes:
        raise LimitError(
            f"{kernel.name} needs {program.local_memory_bytes} bytes of local memory, but {target.name} has "
            f"{target.local_memory_bytes} (local_memory_bytes)"
        )
    if (size := _parameter_bytes(program)) > target.max_parameter_bytes:
        raise LimitError(
            f"{kernel.name} has {size} bytes of parameters, with its tensors' offsets and strides, but {target.name} "
            f"allows {target.max_parameter_bytes} (CL_DEVICE_MAX_PARAMETER_SIZE); pass fewer arguments"
        )
    if target.kind == "cpu" and (size := program.private_bytes) > target.group_private_bytes:
        raise LimitError(
            f"{kernel.name} would keep about {size:,} bytes of a group's private data on a thread's stack, but "
            f"{target.name} allows {target.group_private_bytes:,}; use a smaller group or smaller tiles"
        )
    offered = {need: getattr(target, need) for need in EXTENSIONS} | {"images": any(target.max_image_shape)}
    if missing := sorted(need for need in program.needs if not offered[need]):
        raise LimitError(f"{kernel.name} needs {' and '.join(missing)}, which {target.name} lacks")


def _parameter_bytes(program: Program) -> int:
    total = 0
    for parameter in program.parameters:
        size = parameter.dtype.itemsize if parameter.kind in ("offset", "stride", "dim", "scalar") else _POINTER_BYTES
        total += -total % size + size
    return total


def check_image(name: str, extents: tuple[int, int], target: Target) -> None:
    for side, extent, limit in zip(("width", "height"), extents, target.max_image_shape, strict=True):
        if extent > limit:
            raise LimitError(
                f"{name!r} needs an image {side} of {extent} texels, but the limit on {target.name} is {limit} "
                "(max_image_shape)"
            )


def count_groups(name: str, items: tuple[int, ...], group: tuple[int, ...]) -> list[int]:
    """Along each axis."""
    counts = [-(-count // size) for count, size in zip(items, group, strict=True)]
    if capacity(math.prod(counts)) > MAX_GROUPS:
        raise LimitError(f"{name} needs {math.prod(counts)} work-groups, past the limit of {MAX_GROUPS}")
    return counts


def choose_group(items: tuple[int, ...], target: Target, limit: int, axis_limits: list[int]) -> tuple[int, ...]:
    """Exported launchers make the same choice in C, in cl_templates/host/groups.c."""
    group = [1] * len(items)
    total = math.prod(items)
    if target.kind == "cpu":
        # PoCL compiles again for each group size, so there are few. Items may be heavy: group them only
        # when every core still gets many groups.
        long_axes = [axis for axis, count in enumerate(items) if count >= _CPU_GROUP]
        if long_axes and total >= 32 * _CPU_GROUP * target.compute_units:
            group[long_axes[0]] = min(_CPU_GROUP, limit, axis_limits[long_axes[0]])
        return tuple(group)
    budget = min(limit, 256 if total >= 512 * target.compute_units else 128)
    # One sub-group along the first axis coalesces accesses. Beyond that, a squarer group shares more data.
    for axis, most in ((0, target.sub_group_size), (1, budget), (0, budget), (2, budget)):
        if axis < len(items):
            room = budget * group[axis] // math.prod(group)
            group[axis] = min(1 << (items[axis] - 1).bit_length(), most, room, axis_limits[axis])
    return tuple(group)
