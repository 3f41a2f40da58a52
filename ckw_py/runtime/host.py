"""NumPy arrays on their way to and from a device."""

from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl
from numpy.typing import NDArray

from ckw_py.errors import LimitError
from ckw_py.launching.memory_layout import MemoryLayout, array_at

_CACHE_LINE = 64


def empty(name: str, layout: MemoryLayout) -> NDArray[Any]:
    """A new array with a fresh layout, aligned as device memory is."""
    try:
        memory = np.empty(layout.span_bytes + _CACHE_LINE, np.uint8)
    except MemoryError:
        raise LimitError(f"out of host memory: {name!r} needs {layout.span_bytes:,} bytes") from None
    offset = -memory.__array_interface__["data"][0] % _CACHE_LINE + layout.offset * layout.dtype.itemsize
    return np.ndarray(layout.shape, layout.dtype.dtype, memory, offset, layout.byte_strides)


class Transfer(NamedTuple):
    """How one NumPy operand reaches the device, where it has the fresh `layout`."""

    name: str
    slot: int
    layout: MemoryLayout
    read: bool
    written: bool
    # The device uses the array's own memory.
    shared: bool
    # The array's memory differs from the device's, or has gaps that a download must not touch.
    repacked: bool
    # From the first element back to the start of the memory, and that memory's length.
    offset_bytes: int
    span_bytes: int

    def send(self, queue: cl.CommandQueue, array: NDArray[Any], slots: list[Any]) -> None:
        if self.shared:
            access = cl.mem_flags.READ_WRITE if self.written else cl.mem_flags.READ_ONLY
            slots[self.slot] = cl.Buffer(queue.context, access | cl.mem_flags.USE_HOST_PTR, hostbuf=self._bytes(array))
        elif self.read:
            if self.repacked:
                original, array = array, empty(self.name, self.layout)
                array[...] = original
            cl.enqueue_copy(queue, slots[self.slot], self._bytes(array))

    def receive(self, queue: cl.CommandQueue, array: NDArray[Any], slots: list[Any], after: cl.Event) -> cl.Event:
        buffer = slots[self.slot]
        if self.shared:
            # A driver may keep its own copy, which mapping brings back.
            mapping: Any = cl.enqueue_map_buffer(
                queue, buffer, cl.map_flags.READ, 0, (self.span_bytes,), np.dtype(np.uint8), "C", None, [after], False
            )
            return mapping[0].base.release(queue, [mapping[1]])  # type: ignore[no-any-return]
        landing = empty(self.name, self.layout) if self.repacked else array
        event = cl.enqueue_copy(queue, self._bytes(landing), buffer, wait_for=[after])
        if self.repacked:
            array[...] = landing
        return event

    def _bytes(self, array: NDArray[Any]) -> NDArray[Any]:
        start = array.__array_interface__["data"][0] - self.offset_bytes
        return array_at(start, "|u1", (self.span_bytes,), None, owner=array)
