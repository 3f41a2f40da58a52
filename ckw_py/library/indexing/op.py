"""Operators that move each element to some other place."""

from dataclasses import dataclass
from math import prod

from ckw_py.dtypes import Number, i64
from ckw_py.errors import ArgumentError
from ckw_py.library import limits
from ckw_py.library.arrays import Array, Arrays, common_type, in_memory_order, merged
from ckw_py.library.indexing import kernels
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.sorting.kernels.keys import Order
from ckw_py.library.sorting.schedules import sort_rows
from ckw_py.sizes import capacity, surely_equal

_FEW_INDICES, _LINES = 32, 4


@dataclass(frozen=True)
class Pad(Op):
    """A negative width crops first."""

    widths: tuple[tuple[int, int], ...]
    mode: str = "constant"
    fill: Number = 0
    keeps_order = True

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        x = self._cropped(arrays["x"])
        return single(x.dtype, tuple(n + max(a, 0) + max(b, 0) for n, (a, b) in zip(x.shape, self.widths, strict=True)))

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        x, shifts = self._cropped(arrays["x"]), [max(before, 0) for before, _ in self.widths]
        if out.shape == x.shape:
            planner.map(out, x)
            return
        if not out.has_contiguous_rows:  # As a model's feature maps, whose channels lie last.
            order = in_memory_order(out, range(len(out.shape)))
            x, out, shifts = x.take([*order]), out.take([*order]), [shifts[axis] for axis in order]
        for axis in reversed(range(1, len(out.shape))):
            x, out, shifts = _joined(x, out, shifts, axis, into_padded=self.mode == "constant")
        if self.mode == "constant" or x.shape[-1] == out.shape[-1]:
            self._run(planner, x, out, shifts)
            return
        # Only rows can be looked up, so the margins of the last axis are taken as rows of one element.
        start, stop, rows = shifts[-1], shifts[-1] + x.shape[-1], [*range(len(x.shape)), None]
        self._run(planner, x, out.part(-1, start, stop), [*shifts[:-1], 0])
        for first, last in ((0, start), (stop, out.shape[-1])):
            if last > first:
                margin = out.part(-1, first, last).take(rows)
                self._run(planner, x.take(rows), margin, [*shifts[:-1], start - first, 0])

    def _run(self, planner: Planner, x: Array, out: Array, shifts: list[int]) -> None:
        rank = max(len(x.shape), 2)
        x, out, shifts = x.with_rank(rank), out.with_rank(rank), [0, *shifts][-rank:]
        padded = tuple(own != n or shift != 0 for own, n, shift in zip(x.shape, out.shape, shifts, strict=True))
        befores = {f"before{axis}": shift for axis, shift in enumerate(shifts) if padded[axis]}
        planner.run(recorded(kernels.pad, x.dtype, self.mode, padded), x=x, out=out, value=self.fill, **befores)

    def _cropped(self, x: Array) -> Array:
        for axis, (before, after) in enumerate(self.widths):
            start, stop = max(-before, 0), x.shape[axis] + min(after, 0)
            if start > stop:
                raise ArgumentError(f"'widths' crops more than the {x.shape[axis]} elements along axis {axis} of 'x'")
            if start == stop and max(before, after) > 0 and self.mode != "constant":
                raise ArgumentError(
                    f"'x' is empty along axis {axis}, so the mode {self.mode!r} has nothing to pad it with"
                )
            x = x.part(axis, start, stop)
        return x


@dataclass(frozen=True)
class Concat(Op):
    axis: int
    keeps_order = True

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        limits.check_parts(len(arrays))
        first, axis = next(iter(arrays.values())), self.axis
        before, after = first.shape[:axis], first.shape[axis + 1 :]
        for each in arrays.values():
            if (len(each.shape), each.shape[:axis], each.shape[axis + 1 :]) != (len(first.shape), before, after):
                raise ArgumentError(
                    f"{each.name!r} has shape {each.shape}, but may differ from {first.name!r}, {first.shape}, only "
                    f"along axis {axis}"
                )
        dtype = common_type({name: each.dtype for name, each in arrays.items()})
        return single(dtype, (*before, sum(each.shape[axis] for each in arrays.values()), *after))

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        start = 0
        for each in arrays.values():
            planner.map(out.part(self.axis, start, start := start + each.shape[self.axis]), each)


@dataclass(frozen=True)
class Gather(Op):
    """An index out of range gives `fill`. To refuse it, run `kernels.find_out_of_range` as well."""

    axis: int
    fill: Number = 0

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        x = arrays["x"]
        return single(x.dtype, (*x.shape[: self.axis], *arrays["indices"].shape, *x.shape[self.axis + 1 :]))

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        x, indices, axis = arrays["x"], arrays["indices"], self.axis
        end = axis + len(indices.shape)
        x_before, out_before = merged([x, out], range(axis))
        indices, out_chosen = merged([indices, out.take([*range(axis, end)])], range(end - axis))
        x_after, out_after = merged([x, out], range(axis + 1 - len(x.shape), 0))
        indices, out_chosen = (each.with_rank(len(each.shape) or 1) for each in (indices, out_chosen))
        # A block's rows are the chosen ones. They run along the last axis after, or for want of many, the one before.
        # On a CPU a few lines along the axis before also share the work on each index.
        is_shared = planner.target.kind == "cpu" and not x_after.shape and capacity((1, *x_before.shape)[-1]) >= _LINES
        is_few = bool(x_before.shape) and capacity(indices.shape[-1]) < _FEW_INDICES
        has_columns = bool(x_after.shape) or is_shared or is_few
        others = [_chained(x_before, x_after), _chained(out_before, out_after)]
        count = len(others[0].shape) - has_columns
        x, out = (
            _chained(each.take([*range(count)]), rows, each.take([count if has_columns else None]))
            for each, rows in zip(others, (x.take([axis]), out_chosen), strict=True)
        )
        columns = _LINES if is_shared else None if has_columns else 1
        loops = is_shared and capacity(prod(x_before.shape)) >= 8 * _LINES * planner.target.compute_units
        kernel = recorded(kernels.gather, x.dtype, indices.dtype, count, len(indices.shape), columns, loops)
        out = out if has_columns else out.take([*range(len(out.shape) - 1)])
        planner.run(kernel, x=x, indices=indices, out=out, fill=self.fill)


@dataclass(frozen=True)
class Scatter(Op):
    """A copy of the matrix `x`, with the rows at `indices` replaced by those of `updates`, or reduced with them."""

    reduction: str = "none"

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        return single(arrays["x"].dtype, arrays["x"].shape)

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        planner.map(out, arrays["x"])
        indices, updates = arrays["indices"], arrays["updates"]
        if self.reduction == "none":
            planner.run(recorded(kernels.scatter, out.dtype), indices=indices, updates=updates, out=out)
        elif indices.shape[0]:
            line = indices if indices.has_contiguous_rows else planner.copy(indices, i64)
            rows, order = (planner.temporary(name, i64, indices.shape) for name in ("rows", "order"))
            sort_rows(planner, Order(i64, descending=False), *(each.with_rank(2) for each in (line, rows, order)))
            kernel = recorded(kernels.scatter_runs, out.dtype, self.reduction, 4 if capacity(out.shape[1]) > 1 else 1)
            planner.run(kernel, rows=rows, order=order, updates=updates, out=out)


@dataclass(frozen=True)
class Append(Op):
    """A KV cache with `new` after the first starts[b] rows of `past`. The unread `like` gives its length.

    Given `faults`, the result lies where `past` does, and is written only if those are all 0.
    """

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        past, new = arrays["past"], arrays["new"]
        if past.dtype is not new.dtype or (*past.shape[:2], *past.shape[3:]) != (*new.shape[:2], *new.shape[3:]):
            raise ArgumentError(f"a {past.dtype} cache of shape {past.shape} cannot take {new.dtype} of {new.shape}")
        return single(new.dtype, (*new.shape[:2], arrays["like"].shape[0], new.shape[3]))

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        in_place = "faults" in arrays
        read = {name: arrays[name] for name in ("new", "starts", "faults" if in_place else "past")}
        planner.run(recorded(kernels.append, out.dtype, in_place), out=out, **read)


def _joined(x: Array, out: Array, shifts: list[int], axis: int, into_padded: bool) -> tuple[Array, Array, list[int]]:
    """With an axis that has no padding joined to the one before it, where that changes nothing."""
    extent, outer = x.shape[axis], axis - 1
    fits = all(surely_equal(each.strides[outer], extent * each.strides[axis]) for each in (x, out))
    if not fits or extent != out.shape[axis] or not (into_padded or x.shape[outer] == out.shape[outer]):
        return x, out, shifts
    x, out = (
        each._replace(
            shape=(*each.shape[:outer], each.shape[outer] * extent, *each.shape[axis + 1 :]),
            strides=each.strides[:outer] + each.strides[axis:],
        )
        for each in (x, out)
    )
    return x, out, [*shifts[:outer], shifts[outer] * extent, *shifts[axis + 1 :]]


def _chained(*views: Array) -> Array:
    """One view with the axes of all of these, which are of the same array."""
    return views[0]._replace(
        shape=tuple(n for each in views for n in each.shape), strides=tuple(n for each in views for n in each.strides)
    )
