"""Keeps a product's blocks within a GPU's groups, local memory and registers."""

from collections.abc import Iterable
from dataclasses import replace
from itertools import permutations

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.ir.local import SLOT_ALIGNMENT_BYTES, Arrangement
from ckw_py.library.matmul.kernels.matmul_gpu import Blocking, uses_tensor_cores
from ckw_py.targets.target import Target

# A patch of lanes, and the least that it sums: each lane takes four neighbours both ways.
_PATCH_LANES, _PATCH_ROWS, _PATCH_COLUMNS = 32, 16, 32


def fitted(target: Target, dtype: DType, blockings: Iterable[Blocking], is_long: bool) -> list[Blocking]:
    """Each as it is if it fits, and otherwise made smaller."""
    if uses_tensor_cores(target, dtype):
        return [each for each in blockings if fits(target, dtype, each)] or [Blocking(16, 16, 64 // dtype.itemsize, 2)]
    # Compensation doubles the accumulators.
    words = max(dtypes.compute_type(dtype).itemsize // 4, 1) * (1 + is_long)
    return [*dict.fromkeys(_shrunk(target, dtype, each, words) for each in blockings)]


def fits(target: Target, dtype: DType, blocking: Blocking) -> bool:
    """In a group and its local memory."""
    if uses_tensor_cores(target, dtype):
        lanes = target.capabilities.accumulator_layout(blocking.rows, blocking.columns).lane_count
    else:
        lanes = _PATCH_LANES * blocking.warps[0] * blocking.warps[1]
    return lanes <= target.max_group_size and _local_bytes(target, dtype, blocking) <= target.local_memory_bytes


def can_store_by_rows(target: Target, dtype: DType, blocking: Blocking) -> bool:
    """Whether local memory also has room for the sums, on their way to another layout."""
    sums = blocking.rows * (blocking.columns + 1) * max(dtype.itemsize, 4) + SLOT_ALIGNMENT_BYTES
    return _local_bytes(target, dtype, blocking) + sums <= target.local_memory_bytes


def _shrunk(target: Target, dtype: DType, blocking: Blocking, words: int) -> Blocking:
    down, across = blocking.warps
    # The least blocks that each patch takes, down and across.
    tall, wide = max(blocking.rows // (down * _PATCH_ROWS), 1), max(blocking.columns // (across * _PATCH_COLUMNS), 1)
    before = down, across, tall, wide
    while down * across > 1 and _PATCH_LANES * down * across > target.max_group_size:
        down, across = (down // 2, across) if down > across else (down, across // 2)
    while tall * wide > 1 and 16 * tall * wide * words > target._accumulator_words:
        tall, wide = (tall // 2, wide) if tall > wide else (tall, wide // 2)
    if (down, across, tall, wide) != before:
        rows, columns = _PATCH_ROWS * down * tall, _PATCH_COLUMNS * across * wide
        blocking = replace(blocking, rows=rows, columns=columns, warps=(down, across))
    while _local_bytes(target, dtype, blocking) > target.local_memory_bytes:
        if blocking.depth > 2 or (blocking.depth == 2 and blocking.inner <= 4):
            blocking = replace(blocking, depth=blocking.depth - 1)
        elif blocking.inner > 1:
            blocking = replace(blocking, inner=blocking.inner // 2)
        else:
            break
    return blocking


def _local_bytes(target: Target, dtype: DType, blocking: Blocking) -> int:
    """Whichever way the operands lie."""

    def elements(side: int) -> int:
        return max(Arrangement.of(dtype, *each).slot_elements for each in permutations((side, blocking.inner)))

    slot = (elements(blocking.rows) + elements(blocking.columns)) * dtype.itemsize
    return blocking.depth * slot if target.real_local_memory else 0
