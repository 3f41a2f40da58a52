"""What `sampler.stage` gives where local memory is not real: a block that is read from the tensor itself."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from ckw_py.ir import build
from ckw_py.ir.build import ZERO
from ckw_py.ir.expr import Expr
from ckw_py.ir.region import Box, Region
from ckw_py.static.layout import Layout, register_offsets
from ckw_py.writer import values
from ckw_py.writer.memory.staged import StagedBlock
from ckw_py.writer.values import Value


@dataclass(frozen=True, eq=False, kw_only=True)
class UnstagedBlock(StagedBlock):
    """Its arrangement is that of a copy, so that the same parts may be read on every target."""

    region: Region
    # Loads a tile in a layout, at an origin, with its rows over a box.
    load: Callable[[Layout, list[Expr], Box], Value]

    def _read_stored(self, layout: Layout, top: Expr, left: Expr) -> Value:
        box, height = self.region.box, layout.shape[0]
        if height == self.arrangement.rows:
            return replace(self.load(layout, self._origin(ZERO, left), box), dtype=self.dtype)
        if len(box.extents) == 1:
            part = self.load(layout, self._origin(top, left), box._replace(extents=(height,)))
            return replace(part, dtype=self.dtype)
        # Some rows of a box make no box, so each is loaded alone.
        top = build.add(top, self.rec.lane_offset(layout.row_digits, "lane_row"))
        row, alone = Layout((), layout.column_digits, layout.lane_count), Box((1,) * len(box.extents), box.steps)
        rows = [
            self.load(row, self._origin(build.add(top, n), left), alone) for n in register_offsets(layout.row_digits)
        ]
        flat = [register for each in rows for register in each.rows()[0]]
        return values.from_registers(self.dtype, layout.shape, layout, flat, loaded=True)

    def _origin(self, row: Expr, column: Expr) -> list[Expr]:
        box, origin = self.region.box, self.region.origin
        down = box.place(row) if len(box.extents) > 1 else [build.multiply(row, box.steps[0])]
        shifts = [*[ZERO] * (len(origin) - len(down) - 1), *down, column]
        return [self.rec.bind(build.add(start, shift)) for start, shift in zip(origin, shifts, strict=True)]
