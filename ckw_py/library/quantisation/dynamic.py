"""What ONNX's DynamicQuantizeLinear means, with signed levels."""

from dataclasses import dataclass
from math import prod

import ckw_py as ckw
from ckw_py.errors import ArgumentError
from ckw_py.library.arrays import Array, Arrays, in_memory_order
from ckw_py.library.op import Op, TensorType
from ckw_py.library.planning import Planner, recorded


@dataclass(frozen=True)
class QuantiseDynamically(Op):
    """The levels and the zero point are 128 below ONNX's, and so fit in i8. The levels are stored as `dtype`."""

    dtype: ckw.DType
    keeps_order = True

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        if (x := arrays["x"]).dtype is not ckw.f32:
            raise ArgumentError(f"'x' is {x.dtype}, but must be f32")
        return {
            "out": TensorType(self.dtype, x.shape),
            "out_scale": TensorType(ckw.f32, ()),
            "out_zero_point": TensorType(ckw.i32, ()),
        }

    def schedule(self, planner: Planner, arrays: Arrays, out: Array, *factors: Array) -> None:
        planner.choose_group_limit()
        order, line = in_memory_order(out, range(len(out.shape))), (1, prod(out.shape))
        x, out = planner.reshaped(arrays["x"].take([*order]), line), out.take([*order])
        direct = out.reshaped(line)
        levels = direct or planner.temporary("levels", out.dtype, line)
        scale, zero_point = (each.with_rank(1) for each in factors)
        planner.run(recorded(quantise_rows, out.dtype), x=x, levels=levels, scale=scale, zero_point=zero_point)
        if not direct:
            planner.map(out, Array.fresh(levels.name, out.dtype, out.shape))


def quantise_rows(dtype: ckw.DType) -> ckw.Kernel:
    """A short row takes one launch. A long one is split, and a first launch finds the extremes of each part."""
    w = ckw.BlockWriter("quantise_dynamically")
    rows = w.block_sizes("rows")
    x = w.input("x", ckw.f32, ("M", "N")).sampler((rows, "N"))
    levels = w.output("levels", dtype, ("M", "N")).sampler((rows, "N"))
    scales, zero_points = (
        w.output("scale", ckw.f32, "M").sampler(rows),
        w.output("zero_point", ckw.i32, "M").sampler(rows),
    )
    (i,) = w.grid(scales)
    line = x.load((i, 0))
    lowest, highest = line.min(axis=1), line.max(axis=1)
    lowest, highest = ckw.minimum(lowest, 0), ckw.maximum(highest, 0)
    scale = ckw.where(highest == lowest, 1, (highest - lowest) / 255)
    zero_point = ckw.clip(_nearest(-lowest / scale) - 128, -128, 127)
    levels.store((i, 0), ckw.clip(_nearest(line / scale[:, None]) + zero_point[:, None], -128, 127).astype(dtype))
    scales.store(i, scale)
    zero_points.store(i, zero_point)
    return w.finish()


def _nearest(x: ckw.Tile) -> ckw.Tile:
    """As i32, with ties to even, for |x| below 2**22. The floats from 2**23 to 2**24 are the integers, in order."""
    return (x + 1.5 * 2**23).view(ckw.i32) - 0x4B400000
