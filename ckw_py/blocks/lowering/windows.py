"""The part of a block that is worked on at one time."""

from __future__ import annotations

from typing import NamedTuple

from ckw_py.ir.build import ZERO
from ckw_py.ir.expr import Expr
from ckw_py.static.layout import Layout, run_length
from ckw_py.tiles.writer import Scope


class Span(NamedTuple):
    """Where a piece starts along an axis."""

    start: Expr = ZERO
    # The block of the kernel that works `start` out, unless it is a constant.
    scope: Scope | None = None
    # Whether a slice has moved it off the places at which pieces start.
    is_shifted: bool = False


class Window(NamedTuple):
    rows: Span
    columns: Span
    # Its shape is the window's.
    layout: Layout

    @staticmethod
    def whole(layout: Layout) -> Window:
        return Window(Span(), Span(), layout)

    @property
    def T(self) -> Window:
        return Window(self.columns, self.rows, self.layout.T)

    @property
    def spans(self) -> tuple[Span, Span]:
        return self.rows, self.columns

    def without(self, axis: int) -> Window:
        """For a tile that has extent 1 along that axis."""
        if axis:
            return Window(self.rows, Span(), Layout(self.layout.row_digits, (), self.layout.lane_count))
        return Window(Span(), self.columns, Layout((), self.layout.column_digits, self.layout.lane_count))


def runs_down(layout: Layout) -> bool:
    """Whether work in this layout is better done on the transpose, since vectors lie along rows."""
    down, across = run_length(layout.row_digits), run_length(layout.column_digits)
    return down > across and (across == 1 or down >= 16)
