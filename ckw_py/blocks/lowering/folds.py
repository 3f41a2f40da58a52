"""Reductions, each as running values that take in one piece after another."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.tiles.functions import abs, isnan, maximum, where
from ckw_py.tiles.tile import Tile, record

_OPERATIONS = {"sum": "add", "prod": "multiply", "max": "maximum", "min": "minimum"}


def neutral(kind: str, dtype: DType) -> Any:
    if kind in ("sum", "prod"):
        return kind == "prod"
    low, high = dtypes.INTEGER_RANGE.get(dtype) or ((False, True) if dtype.kind == "b" else (-math.inf, math.inf))
    return low if kind == "max" else high


def combined(kind: str, tiles: Sequence[Tile]) -> Tile:
    """Pairwise, which is both more accurate and more parallel than a chain."""
    if len(tiles) == 1:
        return tiles[0]
    half = len(tiles) // 2
    return record(_OPERATIONS[kind], combined(kind, tiles[:half]), combined(kind, tiles[half:]))


def add_with_remainder(total: Tile, addend: Tile) -> tuple[Tile, Tile]:
    """The rounded sum, and what rounding left out of it, which for an infinite sum would be NaN."""
    grown = total + addend
    return grown, where(abs(grown) < math.inf, addend - (grown - total), 0)


@dataclass
class Fold:
    """`terms` and `results` are alike, so that the results of parts can be folded in their turn."""

    kind: str
    dtype: DType

    @property
    def starts(self) -> list[tuple[DType, Any]]:
        """The type and first value of each running value."""
        return [(self.dtype, neutral(self.kind, self.dtype))]

    def absorb(self, running: list[Tile], terms: list[list[Tile]]) -> list[Tile]:
        """Each of `terms` is cut into pieces of the running values' shape."""
        return [combined(self.kind, [running[0], combined(self.kind, terms[0])])]

    def results(self, running: list[Tile], axis: int) -> list[Tile]:
        return [getattr(running[0], self.kind)(axis, keepdims=True)]

    def of_one_piece(self, terms: list[Tile], axis: int) -> list[Tile]:
        return self.results(terms, axis)


class CompensatedSum(Fold):
    @property
    def starts(self) -> list[tuple[DType, Any]]:
        return [(self.dtype, 0)] * 2

    def absorb(self, running: list[Tile], terms: list[list[Tile]]) -> list[Tile]:
        return list(add_with_remainder(running[0], combined("sum", terms[0]) + running[1]))


@dataclass
class FirstExtreme(Fold):
    """Its terms are values and their positions. As in NumPy, NaN beats everything."""

    index_type: DType

    @property
    def starts(self) -> list[tuple[DType, Any]]:
        # Nothing beats the neutral value only if all are that, and then 0 is right.
        return [*super().starts, (self.index_type, 0)]

    def absorb(self, running: list[Tile], terms: list[list[Tile]]) -> list[Tile]:
        best, index = running
        for values, positions in zip(*terms, strict=True):
            wins = ~(values <= best if self.kind == "max" else values >= best) & ~_is_nan(best)
            best, index = where(wins, values, best), where(wins, positions, index)
        return [best, index]

    def results(self, running: list[Tile], axis: int) -> list[Tile]:
        (best, index), (top,) = running, super().results(running, axis)
        candidates = where((best == top) | _is_nan(best), index, neutral("min", self.index_type))
        return [top, candidates.min(axis, keepdims=True)]


@dataclass
class OnlineSoftmax(Fold):
    """The maximum, and the sum of exp(x - maximum), in one pass: each lane rescales its total as its maximum grows."""

    exp: Callable[[Tile], Tile]

    @property
    def starts(self) -> list[tuple[DType, Any]]:
        return [*super().starts, (self.dtype, 0)]

    def absorb(self, running: list[Tile], terms: list[list[Tile]]) -> list[Tile]:
        (peak, total), finite = running, partial(maximum, -dtypes.largest_float(self.dtype))
        # Until there is a finite term, -inf less -inf would be NaN.
        base = finite(higher := combined("max", [peak, *terms[0]]))
        added = combined("sum", [self.exp(each - base) for each in terms[0]])
        return [higher, record("multiply_add", total, self.exp(peak - base), added)]

    def results(self, running: list[Tile], axis: int) -> list[Tile]:
        (peaks, totals), (peak,) = running, super().results(running, axis)
        return [peak, (totals * self.exp(peaks - peak)).sum(axis, keepdims=True)]


def _is_nan(tile: Tile) -> Tile:
    """Some CPU drivers call a library routine for isnan, and compilers warn of an integer compared with itself."""
    return tile != tile if tile.dtype.kind == "f" else isnan(tile)
