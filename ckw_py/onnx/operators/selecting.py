"""Operators whose result has an entry for each element that they select. `read` brings the count to the host."""

import math
from collections.abc import Callable

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.graph import calls
from ckw_py.graph.values import Value, apply, constant, positions, where
from ckw_py.library.suppression.op import SuppressOverlaps
from ckw_py.onnx.operators.indexing import top_k
from ckw_py.onnx.operators.registry import operator


def _true_places(x: Value, read: Callable[[Value], int]) -> Value:
    """In C order, counted along the whole tensor."""
    if not x.size:
        return constant([], dtypes.i64)
    is_true = (x if x.dtype is dtypes.bool_ else apply("not_equal", x, 0)).reshape(x.size)
    so_far = calls.accumulate("sum", is_true.astype(dtypes.i64), 0, False)
    count = read(so_far.part(0, -1, None).reshape())
    places = positions((x.size,), 0)
    # The false ones fill it from the end, so that no two work-items write one element.
    moved = calls.scatter_at(places, [where(is_true, so_far, so_far - places) - 1], places)
    return moved.part(0, 0, count)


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


@operator("NonMaxSuppression", only={"center_point_box": (0, 1)}, folds=False)
def suppress_non_maxima(
    boxes: Value,
    scores: Value,
    most: Value | None = None,
    overlap: Value | None = None,
    score_floor: Value | None = None,
    *,
    center_point_box: int = 0,
    read: Callable[[Value], int],
) -> Value:
    if scores.rank != 3 or boxes.shape != (scores.shape[0], scores.shape[2], 4):
        raise ArgumentError(f"boxes of shape {boxes.shape} do not fit scores of shape {scores.shape}")
    if not most or not scores.size:
        return constant(0, dtypes.i64).broadcast_to((0, 3))
    (_, classes, length), first, second = scores.shape, boxes.part(2, 0, 2), boxes.part(2, 2, 4)
    if center_point_box:
        low, high = first - second / 2, first + second / 2
    else:
        low, high = apply("minimum", first, second), apply("maximum", first, second)
    negated, order = top_k(-scores, length, largest=0)
    kept = calls.call(
        SuppressOverlaps(),
        low=low,
        high=high,
        candidates=where(-negated > score_floor.reshape(), order, -1) if score_floor else order,
        most=most.reshape(),
        threshold=overlap.reshape() if overlap else constant(0, dtypes.f32),
    )
    places = _true_places(kept >= 0, read)
    columns = places // (classes * length), places // length % classes, calls.gather(kept.reshape(kept.size), places, 0)
    return calls.concat([each.reshape(places.size, 1) for each in columns], 1)
