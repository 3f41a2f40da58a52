"""Device arrays of one shape, gathered one by one into the rows of another."""

from typing import Any

import pyopencl as cl
import pyopencl.array

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.plan import Operand
from ckw_py.runtime.store import Store


class Stack:
    """Its room doubles as it fills. The driver makes the copies, so that no kernel is built."""

    def __init__(self, store: Store, name: str) -> None:
        self._store, self._name, self._count = store, name, 0
        self._room: Any = None

    @property
    def array(self) -> pyopencl.array.Array:
        room = self._room
        shape = (self._count, *room.shape[1:])
        return pyopencl.array.Array(room.queue, shape, room.dtype, data=room.base_data, events=room.events)

    def append(self, row: Any) -> None:
        """`row` is in C order."""
        old = self._room
        if self._count and (row.dtype, row.shape) != (old.dtype, old.shape[1:]):
            raise ArgumentError(
                f"{self._name} must keep its type and shape, but goes from {old.dtype} {old.shape[1:]} "
                f"to {row.dtype} {row.shape}"
            )
        if not self._count or self._count == old.shape[0]:
            shape = (2 * self._count or 1, *row.shape)
            self._room = self._store.empty(Operand(self._name, dtypes.BY_NUMPY[row.dtype], shape))
            if self._count:
                self._copy(old, 0)
        self._copy(row, self._count * row.nbytes)
        self._count += 1

    def _copy(self, source: Any, offset: int) -> None:
        if not source.size:
            return
        device, room = self._store.device, self._room
        try:
            event = cl.enqueue_copy(
                device.queue,
                room.base_data,
                source.base_data,
                byte_count=source.nbytes,
                src_offset=source.offset,
                dst_offset=offset,
                wait_for=source.events + room.events,
            )
        except cl.Error as error:
            raise device._session.failure(f"the copy of {self._name}", error) from error
        source.add_event(event)
        room.add_event(event)
