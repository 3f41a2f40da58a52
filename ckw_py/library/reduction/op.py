"""Sums, products, means, extremes and their positions, over any axes."""

import math
from dataclasses import dataclass

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError
from ckw_py.library.arrays import (
    Array,
    Arrays,
    as_lines,
    in_memory_order,
    inverse_order,
    merged,
)
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.reduction.kernels.reductions import reduce
from ckw_py.sizes import capacity


@dataclass(frozen=True)
class Reduce(Op):
    """`kind` is NumPy's name. Over several axes, argmin and argmax count positions in C order."""

    kind: str
    axes: tuple[int, ...]
    keepdims: bool = True
    keeps_order = True

    @property
    def name(self) -> str:
        return self.kind

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        x = arrays["x"]
        if self.kind.endswith(("min", "max")) and not all(x.shape[axis] for axis in self.axes):
            raise ArgumentError(f"'x' has shape {x.shape}, and there is no {self.kind} of no elements")
        shape = tuple(1 if axis in self.axes else x.shape[axis] for axis in self._kept(x))
        return single(dtypes.i64 if self.kind.startswith("arg") else self._value_type(x.dtype), shape)

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        planner.choose_group_limit()
        x, axes, finds = arrays["x"], self.axes, self.kind.startswith("arg")
        count = math.prod(x.shape[axis] for axis in axes)
        # From here on the reduced axes come last, as few as the strides allow, and the output has extent 1 on them.
        out = out.take([None if axis in axes else self._kept(x).index(axis) for axis in range(len(x.shape))])
        others = [axis for axis in range(len(x.shape)) if axis not in axes]
        x, out = (each.take([*others, *(sorted(axes) if finds else in_memory_order(x, axes))]) for each in (x, out))
        if finds and len(_with_merged_tail(x, len(others)).shape) > len(others) + 1:
            planner.map(copy := planner.temporary("in_order", x.dtype, x.shape), x)
            x = copy
        x = _with_merged_tail(x, len(others))
        out = out.take([*range(len(others)), *[None] * (len(x.shape) - len(others))])
        dtype = dtypes.compute_type(x.dtype if finds else self._value_type(x.dtype))
        _passes(
            planner, {"mean": "sum"}.get(self.kind, self.kind), dtype, x, out, count if self.kind == "mean" else None
        )

    def _kept(self, x: Array) -> list[int]:
        return [axis for axis in range(len(x.shape)) if self.keepdims or axis not in self.axes]

    def _value_type(self, dtype: DType) -> DType:
        if dtype.kind == "f" or self.kind not in ("sum", "prod", "mean"):
            return dtype
        return dtypes.f32 if self.kind == "mean" else dtypes.u64 if dtype.kind == "u" else dtypes.i64


def _with_merged_tail(x: Array, first: int) -> Array:
    (tail,) = merged([x], range(first, len(x.shape)))
    return x._replace(shape=x.shape[:first] + (tail.shape or (1,)), strides=x.strides[:first] + (tail.strides or (0,)))


def _passes(planner: Planner, kind: str, dtype: DType, x: Array, out: Array, count: int | None) -> None:
    """Each takes the longest axis that is left."""
    while True:
        left = [axis for axis, extent in enumerate(x.shape) if extent != out.shape[axis]] or [len(x.shape) - 1]
        axis = max(left, key=lambda axis: capacity(x.shape[axis]) or math.inf)
        if x.shape[axis] == 0:
            x, left = x._replace(shape=(*out.shape[:axis], 0, *out.shape[axis + 1 :])), [axis]
        result = out if len(left) == 1 else _partial(planner, dtype, x, axis)
        scalars = {"count": count} if result is out and count is not None else {}
        lines, y = as_lines([x, result], axis)
        kernel = recorded(reduce, kind, x.dtype, dtype, y.dtype, len(lines.shape), bool(scalars))
        planner.run(kernel, x=lines, y=y.take([*range(len(y.shape) - 1)]), **scalars)
        if result is out:
            return
        x = result


def _partial(planner: Planner, dtype: DType, x: Array, axis: int) -> Array:
    """Like `x`, and with its axes in the same order in memory, but with extent 1 along `axis`."""
    order = in_memory_order(x, range(len(x.shape)))
    shape = tuple(1 if each == axis else x.shape[each] for each in order)
    partial = planner.temporary("parts", dtype, shape)
    return partial.take([*inverse_order(order)])
