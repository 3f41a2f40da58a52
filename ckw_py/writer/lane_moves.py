"""Changes of layout by shuffles. With extents that are powers of two, each only moves bits of a position."""

from __future__ import annotations

from dataclasses import dataclass
from typing import NamedTuple

from ckw_py.ir import build
from ckw_py.ir.expr import Expr
from ckw_py.static.layout import Layout, register_shape
from ckw_py.writer import shuffles, values
from ckw_py.writer.recorder import Recorder
from ckw_py.writer.values import Value

# Each doubles the shuffles. With more, they would outnumber the stores and loads of local memory.
_MOST_CHOSEN_BITS = 1


class _Bit(NamedTuple):
    """One bit of a lane's number or of a register's."""

    of_lane: bool
    weight: int


@dataclass(frozen=True)
class LaneMove:
    layout: Layout
    # For each bit of a position in the tile: where it is now, and where `layout` has it.
    bits: list[tuple[_Bit, _Bit]]

    @staticmethod
    def between(have: Layout, layout: Layout) -> LaneMove | None:
        digits = have.row_digits + have.column_digits + layout.row_digits + layout.column_digits
        if any(number.bit_count() > 1 for digit in digits for number in digit):
            return None
        bits = list(zip(_bits(have), _bits(layout), strict=True))
        chosen = sum(new.of_lane and not old.of_lane for old, new in bits)
        return LaneMove(layout, bits) if chosen <= _MOST_CHOSEN_BITS else None

    @property
    def span(self) -> int:
        """Elements stay within runs of this many lanes."""
        return max((2 * old.weight for old, new in self.bits if old.of_lane and old != new), default=1)

    def apply(self, rec: Recorder, value: Value) -> list[Expr]:
        """The vectors of `value` in the new layout."""
        rows, columns = register_shape(self.layout)
        flat = [(self._fetch(rec, value, register), 0) for register in range(rows * columns)]
        return values.from_registers(value.dtype, value.shape, self.layout, flat).vectors()

    def _fetch(self, rec: Recorder, value: Value, register: int) -> Expr:
        flipped: Expr = build.ZERO
        source, choices = 0, []
        for old, new in self.bits:
            wanted = rec.lane_digit(2, new.weight) if new.of_lane else build.index(register // new.weight % 2)
            if old.of_lane and old != new:
                differs = build.apply("bitwise_xor", rec.lane_digit(2, old.weight), wanted)
                flipped = build.add(flipped, build.multiply(differs, old.weight))
            elif not old.of_lane and new.of_lane:
                choices.append((build.apply("equal", wanted, 1), old.weight))
            elif not old.of_lane:
                source += register // new.weight % 2 * old.weight
        flipped = rec.bind_everywhere(flipped, "flipped")

        # A peer cannot know which of its registers this lane wants, so it sends each candidate.
        def choose(source: int, choices: list[tuple[Expr, int]]) -> Expr:
            if not choices:
                own = build.elements(*value.registers[source])
                return shuffles.from_peer(rec, own, flipped) if self.span > 1 else own
            (is_set, weight), *rest = choices
            return rec.bind(build.apply("where", is_set, choose(source + weight, rest), choose(source, rest)))

        return choose(source, choices)


def _bits(layout: Layout) -> list[_Bit]:
    """From the column's lowest to the row's highest."""
    bits, registers = [], 1
    for size, lane_stride in reversed(layout.row_digits + layout.column_digits):
        bits += [_Bit(lane_stride > 0, (lane_stride or registers) << at) for at in range(size.bit_length() - 1)]
        registers *= 1 if lane_stride else size
    return bits
