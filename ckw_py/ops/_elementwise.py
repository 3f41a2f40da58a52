"""ops.elementwise, and the operators that only move or convert elements."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

from ckw_py.dtypes import DType, DTypeLike
from ckw_py.errors import ArgumentError
from ckw_py.library import limits
from ckw_py.library.elementwise.op import Elementwise, Transpose
from ckw_py.library.fusion import Fusion, fuse
from ckw_py.ops import calling
from ckw_py.runtime.device import Device
from ckw_py.tiles.tile import Tile


def elementwise(fn: Callable[..., Tile], *arrays: Any, out: Any = None, device: Device | None = None) -> Any:
    """`fn` of the arrays' elements, in one kernel. `fn` takes and returns tiles, and the arrays broadcast.

    A Python number among the arrays reaches `fn` as it is. Floats are passed at launch, and integers built in.
    """
    numbers = {at: each for at, each in enumerate(arrays) if type(each) in (bool, int, float)}
    named = calling.as_arrays({f"arrays[{at}]": each for at, each in enumerate(arrays) if at not in numbers}, {})
    if not named:
        raise ArgumentError("'arrays' must hold at least one array")
    limits.enforce("arrays in one kernel", len(named), limits.ELEMENTWISE_ARRAYS, "combine them in several calls")
    types = [calling.dtype_of(*each) for each in named.items()]
    return calling.call(Elementwise, named, out, device, fuse("fn", fn, types, numbers))


def cast(x: Any, dtype: DTypeLike, *, saturate: bool = False, out: Any = None, device: Device | None = None) -> Any:
    """Like `astype`: to integers toward zero, to floats to nearest. `saturate` clamps to the type's range."""
    arrays = calling.as_arrays({"x": x}, {})
    wanted = calling.as_type("dtype", dtype)
    fusion = _saturation(calling.dtype_of("x", arrays["x"]), wanted) if saturate else Fusion(wanted)
    return calling.call(Elementwise, arrays, out, device, fusion)


def copy(x: Any, *, out: Any = None, device: Device | None = None) -> Any:
    """The elements of `x`, which has any strides, in C order or wherever the strides of `out` put them."""
    arrays = calling.as_arrays({"x": x}, {})
    return calling.call(Transpose, arrays, out, device, tuple(range(len(arrays["x"].shape))))


def transpose(x: Any, axes: Any = None, *, out: Any = None, device: Device | None = None) -> Any:
    """A copy of `x` with its axes in the order `axes`, by default reversed."""
    arrays = calling.as_arrays({"x": x}, {})
    rank = len(arrays["x"].shape)
    order = tuple(range(rank))[::-1] if axes is None else calling.as_axes("axes", axes, rank)
    if len(order) != rank:
        raise ArgumentError(f"'axes' is {axes!r}, but must name each of the {rank} axes of 'x'")
    return calling.call(Transpose, arrays, out, device, order)


@lru_cache
def _saturation(source: DType, dtype: DType) -> Fusion:
    return fuse("cast", lambda tile: tile.astype(dtype, saturate=True), [source], lifts=False)
