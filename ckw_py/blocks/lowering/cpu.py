"""On a CPU one work-item takes a large block, keeps it in private arrays, and loops over it a few vectors at a time."""

from __future__ import annotations

from collections.abc import Container, Sequence
from dataclasses import replace
from functools import cached_property, reduce
from typing import Any

from ckw_py.blocks.analysis import is_zero_past_end, live_lengths, plain_load, sources
from ckw_py.blocks.functions import converted
from ckw_py.blocks.lowering.holders import Holder, InArray
from ckw_py.blocks.lowering.packing import packed_block
from ckw_py.blocks.lowering.statements import Lowering
from ckw_py.blocks.lowering.windows import Span, Window, runs_down
from ckw_py.blocks.program import Extent, Frame, Node, ancestors, is_whole
from ckw_py.blocks.schedule import Packed
from ckw_py.dtypes import DType, compute_type
from ckw_py.ir import build
from ckw_py.ir.expr import Expr
from ckw_py.ir.statements import Call
from ckw_py.static.layout import Layout
from ckw_py.targets.register_tiles import register_tile
from ckw_py.targets.target import Target
from ckw_py.tiles.functions import multiply_add
from ckw_py.tiles.tile import Tile
from ckw_py.writer.memory.edge import Edge
from ckw_py.writer.memory.sampler import Tensor
from ckw_py.writer.operand import as_index

# The result of one transposition in registers. With eight rows it takes twice as long.
_TURNED = 4, 8
# Of a reduction down columns, and of a matrix times a vector.
_ROWS_AT_ONCE, _DOTS_AT_ONCE = 8, 4
# An extent of up to this is held in registers.
RESIDENT = 16
_LINE_BYTES = 64
# No piece is longer, so an array with this much to spare needs no guards.
_LONGEST_PIECE = 128
# Elements of a value that is stored only to spare working it out again.
MOST_KEPT = 2**18


def dotted_side(product: Node, lengths: Sequence[int], turned: Container[str]) -> int | None:
    """If a result of these lengths is a vector: the factor that is a matrix, if it lies along the reduction axis.

    Vectors then run along that axis too, and nothing is packed.
    """
    for side, matrix in enumerate(product.operands[1:]):
        ways = {flipped != (x.op == "load" and x.detail.tensor in turned) for x, flipped in sources(matrix)}
        if lengths[1 - side] == 1 and bool(1 - side) not in ways:
            return side
    return None


def read_in_place(product: Node, target: Target, lengths: Sequence[int], turned: Container[str]) -> list[bool]:
    """For each factor of a result of these lengths: whether it is not packed.

    Packing would take as long as the product, where one register tile is all that shares the factor.
    """
    _, left, right = product.operands
    _, width = register_tile(target, compute_type(product.dtype), *lengths)
    lie_along_rows = [
        all(flipped == (x.op == "load" and x.detail.tensor in turned) for x, flipped in sources(each))
        for each in (left, right)
    ]
    is_plain = plain_load(left, ("astype", "convert")) is not None and left.depth == product.depth
    is_plain = is_plain and all(x.dtype is product.dtype for x, _ in sources(left))
    return [lie_along_rows[0] and is_plain and lengths[1] <= width, lie_along_rows[1] and lengths[0] <= RESIDENT]


class _Panels(Holder):
    """A product's right factor, in strips of the accumulators' width, so that the innermost loop reads one stream."""

    def __init__(self, out: CpuLowering, layout: Layout, array: Tensor, *outer: Tile) -> None:
        """`outer` has the coordinates of the axes of `array` before the panels'."""
        super().__init__(out, array.dtype, layout)
        self._array, self._outer, self._width = array, outer, array.shape[-1]

    def read(self, window: Window) -> Tile:
        return self._array.sampler(window.layout.shape, edges=Edge.UNCHECKED).load(self._origin(window))

    def write(self, window: Window, tile: Any) -> None:
        self._array.sampler(window.layout.shape, edges=Edge.UNCHECKED).store(self._origin(window), tile)

    def _origin(self, window: Window) -> list[Tile]:
        panel, column = (build.apply(name, window.columns.start, self._width) for name in ("floor_divide", "remainder"))
        return [*self._outer, *map(self.out.number, (panel, window.rows.start, column))]


class CpuLowering(Lowering):
    @cached_property
    def _live(self) -> dict[Extent, tuple[Any, Expr]]:
        return {extent: end for extent, end in live_lengths(self.program).items() if not is_whole(extent)}

    @cached_property
    def _packed(self) -> dict[object, Holder]:
        return {}

    @cached_property
    def _filling(self) -> dict[Node, tuple[Node, Holder]]:
        """The values that are being stored, each with the reduction whose pass does that."""
        return {}

    def live_length(self, extent: Extent) -> Expr:
        if extent not in self._live:
            return self.length(extent)
        start, end = self._live[extent]
        if any(each.op in ("origin", "counter") and each not in self.coordinates for each in ancestors([start])):
            return self.length(extent)  # A packed block that serves them all.
        return build.apply("minimum", build.subtract(end, self.index(start)), self.length(extent))

    def passing(self, reductions: Sequence[Node], window: Window) -> None:
        for node, (reduction, holder) in self._filling.items():
            if reduction in reductions:
                holder.write(window, self.whole_piece(node, window, False, node.dtype))
        last = self.program.having("reduce")[-1]
        if last in reductions and last.detail[1] == 1 and is_whole(last.inputs[0].matrix[1]):
            self._prefetch(last.inputs[0].matrix, window)

    def _prefetch(self, frame: Frame, window: Window) -> None:
        """Passes over a row take turns at memory and arithmetic. So the last one fetches for those that follow."""
        program = self.program
        accesses = [each for each in program.having("load", "store") if each.matrix == frame and self._streams(each)]
        if self.schedule.split or not any(each.op == "store" for each in accesses):
            return
        for each in accesses:
            sampler, origin, _ = self.place(replace(each, op="load"), window)
            *outer, y, x = (as_index(self.rec, at, "a coordinate") for at in origin)
            y = build.add(y, self.cuts[frame[0]].most if each.op == "load" else 0)
            terms = (
                build.apply("scale", at, axis.stride) for at, axis in zip((*outer, y, x), sampler._axes, strict=True)
            )
            start = self.rec.bind(reduce(build.add, terms))
            for column in range(0, window.layout.shape[1], _LINE_BYTES // each.dtype.itemsize):
                address = build.address(sampler.tensor._memory, build.add(start, column))
                self.rec.emit(Call("prefetch", (address,)))

    def _streams(self, node: Node) -> bool:
        """Whether it moves whole rows of a buffer, at a place that is known from the start."""
        sampled, origin, *_ = node.access
        is_plain = len(origin) > 1 and node.access.is_plain and not sampled.collapse and not node.depth
        is_buffer = (
            self.program.tensors[sampled.tensor].storage == "buffer" and sampled.tensor not in self.schedule.turned
        )
        return is_plain and is_buffer and all(not isinstance(each, Node) or each.formula for each in origin)

    def layout_for(self, statement: Node) -> Layout:
        if statement.op == "reduce":
            (operand,), axis = statement.inputs, statement.detail[1]
            return self._layout(operand.matrix, [operand], None, axis)
        if statement.op in ("store", "atomic"):
            turned = statement.access.sampler.tensor in self.schedule.turned
            return self._layout(statement.matrix, [statement.access.value], turned)
        if statement.op in ("assign", "declare"):
            return self._layout(statement.matrix, statement.inputs, statement.matrix[1] == 1)
        return self._layout(statement.matrix, statement.inputs if statement.op == "keep" else [statement], None)

    def _layout(self, frame: Frame, values: Any, down: bool | None, reduced: int | None = None) -> Layout:
        """`down` says whether the result's elements lie in memory down its columns."""
        ways = {self._lies_down(source) != flipped for value in values for source, flipped in sources(value)}
        ways |= set() if down is None else {down}
        along = int(frame[1] != 1 and (ways != {True} or frame[0] == 1))
        sizes = [1, 1]
        sizes[along] = self.cuts[frame[along]].piece
        if len(ways) > 1 and 1 not in frame:
            most = min([_TURNED[1], *(self.cuts[x].piece for x in frame if self.cuts[x].looped)])
            sizes = [min(n, most) for n in _TURNED[:: -1 if down else 1]]
        elif reduced == 1 - along:
            sizes = [_ROWS_AT_ONCE if at == reduced else min(n, 16) for at, n in enumerate(sizes)]
        cuts = [self.cuts[extent] for extent in frame]
        if not cuts[1 - along].looped and cuts[1 - along].piece > 2:
            sizes[along] = min(sizes[along], 16)
        return Layout.registers(*(size if cut.looped else cut.piece for size, cut in zip(sizes, cuts, strict=True)))

    def _lies_down(self, source: Node) -> bool:
        if holder := self.holders.get(source):
            return isinstance(holder, InArray) and runs_down(holder.layout)
        return source.op == "load" and source.detail.tensor in self.schedule.turned

    def long_holder(self, dtype: DType, frame: Frame, layout: Layout, name: str) -> Holder:
        across = int(not runs_down(layout) or frame[0] == 1)
        rows, columns = (
            -(-cut.most // 16) * 16 + (_LONGEST_PIECE + 16 if at == across else 32) if cut.looped else cut.piece
            for at, cut in enumerate(self.cuts[extent] for extent in frame)
        )
        return InArray(self, dtype, layout, (rows, columns), name)

    def holder_of(self, node: Node) -> Holder | None:
        if self._is_to_keep(node):
            self.holders[node] = self._in_array(node, node.dtype, node)
        return super().holder_of(node)

    def _is_to_keep(self, node: Node) -> bool:
        """A costly value is worked out once, if a core's cache can hold it."""
        cuts = [self.cuts[extent] for extent in node.matrix]
        fits = 0 < cuts[0].most * cuts[1].most <= MOST_KEPT and any(cut.looped for cut in cuts)
        is_new = all(node not in each for each in (self.holders, self._packed, self._filling))
        return fits and self.holding.is_worth_keeping(node) and is_new

    def _reduce(self, nodes: list[Node]) -> None:
        """What is to be kept of a row is stored by the same pass."""
        (operand,), layout = nodes[0].inputs, self.layout_for(nodes[0])
        if nodes[0].detail[1] == 1 and not runs_down(layout) and not self.schedule.split:
            for each in ancestors([operand], stops={*self.program.statements, *self.holders}):
                if (each.matrix, each.depth) == (operand.matrix, nodes[0].depth) and self._is_to_keep(each):
                    name = self.program.names.get(each, "block")
                    self._filling[each] = nodes[0], self.long_holder(each.dtype, each.matrix, layout, name)
        super()._reduce(nodes)
        self.holders.update((node, holder) for node, (_, holder) in self._filling.items())
        self._filling.clear()

    def _in_array(self, node: Node, dtype: DType, key: object) -> Holder:
        if key not in self._packed:
            with self.hoisted(node):
                layout = self._layout(node.matrix, [node], None if key is node else False)
                name = self.program.names.get(node, "block")
                self._packed[key] = holder = self.long_holder(dtype, node.matrix, layout, name)
                self._copy(node, holder)
        return self._packed[key]

    def _copy(self, node: Node, holder: Holder) -> None:
        for window in self.windows(node.matrix, holder.layout):
            holder.write(window, self.whole_piece(node, window, False, holder.dtype))

    def multiply(self, product: Node) -> None:
        (start, left, right), total = product.operands, self.holders[product.detail]
        side = dotted_side(product, [self.cuts[extent].most for extent in product.matrix], self.schedule.turned)
        if side is not None and self.cuts[left.matrix[1]].looped and not self.packing(product, 1):
            self._dot(product, side)
            return
        dtype, layout = compute_type(product.dtype), self._product_layout(product)
        while left.op in ("astype", "convert") and left.dtype is left.inputs[0].dtype is dtype:
            left = left.inputs[0]
        held = self.holder_of(left)
        is_ready = isinstance(held, InArray) and compute_type(held.dtype) is dtype
        lengths = [self.cuts[extent].most for extent in product.matrix]
        lefts = held if held and is_ready else None
        if not lefts and not read_in_place(product, self.target, lengths, self.schedule.turned)[0]:
            lefts = self._in_array(left, dtype, (left, dtype))
        is_turned = any(self._lies_down(x) != flipped for x, flipped in sources(right))
        rights = self._in_panels(product) if self.cuts[product.matrix[0]].looped or is_turned else None
        for across in self.spans(product.matrix[1], layout.shape[1]):
            for down in self.spans(product.matrix[0], layout.shape[0]):
                window = Window(down, across, layout)
                acc = self.w.var(
                    total.read(window) if start is None else self.piece(start, window), layout=layout, dtype=dtype
                )
                with self.loop(build.ZERO, self.live_length(left.matrix[1]), build.ONE, unroll=1) as k:
                    inner = Span(k, self.rec.scope)
                    column, row = window.without(1)._replace(columns=inner), window.without(0)._replace(rows=inner)
                    factor = rights.read(row) if rights else self.whole_piece(right, row, False, dtype)
                    weights = (
                        converted(lefts.read(column), dtype) if lefts else self.whole_piece(left, column, False, dtype)
                    )
                    acc.mma(weights, factor)
                total.write(window, acc[...])

    def _dot(self, product: Node, side: int) -> None:
        (start, *factors), total, dtype = product.operands, self.holders[product.detail], compute_type(product.dtype)
        inner, cut = factors[0].matrix[1], self.cuts[product.matrix[side]]
        layout = Layout.registers(_DOTS_AT_ONCE if cut.looped else cut.piece, 16)
        for span in self.spans(product.matrix[side], layout.shape[0]):
            acc = self.w.var(0, layout=layout, dtype=dtype)
            for part in self.spans(inner, layout.shape[1]):
                terms = []
                for at, factor in enumerate(factors):
                    window = Window(span, part, layout) if at == side else Window(span, part, layout).without(0)
                    tile = self.whole_piece(factor, window, bool(at), dtype)
                    is_exact = is_zero_past_end(self.program, factor, 1 - at)
                    terms.append(tile if is_exact else self.masked(tile, inner, window, 1, 0))
                acc[...] = multiply_add(terms[0], terms[1], acc)
            sums, window = converted(acc.sum(axis=1, keepdims=True), dtype), Window(span, Span(), layout).without(1)
            sums, window = (sums.T, window.T) if side else (sums, window)
            total.write(window, sums + (total.read(window) if start is None else self.piece(start, window)))

    def _product_layout(self, product: Node) -> Layout:
        dtype, (rows, columns) = compute_type(product.dtype), (self.cuts[extent] for extent in product.matrix)
        height, width = register_tile(self.target, dtype, rows.most, columns.most)
        if not rows.looped and rows.piece > height:
            width = min(width, max(self.target.vector_bytes // dtype.itemsize, 1))
        return Layout.registers(height if rows.looped else rows.piece, width if columns.looped else columns.piece)

    def _in_panels(self, product: Node, packs: bool = False) -> Holder:
        """Its right factor. One that has a launch of its own is only filled by that, which `packs`."""
        node, dtype, width = product.operands[2], compute_type(product.dtype), self._product_layout(product).shape[1]
        if (key := (node, dtype, width)) not in self._packed:
            with self.hoisted(node):
                height, across = self._layout(node.matrix, [node], False).shape
                if self.cuts[node.matrix[1]].looped:
                    across = _TURNED[1] if height > 1 and width % _TURNED[1] == 0 else width
                rows, columns = (self.cuts[extent].most for extent in node.matrix)
                shape, layout = (
                    (-(-columns // width), -(-rows // height) * height, width),
                    Layout.registers(height, across),
                )
                if packed := self.packing(product, 1):
                    place = packed_block(self, packed, dtype, shape, "output" if packs else "input")
                    self._packed[key] = _Panels(self, layout, *place)
                else:
                    self._packed[key] = _Panels(self, layout, self.w.private("panels", dtype, shape))
                if packs or not packed:
                    self._copy(node, self._packed[key])
        return self._packed[key]

    def pack(self, packed: Packed) -> None:
        self._in_panels(next(x for x in self.program.having("product") if x.operands[2] is packed.factor), packs=True)
