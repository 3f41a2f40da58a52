"""A walk along one of a tensor's last two axes, which reductions and the normalising operators share."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import ckw_py as ckw


class Walk(NamedTuple):
    """Of the tile that a work-item or group takes at each step. It covers one or more lines."""

    layout: ckw.Layout
    # Of the tile: 1 to walk along rows, 0 to walk down columns.
    axis: int
    # Each tile is folded to this fraction of its length before it meets the running values.
    pieces: int = 1
    # Whether one tile holds the whole line, which is then read only once.
    resident: bool = False
    # No line is shorter, so elements up to here need no guards.
    least: int = 0

    @property
    def step(self) -> int:
        return self.layout.shape[self.axis]

    def across(self, length: Any, other: Any) -> tuple[Any, Any]:
        """The last two extents or coordinates, from the one along the walk and the other."""
        return (other, length) if self.axis else (length, other)

    def split(self, tile: ckw.Tile) -> list[ckw.Tile]:
        size = self.step // self.pieces
        return [tile[self.across(slice(at, at + size), slice(None))] for at in range(0, self.step, size)]


@dataclass(frozen=True)
class Line:
    """Values from `origin` up to `stop` along the walk. Results keep the walked axis, with extent 1."""

    w: ckw.KernelWriter
    walk: Walk
    origin: Sequence[Any]
    stop: Any
    # The tile at an origin.
    read: Callable[[Sequence[Any]], ckw.Tile]
    # Only its shape and layout count.
    like: ckw.Tile

    @staticmethod
    def of(
        w: ckw.KernelWriter, walk: Walk, x: ckw.Tensor, origin: Sequence[Any], stop: Any, dtype: ckw.DType, fill: Any
    ) -> Line:
        """The elements of `x` as `dtype`, and `fill` past the line's end."""
        length = x.shape[walk.axis - 2]
        if walk.resident:
            w.require((length >= walk.least) & (length <= walk.step))
        fits = x.dtype.kind == "f" or math.isfinite(fill)
        sampler = x.sampler(walk.layout.shape, layout=walk.layout, edges=ckw.Edge.fill(fill if fits else 0))
        line = Line(w, walk, origin, stop, sampler.load, w.var(0, like=sampler)[...]).map(lambda t: t.astype(dtype))
        return line if fits else line.filled(fill)

    def map(self, function: Callable[[ckw.Tile], ckw.Tile]) -> Line:
        return self._reading(lambda origin: function(self.read(origin)))

    def filled(self, fill: Any) -> Line:
        """With `fill` past the line's end again, as arithmetic changes what was there."""

        def read(origin: Sequence[Any]) -> ckw.Tile:
            left = ckw.minimum(self.stop - self.place(origin), self.walk.step).astype(ckw.i32)
            return ckw.where(self.positions() < left, self.read(origin), fill)

        return self._reading(read)

    def place(self, origin: Sequence[Any]) -> Any:
        return origin[self.walk.axis - 2]

    def positions(self) -> ckw.Tile:
        """Along the walk, within a tile."""
        return self.w.indices(self.like)[self.walk.axis]

    def origins(self, backward: bool = False) -> Iterator[Sequence[Any]]:
        """Of each tile, in a device loop if there may be several."""
        if self.walk.resident:
            yield self.origin
            return
        start, step, other = self.place(self.origin), self.walk.step, self.origin[-1 - self.walk.axis]
        last = start + (self.stop - start - 1) // step * step
        for at in self.w.range(last, start - 1, -step) if backward else self.w.range(start, self.stop, step):
            yield (*self.origin[:-2], *self.walk.across(at, other))

    def tiles(self, backward: bool, in_pieces: bool) -> Iterator[tuple[Sequence[Any], ckw.Tile]]:
        """Each tile or piece, after its origin."""
        walk = self.walk
        for origin in self.origins(backward):
            tiles = walk.split(self.read(origin)) if in_pieces else [self.read(origin)]
            for number, tile in enumerate(tiles):
                at = self.place(origin) + number * tile.shape[walk.axis]
                yield (*origin[:-2], *walk.across(at, origin[-1 - walk.axis])), tile

    def running(self, first: Any, dtype: ckw.DType) -> ckw.Var:
        """A variable the size of one piece."""
        return self.w.var(first, like=self.walk.split(self.like)[0], dtype=dtype)

    def fold(self, kind: str, neutral: Any, dtype: ckw.DType) -> ckw.Tile:
        """The "sum", "prod", "min" or "max". For sums of floats, `sums` is the accurate way."""
        running = self.running(neutral, dtype)
        for origin in self.origins():
            part = combined(kind, self.walk.split(self.read(origin)))
            running[...] = part if self.walk.resident else combined(kind, [running[...], part])
        result: ckw.Tile = getattr(running, kind)(self.walk.axis, keepdims=True)
        return result

    def sums(self, dtype: ckw.DType, *powers: int) -> list[ckw.Tile]:
        """Of the values (1) or their squares (2), in one pass, with Kahan's compensation on a long walk."""
        totals = [(self.running(0, dtype), self.running(0, dtype)) for _ in powers]
        for origin in self.origins():
            pieces = self.walk.split(self.read(origin))
            for power, (total, excess) in zip(powers, totals, strict=True):
                part = combined("sum", pieces) if power == 1 else _sum_of_squares(pieces)
                if self.walk.resident:
                    total[...] = part
                else:
                    _add_compensated(total, excess, part)
        return [total.sum(self.walk.axis, keepdims=True) for total, _ in totals]

    def _reading(self, read: Callable[[Sequence[Any]], ckw.Tile]) -> Line:
        if not self.walk.resident:
            return replace(self, read=read)
        tile = read(self.origin)
        return replace(self, read=lambda _: tile)


def combined(kind: str, tiles: Sequence[ckw.Tile]) -> ckw.Tile:
    if len(tiles) == 1:
        return tiles[0]
    a, b = combined(kind, tiles[: len(tiles) // 2]), combined(kind, tiles[len(tiles) // 2 :])
    return (
        a + b if kind == "sum" else a * b if kind == "prod" else (ckw.maximum if kind == "max" else ckw.minimum)(a, b)
    )


def _sum_of_squares(tiles: Sequence[ckw.Tile]) -> ckw.Tile:
    total = tiles[0] * tiles[0]
    for tile in tiles[1:]:
        total = ckw.multiply_add(tile, tile, total)
    return total


def _add_compensated(total: ckw.Var, excess: ckw.Var, term: ckw.Tile) -> None:
    term, before = term - excess, total[...]
    total += term
    error = (total - before) - term
    # Once the total is infinite, the error would turn it into NaN.
    excess[...] = ckw.where(error - error == 0, error, 0)
