"""Where an array's elements lie in its memory."""

from __future__ import annotations

import math
from types import SimpleNamespace
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from ckw_py.dtypes import DType
from ckw_py.ir.variant import ALIGNMENT_BYTES, TensorForm
from ckw_py.sizes import example, surely_equal, surely_multiple

# Deciding overlap exactly is NP-complete. Past this effort, arrays are taken to overlap.
_OVERLAP_EFFORT = 100_000


class MemoryLayout(NamedTuple):
    """Strides and offset count elements, the offset from the start of the memory."""

    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0
    # The memory's address, modulo ALIGNMENT_BYTES.
    skew: int = 0

    @staticmethod
    def fresh(dtype: DType, shape: tuple[int, ...], strides: tuple[int, ...] | None = None) -> MemoryLayout:
        """A layout that starts at the start of new memory, in C order unless `strides` are given."""
        if strides is None:
            return MemoryLayout(dtype, shape, c_strides(shape))
        layout = MemoryLayout(dtype, shape, strides)
        return layout._replace(offset=-layout.bounds[0])

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def bounds(self) -> tuple[int, int]:
        """The lowest element's position, and one past the highest's."""
        if not self.size:
            return self.offset, self.offset
        reaches = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        low = self.offset + sum(reach for reach in reaches if reach < 0)
        return low, low + sum(map(abs, reaches)) + 1

    @property
    def span(self) -> int:
        low, high = self.bounds
        return high - low

    @property
    def span_bytes(self) -> int:
        return self.span * self.dtype.itemsize

    @property
    def byte_strides(self) -> tuple[int, ...]:
        return tuple(stride * self.dtype.itemsize for stride in self.strides)

    def has_strides(self, strides: tuple[int, ...]) -> bool:
        axes = zip(self.shape, self.strides, strides, strict=True)
        return not self.size or all(extent == 1 or own == other for extent, own, other in axes)

    def normalised(self) -> MemoryLayout:
        """The same elements, with the most convenient value for each stride that does not matter."""
        if not self.size:
            strides = [0] * len(self.shape)
            return MemoryLayout(self.dtype, self.shape, (*strides[1:], 1) if strides else ())
        strides = [0 if extent == 1 else stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        if self.shape[-1:] == (1,):
            strides[-1] = 1
        if len(strides) >= 3 and self.shape[-2] == 1:
            strides[-2] = strides[-3]
        elif len(strides) >= 3 and self.shape[-3] == 1:
            strides[-3] = self.shape[-2] * strides[-2]
        return self._replace(strides=tuple(strides))

    def form(self) -> TensorForm:
        """What a kernel may assume of a normalised layout."""
        contiguous = self.strides[-1:] in ((), (1,))
        # A driver may copy host memory to an aligned place, so a skew and an offset cannot make up for each other.
        addresses = (self.skew, self.offset * self.dtype.itemsize, *self.byte_strides[:-1])
        return TensorForm(
            contiguous=contiguous,
            aligned=contiguous and all(surely_multiple(address, ALIGNMENT_BYTES) for address in addresses),
            joined=len(self.shape) >= 3 and surely_equal(self.strides[-3], self.shape[-2] * self.strides[-2]),
            forward=all(n == 1 or (n and stride > 0) for n, stride in zip(self.shape, self.strides, strict=True)),
            whole_chunks=surely_multiple(math.prod(self.shape[-1:]) * self.dtype.itemsize, ALIGNMENT_BYTES),
        )

    def overlaps(self, other: MemoryLayout, distance: int) -> bool:
        """Whether the two share a byte, when `other`'s first element lies `distance` bytes past ours."""
        return _share_memory(self._stand_in(0), other._stand_in(distance))

    def overlaps_itself(self) -> bool:
        if not self.size or all(map(surely_equal, self.strides, c_strides(self.shape))):
            return False
        # Two indices of one element first differ on some axis, and can be shifted so that one is 0 up to there.
        array = self._stand_in(0)
        for _ in self.shape:
            if _share_memory(array[:1], array[1:]):
                return True
            array = array[0, ...]  # The ellipsis gives a view, where a scalar would be read.
        return False

    def _stand_in(self, address: int) -> NDArray[Any]:
        """An array over memory that is not there. Only its addresses may be used."""
        shape, strides = tuple(map(example, self.shape)), tuple(map(example, self.byte_strides))
        return array_at(2**60 + example(address), f"|V{self.dtype.itemsize}", shape, strides, owner=None)


def c_strides(shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(math.prod(shape[axis + 1 :]) for axis in range(len(shape)))


def array_at(
    address: int, type_code: str, shape: tuple[int, ...], strides: tuple[int, ...] | None, owner: object
) -> NDArray[Any]:
    interface = {"version": 3, "data": (address, False), "typestr": type_code, "shape": shape, "strides": strides}
    return np.asarray(SimpleNamespace(__array_interface__=interface, owner=owner))


def _share_memory(first: NDArray[Any], second: NDArray[Any]) -> bool:
    try:
        return np.shares_memory(first, second, max_work=_OVERLAP_EFFORT)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
