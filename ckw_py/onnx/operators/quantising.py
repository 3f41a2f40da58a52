"""Quantised integers. These are plain steps, so that they fuse with their neighbours."""

from typing import Any, cast

from ckw_py import dtypes
from ckw_py.graph import calls
from ckw_py.graph.values import Map, Value
from ckw_py.library.quantisation.op import from_levels
from ckw_py.onnx.operators.registry import TYPES, operator
from ckw_py.onnx.operators.shapes import tile, unsqueeze
from ckw_py.onnx.operators.windows import WINDOW_LIMITS, convolve


def _spread(values: Value, x: Value, axis: int, block_size: int) -> Value:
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
    factors = [_spread(each, x, axis, block_size) for each in (scale.astype(real), zero) if each]
    dtype = zero.dtype if zero else TYPES.get(output_dtype, dtypes.u8)
    return Map("quantise", dtype=dtype, shape=x.shape, inputs=(x.astype(real), *factors))


@operator("DequantizeLinear", only={"output_dtype": (0, 1, 10, 16)})
def dequantise(
    x: Value, scale: Value, zero: Value | None = None, *, axis: int = 1, block_size: int = 0, output_dtype: int = 0
) -> Value:
    factors = [_spread(each, x, axis, block_size) for each in (scale, zero) if each]
    return cast(Value, from_levels(x, *factors, dtype=TYPES.get(output_dtype, scale.dtype)))


def _centred(x: Value, zero: Value | None) -> Value:
    return x.astype(dtypes.i32) - zero.astype(dtypes.i32) if zero else x.astype(dtypes.i32)


@operator("MatMulInteger", folds=False)
def matmul_integers(a: Value, b: Value, a_zero: Value | None = None, b_zero: Value | None = None) -> Value:
    if a_zero and a_zero.rank == 1 and a.rank > 1:
        a_zero = a_zero.reshape(-1, 1)
    return calls.matmul(_centred(a, a_zero), _centred(b, b_zero))


@operator("ConvInteger", **WINDOW_LIMITS)
def convolve_integers(
    x: Value,
    w: Value,
    x_zero: Value | None = None,
    w_zero: Value | None = None,
    *,
    auto_pad: str = "NOTSET",
    dilations: Any = None,
    group: int = 1,
    kernel_shape: Any = None,
    pads: Any = None,
    strides: Any = None,
) -> Value:
    x, w = _centred(x, x_zero and x_zero.reshape()), _centred(w, w_zero and _spread(w_zero, w, 0, 0))
    return convolve(x, w, auto_pad=auto_pad, dilations=dilations, group=group, pads=pads, strides=strides)
