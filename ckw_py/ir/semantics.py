"""What each operation means for plain numbers. Constant folding and launch sizing both use this."""

import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from ckw_py import dtypes, sizes
from ckw_py.dtypes import DType, Number
from ckw_py.sizes import any_free

COMPARISONS = frozenset({"less", "less_equal", "equal", "not_equal"})


def _integer_power(base: int, exponent: int) -> int:
    if exponent >= 0:
        return pow(base, exponent, 2**64)
    return base ** (exponent % 2) if abs(base) == 1 else 0


_ON_ANY: dict[str, Callable[..., Any]] = {
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": operator.eq,
    "not_equal": operator.ne,
    "logical_and": lambda *terms: all(terms),
    "logical_or": lambda *terms: any(terms),
    "logical_not": operator.not_,
    "where": lambda condition, a, b: a if condition else b,
    "below": lambda value, _limit: value,
    "size": lambda value: value,
}
_ON_INTEGERS: dict[str, Callable[..., int]] = {
    "add": operator.add,
    "subtract": operator.sub,
    "multiply": operator.mul,
    "scale": operator.mul,
    "floor_divide": lambda a, b: a // b if b else 0,
    "remainder": lambda a, b: a % b if b else 0,
    "power": _integer_power,
    "negative": operator.neg,
    "absolute": abs,
    "minimum": min,
    "maximum": max,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "invert": operator.invert,
    "left_shift": lambda a, b: a << b if 0 <= b < 64 else 0,
    "right_shift": lambda a, b: a >> (b if 0 <= b < 64 else 64),
}
_ON_SIZES: dict[str, Callable[..., Any]] = {
    **{name: _ON_INTEGERS[name] for name in ("add", "subtract", "multiply", "scale", "floor_divide", "remainder")},
    "cast": lambda value: value,
    "maximum": sizes.maximum,
    "minimum": lambda a, b: -sizes.maximum(-a, -b),
    **_ON_ANY,
}
# Only operations that every device rounds as NumPy does, so folding never changes a result.
_ON_FLOATS: dict[str, Callable[..., Any]] = {
    name: getattr(np, name)
    for name in ("add", "subtract", "multiply", "negative", "absolute", "floor", "ceil", "trunc", "rint")
} | {
    "divide": np.divide,
    # As on the device. Between the two zeros, NumPy's choice depends on the processor.
    "minimum": lambda a, b: a if a < b or a != a else b,
    "maximum": lambda a, b: a if a > b or a != a else b,
}


def compute(name: str, dtype: DType, values: Sequence[Number]) -> Number | None:
    """The result, of type `dtype`, or None for an operation that is left to the device."""
    if dtype.kind in "iu" and name in _ON_INTEGERS:
        return dtypes.round_to(dtype, _ON_INTEGERS[name](*values))
    if name in _ON_ANY:
        return dtypes.round_to(dtype, _ON_ANY[name](*values))
    if name in ("cast", "saturate"):
        return _convert(values[0], dtype, saturate=name == "saturate")
    if dtype.kind == "f" and name in _ON_FLOATS:
        with np.errstate(all="ignore"):
            return float(_ON_FLOATS[name](*map(dtype.dtype.type, values)))
    return None


def landing_type(dtype: DType) -> DType:
    """A float reaches the integer `dtype` by saturating to this type and then wrapping."""
    return {dtypes.u32: dtypes.i64, dtypes.i64: dtypes.i64, dtypes.u64: dtypes.u64}.get(dtype, dtypes.i32)


def _convert(value: Number, dtype: DType, saturate: bool) -> Number:
    if dtype is dtypes.f32 and not isinstance(value, float):
        # Going through f64 would round twice.
        return float((np.int64(value) if value < 0 else np.uint64(value)).astype(np.float32))
    if dtype.kind in "iu" and (saturate or isinstance(value, float)):
        low, high = dtypes.INTEGER_RANGE[dtype if saturate else landing_type(dtype)]
        value = 0 if math.isnan(value) else min(max(value, low), high)
    return dtypes.round_to(dtype, value)


def compute_on_sizes(name: str, dtype: DType, args: Sequence[Any]) -> Number | None:
    """The same, where some of `args` are formulas of a size class."""
    if dtype.kind != "f" and (function := _ON_SIZES.get(name)) and dtypes.holds(dtype, result := function(*args)):
        return result  # type: ignore[no-any-return]
    return compute(name, dtype, [int(each) if any_free(each) else each for each in args])
