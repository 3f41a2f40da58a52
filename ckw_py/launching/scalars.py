"""Numbers on their way to a kernel."""

import numbers
import struct
from typing import Any

import numpy as np

from ckw_py import dtypes
from ckw_py.dtypes import DType, Number
from ckw_py.errors import ArgumentError
from ckw_py.sizes import any_free


def read_scalar(name: str, dtype: DType, value: Any) -> Number:
    if any_free(value) and dtypes.holds(dtype, value):
        return value  # type: ignore[no-any-return]
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    if not isinstance(value, int | float | numbers.Real):
        raise ArgumentError(f"{name!r} must be a number of type {dtype}, not {type(value).__name__}")
    number = value if isinstance(value, int) else float(value)
    if not dtypes.holds(dtype, number):
        raise ArgumentError(f"{name!r} has type {dtype}, which cannot hold {value!r}")
    return number if dtype.kind == "f" else int(number)


def pack(dtype: DType, value: Number | tuple[int, ...]) -> bytes:
    """A number as a kernel takes it, or a struct of `i64`."""
    if isinstance(value, tuple):
        return struct.pack(f"<{len(value)}q", *value)
    if dtype.kind != "f":
        return int(value).to_bytes(dtype.itemsize, "little", signed=dtype.kind == "i")
    try:
        return struct.pack("<d" if dtype is dtypes.f64 else "<f", float(value))
    except OverflowError:
        return struct.pack("<f", dtypes.round_to(dtypes.f32, value))


def as_element(dtype: DType, value: Number) -> bytes:
    """A number as memory holds it."""
    return np.array(dtypes.round_to(dtype, value), dtype.dtype).tobytes()
