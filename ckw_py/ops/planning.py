"""Tools for putting a plan together. They need a target and the arrays' descriptions, but no device."""

from __future__ import annotations

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from math import prod
from typing import Any, NamedTuple

from ckw_py.dtypes import DType, Number
from ckw_py.errors import ArgumentError
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.kernel import Kernel
from ckw_py.kernels import copies
from ckw_py.plan import Operand, Plan, Step, Temporary, View
from ckw_py.target import Target

# Rows of a temporary start on cache lines.
_PITCH_BYTES = 128


class Array(NamedTuple):
    """A view of an operand or temporary. Strides count elements."""

    name: str
    dtype: DType
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    starts_aligned: bool = True

    @staticmethod
    def fresh(name: str, dtype: DType, shape: tuple[int, ...]) -> Array:
        return Array(name, dtype, shape, tuple(prod(shape[axis + 1 :]) for axis in range(len(shape))))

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
        outer = [
            stride * self.dtype.itemsize for n, stride in zip(self.shape, self.strides[:-1], strict=False) if n > 1
        ]
        steady = all(stride > 0 and stride % ALIGNMENT_BYTES == 0 for stride in outer)
        return self.has_contiguous_rows and self.starts_aligned and steady

    def take(self, axes: list[int | None]) -> Array:
        """These axes, in this order; None adds one of extent 1. An axis that is left out stays at index 0."""
        shape = tuple(1 if axis is None else self.shape[axis] for axis in axes)
        return self._replace(shape=shape, strides=tuple(0 if axis is None else self.strides[axis] for axis in axes))

    def with_rank(self, rank: int) -> Array:
        return self.take([*[None] * (rank - len(self.shape)), *range(len(self.shape))])

    def spans(self, shape: tuple[int, ...]) -> tuple[bool, ...]:
        """For each axis of a shape that it broadcasts to: whether it varies along that axis."""
        wide = self.with_rank(len(shape))
        if len(self.shape) > len(shape) or any(own not in (1, n) for own, n in zip(wide.shape, shape, strict=True)):
            raise ArgumentError(f"{self.name!r} has shape {self.shape}, which does not broadcast to {shape}")
        return tuple(n != 1 for n in wide.shape)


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
        out = given or Array.fresh("out", dtype, shape)
        self.operands.append(Operand("out", dtype, shape, "output", out.strides))
        return out

    def temporary(self, name: str, dtype: DType, shape: tuple[int, ...], pad_rows: bool = False) -> Array:
        unit = (_PITCH_BYTES if shape[-1] * dtype.itemsize > 4 * _PITCH_BYTES else ALIGNMENT_BYTES) // dtype.itemsize
        whole = Array.fresh(name, dtype, (*shape[:-1], -(-shape[-1] // unit) * unit) if pad_rows else shape)
        self.temporaries.append(Temporary(name, dtype, whole.shape))
        return whole._replace(shape=shape)

    def run(self, kernel: Kernel, **bindings: Array | Number) -> None:
        views: dict[str, Any] = {
            name: View(each.name, each.shape, each.strides) if isinstance(each, Array) else each
            for name, each in bindings.items()
        }
        self.steps.append(Step.of(kernel, **views))

    def copy(self, array: Array, dtype: DType) -> Array:
        """A copy of type `dtype` whose rows are contiguous and aligned."""
        copy = self.temporary(f"{array.name}_copy", dtype, array.shape, pad_rows=True)
        transpose = not array.has_contiguous_rows and array.T.has_contiguous_rows
        kernel = recorded(copies.copy, self.target, array.dtype, dtype, len(array.shape), transpose)
        self.run(kernel, source=array.T if transpose else array, copy=copy)
        return copy

    def finish(self) -> Plan:
        return Plan(self.name, tuple(self.operands), tuple(self.steps), tuple(self.temporaries))
