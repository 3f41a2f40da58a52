"""Sorting, and the largest elements."""

from typing import Any

from ckw_py.errors import ArgumentError
from ckw_py.library.sorting.op import Sort, Topk
from ckw_py.ops import calling
from ckw_py.runtime.device import Device


def sort(x: Any, axis: int | None = -1, *, out: Any = None, device: Device | None = None) -> Any:
    """Ascending and stable, with NaN last. With no axis, it sorts all elements into one line."""
    return _sort(x, axis, False, out, device)


def argsort(x: Any, axis: int | None = -1, *, out: Any = None, device: Device | None = None) -> Any:
    """The positions that `sort` takes its elements from, as i64."""
    return _sort(x, axis, True, out, device)


def topk(x: Any, k: int, axis: int = -1, *, out: Any = None, device: Device | None = None) -> Any:
    """The `k` largest elements, largest first, and their positions. NaN is the largest, and the lower position wins a
    tie. `out` is a pair of arrays.
    """
    arrays = calling.as_arrays({"x": x}, {})
    axis = calling.as_axis("axis", axis, len(arrays["x"].shape))
    if out is not None:
        if not isinstance(out, (list, tuple)) or len(out) != 2:
            raise ArgumentError("'out' must be a pair of arrays, for the values and the indices")
        out, arrays["out_indices"] = map(calling.as_output, out)
    return calling.call(Topk, arrays, out, device, calling.as_integer("k", k), axis)


def _sort(x: Any, axis: Any, gives_indices: bool, out: Any, device: Device | None) -> Any:
    arrays = calling.as_arrays({"x": x}, {})
    axis = None if axis is None else calling.as_axis("axis", axis, len(arrays["x"].shape))
    return calling.call(Sort, arrays, out, device, axis, gives_indices)
