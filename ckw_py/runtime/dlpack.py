"""A NumPy view of a DLPack array. `np.from_dlpack` takes no bf16, and makes an older producer's array read-only."""

import ctypes
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.launching.memory_layout import array_at

# The CPU's own memory, and what CUDA and ROCm have pinned there.
_HOST_DEVICES = 1, 3, 11
_TYPE_CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
_TYPES = {dtype.name: dtype for dtype in dtypes.BY_NUMPY} | {"bool8": np.dtype(np.bool_)}
_VERSIONED, _UNVERSIONED = b"dltensor_versioned", b"dltensor"
_READ_ONLY, _COPIED = 1, 2

_OF_A_CAPSULE = ctypes.py_object, ctypes.c_char_p
_is_named = ctypes.PYFUNCTYPE(ctypes.c_int, *_OF_A_CAPSULE)(("PyCapsule_IsValid", ctypes.pythonapi))
_address_in = ctypes.PYFUNCTYPE(ctypes.c_void_p, *_OF_A_CAPSULE)(("PyCapsule_GetPointer", ctypes.pythonapi))


class _Tensor(ctypes.Structure):
    _fields_ = (
        ("data", ctypes.c_size_t),
        ("device", ctypes.c_int32 * 2),
        ("rank", ctypes.c_int32),
        ("type_code", ctypes.c_uint8),
        ("bits", ctypes.c_uint8),
        ("vector_width", ctypes.c_uint16),
        ("shape", ctypes.POINTER(ctypes.c_int64)),
        ("strides", ctypes.POINTER(ctypes.c_int64)),
        ("byte_offset", ctypes.c_uint64),
    )


class _Versioned(ctypes.Structure):
    _fields_ = (
        ("version", ctypes.c_uint32 * 2),
        ("manager", ctypes.c_void_p),
        ("deleter", ctypes.c_void_p),
        ("flags", ctypes.c_uint64),
        ("tensor", _Tensor),
    )


def view(name: str, array: Any) -> NDArray[Any]:
    if (device := array.__dlpack_device__()[0]) not in _HOST_DEVICES:
        raise ArgumentError(f"{name!r} is on another device (DLPack's type {int(device)}); move it to the CPU first")
    try:
        capsule = array.__dlpack__(max_version=(1, 0))
    except TypeError:  # The standard's way to find a producer from before 1.0.
        capsule = array.__dlpack__()
    if _is_named(capsule, _VERSIONED):
        versioned = _Versioned.from_address(_address_in(capsule, _VERSIONED))
        tensor, flags = versioned.tensor, versioned.flags
    else:
        tensor, flags = _Tensor.from_address(_address_in(capsule, _UNVERSIONED)), 0
    kind = _TYPE_CODES.get(tensor.type_code, f"code {tensor.type_code} of width ")
    type_name = f"{kind}{tensor.bits}" + f"x{tensor.vector_width}" * (tensor.vector_width != 1)
    if (dtype := _TYPES.get(type_name)) is None:
        raise ArgumentError(f"{name!r} has type {type_name}, which is not supported")
    shape = tuple(tensor.shape[: tensor.rank])
    if 0 in shape:
        return np.empty(shape, dtype)
    strides = tuple(n * dtype.itemsize for n in tensor.strides[: tensor.rank]) if tensor.strides else None
    # A capsule that nobody has renamed releases the memory when it is dropped.
    found = array_at(tensor.data + tensor.byte_offset, f"=u{dtype.itemsize}", shape, strides, capsule).view(dtype)
    found.flags.writeable = not flags & (_READ_ONLY | _COPIED)  # What is written to a copy would be lost.
    return found
