"""What goes into a kernel's arguments."""

from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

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
