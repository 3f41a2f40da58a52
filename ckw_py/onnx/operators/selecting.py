"""Operators whose result has an entry for each element that they select. `read` brings the count to the host."""

import math
from collections.abc import Callable

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.graph import calls
from ckw_py.graph.values import Value, apply, constant, positions, where
from ckw_py.library import limits
from ckw_py.library.indexing.op import Gather
from ckw_py.library.sorting.op import Sort
from ckw_py.library.suppression.op import SuppressOverlaps
from ckw_py.onnx.operators.indexing import top_k
from ckw_py.onnx.operators.registry import operator

_WIDEST_UNIQUE = 256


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


@operator("Unique", folds=False)
def unique(x: Value, *, axis: int | None = None, sorted: int = 1, read: Callable[[Value], int]) -> list[Value]:
    """The slices, where each is first found, which of them each place has, and how often each occurs."""
    x, axis = (x.reshape(x.size), 0) if axis is None else (x, x.axis(axis))
    if not (length := x.shape[axis]):
        return [x, *[constant([], dtypes.i64)] * 3]
    rows = x.transpose(axis, *range(axis), *range(axis + 1, x.rank)).reshape(length, x.size // length)
    limits.enforce("elements in each slice", rows.shape[1], _WIDEST_UNIQUE, "each of them takes a sort")
    order = places = positions((length,), 0)
    for column in reversed(range(rows.shape[1])):
        order = _at(order, _argsort(_at(rows.part(1, column, column + 1).reshape(length), order)))
    these, earlier = _at(rows, order), _at(rows, _at(order, apply("maximum", places - 1, 0)))
    differs = apply("not_equal", these, earlier) & (apply("equal", these, these) | apply("equal", earlier, earlier))
    is_first = (calls.reduce("sum", differs, [1]).reshape(length) > 0) | (places < 1)
    starts = _true_places(is_first, read)
    firsts, counts = _at(order, starts), calls.concat([starts.part(0, 1, None), constant([length])], 0) - starts
    inverse = _at(calls.accumulate("sum", is_first.astype(dtypes.i64), 0, False) - 1, _argsort(order))
    if not sorted:
        moves = _argsort(firsts)
        firsts, counts, inverse = _at(firsts, moves), _at(counts, moves), _at(_argsort(moves), inverse)
    return [calls.call(Gather(axis), x=x, indices=firsts), firsts, inverse, counts]


def _argsort(line: Value) -> Value:
    """Equal elements keep their order."""
    return calls.call(Sort(0, gives_indices=True), x=line)


def _at(x: Value, indices: Value) -> Value:
    """These indices need no check, for which a run would have to wait."""
    return calls.call(Gather(0), x=x, indices=indices)
