"""Holds a kernel's results against a reference function's, for the testing kit and the tuner alike."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.dtypes import Number
from ckw_py.errors import ArgumentError
from ckw_py.ir.expr import Param
from ckw_py.kernel import Kernel
from ckw_py.launching.shapes import tensors_of
from ckw_py.signature import ScalarArgument, TensorArgument

# How far, relative to their size, two right results for the same work may differ.
_TOLERANCES = {dtypes.f64: 1e-10, dtypes.f32: 1e-4, dtypes.f16: 2e-3, dtypes.bf16: 1.6e-2}
_MEDIAN_SAMPLES = 4096


def dims_of(tensors: Iterable[TensorArgument]) -> list[str]:
    extents = [extent for tensor in tensors for extent in tensor.shape]
    return sorted({extent.name for extent in extents if isinstance(extent, Param) and extent.kind == "dim"})


def ask(
    reference: Callable[..., Any], kernel: Kernel, contents: Mapping[str, Any], dims: Mapping[str, Number]
) -> dict[str, NDArray[Any]]:
    """What the reference says that each written tensor should hold."""
    inputs = []
    for each in kernel.arguments:
        if isinstance(each, ScalarArgument) or each.access != "output":
            # A copy, which the reference may change, in the type that the kernel computes in.
            copy = np.array(contents[each.name], dtypes.compute_type(each.dtype).dtype)
            inputs.append(copy.item() if isinstance(each, ScalarArgument) else copy)
    tensors = tensors_of(kernel)
    known = dims_of(tensor for tensor in tensors if tensor.access != "output")
    with np.errstate(all="ignore"):
        result = reference(*inputs, **{dim: dims[dim] for dim in dims_of(tensors) if dim not in known})
    results = result if isinstance(result, tuple) else () if result is None else (result,)
    names = [tensor.name for tensor in tensors if tensor.access != "input"]
    if len(results) != len(names):
        raise ArgumentError(f"the reference must return an array for each of {names}, but returned {len(results)}")
    return dict(zip(names, map(np.asarray, results), strict=True))


def tolerance(dtype: dtypes.DType, rtol: float | None) -> float:
    return _TOLERANCES.get(dtype, 0) if rtol is None else rtol


def differences(
    got: NDArray[Any], expected: NDArray[Any], rtol: float | None, atol: float | None, *, slack: float
) -> NDArray[np.bool_]:
    """With no `atol`, an element that cancels may be off by `slack` times what a typical one is allowed.

    Results too small to be normal numbers all count as 0, to which some devices flush them.
    """
    dtype = dtypes.as_dtype(got.dtype)
    if dtype.kind != "f" and not (rtol or atol):
        with np.errstate(all="ignore"):  # Integers wrap on the device, where the reference may have used wider ones.
            wraps = dtype.kind != "b" and expected.dtype.kind in "iu"
            return np.asarray(got != (expected.astype(got.dtype) if wraps else expected))
    rtol, real = tolerance(dtype, rtol), np.float64 if dtype.itemsize > 2 else np.float32
    with np.errstate(all="ignore"):
        wanted = (expected.astype(got.dtype) if dtype.kind == "f" else expected).astype(real)
        if atol is None:
            sizes = np.abs(wanted[np.isfinite(wanted) & (wanted != 0)])
            atol = slack * rtol * float(np.median(sizes[:: sizes.size // _MEDIAN_SAMPLES | 1])) if sizes.size else 0
            atol = max(atol, float(np.finfo(np.float64 if dtype is dtypes.f64 else np.float32).tiny) * bool(rtol))
        return np.asarray(~np.isclose(got.astype(real), wanted, rtol, atol, equal_nan=True))
