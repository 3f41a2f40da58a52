"""Nearest and bilinear resizing of NHWC feature maps."""

from typing import Any

import ckw_py as ckw


def resize(dtype: ckw.DType, result_type: ckw.DType, bilinear: bool) -> ckw.Kernel:
    """Row i of the result lies at (i * y_step + y_start) / y_unit in `x`, and columns likewise.

    These are integers, so that a place exactly between two pixels is never rounded to the wrong side.
    Nearest takes the pixel at or before the place.
    """
    w = ckw.BlockWriter("resize")
    block = w.block_sizes("m", "n")
    x = w.input("x", dtype, ("N", "H", "W", "C")).sampler(block)
    out = w.output("out", result_type, ("N", "P", "Q", "C")).sampler(block)
    real = ckw.f64 if dtype is ckw.f64 else ckw.f32
    n, i, j, c = origin = w.grid(out)

    def locate(axis: str, place: Any, extent: ckw.Tile) -> tuple[ckw.Tile, ckw.Tile]:
        """The pixel before the place, and the share of the one after it."""
        step, start, unit = (w.scalar(f"{axis}_{name}", ckw.i64) for name in ("step", "start", "unit"))
        unit = ckw.maximum(unit, 1)
        position = ckw.maximum(ckw.minimum(place * step + start, (extent - 1) * unit), 0)
        pixel = position // unit
        return pixel, (position - pixel * unit).astype(real) / unit.astype(real)

    (top, down), (left, across) = locate("y", i, w.dim("H")), locate("x", j + w.indices(out)[0], w.dim("W"))
    if not bilinear:
        out.store(origin, x.load((n, top, 0, c), rows=left))
        return w.finish()
    bottom, right = ckw.minimum(top + 1, w.dim("H") - 1), ckw.minimum(left + 1, w.dim("W") - 1)
    rows = [
        _blend(*(x.load((n, y, 0, c), rows=at).astype(real) for at in (left, right)), across) for y in (top, bottom)
    ]
    out.store(origin, _blend(*rows, down))
    return w.finish()


def _blend(*given: ckw.Tile) -> ckw.Tile:
    first, second, share = given
    # A neighbour with no share must not count, even if it is infinite.
    return ckw.where(share == 0, first, first * (1 - share) + second * share)
