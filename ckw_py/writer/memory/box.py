"""Tiles whose rows run over several axes, such as a patch of a picture's pixels."""

from __future__ import annotations

from collections.abc import Sequence
from math import gcd, prod
from typing import NamedTuple

from ckw_py.ir import build
from ckw_py.ir.expr import Expr
from ckw_py.static.layout import Axis, register_offsets
from ckw_py.writer.memory.addressing import ONE, ZERO, Coordinate, SampledAxis
from ckw_py.writer.recorder import Recorder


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

    def rows(self, rec: Recorder, axes: Sequence[SampledAxis], origin: list[Expr], digits: Axis) -> list[Coordinate]:
        """This work-item's rows along `joined(axes)`."""
        first, rows = rec.lane_offset(digits, "lane_row"), []
        # Where the box splits at whole digits of the layout, a lane's rows differ by constants and share registers.
        separable = all(extent.bit_count() == 1 for extent in (*self.extents, *(digit.size for digit in digits)))
        for row in register_offsets(digits):
            lane, own = (first, row) if separable else (build.add(first, row), 0)
            offset, inside = ZERO, []
            for axis, start, shift, rest in zip(
                axes, origin, self.place(lane), self.place(build.index(own)), strict=True
            ):
                at = Coordinate.of(build.add(build.add(start, shift), rest))
                inside += axis.contains(at)
                offset = build.add(offset, build.add(*axis.offset(at)))
            rows.append(Coordinate(rec.bind(offset, "row_at"), present=rec.bind(build.all_of(inside), "row_inside")))
        return rows


def joined(axes: Sequence[SampledAxis]) -> SampledAxis:
    """The axes as one, whose coordinates are offsets that say for themselves whether they are inside."""
    return SampledAxis(ONE, ONE, axes[-1].edge, is_box=True)
