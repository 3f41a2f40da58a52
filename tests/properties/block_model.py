"""What a block program means, in NumPy alone. It runs once for each block, with Python's own control flow."""

import functools
import itertools
import re
from types import SimpleNamespace

import numpy as np

from .model import COMBINERS, PAD_MODES, normal_to_truncate, redirected, uniform

# Sums of integers below this are exact in f32, in any order.
_EXACT = 2**23
_CONTROL_FLOW = {
    r"with w\.when\((.*)\):": r"if \1:",
    r"with w\.elsewhen\((.*)\):": r"elif \1:",
    r"with w\.otherwise\(\):": "else:",
    r"w\.(break|continue|return)_\(\)": r"\1",
}
DTYPES = {"bool_": np.bool_, "i8": np.int8, "i32": np.int32, "i64": np.int64}
DTYPES |= {"f16": np.float16, "f32": np.float32, "f64": np.float64}


class Inexact(Exception):
    """The result could depend on the order of a sum."""


def _checked(array):
    if array.dtype.kind == "f" and not (np.abs(np.asarray(array)) < _EXACT).all():
        raise Inexact
    return array


def block(value, dtype=None):
    """A copy. f16 is a storage type, so it is rounded and then held as f32."""
    array = np.array(value, dtype)
    return _checked(array.astype(np.float32) if array.dtype == np.float16 else array).view(Block)


class Block(np.ndarray):
    """A tile or a variable. No part of one is a view."""

    def __array_wrap__(self, array, *_):
        return block(array)

    def __getitem__(self, key):
        return block(np.asarray(self)[key])

    def __setitem__(self, key, value):
        np.asarray(self)[key] = value

    def __matmul__(self, other):
        _checked(np.abs(np.asarray(self)) @ np.abs(np.asarray(other)))
        return block(np.asarray(self) @ np.asarray(other))

    @property
    def T(self):
        return block(np.asarray(self).T)

    def astype(self, dtype):
        return block(np.asarray(self).astype(dtype))

    def sum(self, axis=None, keepdims=False):
        _checked(np.abs(np.asarray(self)).sum(axis))
        return block(np.asarray(self).sum(axis, keepdims=keepdims))

    def view(self, dtype):
        return block(np.ascontiguousarray(self).view(dtype))

    def reshape(self, shape):
        return block(np.asarray(self).reshape(shape))

    def cumsum(self, axis):
        _checked(np.abs(np.asarray(self)).sum(axis))
        return block(np.asarray(self).cumsum(axis))

    def argmax(self, axis, keepdims=False):
        return block(np.asarray(self).argmax(axis, keepdims=keepdims))

    def argmin(self, axis, keepdims=False):
        return block(np.asarray(self).argmin(axis, keepdims=keepdims))

    def mma(self, left, right):
        self += left.astype(self.dtype) @ right.astype(self.dtype)


def _fill(value):
    return SimpleNamespace(rule=None, value=value)


class Sampler:
    def __init__(self, array, shape, x=None, y=None):
        self._array, self.shape = array, tuple(map(int, shape))
        self._edges = [edge or _fill(0) for edge in [*[None] * array.ndim, y, x][-array.ndim :]]

    def _places(self, origin, step=1, rows=None):
        """For each of the tensor's axes and each element: its coordinate, and whether that is inside."""
        rank = self._array.ndim
        tile = (*[1] * rank, *self.shape)[-rank:]
        offsets, padding = [np.arange(n) for n in tile], [np.zeros(n, bool) for n in tile]
        y = max(rank - 2, 0)
        offsets[y] = offsets[y] * int(step) if rows is None else np.asarray(rows, np.int64).ravel()
        padding[y] = padding[y] if rows is None else offsets[y] == -1
        for axis, (start, length) in enumerate(zip(origin, self._array.shape, strict=True)):
            at, is_padding = (
                np.broadcast_to(np.expand_dims(each, [n for n in range(rank) if n != axis]), tile).reshape(self.shape)
                for each in (int(start) + offsets[axis], padding[axis])
            )
            yield at, (at >= 0) & (at < length) & ~is_padding, is_padding

    def valid(self, origin, **options):
        return block(np.all([inside for _, inside, _ in self._places(origin, **options)], axis=0))

    def _elements(self, indices):
        for at, length in zip(np.broadcast_arrays(*indices), self._array.shape, strict=True):
            yield at, (at >= 0) & (at < length), np.zeros(at.shape, bool)

    def load(self, origin, mask=True, other=0, **options):
        return self._read(list(self._places(origin, **options)), mask, other)

    def gather(self, indices, mask=True, other=0):
        return self._read(list(self._elements(indices)), mask, other)

    def scatter(self, indices, tile, mask=True):
        places, insides, _ = zip(*self._elements(indices), strict=True)
        chosen = np.all(insides, axis=0) & np.asarray(mask)
        self._array[tuple(at[chosen] for at in places)] = np.broadcast_to(np.asarray(tile), chosen.shape)[chosen]

    def _read(self, places, mask, other):
        array = self._array
        axes = zip(places, self._edges, array.shape, strict=True)
        nearest = tuple(redirected(edge.rule or "CLAMP", at, n) for (at, _, _), edge, n in axes)
        tile = array[nearest] if array.size else np.zeros(places[0][0].shape, array.dtype)
        for (_, inside, is_padding), edge in zip(places, self._edges, strict=True):
            tile = np.where(is_padding if edge.rule else ~inside, array.dtype.type(edge.value), tile)
        return block(np.where(mask, tile, np.asarray(other).astype(array.dtype)))

    def store(self, origin, tile, mask=True, **options):
        chosen, places, values = self._written(origin, tile, mask, options)
        self._array[places] = values[chosen]

    def atomic(self, operation, origin, tile, mask=True, expected=None, **options):
        chosen, places, values = self._written(origin, tile, mask, options)
        old = np.zeros(self.shape, self._array.dtype)
        old[chosen] = self._array[places]
        if operation == "exchange":
            self._array[places] = values[chosen]
        elif operation == "compare_exchange":
            if old.dtype.kind == "f" and (np.asarray(expected) == 0).any():
                raise Inexact  # The bits of a zero depend on the order of a sum.
            self._array[places] = np.where(old == np.asarray(expected), values, old)[chosen]
        else:
            _checked(np.abs(values[chosen]).sum())
            COMBINERS[operation].at(self._array, places, values[chosen].astype(old.dtype))
        return block(old)

    def _written(self, origin, tile, mask, options):
        chosen = np.asarray(self.valid(origin, **options)) & np.asarray(mask)
        places = tuple(at[chosen] for at, _, _ in self._places(origin, **options))
        return chosen, places, np.broadcast_to(np.asarray(tile), self.shape)


class Writer:
    """For one block. Afterwards, `origins` are those of all blocks."""

    def __init__(self, origin):
        self._origin, self.origins = origin, []

    def grid(self, sampler):
        lengths = sampler._array.shape
        tile = (*[1] * len(lengths), *sampler.shape)[-len(lengths) :]
        # A whole dim is one block, even if it is empty.
        starts = [[0] if n == size else range(0, n, size) for n, size in zip(lengths, tile, strict=True)]
        self.origins = list(itertools.product(*starts))
        if self._origin is None:
            raise _GridKnown
        return tuple(map(block, self._origin))

    def range(self, *bounds, unroll=0):
        return map(block, range(*map(int, bounds)))

    def loop(self):
        return map(block, itertools.count())

    def var(self, value, shape, dtype):
        return block(np.broadcast_to(value, tuple(map(int, shape))), dtype)

    def indices(self, like):
        return [block(each, np.int32) for each in np.indices(like.shape, sparse=True)]

    def constant(self, value, dtype):
        return block(value, dtype)


class _GridKnown(Exception):
    pass


def as_function(program, names):
    exec("def program():\n" + re.sub(r"(?m)^", "    ", program), names)
    return names["program"]


def run(program, arrays, block_sizes):
    """Updates `arrays` in place."""
    for pattern, python in _CONTROL_FLOW.items():
        program = re.sub(pattern, python, program)
    functions = {"where": np.where, "minimum": np.minimum, "maximum": np.maximum, "clip": np.clip}
    functions |= {"exp2": np.exp2, "rint": np.rint, "uniform": uniform, "multiply_add": lambda a, b, c: a * b + c}
    functions |= {"concatenate": np.concatenate, "normal": normal_to_truncate}
    names = {
        **DTYPES,
        **{name: lambda *operands, f=f: block(f(*operands)) for name, f in functions.items()},
        "fill": _fill,
        **{rule: SimpleNamespace(rule=rule, value=0) for rule in PAD_MODES},
        **dict.fromkeys(("SKIP", "UNCHECKED"), _fill(0)),
        "dims": lambda access, **lengths: map(block, lengths.values()),
        "block_size": lambda name, pinned=None: block(pinned or block_sizes[name]),
        "scalar": lambda name, dtype, value: block(value, dtype),
        "tensor": lambda name, *_: SimpleNamespace(sampler=functools.partial(Sampler, arrays[name])),
        "report": lambda *_: None,
        "w": Writer(None),
    }
    function = as_function(program, names)
    try:
        function()
    except _GridKnown:
        for origin in names["w"].origins:
            names["w"] = Writer(origin)
            function()
