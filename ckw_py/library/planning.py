"""Puts a plan's steps together, from a target and the arrays' descriptions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, TypeVar

from ckw_py.dtypes import DType, Number
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.kernel import Kernel
from ckw_py.library import tilings
from ckw_py.library.arrays import Array, in_memory_order, merged
from ckw_py.library.elementwise.kernels.maps import Fusion, Source, elementwise
from ckw_py.plan import Step, Temporary, View
from ckw_py.sizes import capacity
from ckw_py.targets.target import Target

_T = TypeVar("_T")
# Rows of a temporary start on cache lines.
_PITCH_BYTES = 128
# Past these, an input that lies across the result is read with a stride, and not turned in local memory.
_LEAST_TRANSPOSED, _MOST_TRANSPOSED = 8, 2


def source_of(array: Array) -> tuple[Source, Array]:
    """A broadcast array as a kernel takes it: with extent 1 on whichever of the last two axes it repeats along."""
    rows, columns = (stride != 0 for stride in array.strides[-2:])
    shape = (*array.shape[:-2], array.shape[-2] if rows else 1, array.shape[-1] if columns else 1)
    return Source(array.dtype, rows, columns), array._replace(shape=shape)


@lru_cache(maxsize=256)
def recorded(factory: Callable[..., Kernel], *settings: Hashable) -> Kernel:
    """A kernel is recorded once for its settings, which never include a size."""
    return factory(*settings)


class GroupLimit(NamedTuple):
    """The configuration of an operator that memory bounds."""

    max_group_size: int


@dataclass
class Planner:
    """Collects an operator's steps. A `configuration` takes the place of the default in each choice."""

    target: Target
    configuration: Any = None
    temporaries: list[Temporary] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    # What else the tuner may try. Call it only once all steps are there.
    alternatives: Callable[[], Iterable[Any]] = tuple

    def __post_init__(self) -> None:
        self.tiler = tilings.Tiler(self.target, self.target.max_group_size)

    def choose(self, default: _T, alternatives: Callable[[], Iterable[_T]]) -> _T:
        self.alternatives = alternatives
        return self.configuration or default

    def choose_group_limit(self) -> None:
        def smaller() -> list[GroupLimit]:
            largest = max(prod(step.kernel.launch.group or ()) for step in self.steps)
            return [GroupLimit(size) for size in (64, 128, 256, 512) if size < largest]

        self.tiler = tilings.Tiler(self.target, *self.choose(GroupLimit(self.target.max_group_size), smaller))

    def temporary(self, name: str, dtype: DType, shape: tuple[int, ...], pad_rows: bool = False) -> Array:
        stored = shape
        if pad_rows:
            is_long = capacity(shape[-1]) * dtype.itemsize > 4 * _PITCH_BYTES
            unit = (_PITCH_BYTES if is_long else ALIGNMENT_BYTES) // dtype.itemsize
            stored = (*shape[:-1], -(-shape[-1] // unit) * unit)
        self.temporaries.append(Temporary(f"{name}{len(self.temporaries)}", dtype, stored))
        return Array.fresh(self.temporaries[-1].name, dtype, stored)._replace(shape=shape)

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
        tiler, (rows, columns) = self.tiler, map(capacity, out.shape[-2:])
        sources, inputs = [source_of(each)[0] for each in inputs], [source_of(each)[1] for each in inputs]
        turned = [number for number, each in enumerate(inputs) if _is_transposed(each)][:_MOST_TRANSPOSED]
        streamed = [out, *(each for n, each in enumerate(inputs) if each.shape[-1] > 1 and n not in turned)]
        widest = max(each.dtype.itemsize for each in streamed)
        run = tilings.run_length(widest, all(each.moves_in_vectors for each in streamed))
        if turned:
            shape = tiler.for_transposing(rows, columns, widest, sum(inputs[n].dtype.itemsize for n in turned))
            layout, steps = tiler.covering(*shape, run, widest), 1
            for number in turned:
                stored = inputs[number] = inputs[number].T
                run = tilings.run_length(stored.dtype.itemsize, stored.moves_in_vectors)
                reading = tiler.covering(*shape[::-1], run, widest)
                sources[number] = sources[number]._replace(transposed=reading)
        else:
            layout, steps = tiler.for_elementwise(rows, columns, run)
        settings = self.target, fusion or Fusion(out.dtype), tuple(sources), len(out.shape), layout, steps
        self.run(recorded(elementwise, *settings), out=out, **{f"x{n}": each for n, each in enumerate(inputs)})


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
