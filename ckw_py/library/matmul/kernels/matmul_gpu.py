"""Matmul for GPUs: a work-group sums a block of the result from blocks that it stages in local memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import gcd
from typing import Any

import ckw_py as ckw
from ckw_py.library.matmul.kernels.epilogue import Factor, Output, Result
from ckw_py.library.reduction.kernels.summation import LONGEST_PLAIN, Summation


@dataclass(frozen=True)
class Blocking:
    rows: int
    columns: int
    # Of the reduction axis, in one step.
    inner: int
    # Steps that are staged at once.
    depth: int
    # Whether a few groups loop over all the blocks. The kernel then takes their number as `groups`.
    persistent: bool = False
    # Without tensor cores: the group's patches of 4x8 lanes, down and across.
    warps: tuple[int, int] = (4, 2)
    band: int = 8

    def count(self, batch: int, rows: int, columns: int) -> int:
        return batch * -(-rows // self.rows) * -(-columns // self.columns)


def matmul(
    target: ckw.Target,
    dtype: ckw.DType,
    accumulator_type: ckw.DType,
    left: Factor,
    right: Factor,
    result: Result,
    blocking: Blocking,
    split: bool,
    is_long: bool = False,
    bulk: bool = True,
    by_rows: bool = False,
) -> ckw.Kernel:
    """With `split`, the result's first batch axis counts parts of the reduction axis, each `steps` long.

    With `by_rows`, neighbouring lanes store neighbouring elements, which suits a result whose rows are not aligned.
    """
    w = ckw.KernelWriter("matmul", target)
    tm, tn, tk = blocking.rows, blocking.columns, blocking.inner
    a = w.input("a", dtype, left.pick(result.batch_dims, "M", "K")).sampler(left.pick((), tm, tk))
    b = w.input("b", dtype, right.pick(result.batch_dims, "K", "N")).sampler(right.pick((), tk, tn))
    layout = accumulator_layout(w, dtype, blocking, left, right)
    across = gcd(tn, layout.lane_count, 32)
    c = Output(w, result, (tm, tn), ckw.Layout.lanes(layout.lane_count // across, across) if by_rows else layout)
    steps = w.scalar("steps", ckw.i32) if split else None
    staging: dict[str, Any] = {"depth": blocking.depth, "bulk": bulk, "widen": staged_type(target, dtype) is not dtype}

    groups, band = w.scalar("groups", ckw.i32) if blocking.persistent else None, blocking.band
    for origin in [w.grid(c.sampler, band=band)] if groups is None else w.tiles(c.sampler, groups=groups, band=band):
        *batch, i, j = origin
        acc, bias = w.var(0, shape=(tm, tn), layout=layout, dtype=accumulator_type), c.load_rows(origin)
        summation = Summation(w, [acc], is_long, count_roundings(target, dtype, tk))
        for k in summation.range(*part_of_sum(w, batch, steps, tk), tk):
            lhs = a.stage(left.pick(batch, i, k), **staging)
            rhs = b.stage(right.pick(batch, k, j), **staging)
            acc.mma(lhs.T if left.transposed else lhs, rhs.T if right.transposed else rhs)
        summation.finish()
        c.store(origin, acc.to_layout(c.sampler.layout), bias)
    return w.finish()


def part_of_sum(w: ckw.KernelWriter, batch: Sequence[Any], steps: ckw.Tile | None, step: int) -> tuple[Any, Any]:
    """The bounds of the reduction axis: of the part that `batch` begins with, if it is split into so many `steps`."""
    if steps is None:
        return 0, w.dim("K")
    length = steps.astype(ckw.i64) * step
    start = ckw.maximum(batch[0] * length, 0)
    return start, ckw.minimum(start + length, w.dim("K"))


def uses_tensor_cores(target: ckw.Target | None, dtype: ckw.DType) -> bool:
    return target is not None and dtype in target.capabilities.narrow_instructions


def staged_type(target: ckw.Target, dtype: ckw.DType) -> ckw.DType:
    """Without tensor cores, f16 and bf16 are widened once for a whole group."""
    is_narrow = dtype in (ckw.f16, ckw.bf16)
    return ckw.f32 if is_narrow and target.real_local_memory and not uses_tensor_cores(target, dtype) else dtype


def count_roundings(target: ckw.Target, dtype: ckw.DType, terms: int) -> int:
    """The plain additions that err as much. Tensor cores add 16 products at once, but truncate: that counts as 4."""
    return -(-terms // 4) if uses_tensor_cores(target, dtype) else terms


def is_long_sum(target: ckw.Target, dtype: ckw.DType, terms: int) -> bool:
    """Whether that many products of this type need compensation, on any kind of target."""
    return dtype.kind == "f" and count_roundings(target, dtype, terms) > LONGEST_PLAIN


def accumulator_layout(
    w: ckw.KernelWriter, dtype: ckw.DType, blocking: Blocking, left: Factor, right: Factor
) -> ckw.Layout:
    if uses_tensor_cores(w.target, dtype):
        assert w.target
        whole_rows, capabilities = w.mma_layout((blocking.rows, blocking.columns)), w.target.capabilities
        is_even = blocking.rows % 64 == blocking.columns % 64 == 0 and blocking.rows + blocking.columns > 128
        if capabilities.async_products or whole_rows.lane_count != 128 or not is_even:
            return whole_rows
        # Each warp reads its own factors from local memory, and a squarer part needs fewer.
        fragment = capabilities.matrix_instructions[dtype].accumulator
        repeats = blocking.rows // 2 // fragment.shape[0], blocking.columns // 2 // fragment.shape[1]
        return ckw.Layout.lanes(2, 2) * ckw.Layout.registers(*repeats) * fragment
    if w.target and (instruction := w.target.capabilities.matrix_instructions.get(dtype)):
        (down, across), (height, width) = blocking.warps, instruction.accumulator.shape
        repeats = blocking.rows // down // height, blocking.columns // across // width
        return ckw.Layout.lanes(down, across) * ckw.Layout.registers(*repeats) * instruction.accumulator
    # Each lane reads local memory four neighbours at a time, whichever way the operand runs there.
    run = ckw.Layout.registers(4 if left.transposed else 1, 1 if right.transposed else 4)
    rows, across = 4 * blocking.warps[0], blocking.warps[1]
    # A sub-group is eight lanes wide, so that most of its reads are broadcasts.
    down = gcd(rows, max(w.target.sub_group_size // 8, 1)) if w.target else rows
    return ckw.Layout.lanes(rows // down, across) * ckw.Layout.lanes(down, 8) * run


def sum_parts(accumulator_type: ckw.DType, result: Result) -> ckw.Kernel:
    """Adds up the parts of a split product, always in the same order, and applies the epilogue."""
    w = ckw.KernelWriter("sum_parts")
    parts = w.input("parts", accumulator_type, ["S", *result.batch_dims, "M", "N"]).sampler((1, 4))
    c = Output(w, result, (1, 4))
    origin = w.grid(c.sampler)
    total = w.var(0, like=parts)
    for part in w.range(w.dim("S"), unroll=4):
        total += parts.load((part, *origin))
    c.store(origin, total[...])
    return w.finish()


def sum_many_parts(accumulator_type: ckw.DType, result: Result) -> ckw.Kernel:
    """The same for a small result, whose parts a whole group shares. They are the rows of each row's matrix."""
    w = ckw.BlockWriter("sum_parts")
    n = w.block_sizes("n")
    parts = w.input("parts", accumulator_type, [*result.batch_dims, "M", "S", "N"]).sampler(("S", n))
    c = Output(w, result, (1, n))
    *row, j = origin = w.grid(c.sampler)
    c.store(origin, parts.load((*row, 0, j)).sum(axis=0, keepdims=True))
    return w.finish()
