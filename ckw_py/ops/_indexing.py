"""ops.pad, ops.concat and ops.gather."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from ckw_py import dtypes
from ckw_py.dtypes import DType, Number
from ckw_py.errors import ArgumentError, OutOfBoundsError
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.launching.scalars import read_scalar
from ckw_py.library import limits
from ckw_py.library.convolution.window import is_integer
from ckw_py.library.indexing import kernels
from ckw_py.library.planning import Array, Planner, common_type, inputs_of, merged, recorded
from ckw_py.ops import calling
from ckw_py.plan import Plan
from ckw_py.runtime import mirror
from ckw_py.runtime.compiled import CompiledKernel
from ckw_py.runtime.device import Device
from ckw_py.target import Target


def pad(
    x: Any, widths: Any, mode: str = "constant", *, fill: Number = 0, out: Any = None, device: Device | None = None
) -> Any:
    """NumPy's pad, in the mode "constant", "edge", "reflect" or "wrap". A negative width crops first.

    `widths` is one number, one pair (before, after), or a pair for each axis. `fill` is the constant.
    """
    arrays = calling.as_arrays({"x": x}, {})
    rank = len(arrays["x"].shape)
    try:
        pairs = np.broadcast_to(np.array(widths, object), (rank, 2))
    except ValueError:
        pairs = None
    if pairs is None or not all(map(is_integer, pairs.flat)):
        raise ArgumentError(f"'widths' is {widths!r}, but must be an integer, a pair of them, or {rank} pairs")
    calling.check_choice("mode", mode, kernels.PAD_MODES)
    number = _element("fill", fill, arrays["x"])
    return calling.call(plan_pad, arrays, out, device, tuple((int(a), int(b)) for a, b in pairs), mode, number)


def concat(arrays: Sequence[Any], axis: int = 0, *, out: Any = None, device: Device | None = None) -> Any:
    """The arrays joined along `axis`, in their common type."""
    if not isinstance(arrays, list | tuple) or not arrays:
        raise ArgumentError("'arrays' must be a list or tuple of at least one array")
    _check_count(len(arrays))
    named = calling.as_arrays({f"arrays[{number}]": each for number, each in enumerate(arrays)}, {})
    return calling.call(plan_concat, named, out, device, calling.as_integer("axis", axis))


def gather(
    x: Any, indices: Any, axis: int = 0, *, fill: Number | None = None, out: Any = None, device: Device | None = None
) -> Any:
    """NumPy's take, where a negative index counts from the end.

    An index out of range gives `fill`. With no `fill` it raises OutOfBoundsError before anything is written, for
    which a call with indices on the device has to wait.
    """
    if isinstance(indices, list | tuple) and not indices:
        indices = np.empty(0, np.int64)
    arrays = calling.as_arrays({"x": x, "indices": indices}, {})
    (axis,) = calling.as_axes("axis", calling.as_integer("axis", axis), len(arrays["x"].shape))
    if calling.dtype_of("indices", arrays["indices"]).kind not in "iu":
        raise ArgumentError(f"'indices' is {arrays['indices'].dtype}, but must be of an integer type")
    if fill is None:
        _check_indices(
            arrays["indices"], arrays["x"].shape[axis], calling.device_for({"indices": arrays["indices"]}, device)
        )
    number = _element("fill", 0 if fill is None else fill, arrays["x"])
    return calling.call(plan_gather, arrays, out, device, axis, number)


def plan_pad(
    target: Target, arrays: dict[str, Array], widths: Sequence[tuple[int, int]], mode: str, value: Number
) -> Plan:
    planner, x = Planner("pad", target), arrays["x"]
    planner.inputs(x)
    for axis, (before, after) in enumerate(widths):
        start, stop = max(-before, 0), x.shape[axis] + min(after, 0)
        if start > stop:
            raise ArgumentError(f"'widths' crops more than the {x.shape[axis]} elements along axis {axis} of 'x'")
        if start == stop and max(before, after) > 0 and mode != "constant":
            raise ArgumentError(f"'x' is empty along axis {axis}, so the mode {mode!r} has nothing to pad it with")
        x = x.part(axis, start, stop)
    shape = tuple(n + max(before, 0) + max(after, 0) for n, (before, after) in zip(x.shape, widths, strict=True))
    out = planner.output(arrays.get("out"), x.dtype, shape)
    if shape == x.shape:
        planner.map(out, x)
    if shape == x.shape or 0 in shape:
        return planner.finish()

    shifts = [max(before, 0) for before, _ in widths]
    for axis in reversed(range(1, len(shape))):
        x, out, shifts = _joined(x, out, shifts, axis, into_padded=mode == "constant")
    padded = tuple(own != n for own, n in zip(x.shape, out.shape, strict=True))
    kernel = recorded(kernels.pad, x.dtype, mode, padded, row_tile(target, out))
    befores = {f"before{axis}": shift for axis, shift in enumerate(shifts) if padded[axis]}
    planner.run(kernel, x=x, out=out, value=value, **befores)
    return planner.finish()


def plan_concat(target: Target, arrays: dict[str, Array], axis: int) -> Plan:
    planner = Planner("concat", target)
    first, *_ = parts = inputs_of(arrays)
    _check_count(len(parts))
    planner.inputs(*parts)
    (axis,) = calling.as_axes("axis", axis, len(first.shape))
    before, after = first.shape[:axis], first.shape[axis + 1 :]
    for each in parts:
        if (len(each.shape), each.shape[:axis], each.shape[axis + 1 :]) != (len(first.shape), before, after):
            raise ArgumentError(
                f"{each.name!r} has shape {each.shape}, but may differ from {first.name!r}, {first.shape}, only "
                f"along axis {axis}"
            )
    dtype = common_type({each.name: each.dtype for each in parts})
    out = planner.output(arrays.get("out"), dtype, (*before, sum(each.shape[axis] for each in parts), *after))
    start = 0
    for each in parts:
        planner.map(out.part(axis, start, start + each.shape[axis]), each)
        start += each.shape[axis]
    return planner.finish()


def plan_gather(target: Target, arrays: dict[str, Array], axis: int, fill: Number) -> Plan:
    """`axis` counts from the front. To refuse indices out of range, run `kernels.find_out_of_range` as well."""
    planner, x, indices = Planner("gather", target), arrays["x"], arrays["indices"]
    planner.inputs(x, indices)
    out = planner.output(arrays.get("out"), x.dtype, (*x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]))
    if 0 in out.shape:
        return planner.finish()
    end = axis + len(indices.shape)
    x_before, out_before = merged([x, out], range(axis))
    indices, out_chosen = merged([indices, out.take([*range(axis, end)])], range(end - axis))
    trailing = range(axis + 1 - len(x.shape), 0)
    x_after, out_after = merged([x, out], trailing)
    x, out = _chained(x_before, x.take([axis]), x_after), _chained(out_before, out_chosen, out_after)
    ranks = len(x_before.shape), len(indices.shape), len(x_after.shape)
    kernel = recorded(kernels.gather, x.dtype, indices.dtype, ranks, row_tile(target, out) if ranks[2] else 1)
    planner.run(kernel, x=x, indices=indices, out=out, fill=fill)
    return planner.finish()


def row_tile(target: Target, out: Array) -> int:
    """The neighbours along a row that one work-item writes."""
    most = 16 if target.kind == "cpu" else ALIGNMENT_BYTES // out.dtype.itemsize
    return most if out.shape[-1] >= most else 1


class _Float(float):
    """As a key for plans, it tells the two zeros apart and finds NaN again."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, float) and self.hex() == other.hex()

    def __hash__(self) -> int:
        return hash(self.hex())


def _check_count(parts: int) -> None:
    limits.enforce("arrays in one concat", parts, limits.CONCAT_ARRAYS, "join them in several calls")


def _element(name: str, given: Any, x: Any) -> Number:
    dtype = calling.dtype_of("x", x)
    number = read_scalar(name, dtype, given)
    return _Float(dtypes.round_to(dtype, number)) if dtype.kind == "f" else number


def _joined(x: Array, out: Array, shifts: list[int], axis: int, into_padded: bool) -> tuple[Array, Array, list[int]]:
    """With an axis that has no padding joined to the one before it, where that changes nothing."""
    extent, outer = x.shape[axis], axis - 1
    fits = all(each.strides[outer] == extent * each.strides[axis] for each in (x, out))
    if not fits or extent != out.shape[axis] or not (into_padded or x.shape[outer] == out.shape[outer]):
        return x, out, shifts
    x, out = (
        each._replace(
            shape=(*each.shape[:outer], each.shape[outer] * extent, *each.shape[axis + 1 :]),
            strides=each.strides[:outer] + each.strides[axis:],
        )
        for each in (x, out)
    )
    return x, out, [*shifts[:outer], shifts[outer] * extent, *shifts[axis + 1 :]]


def _chained(*views: Array) -> Array:
    """One view with the axes of all of these, which are of the same array."""
    return views[0]._replace(
        shape=tuple(n for each in views for n in each.shape), strides=tuple(n for each in views for n in each.strides)
    )


def _check_indices(indices: Any, extent: int, device: Device) -> None:
    if not indices.size:
        return
    if not isinstance(indices, np.ndarray):
        finder = _finder(device, calling.dtype_of("indices", indices), len(indices.shape))
        if not finder(indices, extent=extent).get():
            return
        indices = mirror.to_host(device.queue, indices)
    if not -extent <= int(indices.min()) <= int(indices.max()) < extent:
        place = tuple(np.argwhere((indices < -extent) | (indices >= extent))[0].tolist())
        raise OutOfBoundsError(
            f"'indices' holds {indices[place]} at {place}, which is out of range for an axis of {extent} elements"
        )


@lru_cache(maxsize=64)
def _finder(device: Device, index_type: DType, rank: int) -> CompiledKernel:
    return device.compile(recorded(kernels.find_out_of_range, index_type, rank))
