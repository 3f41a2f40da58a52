"""Copies between host and device that keep an array's strides, which PyOpenCL's own do not."""

from typing import Any

import numpy as np
import pyopencl as cl
import pyopencl.array
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.runtime.arguments import SVM_TYPES
from ckw_py.runtime.backlog import flush_others


def to_host(queue: cl.CommandQueue, array: Any) -> NDArray[Any]:
    """What a device array holds once its pending work is done. A NumPy array is returned as it is."""
    if isinstance(array, np.ndarray | np.generic):
        return np.asarray(array)
    before, span = _reach(array)
    memory = np.empty(span, np.uint8)
    if span:
        start, data = array.offset - before, array.base_data
        if isinstance(data, SVM_TYPES):
            data = data.as_buffer(queue.context)
        flush_others(array.events, queue)
        cl.enqueue_copy(queue, memory, data, src_offset=start, wait_for=array.events)
    return np.ndarray(array.shape, array.dtype, memory, before, array.strides)


def to_device(queue: cl.CommandQueue, array: NDArray[Any], skew: int = 0) -> pyopencl.array.Array:
    """A copy whose first element lies `skew` bytes past an aligned address."""
    before, span = _reach(array)
    offset = before + (skew - before) % ALIGNMENT_BYTES
    buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, offset - before + max(span, 1))
    copy = pyopencl.array.Array(queue, array.shape, array.dtype, data=buffer, offset=offset, strides=array.strides)
    overwrite(queue, copy, array)
    return copy


def overwrite(queue: cl.CommandQueue, array: Any, values: NDArray[Any]) -> None:
    """Sets a device array that has its buffer to itself: any gaps between its elements are cleared."""
    before, span = _reach(array)
    if span:
        memory = np.zeros(span, np.uint8)
        np.ndarray(array.shape, array.dtype, memory, before, array.strides)[...] = values
        flush_others(array.events, queue)
        # A blocking write may return before it is done, and another queue may read the array next.
        cl.enqueue_copy(queue, array.base_data, memory, dst_offset=array.offset - before, wait_for=array.events).wait()


def _reach(array: Any) -> tuple[int, int]:
    """The bytes before the first element, and those from the lowest element to the end of the highest."""
    in_bytes = MemoryLayout.fresh(dtypes.u8, (*array.shape, array.dtype.itemsize), (*array.strides, 1))
    return in_bytes.offset, in_bytes.span
