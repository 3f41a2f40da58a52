"""Matmul for phones' GPUs: a work-item sums a register tile straight from packed weights, with no local memory."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal

import ckw_py as ckw
from ckw_py.library.matmul.kernels.epilogue import Factor, Output, Result

# Of the reduction axis, in one step.
STEP = 4
# The widest tile, so that one packing serves every tile.
WIDEST = 8


@dataclass(frozen=True)
class RegisterTile:
    rows: int
    columns: int
    # Where the packed weights are kept. In an image, a texel holds four neighbouring columns.
    storage: Literal["buffer", "image2d"]


def packed_shape(batch: Sequence[Any], inner: Any, columns: Any) -> tuple[Any, ...]:
    """Padded with zeros to whole steps and tiles, so that no read of the weights needs a guard."""
    return *batch, (inner + (STEP - 1)) // STEP * STEP, (columns + (WIDEST - 1)) // WIDEST * WIDEST


def pack_weights(
    source_type: ckw.DType, dtype: ckw.DType, batch_rank: int, storage: Literal["buffer", "image2d"]
) -> ckw.Kernel:
    w = ckw.KernelWriter("pack_weights")
    dims = [f"B{axis}" for axis in range(batch_rank)]
    source = w.input("source", source_type, [*dims, "K", "N"]).sampler((STEP, 4))
    packed = w.output("packed", dtype, packed_shape(dims, w.dim("K"), w.dim("N")), storage=storage).sampler((STEP, 4))
    origin = w.grid(packed)
    packed.store(origin, source.load(origin).astype(dtype))
    return w.finish()


def packed_weights(
    w: ckw.KernelWriter, dtype: ckw.DType, batch: Sequence[Any], tile: RegisterTile, step: int = STEP
) -> ckw.TensorSampler:
    """Declares what `pack_weights` wrote, as `weights`."""
    tensor = w.input("weights", dtype, packed_shape(batch, w.dim("K"), w.dim("N")), storage=tile.storage)
    return tensor.sampler((step, tile.columns), edges=ckw.Edge.UNCHECKED)


def matmul(a_type: ckw.DType, dtype: ckw.DType, left: Factor, result: Result, tile: RegisterTile) -> ckw.Kernel:
    w = ckw.KernelWriter("matmul")
    # Clamped rows need no guard in the inner loop, and their sums are never stored.
    a = w.input("a", a_type, left.pick(result.batch_dims, "M", "K")).sampler((tile.rows, STEP), y=ckw.Edge.CLAMP)
    c = Output(w, result, (tile.rows, tile.columns))
    weights = packed_weights(w, dtype, (), tile)
    *batch, i, j = origin = w.grid(c.sampler)
    acc = w.var(0, like=c.sampler, dtype=ckw.f32)
    for k in w.range(0, w.dim("K"), STEP):
        acc.mma(a.load(left.pick(batch, i, k)).astype(dtype).astype(ckw.f32), weights.load((k, j)).astype(ckw.f32))
    c.store(origin, acc[...])
    return w.finish()
