"""Coordinates, and the guards and offsets that they give along a tensor's axes."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from typing import NamedTuple

from ckw_py.dtypes import i32
from ckw_py.errors import AuthorError
from ckw_py.ir import build, facts
from ckw_py.ir.build import ONE, ZERO
from ckw_py.ir.builder import Builder
from ckw_py.ir.expr import Expr
from ckw_py.ir.region import Box
from ckw_py.static.layout import Axis, register_offsets
from ckw_py.writer.memory.edge import Edge
from ckw_py.writer.recorder import Recorder

_FAR = 2**62


class Coordinate(NamedTuple):
    """base + shift + constant. The shift is this lane's place in a layout; leaving it out gives the group's view."""

    base: Expr
    shift: Expr = ZERO
    constant: int = 0
    # False for the -1 of an index tile; None where no index tile is involved.
    present: Expr | None = None

    @staticmethod
    def of(position: Expr, shift: Expr = ZERO) -> Coordinate:
        base, constant = (position, 0) if facts.may_wrap(position) else build.split_constant(position)
        return Coordinate(base, shift, constant)

    def plus(self, amount: int) -> Coordinate:
        return Coordinate(self.base, self.shift, self.constant + amount, self.present)

    def start(self) -> Expr:
        return self.base if self.shift is ZERO else build.add(self.base, self.shift)

    def position(self) -> Expr:
        return build.add(self.start(), self.constant)


@dataclass(frozen=True)
class SampledAxis:
    extent: Expr
    stride: Expr
    edge: Edge
    # For y joined with z: whether one stride serves both, y's own extent, and z's stride.
    collapsed: tuple[Expr, Expr, Expr] | None = None
    # The y or x of a tensor that has none.
    is_missing: bool = False
    # The axes of a box, as one. It has no edges of its own.
    is_box: bool = False

    def contains(self, at: Coordinate, count: int = 1) -> list[Expr]:
        """Terms that hold if `count` elements from `at` on lie inside."""
        return self._between(at.start(), at.constant, at.constant + count - 1)

    def contains_all(self, spans: Iterable[tuple[Coordinate, int]]) -> list[Expr]:
        """The same for many spans and for every lane, with two terms for each base."""
        ranges: dict[Expr, tuple[int, int]] = {}
        for at, count in spans:
            low, high = at.constant + facts.of(at.shift).low, at.constant + facts.of(at.shift).high + count - 1
            known_low, known_high = ranges.get(at.base, (low, high))
            ranges[at.base] = min(low, known_low), max(high, known_high)
        return [term for base, span in ranges.items() for term in self._between(base, *span)]

    def _between(self, base: Expr, low: int, high: int) -> list[Expr]:
        if self.is_box:
            return []
        # The constants go on the far side, where they cannot overflow.
        terms = build.apply("less_equal", -low, base), build.less(base, build.subtract(self.extent, high))
        return [term for term in terms if term != build.TRUE]

    def part_inside(self, at: Coordinate, count: int) -> tuple[Expr, ...]:
        """Of `count` elements from `at` on: the first that lies inside, and the first after those."""
        start = build.apply("minimum", build.apply("maximum", at.position(), -count), self.extent)
        ends = build.apply("maximum", start, 0), self.extent
        return tuple(build.cast(build.apply("minimum", build.subtract(end, start), count), i32) for end in ends)

    def redirected(self, at: Coordinate) -> Coordinate:
        """Where a load reads, under a rule that redirects it."""
        if self.edge == Edge.CLAMP:
            return self._clamped(at)
        # After the axis comes its mirror image, which under REFLECT lacks both ends.
        mirrored = {"wrap": ZERO, "symmetric": self.extent, "reflect": build.subtract(self.extent, 2)}[self.edge.rule]
        period = build.apply("maximum", build.add(self.extent, mirrored), 1)
        if facts.may_wrap(at.position()):
            at = at._replace(base=build.apply("remainder", at.base, period))
        place = build.apply("remainder", at.position(), period)
        if self.edge == Edge.WRAP:
            return Coordinate(place)
        last = build.subtract(period, int(self.edge == Edge.SYMMETRIC))
        return Coordinate(build.apply("minimum", place, build.subtract(last, place)))

    def _clamped(self, at: Coordinate) -> Coordinate:
        if facts.may_wrap(at.position()):  # A coordinate just past the largest i64 must not come out as the smallest.
            at = at._replace(base=build.apply("maximum", build.apply("minimum", at.base, _FAR), -_FAR))
        position = at.position()
        if build.less(at.start(), self.extent) != build.TRUE or at.constant > 0:
            position = build.apply("minimum", position, build.subtract(self.extent, 1))
        return Coordinate(build.apply("maximum", position, 0))

    def offset(self, at: Coordinate) -> tuple[Expr, Expr]:
        """In two terms: one that a tile's rows or lanes share, and one that tells them apart."""
        if self.collapsed is None:
            return build.apply("scale", at.start(), self.stride), build.apply("scale", at.constant, self.stride)
        joined, height, z_stride = self.collapsed
        row, height = at.position(), build.apply("maximum", height, 1)
        apart = build.add(
            build.apply("scale", build.apply("floor_divide", row, height), z_stride),
            build.apply("scale", build.apply("remainder", row, height), self.stride),
        )
        return build.apply("where", joined, build.apply("scale", row, self.stride), apart), ZERO

    def for_access(self, rec: Recorder, spans: list[tuple[Coordinate, int]], writing: bool) -> SampledAxis:
        """The axis as one access sees it: no redirecting for writes, and cut short for a grid's short first tile."""
        axis = replace(self, edge=Edge.SKIP) if writing and self.edge._redirects else self
        overlapping = self.edge == Edge.OVERLAPPING_MIN
        if not spans or not (overlapping or (writing and rec.shifts)):
            return axis
        base = spans[0][0].base
        shift = rec.shifts.get(base)
        within_tile = shift is not None and all(
            at.base == base and 0 <= at.constant <= shift.tile - count - facts.of(at.shift).high for at, count in spans
        )
        if shift and within_tile and (shift.extent == self.extent or not overlapping):
            limit = shift.limit if shift.extent == self.extent else build.apply("minimum", shift.limit, self.extent)
            return replace(axis, extent=limit, edge=Edge.fill(0))
        if overlapping:
            raise AuthorError(
                "OVERLAPPING_MIN needs the origin that w.grid gave for a sampler with the same rule, extent and tile "
                "size on this axis; pass that origin unchanged, or use another edge rule"
            )
        return axis


def box_rows(rec: Builder, box: Box, axes: Sequence[SampledAxis], origin: list[Expr], digits: Axis) -> list[Coordinate]:
    """This work-item's rows along `joined(axes)`."""
    first, rows = rec.lane_offset(digits, "lane_row"), []
    # Where the box splits at whole digits of the layout, a lane's rows differ by constants and share registers.
    separable = all(extent.bit_count() == 1 for extent in (*box.extents, *(digit.size for digit in digits)))
    # Apart from the box's own offset, a row's is the same in every step of a loop.
    corner = rec.bind(_offset_of(axes, origin), "box_at")
    for row in register_offsets(digits):
        lane, own = (first, row) if separable else (build.add(first, row), 0)
        within = [build.add(*each) for each in zip(box.place(lane), box.place(build.index(own)), strict=True)]
        places = [Coordinate.of(build.add(*each)) for each in zip(origin, within, strict=True)]
        inside = build.all_of(term for axis, at in zip(axes, places, strict=True) for term in axis.contains(at))
        offset = build.add(corner, rec.bind(_offset_of(axes, within), "in_box"))
        rows.append(Coordinate(rec.bind(offset, "row_at"), present=rec.bind(inside, "row_inside")))
    return rows


def _offset_of(axes: Sequence[SampledAxis], place: Sequence[Expr]) -> Expr:
    terms = (term for axis, at in zip(axes, place, strict=True) for term in axis.offset(Coordinate.of(at)))
    return reduce(build.add, terms)


def joined(axes: Sequence[SampledAxis]) -> SampledAxis:
    """The axes as one, whose coordinates are offsets that say for themselves whether they are inside."""
    return SampledAxis(ONE, ONE, axes[-1].edge, is_box=True)
