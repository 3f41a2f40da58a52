"""The blocks for a product on a GPU: a few that suit the target, and an estimate that picks among them."""

from dataclasses import replace
from typing import NamedTuple

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.library.matmul.fitting import fitted
from ckw_py.library.matmul.kernels.matmul_gpu import Blocking, is_long_sum, uses_tensor_cores
from ckw_py.targets import rates
from ckw_py.targets.target import Target


class Choice(NamedTuple):
    blocking: Blocking
    # Parts of the reduction axis. Each is summed by groups of its own.
    split_k: int = 1


def candidates(target: Target, dtype: DType, batch: int, rows: int, columns: int, inner: int) -> list[Choice]:
    """The reduction axis is split only where whole blocks would leave part of the card idle."""
    found, is_long = [], is_long_sum(target, dtype, inner)
    for blocking in fitted(target, dtype, (_long_blockings if is_long else _blockings)(target, dtype), is_long):
        for split_k in (1, 2, 4, 8, 16, 64):
            blocks = split_k * blocking.count(batch, rows, columns)
            if split_k == 1 or (split_k * rates.SHORTEST_PART <= inner and blocks <= 2 * target.compute_units):
                # A group with one block to do starts sooner without the loop.
                found.append(
                    Choice(replace(blocking, persistent=False) if blocks <= target.compute_units else blocking, split_k)
                )
    return found


def choose(target: Target, dtype: DType, batch: int, rows: int, columns: int, inner: int) -> Choice:
    def microseconds(choice: Choice) -> float:
        block, split_k = choice
        area, steps = block.rows * block.columns, -(-inner // (split_k * block.inner))
        if uses_tensor_cores(target, dtype):
            multiplying = area * dtype.itemsize / rates.TENSOR_CORE_BYTE_PRODUCTS
        else:
            multiplying = area / rates.MULTIPLY_ADDS * (1.08 if area < 128 * 128 else 1)
        fetching = (block.rows + block.columns) * dtype.itemsize / rates.FETCHED_BYTES
        # The two overlap only in part.
        step = max(block.inner * max(multiplying, fetching, 0.6 * multiplying + 0.5 * fetching), rates.SHORTEST_STEP)
        waves = -(-split_k * block.count(batch, rows, columns) // target.compute_units)
        work = waves * (step * steps + area / rates.STORED_ELEMENTS)
        traffic = batch * (rows + columns) * inner * dtype.itemsize / rates.MEMORY_BYTES
        summing = rates.LAUNCH_MICROSECONDS + 4 * split_k * batch * rows * columns / rates.MEMORY_BYTES
        return max(work, traffic) + 0.4 * min(work, traffic) + summing * (split_k > 1)

    return min(candidates(target, dtype, batch, rows, columns, inner), key=microseconds)


def _long_blockings(target: Target, dtype: DType) -> list[Blocking]:
    """Compensation doubles the accumulators, so the largest blocks would not fit in registers."""
    largest, *_ = plain = _blockings(target, dtype)
    if uses_tensor_cores(target, dtype) and target.capabilities.async_products:
        return [each for each in plain if each.rows * each.columns <= 128 * 128]
    small = [each for each in plain if each.rows <= 64]
    if uses_tensor_cores(target, dtype):
        return [replace(largest, columns=64), *small]
    return small if small == plain else [Blocking(128, 128, largest.inner, largest.depth), *small]


def _blockings(target: Target, dtype: DType) -> list[Blocking]:
    line = 128 // dtype.itemsize
    if uses_tensor_cores(target, dtype) and target.capabilities.async_products:
        shapes = (128, 256, 4), (256, 128, 4), (128, 192, 5), (128, 128, 6), (64, 192, 6), (64, 128, 8)
        persistent = [
            Blocking(rows, columns, line, depth, persistent=True, band=2048 // rows) for rows, columns, depth in shapes
        ]
        return [*persistent, Blocking(64, 64, 2 * line, 6, persistent=True), Blocking(16, 64, 2 * line, 4)]
    if uses_tensor_cores(target, dtype):
        return [Blocking(128, 128, line // 2, 3), Blocking(64, 64, line, 3), Blocking(16, 64, line, 4)]
    if dtype is dtypes.f32 and target.capabilities.bulk_copies:
        small = [Blocking(64, 64, 32, 3, warps=(2, 2)), Blocking(16, 64, 32, 4, warps=(1, 2))]
        return [*(Blocking(rows, 128, 32, 3, persistent=True) for rows in (256, 192)), *small]
    inner = min(line // 2, 16)
    small = [Blocking(64, 64, inner, 2, warps=(2, 2)), Blocking(16, 64, inner, 2, warps=(1, 2))]
    if dtype is dtypes.f32 and (target.capabilities.async_copies or target._has_spare_registers):
        return [Blocking(128, 128, inner, 3 if target.capabilities.async_copies else 2, warps=(2, 2)), *small]
    return small
