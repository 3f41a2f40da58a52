"""Quantised integers. With given scales these are plain steps, so that they fuse with their neighbours."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple
from weakref import WeakKeyDictionary

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.graph import calls
from ckw_py.graph.values import Map, Value, constant, traced_target
from ckw_py.library.matmul.cpu_schedules import left_factor_type
from ckw_py.library.quantisation.dynamic import QuantiseDynamically
from ckw_py.library.quantisation.op import from_levels
from ckw_py.onnx.operators.registry import TYPES, operator
from ckw_py.onnx.operators.shapes import tile, unsqueeze


class Quantised(NamedTuple):
    """The scale and the zero point broadcast to the levels."""

    levels: Value
    scale: Value
    zero: Value | None = None


# What each dequantised value came from. Its steps do not tell, since those of a small weight are folded away.
SOURCES = WeakKeyDictionary[Value, Quantised]()


@dataclass
class Signed:
    """8-bit integers as products take them: u8 less 128, and in any type that holds i8."""

    values: Value

    @cached_property
    def row_sums(self) -> Value:
        """Products that share a factor share these."""
        return calls.reduce("sum", self.values, [-1])


# For each 8-bit result of a quantiser, the form that it was made in. Unless something else needs it, none is stored.
_SIGNED = WeakKeyDictionary[Value, Signed]()


def signed(x: Value) -> Signed:
    if x.dtype not in (dtypes.i8, dtypes.u8):
        raise ArgumentError(f"a factor or its zero point is {x.dtype}, but must be i8 or u8")
    return _SIGNED.get(x) or Signed(x if x.dtype is dtypes.i8 else (x ^ 128).astype(dtypes.i8))


def _from_signed(values: Value, dtype: dtypes.DType) -> Value:
    result = values.astype(dtype) ^ 128 if dtype is dtypes.u8 else values.astype(dtype)
    if result is not values:
        _SIGNED[result] = Signed(values)
    return result


def _factor_type() -> dtypes.DType:
    return left_factor_type(traced_target(), dtypes.i8)


def spread(values: Value, x: Value, axis: int, block_size: int) -> Value:
    """Scales or zero points for all of `x`, for each place along `axis`, or for each block along it."""
    if values.size == 1:
        return values.reshape()
    axis = x.axis(axis)
    if not block_size:
        return values.reshape(x.shape[axis], *[1] * (x.rank - axis - 1))
    block_size = min(block_size, x.shape[axis])
    repeated = tile(unsqueeze(values, axis + 1), [block_size if n == axis + 1 else 1 for n in range(x.rank + 1)])
    length = values.shape[axis] * block_size
    return repeated.reshape(*x.shape[:axis], length, *x.shape[axis + 1 :]).part(axis, 0, x.shape[axis])


@operator("QuantizeLinear", only={"output_dtype": (0, 2, 3, 4, 5), "precision": (0, 1)}, folds=False)
def quantise(
    x: Value,
    scale: Value,
    zero: Value | None = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    output_dtype: int = 0,
    precision: int = 0,
    saturate: int = 1,
) -> Value:
    real = dtypes.f32 if precision or scale.dtype.kind != "f" else scale.dtype
    dtype = zero.dtype if zero else TYPES.get(output_dtype, dtypes.u8)
    if is_byte := dtype.itemsize == 1:
        zero = signed(zero or constant(0, dtype)).values
    factors = [spread(each, x, axis, block_size) for each in (scale.astype(real), zero) if each]
    levels = Map("quantise", dtype=dtypes.i8 if is_byte else dtype, shape=x.shape, inputs=(x.astype(real), *factors))
    return _from_signed(levels.astype(_factor_type()), dtype) if is_byte else levels


@operator("DynamicQuantizeLinear", folds=False)
def quantise_dynamically(x: Value) -> list[Value]:
    if not x.size:
        return [x.astype(dtypes.u8), constant(1, dtypes.f32), constant(0, dtypes.u8)]
    levels, scale, zero = calls.call_all(QuantiseDynamically(_factor_type()), x=x)
    return [_from_signed(levels, dtypes.u8), scale, _from_signed(zero, dtypes.u8)]


@operator("DequantizeLinear", only={"output_dtype": (0, 1, 10, 16)})
def dequantise(
    x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    factors = [spread(each, x, axis, block_size) for each in (scale, zero) if each]
    return dequantised(Quantised(x, *factors), TYPES.get(output_dtype, scale.dtype))


def dequantised(source: Quantised, dtype: dtypes.DType) -> Value:
    real: Value = from_levels(*source, dtype=dtype)
    SOURCES[real] = source
    return real
