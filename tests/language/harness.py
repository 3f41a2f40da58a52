"""Runs kernels on arrays that have canaries on every side, and compares the results with NumPy's."""

import itertools
import sys

import numpy as np
import pyopencl as cl
import pyopencl.array

import ckw_py as ckw

CANARY_BYTE = 0x5B
MARGIN = 2
# Wider than any vector.
X_MARGIN = 17


def extents(tile):
    return sorted({1, max(tile - 1, 1), tile, tile + 1, 2 * tile + 3})


def shapes(*tile):
    return itertools.product(*map(extents, tile))


def numbered(*shape, dtype=np.float32):
    """Distinct values from 1 on, which floats hold and add exactly."""
    return np.arange(1, np.prod(shape, dtype=int) + 1).reshape(shape).astype(dtype)


def scrambled(*shape, dtype=np.float32):
    """Small integers of both signs."""
    return np.random.default_rng(shape).integers(-9, 10, shape).astype(dtype)


def window(array, origin, shape, **padding):
    """A block that may hang over the edges, by way of numpy.pad."""
    reach = max(map(abs, origin)) + max(shape)
    padded = np.pad(array, reach, **padding)
    return padded[tuple(slice(reach + at, reach + at + length) for at, length in zip(origin, shape, strict=True))]


class Framed:
    """An array on the device, in the middle of a buffer of canaries. A dense one has no gaps between its rows."""

    def __init__(self, queue, array, dense):
        margins = [MARGIN] * (array.ndim - 1) + [X_MARGIN] * (array.ndim > 0)
        if dense or not margins:
            outer, inner = [array.size + 128], slice(64, 64 + array.size)
        else:
            outer = [length + 2 * margin for length, margin in zip(array.shape, margins, strict=True)]
            inner = tuple(slice(margin, -margin) for margin in margins)
        self._bytes = np.full(np.prod(outer) * array.itemsize, CANARY_BYTE, np.uint8)
        self._view = self._bytes.view(array.dtype).reshape(outer)[inner].reshape(array.shape)
        self._view[...] = array
        self._queue = queue
        self._buffer = cl.Buffer(queue.context, cl.mem_flags.COPY_HOST_PTR, hostbuf=self._bytes)
        offset = self._view.ctypes.data - self._bytes.ctypes.data
        self.on_device = cl.array.Array(
            queue, array.shape, array.dtype, strides=self._view.strides, data=self._buffer, offset=offset
        )

    def read(self, name):
        cl.enqueue_copy(self._queue, self._bytes, self._buffer)
        result = self._view.copy()
        self._view[...] = canaries(result.shape, result.dtype)
        assert (self._bytes == CANARY_BYTE).all(), f"something was written outside {name!r}, of shape {result.shape}"
        return result


def canaries(shape, dtype):
    return (
        np.frombuffer(bytes([CANARY_BYTE]) * np.dtype(dtype).itemsize, dtype)
        .repeat(np.prod(shape, dtype=int))
        .reshape(shape)
    )


class Runner:
    def __init__(self, device, kernel, **options):
        self.kernel = kernel
        self._queue, self._compiled = device.queue, device.compile(kernel, **options)
        self._arguments = {argument.name: argument for argument in kernel.arguments}

    def run(self, given, dense=False):
        """What each tensor holds after one launch."""
        frames = {
            name: Framed(self._queue, np.asarray(value, self._arguments[name].dtype.dtype), dense)
            for name, value in given.items()
            if hasattr(self._arguments[name], "shape")
        }
        self._compiled(**given | {name: frame.on_device for name, frame in frames.items()})
        self._queue.finish()
        return {name: frame.read(name) for name, frame in frames.items()}

    def check(self, given, rtol=0, dense=False, **expected):
        """Outputs that are not given start as canaries."""
        expected = {name: np.asarray(value, self._arguments[name].dtype.dtype) for name, value in expected.items()}
        blanks = {name: canaries(value.shape, value.dtype) for name, value in expected.items()}
        results = self.run(blanks | given, dense)
        context = {name: np.shape(value) or value for name, value in given.items()}
        for name, value in expected.items():
            assert_same(results[name], value, rtol, f"{name!r}, given {context}")


def assert_same(actual, expected, rtol, label):
    if expected.dtype.kind in "biu":
        np.testing.assert_array_equal(actual, expected, err_msg=label)
        return
    actual, expected = actual.astype(np.float64), expected.astype(np.float64)
    np.testing.assert_allclose(actual, expected, rtol=rtol, err_msg=label)
    zeros = expected == 0
    np.testing.assert_array_equal(np.signbit(actual[zeros]), np.signbit(expected[zeros]), err_msg=f"zeros of {label}")


class Probe:
    """Many checks for the price of one build: one work-item, or one group, loads tiles and stores results."""

    WIDTH = 64

    def __init__(self, device, group=None):
        self._device, self.w = device, ckw.KernelWriter("probe")
        self.w.launch(group or 1, group=group)
        self._tensors, self._rows, self._expected = {}, {}, []

    def tile(self, values, dtype=None, layout=None):
        """Comes from memory, so that nothing is folded while recording."""
        array = np.asarray(values, dtype)
        tensor, row = self._place("input", array)
        return tensor.sampler(array.shape, layout=layout, edges=ckw.Edge.UNCHECKED).load((row, 0))

    def expect(self, tile, values, rtol=0):
        """Checks the shape and the type too, where `values` comes from NumPy."""
        array = np.asarray(values, None if isinstance(values, np.ndarray | np.generic) else tile.dtype.dtype)
        assert (tile.shape, tile.dtype.dtype) == (array.shape, array.dtype)
        tensor, row = self._place("output", array)
        tensor.sampler(array.shape, layout=tile.layout, edges=ckw.Edge.UNCHECKED).store((row, 0), tile)
        self._expected.append((tensor.name, row, np.atleast_2d(array), rtol, f"line {sys._getframe(1).f_lineno}"))

    def check(self):
        given = {name: np.array(rows) for name, rows in self._rows.items()}
        given |= {name: canaries(given[name].shape, given[name].dtype) for name, *_ in self._expected}
        results = Runner(self._device, self.w.finish()).run(given)
        assert self._expected
        for name, row, array, rtol, label in self._expected:
            assert_same(results[name][row : row + len(array), : array.shape[1]], array, rtol, label)

    def _place(self, access, array):
        name = f"{access}_{array.dtype}"
        if name not in self._tensors:
            self._tensors[name] = getattr(self.w, access)(name, array.dtype, (f"{name}_rows", self.WIDTH))
        rows, matrix = self._rows.setdefault(name, []), np.atleast_2d(array)
        rows.extend(np.pad(matrix, [(0, 0), (0, self.WIDTH - matrix.shape[1])]))
        return self._tensors[name], len(rows) - len(matrix)
