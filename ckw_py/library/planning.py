"""Puts a plan's steps together, from a target and the arrays' descriptions."""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple, TypeVar

from ckw_py.dtypes import DType, Number
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.kernel import Kernel, Placement
from ckw_py.launching import shapes
from ckw_py.launching.calls import placement_of, steps_of
from ckw_py.launching.memory_layout import MemoryLayout
from ckw_py.library.arrays import Array, in_memory_order, merged
from ckw_py.library.elementwise.kernels.maps import Fusion, Source, elementwise
from ckw_py.plan import Step, Temporary, View
from ckw_py.signature import Storage
from ckw_py.sizes import capacity
from ckw_py.targets.target import Target

_T = TypeVar("_T")
# Rows of a temporary start on cache lines.
_PITCH_BYTES = 128
# An input that lies across the result is worth a block's second axis only if it is this long both ways.
_LEAST_TRANSPOSED = 8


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
    _group_limit: GroupLimit | None = None

    def choose(self, default: _T, alternatives: Callable[[], Iterable[_T]]) -> _T:
        self.alternatives = alternatives
        return self.configuration or default

    def prefer(self, way: Callable[[Planner], None] | None, usual: Callable[[Planner], None]) -> None:
        """Adds the steps of `way`, if there is one, and leaves the configurations of `usual` to the tuner."""
        if way is None or self.configuration is not None:
            usual(self)
            return
        way(self)
        self.alternatives = lambda: self.alternatives_of(usual)

    def alternatives_of(self, way: Callable[[Planner], None]) -> Iterable[Any]:
        way(other := Planner(self.target, temporaries=self.temporaries.copy()))
        return other.alternatives()

    def choose_group_limit(self) -> None:
        def smaller() -> list[GroupLimit]:
            largest = max(prod(step.kernel.launch.group or ()) for step in self.steps)
            return [GroupLimit(size) for size in (64, 128, 256, 512) if size < largest]

        self._group_limit = self.choose(None, smaller)

    def temporary(
        self, name: str, dtype: DType, shape: tuple[int, ...], pad_rows: bool = False, storage: Storage = "buffer"
    ) -> Array:
        stored = shape
        if pad_rows:
            is_long = capacity(shape[-1]) * dtype.itemsize > 4 * _PITCH_BYTES
            unit = (_PITCH_BYTES if is_long else ALIGNMENT_BYTES) // dtype.itemsize
            stored = (*shape[:-1], -(-shape[-1] // unit) * unit)
        self.temporaries.append(Temporary(f"{name}{len(self.temporaries)}", dtype, stored, storage))
        return Array.fresh(self.temporaries[-1].name, dtype, stored)._replace(shape=shape)

    def run(self, kernel: Kernel, /, **bindings: Array | Number) -> None:
        views: dict[str, Any] = {
            name: View(each.name, each.shape, each.strides, each.offset) if isinstance(each, Array) else each
            for name, each in bindings.items()
        }
        Step.of(kernel, **views)
        arrays = {name: each for name, each in bindings.items() if isinstance(each, Array)}
        values = shapes.bind_dims(kernel, {name: each.shape for name, each in arrays.items()}) | views
        target = replace(self.target, **self._group_limit._asdict()) if self._group_limit else self.target
        launches = kernel._launches(target, values, _Placements(arrays))
        steps, temporaries = steps_of(launches, views, values, suffix=f"_{len(self.temporaries)}")
        self.steps += steps
        self.temporaries += temporaries

    def copy(self, array: Array, dtype: DType) -> Array:
        """A copy of type `dtype` whose rows are contiguous and aligned."""
        copy = self.temporary(f"{array.name}_copy", dtype, array.shape, pad_rows=True)
        self.map(copy, array)
        return copy

    def reshaped(self, array: Array, shape: tuple[int, ...]) -> Array:
        """The same elements in C order, by way of a copy if strides cannot express that."""
        if (view := array.reshaped(shape)) is None:
            self.map(copy := self.temporary("in_order", array.dtype, array.shape), array)
            return self.reshaped(copy, shape)
        return view

    def map(self, out: Array, *arrays: Array, fusion: Fusion | None = None) -> None:
        """out = fusion(*arrays), in one kernel. The arrays broadcast to `out`; with no fusion, the one is converted."""
        every = [out, *(each.broadcast_to(out.shape) for each in arrays)]
        if 0 in out.shape:
            return
        every = merged(every, in_memory_order(out, range(len(out.shape))))
        every = [each.with_rank(max(len(each.shape), 2)) for each in every]
        out, *inputs = _with_other_fast_axis_as_rows(every)
        sources, inputs = zip(*map(source_of, inputs), strict=True)  # type: ignore[assignment]
        fusion = fusion or Fusion(out.dtype)
        kernel = recorded(elementwise, fusion.for_any_numbers, sources, len(out.shape))
        self.run(kernel, out=out, **{f"x{n}": each for n, each in enumerate(inputs)}, **fusion.numbers.bindings)


class _Placements(Mapping[str, Placement]):
    """Each is worked out only if it is asked for, since that may narrow a size class."""

    def __init__(self, arrays: dict[str, Array]) -> None:
        self._arrays = arrays

    def __getitem__(self, name: str) -> Placement:
        x = self._arrays[name]
        return placement_of(MemoryLayout(x.dtype, x.shape, x.strides, offset=0, skew=int(not x.starts_aligned)))

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)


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
