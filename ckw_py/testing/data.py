"""What goes into a kernel's arguments, and whether what comes out is close enough."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.dtypes import DType

Signs: TypeAlias = Literal["mixed", "negative", "positive"]


def random_values(dtype: DType, shape: tuple[int, ...], signs: Signs, rng: np.random.Generator) -> NDArray[Any]:
    if dtype.kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    # Sums and products of such floats are exact, so no order of summation cancels worse than another.
    sizes = rng.integers(1, 513, shape) / 256 if dtype.kind == "f" else rng.integers(1, 101, shape)
    if dtype.kind != "u" and signs != "positive":
        sizes = -sizes if signs == "negative" else sizes * rng.choice([-1, 1], shape)
    return np.asarray(sizes).astype(dtype.dtype)


def poison(dtype: DType, expected: NDArray[Any]) -> NDArray[Any]:
    """First contents for an output, which are wrong in every element."""
    if dtype.kind != "f":
        return np.asarray(~expected.astype(dtype.dtype))
    # A NaN that no arithmetic makes.
    return np.full(expected.shape, 2 ** (8 * dtype.itemsize - 1) - 3, f"u{dtype.itemsize}").view(dtype.dtype)


def differences(got: NDArray[Any], expected: NDArray[Any], rtol: float | None, atol: float | None) -> NDArray[np.bool_]:
    dtype = dtypes.as_dtype(got.dtype)
    if dtype.kind != "f" and not (rtol or atol):
        return np.asarray(got != expected)
    wanted = (expected.astype(got.dtype) if dtype.kind == "f" else expected).astype(np.float64)
    rtol = dtypes.TOLERANCES.get(dtype, 0) if rtol is None else rtol
    if atol is None:
        # A tenth of what a typical element is allowed, for those that cancel to nearly nothing.
        sizes = np.abs(wanted[np.isfinite(wanted)])
        atol = rtol / 10 * float(np.median(sizes)) if sizes.size else 0
    return np.asarray(~np.isclose(got.astype(np.float64), wanted, rtol, atol, equal_nan=True))
