"""The blocks for a product on a GPU: a few that suit the target, and an estimate that picks among them."""

from dataclasses import replace
from math import hypot, prod
from typing import NamedTuple

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.library.matmul.fitting import fitted
from ckw_py.library.matmul.kernels.matmul_gpu import Blocking, is_long_sum, staged_type, uses_tensor_cores
from ckw_py.targets import rates
from ckw_py.targets.target import Target

# Products that an operand's elements must each take part in, for a transposed copy to pay for itself.
WORTH_TURNING = 1500
_PARTS = (*range(2, 9), 10, 12, 16, 24, 32, 48, 64, 128, 256)


class Choice(NamedTuple):
    blocking: Blocking
    # Parts of the reduction axis. Each is summed by groups of its own.
    split_k: int = 1


def candidates(target: Target, dtype: DType, batch: int, rows: int, columns: int, inner: int) -> list[Choice]:
    found, is_long, dtype = [], is_long_sum(target, dtype, inner), staged_type(target, dtype)
    for blocking in fitted(target, dtype, (_long_blockings if is_long else _blockings)(target, dtype), is_long):
        blocks = blocking.count(batch, rows, columns)
        for split_k in _splits(target, dtype, blocks, inner):
            # A group with one block to do starts sooner without the loop.
            is_single = split_k * blocks <= target.compute_units
            found.append(Choice(replace(blocking, persistent=False) if is_single else blocking, split_k))
    return found


def _splits(target: Target, dtype: DType, blocks: int, inner: int) -> list[int]:
    """The reduction axis is split only where whole blocks would leave part of the card idle."""
    units, on_tensor_cores = target.compute_units, uses_tensor_cores(target, dtype)
    found = {n for n in (2, 4, 8, 16, 64) if n * rates.SHORTEST_PART <= inner and n * blocks <= 2 * units}
    most = inner // (rates.SHORTEST_PART if on_tensor_cores else rates.SHORTEST_PLAIN_PART)
    for groups in (units,) if on_tensor_cores else (units, 2 * units, 4 * units):
        found.add(max((n for n in _PARTS if n <= most and n * blocks <= groups), default=1))
    return sorted(found | {1})


def choose(target: Target, dtype: DType, batch: int, rows: int, columns: int, inner: int) -> Choice:
    def microseconds(choice: Choice) -> float:
        block, split_k = choice
        turns, steps = -(-split_k * block.count(batch, rows, columns) // target.compute_units), -(-inner // split_k)
        if uses_tensor_cores(target, dtype):
            step = turns * _step_on_tensor_cores(dtype, block)
        else:
            step = _step_by_multiply_adds(target, dtype, block, turns, min(rows, columns) >= WORTH_TURNING)
        work = step * -(-steps // block.inner) + turns * block.rows * block.columns / rates.STORED_ELEMENTS
        traffic = batch * (rows + columns) * inner * dtype.itemsize / rates.MEMORY_BYTES
        each_part = rates.PART_LATENCY + 4 * batch * rows * columns / rates.MEMORY_BYTES
        summing = rates.LAUNCH_MICROSECONDS + split_k * each_part
        return max(work, traffic) + 0.4 * min(work, traffic) + summing * (split_k > 1)

    return min(candidates(target, dtype, batch, rows, columns, inner), key=microseconds)


def snug(target: Target, dtype: DType, batch: int, rows: int, columns: int, inner: int) -> Choice:
    """A small block that the sizes fill, and parts enough for a few groups on each compute unit."""
    on_tensor_cores = uses_tensor_cores(target, dtype)
    across = _snug_side(columns, (8, 16, 32, 64) if on_tensor_cores else (32, 64))
    down = _snug_side(rows, (16, 32, 64, 128) if on_tensor_cores and across == 64 else (16, 32, 64))
    step = (32 if inner <= 16 else 64 if inner <= 256 else 128) // dtype.itemsize if on_tensor_cores else 16
    blocking = Blocking(down, across, step, 1 if inner <= step else 2)
    if not on_tensor_cores:
        blocking = replace(blocking, warps=(min(down // 16, 128 // across), across // 32))
    (blocking,) = fitted(target, staged_type(target, dtype), [blocking], is_long_sum(target, dtype, inner))
    groups = target.compute_units * (2 if down * across >= 64 * 64 else 4)
    parts = min(groups // max(blocking.count(batch, rows, columns), 1), inner // rates.SHORTEST_PLAIN_PART)
    return Choice(blocking, max(parts, 1))


def _snug_side(extent: int, sides: tuple[int, ...]) -> int:
    """Each block costs its own length, and as much again as 16 more for the other factor."""
    return min(sides, key=lambda side: -(-extent // side) * (side + 16))


def _step_on_tensor_cores(dtype: DType, block: Blocking) -> float:
    multiplying = block.rows * block.columns * dtype.itemsize / rates.TENSOR_CORE_BYTE_PRODUCTS
    fetching = (block.rows + block.columns) * dtype.itemsize / rates.FETCHED_BYTES
    # The two overlap only in part.
    return max(block.inner * max(multiplying, fetching, 0.6 * multiplying + 0.5 * fetching), rates.SHORTEST_STEP)


def _step_by_multiply_adds(target: Target, dtype: DType, block: Blocking, groups: int, is_turned: bool) -> float:
    """Of that many groups on one compute unit. Those that fit there together hide each other's waits."""
    words, is_async = max(dtype.itemsize // 4, 1), target.capabilities.async_copies
    area, lanes = block.rows * block.columns, 32 * prod(block.warps)
    together = max(rates.REGISTERS // (area * words + rates.OTHER_REGISTERS * lanes), 1)
    rounds = -(-groups // together)
    # Hopper's instruction for f64 is as fast as multiply-adds of f32.
    multiplying = (1 if dtype in target.capabilities.matrix_instructions else words) * area / rates.MULTIPLY_ADDS
    term = multiplying + 4 * words * (block.rows + block.columns) / rates.STAGED_BYTES[is_async]
    term *= 1.15 if lanes < 128 else 1  # Local memory runs out before such small groups fill a unit.
    if area >= 128 * lanes and not is_async:
        # These fill the registers. They spill unless the factors are turned, and a lone group is half as fast.
        groups, term = rounds * together, term * (0.88 if is_turned else 1.1)
    return hypot(groups * block.inner * term, rounds * rates.STEP_LATENCY[is_async])


def _long_blockings(target: Target, dtype: DType) -> list[Blocking]:
    """Compensation doubles the accumulators, so the largest blocks would not fit in registers."""
    largest, *_ = plain = _blockings(target, dtype)
    if uses_tensor_cores(target, dtype) and target.capabilities.async_products:
        return [each for each in plain if each.rows * each.columns <= 128 * 128]
    small = [each for each in plain if each.rows <= 64]
    if uses_tensor_cores(target, dtype):
        return [replace(largest, columns=64), *small]
    return [Blocking(128, 128, largest.inner, largest.depth), *small] if largest.rows > 64 else small


def _blockings(target: Target, dtype: DType) -> list[Blocking]:
    line = 128 // dtype.itemsize
    if uses_tensor_cores(target, dtype) and target.capabilities.async_products:
        shapes = [
            (128, 256, 4),
            (256, 128, 4),
            (192, 192, 4),
            (128, 192, 5),
            (128, 128, 6),
            (64, 192, 6),
            (64, 128, 8),
            (256, 64, 5),
        ]
        persistent = [
            Blocking(rows, columns, line, depth, persistent=True, band=2048 // rows) for rows, columns, depth in shapes
        ]
        narrow = [Blocking(64, columns, 2 * line, 6, persistent=True) for columns in (64, 32)]
        return [*persistent, *narrow, Blocking(16, 64, 2 * line, 4)]
    if uses_tensor_cores(target, dtype):
        large = [Blocking(128, 128, line // 2, 3), Blocking(128, 64, line // 2, 4), Blocking(64, 128, line, 2)]
        return [*large, Blocking(64, 64, line, 3), Blocking(16, 64, line, 4)]
    if dtype is dtypes.f32 and target.capabilities.bulk_copies:
        large = [Blocking(rows, 128, 32, 3, persistent=True) for rows in (256, 192, 128)]
        deep = _in_warps(32, 4, (32, 64, 1, 2), (16, 64, 1, 2))
        return [*large, *_in_warps(32, 3, (64, 128, 2, 2), (64, 64, 2, 2), (128, 32, 4, 1)), *deep]
    if dtype in target.capabilities.matrix_instructions:
        return [*_in_warps(16, 3, (64, 64, 2, 2)), *_in_warps(16, 4, (32, 64, 1, 2)), *_in_warps(32, 4, (16, 64, 1, 2))]
    inner, is_async = min(line // 2, 16), target.capabilities.async_copies
    small = _in_warps(inner, 2, (64, 64, 2, 2), (16, 64, 1, 2))
    if dtype is dtypes.f32 and target._has_spare_registers:
        large = _in_warps(inner, 2 + is_async, (128, 128, 2, 2), (128, 128, 4, 2), (64, 128, 2, 2), (128, 64, 4, 1))
        return [*large, *_in_warps(32, 2, (64, 64, 2, 2), (128, 32, 4, 1)), *_in_warps(16, 2, (32, 128, 1, 4)), *small]
    if dtype is dtypes.f64 and is_async:
        return [*small, *_in_warps(16, 3, (128, 64, 2, 2), (64, 64, 2, 2), (16, 64, 1, 2))]
    return small


def _in_warps(inner: int, depth: int, *shapes: tuple[int, int, int, int]) -> list[Blocking]:
    """Each shape is rows and columns, and then warps down and across."""
    return [Blocking(rows, columns, inner, depth, warps=(down, across)) for rows, columns, down, across in shapes]
