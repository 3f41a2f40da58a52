"""Where a model's large weights wait while the device has them in another form."""

import ctypes
import mmap
import sys
import tempfile
from collections.abc import Iterable
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ckw_py.dtypes import BY_NUMPY

_LEAST_BYTES = 2**17
# A CPU device works on them where they lie, which needs aligned addresses.
_ALIGNMENT_BYTES = 4096


class WeightMemory:
    """Maps a temporary file that has no name. The model's own files will not do: they may change, and are unaligned."""

    def __init__(self, weights: Iterable[tuple[str, NDArray[Any]]]) -> None:
        """Takes the weights one at a time. Those that cannot be written stay in ordinary memory."""
        self.arrays: dict[str, NDArray[Any]] = {}
        self._map: mmap.mmap | None = None
        file, end, places = None, 0, {}
        with ExitStack() as stack:
            for name, data in weights:
                self.arrays[name] = data
                if data.nbytes < _LEAST_BYTES or data.dtype not in BY_NUMPY:
                    continue
                with suppress(OSError):
                    file = file or stack.enter_context(tempfile.TemporaryFile(buffering=0))
                    start = file.seek(-(-end // _ALIGNMENT_BYTES) * _ALIGNMENT_BYTES)
                    left = np.ascontiguousarray(data).reshape(-1).view(np.uint8).data
                    while left:
                        left = left[file.write(left) :]
                    end, places[name] = start + data.nbytes, start
                    # This keeps only the type and the shape.
                    self.arrays[name] = np.broadcast_to(np.zeros((), data.dtype), data.shape)
            if file and end:
                self._map = mmap.mmap(file.fileno(), end, access=mmap.ACCESS_READ)
        for name, start in places.items():
            self.arrays[name] = np.ndarray(self.arrays[name].shape, self.arrays[name].dtype, self._map, start)

    def release(self) -> None:
        """Gives their pages back to the system. Any that are read again come back by themselves."""
        if self._map and hasattr(mmap, "MADV_DONTNEED"):
            with suppress(OSError):  # The process may have locked its memory.
                self._map.madvise(mmap.MADV_DONTNEED)
        # glibc holds on to the memory of the parsed file, which is as large as the weights.
        if self._map and sys.platform == "linux" and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(ctypes.c_size_t(0))
