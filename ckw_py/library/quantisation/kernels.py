"""Matmul with 4-bit weights, which are unpacked in registers. A word holds eight neighbours of one column."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import ckw_py as ckw
from ckw_py.library.matmul.kernels.epilogue import Output, Result
from ckw_py.library.matmul.kernels.matmul_gpu import count_roundings, part_of_sum
from ckw_py.library.reduction.kernels.summation import Summation

PER_WORD = 8
MIDDLE = 8  # The zero point of weights that have none of their own.


class Format(NamedTuple):
    # The rows of a column that share a scale: a multiple of 16.
    block_size: int
    scale_type: ckw.DType
    has_zero_points: bool

    @property
    def step(self) -> int:
        """Rows that are unpacked together, all of one block."""
        return 32 if self.block_size % 32 == 0 else 16


@dataclass(frozen=True)
class Blocking:
    # A work-item's register tile.
    rows: int
    columns: int
    # A group's work-items: side by side along a row, and those that share out the reduction axis.
    across: int = 1
    deep: int = 1
    prefetch: bool = False


@dataclass(frozen=True)
class TensorCoreBlocking:
    rows: int
    columns: int
    inner: int = 64
    depth: int = 3


class Weights:
    """Declares the weights' tensors, whose words are padded to whole blocks, and reads one step of `columns`."""

    def __init__(
        self, w: ckw.KernelWriter, form: Format, step: int, columns: int, layout: ckw.Layout | None = None
    ) -> None:
        self._w, self._form, self._step = w, form, step
        blocks = (w.dim("K") + (form.block_size - 1)) // form.block_size

        def declare(name: str, dtype: ckw.DType, rows: ckw.Tile, height: int = 1) -> ckw.TensorSampler:
            tensor = w.input(name, dtype, (rows, "N"))
            row = tensor.sampler((1, columns), layout=layout)
            return tensor.sampler((height, columns), layout=row.layout, y=ckw.Edge.UNCHECKED)

        self.words = declare("words", ckw.u32, blocks * (form.block_size // PER_WORD), step // PER_WORD)
        self.of_blocks = [declare("scales", form.scale_type, blocks)]
        self.of_blocks += [declare("zero_points", ckw.u8, blocks)] if form.has_zero_points else []
        # 1.0. A GPU masks and sets bits in one instruction only if the compiler takes some of them for a variable.
        self._one = w.scalar("one", ckw.f32)
        self._powers = {shift: self._one * 2.0 ** (23 - shift) for shift in range(0, 16, 4)}

    def load(self, k: Any, j: Any) -> list[ckw.Tile]:
        """The words, scales and zero points of the step from `k`. Past the end they are the last step's."""
        k = ckw.minimum(k, (self._w.dim("K") - 1) // self._step * self._step)
        words = self.words.load((k // PER_WORD, j))
        return [words, *(each.load((k // self._form.block_size, j)) for each in self.of_blocks)]

    def fetch_lines(self, k: Any, j: Any) -> None:
        """Asks a cache for what `load` would read of that column."""
        for row in range(self._step // PER_WORD):
            self.words.prefetch((k // PER_WORD + row, j))
        for each in self.of_blocks:
            each.prefetch((k // self._form.block_size, j))

    def prefetched(self, first: Any, stride: int, j: Any) -> Callable[[Any], list[ckw.Tile]]:
        """A `load` for a loop from `first`, which asks for the next step's weights before this one's are used."""
        ahead = [self._w.var(0, like=each, dtype=each.dtype) for each in (self.words, *self.of_blocks)]

        def fetch(k: Any) -> None:
            for var, tile in zip(ahead, self.load(k, j), strict=True):
                var[...] = tile

        def take(k: Any) -> list[ckw.Tile]:
            tiles = [each[...] for each in ahead]
            fetch(k + stride)
            return tiles

        with self._w.when(self._w.dim("K") > 0):
            fetch(first)
        return take

    def scaled(self, words: ckw.Tile, places: ckw.Tile, scale: ckw.Tile, zero: Any = MIDDLE) -> ckw.Tile:
        """The weights at those `places` in the words. In `w.mma_layout`, each of four lanes holds one byte's two.

        One shift brings both near the top of an f32's fraction. There the exponent that makes them count 1 is so
        small that one multiply-add takes it off and scales, exactly if the scale has 16 bits.
        """
        shift, is_upper = (17 + self._w.local_id() % 4 * 8).astype(ckw.u64), (places & 1) == 1
        bits = (words.astype(ckw.u64) << 32 >> shift).astype(ckw.u32) & ((15 << 15) << (4 * (places & 1)))
        power, scale = ckw.where(is_upper, self._one * 16, self._one * 256), scale.astype(ckw.f32)
        return ckw.multiply_add((bits | power.view(ckw.u32)).view(ckw.f32), scale, -(power + zero) * scale)

    def unpacked(self, words: ckw.Tile, zero: Any = MIDDLE) -> Iterator[ckw.Tile]:
        """Each of the words' integers less the zero point, exactly.

        Converting an integer is slow on a GPU. Instead its bits stay where they are, and get the exponent that
        makes the lowest of them count 1.
        """
        for number in range(words.shape[0]):
            word = words[number : number + 1]
            for half in (word, word >> 16):
                for shift, power in self._powers.items():
                    yield ((half & (15 << shift)) | power.view(ckw.u32)).view(ckw.f32) - (power + zero)

    def product(self, factors: ckw.Tile, words: ckw.Tile, zero: Any = MIDDLE) -> ckw.Var:
        """Over one step, and not yet scaled."""
        sums = self._w.var(0.0, shape=(factors.shape[0], words.shape[1]))
        for place, row in enumerate(self.unpacked(words, zero)):
            sums.mma(factors[:, place : place + 1], row)
        return sums


def by_multiply_adds(
    dtype: ckw.DType, form: Format, result: Result, blocking: Blocking, is_long: bool = False, by_words: bool = False
) -> ckw.Kernel:
    """For few rows, where reading the weights takes the time, and for GPUs with no tensor cores.

    `by_words` makes a step one word of each column, which takes the fewest registers.
    """
    w = ckw.KernelWriter("matmul_4bit")
    tm, tn, across, deep = blocking.rows, blocking.columns, blocking.across, blocking.deep
    step = PER_WORD if by_words else form.step
    a = w.input("a", dtype, [*result.batch_dims, "M", "K"]).sampler((tm, step))
    weights, c = Weights(w, form, step, tn), Output(w, result, (1, tn))
    lanes = ckw.Layout.lanes(deep, across) * ckw.Layout.registers(1, tn)
    # Down an extent of 1 the lanes hold copies, so this layout has the whole group but only the block's width.
    lanes = c.sampler.tensor.sampler((1, tn * across), layout=lanes).layout
    *batch, i, left = w.grid(c.sampler.tensor.sampler((tm, tn * across), layout=lanes), group=across * deep)
    part, column = w.local_id() // across, w.local_id() % across * tn
    j = left + column

    acc = w.var(0.0, shape=(tm, tn))
    load = weights.prefetched(part * step, deep * step, j) if blocking.prefetch else lambda k: weights.load(k, j)
    summation = Summation(w, [acc], is_long, step)
    for k in summation.range(part * step, w.dim("K"), deep * step, unroll=1):
        words, scale, *zero = load(k)
        sums = weights.product(a.load((*batch, i, k)).astype(ckw.f32), words, *zero)
        acc[...] = ckw.multiply_add(sums, scale, acc)
    summation.finish()

    parts = w.local("parts", ckw.f32, (deep, tm, tn * across))
    parts.sampler((tm, tn)).store((part, 0, column), acc)
    if deep > 1:
        w.barrier()
    for row in w.range(part, tm, deep):
        total = w.var(0.0, shape=(1, tn))
        for other in w.range(deep):
            total += parts.sampler((1, tn)).load((other, row, column))
        c.store((*batch, i + row, j), total[...])
    return w.finish()


def on_tensor_cores(
    target: ckw.Target,
    dtype: ckw.DType,
    form: Format,
    result: Result,
    blocking: TensorCoreBlocking,
    is_long: bool = False,
    split: bool = False,
) -> ckw.Kernel:
    """Sums the result's transpose, since only a product's left operand can come from registers.

    With `split`, the result's first batch axis counts parts of the reduction axis, each `steps` long.
    """
    w = ckw.KernelWriter("matmul_4bit", target)
    tm, tn, tk = blocking.rows, blocking.columns, blocking.inner
    a = w.input("a", dtype, [*result.batch_dims[split:], "M", "K"]).sampler((tm, tk))
    layout = w.mma_layout((tn, tm))
    weights, c = Weights(w, form, form.step, tn, layout.T), Output(w, result, (tm, tn), layout.T)
    steps = w.scalar("steps", ckw.i32) if split else None
    *batch, i, j = origin = w.grid(c.sampler, band=8)

    acc = w.var(0.0, layout=layout)
    lines = weights.words.tensor.sampler((tk // PER_WORD, tn))
    # Each copy costs a wait, so a step's scales come in one wherever their blocks line up with it.
    span = tk if tk % form.block_size == 0 or form.block_size % tk == 0 else form.step
    of_span = [each.tensor.sampler((max(span // form.block_size, 1), tn)) for each in weights.of_blocks]
    summation = Summation(w, [acc], is_long, count_roundings(target, dtype, tk))
    for k in summation.range(*part_of_sum(w, batch, steps, tk), tk):
        factors = a.stage((*batch[split:], i, k), depth=blocking.depth)
        words = lines.stage((k // PER_WORD, j), depth=blocking.depth).load(weights.of_blocks[0].layout)
        block = w.var(0.0, layout=w.mma_layout((tn, tk)))
        places = w.indices(block[:, :PER_WORD])[1].astype(ckw.u32)
        for first in range(0, tk, span):
            staged = (each.stage(((k + first) // form.block_size, j), depth=blocking.depth) for each in of_span)
            of_blocks = [each.load(weights.of_blocks[0].layout) for each in staged]
            for start in range(first, first + span, PER_WORD):
                word, row = words[start // PER_WORD : start // PER_WORD + 1].T, (start - first) // form.block_size
                scale_and_zero = (each[row : row + 1].T for each in of_blocks)
                block[:, start : start + PER_WORD] = weights.scaled(word, places, *scale_and_zero)
        acc.mma(block.astype(dtype), factors.T)
    summation.finish()
    c.store(origin, acc.T)
    return w.finish()
