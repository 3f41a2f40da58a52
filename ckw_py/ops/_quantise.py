"""ops.quantise and ops.dequantise, which mean what ONNX's QuantizeLinear and DequantizeLinear do."""

from collections.abc import Callable
from functools import lru_cache, partial
from typing import Any

import numpy as np

from ckw_py import dtypes
from ckw_py.dtypes import DType, DTypeLike
from ckw_py.errors import ArgumentError
from ckw_py.library.fusion import Fusion, fuse
from ckw_py.library.planning import Array, Planner, inputs_of
from ckw_py.ops import calling
from ckw_py.plan import Plan
from ckw_py.runtime.device import Device
from ckw_py.target import Target
from ckw_py.writer import functions
from ckw_py.writer.tile import Tile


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
    """round(x / scale) + zero_point, with halves going to even, clamped to `dtype`: the zero point's, or else u8.

    `scale` and `zero_point` hold one number, or one for each place along `axis` or, given `block_size`, have the
    shape of `x` with one place along `axis` for each block.
    """
    wanted = None if dtype is None else calling.as_type("dtype", dtype)
    arrays = _arrays(x, scale, zero_point, wanted or dtypes.u8)
    return calling.call(plan_quantise, arrays, out, device, *_placement(axis, block_size), wanted)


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
    return calling.call(plan_dequantise, arrays, out, device, *_placement(axis, block_size), wanted)


def plan_quantise(target: Target, arrays: dict[str, Array], axis: int, block_size: int, dtype: DType | None) -> Plan:
    dtype = dtype or (arrays["zero_point"].dtype if "zero_point" in arrays else dtypes.u8)
    _check_types(arrays, "'dtype', or the type of 'zero_point',", dtype)
    return _plan(Planner("quantise", target), arrays, axis, block_size, _fusion(to_levels, _types(arrays), dtype))


def plan_dequantise(target: Target, arrays: dict[str, Array], axis: int, block_size: int, dtype: DType | None) -> Plan:
    _check_types(arrays, "'x'", arrays["x"].dtype)
    if (dtype := dtype or arrays["scale"].dtype).kind != "f":
        raise ArgumentError(f"'dtype' is {dtype}, but must be a float type")
    return _plan(Planner("dequantise", target), arrays, axis, block_size, _fusion(from_levels, _types(arrays), dtype))


def _arrays(x: Any, scale: Any, zero_point: Any, integers: DType) -> dict[str, Any]:
    if type(scale) in (int, float):
        scale = np.float32(scale)
    if type(zero_point) is int:
        if not dtypes.holds(integers, zero_point):
            raise ArgumentError(f"'zero_point' is {zero_point}, which {integers} cannot hold")
        zero_point = integers.dtype.type(zero_point)
    return calling.as_arrays({"x": x, "scale": scale}, {"zero_point": zero_point})


def _placement(axis: Any, block_size: Any) -> tuple[int, int]:
    if calling.as_integer("block_size", block_size) < 0:
        raise ArgumentError(f"'block_size' is {block_size}, but must be positive, or 0 for no blocks")
    return calling.as_integer("axis", axis), int(block_size)


def _types(arrays: dict[str, Array]) -> tuple[DType, ...]:
    return tuple(array.dtype for array in inputs_of(arrays))


def _check_types(arrays: dict[str, Array], what: str, integers: DType) -> None:
    if integers.kind not in "iu" or integers.itemsize > 4:
        raise ArgumentError(f"{what} is {integers}, but must be an integer type of at most 32 bits")
    if arrays["scale"].dtype.kind != "f":
        raise ArgumentError(f"'scale' is {arrays['scale'].dtype}, but must be of a float type")
    if "zero_point" in arrays and arrays["zero_point"].dtype is not integers:
        raise ArgumentError(
            f"'zero_point' is {arrays['zero_point'].dtype}, but must be {integers}, as the integers are"
        )


def to_levels(x: Tile, scale: Tile, zero_point: Tile | None = None, *, dtype: DType) -> Tile:
    ratio = x / scale
    steps = functions.round(ratio.astype(ratio.dtype))
    if zero_point is not None:
        # Past this bound every result is clamped anyway, and within it the sum is exact.
        exact = _with_room(dtype)
        bound = 2 ** (8 * exact.itemsize - 2)
        steps = functions.clip(steps.astype(exact, saturate=True), -bound, bound) + zero_point
    return steps.astype(dtype, saturate=True)


def from_levels(x: Any, scale: Any, zero_point: Any = None, *, dtype: DType) -> Any:
    """Of tiles, or of a graph's values."""
    exact, real = _with_room(x.dtype), dtypes.f64 if dtypes.f64 in (scale.dtype, dtype) else dtypes.f32
    steps = x if zero_point is None else x.astype(exact) - zero_point.astype(exact)
    return (steps.astype(real) * scale.astype(real)).astype(dtype)


def _with_room(integers: DType) -> DType:
    """A type that holds the sum or difference of any two."""
    return dtypes.i64 if integers.itemsize == 4 else dtypes.i32


@lru_cache
def _fusion(function: Callable[..., Tile], types: tuple[DType, ...], dtype: DType) -> Fusion:
    return fuse("quantisation", partial(function, dtype=dtype), types)


def _plan(planner: Planner, arrays: dict[str, Array], axis: int, block_size: int, fusion: Fusion) -> Plan:
    x, *factors = inputs_of(arrays)
    planner.inputs(x, *factors)
    out, rank = planner.output(arrays.get("out"), fusion.dtype, x.shape), len(x.shape)
    if not block_size:
        planner.map(out, x, *(_along(each, x, axis) for each in factors), fusion=fusion)
        return planner.finish()

    (axis,) = calling.as_axes("axis", axis, rank)
    whole, rest = divmod(x.shape[axis], block_size)
    shape = (*x.shape[:axis], whole + (rest > 0), *x.shape[axis + 1 :])
    for each in factors:
        if each.shape != shape:
            raise ArgumentError(
                f"{each.name!r} has shape {each.shape}, but blocks of {block_size} along axis {axis} of 'x', "
                f"{x.shape}, need {shape}"
            )
    # The whole blocks, and then the short one at the end.
    for first, count, length in ((0, whole, block_size), (whole, 1, rest)):
        planner.map(
            *(_in_blocks(each, axis, first * block_size, count, length) for each in (out, x)),
            *(_in_blocks(each, axis, first, count, 1) for each in factors),
            fusion=fusion,
        )
    return planner.finish()


def _along(factor: Array, x: Array, axis: int) -> Array:
    if factor.shape in ((), (1,)):
        return factor.take([])
    (axis,) = calling.as_axes("axis", axis, len(x.shape))
    if factor.shape != (x.shape[axis],):
        raise ArgumentError(
            f"{factor.name!r} has shape {factor.shape}, but must hold one number, or one for each of the "
            f"{x.shape[axis]} places along axis {axis} of 'x'; for blocks, give 'block_size'"
        )
    return factor.take([0, *[None] * (len(x.shape) - 1 - axis)])


def _in_blocks(array: Array, axis: int, start: int, count: int, length: int) -> Array:
    """With `axis` split into `count` blocks of that length, from `start` on."""
    part = array.part(axis, start, start + count * length)
    before, stride = slice(axis), part.strides[axis]
    return part._replace(
        shape=(*part.shape[before], count, length, *part.shape[axis + 1 :]),
        strides=(*part.strides[before], length * stride, *part.strides[axis:]),
    )
