"""Scalar types, and how they mix."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cache
from typing import Any, TypeAlias

import ml_dtypes
import numpy as np
from numpy.typing import DTypeLike as NumpyDTypeLike

from ckw_py.errors import AuthorError

Number: TypeAlias = bool | int | float


@dataclass(frozen=True, eq=False, repr=False)
class DType:
    """A scalar type. There is one instance of each, and NumPy accepts it as a dtype."""

    name: str
    kind: str
    """NumPy's letter: b, i, u or f."""
    itemsize: int
    dtype: np.dtype[Any]
    """NumPy's own type."""

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name


bool_ = DType("bool_", "b", 1, np.dtype(np.bool_))
i8 = DType("i8", "i", 1, np.dtype(np.int8))
i16 = DType("i16", "i", 2, np.dtype(np.int16))
i32 = DType("i32", "i", 4, np.dtype(np.int32))
i64 = DType("i64", "i", 8, np.dtype(np.int64))
u8 = DType("u8", "u", 1, np.dtype(np.uint8))
u16 = DType("u16", "u", 2, np.dtype(np.uint16))
u32 = DType("u32", "u", 4, np.dtype(np.uint32))
u64 = DType("u64", "u", 8, np.dtype(np.uint64))
f16 = DType("f16", "f", 2, np.dtype(np.float16))
bf16 = DType("bf16", "f", 2, np.dtype(ml_dtypes.bfloat16))
f32 = DType("f32", "f", 4, np.dtype(np.float32))
f64 = DType("f64", "f", 8, np.dtype(np.float64))

ALL = (bool_, i8, i16, i32, i64, u8, u16, u32, u64, f16, bf16, f32, f64)
HALVES = (f16, bf16)
BY_NUMPY = {each.dtype: each for each in ALL}
INTEGER_RANGE = {
    each: (int(np.iinfo(each.dtype).min), int(np.iinfo(each.dtype).max)) for each in ALL if each.kind in "iu"
}
UNSIGNED = {1: u8, 2: u16, 4: u32, 8: u64}
SIGNED = {1: i8, 2: i16, 4: i32, 8: i64}

DTypeLike: TypeAlias = DType | NumpyDTypeLike


def as_dtype(value: DTypeLike) -> DType:
    if isinstance(value, DType):
        return value
    try:
        if value is not None:  # NumPy reads None as f64.
            return BY_NUMPY[np.dtype(value)]
    except (KeyError, TypeError, ValueError):
        pass
    raise AuthorError(f"{value!r} is not a supported type; use one of {', '.join(map(repr, ALL))}")


def compute_type(dtype: DType) -> DType:
    """The type that registers hold for `dtype`."""
    return f32 if dtype in HALVES else dtype


def storage_type(dtype: DType) -> DType:
    """The type that memory holds for `dtype`."""
    return u8 if dtype is bool_ else dtype


@cache
def promote(first: DType, second: DType) -> DType | None:
    """NumPy's common type, with f32 where NumPy would bring in f64. None if there is no such type."""
    if first is second:
        return first
    if bf16 in (first, second):
        other = second if first is bf16 else first
        return bf16 if other.itemsize == 1 else promote(f32, other)
    common = BY_NUMPY[np.promote_types(first.dtype, second.dtype)]
    if common is not f64 or f64 in (first, second):
        return common
    return f32 if "f" in (first.kind, second.kind) else None


def round_to(dtype: DType, value: Number) -> Number:
    """`value` as `dtype` holds it: integers wrap and floats round to nearest."""
    if dtype.kind == "b":
        return bool(value)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):
            return float(dtype.dtype.type(float(value)))
    low, high = INTEGER_RANGE[dtype]
    return (int(value) - low) % (high - low + 1) + low


def holds(dtype: DType, value: Number) -> bool:
    """Whether `value` can take `dtype` with nothing lost but a float's rounding."""
    if dtype.kind == "f":
        return isinstance(value, float) or abs(value) < 2**1023
    low, high = INTEGER_RANGE.get(dtype, (0, 1))
    return low <= value <= high and value % 1 == 0


def largest_float(dtype: DType) -> float:
    return float.fromhex("0x1.fep127") if dtype is bf16 else float(np.finfo(dtype.dtype).max)
