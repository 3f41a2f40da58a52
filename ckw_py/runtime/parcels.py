"""A network's small NumPy arrays, copied to or from a GPU as one. Each copy costs as much as a few launches."""

from collections.abc import Container, Sequence
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ckw_py.runtime.host import Transfer
from ckw_py.sizes import any_free, capacity

# Past this, moving an array into a parcel takes longer than a copy of its own.
_MOST_BYTES = 256 * 1024
_ALIGNMENT_BYTES = 128


class Parcel(NamedTuple):
    """It stands for the transfers of whole arrays in C order."""

    # The first of their slots, which gets the buffer.
    slot: int
    span_bytes: int
    written: bool
    # Each has a slot, and the element at which its array starts.
    parts: tuple[tuple[int, int], ...]

    def send(self, queue: cl.CommandQueue, values: Sequence[Any], slots: list[Any]) -> cl.Event | None:
        for slot, _ in self.parts:
            slots[slot] = slots[self.slot]
        if self.written:
            return None
        memory = np.empty(self.span_bytes, np.uint8)
        for slot, start in self.parts:
            array = values[slot]
            np.ndarray(array.shape, array.dtype, memory, start * array.itemsize)[...] = array
        return cl.enqueue_copy(queue, slots[self.slot], memory, is_blocking=False)

    def receive(self, queue: cl.CommandQueue, values: Sequence[Any], slots: list[Any], after: cl.Event) -> cl.Event:
        """Views of the parcel would save a copy, but whoever kept one output would keep them all."""
        event = cl.enqueue_copy(
            queue, memory := np.empty(self.span_bytes, np.uint8), slots[self.slot], wait_for=[after]
        )
        for slot, start in self.parts:
            array = values[slot]
            array[...] = np.ndarray(array.shape, array.dtype, memory, start * array.itemsize)
        return event


def parcels_of(transfers: Sequence[Transfer], unmovable_slots: Container[int]) -> list[Parcel]:
    """At most one each way. Arrays of fixed size come first, so that their kernels' arguments seldom change."""
    small = [x for x in transfers if capacity(x.span_bytes) <= _MOST_BYTES and x.slot not in unmovable_slots]
    small.sort(key=lambda each: any_free(each.span_bytes))
    parcels = []
    for written in (False, True):
        parts, units = [], 0
        for each in (x for x in small if x.written == written):
            parts.append((each.slot, units * (_ALIGNMENT_BYTES // each.layout.dtype.itemsize)))
            units += -(-each.span_bytes // _ALIGNMENT_BYTES)
        if len(parts) > 1:
            parcels.append(Parcel(parts[0][0], units * _ALIGNMENT_BYTES, written, tuple(parts)))
    return parcels
