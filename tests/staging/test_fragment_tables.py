"""Our layouts against the coordinates in the PTX manual's sections on matrix fragments, written out one by one."""

import pytest

import ckw_py as ckw
from ckw_py.targets.nvidia.matrix import MMA_SYNC, corners, word_layout


def manual_left(bits, lane, i):
    group, thread = lane >> 2, lane % 4
    if bits == 64:
        return group + 8 * (i & 1), thread + (4 if i >= 2 else 0)
    if bits == 16:
        return group if i in (0, 1, 4, 5) else group + 8, 2 * thread + (i & 1) + (8 if i >= 4 else 0)
    return group if i < 4 or 8 <= i < 12 else group + 8, 4 * thread + (i & 3) + (16 if i >= 8 else 0)


def manual_right(bits, lane, i):
    group, thread = lane >> 2, lane % 4
    if bits == 64:
        return thread + 4 * i, group
    if bits == 16:
        return 2 * thread + (i & 1) + (8 if i >= 2 else 0), group
    return 4 * thread + (i & 3) + (16 if i >= 4 else 0), group


def manual_sums(lane, i):
    """Of wgmma. The first warp's first four are mma.sync's."""
    warp, group, thread = lane // 32, lane % 32 >> 2, lane % 4
    return 16 * warp + group + (8 if i % 4 >= 2 else 0), 8 * (i // 4) + 2 * thread + (i & 1)


@pytest.mark.parametrize("dtype", [ckw.f16, ckw.bf16, ckw.i8, ckw.f64])
def test_operand_registers_hold_what_the_manual_says(dtype):
    instruction, bits = MMA_SYNC[dtype], 8 * dtype.itemsize
    for lane in range(32):
        word = word_layout(dtype).elements(lane)
        left, right = ([(top + y, deep + k) for top, deep in corners(dtype, n) for y, k in word] for n in (16, 8))
        assert left == [manual_left(bits, lane, i) for i in range(max(128 // bits, 4))]
        assert [(k, n) for n, k in right] == [manual_right(bits, lane, i) for i in range(max(64 // bits, 2))]
        assert instruction.left.elements(lane) == sorted(left)
        assert instruction.right.elements(lane) == sorted((k, n) for n, k in right)


@pytest.mark.parametrize(("name", "shape"), [("a100", (16, 8)), ("h100", (64, 8)), ("h100", (64, 256))])
def test_sums_lie_where_the_manual_says(name, shape):
    layout = ckw.KernelWriter("k", ckw.Target.named(name)).mma_layout(shape)
    assert layout.lane_count == 2 * shape[0]
    for lane in range(layout.lane_count):
        assert layout.elements(lane) == sorted(manual_sums(lane, i) for i in range(shape[1] // 2))
