"""Tensors that stay on the device from one run of a network to the next."""

from math import prod
from typing import Any, NamedTuple

import numpy as np
import pyopencl as cl

from ckw_py.plan import Operand
from ckw_py.runtime import mirror
from ckw_py.runtime.backlog import flush_others
from ckw_py.runtime.store import Store


class Carried(NamedTuple):
    """A tensor of `shape` at the start of `array`, which is in C order and may have room to spare along one axis."""

    array: Any
    shape: tuple[int, ...]

    def moved(self, store: Store, port: Operand) -> "Carried":
        """A copy in new memory for `port`. The driver makes it, so that no kernel is built."""
        (source, shape), queue = self, store.device.queue
        axes = {n for room in (source.shape, port.shape) for n, extent in enumerate(shape) if room[n] != extent}
        if len(axes) > 1:
            return self.moved(store, Operand(port.name, port.dtype, shape)).moved(store, port)
        target: Any = store.empty(port)
        if not prod(shape):
            return Carried(target, shape)
        axis = min(axes, default=0)
        row, source_pitch, target_pitch = (
            prod(x[axis:]) * target.dtype.itemsize for x in (shape, source.shape, port.shape)
        )
        try:
            if isinstance(source, np.ndarray):
                source = mirror.to_device(queue, source)
            flush_others(source.events, queue)
            copy: Any = cl.enqueue_copy  # Its annotations leave out rectangles between buffers.
            event = copy(
                queue,
                target.base_data,
                source.base_data,
                src_origin=(source.offset, 0, 0),
                dst_origin=(0, 0, 0),
                region=(row, prod(shape[:axis]), 1),
                src_pitches=(source_pitch, 0),
                dst_pitches=(target_pitch, 0),
                wait_for=source.events,
            )
        except cl.Error as error:
            raise store.device._session.failure("the copy of a carried tensor", error) from error
        source.add_event(event)
        target.add_event(event)
        return Carried(target, shape)
