"""What a call's arguments are, in a form that is quick to get and to compare with an earlier call's."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np
import pyopencl as cl
import pyopencl.array
from numpy.lib.array_utils import byte_bounds

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.ir.variant import ALIGNMENT_BYTES

_FLAGS, _PARENT = cl.mem_info.FLAGS, cl.mem_info.ASSOCIATED_MEMOBJECT
_USE_HOST_PTR = int(cl.mem_flags.USE_HOST_PTR)
_READ_ONLY, _WRITE_ONLY = int(cl.mem_flags.READ_ONLY), int(cl.mem_flags.WRITE_ONLY)
_HOST_SPACE = 0
# A PyOpenCL that was built for OpenCL 1.2, as on macOS, has no SVM.
SVM_TYPES: Any = getattr(cl, "SVMPointer", ())
_TEXEL_TYPES = {cl.channel_type.FLOAT: dtypes.f32.dtype, cl.channel_type.HALF_FLOAT: dtypes.f16.dtype}


class Description(NamedTuple):
    """All about an array that decides how it is launched. Strides, offset and capacity count bytes."""

    # A "borrowed" buffer is one that OpenCL's reference count does not keep valid: host memory, or a pool's.
    kind: Literal["numpy", "buffer", "borrowed", "svm", "image"]
    dtype: np.dtype[Any]
    # For an image, rows and lanes.
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int
    capacity: int
    # The memory's address (for NumPy, the first element's), modulo ALIGNMENT_BYTES.
    skew: int
    readable: bool
    writable: bool


DeviceArray: TypeAlias = pyopencl.array.Array
ARRAY_TYPES = np.ndarray, DeviceArray
# An address space, the bounds of an array's memory in it, and the address of its first element.
Place: TypeAlias = tuple[int, int, int, int]
# Two arguments whose memory meets, and the bytes from the first element of one to that of the other.
Meeting: TypeAlias = tuple[int, int, int]


def describe_array(name: str, array: object, context: cl.Context) -> tuple[Description, Place]:
    if isinstance(array, pyopencl.array.Array):
        if array.context != context:
            raise _foreign(name)
        return _describe_device_array(name, array)
    if isinstance(array, np.ndarray):
        if isinstance(array, np.ma.MaskedArray):
            raise ArgumentError(f"{name!r} is a masked array, whose mask a kernel would ignore; pass its .filled()")
        first, read_only = array.__array_interface__["data"]
        low, high = (first, first + array.nbytes) if array.flags.c_contiguous else byte_bounds(array)
        skew = first % ALIGNMENT_BYTES
        description = Description("numpy", array.dtype, array.shape, array.strides, 0, 0, skew, True, not read_only)
        return description, (_HOST_SPACE, low, high, first)
    if isinstance(array, cl.Image):
        if array.context != context:
            raise _foreign(name)
        return _describe_image(name, array)
    raise not_an_array(name, array)


def not_an_array(name: str, given: object) -> ArgumentError:
    return ArgumentError(
        f"{name!r} must be a NumPy array, a pyopencl.array.Array, or an array with DLPack or the buffer protocol, "
        f"not {type(given).__name__}"
    )


def fingerprint(arrays: Mapping[str, Any]) -> tuple[object, ...] | None:
    """Equal for arguments with equal descriptions and meetings, and far quicker.

    None unless each is a whole buffer, or a NumPy array that meets no other.
    """
    facts: list[object] = []
    handles, bounds = [], []
    for name, x in arrays.items():
        if isinstance(x, np.ndarray):
            first, read_only = x.__array_interface__["data"]
            bounds.append((first, first + x.nbytes) if x.flags.forc else byte_bounds(x))
            facts += name, type(x), x.dtype, x.shape, x.strides, first % ALIGNMENT_BYTES, read_only
            continue
        if type(x) is not DeviceArray or type(memory := x.base_data) is not cl.Buffer:
            return None
        flags = memory.flags
        if flags & _USE_HOST_PTR or memory.get_info(_PARENT) is not None:
            return None
        handles.append(handle := memory.int_ptr)
        facts += name, x.context, x.dtype, x.shape, x.strides, x.offset, memory.size, flags, handles.index(handle)
    bounds.sort()
    reached = 0
    for low, high in bounds:
        if low < reached:
            return None
        reached = high
    return tuple(facts)


def _foreign(name: str) -> ArgumentError:
    return ArgumentError(
        f"{name!r} belongs to another OpenCL context; make it on device.queue, or compile with Device(its queue)"
    )


def _describe_device_array(name: str, array: pyopencl.array.Array) -> tuple[Description, Place]:
    memory: Any = array.base_data
    kind: Any = "buffer"
    flags, space, start, capacity = 0, _HOST_SPACE, 0, 0
    if isinstance(memory, cl.MemoryObjectHolder):
        space, start = _locate(memory)
        flags, capacity = memory.flags, memory.size
        if space == _HOST_SPACE or type(memory) is not cl.Buffer:
            kind = "borrowed"
    elif isinstance(memory, SVM_TYPES) and memory.size is not None:
        kind, start, capacity = "svm", memory.svm_ptr, memory.size
    elif memory is not None:
        raise ArgumentError(f"{name!r} lies in a {type(memory).__name__}; use a Buffer, or SVM of a known size")
    offset, skew = array.offset, start % ALIGNMENT_BYTES
    readable, writable = not flags & _WRITE_ONLY, not flags & _READ_ONLY
    fields = kind, array.dtype, array.shape, array.strides, offset, capacity, skew, readable, writable
    # The class's own constructor takes three times as long.
    return tuple.__new__(Description, fields), (space, start, start + capacity, start + offset)


def _locate(memory: Any) -> tuple[int, int]:
    """The address space of a buffer or image, and its start there. A driver aligns what it allocates."""
    parent = memory.get_info(_PARENT)
    if parent is not None:
        space, start = _locate(parent)
        return space, start + memory.offset
    if memory.get_info(_FLAGS) & _USE_HOST_PTR:
        return _HOST_SPACE, memory.get_host_array((1,), np.uint8).ctypes.data
    return memory.int_ptr, 0


def _describe_image(name: str, image: Any) -> tuple[Description, Place]:
    dtype = _TEXEL_TYPES.get(image.format.channel_data_type)
    if image.type != cl.mem_object_type.IMAGE2D or image.format.channel_order != cl.channel_order.RGBA or dtype is None:
        raise ArgumentError(f"{name!r} must be a two-dimensional RGBA image of FLOAT or HALF_FLOAT")
    shape, flags = (image.height, 4 * image.width), image.flags
    strides = (image.row_pitch or shape[1] * dtype.itemsize, dtype.itemsize)
    space, start = _locate(image)
    description = Description("image", dtype, shape, strides, 0, 0, 0, not flags & _WRITE_ONLY, not flags & _READ_ONLY)
    return description, (space, start, start + shape[0] * strides[0], start)


def find_meetings(places: list[tuple[Place, int]], written: frozenset[int]) -> tuple[Meeting, ...]:
    """Both ways round, the arguments whose memory meets, if it is the host's or one is written. Uses up `places`.

    Whether their elements meet is decided later.
    """
    meetings: list[Meeting] = []
    places.sort(reverse=True)
    while len(places) > 1:
        (space, _, high, first), index = places.pop()
        for (other_space, other_low, other_high, other_first), other in reversed(places):
            if other_space != space or other_low >= high:
                break
            if other_low < other_high and (space == _HOST_SPACE or index in written or other in written):
                meetings += (index, other, other_first - first), (other, index, first - other_first)
    return tuple(sorted(meetings)) if meetings else ()
