"""Integer values that are linear in their coordinates, as positions are."""

import numpy as np

from ckw_py import dtypes
from ckw_py.graph.values import Constant, Map, Value, View
from ckw_py.library.arrays import Array
from ckw_py.sizes import capacity

_DEEPEST = 12


def affine(value: Value, depth: int = _DEEPEST) -> Array | None:
    """An array whose addresses, by its offset and strides, are the value's elements."""
    if value.dtype not in (dtypes.i32, dtypes.i64) or not value.size or not depth:
        return None
    if isinstance(value, Constant):
        steps = [np.diff(value.data, axis=axis) for axis in range(value.rank)]
        strides = tuple(each.item(0) if each.size else 0 for each in steps)
        is_linear = all((each == stride).all() for each, stride in zip(steps, strides, strict=True))
        return (
            _within(value, Array("", value.dtype, value.shape, strides, offset=value.data.item(0)))
            if is_linear
            else None
        )
    is_linear = isinstance(value, Map) and value.name in ("astype", "add", "subtract", "multiply")
    if not (is_linear or isinstance(value, View)):
        return None
    if not all(found := [affine(each, depth - 1) for each in value.inputs]):
        return None
    a, b = (each for each in (found[0], found[-1]) if each)
    if isinstance(value, View):
        return value.of(a)
    assert isinstance(value, Map)
    x, y = ([each.offset, *each.broadcast_to(value.shape).strides] for each in (a, b))
    if value.name == "multiply" and any(y[1:]):
        return None
    sign = {"add": 1, "subtract": -1}.get(value.name, 0)
    offset, *slopes = (p * y[0] if value.name == "multiply" else p + sign * q for p, q in zip(x, y, strict=True))
    return _within(value, Array("", value.dtype, value.shape, tuple(slopes), offset=offset))


def _within(value: Value, array: Array) -> Array | None:
    """Arithmetic that wraps is not linear."""
    reach = abs(array.offset) + sum(abs(stride) * n for stride, n in zip(array.strides, array.shape, strict=True))
    return array if dtypes.holds(value.dtype, capacity(reach)) else None
