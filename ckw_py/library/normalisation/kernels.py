"""Softmax, layer norm and RMS norm: statistics of a line, and then each of its elements scaled by them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

import ckw_py as ckw
from ckw_py.library.elementwise.kernels.activations import LOG2_E
from ckw_py.library.elementwise.kernels.maps import Fusion, Source
from ckw_py.library.reduction.kernels.lines import Line, Walk, combined


class Normalisation(NamedTuple):
    """out = fusion(normalised * weight + bias, *operands). Weight and bias, where present, are the first extras."""

    # "softmax", "layer_norm" or "rms_norm".
    kind: str
    fusion: Fusion
    has_weight: bool = False
    has_bias: bool = False
    # Whether a softmax walks so far that its sum needs compensation.
    is_long: bool = False


def normalise(
    target: ckw.Target, what: Normalisation, x_type: ckw.DType, sources: Sequence[Source], rank: int, walk: Walk
) -> ckw.Kernel:
    """The extras are named extra0, extra1 and so on. The norms take the scalar "eps"."""
    w = ckw.KernelWriter(what.kind, target)
    dims = [*(f"D{axis}" for axis in range(rank - 2)), *walk.across("N", "K")]
    x = w.input("x", x_type, dims)
    extras = [w.input(f"extra{number}", each.dtype, each.pick(dims, 1)) for number, each in enumerate(sources)]
    out = w.output("out", what.fusion.dtype, dims)
    spread = [axis for axis, dim in enumerate(dims) if dim != "N"]
    first = w.grid(out.sampler(walk.layout.shape, layout=walk.layout), axes=spread)
    dtype = ckw.f64 if ckw.f64 in (x_type, what.fusion.dtype) else ckw.f32
    line = Line.of(w, walk, x, first, w.dim("N"), dtype, -math.inf if what.kind == "softmax" else 0)
    if what.kind == "layer_norm":
        line = _layer_norm(line, dtype, is_coarse=x_type in (ckw.f16, ckw.bf16))
    else:
        line = _softmax(line, dtype, what.is_long) if what.kind == "softmax" else _rms_norm(line, dtype)

    # Whole tiles of extras beside a line of f16 or bf16 would take the registers that more groups need to run at once.
    in_pieces = walk.resident and bool(sources) and x_type.itemsize < 4 and walk.step >= 256
    # A group goes back the way it came, since the end of a long line is what the cache still holds.
    for origin, y in line.tiles(target.kind == "gpu", in_pieces):
        tiles = [source.load(tensor, y.layout, origin) for tensor, source in zip(extras, sources, strict=True)]
        sampler = out.sampler(y.shape, layout=y.layout)
        if what.has_weight and what.has_bias:
            y = ckw.multiply_add(y, tiles[0], tiles[1])
        elif what.has_weight or what.has_bias:
            y = y * tiles[0] if what.has_weight else y + tiles[0]
        sampler.store(origin, what.fusion(y, *tiles[what.has_weight + what.has_bias :]))
    return w.finish()


def _softmax(line: Line, dtype: ckw.DType, is_long: bool) -> Line:
    # On a CPU the line stays in the cache, and a pass of its own for the maximum costs less than rescaling.
    if line.walk.resident or line.walk.layout.lane_count == 1 or is_long:
        peak = line.fold("max", -math.inf, dtype)
        powers = line.map(lambda x: _exp(x - peak))
        (total,) = powers.sums(dtype, 1)
    else:
        peak, total = _peak_and_total(line, dtype)
        powers = line.map(lambda x: _exp(x - peak))
    scale = ckw.fast_divide(1, total)
    return powers.map(lambda power: power * scale)


def _peak_and_total(line: Line, dtype: ckw.DType) -> tuple[ckw.Tile, ckw.Tile]:
    """In one pass: each lane rescales its total whenever its maximum grows."""
    # A finite start, since -inf less -inf is NaN.
    peaks, totals = line.running(float(np.finfo(dtype.dtype).min), dtype), line.running(0, dtype)
    for origin in line.origins():
        pieces = line.walk.split(line.read(origin))
        higher = combined("max", [peaks[...], *pieces])
        added = combined("sum", [_exp(piece - higher) for piece in pieces])
        totals[...], peaks[...] = ckw.multiply_add(totals, _exp(peaks - higher), added), higher
    peak = peaks.max(line.walk.axis, keepdims=True)
    return peak, (totals * _exp(peaks - peak)).sum(line.walk.axis, keepdims=True)


def _exp(x: ckw.Tile) -> ckw.Tile:
    return ckw.fast_exp2(x * LOG2_E)


def _layer_norm(line: Line, dtype: ckw.DType, is_coarse: bool) -> Line:
    length = line.w.dim("N").astype(dtype)
    mean = line.sums(dtype, 1)[0] / length
    deviations = line.map(lambda x: x - mean)
    if is_coarse:
        return _rms_norm(deviations.filled(0), dtype)
    # The mean's rounding is as large as the data's own, and matters where the mean dwarfs the spread.
    drift, square = (ckw.fast_divide(total, length) for total in deviations.filled(0).sums(dtype, 1, 2))
    scale = ckw.rsqrt(ckw.maximum(0, square - drift * drift) + line.w.scalar("eps", dtype))
    return deviations.map(lambda deviation: (deviation - drift) * scale)


def _rms_norm(line: Line, dtype: ckw.DType) -> Line:
    square = ckw.fast_divide(line.sums(dtype, 2)[0], line.w.dim("N").astype(dtype))
    scale = ckw.rsqrt(square + line.w.scalar("eps", dtype))
    return line.map(lambda x: x * scale)
