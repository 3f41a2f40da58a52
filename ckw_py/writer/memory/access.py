"""One tile's load, store or atomic, as row segments with guards.

A whole tile takes one test and then plain vector rows. Any other takes the edge branch, which
guards each row, moves whole segments as vectors, and moves the rest under a mask or element by element.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, reduce
from typing import NamedTuple, TypeAlias

from ckw_py.dtypes import bool_
from ckw_py.errors import author_location
from ckw_py.ir import build
from ckw_py.ir.build import ZERO
from ckw_py.ir.expr import VECTOR_WIDTHS, Expr
from ckw_py.ir.statements import Block, Check, If, Line, Statement
from ckw_py.static.layout import WIDE_ROW
from ckw_py.writer.memory.addressing import Coordinate, SampledAxis
from ckw_py.writer.memory.edge import Edge
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Register


class Segment(NamedTuple):
    """Registers that lie side by side in a row."""

    row: int
    column: int
    width: int
    y: Coordinate
    x: Coordinate


class Piece(NamedTuple):
    """Elements of a segment that are to be moved, and where they are in memory."""

    segment: Segment
    element: int
    width: int
    offset: Expr
    x: Coordinate
    # If given, only the elements from the first of these up to the second are moved.
    part: tuple[Expr, ...] = ()

    def one_element(self, element: int, stride: Expr) -> Piece:
        offset = build.add(self.offset, build.apply("scale", element, stride))
        return Piece(self.segment, self.element + element, 1, offset, self.x.plus(element))


Move: TypeAlias = Callable[[Piece], Sequence[Statement]]
# What a segment's registers get before the edge branch reads any of them.
Prefill: TypeAlias = Callable[[Segment], Sequence[Statement]]
# The edge branch for one row's segments, by way of a loop.
Looped: TypeAlias = Callable[[list[Segment]], Block]


def guarded(condition: Expr, then: Sequence[Statement], otherwise: Sequence[Statement] = ()) -> Block:
    decided = build.value_of(condition)
    return (If(condition, tuple(then), tuple(otherwise)),) if decided is None else tuple(then if decided else otherwise)


@dataclass
class Access:
    rec: Recorder
    tensor: str
    reported_axes: slice
    outer: list[tuple[SampledAxis, Coordinate]]
    y: SampledAxis
    x: SampledAxis
    segments: list[Segment]
    # Where this is false, even UNCHECKED axes are guarded.
    vouched: Expr
    # Whether a segment that starts inside may be moved whole, as an image's padded texels allow.
    padded: bool = False
    # Whether the `Move` takes pieces with a `part`.
    takes_parts: bool = False
    # Whether it takes single elements at run-time places.
    takes_loops: bool = False
    # For each row of registers: which elements are moved.
    mask: list[list[Register]] | None = None
    # A wider piece is moved element by element, as is one along which the mask varies.
    widest: int = VECTOR_WIDTHS[0]

    def __post_init__(self) -> None:
        self._location = author_location()
        self._starts: dict[tuple[Expr, ...], Expr] = {}
        self._x_guard = cache(lambda at, count: self._guard(self.x, self.x.contains(at, count)))
        self._x_offset, self._row_start = cache(self.x.offset), cache(self._row_start_of)
        self._x_part = cache(self.x.part_inside)
        self._has_unchecked = Edge.UNCHECKED in (self.x.edge, self.y.edge, *(axis.edge for axis, _ in self.outer))

    @property
    def row_length(self) -> int:
        return max((each.column + each.width for each in self.segments), default=0)

    @property
    def is_wide(self) -> bool:
        """Whether a CPU had better loop over each row at an edge."""
        if not self.takes_loops or self.mask or self._has_unchecked or self.row_length <= WIDE_ROW:
            return False
        return len({each.x.constant - each.column for each in self.segments}) == 1

    def statements(self, move: Move, prefill: Prefill | None = None, looped: Looped | None = None) -> Block:
        rows: dict[int, list[Segment]] = {}
        for segment in self.segments:
            rows.setdefault(segment.row, []).append(segment)
        terms = [self._guard(axis, axis.contains(at)) for axis, at in self.outer]
        ys = [row[0].y for row in rows.values()]
        terms += [at.present for at in ys if at.present]
        terms.append(self._guard(self.y, self.y.contains_all((at, 1) for at in ys)))
        terms.append(self._guard(self.x, self.x.contains_all((each.x, each.width) for each in self.segments)))
        interior = build.all_of(terms)

        whole = [line for each in self.segments for line in self._move(move, each, 0, each.width, at_edge=False)]
        usual = self._written_out(list(rows.values()), interior, whole, move, prefill)
        if looped is None:
            return Line(self._location), *usual
        edge = tuple(line for row in rows.values() for line in looped(row))
        is_dense = build.TRUE if self.x.stride == build.ONE else build.param("contiguous", self.tensor, bool_)
        inner = tuple(whole) if interior == build.TRUE else (If(interior, tuple(whole), edge, interior=True),)
        return Line(self._location), *guarded(build.feature("cpu"), guarded(is_dense, inner, edge), usual)

    def single_piece(self, element: Segment) -> Piece:
        """Of a segment of one element, in the edge branch."""
        x = self.x.redirected(element.x) if self.x.edge._redirects else element.x
        offset = build.add(self._row_start(element.y, ZERO, True), build.add(*self.x.offset(x)))
        return Piece(element, 0, 1, offset, x)

    def _written_out(
        self, rows: list[list[Segment]], interior: Expr, whole: list[Statement], move: Move, prefill: Prefill | None
    ) -> Block:
        if interior == build.TRUE:
            return tuple(whole)
        if self._clamps and len(self.segments) == self.segments[0].width == 1:
            # Clamping one element is cheaper than a branch, unless a CPU is to vectorise the loop around it.
            interior = build.all_of([interior, build.feature("cpu")])
        edge: list[Statement] = []
        for row in rows:
            edge += [line for each in row for line in prefill(each)] if prefill else []
            moves = [line for each in row for line in self._edge_segment(move, each)]
            row_inside = self.row_guard(row[0].y)
            edge += guarded(row_inside, moves) if moves and row_inside != interior else ()
        return (If(interior, tuple(whole), tuple(edge), interior=True),)

    def places(self, segment: Segment, element: int) -> list[tuple[SampledAxis, Coordinate]]:
        """One element's coordinate on each axis."""
        return [*self.outer, (self.y, segment.y), (self.x, segment.x.plus(element))]

    def row_guard(self, y: Coordinate) -> Expr:
        return build.all_of(self.edge_guard(axis, at) for axis, at in [*self.outer, (self.y, y)])

    def edge_guard(self, axis: SampledAxis, at: Coordinate) -> Expr:
        """Whether the edge branch may touch memory at this coordinate."""
        if axis.edge._redirects:
            is_inside = build.all_of(axis.contains(Coordinate(at.base))) == build.TRUE
            inside = build.TRUE if is_inside else build.less(0, axis.extent)
        else:
            inside = self._x_guard(at, 1) if axis is self.x else self._guard(axis, axis.contains(at))
        return build.all_of([at.present, inside]) if at.present else inside

    def index_checks(self) -> Block:
        """For a checked build: each entry of an index tile is -1 or a row of the tensor."""
        checks, is_watched = [], not self.y.edge._redirects and self.y.edge != Edge.UNCHECKED
        for row, _, _, y, x in self.segments:
            if y.present and x is self.segments[0].x and is_watched:
                is_moved = build.any_of(build.elements(*flag) for flag in self.mask[row]) if self.mask else build.TRUE
                matters = build.all_of([y.present, is_moved, self.row_guard(Coordinate(ZERO))])
                fine = build.any_of([build.apply("logical_not", matters), build.all_of(self.y.contains(y))])
                checks.append(self._check(fine, y, x.position(), ()))
        return tuple(checks)

    def _guard(self, axis: SampledAxis, terms: list[Expr]) -> Expr:
        inside = build.all_of(terms)
        return build.any_of([self.vouched, inside]) if axis.edge == Edge.UNCHECKED else inside

    def _edge_segment(self, move: Move, segment: Segment) -> Block:
        width, x = segment.width, segment.x
        whole = self._x_guard(x, 1 if self.padded else width)
        if self.padded or whole == build.TRUE:
            return guarded(whole, self._move(move, segment, 0, width))
        # With one private segment and nothing to redirect, the interior test has already failed for it.
        alone = len(self.segments) == 1 and x.shift == segment.y.shift == ZERO and not self._redirects
        if alone and width == 1:
            return ()
        elements: Sequence[Statement] = [
            line
            for element in range(width)
            for line in guarded(
                self.edge_guard(self.x, x.plus(element)), self._move(move, segment, element, 1, by_element=True)
            )
        ]
        if self.takes_parts and width >= 4 and self.x.edge.rule in ("fill", "skip"):
            can_mask = build.all_of([build.feature("avx"), build.apply("equal", self.x.stride, 1)])
            masked = self._move(lambda piece: move(piece._replace(part=self._x_part(x, width))), segment, 0, width)
            elements = guarded(can_mask, masked, elements)
        return tuple(elements) if alone or width == 1 else guarded(whole, self._move(move, segment, 0, width), elements)

    @property
    def _clamps(self) -> bool:
        return Edge.CLAMP in (self.x.edge, self.y.edge, *(axis.edge for axis, _ in self.outer))

    @property
    def _redirects(self) -> bool:
        return any(axis.edge._redirects for axis in (self.x, self.y, *(axis for axis, _ in self.outer)))

    def _row_start_of(self, y: Coordinate, x_start: Expr, at_edge: bool) -> Expr:
        places = [*self.outer, (self.y, y)]
        offsets = [axis.offset(axis.redirected(at) if at_edge and axis.edge._redirects else at) for axis, at in places]
        *terms, own = (term for pair in offsets for term in pair)
        shared = (*terms, x_start)
        if shared not in self._starts:
            self._starts[shared] = self.rec.bind(reduce(build.add, shared), f"{self.tensor}_at")
        return build.add(self._starts[shared], own)

    def _move(
        self, move: Move, segment: Segment, element: int, width: int, at_edge: bool = True, by_element: bool = False
    ) -> Sequence[Statement]:
        self.rec.count_statement()
        x = segment.x.plus(element)
        x_start, x_rest = self._x_offset(x)
        if by_element and self.x.edge._redirects:
            x = self.x.redirected(x)
            x_start, x_rest = ZERO, self._x_offset(x)[0]
        offset = build.add(self._row_start(segment.y, x_start, at_edge), x_rest)
        return self._masked(move, Piece(segment, element, width, offset, x))

    def _masked(self, move: Move, piece: Piece) -> Block:
        (row, column, _, y, _), width = piece.segment, piece.width
        flags = self.mask[row][column + piece.element :][:width] if self.mask else [(build.TRUE, 0)]
        if width > self.widest or any(flag is not flags[0][0] or at != flags[0][1] for flag, at in flags):
            singles = (piece.one_element(element, self.x.stride) for element in range(width))
            return tuple(line for each in singles for line in self._masked(move, each))
        lines = move(piece)
        lines = [self._checked(lines, y, piece.x, width)] if self._has_unchecked else lines
        return guarded(build.elements(*flags[0]), lines)

    def _checked(self, lines: Sequence[Statement], y: Coordinate, x: Coordinate, width: int) -> Check:
        spans = [*((axis, at, 1) for axis, at in self.outer), (self.y, y, 1), (self.x, x, 1 if self.padded else width)]
        terms = [term for axis, at, count in spans if axis.edge == Edge.UNCHECKED for term in axis.contains(at, count)]
        first = x.position()
        overhangs = build.all_of([*self.x.contains(x), build.less(self.x.extent, build.add(first, width))])
        return self._check(build.all_of(terms), y, build.apply("where", overhangs, self.x.extent, first), tuple(lines))

    def _check(self, condition: Expr, y: Coordinate, x: Expr, body: Block) -> Check:
        coordinates = (*(at.position() for _, at in self.outer), y.position(), x)
        return Check(condition, coordinates[self.reported_axes], self.tensor, self._location, body)
