"""A block that has been copied to local memory."""

from __future__ import annotations

from dataclasses import dataclass, replace

from ckw_py.dtypes import DType
from ckw_py.errors import AuthorError
from ckw_py.ir import build, facts
from ckw_py.ir.expr import Expr, Memory
from ckw_py.ir.local import Arrangement
from ckw_py.ir.statements import Store
from ckw_py.static.layout import Layout, fit, private_layout, register_offsets
from ckw_py.writer import arithmetic, values
from ckw_py.writer.memory.addressing import ONE, ZERO
from ckw_py.writer.recorder import Recorder, Scope
from ckw_py.writer.values import Value


@dataclass(frozen=True, eq=False)
class LocalBlock:
    """Rows and columns are those of the block as it is seen, after any transposition."""

    rec: Recorder
    scope: Scope
    memory: Memory
    base: Expr
    arrangement: Arrangement
    transposed: bool = False

    @property
    def dtype(self) -> DType:
        return self.arrangement.dtype

    @property
    def shape(self) -> tuple[int, int]:
        stored = self.arrangement.rows, self.arrangement.columns
        return stored[::-1] if self.transposed else stored

    @property
    def T(self) -> LocalBlock:
        return replace(self, transposed=not self.transposed)

    def check_usable(self, rec: Recorder) -> None:
        if rec is not self.rec or not self.scope.is_open:
            raise AuthorError("a staged block lasts only until the end of the device block that staged it")

    def address(self, row: Expr, column: Expr) -> Expr:
        offset = self.arrangement.offset(*((column, row) if self.transposed else (row, column)))
        rest, term = build.split_constant(offset)
        return build.address(self.memory, build.add(build.add(self.base, rest), term))

    def segments(self, layout: Layout, top: Expr = ZERO, left: Expr = ZERO) -> list[tuple[Expr, int]]:
        """The address and width of each vector of this lane's registers. `left` is a multiple of the width."""
        assert not self.transposed
        width = min(values.vector_width(layout), self.arrangement.chunk)
        top = build.add(top, self.rec.lane_offset(layout.row_digits, "lane_row"))
        left = build.add(left, self.rec.lane_offset(layout.column_digits, "lane_column"))
        return [
            (self.address(build.add(top, row), build.add(left, column)), width)
            for row in register_offsets(layout.row_digits)
            for column in register_offsets(layout.column_digits)[::width]
        ]

    def read(self, layout: Layout, top: Expr = ZERO, left: Expr = ZERO) -> Value:
        if self.transposed:
            return values.transposed(self.T.read(layout.T, left, top), layout.shape)
        loads = (build.load(address, ONE, width) for address, width in self.segments(layout, top, left))
        vectors = [arithmetic.from_storage(self.rec, each, self.dtype) for each in loads]
        return values.from_vectors(self.dtype, layout.shape, layout, vectors, loaded=True)

    def write(self, value: Value) -> None:
        registers = list(value.registers)
        for at, (address, width) in enumerate(self.segments(value.layout)):
            vector = values.join(registers[at * width : (at + 1) * width])
            self.rec.emit(Store(address, ONE, arithmetic.to_storage(self.rec, vector, self.dtype)))

    def read_part(self, top: Expr, left: Expr, layout: Layout) -> Value:
        values.check_size(layout)
        for start, length, extent in zip((top, left), layout.shape, self.shape, strict=True):
            if facts.of(start).low < 0 or facts.of(start).high + length > extent:
                raise AuthorError(
                    f"a part of shape {layout.shape} at this origin may leave the staged block of shape {self.shape}; "
                    "work the origin out from w.local_id and loop counters, or bound it with ckw.clip"
                )
        along, stored = (top, layout.T) if self.transposed else (left, layout)
        width = min(values.vector_width(stored), self.arrangement.chunk)
        if self.arrangement.columns % width or not facts.is_multiple(along, width):
            raise AuthorError(
                f"this part is read in vectors of {width}, which must divide the length of the block's stored rows "
                "and the part's start along them; read narrower parts"
            )
        return self.read(layout, top, left)

    def read_whole(self, layout: Layout | None) -> Value:
        if not isinstance(layout, Layout | None):
            raise AuthorError(f"a staged block's load takes a ckw.Layout, such as sampler.layout, not {layout!r}")
        layout = private_layout(*self.shape) if layout is None else fit(layout, *self.shape)
        self.rec.check_lanes(layout.lane_count)
        values.check_size(layout)
        return self.read(layout)
