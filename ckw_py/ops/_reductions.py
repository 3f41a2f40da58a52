"""Sums, products, means, extremes and their positions, over any axes; and running sums."""

from typing import Any

from ckw_py.library.reduction.op import Reduce
from ckw_py.library.scan.op import Scan
from ckw_py.ops import calling
from ckw_py.runtime.device import Device


def sum(x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None, device: Device | None = None) -> Any:
    """Integers sum in 64 bits, and f16 and bf16 in f32. The error of a sum of floats does not grow with its length."""
    return _call("sum", x, axis, keepdims, out, device)


def mean(x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None, device: Device | None = None) -> Any:
    """The mean of integers is f32, and that of no elements NaN."""
    return _call("mean", x, axis, keepdims, out, device)


def prod(x: Any, axis: Any = None, *, keepdims: bool = False, out: Any = None, device: Device | None = None) -> Any:
    """Integers multiply in 64 bits, and f16 and bf16 in f32."""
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


def cumsum(x: Any, axis: int | None = None, *, out: Any = None, device: Device | None = None) -> Any:
    """The running sum, of the type that `sum` gives. With no axis, it runs over all elements in C order."""
    arrays = calling.as_arrays({"x": x}, {})
    axis = None if axis is None else calling.as_axis("axis", axis, len(arrays["x"].shape))
    return calling.call(Scan, arrays, out, device, "sum", axis, False, True)


def _call(name: str, x: Any, axis: Any, keepdims: bool, out: Any, device: Device | None) -> Any:
    arrays = calling.as_arrays({"x": x}, {})
    rank = len(arrays["x"].shape)
    axes = tuple(range(rank)) if axis is None else calling.as_axes("axis", axis, rank)
    return calling.call(Reduce, arrays, out, device, name, axes, bool(keepdims))
