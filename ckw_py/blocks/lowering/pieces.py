"""Works out one window of a value, from the same window of its operands."""

from __future__ import annotations

import operator
from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from math import prod
from typing import Any, NamedTuple

from ckw_py.blocks.analysis import axis_length, find_held, row_reaches
from ckw_py.blocks.functions import converted, elementwise
from ckw_py.blocks.lowering import shortcuts
from ckw_py.blocks.lowering.emitter import Emitter
from ckw_py.blocks.lowering.holders import Holder, InRegisters, through_memory
from ckw_py.blocks.lowering.rearranging import InOrder, reinterpreted, source_window
from ckw_py.blocks.lowering.scans import carried_scan
from ckw_py.blocks.lowering.windows import Span, Window, runs_down
from ckw_py.blocks.program import ELEMENTWISE, Extent, Frame, Node, Program, Variable
from ckw_py.blocks.schedule import Schedule
from ckw_py.dtypes import DType, i32, i64
from ckw_py.errors import replaying
from ckw_py.ir import build
from ckw_py.static.layout import Digit, Layout, lane_digits, register_shape
from ckw_py.targets.target import Target
from ckw_py.tiles.functions import where
from ckw_py.tiles.tile import Tile
from ckw_py.writer import values
from ckw_py.writer.memory.edge import Edge
from ckw_py.writer.memory.sampler import TensorSampler
from ckw_py.writer.memory.sampling import MISSING
from ckw_py.writer.operand import as_scalar

# Elements in each work-item.
_WORTH_A_BRANCH = 16
_ONE_VALUE = Window.whole(Layout.registers(1, 1))


class _Wanted(NamedTuple):
    node: Node
    window: Window
    # Whether the window is of the node's transpose. Transposing moves down to the loads, so vectors stay whole.
    flipped: bool


class Place(NamedTuple):
    """What a KernelWriter needs for one window of an access."""

    sampler: TensorSampler
    origin: list[Any]
    options: dict[str, Any]


class Evaluator(Emitter):
    def __init__(self, program: Program, schedule: Schedule, target: Target, name: str, is_last: bool) -> None:
        super().__init__(program, schedule, target, name, is_last)
        self.holding = find_held(program, {extent for extent, cut in self.cuts.items() if cut.looped})
        self.holders: dict[Node | Variable, Holder] = {}
        self._reaches = {
            x: reach for x, reach in row_reaches(program).items() if x.detail.tensor not in schedule.turned
        }
        self._shared: dict[object, Tile] = {}
        self._pieces: dict[_Wanted, Tile] = {}

    @abstractmethod
    def reduced(self, node: Node, window: Window) -> Tile:
        """Of a reduction that is not held."""

    @abstractmethod
    def long_holder(self, dtype: DType, frame: Frame, layout: Layout, name: str) -> Holder:
        """For a block of several pieces."""

    def holder(self, dtype: DType, frame: Frame, layout: Layout, name: Node | Variable | str) -> Holder:
        name = name if isinstance(name, str) else self.program.names.get(name, "held")
        if any(self.cuts[extent].looped for extent in frame):
            return self.long_holder(dtype, frame, layout, name)
        var = self.w.var(False, layout=layout, dtype=dtype)
        var._is_named = True
        self.rec.give_name(var._value, name)
        return InRegisters(self, var)

    def whole_piece(self, node: Node, window: Window, flipped: bool, dtype: DType) -> Tile:
        """With the window's own shape and layout."""
        value = converted(self.piece(node, window, flipped), dtype)._read(self.rec)
        return Tile(self.rec, values.broadcast_into(value, window.layout.shape, window.layout, "a piece"))

    def passing(self, reductions: Sequence[Node], window: Window) -> None:
        """Any other work that a pass is to do on each window of its operands."""

    def holder_of(self, node: Node) -> Holder | None:
        return self.holders.get(node) or (self.holders[node.detail] if node.op == "read" else None)

    def loaded(self, node: Node, window: Window) -> Tile:
        """The window lies as the tensor does."""
        (low, high), top, layout = self._reaches.get(node, (0, 0)), build.value_of(window.rows.start), window.layout
        if (
            low == high
            or top is None
            or not low <= top <= high
            or layout.shape[0] == 1
            or lane_digits(layout.row_digits)
        ):
            sampler, origin, options = self.place(node, window)
            return sampler.load(origin, **options)
        # A stencil's loads at different heights are rows of one taller tile. Those that nothing uses are dropped later.
        taller = replace(layout, row_digits=(Digit(layout.shape[0] + high - low),))
        sampler, origin, _ = self.place(node, Window(Span(build.index(low), None, True), window.columns, taller))
        *outer, y, x = node.access.origin
        key = node.detail, taller, tuple(outer), build.add(build.cast(y.formula, i64), low), x, window.columns
        if key not in self._shared or not self._shared[key]._scope.is_open:
            self._shared[key] = sampler.load(origin)
        return self._shared[key][int(top) - low : int(top) - low + layout.shape[0]]

    def piece(self, given: Any, window: Window, flipped: bool = False) -> Any:
        """A number stays as it is. A tile has extent 1 on the axes where the value has."""
        if not isinstance(given, Node):
            return given
        if turns := runs_down(window.layout):
            window, flipped = window.T, not flipped
        pending = [goal := _wanted(given, window, flipped)]
        while pending:  # A chain of operations may be longer than Python's stack.
            if self._is_ready(wanted := pending[-1]):
                pending.pop()
                continue
            with replaying(wanted.node.location), self.hoisted(wanted.node, *wanted.window.spans):
                holder = self.holder_of(wanted.node)
                operands = [] if holder else self._operands(*wanted)
                missing = [each for each in operands if isinstance(each, _Wanted) and not self._is_ready(each)]
                if not missing:
                    tiles = [self._pieces[each] if isinstance(each, _Wanted) else each for each in operands]
                    self._pieces[wanted] = self._named(wanted.node, self._work_out(*wanted, holder, tiles))
            pending += reversed(missing)
        return self._pieces[goal].T if turns else self._pieces[goal]

    def scalar(self, given: Any) -> Any:
        return self.piece(given, _ONE_VALUE)

    def _is_ready(self, wanted: _Wanted) -> bool:
        return wanted in self._pieces and self._pieces[wanted]._scope.is_open

    def _operands(self, node: Node, window: Window, flipped: bool) -> list[Any]:
        if node.op == "slice":
            source, *starts = node.operands
            rows, columns = (
                span
                if node.matrix[axis] == source.matrix[axis]
                else Span(build.add(span.start, self.length(starts[axis])), span.scope, True)
                for span, axis in zip(window.spans, (flipped, not flipped), strict=True)
            )
            return [_wanted(source, Window(rows, columns, window.layout), flipped)]
        if node.op == "reinterpret":
            return [_wanted(node.inputs[0], source_window(node, window.T if flipped else window), False)]
        if node.op not in (*ELEMENTWISE, "transpose"):
            return []
        if (usual := self._usual_outcome(node, window)) is not None:
            return [_wanted(node.operands[1 if usual else 2], window, flipped)]
        flipped ^= node.op == "transpose"
        return [_wanted(each, window, flipped) if isinstance(each, Node) else each for each in node.operands]

    def _work_out(self, node: Node, window: Window, flipped: bool, holder: Holder | None, tiles: list[Any]) -> Tile:
        own = window.T if flipped else window
        if holder:
            tile = holder.read(own)
            return tile.T if flipped else tile
        match node.op:
            case "map":
                if (usual := self._usual_outcome(node, window)) is not None:
                    return self._masked_at_edges(node, window, flipped, usual, tiles[0])
                return shortcuts.mapped(self, node, *tiles)
            case "astype" | "convert" | "view":
                return elementwise(node, *tiles)
            case "number":
                return Tile(self.rec, self.rec.number(node.operands[0], node.dtype))
            case "reshape" | "transpose" | "slice":
                return tiles[0][...]  # type: ignore[no-any-return]
            case "load" if node.detail.by_element:
                sampler, indices, options = self.elements(node, window, flipped)
                return sampler.gather(indices, **options)
            case "load" | "valid":
                flipped ^= (turned := node.detail.tensor in self.schedule.turned)
                stored = own.T if turned else own
                if node.op == "load":
                    tile = self.loaded(node, stored)
                else:
                    sampler, origin, options = self.place(node, stored)
                    tile = sampler.valid(origin, **options)
            case "reinterpret":
                tile = reinterpreted(self, node, own, *tiles)
            case "regroup":
                kept = self.holders[node.inputs[0]]
                assert isinstance(kept, InOrder)
                tile = kept.read(own, node.matrix)
            case "reduce":
                tile = self.reduced(node, own)
            case "scan":
                terms, (kind, axis) = (
                    self.whole_piece(node.inputs[0], window, flipped, node.inputs[0].dtype),
                    node.detail,
                )
                return carried_scan(self, terms, kind, axis ^ flipped, window.spans[axis ^ flipped])
            case "indices":
                axis = int(node.matrix[0] == 1)
                self.require(build.apply("less_equal", self.length(node.matrix[axis]), 2**31), "w.indices are i32")
                axis ^= flipped
                return self.positions(window.layout, axis) + self.number(build.cast(window.spans[axis].start, i32))
            case "constant":
                tile = self.w.constant(*node.detail)
                if node.matrix == (1, 1):
                    return tile
                tile = tile[None] if len(node.shape) == 1 else tile
                fits = own.layout.shape == tile.shape and own.spans == (Span(), Span())
                tile = tile.to_layout(own.layout) if fits else through_memory(self, tile, own)
            case _:
                return self._parameter(node)
        return tile.T if flipped else tile

    def _usual_outcome(self, node: Node, window: Window) -> bool | None:
        return shortcuts.usual_outcome(node) if prod(register_shape(window.layout)) >= _WORTH_A_BRANCH else None

    def _masked_at_edges(self, node: Node, window: Window, flipped: bool, usual: bool, tile: Tile) -> Tile:
        """Most windows lie wholly on one side of a mask, and need not work it out."""
        condition, other = node.operands[0], self.piece(node.operands[2 if usual else 1], window, flipped)
        is_plain = shortcuts.is_everywhere(self, condition, usual, window, flipped)
        result = self.w.var(converted(tile, node.dtype))
        with self.branch(build.apply("logical_not", is_plain)):
            scopes, self.scopes = self.scopes, [self.rec.scope]
            result[...] = where(self.piece(condition, window, flipped), *((tile, other) if usual else (other, tile)))
            self.scopes = scopes
        return converted(result[...], node.dtype)

    def _parameter(self, node: Node) -> Tile:
        if node.op == "scalar":
            return self.scalars[node.detail]
        if node.op in ("stride", "offset"):
            return self.number(build.param(node.op, node.detail[0], axis=node.detail[1]))  # type: ignore[arg-type]
        return self.number(self.coordinates[node] if node.op in ("origin", "counter") else self.length(node))

    def _named(self, node: Node, tile: Tile) -> Tile:
        if node.matrix == (1, 1) and tile._value.shape:
            # Every lane has it, so it may decide a branch around a barrier.
            same = self.rec.bind(build.apply("uniform", as_scalar(self.rec, tile, "one value")))
            tile = (
                Tile(self.rec, values.from_scalar(same, tile.dtype))
                if self.schedule.group > 1
                else tile[(0,) * len(tile.shape)]
            )
        tile._is_named = True
        if name := self.program.names.get(node):
            self.rec.give_name(tile._value, name)
        return tile

    def place(self, node: Node, window: Window) -> Place:
        """The window lies as the tensor does."""
        (sampled, coordinates, step, rows, *_), writes = node.access, node.op in ("store", "atomic")
        turned, tensor = sampled.tensor in self.schedule.turned, self.tensors[sampled.tensor]
        origin, edges = [self.index(each) for each in coordinates], list(sampled.edges)
        if turned:
            origin[-2:], edges[-2:] = origin[:-3:-1], edges[:-3:-1]
        axes = [
            replace(x, edge=edge)
            for x, edge in zip(tensor.sampler(collapse=sampled.collapse)._axes, edges, strict=True)
        ]
        options: dict[str, Any] = {} if step is None else {"step": self.scalar(step)}
        inside: list[Tile] = []
        for axis, span in enumerate(window.spans):
            if (at := node.access.tensor_axis(axis)) is None:
                continue
            extent = sampled.matrix[axis ^ turned]
            overhangs = self.overhangs(extent, window.layout.shape[axis])
            if edges[at] == Edge.UNCHECKED and (overhangs or span.is_shifted or isinstance(extent, Node)):
                axes[at] = replace(axes[at], edge=Edge.fill(0))
            if axis == 0 and rows is not None:
                options["rows"] = self._row_indices(rows, window)
                continue
            if writes and overhangs and axis == 0 and step is not None:
                inside.append(self.inside(self.length(extent), window, 0))
            elif overhangs and not writes and edges[at]._redirects and edges[at] != Edge.CLAMP:
                # Cutting the axis short would change its period.
                inside += [self.inside(self.length(extent), window, axis)] if tensor._access == "inout" else []
            elif overhangs and (writes or (tensor._access == "inout" and (axis or step is None))):
                end = build.add(origin[at], self.length(extent))
                if end != axis_length(self.program, node, axis ^ turned):
                    end = build.apply("maximum", end, 1) if edges[at] == Edge.CLAMP and not writes else end
                    axes[at] = replace(axes[at], extent=self.rec.bind(build.apply("minimum", axes[at].extent, end)))
            stride = self.index(step) if axis == 0 and step is not None else 1
            origin[at] = self.rec.bind(build.add(origin[at], build.multiply(span.start, stride)))
        if node.op != "valid" and (mask := self._mask(node, window, turned, inside)) is not None:
            options["mask"] = mask
        if node.op == "atomic":
            options["expected"] = self.piece(node.access.expected, window, turned)
        sampler = TensorSampler(tensor, window.layout.shape, window.layout, [*axes, *[MISSING] * sampled.as_column])
        if sampled.as_column:
            sampler._reported_axes = slice(1)
        return Place(sampler, [*map(self.number, origin), *[0] * sampled.as_column], options)

    def elements(self, node: Node, window: Window, flipped: bool) -> Place:
        """The same for a gather or a scatter, whose origin is a tile for each axis."""
        sampled, tensor = node.access.sampler, self.tensors[node.access.sampler.tensor]
        is_shifted = any(span.is_shifted for span in window.spans)
        edges = [Edge.fill(0) if is_shifted and edge == Edge.UNCHECKED else edge for edge in sampled.edges]
        axes = zip(tensor.sampler(collapse=sampled.collapse)._axes, edges, strict=True)
        sampler = TensorSampler(tensor, (), _ONE_VALUE.layout, [replace(x, edge=edge) for x, edge in axes])
        indices = [self.whole_piece(each, window, flipped, i64) for each in node.access.origin]
        # Past the block's end, the indices may be anything.
        is_harmless = tensor._access == "input" and Edge.UNCHECKED not in edges
        inside = [
            self.inside(self.live_length(extent), window, axis ^ flipped)
            for axis, extent in enumerate(node.matrix)
            if not is_harmless and self._passes_end(extent, window.layout.shape[axis ^ flipped])
        ]
        return Place(sampler, indices, {"mask": self._mask(node, window, flipped, inside)})

    def _passes_end(self, extent: Extent, size: int) -> bool:
        return self.overhangs(extent, size) or self.live_length(extent) != self.length(extent)

    def _mask(self, node: Node, window: Window, flipped: bool, inside: list[Tile]) -> Any:
        given = self.piece(node.access.mask, window, flipped)
        terms = inside if given is None else [*inside, given]
        return reduce(operator.and_, terms) if terms else None

    def _row_indices(self, rows: Node, window: Window) -> Tile:
        """Those past the block's end are padding."""
        extent, column = rows.matrix[0], window.without(1)
        indices = self.piece(rows, column).astype(i64, saturate=True)
        if self._passes_end(extent, window.layout.shape[0]):
            indices = where(self.inside(self.live_length(extent), column, 0), indices, -1)
        return indices if indices.shape else self.in_layout(indices, column.layout)


def _wanted(node: Node, window: Window, flipped: bool) -> _Wanted:
    if node.matrix == (1, 1):
        return _Wanted(node, _ONE_VALUE, False)
    for axis, extent in enumerate(node.matrix):
        if extent == 1:
            window = window.without(axis ^ flipped)
    return _Wanted(node, window, flipped)
