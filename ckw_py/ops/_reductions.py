"""Sums, products, means, extremes and their positions, over any axes."""

import builtins
import math
from typing import Any

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError
from ckw_py.library import tilings
from ckw_py.library.planning import Array, Planner, as_lines, in_memory_order, inverse_order, merged, recorded
from ckw_py.library.reduction.kernels.reductions import Reduction, reduce
from ckw_py.ops import calling
from ckw_py.plan import Plan
from ckw_py.runtime.device import Device
from ckw_py.target import Target


def sum(x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None, device: Device | None = None) -> Any:
    """Integers sum in 64 bits, and halves in f32. The error of a sum of floats does not grow with its length."""
    return _call("sum", x, axis, keepdims, out, device)


def mean(x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None, device: Device | None = None) -> Any:
    """The mean of integers is f32, and that of no elements NaN."""
    return _call("mean", x, axis, keepdims, out, device)


def prod(x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None, device: Device | None = None) -> Any:
    """Integers multiply in 64 bits, and halves in f32."""
    return _call("prod", x, axis, keepdims, out, device)


def min(x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None, device: Device | None = None) -> Any:
    """NaN if any element is."""
    return _call("min", x, axis, keepdims, out, device)


def max(x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None, device: Device | None = None) -> Any:
    """NaN if any element is."""
    return _call("max", x, axis, keepdims, out, device)


def argmin(x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None, device: Device | None = None) -> Any:
    """The position of the first NaN, or else of the first minimum. With no axis, it counts in C order."""
    return _call("argmin", x, axis, keepdims, out, device)


def argmax(x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None, device: Device | None = None) -> Any:
    """The position of the first NaN, or else of the first maximum. With no axis, it counts in C order."""
    return _call("argmax", x, axis, keepdims, out, device)


def plan_reduction(target: Target, arrays: dict[str, Array], name: str, axes: tuple[int, ...], keepdims: bool) -> Plan:
    """`name` is the operator's. Over several axes, argmin and argmax count positions in C order."""
    planner, x = Planner(name, target), arrays["x"]
    planner.inputs(x)
    kind, count = {"mean": "sum"}.get(name, name.removeprefix("arg")), math.prod(x.shape[axis] for axis in axes)
    if count == 0 and kind in ("min", "max"):
        raise ArgumentError(f"'x' has shape {x.shape}, and there is no {name} of no elements")
    dtype = result_type(name, x.dtype)
    kept = [axis for axis in range(len(x.shape)) if keepdims or axis not in axes]
    shape = tuple(1 if axis in axes else x.shape[axis] for axis in kept)
    finds = name.startswith("arg")
    out = planner.output(arrays.get("out"), dtypes.i64 if finds else dtype, shape)
    if 0 in shape:
        return planner.finish()
    # From here on the reduced axes come last, as few as the strides allow, and the output has extent 1 on them.
    out = out.take([None if axis in axes else kept.index(axis) for axis in range(len(x.shape))])
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    x, out = (each.take([*others, *(sorted(axes) if finds else in_memory_order(x, axes))]) for each in (x, out))
    if finds and len(_with_merged_tail(x, len(others)).shape) > len(others) + 1:
        planner.map(copy := planner.temporary("in_order", x.dtype, x.shape), x)
        x = copy
    x = _with_merged_tail(x, len(others))
    out = out.take([*range(len(others)), *[None] * (len(x.shape) - len(others))])
    index_type = (dtypes.i32 if count < 2**30 else dtypes.i64) if finds else None
    reduction = Reduction(kind, dtypes.compute_type(dtype), index_type=index_type)
    _passes(planner, reduction, {"x": x}, out, count if name == "mean" else None)
    return planner.finish()


def _call(name: str, x: Any, axis: Any, keepdims: bool, out: Any, device: Device | None) -> Any:
    arrays = calling.as_arrays({"x": x}, {})
    rank = len(arrays["x"].shape)
    axes = tuple(range(rank)) if axis is None else calling.as_axes("axis", axis, rank)
    return calling.call(plan_reduction, arrays, out, device, name, axes, bool(keepdims))


def result_type(name: str, dtype: DType) -> DType:
    if dtype.kind == "f" or name not in ("sum", "prod", "mean"):
        return dtype
    return dtypes.f32 if name == "mean" else dtypes.u64 if dtype.kind == "u" else dtypes.i64


def _with_merged_tail(x: Array, first: int) -> Array:
    (tail,) = merged([x], range(first, len(x.shape)))
    return x._replace(shape=x.shape[:first] + (tail.shape or (1,)), strides=x.strides[:first] + (tail.strides or (0,)))


def _passes(planner: Planner, reduction: Reduction, inputs: dict[str, Array], out: Array, count: int | None) -> None:
    """Each pass takes the longest axis that is left, and cuts it into parts if there would be too few lines."""
    while True:
        x = inputs["x"]
        left = [axis for axis, extent in enumerate(x.shape) if extent != out.shape[axis]] or [len(x.shape) - 1]
        axis = builtins.max(left, key=lambda axis: x.shape[axis] or math.inf)
        if x.shape[axis] == 0:
            x = inputs["x"] = x._replace(shape=(*out.shape[:axis], 0, *out.shape[axis + 1 :]))
            left = [axis]
        along, (lines, *_) = as_lines([x, out] if len(left) == 1 else [x], axis)
        run = tilings.run_length(x.dtype.itemsize, lines.moves_in_vectors)
        walk = tilings.for_lines(planner.target, along, lines.shape[-2:], run, reduction.dtype, is_reduction=True)
        steps = tilings.steps_in_a_part(planner.target, walk, lines.shape)
        parts = builtins.max(1, -(-x.shape[axis] // (steps * walk.step)))
        scalars, is_last = {"steps": steps}, parts == 1 and len(left) == 1
        if is_last:
            outputs = {"y_index" if reduction.index_type else "y": out}
            if count is not None:
                reduction, scalars["count"] = reduction._replace(divides=True), count
        else:
            types = {"y": reduction.dtype} | ({"y_index": reduction.index_type} if reduction.index_type else {})
            outputs = {name: _partial(planner, dtype, x, axis, parts) for name, dtype in types.items()}
        tensors = inputs | outputs
        views = dict(zip(tensors, as_lines(list(tensors.values()), axis)[1], strict=True))
        listed = tuple((name, each.dtype) for name, each in views.items())
        kernel = recorded(reduce, planner.target, reduction, listed, len(views["x"].shape), walk)
        planner.run(kernel, **views, **scalars)
        if is_last:
            return
        inputs = {name.replace("y", "x", 1): each for name, each in outputs.items()}


def _partial(planner: Planner, dtype: DType, x: Array, axis: int, parts: int) -> Array:
    """Like `x`, and with its axes in the same order in memory, but with `parts` along `axis`."""
    order = in_memory_order(x, range(len(x.shape)))
    shape = tuple(parts if each == axis else x.shape[each] for each in order)
    partial = planner.temporary(f"parts{len(planner.temporaries)}", dtype, shape)
    return partial.take([*inverse_order(order)])
