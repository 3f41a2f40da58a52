"""The launch size, and where each work-item's tile lies."""

from collections.abc import Sequence
from functools import reduce
from math import prod

from ckw_py.errors import AuthorError
from ckw_py.ir import build, facts
from ckw_py.ir.build import ONE, ZERO
from ckw_py.ir.expr import Expr
from ckw_py.ir.passes.coarsen import Division, GridRows
from ckw_py.ir.statements import Jump
from ckw_py.ir.variant import COMPACT_LIMIT
from ckw_py.signature import Launch
from ckw_py.static.array import static_axis
from ckw_py.writer import limits
from ckw_py.writer.memory.access import guarded
from ckw_py.writer.memory.addressing import SampledAxis
from ckw_py.writer.memory.edge import Edge
from ckw_py.writer.recorder import Recorder, Shift


def fix_launch(rec: Recorder, items: Sequence[Expr], group: tuple[int, ...] | None) -> None:
    rec.check_usable()
    if rec.launch is not None or rec.scope is not rec.root:
        raise AuthorError("the launch size is set once, outside all device blocks, by w.grid or w.launch")
    if group and rec.target:
        what = f"work-items in a group on target {rec.target.name!r}"
        limits.enforce(what, prod(group), rec.target.max_group_size, "use a smaller group or layout")
    rec.launch = Launch(tuple(items), group)
    inside = build.all_of(
        build.less(build.param("global_id", "", axis=axis), count)
        for axis, count in enumerate(items)
        if not (group and facts.is_multiple(count, group[axis]))
    )
    if group:
        # Padding must still reach the group's barriers, so it runs on, and its stores are skipped.
        rec.active = rec.bind(inside, "active")
    else:
        for statement in guarded(build.apply("logical_not", inside), [Jump("return")]):
            rec.emit(statement)


def global_id(rec: Recorder, axis: int) -> Expr:
    items = rec.require_launch("a work-item's id").items
    axis = static_axis(axis, len(items))
    number = build.param("global_id", "", axis=axis)
    return build.apply("below", number, items[axis]) if rec.active == build.TRUE else number


def group_id(rec: Recorder, axis: int) -> Expr:
    group, items = rec.require_group("a group's id"), rec.require_launch("a group's id").items
    axis = static_axis(axis, len(group))
    return build.apply("below", build.param("group_id", "", axis=axis), build.ceil_divide(items[axis], group[axis]))


def local_id(rec: Recorder, axis: int) -> Expr:
    group = rec.require_group("a local id")
    axis = static_axis(axis, len(group))
    return build.apply("below", build.param("local_id", "", axis=axis), group[axis])


class Tiling:
    """The tiles that cover some axes, numbered with the last axis running fastest.

    With a `band` above 1 they run down that many rows of tiles first, so that neighbours share more in the cache.
    """

    def __init__(
        self, rec: Recorder, axes: Sequence[SampledAxis], tile: Sequence[int], spread: Sequence[int] | None, band: int
    ) -> None:
        """`tile` has the extents on the last axes."""
        rank = len(axes)
        self._rec, self._axes, self._band = rec, axes, band
        self._tile = [*[1] * rank, *tile][len(tile) :]
        self._spread = sorted({static_axis(axis, rank) for axis in (range(rank) if spread is None else spread)})
        self._counts = [build.ceil_divide(self._axes[axis].extent, self._tile[axis]) for axis in self._spread]
        self.total = reduce(lambda a, b: build.apply("scale", a, b), self._counts, ONE)
        if band > 1 and self._spread[-2:] != [rank - 2, rank - 1]:
            raise AuthorError("band= orders tiles over y and x, so both must be spread")

    def origin(self, number: Expr) -> list[Expr]:
        """Of tile `number`. Where that may be past the last, so is the first coordinate."""
        rec = self._rec
        counts = [rec.bind(build.apply("maximum", count, 1), "tiles") for count in self._counts]
        places: list[Expr] = []
        rest, self._divisions = rec.bind(number, "tile"), list[Division]()
        for count in reversed(counts[1:]):
            division = Division(*(build.apply(name, rest, count) for name in ("floor_divide", "remainder")))
            self._divisions.append(division)
            places.insert(0, division.remainder)
            rest = rec.bind(division.quotient)
        places.insert(0, rest)
        if self._band > 1:
            banded = self._banded(*places[-2:], *counts[-2:])
            # Padding must stay past the last row, since nothing guards the other coordinate.
            real = build.less(rest, counts[0]) if len(places) == 2 and rec.active != build.TRUE else build.TRUE
            places[-2:] = [build.apply("where", real, new, old) for new, old in zip(banded, places[-2:], strict=True)]
        origin: list[Expr] = [ZERO] * len(self._axes)
        for at, axis in enumerate(self._spread):
            inside = at > 0 or rec.active == build.TRUE
            place = build.apply("below", places[at], self._counts[at]) if inside else places[at]
            origin[axis] = self._start(self._axes[axis], self._tile[axis], place, inside, f"origin{axis}")
        return origin

    def as_rows(self) -> GridRows | None:
        """Of the tile whose origin was last worked out."""
        if not self._counts or self._counts[-1] == ONE or self._band > 1:
            return None
        *outer, height, length = ONE, *self._counts
        planes = reduce(lambda a, b: build.apply("scale", a, b), outer, ONE)
        return GridRows(planes, height, length, tuple(self._divisions[:2]))

    def _banded(self, row: Expr, column: Expr, rows: Expr, columns: Expr) -> list[Expr]:
        rec = self._rec
        row = rec.bind(row)
        top = rec.bind(build.multiply(build.apply("floor_divide", row, self._band), self._band), "band_top")
        height = rec.bind(build.apply("maximum", build.apply("minimum", build.subtract(rows, top), self._band), 1))
        within = build.add(build.multiply(build.apply("remainder", row, self._band), columns), column)
        within = rec.bind(within, "in_band")
        return [build.add(top, build.apply("remainder", within, height)), build.apply("floor_divide", within, height)]

    def _start(self, axis: SampledAxis, tile: int, place: Expr, inside: bool, name: str) -> Expr:
        rec, start = self._rec, build.multiply(place, tile)
        overlapping = axis.edge == Edge.OVERLAPPING_MIN
        spare = build.apply("remainder", build.subtract(0, axis.extent), tile)
        if overlapping:
            start = build.apply("maximum", build.subtract(start, spare), 0)
        symbol = rec.let(build.apply("below", start, axis.extent) if inside else start, name)
        if overlapping:
            limit = build.apply("where", build.apply("equal", symbol, 0), build.subtract(tile, spare), axis.extent)
            rec.shifts[symbol] = Shift(axis.extent, tile, rec.bind(build.apply("minimum", limit, axis.extent), "end"))
        return symbol


def persistent(rec: Recorder, tiling: Tiling, lanes: int, groups: Expr) -> tuple[Expr, Expr, Expr]:
    """Launches at most that many groups, and gives the bounds of each one's loop over the tiles' numbers."""
    total = build.apply("minimum", tiling.total, COMPACT_LIMIT)
    step = build.apply("maximum", build.apply("minimum", groups, COMPACT_LIMIT // 2), 1)
    fix_launch(rec, [build.apply("scale", build.apply("minimum", total, step), lanes)], (lanes,))
    return rec.bind(group_id(rec, 0)), total, step


def grid(rec: Recorder, tiling: Tiling, lanes: int, group: int | None) -> list[Expr]:
    if lanes == 1:
        fix_launch(rec, [tiling.total], None if group is None else (group,))
        origin = tiling.origin(global_id(rec, 0))
        rec.grid_rows = None if group else tiling.as_rows()
        return origin
    if group not in (None, lanes):
        raise AuthorError(f"the sampler's layout spans {lanes} lanes, which is the group's size; leave group= out")
    fix_launch(rec, [build.apply("scale", tiling.total, lanes)], (lanes,))
    return tiling.origin(group_id(rec, 0))
