"""Operators whose result has an entry for each true element. `read` brings the count to the host."""

import math
from collections.abc import Callable

from ckw_py import dtypes
from ckw_py.graph import calls
from ckw_py.graph.values import Value, apply, constant, positions, where
from ckw_py.onnx.operators.registry import operator


def _true_places(x: Value, read: Callable[[Value], int]) -> Value:
    """In C order, counted along the whole tensor."""
    if not x.size:
        return constant([], dtypes.i64)
    is_true = (x if x.dtype is dtypes.bool_ else apply("not_equal", x, 0)).reshape(x.size)
    so_far = calls.accumulate("sum", is_true.astype(dtypes.i64), 0, False)
    count = read(so_far.part(0, -1, None).reshape())
    # The false ones all land in a spare place at the end.
    room = constant(0, dtypes.i64).broadcast_to((count + 1,))
    return calls.scatter_at(room, [where(is_true, so_far - 1, -1)], positions((x.size,), 0)).part(0, 0, count)


@operator("NonZero", folds=False)
def non_zero(x: Value, *, read: Callable[[Value], int]) -> Value:
    places = _true_places(x, read)
    places = places.reshape(1, places.size)
    if not x.rank or not x.size:
        return places.broadcast_to((x.rank, places.size))
    return calls.concat([places // math.prod(x.shape[n + 1 :]) % extent for n, extent in enumerate(x.shape)], 0)


@operator("Compress", folds=False)
def compress(x: Value, condition: Value, *, axis: int | None = None, read: Callable[[Value], int]) -> Value:
    return calls.gather(x.reshape(x.size) if axis is None else x, _true_places(condition, read), axis or 0)
