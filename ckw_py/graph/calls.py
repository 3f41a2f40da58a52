"""Operators as graph values. Pictures have their channels second, whichever way they lie in memory."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.dtypes import Number
from ckw_py.errors import ArgumentError
from ckw_py.graph.values import Call, Constant, Shape, Value, apply, common_type, constant, decides_shape, folds, where
from ckw_py.library.attention.kernels.nan_rows import zero_nan_rows
from ckw_py.library.convolution.kernels.windows import Pair
from ckw_py.library.convolution.window import Window
from ckw_py.library.fusion import Fusion
from ckw_py.library.indexing import kernels as indexing
from ckw_py.library.planning import Array, Planner, recorded
from ckw_py.library.pooling import kernels as pooling
from ckw_py.library.scan import kernels as scan
from ckw_py.ops import _attention, _convolution, _indexing, _matmul, _normalising, _pooling, _reductions, _resize
from ckw_py.plan import Plan
from ckw_py.target import Target

_CHANNELS_LAST = (0, 2, 3, 1)
# The rows of a softmax that a model replaces with zeros: none, the fully masked ones, or all that are NaN.
Zeroed = Literal["none", "masked", "nan"]


def _call(
    name: str,
    planner: Callable[..., Plan],
    inputs: dict[str, Value],
    shape: Shape,
    *settings: Any,
    pictures: bool = False,
    **fields: Any,
) -> Value:
    def plan(target: Target, arrays: list[Array], out: Array, fusion: Fusion | None) -> Plan:
        names = [*inputs, *(f"operands[{n}]" for n in range(len(arrays) - len(inputs))), "out"]
        views = [each.with_rank(4).take([*_CHANNELS_LAST]) if pictures else each for each in (*arrays, out)]
        return planner(target, dict(zip(names, views, strict=True)), *settings, *([fusion] if fusion else []))

    fields = {"dtype": next(iter(inputs.values())).dtype, "order": _CHANNELS_LAST if pictures else None} | fields
    return Call(name, plan, shape=shape, inputs=tuple(inputs.values()), **fields)


def matmul(a: Value, b: Value) -> Value:
    """The product of i8 is i32."""
    shape = _matmul.result_shape(_described("a", a), _described("b", b))
    dtype = dtypes.i32 if common_type(a, b) is dtypes.i8 else a.dtype
    if decides_shape(a, b) and folds((*shape, a.shape[-1]), a, b):
        return constant(np.matmul(*(_wide(each) for each in (a, b))), dtype)
    fields = {"dtype": dtype, "order": tuple(range(len(shape))), "takes_epilogue": True}
    return _call("matmul", _matmul.plan_matmul, {"a": a, "b": b}, shape, **fields)  # type: ignore[arg-type]


def attention(q: Value, k: Value, v: Value, mask: Value | None, scale: float, zeroed: Zeroed) -> Value:
    def planner(target: Target, arrays: dict[str, Array]) -> Plan:
        plan, steps = _attention.plan_attention(target, arrays, False, scale, zeroed == "none"), Planner("", target)
        if zeroed == "nan":
            steps.run(recorded(zero_nan_rows, v.dtype), v=arrays["v"], out=arrays["out"])
        return replace(plan, steps=(*plan.steps, *steps.steps))

    inputs, shape = {"q": q, "k": k, "v": v} | ({"mask": mask} if mask else {}), (*q.shape[:3], v.shape[3])
    return _call("attention", planner, inputs, shape, order=(0, 1, 2, 3))


def convolve(x: Value, w: Value, window: Window, groups: int) -> Value:
    """`w` is (outputs, channels // groups, height, width)."""
    _check_weights(x, w, groups)
    shape = (x.shape[0], w.shape[0], *window.positions(_pictures(x), w.shape[2:], "w"))
    inputs = {"x": x, "w": w}
    return _call("conv", _convolution.plan_conv2d, inputs, shape, window, groups, pictures=True, takes_epilogue=True)


def convolve_transposed(x: Value, w: Value, window: Window, extra: Pair, groups: int) -> Value:
    _check_weights(x, w, groups)
    shape = (x.shape[0], w.shape[0], *_convolution.spread_pixels(_pictures(x), w.shape[2:], window, extra))
    planner, inputs = _convolution.plan_conv_transpose2d, {"x": x, "w": w}
    return _call("conv", planner, inputs, shape, window, extra, groups, pictures=True, takes_epilogue=True)


def pool(kind: pooling.Pooling, x: Value, size: Pair, window: Window) -> Value:
    shape = (*x.shape[:2], *window.positions(_pictures(x), size, "size"))
    return _call("pool", _pooling.plan_pool2d, {"x": x}, shape, kind, size, window, pictures=True)


def resize(x: Value, rows: _resize.Axis, columns: _resize.Axis, rounding: str | None) -> Value:
    shape = (*x.shape[:2], rows.extent, columns.extent)
    return _call("resize", _resize.plan_resize, {"x": x}, shape, rows, columns, rounding, pictures=True)


def normalise(kind: str, x: Value, axis: int = -1, eps: float = 0.0) -> Value:
    """`kind` is "softmax", "layer_norm" or "rms_norm"."""
    planner, axis = _normalising.plan_normalisation, x.axis(axis)
    return _call(kind, planner, {"x": x}, x.shape, kind, axis, eps, axes=(axis,), takes_epilogue=True)


def reduce(name: str, x: Value, axes: Sequence[int]) -> Value:
    """Keeps the axes, with extent 1. The names and result types are those of the operators."""
    axes = tuple(sorted({x.axis(axis) for axis in axes}))
    shape = tuple(1 if axis in axes else extent for axis, extent in enumerate(x.shape))
    dtype = dtypes.i64 if name.startswith("arg") else _reductions.result_type(name, x.dtype)
    if (name in ("sum", "prod", "min", "max") or decides_shape(x)) and folds(x.shape, x):
        with np.errstate(all="ignore"):
            return constant(getattr(np, name)(_wide(x), axes[0] if "arg" in name else axes, keepdims=True), dtype)
    return _call(name, _reductions.plan_reduction, {"x": x}, shape, name, axes, True, dtype=dtype, axes=axes)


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


def accumulate(kind: scan.Kind, x: Value, axis: int, exclusive: bool) -> Value:
    """Running sums or products."""
    axis = x.axis(axis)
    if decides_shape(x) and folds(x.shape, x):
        started = np.insert(_wide(x), 0, int(kind == "prod"), axis)
        totals = constant(getattr(np, f"cum{kind}")(started, axis).astype(x.dtype.dtype))
        return totals.part(axis, 0, -1) if exclusive else totals.part(axis, 1, None)
    order: list[int | None] = [*(other for other in range(x.rank) if other != axis), None, axis]

    def planner(target: Target, arrays: dict[str, Array]) -> Plan:
        steps, kernel = Planner("scan", target), recorded(scan.scan, kind, x.dtype, len(order), exclusive)
        steps.run(kernel, **{name: each.take(order) for name, each in arrays.items()})
        return steps.finish()

    return _call("scan", planner, {"x": x}, x.shape)


def concat(parts: Sequence[Value], axis: int) -> Value:
    first, axis = parts[0], parts[0].axis(axis)
    common_type(*parts)
    if len({(each.rank, each.shape[:axis], each.shape[axis + 1 :]) for each in parts}) > 1:
        raise ArgumentError(f"the shapes {[each.shape for each in parts]} may differ only along axis {axis}")
    parts = [each for each in parts if each.shape[axis]] or [first]
    shape = (*first.shape[:axis], sum(each.shape[axis] for each in parts), *first.shape[axis + 1 :])
    if len(parts) == 1:
        return parts[0]
    if folds(shape, *parts):
        return constant(np.concatenate([each.data for each in parts if isinstance(each, Constant)], axis))
    return _call("concat", _indexing.plan_concat, {f"x{n}": each for n, each in enumerate(parts)}, shape, axis)


def pad(x: Value, widths: Sequence[Pair], mode: str, value: Number) -> Value:
    """No width may be negative."""
    shape = tuple(extent + before + after for extent, (before, after) in zip(x.shape, widths, strict=True))
    if shape == x.shape:
        return x
    if isinstance(x, Constant) and folds(shape, x):
        settings: dict[str, Any] = {"constant_values": value} if mode == "constant" else {"mode": mode}
        return constant(np.pad(x.data, widths, **settings))
    return _call("pad", _indexing.plan_pad, {"x": x}, shape, widths, mode, value)


def gather(x: Value, indices: Value, axis: int) -> Value:
    """NumPy's take."""
    axis = x.axis(axis)
    extent, shape = x.shape[axis], (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :])
    checked = _extent_to_check(indices, extent)
    if isinstance(indices, Constant):
        if isinstance(x, Constant) and folds(shape, x):
            return constant(x.data.take(indices.data, axis))
        places = indices.data.ravel() % max(extent, 1)
        if places.size and (np.diff(places) == 1).all():
            return x.part(axis, int(places[0]), int(places[-1]) + 1).reshape(*shape)
    inputs, order = {"x": x, "indices": indices}, tuple(range(len(shape)))
    return _call("gather", _indexing.plan_gather, inputs, shape, axis, 0, order=order, indexed_extent=checked)


def gather_at(x: Value, coordinates: Sequence[Value]) -> Value:
    """NumPy's x[coordinates], for i64 coordinates on the leading axes."""
    return gather(*_as_rows(x, coordinates), 0)


def scatter_at(x: Value, coordinates: Sequence[Value], updates: Value) -> Value:
    """A copy of `x` after NumPy's x[coordinates] = updates."""
    rows, indices = _as_rows(x, coordinates)
    if updates.shape != (*indices.shape, *rows.shape[1:]):
        raise ArgumentError(f"updates of shape {updates.shape} do not fit the indices and the data, {x.shape}")
    count, width = rows.shape[0], prod(rows.shape[1:])
    extent = _extent_to_check(indices, count)
    if decides_shape(rows, indices, updates) and folds(x.shape, rows):
        changed = _wide(rows).copy()
        changed[_wide(indices)] = _wide(updates)
        return constant(changed.reshape(x.shape), x.dtype)

    def planner(target: Target, arrays: dict[str, Array]) -> Plan:
        steps, out = Planner("scatter", target), arrays["out"]
        steps.map(out, arrays.pop("x"))
        steps.run(recorded(indexing.scatter, x.dtype, _indexing.row_tile(target, out)), **arrays)
        return steps.finish()

    inputs = {"x": rows.reshape(count, width), "indices": indices.reshape(indices.size)}
    inputs["updates"] = updates.reshape(indices.size, width)
    return _call("scatter", planner, inputs, (count, width), order=(0, 1), indexed_extent=extent).reshape(*x.shape)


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
    if ((indices.data < -extent) | (indices.data >= extent)).any():
        raise ArgumentError(f"an index is out of range for an axis of {extent} elements")
    return None


def _wide(value: Value) -> NDArray[Any]:
    """A constant's data, in a type whose sums are not rounded early."""
    assert isinstance(value, Constant)
    return value.data.astype(float) if value.dtype.kind == "f" else value.data


def _described(name: str, value: Value) -> Array:
    return Array.fresh(name, value.dtype, value.shape)


def _pictures(x: Value) -> Array:
    return _described("x", x).take([*_CHANNELS_LAST])


def _check_weights(x: Value, w: Value, groups: int) -> None:
    common_type(x, w)
    if groups < 1 or x.shape[1] != groups * w.shape[1] or w.shape[0] % groups:
        raise ArgumentError(f"weights of shape {w.shape} in {groups} groups do not fit pictures of shape {x.shape}")
