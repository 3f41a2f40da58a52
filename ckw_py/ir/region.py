"""Where a tile lies in a tensor. Its rows may run over several axes, as in a patch of a feature map."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

from ckw_py.ir import build
from ckw_py.ir.expr import Expr, Memory


class Box(NamedTuple):
    """A tile's rows, in C order over the axes that end with y. On each axis they lie a step apart."""

    extents: tuple[int, ...]
    steps: tuple[Expr, ...]

    def place(self, row: Expr) -> list[Expr]:
        """How far from the origin a row lies on each axis."""
        weights = [prod(self.extents[axis + 1 :]) for axis in range(len(self.extents))]
        digits = [
            build.apply("remainder", build.apply("floor_divide", row, weight), extent)
            for extent, weight in zip(self.extents, weights, strict=True)
        ]
        return [build.multiply(digit, step) for digit, step in zip(digits, self.steps, strict=True)]

    def part(self, rows: int) -> Box | None:
        """The box that each run of that many rows makes, if they make one."""
        extents: list[int] = []
        for extent in reversed(self.extents):
            if rows % extent and extent % rows:
                return None
            extents.insert(0, gcd(extent, rows))
            rows //= extents[0]
        return Box(tuple(extents), self.steps)


class Region(NamedTuple):
    tensor: Memory
    # One of each for each axis.
    extents: Sequence[Expr]
    strides: Sequence[Expr]
    origin: Sequence[Expr]
    box: Box
