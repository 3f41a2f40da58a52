"""Strided views of a plan's operands and temporaries."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from itertools import zip_longest
from math import inf
from typing import NamedTuple, TypeAlias

from ckw_py.dtypes import DType, promote
from ckw_py.errors import ArgumentError
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.launching.memory_layout import c_strides
from ckw_py.sizes import surely_equal, surely_multiple


class Array(NamedTuple):
    """A `View` while its plan is made, with the type and alignment that choose kernels. Strides count elements."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    starts_aligned: bool = True
    # Elements from the first of the operand or temporary to the first of this view.
    offset: int = 0
    # Whether it is a model's weight. Steps that read only those run once, so packing it costs nothing.
    is_constant: bool = False

    @staticmethod
    def fresh(name: str, dtype: DType, shape: tuple[int, ...]) -> Array:
        return Array(name, dtype, shape, c_strides(shape))

    @property
    def T(self) -> Array:
        """With the last two axes swapped."""
        *outer, y, x = range(len(self.shape))
        return self.take([*outer, x, y])

    @property
    def has_contiguous_rows(self) -> bool:
        return self.strides[-1] == 1 or self.shape[-1] == 1

    @property
    def has_aligned_rows(self) -> bool:
        """Whether staging can copy it at full speed."""
        outer = zip(self.shape, self.strides[:-1], strict=False)
        return self.moves_in_vectors and all(stride > 0 for n, stride in outer if n > 1)

    def take(self, axes: list[int | None]) -> Array:
        """These axes, in this order; None adds one of extent 1. An axis that is left out stays at index 0."""
        shape = tuple(1 if axis is None else self.shape[axis] for axis in axes)
        return self._replace(shape=shape, strides=tuple(0 if axis is None else self.strides[axis] for axis in axes))

    def with_rank(self, rank: int) -> Array:
        return self.take([*[None] * (rank - len(self.shape)), *range(len(self.shape))])

    def part(self, axis: int, start: int, stop: int, step: int = 1) -> Array:
        """The elements from `start` to `stop` along one axis."""
        shape, strides, skipped = list(self.shape), list(self.strides), start * self.strides[axis]
        shape[axis], strides[axis] = max(-((start - stop) // step), 0), step * strides[axis]
        aligned = self.starts_aligned and surely_multiple(skipped * self.dtype.itemsize, ALIGNMENT_BYTES)
        return self._replace(
            shape=tuple(shape), strides=tuple(strides), starts_aligned=aligned, offset=self.offset + skipped
        )

    def broadcast_to(self, shape: tuple[int, ...]) -> Array:
        axes = zip(self.spans(shape), self.with_rank(len(shape)).strides, strict=True)
        return self._replace(shape=shape, strides=tuple(stride if varies else 0 for varies, stride in axes))

    def without_repeats(self) -> Array:
        """With extent 1 on the axes that it is broadcast along."""
        axes = zip(self.shape, self.strides, strict=True)
        return self._replace(shape=tuple(extent if stride else min(extent, 1) for extent, stride in axes))

    def reshaped(self, shape: tuple[int, ...]) -> Array | None:
        """The same elements in C order, if strides can express that."""
        if 0 in shape:
            return self._replace(shape=shape, strides=(0,) * len(shape))
        (whole,) = merged([self], range(len(self.shape)))
        runs, strides = list(zip(whole.shape, whole.strides, strict=True)), []
        left = stride = 1
        for extent in reversed(shape):
            if left == 1 and extent > 1:
                left, stride = runs.pop()
            if left % extent:
                return None
            strides.append(stride)
            left, stride = left // extent, stride * extent
        return self._replace(shape=shape, strides=tuple(strides[::-1]))

    @property
    def moves_in_vectors(self) -> bool:
        """Whether every row starts at an aligned address, which is all that a sampler's widest accesses need."""
        outer = [stride for n, stride in zip(self.shape, self.strides[:-1], strict=False) if n > 1]
        steady = all(surely_multiple(stride * self.dtype.itemsize, ALIGNMENT_BYTES) for stride in outer)
        return self.has_contiguous_rows and self.starts_aligned and steady

    def spans(self, shape: tuple[int, ...]) -> tuple[bool, ...]:
        """For each axis of a shape that it broadcasts to: whether it varies along that axis."""
        wide = self.with_rank(len(shape))
        if len(self.shape) > len(shape) or any(own not in (1, n) for own, n in zip(wide.shape, shape, strict=True)):
            raise ArgumentError(f"{self.name!r} has shape {self.shape}, which does not broadcast to {shape}")
        return tuple(n != 1 for n in wide.shape)


# By the names that an operator gives them.
Arrays: TypeAlias = dict[str, Array]


def common_type(types: dict[str, DType]) -> DType:
    """That of `+` between tiles of these types, which are given by the names of their arrays."""
    common = next(iter(types.values()))
    for name, dtype in types.items():
        if (wider := promote(common, dtype)) is None:
            raise ArgumentError(f"no type holds both {common} and the {dtype} of {name!r}; convert one with .astype")
        common = wider
    return common


def common_shape(*shapes: tuple[int, ...]) -> tuple[int, ...] | None:
    """What they broadcast to, if anything. NumPy's own function takes fewer axes than its arrays may have."""
    axes = [[n for n in extents if n != 1] or [1] for extents in zip_longest(*map(reversed, shapes), fillvalue=1)]
    return None if any(n != each[0] for each in axes for n in each) else tuple(each[0] for each in reversed(axes))


def merged(arrays: Sequence[Array], axes: Iterable[int]) -> list[Array]:
    """Just these axes of arrays that agree on their extents, made as few as the strides allow."""
    kept: list[int | None] = []
    extents: list[int] = []
    for axis in axes:
        if (extent := arrays[0].shape[axis]) == 1:
            continue
        last = kept[-1] if kept else None
        if last is not None and all(surely_equal(each.strides[last], extent * each.strides[axis]) for each in arrays):
            kept.pop()
            extent *= extents.pop()
        kept.append(axis)
        extents.append(extent)
    return [each.take(kept)._replace(shape=tuple(extents)) for each in arrays]


def in_memory_order(array: Array, axes: Iterable[int]) -> list[int]:
    """Slowest first, and before those the axes that it repeats along."""
    return sorted(axes, key=lambda axis: -(abs(array.strides[axis]) or inf))


def inverse_order(order: Sequence[int]) -> list[int]:
    """The order that puts axes back after `order` has moved them."""
    return [order.index(axis) for axis in range(len(order))]


def as_lines(arrays: Sequence[Array], axis: int) -> list[Array]:
    """With `axis`, which alone may differ in extent, as the last. The others are merged, and the fastest is next."""
    first = arrays[0]
    order = in_memory_order(first, (each for each, n in enumerate(first.shape) if n > 1 or each == axis))
    others = [each.with_rank(len(each.shape) or 1) for each in merged(arrays, (n for n in order if n != axis))]
    return [
        each._replace(shape=(*other.shape, each.shape[axis]), strides=(*other.strides, each.strides[axis]))
        for each, other in zip(arrays, others, strict=True)
    ]
