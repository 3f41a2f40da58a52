"""ops.quantise and ops.dequantise, which mean what ONNX's QuantizeLinear and DequantizeLinear do."""

from typing import Any

import numpy as np

from ckw_py import dtypes
from ckw_py.dtypes import DType, DTypeLike
from ckw_py.errors import ArgumentError
from ckw_py.library.quantisation.op import Dequantise, Quantise
from ckw_py.ops import calling
from ckw_py.runtime.device import Device


def quantise(
    x: Any,
    scale: Any,
    zero_point: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    dtype: DTypeLike | None = None,
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """round(x / scale) + zero_point, with ties going to even, clamped to `dtype`: the zero point's, or else u8.

    `scale` and `zero_point` hold one number, or one for each place along `axis` or, given `block_size`, have the
    shape of `x` with one place along `axis` for each block.
    """
    wanted = None if dtype is None else calling.as_type("dtype", dtype)
    arrays = _arrays(x, scale, zero_point, wanted or dtypes.u8)
    return calling.call(Quantise, arrays, out, device, *_placement(arrays, axis, block_size), wanted)


def dequantise(
    x: Any,
    scale: Any,
    zero_point: Any = None,
    *,
    axis: int = 1,
    block_size: int = 0,
    dtype: DTypeLike | None = None,
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """(x - zero_point) * scale as `dtype`, by default the scale's. The arguments are shaped as for `quantise`."""
    wanted = None if dtype is None else calling.as_type("dtype", dtype)
    x = calling.as_arrays({"x": x}, {})["x"]
    arrays = _arrays(x, scale, zero_point, calling.dtype_of("x", x))
    return calling.call(Dequantise, arrays, out, device, *_placement(arrays, axis, block_size), wanted)


def _arrays(x: Any, scale: Any, zero_point: Any, integers: DType) -> dict[str, Any]:
    if type(scale) in (int, float):
        scale = np.float32(scale)
    if type(zero_point) is int:
        if not dtypes.holds(integers, zero_point):
            raise ArgumentError(f"'zero_point' is {zero_point}, which {integers} cannot hold")
        zero_point = integers.dtype.type(zero_point)
    return calling.as_arrays({"x": x, "scale": scale}, {"zero_point": zero_point})


def _placement(arrays: dict[str, Any], axis: Any, block_size: Any) -> tuple[int, int]:
    if calling.as_integer("block_size", block_size) < 0:
        raise ArgumentError(f"'block_size' is {block_size}, but must be positive, or 0 for no blocks")
    (x, *factors), axis = arrays.values(), calling.as_integer("axis", axis)
    if block_size or any(each.shape not in ((), (1,)) for each in factors):
        return calling.as_axes("axis", axis, len(x.shape))[0], int(block_size)
    return 0, 0
