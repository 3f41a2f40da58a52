"""The blocks for a convolution."""

from dataclasses import replace
from itertools import product
from math import gcd, prod
from typing import NamedTuple

from ckw_py.dtypes import DType, bf16, f16, f32
from ckw_py.library.convolution.kernels import depthwise, narrow
from ckw_py.library.convolution.kernels.windows import Pair
from ckw_py.library.convolution.work import Convolution
from ckw_py.library.matmul import gpu_blockings
from ckw_py.library.matmul.fitting import fits
from ckw_py.library.matmul.kernels import matmul_cpu, matmul_gpu
from ckw_py.library.reduction.kernels.summation import LONGEST_PLAIN
from ckw_py.targets.register_tiles import register_tile
from ckw_py.targets.target import Target

# The most elements along an axis that TMA steps over at once.
_LONGEST_SPAN = 256
# Of f32 in a row of a depthwise block, so that two groups' blocks fit in local memory.
_STAGED_ROW_ELEMENTS = 1152
# On a CPU, the pixels that share a panel while it is in the cache.
_BLOCK_PIXELS = 200
# The most channels of a group that work-items are faster summing alone.
_NARROW, _NARROW_ON_TENSOR_CORES = 32, 8
# The channels that merged groups may have, the fastest first.
_MERGED = 32, 48, 64
# Networks have many pixels and few channels, which matmul's own blocks do not cover.
_TALL_HALVES = (matmul_gpu.Blocking(256, 32, 64, 5, persistent=True),)
_MORE_WITH_ASYNC_PRODUCTS = {
    f16: _TALL_HALVES,
    bf16: _TALL_HALVES,
    f32: (matmul_gpu.Blocking(256, 64, 32, 3, persistent=True), matmul_gpu.Blocking(128, 128, 32, 3)),
}


class Choice(NamedTuple):
    blocking: matmul_gpu.Blocking
    # The images, rows and columns that make a block's rows.
    box: tuple[int, int, int]

    def count(self, result: tuple[int, ...]) -> int:
        groups, *pixels, outputs = result
        return self.blocking.count(groups * count_boxes(self.box, pixels), 1, outputs)


def for_gpu(target: Target, dtype: DType, result: tuple[int, ...], weights: tuple[int, ...], stride: Pair) -> Choice:
    groups, *pixels, outputs = result
    channels = weights[4]
    shared = gpu_blockings.candidates(target, dtype, groups, prod(pixels), outputs, prod(weights[1:3]) * channels)
    whole = [blocking for blocking, parts in shared if parts == 1]
    blockings = [each for each in whole if _suits_windows(target, dtype, each)] or whole
    if target.capabilities.async_products:
        blockings += [each for each in _MORE_WITH_ASYNC_PRODUCTS.get(dtype, ()) if fits(target, dtype, each)]
    # What fetching a row of a block costs, counted in the block's accumulators.
    fetch = 64 if matmul_gpu.uses_tensor_cores(target, dtype) else 8
    longest_step = max(32 // dtype.itemsize, 1 << (channels - 1).bit_length())

    def cost(choice: Choice) -> tuple[int, int]:
        block, waves = choice.blocking, -(-choice.count(result) // target.compute_units)
        return waves * (block.rows * block.columns + fetch * (block.rows + block.columns)), -(-channels // block.inner)

    shortened = (replace(each, inner=min(each.inner, longest_step)) for each in blockings)
    return min((Choice(each, best_box(each.rows, pixels, stride)) for each in shortened), key=cost)


def _suits_windows(target: Target, dtype: DType, block: matmul_gpu.Blocking) -> bool:
    if target.capabilities.async_products:  # Networks' channels and pixels fill neither kind well.
        return block.columns >= 64 and (block.rows, block.columns) != (192, 192)
    # Work-items that copy for themselves need registers for the window's coordinates, and time in each step.
    return block.rows * block.columns <= (128 * 64 if matmul_gpu.uses_tensor_cores(target, dtype) else 64 * 64)


def others_for_gpu(target: Target, dtype: DType, result: tuple[int, ...], stride: Pair) -> list[Choice]:
    groups, *pixels, outputs = result
    shared = gpu_blockings.candidates(target, dtype, groups, prod(pixels), outputs, 1)
    return [Choice(each, best_box(each.rows, pixels, stride)) for each, _ in shared]


def best_box(rows: int, pixels: list[int], stride: Pair) -> tuple[int, int, int]:
    """The box of that many pixels which covers the result in the fewest blocks; of those, the most compact."""
    sides = [1 << power for power in range(rows.bit_length()) if rows % (1 << power) == 0]
    boxes = [
        (rows // (height * width), height, width)
        for height, width in product(sides, sides)
        if rows % (height * width) == 0
        and all(side == 1 or side * step <= _LONGEST_SPAN for side, step in zip((height, width), stride, strict=True))
    ]
    return min(boxes, key=lambda box: (count_boxes(box, pixels), box[0], max(box[1:]), box[1]))


def count_boxes(box: tuple[int, int, int], pixels: list[int]) -> int:
    return prod(-(-extent // side) for extent, side in zip(pixels, box, strict=True))


def groups_to_merge(target: Target, work: Convolution) -> int:
    """Tensor cores are faster on several narrow groups at once, although most of their products are then by zero."""
    if work.dtype.kind != "f" or not matmul_gpu.uses_tensor_cores(target, work.dtype):
        return 0
    if not work.has_narrow_groups or prod(work.size) * _MERGED[-1] > LONGEST_PLAIN or 0 in work.w.shape:
        return 0
    groups, *_, outputs, channels = work.w.shape
    counts = (width // channels for width in _MERGED if width % channels == 0 and channels < _MERGED[0])
    return next((n for n in counts if groups % n == 0 and n * outputs <= 2 * _MERGED[-1]), 0)


def for_narrow_groups(target: Target, work: Convolution) -> narrow.Blocking | None:
    (groups, _, width, outputs, channels), window = work.w.shape, work.window
    if work.accumulator_type is not f32 or work.is_long or target._has_few_registers or window.stride[1] > 2:
        return None
    on_tensor_cores = matmul_gpu.uses_tensor_cores(target, work.dtype)
    taps = width if width <= 3 and window.dilation[1] == 1 and target._has_spare_registers else 1
    if groups == 1 and 0 < channels < 4 and taps > 1 and outputs % 8 == 0 and not on_tensor_cores:
        return narrow.Blocking(8, 8, taps, channels)
    is_narrow = work.has_narrow_groups and 0 < channels <= (_NARROW_ON_TENSOR_CORES if on_tensor_cores else _NARROW)
    return narrow.Blocking(4, gcd(outputs, 4), taps, 4) if is_narrow and channels % 4 == outputs % 2 == 0 else None


def for_cpu(target: Target, accumulator_type: DType, outputs: int) -> matmul_cpu.Blocking:
    rows, columns = register_tile(target, accumulator_type, _BLOCK_PIXELS, outputs)
    vector = target.vector_bytes // max(accumulator_type.itemsize, 4)
    if target.vector_bytes < 64 and columns > vector:
        rows, columns = 5, 2 * vector  # Two vectors divide the usual numbers of channels.
    # Unless unrolled, LLVM 14 runs at half the speed.
    return matmul_cpu.Blocking(rows, columns, tiles_down=_BLOCK_PIXELS // rows, tiles_across=1, unroll=4)


def for_depthwise(target: Target, dtype: DType, size: Pair, stride: Pair) -> depthwise.Blocking:
    if target.kind == "cpu":
        # AVX-512 has the registers for twice the pixels. Rows share their loads only under a small window.
        block = (1, 4) if target.vector_bytes < 64 else (2, 4) if max(size) <= 3 and stride[0] == 1 else (1, 8)
        return depthwise.Blocking(*(block if stride[1] <= 2 else (1, 1)), groups=16)
    # Narrow types have the registers to load all the pixels under a block at once.
    block, ahead = ((4, 4), 6) if dtype.itemsize <= 2 else ((4, 2), 2)
    if not target._has_spare_registers:
        block, ahead = (2, 2), 0
    elif prod(size) > 9:  # Such a window is taken row by row, so only a row's pixels share their loads.
        block, ahead = (1, 8), 1
    rows, columns = (max(1, side // step) for side, step in zip(block, stride, strict=True))
    return depthwise.Blocking(rows, columns, 4, ahead, group_size=min(128, target.max_group_size))


def others_for_depthwise(target: Target, default: depthwise.Blocking) -> list[depthwise.Blocking]:
    blocks = product([(1, 4), (2, 2), (4, 2), (4, 4), (8, 2)], (8, 16) if target.kind == "cpu" else (2, 4, 8))
    return [replace(default, rows=rows, columns=columns, groups=n) for (rows, columns), n in blocks]


def for_staged_depthwise(
    target: Target, dtype: DType, groups: int, size: Pair, stride: Pair
) -> depthwise.StagedBlocking | None:
    # These blocks take large groups, and much of an H100's local memory.
    if not target.capabilities.bulk_copies or target.max_group_size < 512 or target.local_memory_bytes < 128 * 1024:
        return None
    if prod(size) > 9 or (dtype is f32 and stride != (1, 1)):
        return _in_pairs_of_channels(dtype, groups, stride)
    each, staged = depthwise.Blocking, depthwise.StagedBlocking
    width = next((count for count in (64, 48, 32) if groups % count == 0), None)
    if dtype in (f16, bf16) and stride in ((1, 1), (2, 2)) and width:
        return staged(each(4 // stride[0], 2 // stride[1], 4), (2, 4, width // 4), depth=2, groups_per_unit=4)
    if dtype is not f32 or stride != (1, 1):
        return None
    # The widest block that divides the channels, with as many columns as whole sub-groups and local memory allow.
    for width in range(_LONGEST_SPAN, 0, -16):
        columns = min(1 << (_STAGED_ROW_ELEMENTS // width).bit_length() - 1, 32)
        if groups % width == 0 and columns * width // 4 % target.sub_group_size == 0:
            return staged(each(7, 1, 4), (1, columns, width // 4), depth=2, groups_per_unit=2)
    return None


def _in_pairs_of_channels(dtype: DType, groups: int, stride: Pair) -> depthwise.StagedBlocking | None:
    """A work-item keeps every tap of two channels in registers. A block is the windows that start in 8x8 pixels."""
    if dtype not in (f16, bf16, f32) or stride not in ((1, 1), (2, 2)):
        return None
    for width in (64, 48, 32, 16):
        team = 2 // stride[0], 2, width // 2
        if groups % width == 0 and width * dtype.itemsize <= 128 and prod(team) % 32 == 0:
            return depthwise.StagedBlocking(depthwise.Blocking(4, 4 // stride[1], 2), team, depth=2, groups_per_unit=4)
    return None
