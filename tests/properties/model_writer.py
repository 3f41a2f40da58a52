"""What one work-item does, in plain Python. Blocks that it would skip still run here, but change nothing."""

import contextlib
import operator
import re

import numpy as np

import ckw_py as ckw

from .model import COMBINERS, HALVES, PAD_MODES, PRELUDES, Tile, redirected


def index(number):
    return Tile(np.int64(number))


class Writer:
    def __init__(self, arguments, origin):
        self._arguments, self._origin = arguments, origin
        self._dims = {}
        self._branch_taken = self._skipping = False
        self._jump = None

    @property
    def is_running(self):
        return not (self._skipping or self._jump)

    def input(self, name, dtype, shape):
        self._dims.update(zip(shape, self._arguments[name].shape, strict=True))
        return Tensor(self, self._arguments[name], dtype)

    inout = input

    def private(self, name, dtype, shape):
        return Tensor(self, np.zeros(shape, dtype.dtype), dtype)

    def scalar(self, name, dtype):
        return Tile(np.array(self._arguments[name], dtype.dtype))

    def dim(self, name):
        return index(self._dims[name])

    def grid(self, sampler, group=None):
        return map(index, self._origin)

    def constant(self, value, dtype):
        return Tile(np.array(value, dtype.dtype), dtype)

    def indices(self, like):
        return [Tile(each.astype(np.int32)) for each in np.indices(like.shape, sparse=True)]

    def var(self, value, like=None, dtype=None):
        value = value if like is None else Tile(np.full(like.shape, value, dtype.dtype))
        return Var(self, value if isinstance(value, Tile) else index(value))

    def prelude(self, code):
        """The model has each function in NumPy."""

    def raw(self, code, out, a, b):
        _, function = PRELUDES[re.fullmatch(r"\$out = (\w+)\(\$a, \$b\);", code)[1]]
        out[...] = Tile(function(a.array, b.array))

    def range(self, start, stop, step):
        for counter in range(start, stop, step) if self.is_running and operator.index(step) else ():
            yield index(counter)
            jump, self._jump = self._jump, None
            if jump == "break":
                return

    def loop(self):
        return self.range(0, 2**62, 1)

    def when(self, condition):
        self._branch_taken = False
        return self.elsewhen(condition)

    @contextlib.contextmanager
    def elsewhen(self, condition):
        holds, taken, skipping = condition is True or bool(condition.array), self._branch_taken, self._skipping
        self._skipping = skipping or taken or not holds
        yield
        self._skipping, self._branch_taken = skipping, taken or holds

    def otherwise(self):
        return self.elsewhen(True)

    def break_(self):
        self._jump = "break" if self.is_running else self._jump

    def continue_(self):
        self._jump = "continue" if self.is_running else self._jump


class Var(Tile):
    def __init__(self, writer, value):
        super().__init__(value.array, ckw.f32 if value.dtype in HALVES else value.dtype)
        self._writer = writer

    def __setitem__(self, key, value):
        if self._writer.is_running:
            super().__setitem__(key, value)


class Tensor:
    def __init__(self, writer, array, dtype):
        self.writer, self.array, self.dtype = writer, array, dtype
        self.shape = tuple(map(index, array.shape))

    def sampler(self, shape, *, collapse=False, layout=None, **rules):
        return Sampler(self, shape, collapse, rules)


def _elements(indices):
    """The shape that they broadcast to, and each position in it with its coordinates."""
    arrays = np.broadcast_arrays(*(getattr(each, "array", each) for each in indices))
    return arrays[0].shape, [(at, [int(each[at]) for each in arrays]) for at in np.ndindex(*arrays[0].shape)]


def _unmasked(shape, places, mask):
    wanted = np.broadcast_to(True if mask is None else mask.array, shape)
    return [(at, place) for at, place in places if wanted[at]]


class Sampler:
    def __init__(self, tensor, shape, collapse, rules):
        self._tensor, self.shape = tensor, shape
        self._extents = list(tensor.array.shape)
        names = ["batch"] * len(self._extents) + ["z", "y", "x"]
        self._rules = [rules.get(name, ckw.Edge.fill(0)) for name in names[3:]]
        if collapse:
            self._extents[-3:-1] = [self._extents[-3] * self._extents[-2]]
            del self._rules[-3]

    def load(self, origin, mask=None, other=0, step=1, rows=None):
        return self._read(self.shape, self._places(origin, step, rows), mask, other)

    def gather(self, indices, mask=None, other=0):
        return self._read(*_elements(indices), mask, other)

    def _read(self, shape, places, mask, other):
        tile = np.full(shape, other, self._tensor.dtype.dtype)
        array = self._tensor.array.reshape(self._extents)
        for at, place in _unmasked(shape, places, mask):
            place = [self._redirected(axis, coordinate) for axis, coordinate in enumerate(place)]
            outside = self._outside(place)
            tile[at] = self._rules[outside[-1]].value if outside else array[tuple(place)]
        return Tile(tile, self._tensor.dtype)

    def valid(self, origin, step=1, rows=None):
        flags = np.zeros(self.shape, bool)
        for at, place in self._places(origin, step, rows):
            flags[at] = not self._outside(place)
        return Tile(flags)

    def store(self, origin, tile, step=1, rows=None, mask=None):
        self._write(self.shape, self._places(origin, step, rows), tile, mask)

    def scatter(self, indices, tile, mask=None):
        self._write(*_elements(indices), tile, mask)

    def atomic(self, operation, origin, tile, step=1, rows=None, mask=None, expected=None):
        array, old = self._tensor.array, np.zeros(self.shape, self._tensor.dtype.dtype)
        places = _unmasked(self.shape, self._places(origin, step, rows), mask)
        for at, place in places if self._tensor.writer.is_running else ():
            if not self._outside(place):
                cell, given = np.ravel_multi_index(place, self._extents), tile.array[at]
                old[at] = array.flat[cell]
                if operation in COMBINERS:
                    array.flat[cell] = COMBINERS[operation](old[at], given)
                elif operation == "exchange" or old[at].tobytes() == expected.array[at].tobytes():
                    array.flat[cell] = given
        return Tile(old)

    def _write(self, shape, places, tile, mask):
        if not self._tensor.writer.is_running:
            return
        array, stored = self._tensor.array, np.broadcast_to(tile.stored(), shape)
        for at, place in _unmasked(shape, places, mask):
            if not self._outside(place):
                array.flat[np.ravel_multi_index(place, self._extents)] = stored[at]

    def _places(self, origin, step, rows):
        """Each position in the tile with its coordinates, of which a row of padding has None."""
        origin = list(map(operator.index, origin))
        stepped = max(len(origin) - 2, 0)
        for at in np.ndindex(*self.shape):
            place = list(origin)
            row, column = (0, *at, 0)[:2] if len(at) < 2 else at
            row, column = (column, 0) if len(origin) == 1 else (row, column)
            place[-1] += column
            if rows is None:
                place[stepped] += row * operator.index(step)
            else:
                entry = rows.array.item(row)
                place[stepped] = None if entry == -1 else place[stepped] + entry
            yield at, place

    def _redirected(self, axis, coordinate):
        rule = repr(self._rules[axis]).removeprefix("Edge.")
        if coordinate is None or rule not in PAD_MODES:
            return coordinate
        return int(redirected(rule, coordinate, self._extents[axis]))

    def _outside(self, place):
        axes = [axis for axis, at in enumerate(place) if at is None or not 0 <= at < self._extents[axis]]
        # The model runs first, so such a program never reaches a GPU, whose context it would kill.
        assert not any(self._rules[axis] == ckw.Edge.UNCHECKED for axis in axes), "an unchecked access is outside"
        return axes
