"""Tools for putting a plan together. They need a target and the arrays' descriptions, but no device."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import zip_longest
from math import inf, prod
from typing import Any, NamedTuple

from ckw_py.dtypes import DType, Number, promote
from ckw_py.errors import ArgumentError, LimitError
from ckw_py.ir.variant import ALIGNMENT_BYTES, SIZE_LIMIT
from ckw_py.kernel import Kernel
from ckw_py.launching.memory_layout import c_strides
from ckw_py.library import tilings
from ckw_py.library.elementwise.kernels.maps import Fusion, Source, elementwise
from ckw_py.plan import Operand, Plan, Step, Temporary, View
from ckw_py.target import Target

# Rows of a temporary start on cache lines.
_PITCH_BYTES = 128
# Past these, an input that lies across the result is read with a stride, and not turned in local memory.
_LEAST_TRANSPOSED, _MOST_TRANSPOSED = 8, 2


class Array(NamedTuple):
    """A `View` while its plan is made, with the type and alignment that choose kernels. Strides count elements."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    starts_aligned: bool = True
    # Elements from the first of the operand or temporary to the first of this view.
    offset: int = 0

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
        shape[axis], strides[axis] = len(range(start, stop, step)), step * strides[axis]
        aligned = self.starts_aligned and skipped * self.dtype.itemsize % ALIGNMENT_BYTES == 0
        return Array(self.name, self.dtype, tuple(shape), tuple(strides), aligned, self.offset + skipped)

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
        steady = all(stride * self.dtype.itemsize % ALIGNMENT_BYTES == 0 for stride in outer)
        return self.has_contiguous_rows and self.starts_aligned and steady

    def spans(self, shape: tuple[int, ...]) -> tuple[bool, ...]:
        """For each axis of a shape that it broadcasts to: whether it varies along that axis."""
        wide = self.with_rank(len(shape))
        if len(self.shape) > len(shape) or any(own not in (1, n) for own, n in zip(wide.shape, shape, strict=True)):
            raise ArgumentError(f"{self.name!r} has shape {self.shape}, which does not broadcast to {shape}")
        return tuple(n != 1 for n in wide.shape)


def inputs_of(arrays: dict[str, Array]) -> list[Array]:
    return [array for name, array in arrays.items() if name != "out"]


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
    axes = [set(extents) - {1} or {1} for extents in zip_longest(*map(reversed, shapes), fillvalue=1)]
    return None if any(len(each) > 1 for each in axes) else tuple(each.pop() for each in reversed(axes))


def merged(arrays: Sequence[Array], axes: Iterable[int]) -> list[Array]:
    """Just these axes of arrays that agree on their extents, made as few as the strides allow."""
    kept: list[int | None] = []
    extents: list[int] = []
    for axis in axes:
        if (extent := arrays[0].shape[axis]) == 1:
            continue
        last = kept[-1] if kept else None
        if last is not None and all(each.strides[last] == extent * each.strides[axis] for each in arrays):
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


def as_lines(arrays: Sequence[Array], axis: int) -> tuple[bool, list[Array]]:
    """For a walk along `axis`, which alone may differ in extent: whether it goes along rows, and the arrays so.

    The other axes are merged. The axis becomes the last, unless the first array has a faster one.
    """
    first = arrays[0]
    order = in_memory_order(first, (each for each, n in enumerate(first.shape) if n > 1 or each == axis))
    others = [each.with_rank(len(each.shape) or 1) for each in merged(arrays, (n for n in order if n != axis))]
    lines = [
        each._replace(shape=(*other.shape, each.shape[axis]), strides=(*other.strides, each.strides[axis]))
        for each, other in zip(arrays, others, strict=True)
    ]
    return order[-1] == axis, lines if order[-1] == axis else [each.T for each in lines]


def source_of(array: Array) -> tuple[Source, Array]:
    """A broadcast array as a kernel takes it: with extent 1 on whichever of the last two axes it repeats along."""
    rows, columns = (stride != 0 for stride in array.strides[-2:])
    shape = (*array.shape[:-2], array.shape[-2] if rows else 1, array.shape[-1] if columns else 1)
    return Source(array.dtype, rows, columns), array._replace(shape=shape)


@lru_cache(maxsize=256)
def recorded(factory: Callable[..., Kernel], *settings: Hashable) -> Kernel:
    """A kernel is recorded once for its settings, which never include a size."""
    return factory(*settings)


@dataclass
class Planner:
    name: str
    target: Target
    operands: list[Operand] = field(default_factory=list)
    temporaries: list[Temporary] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)

    def inputs(self, *arrays: Array) -> None:
        self.operands += [Operand(each.name, each.dtype, each.shape, "input", each.strides) for each in arrays]

    def output(self, given: Array | None, dtype: DType, shape: tuple[int, ...]) -> Array:
        if given is not None and (given.dtype, given.shape) != (dtype, shape):
            raise ArgumentError(f"'out' is {given.dtype} of shape {given.shape}, but must be {dtype} of shape {shape}")
        if max((*shape, prod(shape))) > SIZE_LIMIT:
            raise LimitError(f"the result would have shape {shape}, past the limit of {SIZE_LIMIT} elements")
        out = given or Array.fresh("out", dtype, shape)
        self.operands.append(Operand("out", dtype, shape, "output", out.strides))
        return out

    def temporary(self, name: str, dtype: DType, shape: tuple[int, ...], pad_rows: bool = False) -> Array:
        if any(each.name == name for each in self.temporaries):
            name = f"{name}_{len(self.temporaries)}"
        unit = (_PITCH_BYTES if shape[-1] * dtype.itemsize > 4 * _PITCH_BYTES else ALIGNMENT_BYTES) // dtype.itemsize
        whole = Array.fresh(name, dtype, (*shape[:-1], -(-shape[-1] // unit) * unit) if pad_rows else shape)
        self.temporaries.append(Temporary(name, dtype, whole.shape))
        return whole._replace(shape=shape)

    def run(self, kernel: Kernel, **bindings: Array | Number) -> None:
        views: dict[str, Any] = {
            name: View(each.name, each.shape, each.strides, each.offset) if isinstance(each, Array) else each
            for name, each in bindings.items()
        }
        self.steps.append(Step.of(kernel, **views))

    def copy(self, array: Array, dtype: DType) -> Array:
        """A copy of type `dtype` whose rows are contiguous and aligned."""
        copy = self.temporary(f"{array.name}_copy", dtype, array.shape, pad_rows=True)
        self.map(copy, array)
        return copy

    def map(self, out: Array, *arrays: Array, fusion: Fusion | None = None) -> None:
        """out = fusion(*arrays), in one kernel. The arrays broadcast to `out`; with no fusion, the one is converted."""
        every = [out, *(each.broadcast_to(out.shape) for each in arrays)]
        if 0 in out.shape:
            return
        every = merged(every, in_memory_order(out, range(len(out.shape))))
        every = [each.with_rank(max(len(each.shape), 2)) for each in every]
        out, *inputs = _with_other_fast_axis_as_rows(every)
        target, (rows, columns) = self.target, out.shape[-2:]
        sources, inputs = [source_of(each)[0] for each in inputs], [source_of(each)[1] for each in inputs]
        turned = [number for number, each in enumerate(inputs) if _is_transposed(each)][:_MOST_TRANSPOSED]
        streamed = [out, *(each for n, each in enumerate(inputs) if each.shape[-1] > 1 and n not in turned)]
        widest = max(each.dtype.itemsize for each in streamed)
        run = tilings.run_length(widest, all(each.moves_in_vectors for each in streamed))
        if turned:
            shape = tilings.for_transposing(
                target, rows, columns, widest, sum(inputs[n].dtype.itemsize for n in turned)
            )
            layout, steps = tilings.covering(target, *shape, run, widest), 1
            for number in turned:
                stored = inputs[number] = inputs[number].T
                run = tilings.run_length(stored.dtype.itemsize, stored.moves_in_vectors)
                reading = tilings.covering(target, *shape[::-1], run, widest)
                sources[number] = sources[number]._replace(transposed=reading)
        else:
            layout, steps = tilings.for_elementwise(target, rows, columns, run)
        settings = target, fusion or Fusion(out.dtype), tuple(sources), len(out.shape), layout, steps
        self.run(recorded(elementwise, *settings), out=out, **{f"x{n}": each for n, each in enumerate(inputs)})

    def finish(self) -> Plan:
        return Plan(self.name, tuple(self.operands), tuple(self.steps), tuple(self.temporaries))


def _is_transposed(array: Array) -> bool:
    return array.strides[-2] == 1 and array.strides[-1] not in (0, 1) and min(array.shape[-2:]) >= _LEAST_TRANSPOSED


def _with_other_fast_axis_as_rows(arrays: list[Array]) -> list[Array]:
    """If some array is contiguous along another axis than the last, tiles should cover that axis too."""
    *outer, last = range(len(arrays[0].shape))
    for axis in reversed(outer):
        moved = [each.take([*(other for other in outer if other != axis), axis, last]) for each in arrays]
        if any(map(_is_transposed, moved[1:])):
            return moved
    return arrays
