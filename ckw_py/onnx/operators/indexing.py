"""Operators that pick or place elements."""

import math
from typing import Any

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.graph import calls
from ckw_py.graph.values import Value, apply, constant, number_in, positions, where
from ckw_py.library.indexing.kernels import PAD_MODES, REDUCTIONS
from ckw_py.library.indexing.op import Gather
from ckw_py.library.sorting.op import Sort, TopkIndices
from ckw_py.onnx.operators.registry import operator, single
from ckw_py.onnx.operators.shapes import unsqueeze

_REDUCTIONS = ("none", *REDUCTIONS)

operator("Concat")(lambda *parts, axis: calls.concat(parts, axis))
operator("GatherElements")(lambda x, indices, *, axis=0: calls.gather_at(x, _along(x, indices, axis)))
operator("GatherND")(lambda x, indices, *, batch_dims=0: calls.gather_at(x, _in_last_axis(x, indices, batch_dims)))


@operator("Scatter", folds=False)
@operator("ScatterElements", only={"reduction": _REDUCTIONS}, folds=False)
def scatter_elements(x: Value, indices: Value, updates: Value, *, axis: int = 0, reduction: str = "none") -> Value:
    return calls.scatter_at(x, _along(x, indices, axis), updates, reduction)


@operator("ScatterND", only={"reduction": _REDUCTIONS}, folds=False)
def scatter_slices(x: Value, indices: Value, updates: Value, *, reduction: str = "none") -> Value:
    return calls.scatter_at(x, _in_last_axis(x, indices, 0), updates, reduction)


@operator("TensorScatter", only={"mode": ("linear", "circular")}, folds=False)
def scatter_into_cache(
    cache: Value, update: Value, starts: Value | None = None, *, axis: int = -2, mode: str = "linear"
) -> Value:
    if not (axis := cache.axis(axis)) or update.rank != cache.rank or update.shape[:axis] != cache.shape[:axis]:
        raise ArgumentError(f"an update of shape {update.shape} does not fit {cache.shape} along axis {axis}")
    *outer, places = (positions(update.shape[: axis + 1], each) for each in range(axis + 1))
    if starts:
        places += starts.astype(dtypes.i64).reshape(cache.shape[0], *[1] * axis)
    return calls.scatter_at(cache, [*outer, places % cache.shape[axis] if mode == "circular" else places], update)


@operator("TopK", settings=["k"], folds=False)
def top_k(x: Value, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> tuple[Value, Value]:
    k, lines = single(k), x.swap(axis, -1)
    *outer, length = lines.shape
    if not 0 <= k <= length:
        raise ArgumentError(f"k is {k}, but must be from 0 to {length}")
    last = x.rank - 1
    indices = calls.call(TopkIndices(k, last) if largest else Sort(last, gives_indices=True), x=lines).part(-1, 0, k)
    starts = (positions((math.prod(outer),), 0) * length).reshape(*outer, 1)
    # These indices need no check, for which a run would have to wait.
    values = calls.call(Gather(0), x=lines.reshape(x.size), indices=starts + indices)
    return values.swap(axis, -1), indices.swap(axis, -1)


def _along(x: Value, indices: Value, axis: int) -> list[Value]:
    if indices.rank != x.rank:
        raise ArgumentError(f"indices of shape {indices.shape} need the rank of the data, {x.shape}")
    coordinates = [positions(indices.shape, each) for each in range(x.rank)]
    coordinates[x.axis(axis)] = indices.astype(dtypes.i64)
    return coordinates


def _in_last_axis(x: Value, indices: Value, batch_rank: int) -> list[Value]:
    *shape, count = indices.shape
    if not count or batch_rank + count > x.rank or x.shape[:batch_rank] != tuple(shape[:batch_rank]):
        raise ArgumentError(f"indices of shape {indices.shape} do not fit data of shape {x.shape}")
    given = [indices.part(-1, n, n + 1).reshape(*shape).astype(dtypes.i64) for n in range(count)]
    return [*(positions(tuple(shape), axis) for axis in range(batch_rank)), *given]


@operator("Pad", settings=["pads", "axes"], only={"mode": PAD_MODES})
def pad(
    x: Value, pads: list[int], fill: Value | None = None, axes: Any = None, *, mode: str = "constant", value: float = 0
) -> Value:
    """Before opset 11, the fill was the attribute `value`."""
    axes, widths = range(x.rank) if axes is None else axes, [(0, 0)] * x.rank
    for axis, before, after in zip(map(x.axis, axes), pads[: len(axes)], pads[len(axes) :], strict=True):
        if (extent := before + x.shape[axis] + after) < 0:
            raise ArgumentError(f"{pads} crops more than there is of shape {x.shape}")
        x, first = x.part(axis, max(-before, 0), after if after < 0 else None), min(max(before, 0), extent)
        widths[axis] = first, extent - first - x.shape[axis]
    if not fill or not fill.size or mode != "constant":
        return calls.pad(x, widths, mode, dtypes.round_to(x.dtype, value))
    if (number := number_in(fill)) is not None:
        return calls.pad(x, widths, mode, number)
    inside = calls.pad(constant(True).broadcast_to(x.shape), widths, mode, False)
    return where(inside, calls.pad(x, widths, mode, 0), fill.reshape())


@operator("ReverseSequence", folds=False)
def reverse_sequences(x: Value, lengths: Value, *, batch_axis: int = 1, time_axis: int = 0) -> Value:
    if {batch_axis, time_axis} != {0, 1} or lengths.shape != (x.shape[x.axis(batch_axis)],):
        raise ArgumentError(
            f"lengths of shape {lengths.shape} do not fit axes {batch_axis} and {time_axis} of {x.shape}"
        )
    x, lengths = x.swap(0, batch_axis), lengths.reshape(lengths.size, 1)
    sequence, time = (positions(x.shape[:2], axis) for axis in (0, 1))
    return calls.gather_at(x, [sequence, where(time < lengths, lengths - 1 - time, time)]).swap(0, batch_axis)


@operator("Trilu")
def triangle(x: Value, k: Value | None = None, *, upper: int = 1) -> Value:
    above, diagonal = positions(x.shape, x.axis(-1)) - positions(x.shape, x.axis(-2)), k.reshape() if k else 0
    return where(above >= diagonal if upper else above <= diagonal, x, 0)


@operator("OneHot", settings=["depth"])
def one_hot(indices: Value, depth: Any, values: Value, *, axis: int = -1) -> Value:
    depth = int(single(depth))
    indices = unsqueeze(indices.astype(dtypes.i64), [axis])
    places = positions(tuple(depth for _ in indices.shape), indices.axis(axis))
    is_hot = apply("equal", where(indices < 0, indices + depth, indices), places)
    return where(is_hot, values.part(0, 1, 2).reshape(), values.part(0, 0, 1).reshape())
