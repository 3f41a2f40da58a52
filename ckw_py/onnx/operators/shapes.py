"""Operators that make constants or views, and so launch nothing."""

import math
from itertools import accumulate, pairwise
from typing import Any

from ckw_py import dtypes
from ckw_py.errors import ArgumentError, LimitError
from ckw_py.graph.values import Constant, Value, View, apply, common_shape, constant, positions
from ckw_py.onnx.operators.registry import TYPES, operator, single

LONGEST_RANGE = 2**26

operator("Shape", unread=["x"])(lambda x, *, start=0, end=None: constant(x.shape[start:end], dtypes.i64))
operator("Size", unread=["x"])(lambda x: constant(x.size, dtypes.i64))
operator("Transpose")(lambda x, *, perm=None: x.transpose(*(reversed(range(x.rank)) if perm is None else perm)))
operator("Expand", settings=["shape"])(lambda x, shape: x.broadcast_to(common_shape(x.shape, shape)))


@operator("Constant")
def literal(
    *,
    value: Constant | None = None,
    value_float: Any = None,
    value_floats: Any = None,
    value_int: Any = None,
    value_ints: Any = None,
) -> Value:
    if value_float is not None or value_floats is not None:
        return constant(value_floats if value_float is None else value_float, dtypes.f32)
    return value or constant(value_ints if value_int is None else value_int, dtypes.i64)


@operator("ConstantOfShape", settings=["shape"])
def filled(shape: list[int], *, value: Constant | None = None) -> Value:
    return (value or constant(0, dtypes.f32)).reshape().broadcast_to(shape)


@operator("Range", settings=["start", "limit", "delta"])
def count(start: Any, limit: Any, delta: Any, *, stash_type: int = 1, input_type: dtypes.DType) -> Value:
    start, limit, delta = map(single, (start, limit, delta))
    if not delta or not all(abs(each) < math.inf for each in (start, limit, delta)):
        raise ArgumentError(f"there is no range from {start} to {limit} in steps of {delta}")
    real = dtypes.compute_type(input_type)
    length = -((start - limit) // delta) if real.kind != "f" else math.ceil((limit - start) / delta)
    if length > LONGEST_RANGE:
        raise LimitError(f"a range may have at most {LONGEST_RANGE:,} elements, but this has {length:,}")
    values: Value = positions((max(length, 0),), 0).astype(real) * delta + start
    return values.astype(input_type)


@operator("EyeLike", unread=["x"], only={"dtype": TYPES})
def eye(x: Value, *, dtype: int | None = None, k: int = 0) -> Value:
    return apply("equal", positions(x.shape, 0) + k, positions(x.shape, 1)).astype(TYPES[dtype] if dtype else x.dtype)


@operator("Reshape", settings=["shape"])
def reshape(x: Value, shape: list[int], *, allowzero: int = 0) -> Value:
    y = x.reshape(*(extent if extent or allowzero else x.shape[x.axis(axis)] for axis, extent in enumerate(shape)))
    # PyTorch merges the batch and the heads of attention's keys to transpose them, and that would take a copy.
    if isinstance(x, View) and x.kind == "transpose" and x.detail == (0, 2, 1) and y.shape[-2:] == x.shape[-2:]:
        return x.inputs[0].reshape(*y.shape[:-2], *x.inputs[0].shape[-2:]).swap()
    return y


@operator("Flatten")
def flatten(x: Value, *, axis: int = 1) -> Value:
    axis = axis if axis == x.rank else x.axis(axis)
    return x.reshape(math.prod(x.shape[:axis]), math.prod(x.shape[axis:]))


@operator("Squeeze", settings=["axes"])
def squeeze(x: Value, axes: list[int] | None = None) -> Value:
    dropped = [axis for axis, extent in enumerate(x.shape) if extent == 1] if axes is None else [*map(x.axis, axes)]
    if any(x.shape[axis] != 1 for axis in dropped):
        raise ArgumentError(f"the axes {axes} of shape {x.shape} do not all have extent 1")
    return x.reshape(*(extent for axis, extent in enumerate(x.shape) if axis not in dropped))


@operator("Unsqueeze", settings=["axes"])
def unsqueeze(x: Value, axes: list[int] | int) -> Value:
    axes = axes if isinstance(axes, list) else [axes]
    rank, extents = x.rank + len(axes), iter(x.shape)
    added = {axis % rank for axis in axes if -rank <= axis < rank}
    if len(added) != len(axes):
        raise ArgumentError(f"{axes} are not different axes of a result that has {rank}")
    return x.reshape(*(1 if axis in added else next(extents) for axis in range(rank)))


@operator("Slice", settings=["starts", "ends", "axes", "steps"])
def part(x: Value, starts: list[int], ends: list[int], axes: Any = None, steps: Any = None) -> Value:
    axes, steps = range(len(starts)) if axes is None else axes, steps or [1] * len(starts)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backward from before the first element, Python takes nothing and ONNX takes that element.
        x = x.part(axis, max(start, -x.shape[x.axis(axis)]), end, step)
    return x


@operator("Split", settings=["split"])
def split(x: Value, split: Any = None, *, axis: int = 0, num_outputs: int = 0, outputs: int) -> list[Value]:
    extent = x.shape[x.axis(axis)]
    ends = accumulate(split) if split else (min((n + 1) * -(-extent // outputs), extent) for n in range(outputs))
    bounds = list(pairwise([0, *ends]))
    if len(bounds) != outputs or bounds[-1][1] != extent or any(start > stop for start, stop in bounds):
        raise ArgumentError(f"{split} does not split {extent} elements into {outputs} parts")
    return [x.part(axis, start, stop) for start, stop in bounds]


@operator("ConcatFromSequence")
def join_rows(stack: Value, *, axis: int, new_axis: int = 0) -> Value:
    """The only sequences that reach it are those that `appended_lists` has made the rows of a tensor."""
    if not stack.shape[0]:
        raise ArgumentError("its sequence is empty")
    axis = (stack if new_axis else stack.part(0, 0, 1).reshape(*stack.shape[1:])).axis(axis)
    y = stack.transpose(*range(1, axis + 1), 0, *range(axis + 1, stack.rank))
    return y if new_axis else y.reshape(*y.shape[:axis], math.prod(y.shape[axis : axis + 2]), *y.shape[axis + 2 :])


@operator("Tile", settings=["repeats"])
def tile(x: Value, repeats: list[int]) -> Value:
    pairs = list(zip(repeats, x.shape, strict=True))
    spaced = x.reshape(*(n for _, extent in pairs for n in (1, extent)))
    return spaced.broadcast_to([n for pair in pairs for n in pair]).reshape(*map(math.prod, pairs))


@operator("DepthToSpace", only={"mode": ("DCR", "CRD")})
def depth_to_space(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), n = x.shape, blocksize
    if mode == "DCR":
        blocks = x.reshape(batch, n, n, channels // n**2, height, width).transpose(0, 3, 4, 1, 5, 2)
    else:
        blocks = x.reshape(batch, channels // n**2, n, n, height, width).transpose(0, 1, 4, 2, 5, 3)
    return blocks.reshape(batch, channels // n**2, height * n, width * n)


@operator("SpaceToDepth", only={"mode": ("DCR", "CRD")})
def space_to_depth(x: Value, *, blocksize: int, mode: str = "DCR") -> Value:
    (batch, channels, height, width), n = x.shape, blocksize
    blocks = x.reshape(batch, channels, height // n, n, width // n, n)
    order = (0, 3, 5, 1, 2, 4) if mode == "DCR" else (0, 1, 3, 5, 2, 4)
    return blocks.transpose(*order).reshape(batch, channels * n**2, height // n, width // n)
