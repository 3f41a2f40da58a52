"""Coordinates, and the guards and offsets that they give along a tensor's axes."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import NamedTuple

from ckw_py.errors import AuthorError
from ckw_py.ir import build, facts
from ckw_py.ir.expr import Expr
from ckw_py.writer.memory.edge import Edge
from ckw_py.writer.recorder import Recorder

ZERO: Expr = build.index(0)
ONE: Expr = build.index(1)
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

    def clamped(self, at: Coordinate) -> Coordinate:
        if facts.may_wrap(at.position()):  # A coordinate just past the largest i64 must not come out as the smallest.
            at = at._replace(base=build.apply("maximum", build.apply("minimum", at.base, _FAR), -_FAR))
        last = build.subtract(self.extent, 1)
        return Coordinate(build.apply("maximum", build.apply("minimum", at.position(), last), 0))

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
        """The axis as one access sees it: no clamping for writes, and cut short for a grid's short first tile."""
        axis = replace(self, edge=Edge.SKIP) if writing and self.edge == Edge.CLAMP else self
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
