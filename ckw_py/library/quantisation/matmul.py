"""A product with 4-bit weights: its shapes, and which kernel it takes."""

from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.elementwise.kernels.maps import Fusion
from ckw_py.library.matmul.binding import bind_result, largest_sizes
from ckw_py.library.matmul.gpu_schedules import add_parts
from ckw_py.library.matmul.kernels.epilogue import Result
from ckw_py.library.matmul.kernels.matmul_gpu import is_long_sum, uses_tensor_cores
from ckw_py.library.matmul.op import fold_batch_into_rows, product_results, product_setting
from ckw_py.library.op import Op, TensorType
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.quantisation import cpu_schedules, kernels
from ckw_py.library.quantisation.kernels import Blocking, TensorCoreBlocking
from ckw_py.library.reduction.kernels.summation import LONGEST_PLAIN
from ckw_py.targets import rates
from ckw_py.targets.target import Target

_FLOATS = (dtypes.f16, dtypes.bf16, dtypes.f32)
_WEIGHTS = ("words", "scales", "zero_points")


@dataclass(frozen=True)
class QuantisedMatmul(Op):
    """The arrays are "a", any bias and operands, and those of a QuantisedWeights with `inner` rows."""

    inner: int
    block_size: int
    epilogue: Fusion | None = None

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        a, (weights, as_product) = arrays["a"], _parted(arrays)
        shape = (*a.shape[:-1], _checked_columns(a, weights, self.inner, self.block_size))
        return product_results(as_product, shape, self.epilogue)

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        target, (weights, as_product) = planner.target, _parted(arrays)
        a, shared, *extras, c = (each.with_rank(max(len(out.shape), 2)) for each in (*as_product.values(), out))
        a, _, c, extras = fold_batch_into_rows(a, shared, c, extras)
        result, bindings = bind_result(product_setting(as_product, out, self.epilogue)[1], c, extras)
        form = kernels.Format(self.block_size, weights["scales"].dtype, "zero_points" in weights)
        if target.kind == "cpu":
            cpu_schedules.multiply(planner, a, form, result, weights | bindings)
            return
        dtype, (batch, rows, columns, _) = a.dtype, largest_sizes(a, c)
        blocking = planner.choose(_default(target, dtype, batch, rows, columns), lambda: _others(target, dtype, rows))
        if isinstance(blocking, TensorCoreBlocking):
            _on_tensor_cores(planner, a, weights, form, blocking, result, bindings)
            return
        is_long, by_words = self.inner > LONGEST_PLAIN, not target._has_spare_registers
        kernel = recorded(kernels.by_multiply_adds, a.dtype, form, result, blocking, is_long, by_words)
        planner.run(kernel, a=a, one=1, **weights, **bindings)


def _on_tensor_cores(
    planner: Planner,
    a: Array,
    weights: Arrays,
    form: kernels.Format,
    blocking: TensorCoreBlocking,
    result: Result,
    bindings: Arrays,
) -> None:
    target, c, inner = planner.target, bindings["c"], a.shape[-1]
    if is_long := is_long_sum(target, a.dtype, inner):  # Compensation doubles the accumulators.
        blocking = replace(blocking, rows=min(blocking.rows, 128))
    given: dict[str, Any] = {"a": a if a.has_aligned_rows else planner.copy(a, a.dtype), "one": 1, **weights}
    kernel_for = partial(recorded, kernels.on_tensor_cores, target, a.dtype, form)
    if (count := _count_parts(target, blocking, *largest_sizes(a, c))) == 1:
        planner.run(kernel_for(result, blocking, is_long), **given, **bindings)
        return
    parts = planner.temporary("parts", dtypes.f32, (count, *c.shape), pad_rows=True)
    kernel = kernel_for(Result(dtypes.f32, result.batch_rank + 1), blocking, is_long, True)
    planner.run(kernel, **given, c=parts, steps=-(-inner // (count * blocking.inner)))
    add_parts(planner, parts, result, bindings)


def _count_parts(target: Target, blocking: TensorCoreBlocking, batch: int, rows: int, columns: int, inner: int) -> int:
    """Unpacking and multiplying take turns within a group, so each compute unit needs several small ones."""
    blocks = max(batch * -(-rows // blocking.rows) * -(-columns // blocking.columns), 1)
    groups = target.compute_units * (4 if blocking.rows * blocking.columns <= 64 * 64 else 1)
    # A unit has room for more than four of the smallest.
    count = -(-groups // blocks) if blocking.rows <= 16 else groups // blocks
    return max(min(count, inner // rates.SHORTEST_PART), 1)


def _parted(arrays: Arrays) -> tuple[Arrays, Arrays]:
    """The weights' arrays, and those of a plain product in which the words stand for the unpacked weights."""
    weights = {name: arrays[name] for name in _WEIGHTS if name in arrays}
    factors = {"a": arrays["a"], "b": weights["words"]._replace(dtype=arrays["a"].dtype)}
    return weights, factors | {name: each for name, each in arrays.items() if name not in weights}


def _default(target: Target, dtype: DType, batch: int, rows: int, columns: int) -> Blocking | TensorCoreBlocking:
    if _has_room_for_tensor_cores(target, dtype) and rows > 4:
        if rows > 64 and target.capabilities.async_products and target.local_memory_bytes >= 128 * 1024:
            return TensorCoreBlocking(256 if rows > 128 else 128, 128)
        return TensorCoreBlocking(16, 64, 128) if rows <= 16 else TensorCoreBlocking(64, 64)
    if rows > 2:
        return _fitted(target, Blocking(4 if target._accumulator_words >= 32 else 2, 4, 8, 16))
    # With few columns, more of the work has to come from the reduction axis.
    deep = 32 if batch * columns < 64 * target.compute_units else 16
    return _fitted(target, Blocking(rows, 4, 8, deep, prefetch=True))


def _has_room_for_tensor_cores(target: Target, dtype: DType) -> bool:
    return uses_tensor_cores(target, dtype) and target.max_group_size >= 256 and target.local_memory_bytes >= 48 * 1024


def _fitted(target: Target, blocking: Blocking) -> Blocking:
    """With no more work-items than a group may have, and than local memory holds the sums of."""
    most = min(target.max_group_size, target.local_memory_bytes // (4 * blocking.rows * blocking.columns))
    most = 1 << max(most, 1).bit_length() - 1
    across = min(blocking.across, most)
    return replace(blocking, across=across, deep=min(blocking.deep, most // across))


def _others(target: Target, dtype: DType, rows: int) -> list[Any]:
    heights = [height for height in (1, 2, 4, 8) if rows <= height < 2 * rows] or [4]
    offered: list[Any] = [
        _fitted(target, Blocking(heights[0], columns, max(target.sub_group_size // columns, 1), deep, rows <= 4))
        for columns, deep in ((4, 8), (4, 16), (4, 32), (2, 8))
    ]
    if not _has_room_for_tensor_cores(target, dtype) or rows == 1:
        return offered
    shapes = [(n, *rest) for n in (8, 16, 32, 64, 128, 256) for rest in ((64, 128), (64, 64), (128, 64))]
    blocks = [TensorCoreBlocking(*each) for each in shapes if min(rows, 128) <= each[0] < 4 * max(rows, 4)]
    return blocks + offered * (rows <= 16)


def _checked_columns(a: Array, weights: dict[str, Array], inner: int, block_size: int) -> int:
    if a.dtype not in _FLOATS or a.shape[-1:] != (inner,):
        raise ArgumentError(
            f"'a' is {a.dtype} of shape {a.shape}, but the weights need f16, bf16 or f32 of shape (..., {inner})"
        )
    columns = weights["words"].with_rank(2).shape[-1]
    for name, array in weights.items():
        types = {"words": (dtypes.u32,), "scales": _FLOATS, "zero_points": (dtypes.u8,)}[name]
        shape = -(-inner // block_size) * (block_size // kernels.PER_WORD if name == "words" else 1), columns
        if array.dtype not in types or array.shape != shape:
            raise ArgumentError(
                f"the weights' {name!r} are {array.dtype} of shape {array.shape}, but {inner} rows in blocks of "
                f"{block_size} need {' or '.join(map(repr, types))} of shape {shape}"
            )
    return columns
