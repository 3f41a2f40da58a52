"""NumPy arrays on their way to and from a device."""

from collections.abc import Sequence
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.errors import LimitError
from ckw_py.launching.memory_layout import MemoryLayout, array_at

_CACHE_LINE = 64
_SHARED_READ = cl.mem_flags.USE_HOST_PTR | cl.mem_flags.READ_ONLY
_SHARED_WRITTEN = cl.mem_flags.USE_HOST_PTR | cl.mem_flags.READ_WRITE


@lru_cache(maxsize=256)
def measures(layout: MemoryLayout) -> tuple[int, tuple[int, ...], int]:
    return layout.span_bytes, layout.byte_strides, layout.size


def empty(name: str, layout: MemoryLayout) -> NDArray[Any]:
    """A new array with a fresh layout, aligned as device memory is."""
    span_bytes, strides, _ = measures(layout)
    try:
        memory = np.empty(span_bytes + _CACHE_LINE, np.uint8)
    except MemoryError:
        raise LimitError(f"out of host memory: {name!r} needs {span_bytes:,} bytes") from None
    offset = -memory.__array_interface__["data"][0] % _CACHE_LINE + layout.offset * layout.dtype.itemsize
    return np.ndarray(layout.shape, layout.dtype.dtype, memory, offset, strides)


def aligned_copy(array: NDArray[Any]) -> NDArray[Any]:
    copy = empty("a copy", MemoryLayout.fresh(dtypes.BY_NUMPY[array.dtype], array.shape))
    copy[...] = array
    return copy


class SharedMemory(NamedTuple):
    """A buffer over the memory of one NumPy array, or of several that meet."""

    # The first of their slots, whose transfer makes the buffer.
    slot: int
    size: int
    written: bool
    # Whether the driver is known to work on that memory itself.
    is_in_place: bool


class Transfer(NamedTuple):
    """How one NumPy operand reaches the device, where it has `layout`."""

    name: str
    slot: int
    layout: MemoryLayout
    read: bool
    written: bool
    # A copy differs from the array's memory, or that has gaps which a download must not touch.
    repacked: bool
    # The layout's, worked out once.
    span_bytes: int
    # None if the device gets a copy.
    shared: SharedMemory | None = None

    def send(self, queue: cl.CommandQueue, values: Sequence[Any], slots: list[Any]) -> cl.Event | None:
        """Gives the event of any copy that it starts."""
        array = values[self.slot]
        if self.shared:
            slot, size, written, _ = self.shared
            if slot == self.slot:
                flags = _SHARED_WRITTEN if written else _SHARED_READ
                slots[slot] = cl.Buffer(queue.context, flags, hostbuf=self._bytes(array, size))
            else:
                slots[self.slot] = slots[slot]
        elif self.read:
            if self.repacked:
                original, array = array, empty(self.name, self.layout)
                array[...] = original
            return cl.enqueue_copy(queue, slots[self.slot], self._bytes(array, self.span_bytes), is_blocking=False)
        return None

    def receive(self, queue: cl.CommandQueue, values: Sequence[Any], slots: list[Any], after: cl.Event) -> cl.Event:
        array, buffer = values[self.slot], slots[self.slot]
        if self.shared and self.shared.is_in_place:
            return after
        if self.shared:
            # A driver may keep its own copy, which mapping brings back.
            mapping: Any = cl.enqueue_map_buffer(
                queue, buffer, cl.map_flags.READ, 0, (self.shared.size,), np.dtype(np.uint8), "C", None, [after], False
            )
            return mapping[0].base.release(queue, [mapping[1]])  # type: ignore[no-any-return]
        landing = empty(self.name, self.layout) if self.repacked else array
        event = cl.enqueue_copy(queue, self._bytes(landing, self.span_bytes), buffer, wait_for=[after])
        if self.repacked:
            array[...] = landing
        return event

    def _bytes(self, array: NDArray[Any], size: int) -> NDArray[Any]:
        if not self.layout.offset and array.nbytes == size and array.flags.forc:
            return array
        start = array.__array_interface__["data"][0] - self.layout.offset * array.itemsize
        return array_at(start, "|u1", (size,), None, owner=array)
