"""Matmul with 4-bit weights on a CPU. Both kernels read long pieces of the words' rows, for the prefetcher."""

from collections.abc import Callable, Sequence
from typing import Any

import ckw_py as ckw
from ckw_py.library.matmul.kernels import matmul_cpu
from ckw_py.library.matmul.kernels.epilogue import Factor, Output, Result
from ckw_py.library.quantisation.kernels import PER_WORD, Format, Weights

_LINE_WORDS, _STEPS_AHEAD = 16, 2


def in_strips(form: Format, result: Result, blocking: matmul_cpu.Blocking) -> ckw.Kernel:
    """For few rows. A work-item takes each step of the weights across its strip, whose sums stay in the first cache."""
    w, tm, tn = ckw.KernelWriter("matmul_4bit"), blocking.rows, blocking.columns
    a = w.input("a", ckw.f32, [*result.batch_dims, "M", "K"]).sampler((tm, form.step))
    weights, c, strips = Weights(w, form, form.step, tn), Output(w, result, (1, tn)), blocking.strips(w)
    batch = matmul_cpu.launch_blocks(w, result, strips, (w.dim("M") + (tm - 1)) // tm)
    (left, wide), i = blocking.columns_of(w, w.global_id(0), strips), w.global_id(1) * tm
    kept = w.private("sums", ckw.f32, (blocking.tiles_across, tm, tn))
    tiles, rows = (kept.sampler((height, tn), edges=ckw.Edge.UNCHECKED) for height in (tm, 1))
    for n in w.range(wide, unroll=1):
        tiles.store((n, 0, 0), 0)
    for k in w.range(0, w.dim("K"), form.step, unroll=1):
        factors = a.load((*batch, i, k))
        for n in w.range(wide, unroll=1):
            words, scale, *zero = weights.load(k, left + n * tn)
            for column in range(0, tn, _LINE_WORDS):
                weights.fetch_lines(k + _STEPS_AHEAD * form.step, left + n * tn + column)
            sums = weights.product(factors, words, *zero)
            tiles.store((n, 0, 0), ckw.multiply_add(sums, scale, tiles.load((n, 0, 0))))
    for row in w.range(ckw.minimum(w.dim("M") - i, tm), unroll=1):
        for n in w.range(wide, unroll=1):
            c.store((*batch, i + row, left + n * tn), rows.load((n, row, 0)))
    return w.finish()


class _UnpackedPanels:
    """A chunk of the weights as floats, which all the rows of a block then share."""

    def __init__(self, w: ckw.KernelWriter, form: Format, product: matmul_cpu.Product) -> None:
        self._w, self._step, self._width = w, form.step, product.blocking.columns
        self._weights = Weights(w, form, form.step, self._width)
        panels = w.private("panels", ckw.f32, (product.blocking.tiles_across, product.depth, self._width))
        self._rows = panels.sampler((1, self._width), edges=ckw.Edge.UNCHECKED)

    def take(self, batch: Sequence[Any], left: Any, count: Any, start: Any, stop: Any) -> Callable[..., ckw.Tile]:
        for k in self._w.range(start, stop, self._step, unroll=1):
            for n in self._w.range(count, unroll=1):
                words, scale, *zero = self._weights.load(k, left + n * self._width)
                for place, row in enumerate(self._weights.unpacked(words, *zero)):
                    self._rows.store((n, k - start + place, 0), row * scale)
        return lambda n, k, more: self._rows.load((n, k + more, 0))

    def prefetcher(
        self, batch: Sequence[Any], left: ckw.Tile, start: ckw.Tile, size: ckw.Tile, step: int, turn: ckw.Tile
    ) -> Callable[[ckw.Tile], None]:
        lines, words = -(-self._width // _LINE_WORDS), self._weights.words.tensor.sampler()
        column = left + ckw.minimum(turn, lines - 1) * _LINE_WORDS
        return lambda trip: words.prefetch((start // PER_WORD + trip * step // PER_WORD, column))


def in_panels(form: Format, product: matmul_cpu.Product, result: Result) -> ckw.Kernel:
    """The usual product. Its "depth" must be a multiple of the format's step."""
    w, left = ckw.KernelWriter("matmul_4bit", product.target), Factor((True,) * result.batch_rank)
    a = w.input("a", ckw.f32, left.pick(result.batch_dims, "M", "K"))
    return matmul_cpu.multiply(w, a, left, _UnpackedPanels(w, form, product), product, result)
