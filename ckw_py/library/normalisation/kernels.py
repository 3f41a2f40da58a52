"""Softmax, layer norm and RMS norm: statistics of a line, and then each of its elements scaled by them."""

from collections.abc import Sequence
from typing import NamedTuple

import ckw_py as ckw
from ckw_py.library.elementwise.kernels.activations import LOG2_E
from ckw_py.library.elementwise.kernels.maps import Fusion, Source


class Normalisation(NamedTuple):
    """out = fusion(normalised * weight + bias, *operands). Weight and bias, where present, are the first extras."""

    # "softmax", "layer_norm" or "rms_norm".
    kind: str
    fusion: Fusion
    has_weight: bool = False
    has_bias: bool = False


def normalise(what: Normalisation, x_type: ckw.DType, sources: Sequence[Source], rank: int) -> ckw.Kernel:
    """Along the last axis. The extras are named extra0, extra1 and so on. The norms take the scalar "eps"."""
    w = ckw.BlockWriter(what.kind)
    dims, rows = [*(f"D{axis}" for axis in range(rank - 1)), "N"], (w.block_sizes("rows"), "N")
    x = w.input("x", x_type, dims).sampler(rows)
    extras = [each.sampler(w, f"extra{number}", dims, rows) for number, each in enumerate(sources)]
    out = w.output("out", what.fusion.dtype, dims).sampler(rows)
    at = w.grid(out)
    y = x.load(at).astype(ckw.f64 if ckw.f64 in (x_type, what.fusion.dtype) else ckw.f32)
    y = _softmax(y) if what.kind == "softmax" else normalised(w, what.kind, y, x_type, "N")
    tiles = [sampler.load(each.pick(at, 0)) for sampler, each in zip(extras, sources, strict=True)]
    if what.has_weight and what.has_bias:
        # Narrow rows are bound by how many fit in registers, so the bias is loaded only once the weight is used.
        y = y * tiles[0] + tiles[1] if x_type.itemsize < 4 else ckw.multiply_add(y, tiles[0], tiles[1])
    elif what.has_weight or what.has_bias:
        y = y * tiles[0] if what.has_weight else y + tiles[0]
    out.store(at, what.fusion(y, *tiles[what.has_weight + what.has_bias :], *what.fusion.numbers.declare(w)))
    return w.finish()


def _softmax(x: ckw.Tile) -> ckw.Tile:
    powers = ckw.fast_exp2((x - x.max(axis=1, keepdims=True)) * LOG2_E)
    return powers * ckw.fast_divide(1, powers.sum(axis=1, keepdims=True))


def normalised(w: ckw.BlockWriter, kind: str, x: ckw.Tile, stored_type: ckw.DType, dim: str) -> ckw.Tile:
    """The layer norm or RMS norm of whole rows along `dim`. This declares the scalar "eps"."""

    def mean(terms: ckw.Tile) -> ckw.Tile:
        return ckw.fast_divide(terms.sum(axis=1, keepdims=True), w.dim(dim).astype(x.dtype))

    if kind == "layer_norm":
        x = x - x.sum(axis=1, keepdims=True) / w.dim(dim).astype(x.dtype)
    if kind == "rms_norm" or stored_type in (ckw.f16, ckw.bf16):
        return x * ckw.rsqrt(mean(x * x) + w.scalar("eps", x.dtype))
    # The mean's rounding is as large as the data's own, and matters where the mean dwarfs the spread.
    drift, square = mean(x), mean(x * x)
    return (x - drift) * ckw.rsqrt(ckw.maximum(0, square - drift * drift) + w.scalar("eps", x.dtype))
