"""A matrix of weights in four bits each, and how to make one."""

from __future__ import annotations

from dataclasses import KW_ONLY, dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.library.quantisation.kernels import MIDDLE, PER_WORD
from ckw_py.runtime import mirror
from ckw_py.runtime.device import Device

_LARGEST = 15


@dataclass(frozen=True, eq=False)
class QuantisedWeights:
    """A matrix whose element [k, n] is (integer[k, n] - zero_points[b, n]) * scales[b, n], for b = k // block_size.

    Bits 4r to 4r + 3 of words[i, n] are integer[8i + r, n], padded to whole blocks.
    With no `zero_points`, each is 8.
    """

    words: Any
    scales: Any
    zero_points: Any
    _: KW_ONLY
    rows: int
    block_size: int

    def __post_init__(self) -> None:
        _check_block_size(self.block_size)
        if type(self.rows) is not int or self.rows < 0:
            raise ArgumentError(f"'rows' must be a count, not {self.rows!r}")

    @staticmethod
    def from_floats(matrix: ArrayLike, *, block_size: int = 32, symmetric: bool = True) -> QuantisedWeights:
        """Rounds a (K, N) matrix to the nearest of 16 levels in each block. The scales keep the matrix's type.

        Levels that are not `symmetric` span each block's own range, for one more byte a block.
        """
        _check_block_size(block_size)
        given = _matrix("matrix", matrix)
        if given.dtype not in (dtypes.f16.dtype, dtypes.bf16.dtype, np.float32, np.float64):
            raise ArgumentError(f"'matrix' is {given.dtype}, but must be of a float type")
        rows, columns = given.shape
        shape = -(-rows // block_size), columns
        integers, zero_points = np.empty(given.shape, np.uint8), np.full(shape, MIDDLE, np.uint8)
        scales = np.empty(shape, np.float32 if given.dtype == np.float64 else given.dtype)
        for number, start in enumerate(range(0, rows, block_size)):
            block = given[start : start + block_size].astype(np.float32)
            if not np.isfinite(block).all():
                raise ArgumentError(f"'matrix' has a value that is not finite, in the {block_size} rows from {start}")
            low, high = np.minimum(block.min(axis=0), 0), np.maximum(block.max(axis=0), 0)
            # The largest magnitude takes the level -8, whatever its sign, so that none of the 16 is wasted.
            scales[number] = np.where(high > -low, high, low) / -MIDDLE if symmetric else high / 15 - low / 15
            scale = np.where(scales[number] == 0, 1, scales[number]).astype(np.float32)
            if not symmetric:
                zero_points[number] = np.clip(np.rint(-low / scale), 0, _LARGEST)
            integers[start : start + block_size] = np.clip(np.rint(block / scale) + zero_points[number], 0, _LARGEST)
        zeros = None if symmetric else zero_points
        return QuantisedWeights.from_integers(integers, scales, zeros, block_size=block_size)

    @staticmethod
    def from_integers(
        integers: ArrayLike, scales: ArrayLike, zero_points: ArrayLike | None = None, *, block_size: int = 32
    ) -> QuantisedWeights:
        """Packs a (K, N) matrix of integers from 0 to 15. The others have a row for each block."""
        _check_block_size(block_size)
        levels = _levels("integers", integers)
        words = np.zeros((-(-len(levels) // block_size) * block_size // PER_WORD, levels.shape[1]), np.uint32)
        for place in range(PER_WORD):
            rows = levels[place::PER_WORD]
            words[: len(rows)] |= rows.astype(np.uint32) << np.uint32(4 * place)
        factors = _matrix("scales", scales)
        factors = np.array(factors, np.float32 if factors.dtype == np.float64 else None, order="C")
        zeros = None if zero_points is None else _levels("zero_points", zero_points)
        return QuantisedWeights(words, factors, zeros, rows=len(levels), block_size=block_size)

    def to_device(self, device: Device | None = None) -> QuantisedWeights:
        """The same weights in device memory, so that a product does not send them each time."""
        queue = (device or Device.default()).queue
        arrays = {name: getattr(self, name) for name in ("words", "scales", "zero_points")}
        sent: Any = {name: mirror.to_device(queue, x) for name, x in arrays.items() if isinstance(x, np.ndarray)}
        return replace(self, **sent)


def _check_block_size(size: Any) -> None:
    if type(size) is not int or size <= 0 or size % 16:
        raise ArgumentError(f"'block_size' must be a positive multiple of 16, not {size!r}")


def _matrix(name: str, given: ArrayLike) -> NDArray[Any]:
    if hasattr(given, "base_data") or np.ndim(given) != 2:
        raise ArgumentError(f"{name!r} must be a NumPy array of two axes")
    return np.asarray(given)


def _levels(name: str, given: ArrayLike) -> NDArray[np.uint8]:
    array = _matrix(name, given)
    if array.dtype.kind not in "iu" or (array.size and not 0 <= array.min() <= array.max() <= _LARGEST):
        raise ArgumentError(f"{name!r} must hold integers from 0 to {_LARGEST}; add 8 to signed ones")
    return array.astype(np.uint8, order="C")
