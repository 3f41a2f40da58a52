"""Arrays on the device, with canaries on all sides."""

from typing import Any, Literal, TypeAlias

import numpy as np
import pyopencl as cl
import pyopencl.array
from numpy.typing import NDArray

from ckw_py import dtypes
from ckw_py.ir.variant import ALIGNMENT_BYTES

View: TypeAlias = Literal["dense", "aligned", "offset", "strided"]

MARGIN = 1024  # elements


def bits(array: NDArray[Any]) -> NDArray[Any]:
    return array.view(f"u{array.itemsize}")


def overwritten(name: str, strays: list[int]) -> str:
    places = f"from {strays[0]} to {strays[-1]} elements past its first"
    return f"{len(strays)} elements outside {name!r} were overwritten, {places}"


class GuardedArray:
    """`array` holds `contents`, `margin` elements from each end of a buffer. The rest of that is canaries."""

    def __init__(
        self, queue: cl.CommandQueue, contents: NDArray[Any], view: View, margin: int, rng: np.random.Generator
    ) -> None:
        self._queue, self._shape, itemsize = queue, contents.shape, contents.itemsize
        strides, span = _strides(contents.shape, view, ALIGNMENT_BYTES // itemsize)
        self._strides = tuple(stride * itemsize for stride in strides)
        backwards = sum(stride * max(n - 1, 0) for n, stride in zip(contents.shape, strides, strict=True) if stride < 0)
        self._first = margin + (view == "offset") - backwards
        # Canaries are random, so that one copied from another array still shows.
        self._sent = np.frombuffer(bytearray(rng.bytes((span + 2 * margin) * itemsize)), contents.dtype)
        if dtypes.as_dtype(contents.dtype).kind == "f":  # NaNs spoil whatever is computed from them.
            bits(self._sent)[...] |= bits(np.array(np.nan, contents.dtype))
        bits(self._inside(self._sent))[...] = bits(contents)
        self._buffer = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, self._sent.nbytes)
        cl.enqueue_copy(queue, self._buffer, self._sent).wait()
        self.array = pyopencl.array.Array(
            queue, self._shape, contents.dtype, data=self._buffer, offset=self._first * itemsize, strides=self._strides
        )

    def fetch(self) -> tuple[NDArray[Any], list[int]]:
        """What the array holds now, and how far from its first element each changed canary lies."""
        memory = np.empty_like(self._sent)
        cl.enqueue_copy(self._queue, memory, self._buffer, wait_for=self.array.events)
        changed = bits(memory) != bits(self._sent)
        np.ndarray(self._shape, bool, changed, self._first, [each // memory.itemsize for each in self._strides])[
            ...
        ] = 0
        return self._inside(memory), (np.flatnonzero(changed) - self._first).tolist()

    def _inside(self, memory: NDArray[Any]) -> NDArray[Any]:
        return np.ndarray(self._shape, memory.dtype, memory, self._first * memory.itemsize, self._strides)


def _strides(shape: tuple[int, ...], view: View, per_alignment: int) -> tuple[list[int], int]:
    """In elements, with the room that they need."""
    strides: list[int] = []
    step = 2 if view == "strided" else 1
    for extent in reversed(shape):
        strides.insert(0, step)
        step *= max(extent, 1)
        if view != "dense":
            step += per_alignment - step % per_alignment + (view != "aligned")
    if view == "strided" and len(shape) > 1:
        strides[0] *= -1
    return strides, step
