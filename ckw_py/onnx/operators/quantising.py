"""Quantised integers. These are plain steps, so that they fuse with their neighbours."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from ckw_py import dtypes
from ckw_py.graph.values import Map, Value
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
    factors = [spread(each, x, axis, block_size) for each in (scale.astype(real), zero) if each]
    dtype = zero.dtype if zero else TYPES.get(output_dtype, dtypes.u8)
    return Map("quantise", dtype=dtype, shape=x.shape, inputs=(x.astype(real), *factors))


@operator("DequantizeLinear", only={"output_dtype": (0, 1, 10, 16)})
def dequantise(
    x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    factors = [spread(each, x, axis, block_size) for each in (scale, zero) if each]
    real: Value = from_levels(x, *factors, dtype=TYPES.get(output_dtype, scale.dtype))
    SOURCES[real] = Quantised(x, *factors)
    return real
