"""Operators as graph values, with what the host works out of them."""

from collections.abc import Sequence
from math import prod
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.dtypes import Number
from ckw_py.errors import ArgumentError
from ckw_py.graph.affine import affine
from ckw_py.graph.values import (
    Call,
    Constant,
    LaterResult,
    Value,
    apply,
    common_type,
    constant,
    decides_shape,
    folds,
    has_sizes,
    unwidened,
    where,
)
from ckw_py.library.arrays import Array
from ckw_py.library.convolution.kernels.windows import Pair
from ckw_py.library.indexing.op import Concat, Gather, Pad, Scatter
from ckw_py.library.matmul.op import Matmul
from ckw_py.library.normalisation.op import Normalise
from ckw_py.library.op import Op
from ckw_py.library.reduction.op import Reduce
from ckw_py.library.scan.op import Scan


def call(op: Op, indexed_extent: int | None = None, /, **inputs: Value) -> Value:
    ((dtype, shape),) = op.results({name: Array.fresh(name, x.dtype, x.shape) for name, x in inputs.items()}).values()
    return Call(op, tuple(inputs), indexed_extent, dtype=dtype, shape=shape, inputs=tuple(inputs.values()))


def call_all(op: Op, /, **inputs: Value) -> list[Value]:
    """For an operator that may have several results, from one run of its steps. It takes no epilogue."""
    types = op.results({name: Array.fresh(name, x.dtype, x.shape) for name, x in inputs.items()})
    (_, (dtype, shape)), *later = types.items()
    first = Call(op, tuple(inputs), dtype=dtype, shape=shape, inputs=tuple(inputs.values()))
    return [first, *(LaterResult(name, dtype=x.dtype, shape=x.shape, inputs=(first,)) for name, x in later)]


def channels_last(op: Op, **inputs: Value) -> Value:
    """For an operator of NHWC feature maps, on values that have their channels second."""
    common_type(*inputs.values())
    return call(op, **{name: x.transpose(0, 2, 3, 1) for name, x in inputs.items()}).transpose(0, 3, 1, 2)


def matmul(a: Value, b: Value) -> Value:
    """The product of i8 is i32."""
    common_type(a, b)
    result = call(Matmul(), a=a, b=b)
    if decides_shape(a, b) and folds((*result.shape, a.shape[-1]), a, b):
        return constant(np.matmul(_wide(a), _wide(b)), result.dtype)
    return result


def normalise(kind: Any, x: Value, axis: int = -1, eps: float = 0.0) -> Value:
    """It reads halves that were widened for it as they are, since it works in f32 anyway."""
    source = unwidened(x) if x.dtype is dtypes.f32 else x
    return call(Normalise(kind, x.axis(axis), eps, widens=source is not x), x=source)


def reduce(name: str, x: Value, axes: Sequence[int]) -> Value:
    """Keeps the axes, with extent 1. The names and result types are those of the operators."""
    axes = tuple(sorted({x.axis(axis) for axis in axes}))
    result = call(Reduce(name, axes), x=x)
    if (name in ("sum", "prod", "min", "max") or decides_shape(x)) and folds(x.shape, x):
        with np.errstate(all="ignore"):
            return constant(
                getattr(np, name)(_wide(x), axes[0] if "arg" in name else axes, keepdims=True), result.dtype
            )
    return result


def log_softmax(x: Value, axes: Sequence[int]) -> Value:
    """The maximum's own term is kept out of the sum, where it would round away terms that are far smaller."""
    if not x.size:
        return x
    real = dtypes.compute_type(x.dtype)
    shifted = x.astype(real) - reduce("max", x, axes).astype(real)
    is_top = apply("equal", shifted, 0)
    others = reduce("sum", where(is_top, 0, apply("exp", shifted)), axes)
    ties = reduce("sum", is_top, axes).astype(real) - 1
    return (shifted - apply("log1p", others + ties)).astype(x.dtype)


def accumulate(kind: Any, x: Value, axis: int, exclusive: bool) -> Value:
    """Cumulative sums or products."""
    axis = x.axis(axis)
    if decides_shape(x) and folds(x.shape, x):
        started = np.insert(_wide(x), 0, int(kind == "prod"), axis)
        totals = constant(getattr(np, f"cum{kind}")(started, axis).astype(x.dtype.dtype))
        return totals.part(axis, 0, -1) if exclusive else totals.part(axis, 1, None)
    return call(Scan(kind, axis, exclusive), x=x)


def concat(parts: Sequence[Value], axis: int) -> Value:
    axis, dtype = parts[0].axis(axis), common_type(*parts)
    call(Concat(axis), **{f"input {n}": each for n, each in enumerate(parts)})
    if len(parts := [each for each in parts if each.shape[axis]] or parts[:1]) == 1:
        return parts[0]
    result = call(Concat(axis), **{f"x{n}": each for n, each in enumerate(parts)})
    if folds(result.shape, *parts):
        return constant(np.concatenate([*map(_data, parts)], axis), dtype)
    return result


def pad(x: Value, widths: Sequence[Pair], mode: str, value: Number) -> Value:
    """No width may be negative."""
    shape = tuple(extent + before + after for extent, (before, after) in zip(x.shape, widths, strict=True))
    if shape == x.shape:
        return x
    if isinstance(x, Constant) and folds(shape, x):
        settings: dict[str, Any] = {"constant_values": value} if mode == "constant" else {"mode": mode}
        return constant(np.pad(x.data, widths, **settings), x.dtype)
    return call(Pad(tuple(widths), mode, value), x=x)


def gather(x: Value, indices: Value, axis: int) -> Value:
    """NumPy's take."""
    axis = x.axis(axis)
    extent, shape = x.shape[axis], (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    checked = _extent_to_check(indices, extent)
    is_known = isinstance(indices, Constant) and (not has_sizes(indices) or decides_shape(x))
    if is_known and folds(shape, x):
        return constant(_data(x).take(_data(indices).astype(np.int64), axis), x.dtype)
    # Indices that count up are a view.
    places = indices.size and (found := affine(indices)) and found.reshaped((indices.size,))
    if places and places.has_contiguous_rows:
        first = places.offset + extent * (places.offset < 0)
        if 0 <= first <= extent - indices.size:
            return x.part(axis, first, first + indices.size).reshape(*shape)
    return call(Gather(axis), checked, x=x, indices=indices)


def gather_at(x: Value, coordinates: Sequence[Value]) -> Value:
    """NumPy's x[coordinates], for i64 coordinates on the leading axes."""
    return gather(*_as_rows(x, coordinates), 0)


def scatter_at(x: Value, coordinates: Sequence[Value], updates: Value, reduction: str = "none") -> Value:
    """A copy of `x` after NumPy's x[coordinates] = updates, or after a `reduction` of the two."""
    rows, indices = _as_rows(x, coordinates)
    if updates.shape != (*indices.shape, *rows.shape[1:]):
        raise ArgumentError(f"updates of shape {updates.shape} do not fit the indices and the data, {x.shape}")
    count, width = rows.shape[0], prod(rows.shape[1:])
    extent = _extent_to_check(indices, count)
    if reduction == "none" and decides_shape(rows, indices, updates) and folds(x.shape, rows):
        changed = _wide(rows).astype(np.result_type(_wide(rows), _wide(updates)))
        changed[_wide(indices).astype(np.int64)] = _wide(updates)
        return constant(changed.reshape(x.shape), x.dtype)
    inputs = {"x": rows.reshape(count, width), "indices": indices.reshape(indices.size)}
    inputs["updates"] = updates.reshape(indices.size, width)
    return call(Scatter(reduction), extent, **inputs).reshape(*x.shape)


def _as_rows(x: Value, coordinates: Sequence[Value]) -> tuple[Value, Value]:
    """`x` with the indexed axes as one, and indices into that. One past the end stands for any that is out of range."""
    flat: Value = constant(0, dtypes.i64)
    exists: Value = constant(True)
    count = 1
    for index, extent in zip(coordinates, x.shape, strict=False):
        flat, count = flat * extent + where(index < 0, index + extent, index), count * extent
        exists = exists & (index >= -extent) & (index < extent)
    return x.reshape(count, *x.shape[len(coordinates) :]), where(exists, flat, count)


def _extent_to_check(indices: Value, extent: int) -> int | None:
    """An index out of range is an error: at once if it is a constant, and otherwise when a run meets it."""
    if not isinstance(indices, Constant):
        return extent
    if indices.size and not (-extent <= indices.data.min() and indices.data.max() < extent):
        raise ArgumentError(f"an index is out of range for an axis of {extent} elements")
    return None


def _data(value: Value) -> NDArray[Any]:
    assert isinstance(value, Constant)
    return value.data


def _wide(value: Value) -> NDArray[Any]:
    """In a type whose sums are not rounded early."""
    return _data(value).astype(float) if value.dtype.kind == "f" else _data(value)
