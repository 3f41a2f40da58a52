"""Products and gathers of dequantised tensors, taken on the integers that those came from."""

import math
from functools import wraps
from typing import Any

from ckw_py import dtypes
from ckw_py.graph import calls
from ckw_py.graph.values import Constant, Value, decides_shape
from ckw_py.onnx.operators.integer_products import convolve_integers, matmul_integers
from ckw_py.onnx.operators.quantising import SOURCES, Quantised, dequantised, spread
from ckw_py.onnx.operators.reductions import by_channel
from ckw_py.onnx.operators.registry import operator
from ckw_py.onnx.operators.windows import WINDOW_LIMITS, convolve
from ckw_py.sizes import capacity

# A sum of this many products of 8-bit differences fits in i32.
_LONGEST_SUM = 2**31 // 255**2


def _source(x: Value, summed: range, is_swapped: bool = False) -> Quantised | None:
    """If it has 8 bits, and one scale and zero point along the `summed` axes, which count from the end."""
    source = SOURCES.get(x)
    if not source or source.levels.dtype.itemsize != 1 or x.rank < 2:
        return None
    ranked = (each and each.reshape(*[1] * (x.rank - each.rank), *each.shape) for each in source)
    levels, scale, zero = (each.swap() if each and is_swapped else each for each in ranked)
    assert levels and scale
    varies = any(each.shape[axis] != 1 for each in (scale, zero) if each for axis in summed)
    is_long = capacity(math.prod(levels.shape[axis] for axis in summed)) > _LONGEST_SUM
    return None if varies or is_long else Quantised(levels, scale, zero)


def matmul_of_levels(a: Value, b: Value, swaps_a: bool = False, swaps_b: bool = False) -> Value | None:
    left, right = _source(a, range(-1, 0), swaps_a), _source(b, range(-2, -1), swaps_b)
    if not left or not right or decides_shape(a, b):
        return None
    total = matmul_integers(left.levels, right.levels, left.zero, right.zero).astype(dtypes.f32)
    return (total * (left.scale.astype(dtypes.f32) * right.scale.astype(dtypes.f32))).astype(a.dtype)


@operator("Conv", **WINDOW_LIMITS)
@wraps(convolve)
def convolve_levels(x: Value, w: Value, bias: Value | None = None, **window: Any) -> Value:
    maps, weights = SOURCES.get(x), _source(w, range(1 - w.rank, 0))
    is_uniform = maps and maps.scale.size == 1 and (not maps.zero or maps.zero.size == 1)
    if not (maps and weights and is_uniform and maps.levels.dtype.itemsize == 1):
        return convolve(x, w, bias, **window)
    total = convolve_integers(maps.levels, weights.levels, maps.zero, weights.zero, **window).astype(dtypes.f32)
    scale = maps.scale.astype(dtypes.f32) * spread(weights.scale, total, 1, 0).astype(dtypes.f32)
    y = (total * scale).astype(x.dtype)
    return y + by_channel(bias, y) if bias else y


@operator("Gather")
def gather_levels(x: Value, indices: Value, *, axis: int = 0) -> Value:
    """A quantised table stays as it is, and only the rows that are picked are dequantised."""
    if isinstance(x, Constant) or not (source := SOURCES.get(x)):
        return calls.gather(x, indices, axis)
    axis = x.axis(axis)

    def picked(values: Value) -> Value:
        shape = (1,) * (x.rank - values.rank) + values.shape
        if shape[axis] == 1:
            return values.reshape(*shape[:axis], *[1] * indices.rank, *shape[axis + 1 :])
        return calls.gather(values.reshape(*shape), indices, axis)

    levels, scale, zero = source
    return dequantised(Quantised(calls.gather(levels, indices, axis), picked(scale), zero and picked(zero)), x.dtype)
