"""On a GPU a work-group takes a block, spread over its lanes. A product's factors pass through local memory."""

from __future__ import annotations

from functools import cached_property
from typing import Any

from ckw_py import dtypes
from ckw_py.blocks.analysis import is_zero_past_end, plain_load, sources
from ckw_py.blocks.lowering.gpu_layouts import Layouts, instruction_for, stages_as
from ckw_py.blocks.lowering.holders import Holder, InPieces, InRegisters
from ckw_py.blocks.lowering.packing import packed_block
from ckw_py.blocks.lowering.statements import Lowering
from ckw_py.blocks.lowering.windows import Window
from ckw_py.blocks.program import Frame, Node
from ckw_py.blocks.schedule import Packed
from ckw_py.dtypes import DType, compute_type
from ckw_py.ir import build
from ckw_py.ir.variant import ALIGNMENT_BYTES
from ckw_py.static.layout import Layout
from ckw_py.tiles.tile import Tile
from ckw_py.tiles.variable import Var
from ckw_py.writer.memory import staged_products
from ckw_py.writer.memory.edge import Edge
from ckw_py.writer.memory.sampler import Tensor
from ckw_py.writer.memory.staged import StagedTile

# Longer rows of 4-byte elements are not swizzled, so lanes that read down them meet in one bank.
_BANK_ROW_BYTES = 128


class GpuLowering(Lowering):
    @cached_property
    def layouts(self) -> Layouts:
        return Layouts(self.program, self.schedule, self.target)

    @cached_property
    def _staged(self) -> dict[object, StagedTile]:
        return {}

    @cached_property
    def _prefetched(self) -> set[Node]:
        """The loads that a computed factor is made from, in a loop. Staging them hides their latency."""
        factors = [each for product in self.program.having("product") for each in product.operands[1:]]
        packed = [each.factor for each in self.schedule.packed]
        loads = (
            x for each in factors if each not in packed and each not in self.layouts.homes for x, _ in sources(each)
        )
        return {x for x in loads if x.op == "load" and x.depth and self.schedule.stages > 1 and self._copies_fast(x)}

    def layout_for(self, statement: Node) -> Layout:
        return self.layouts.of(statement)

    def long_holder(self, dtype: DType, frame: Frame, layout: Layout, name: str) -> Holder:
        return InPieces(self, dtype, layout, frame, name)

    def loaded(self, node: Node, window: Window) -> Tile:
        if node in self._prefetched and len(self.scopes) > node.depth:
            return self._stage(node, window).load(window.layout)
        if self.layouts.is_coalesced(window.layout, node):
            return super().loaded(node, window)
        own = self.layouts.spread_over(*window.layout.shape, self._run_for(node, node.dtype))
        return super().loaded(node, window._replace(layout=own)).to_layout(window.layout)

    def stored_piece(self, statement: Node, window: Window, flipped: bool) -> Any:
        value = statement.access.value
        home = self.layouts.homes.get(value) if isinstance(value, Node) and value.matrix == statement.matrix else None
        if not home:
            return super().stored_piece(statement, window, flipped)
        # The result changes layout once, and as narrow as it is stored, in place of each of its operands.
        tile = self.whole_piece(value, window._replace(layout=home.T if flipped else home), flipped, value.dtype)
        is_moved = tile.layout != window.layout and statement.dtype in dtypes.HALVES
        return (tile.astype(statement.dtype) if is_moved else tile).to_layout(window.layout)

    # Products

    def multiply(self, product: Node) -> None:
        (start, _, right), total = product.operands, self.holders[product.detail]
        inner = right.matrix[0]
        layout, size, dtype = total.layout, self.cuts[inner].piece, self._factor_type(product)
        runs_along = not self.layouts.is_stored_transposed(product, 0) or self.layouts.is_stored_transposed(product, 1)
        step, both = _BANK_ROW_BYTES // dtype.itemsize, all(self._plain(product, side) for side in (0, 1))
        step = step if both and runs_along and dtype.itemsize >= 4 and size % step == 0 else size
        for window in self.windows(product.matrix, layout):
            if start is not None:
                total.write(window, self.piece(start, window))
            acc = total.tile if isinstance(total, InRegisters) else self.w.var(total.read(window))
            assert isinstance(acc, Var)
            for span in self.spans(inner, size):
                for offset in range(0, size, step):
                    part = span._replace(start=build.add(span.start, offset))
                    lefts = Window(window.rows, part, Layout.registers(layout.shape[0], step))
                    rights = Window(part, window.columns, Layout.registers(step, layout.shape[1]))
                    acc.mma(self._factor(product, 0, lefts), self._factor(product, 1, rights))
            if not isinstance(total, InRegisters):
                total.write(window, acc[...])

    def _factor_type(self, product: Node) -> DType:
        instruction, inner = instruction_for(self.target, product), self.cuts[product.operands[2].matrix[0]].piece
        if (
            instruction
            and instruction.repeats_in(self.layouts.variables[product.detail])
            and inner % instruction.k == 0
        ):
            return instruction.operand_type
        if self.target.integer_dot_product and all(each.dtype is dtypes.i8 for each in product.operands[1:3]):
            return dtypes.i8
        return compute_type(product.dtype)

    def _plain(self, product: Node, side: int) -> tuple[Node, bool] | None:
        """The load that can be staged as this factor, and whether it is transposed."""
        factor, inner = product.operands[1 + side], product.operands[2].matrix[0]
        found = None if self.packing(product, side) else plain_load(factor)
        has_type = stages_as(self.target, factor.dtype, self._factor_type(product))
        if not found or not has_type or not self._can_stage(found[0]):
            return None
        is_exact = not self.overhangs(inner, self.cuts[inner].piece) or is_zero_past_end(self.program, factor, 1 - side)
        return found if is_exact else None

    def _factor(self, product: Node, side: int, window: Window) -> Tile | StagedTile:
        """Only the window's shape counts, and not its layout."""
        factor, dtype = product.operands[1 + side], self._factor_type(product)
        if packed := self.packing(product, side):
            with self.hoisted(factor) as scope:
                tensor, number = self._packed(packed, dtype, "input")
                # TMA takes only a fill. Any other copy is spared its guards.
                edges = None if self.target.capabilities.bulk_copies and self.schedule.bulk else Edge.UNCHECKED
                sampler = tensor.sampler(tuple(tensor.shape[1:]), edges=edges)
                block = self._once(packed, lambda: sampler.stage((number, 0, 0), **self._staging(scope)))
            return block.T if packed.transposed else block
        if found := self._plain(product, side):
            flipped = found[1] != (found[0].detail.tensor in self.schedule.turned)
            block = self._stage(found[0], window.T if flipped else window, widen=dtype is not factor.dtype)
            return block.T if flipped else block
        home, total = self.layouts.homes.get(factor), self.layouts.variables[product.detail]
        if home and side == 0 and dtype in dtypes.HALVES and self._is_fragment(home, total, dtype):
            return self._exact(factor, 1, window._replace(layout=home), False, dtype)
        flipped = self.layouts.is_stored_transposed(product, side)
        if not home:
            shape = (window.T if flipped else window).layout.shape
            spread = self.layouts.spread_over(*shape, self._run_for(factor, dtype))
            home = spread.T if flipped else spread

        def share() -> StagedTile:
            own = window._replace(layout=home)
            tile = self._exact(factor, 1 - side, own.T if flipped else own, flipped, dtype)
            return StagedTile(staged_products.share(self.rec, tile._read(self.rec)))

        with self.hoisted(factor, *window.spans):
            block = self._once((factor, side, window, dtype), share)
        return block.T if flipped else block

    def _is_fragment(self, layout: Layout, total: Layout, dtype: DType) -> bool:
        repeats = self.target.capabilities.matrix_instructions[dtype].repeats_in(layout)
        return repeats is not None and not repeats.column_digits and layout.row_digits == total.row_digits

    def _exact(self, factor: Node, inner: int, window: Window, flipped: bool, dtype: DType) -> Tile:
        """With zeros past the end of the reduction axis."""
        tile = self.whole_piece(factor, window, flipped, dtype)
        if is_zero_past_end(self.program, factor, inner):
            return tile
        return self.masked(tile, factor.matrix[inner], window, inner ^ flipped, False)

    def _run_for(self, node: Node, dtype: DType) -> int:
        loads = [each for each, _ in sources(node) if each.op == "load"]
        if any(each.detail.tensor in self.schedule.unaligned for each in loads):
            return 1
        return ALIGNMENT_BYTES // max(dtype.itemsize, *(each.dtype.itemsize for each in loads), 1)

    # Staging

    def _can_stage(self, load: Node) -> bool:
        tensor, access = self.program.tensors[load.detail.tensor], load.access
        is_buffer = tensor.access == "input" and tensor.storage == "buffer" and len(access.origin) > 1
        is_box = access.rows is None and access.mask is None and not access.sampler.by_element
        return is_buffer and is_box and not self.program.having("jump")

    def _copies_fast(self, load: Node) -> bool:
        turned, sampled = load.detail.tensor in self.schedule.turned, load.detail
        row_bytes = self.cuts[load.matrix[1 - turned]].piece * load.dtype.itemsize
        zeros = all(edge.rule == "fill" and edge.value == 0 for edge in sampled.edges) and not sampled.collapse
        is_aligned = sampled.tensor not in self.schedule.unaligned and row_bytes % ALIGNMENT_BYTES == 0
        return self._can_stage(load) and zeros and is_aligned and load.access.step is None

    def _stage(self, load: Node, window: Window, widen: bool = False) -> StagedTile:
        window = window._replace(layout=Layout.registers(*window.layout.shape))
        with self.hoisted(load, *window.spans) as scope:
            sampler, origin, options = self.place(load, window)
            options |= self._staging(scope) | {"widen": widen}
            return self._once((load, window, widen), lambda: sampler.stage(origin, **options))

    def _staging(self, scope: Any) -> dict[str, Any]:
        repeats = any(each.is_loop and not each.visits_each_tile for each in scope.chain())
        return {"depth": self.schedule.stages if repeats else 1, "bulk": self.schedule.bulk}

    def _once(self, key: object, make: Any) -> StagedTile:
        if key not in self._staged or not self._staged[key]._scope.is_open:
            self._staged[key] = make()
        return self._staged[key]

    # Packing

    def pack(self, packed: Packed) -> None:
        factor, inner, transposed = packed
        product = next(each for each in self.program.having("product") if each.operands[2 - inner] is factor)
        tensor, number = self._packed(packed, dtype := self._factor_type(product), "output")
        # It is worked out as its loads lie, and turned once it is narrow.
        flipped = self.layouts.coalescing(factor.matrix, factor) != self.layouts.spread(factor.matrix)
        shape = tuple(self.cuts[extent].piece for extent in factor.matrix[:: -1 if flipped else 1])
        window = Window.whole(self.layouts.spread_over(shape[0], shape[1], self._run_for(factor, dtype)))
        tile = self._exact(factor, inner, window, flipped, dtype)
        if flipped != transposed:
            tile = tile.T.to_layout(self.layouts.spread_over(shape[1], shape[0], ALIGNMENT_BYTES // dtype.itemsize))
        tensor.sampler(tile.shape, layout=tile.layout).store((number, 0, 0), tile)

    def _packed(self, packed: Packed, dtype: DType, access: Any) -> tuple[Tensor, Tile]:
        rows, columns = (self.cuts[extent].piece for extent in packed.factor.matrix)
        return packed_block(self, packed, dtype, (columns, rows) if packed.transposed else (rows, columns), access)
