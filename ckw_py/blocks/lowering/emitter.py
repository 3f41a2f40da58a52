"""One kernel while it is written: its arguments, its blocks, and loops over the pieces of an extent."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from ckw_py.blocks.analysis import coarse_values
from ckw_py.blocks.lowering.windows import Span, Window, runs_down
from ckw_py.blocks.program import HIDDEN, Extent, Frame, Node, Program
from ckw_py.blocks.schedule import Schedule
from ckw_py.dtypes import DType, i32, i64
from ckw_py.errors import author_location
from ckw_py.ir import build, facts
from ckw_py.ir.build import ONE, ZERO
from ckw_py.ir.expr import Expr, Param, Symbol
from ckw_py.ir.passes.rewrite import Rewriter
from ckw_py.ir.statements import For, If
from ckw_py.signature import Requirement, ScalarArgument
from ckw_py.static.layout import Layout
from ckw_py.targets.target import Target
from ckw_py.tiles.functions import where
from ckw_py.tiles.tile import Tile
from ckw_py.tiles.writer import Scope
from ckw_py.writer import constants, values
from ckw_py.writer.kernel_writer import KernelWriter
from ckw_py.writer.memory.sampler import Tensor
from ckw_py.writer.operand import as_index, scalar_tile


class Emitter(ABC):
    def __init__(self, program: Program, schedule: Schedule, target: Target, name: str, is_last: bool) -> None:
        """Only the last of a call's kernels writes its outputs."""
        self.program, self.schedule, self.target, self.cuts = program, schedule, target, schedule.cuts
        self.w = KernelWriter(name, target)
        self.rec = self.w._rec
        # The kernel's block for each depth of the program's.
        self.scopes = [self.rec.root]
        # Where a loop over an extent's pieces is to run over only some of them.
        self.ranges: dict[Extent, tuple[Expr, Expr]] = {}
        # For a split: how many blocks and parts there are, and which this group has.
        self.block_count = self.part_count = ONE
        self.block_number = self.part = ZERO
        # The origins and the counters.
        self.coordinates: dict[Node, Expr] = {}
        self.coarse = coarse_values(program)
        self.scalars: dict[str, Tile] = {}
        self.tensors: dict[str, Tensor] = {}
        sizes = {HIDDEN + name: build.index(size) for name, size in schedule.block_sizes}
        self._sized = Rewriter(self.rec.ids, lambda param: sizes.get(param.name, param))
        self._declare_arguments(is_last)

    def _declare_arguments(self, is_last: bool) -> None:
        tensors = self.program.tensors.values()
        known = {extent for each in tensors if each.access == "input" for extent in each.shape}
        for each in self.program.arguments:
            if isinstance(each, ScalarArgument):
                self.scalars[each.name] = self.w.scalar(each.name, each.dtype)
            elif is_last or each.access == "input" or any(type(n) is Param and n not in known for n in each.shape):
                shape = list(each.shape)
                shape[-2:] = shape[-2:][:: -1 if each.name in self.schedule.turned else 1]
                self.tensor(each.name, each.dtype, shape, each.access, each.storage, each.init if is_last else None)
        self.w._requirements += self.program.requirements
        for extent, cut in self.cuts.items():
            if build.value_of(length := self.length(extent)) is None:
                self.require(build.apply("less_equal", cut.least, length), f"{extent} must be at least {cut.least}")
                if cut.most:
                    self.require(build.apply("less_equal", length, cut.most), f"{extent} must be at most {cut.most}")

    def require(self, condition: Expr, message: str) -> None:
        self.w._requirements += [Requirement(condition, message)] * (condition != build.TRUE)

    def tensor(
        self,
        name: str,
        dtype: DType,
        shape: Sequence[Expr],
        access: Literal["input", "output", "inout"],
        storage: str = "buffer",
        init: Any = None,
    ) -> Tensor:
        if name not in self.tensors:
            extents = [self.number(each) for each in shape]
            self.tensors[name] = self.w._declarations.tensor(name, dtype, extents, access, storage, init)
            # The BlockWriter has made this check, and knew better which coordinates were loaded.
            self.tensors[name]._has_init = True
        return self.tensors[name]

    def temporary(self, name: str, dtype: DType, shape: Sequence[Expr], access: Literal["input", "output"]) -> Tensor:
        while any(each.name == name for each in self.program.arguments):
            name += "_"
        return self.tensor(name, dtype, shape, access)

    # Numbers

    def length(self, given: Extent) -> Expr:
        """Of an extent, or any other formula of dims, scalars and block sizes."""
        if not isinstance(given, Node):
            return build.index(given)
        assert given.formula
        return build.cast(self._sized.expr(given.formula), i64)

    @abstractmethod
    def scalar(self, given: Any) -> Any:
        """One value as a tile, or a Python number as it is."""

    def index(self, given: Any) -> Expr:
        return as_index(self.rec, self.scalar(given), "a coordinate")

    def number(self, value: Expr) -> Tile:
        return scalar_tile(self.rec, value)

    # Control flow, which needs none of the checks on an author's Python

    @contextmanager
    def loop(self, start: Expr, stop: Expr, step: Expr, unroll: int = 0, of_tiles: bool = False) -> Iterator[Expr]:
        rec = self.rec
        start, stop, step = map(rec.bind, (start, stop, step))
        counter = Symbol(i64, 1, facts.of_counter(start, stop, step), next(rec.ids), "tile" if of_tiles else "k")
        scope = rec.open(is_loop=True)
        scope.visits_each_tile = of_tiles
        yield counter
        rec.close(scope)
        rec.emit(For(counter, start, stop, step, tuple(scope.statements), unroll), author_location())

    @contextmanager
    def branch(self, condition: Expr) -> Iterator[None]:
        with self.rec.capture() as body:
            yield
        self.rec.emit(If(condition, tuple(body)), author_location())

    @contextmanager
    def hoisted(self, node: Node, *spans: Span) -> Iterator[Scope]:
        """Statements go to the block that made `node`, or as near to it as the spans allow."""
        rec, scope = self.rec, self.scopes[min(node.depth, len(self.scopes) - 1)]
        if inner := {span.scope for span in spans if span.scope}:
            scope = next(each for each in rec.scope.chain() if each is scope or each in inner)
        current, rec.scope = rec.scope, scope
        yield scope
        rec.scope = current

    # Pieces

    def live_length(self, extent: Extent) -> Expr:
        """Elements past this cannot matter."""
        return self.length(extent)

    def room(self, extent: Extent) -> Expr:
        """What a temporary needs along it."""
        return self.length(extent) if self.cuts[extent].looped else build.index(self.cuts[extent].piece)

    def spans(self, extent: Extent, size: int, unroll: int = 0) -> Iterator[Span]:
        """In a loop on the device, if there may be several."""
        if not self.cuts[extent].looped and size >= self.cuts[extent].piece:
            yield Span()
            return
        start, stop = self.ranges.get(extent) or (ZERO, self.live_length(extent))
        with self.loop(start, stop, build.index(size), unroll) as counter:
            yield Span(counter, self.rec.scope)

    def windows(self, frame: Frame, layout: Layout, inner: int | None = None) -> Iterator[Window]:
        """Unless its axis is given, the inner loop runs the way that the layout's vectors do."""
        outer = int(runs_down(layout)) if inner is None else 1 - inner
        for first in self.spans(frame[outer], layout.shape[outer]):
            for second in self.spans(frame[1 - outer], layout.shape[1 - outer]):
                yield Window(second, first, layout) if outer else Window(first, second, layout)

    def positions(self, layout: Layout, axis: int) -> Tile:
        return Tile(self.rec, constants.indices(self.rec, layout.shape, layout)[axis])

    def overhangs(self, extent: Extent, size: int) -> bool:
        """Whether a piece of that size may reach past the extent's end."""
        length = build.value_of(self.length(extent))
        return (size > 1 or not self.cuts[extent].looped) if length is None else length % size != 0 or not length

    def inside(self, length: Expr, window: Window, axis: int) -> Tile:
        left = build.apply("minimum", build.subtract(length, window.spans[axis].start), window.layout.shape[axis])
        return self.positions(window.layout, axis) < self.number(self.rec.bind(build.cast(left, i32)))

    def masked(self, tile: Tile, extent: Extent, window: Window, axis: int, fill: Any) -> Tile:
        """With `fill` past the extent's end."""
        size, length = window.layout.shape[axis], self.length(extent)
        if not self.overhangs(extent, size):
            return tile
        if not self.cuts[extent].looped:
            return where(self.inside(length, window, axis), tile, fill)
        result = self.w.var(tile, shape=window.layout.shape, layout=window.layout, dtype=tile.dtype)
        with self.rec.capture() as last:
            result[...] = where(self.inside(length, window, axis), tile, fill)
        is_whole = build.less(window.spans[axis].start, build.subtract(length, size - 1))
        self.rec.emit(If(is_whole, (), tuple(last), interior=True))
        return result[...]

    def in_layout(self, tile: Tile, layout: Layout) -> Tile:
        """The same registers, taken to lie so."""
        value: Any = tile._read(self.rec)
        return Tile(self.rec, values.from_registers(value.dtype, layout.shape, layout, list(value.registers)))


def ceil_quotient(a: Expr, b: Expr) -> Expr:
    return build.apply("floor_divide", build.add(a, build.subtract(b, 1)), b)


def count_steps(start: Expr, stop: Expr, step: Expr) -> Expr:
    """Of a loop that counts upwards."""
    return build.apply("maximum", ceil_quotient(build.subtract(stop, start), step), 0)
