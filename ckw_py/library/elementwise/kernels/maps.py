"""One kernel for every elementwise chain, and so also for copies, casts and transposes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from math import prod
from operator import pos
from typing import Any, NamedTuple

import ckw_py as ckw


class Source(NamedTuple):
    """An input with the result's axes. It has extent 1 on whichever of the last two it does not span."""

    dtype: ckw.DType
    spans_rows: bool = True
    spans_columns: bool = True

    def pick(self, place: Sequence[Any], otherwise: int) -> list[Any]:
        """Of the result's extents or coordinates, this tensor's."""
        *outer, row, column = place
        return [*outer, row if self.spans_rows else otherwise, column if self.spans_columns else otherwise]

    def sampler(self, w: ckw.BlockWriter, name: str, dims: Sequence[str], block: Sequence[Any]) -> ckw.BlockSampler:
        return w.input(name, self.dtype, self.pick(dims, 1)).sampler(self.pick(block, 1))


@dataclass(frozen=True)
class Numbers:
    """Those that a function takes after its tiles. They are passed at launch."""

    types: tuple[ckw.DType, ...] = ()
    # As f64. Unlike floats, bytes tell the two zeros apart, and one NaN equals another.
    values: bytes = field(default=b"", repr=False)

    def declare(self, w: ckw.KernelWriter | ckw.BlockWriter) -> list[ckw.Tile]:
        return [w.scalar(f"number{at}", dtype) for at, dtype in enumerate(self.types)]

    @property
    def bindings(self) -> dict[str, Any]:
        return {f"number{at}": value for at, value in enumerate(memoryview(self.values).cast("d"))}


@dataclass(frozen=True)
class Fusion:
    """An elementwise function of tiles, whose result is converted to `dtype`. By default it only converts."""

    dtype: ckw.DType
    function: Callable[..., ckw.Tile] = field(default=pos, compare=False, repr=False)
    # Stands for the function in comparisons: equal steps give equal text, whichever function took them.
    recording: str = ""
    numbers: Numbers = Numbers()

    @property
    def for_any_numbers(self) -> "Fusion":
        """What a kernel is recorded for."""
        return replace(self, numbers=Numbers(self.numbers.types))

    def __call__(self, *tiles: ckw.Tile) -> ckw.Tile:
        return self.function(*tiles).astype(self.dtype)


def elementwise(fusion: Fusion, sources: Sequence[Source], rank: int) -> ckw.Kernel:
    """out = fusion(x0, x1, ...), on two or more axes."""
    w = ckw.BlockWriter("elementwise")
    dims, block = [f"D{axis}" for axis in range(rank)], w.block_sizes("m", "n")
    samplers = [each.sampler(w, f"x{number}", dims, block) for number, each in enumerate(sources)]
    out = w.output("out", fusion.dtype, dims).sampler(block)
    at = w.grid(out)
    tiles = [sampler.load(each.pick(at, 0)) for sampler, each in zip(samplers, sources, strict=True)]
    out.store(at, fusion(*tiles, *fusion.numbers.declare(w)))
    return w.finish()


def several(maps: Sequence[tuple[Fusion, Sequence[ckw.DType], int]]) -> ckw.Kernel:
    """Small maps side by side, each with its inputs' types and its rank: xM_0 = fusion(xM_1, xM_2, ...).

    A work-item takes one element, and none has more than `count`.
    """
    w = ckw.KernelWriter("elementwise_batch")
    w.launch((w.scalar("count", ckw.i64), len(maps)))
    for m, (fusion, types, rank) in enumerate(maps):
        dims = [f"D{m}_{axis}" for axis in range(rank)]
        inputs = [w.input(f"x{m}_{n}", dtype, dims) for n, dtype in enumerate(types, 1)]
        out, extents = w.output(f"x{m}_0", fusion.dtype, dims), [*map(w.dim, dims)]
        with w.when((w.global_id(1) == m) & (w.global_id(0) < prod(extents))):
            at = [w.global_id(0) // prod(extents[axis + 1 :]) % extent for axis, extent in enumerate(extents)]
            tiles = [each.sampler(edges=ckw.Edge.UNCHECKED).load(at) for each in inputs]
            out.sampler(edges=ckw.Edge.UNCHECKED).store(at, fusion(*tiles))
    return w.finish()
