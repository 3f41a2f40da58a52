"""Sorting along an axis, and the largest elements along one."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod

from ckw_py import dtypes
from ckw_py.errors import ArgumentError
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner
from ckw_py.library.sorting.kernels.keys import Order
from ckw_py.library.sorting.schedules import largest_of_rows, sort_rows


@dataclass(frozen=True)
class Sort(Op):
    """With no `axis`, it sorts all elements, counted in C order."""

    axis: int | None
    gives_indices: bool

    @property
    def name(self) -> str:
        return "argsort" if self.gives_indices else "sort"

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        x = arrays["x"]
        return single(dtypes.i64 if self.gives_indices else x.dtype, (prod(x.shape),) if self.axis is None else x.shape)

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        x = planner.reshaped(arrays["x"], out.shape) if self.axis is None else arrays["x"]
        with _as_rows(planner, self.axis or 0, x, out) as (x, out):
            sort_rows(
                planner, Order(x.dtype, descending=False), x, *((None, out) if self.gives_indices else (out, None))
            )


@dataclass(frozen=True)
class Topk(Op):
    k: int
    axis: int

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        x = arrays["x"]
        if (length := x.shape[self.axis]) < self.k or self.k < 0:
            raise ArgumentError(f"'k' is {self.k}, but must be from 0 to {length}, the extent of 'x' along that axis")
        shape = (*x.shape[: self.axis], self.k, *x.shape[self.axis + 1 :])
        return {"out": TensorType(x.dtype, shape), "out_indices": TensorType(dtypes.i64, shape)}

    def schedule(self, planner: Planner, arrays: Arrays, *results: Array) -> None:
        with _as_rows(planner, self.axis, arrays["x"], *results) as rows:
            largest_of_rows(planner, *rows)


@dataclass(frozen=True)
class TopkIndices(Topk):
    """For a graph, whose values have one result each."""

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        return {"out": super().results(arrays)["out_indices"]}

    def schedule(self, planner: Planner, arrays: Arrays, *results: Array) -> None:
        super().schedule(planner, arrays, planner.temporary("largest", arrays["x"].dtype, results[0].shape), *results)


@contextmanager
def _as_rows(planner: Planner, axis: int, x: Array, *results: Array) -> Iterator[list[Array]]:
    """Matrices whose contiguous rows are the lines along `axis`. What does not lie that way is copied."""
    matrices, late_copies = [], []
    for array in (x, *results):
        lines = array.take([*(each for each in range(len(x.shape)) if each != axis), axis])
        matrix = lines.reshaped(shape := (prod(lines.shape[:-1]), lines.shape[-1]))
        if matrix is None or not matrix.has_contiguous_rows:
            copy = planner.temporary("rows", array.dtype, lines.shape)
            matrix = planner.reshaped(copy, shape)
            if array is x:
                planner.map(copy, lines)
            else:
                late_copies.append((lines, copy))
        matrices.append(matrix)
    yield matrices
    for lines, copy in late_copies:
        planner.map(lines, copy)
