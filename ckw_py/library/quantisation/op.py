"""What ONNX's QuantizeLinear and DequantizeLinear mean."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from math import prod
from typing import Any

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.elementwise.kernels.maps import Fusion
from ckw_py.library.fusion import fuse
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner
from ckw_py.tiles import functions
from ckw_py.tiles.tile import Tile


@dataclass(frozen=True)
class _Scaling(Op):
    """The arrays are "x", "scale" and any "zero_point"."""

    axis: int
    block_size: int
    dtype: DType | None

    def _schedule(self, planner: Planner, arrays: Arrays, out: Array, function: Callable[..., Tile]) -> None:
        x, *factors = arrays.values()
        fusion = _fusion(function, tuple(each.dtype for each in arrays.values()), out.dtype)
        if not self.block_size:
            later = [None] * (len(x.shape) - 1 - self.axis)
            planner.map(
                out, x, *(each.take([0, *later] if prod(each.shape) > 1 else []) for each in factors), fusion=fusion
            )
            return
        whole, rest = divmod(x.shape[self.axis], self.block_size)
        # The whole blocks, and then the short one at the end.
        for first, count, length in ((0, whole, self.block_size), (whole, 1, rest)):
            planner.map(
                *(_in_blocks(each, self.axis, first * self.block_size, count, length) for each in (out, x)),
                *(_in_blocks(each, self.axis, first, count, 1) for each in factors),
                fusion=fusion,
            )

    def _check_shapes(self, arrays: Arrays) -> None:
        (x, *factors), axis, size = arrays.values(), self.axis, self.block_size
        for each in factors:
            if size and each.shape != (shape := (*x.shape[:axis], -(-x.shape[axis] // size), *x.shape[axis + 1 :])):
                raise ArgumentError(
                    f"{each.name!r} has shape {each.shape}, but blocks of {size} along axis {axis} of 'x', "
                    f"{x.shape}, need {shape}"
                )
            if not size and each.shape not in ((), (1,), x.shape[axis : axis + 1]):
                raise ArgumentError(
                    f"{each.name!r} has shape {each.shape}, but must hold one number, or one for each of the "
                    f"{x.shape[axis]} places along axis {axis} of 'x'; for blocks, give 'block_size'"
                )


class Quantise(_Scaling):
    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        dtype = self.dtype or (arrays["zero_point"].dtype if "zero_point" in arrays else dtypes.u8)
        _check_types(arrays, "'dtype', or the type of 'zero_point',", dtype)
        self._check_shapes(arrays)
        return single(dtype, arrays["x"].shape)

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        self._schedule(planner, arrays, out, to_levels)


class Dequantise(_Scaling):
    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        _check_types(arrays, "'x'", arrays["x"].dtype)
        if (dtype := self.dtype or arrays["scale"].dtype).kind != "f":
            raise ArgumentError(f"'dtype' is {dtype}, but must be a float type")
        self._check_shapes(arrays)
        return single(dtype, arrays["x"].shape)

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        self._schedule(planner, arrays, out, from_levels)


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
    return fuse("quantisation", partial(function, dtype=dtype), types, lifts=False)


def _in_blocks(array: Array, axis: int, start: int, count: int, length: int) -> Array:
    """With `axis` split into `count` blocks of that length, from `start` on."""
    part = array.part(axis, start, start + count * length)
    before, stride = slice(axis), part.strides[axis]
    return part._replace(
        shape=(*part.shape[before], count, length, *part.shape[axis + 1 :]),
        strides=(*part.strides[before], length * stride, *part.strides[axis:]),
    )
