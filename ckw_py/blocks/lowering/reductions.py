"""One pass along an axis, for all the reductions that can share it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

from ckw_py.blocks.analysis import is_zero_past_end
from ckw_py.blocks.functions import converted
from ckw_py.blocks.lowering import folds, shortcuts
from ckw_py.blocks.lowering.folds import Fold
from ckw_py.blocks.lowering.holders import Holder, InRegisters
from ckw_py.blocks.lowering.pieces import Evaluator
from ckw_py.blocks.lowering.windows import Span, Window, runs_down
from ckw_py.blocks.program import Node
from ckw_py.dtypes import compute_type, i32, i64
from ckw_py.ir import build
from ckw_py.ir.build import ZERO
from ckw_py.ir.expr import Expr
from ckw_py.static.layout import Digit, Layout, extent, tidy
from ckw_py.tiles.functions import where
from ckw_py.tiles.tile import Tile
from ckw_py.writer.memory.sampler import TensorSampler

# The terms of each fold, for a window.
Terms = Callable[[Window], list[list[Tile]]]
_FEW_STEPS = 16


class _Task(NamedTuple):
    fold: Fold
    operand: Node
    # The reduction that each of the fold's results is, if any.
    nodes: list[Node | None]


class Pass:
    """All here is in the orientation of the layout's vectors, which may be the operands' transposed."""

    def __init__(self, out: Evaluator, nodes: list[Node], layout: Layout) -> None:
        self._out, self._flipped = out, runs_down(layout)
        self._layout, self._axis = layout.T if self._flipped else layout, nodes[0].detail[1] ^ self._flipped
        self._frame = nodes[0].inputs[0].matrix[:: -1 if self._flipped else 1]
        self._along, self._kept = self._frame[self._axis], self._frame[1 - self._axis]
        self._tasks = list(self._find_tasks(nodes))

    def hold(self) -> None:
        """Makes a holder for each of the reductions."""
        self._keep(self._results(self._terms, partial(self._out.spans, self._along)))

    def one_window(self, window: Window) -> Tile:
        """Of the one reduction's result."""
        span = (window.T if self._flipped else window).spans[1 - self._axis]
        (results,), (task,) = self._fold(span, self._terms, partial(self._out.spans, self._along)), self._tasks
        return self._final(results[-1], task.nodes[-1]).to_layout(window.layout)

    def store_parts(self, block: Expr, part: Expr) -> None:
        """For a split: this group's results, for a later launch."""
        for window, results in self._results(self._terms, partial(self._out.spans, self._along)):
            for sampler, tile in zip(
                self._partials(window, "output"), (x for each in results for x in each), strict=True
            ):
                sampler.store(self._origin(block, window, part), tile)

    def hold_from_parts(self, block: Expr, parts: Expr) -> None:
        out = self._out

        def terms(window: Window) -> list[list[Tile]]:
            origin, inside = (
                self._origin(block, window, window.spans[self._axis].start),
                out.inside(parts, window, self._axis),
            )
            tiles = (sampler.load(origin) for sampler in self._partials(window, "input"))
            return [
                [where(inside, next(tiles), start) for _, start in self._result_types(task)] for task in self._tasks
            ]

        def spans(size: int) -> Iterator[Span]:
            with out.loop(ZERO, parts, build.index(size)) as counter:
                yield Span(counter, out.rec.scope)

        self._keep(self._results(terms, spans))

    def _find_tasks(self, nodes: list[Node]) -> Iterator[_Task]:
        schedule, cut = self._out.schedule, self._out.cuts[self._along]
        has_many_steps = cut.looped and not 0 < cut.most <= _FEW_STEPS * cut.piece
        online = {
            peak: (total, exp) for total in nodes if (found := softmax_of(self._out, total)) for peak, exp in [found]
        }
        online = {peak: each for peak, each in online.items() if peak in nodes}
        for node in (each for each in nodes if all(each is not total for total, _ in online.values())):
            (kind, _), (operand,), dtype = node.detail, node.inputs, compute_type(node.dtype)
            if node in online:
                yield _Task(folds.OnlineSoftmax("max", dtype, online[node][1]), operand, [node, online[node][0]])
            elif kind.startswith("arg"):
                index_type = i64 if node in schedule.long_reductions else i32
                yield _Task(
                    folds.FirstExtreme(kind[3:], compute_type(operand.dtype), index_type), operand, [None, node]
                )
            else:
                is_long = has_many_steps and kind == "sum" and dtype.kind == "f"
                yield _Task((folds.CompensatedSum if is_long else Fold)(kind, dtype), operand, [node])

    def _terms(self, window: Window) -> list[list[Tile]]:
        out, axis, found = self._out, self._axis, []
        if not self._flipped:
            out.passing([each for task in self._tasks for each in task.nodes if each], window)
        for fold, operand, _ in self._tasks:
            tile = out.whole_piece(operand, window, self._flipped, fold.dtype)
            if not (fold.kind == "sum" and is_zero_past_end(out.program, operand, axis ^ self._flipped)):
                tile = out.masked(tile, self._along, window, axis, fold.starts[0][1])
            found.append([tile])
            if isinstance(fold, folds.FirstExtreme):
                start = out.number(build.cast(window.spans[axis].start, fold.index_type))
                found[-1].append(out.positions(window.layout, axis) + start)
        return found

    def _results(
        self, terms: Terms, spans: Callable[[int], Iterator[Span]]
    ) -> Iterator[tuple[Window, list[list[Tile]]]]:
        out, axis, size = self._out, self._axis, self._layout.shape[1 - self._axis]
        if axis == 0 and out.cuts[self._kept].looped and out.cuts[self._kept].most and out.target.kind == "cpu":
            yield from self._along_rows(terms, spans)
            return
        for span in out.spans(self._kept, size):
            yield self._window(span, Span()).without(axis), self._fold(span, terms, spans)

    def _fold(self, kept: Span, terms: Terms, spans: Callable[[int], Iterator[Span]]) -> list[list[Tile]]:
        out, axis = self._out, self._axis
        if not out.cuts[self._along].looped:
            pairs = zip(self._tasks, terms(self._window(kept, Span())), strict=True)
            return [task.fold.of_one_piece(each, axis) for task, each in pairs]
        unit = self._unit()
        running = [[out.w.var(first, layout=unit, dtype=dtype) for dtype, first in x.fold.starts] for x in self._tasks]
        for span in spans(self._layout.shape[axis]):
            for task, own, tiles in zip(self._tasks, running, terms(self._window(kept, span)), strict=True):
                for var, tile in zip(own, self._absorb(task, [each[...] for each in own], tiles), strict=True):
                    var[...] = tile
        return [task.fold.results([x[...] for x in own], axis) for task, own in zip(self._tasks, running, strict=True)]

    def _along_rows(
        self, terms: Terms, spans: Callable[[int], Iterator[Span]]
    ) -> Iterator[tuple[Window, list[list[Tile]]]]:
        """All strips of columns keep step, since one strip alone would use little of each page."""
        out, unit, frame = self._out, self._unit(), (1, self._kept)
        running = [[out.holder(dtype, frame, unit, "running") for dtype, _ in task.fold.starts] for task in self._tasks]
        for window in out.windows(frame, unit):
            for task, own in zip(self._tasks, running, strict=True):
                for holder, (_, first) in zip(own, task.fold.starts, strict=True):
                    holder.write(window, first)
        for span in spans(self._layout.shape[0]):
            for window in out.windows(frame, unit):
                for task, own, tiles in zip(
                    self._tasks, running, terms(self._window(window.columns, span)), strict=True
                ):
                    for holder, tile in zip(own, self._absorb(task, [x.read(window) for x in own], tiles), strict=True):
                        holder.write(window, tile)
        for window in out.windows(frame, unit):
            pairs = zip(self._tasks, running, strict=True)
            yield window, [task.fold.results([each.read(window) for each in own], 0) for task, own in pairs]

    def _unit(self) -> Layout:
        """Of the running values: one vector of each lane, along the axis."""
        digits = [self._layout.row_digits, self._layout.column_digits]
        own = digits[self._axis]
        if len(own) == 1 and not own[0].lane_stride:
            widest = self._out.target.vector_bytes // 4 if self._axis else 1
            own = tidy((Digit(widest),)) if own[0].size % widest == 0 else own
        elif own and not own[0].lane_stride:
            own = own[1:]
        digits[self._axis] = own
        return Layout(*digits, self._layout.lane_count)  # type: ignore[call-arg, arg-type]

    def _absorb(self, task: _Task, running: list[Tile], tiles: list[Tile]) -> list[Tile]:
        unit, axis = self._unit(), self._axis
        size = extent((unit.row_digits, unit.column_digits)[axis])
        keys = [(slice(None),) * axis + (slice(at, at + size),) for at in range(0, self._layout.shape[axis], size)]
        return task.fold.absorb(running, [[tile[key] for key in keys] for tile in tiles])

    def _window(self, kept: Span, along: Span) -> Window:
        return Window(kept, along, self._layout) if self._axis else Window(along, kept, self._layout)

    def _keep(self, results: Iterator[tuple[Window, list[list[Tile]]]]) -> None:
        out, holders = self._out, dict[Node, Holder]()
        nodes = [node for task in self._tasks for node in task.nodes if node]
        if out.cuts[self._kept].looped:
            layout = self._window(Span(), Span()).without(self._axis).layout
            holders = {x: out.holder(x.dtype, x.matrix, layout.T if self._flipped else layout, x) for x in nodes}
        for window, found in results:
            for task, tiles in zip(self._tasks, found, strict=True):
                for node, tile in zip(task.nodes, tiles, strict=True):
                    if node in holders:
                        holders[node].write(window.T if self._flipped else window, self._final(tile, node))
                    elif node:
                        out.holders[node] = InRegisters(out, self._final(tile, node))
        out.holders.update(holders.items())

    def _final(self, tile: Tile, node: Any) -> Tile:
        return converted(tile.T if self._flipped else tile, node.dtype)

    def _result_types(self, task: _Task) -> list[tuple[Any, Any]]:
        return task.fold.starts[: len(task.nodes)]

    def _partials(self, window: Window, access: Any) -> list[TensorSampler]:
        out, length = self._out, self._out.room(self._kept)
        shape = [out.block_count, *((length, out.part_count) if self._axis else (out.part_count, length))]
        name = f"partial_{out.program.nodes.index(self._tasks[0].nodes[-1])}"
        types = [dtype for task in self._tasks for dtype, _ in self._result_types(task)]
        tensors = [out.temporary(f"{name}_{at}", dtype, shape, access) for at, dtype in enumerate(types)]
        return [each.sampler(window.layout.shape, layout=window.layout) for each in tensors]

    def _origin(self, block: Expr, window: Window, part: Expr) -> list[Tile]:
        kept = window.spans[1 - self._axis].start
        return [*map(self._out.number, (block, *((kept, part) if self._axis else (part, kept))))]


def softmax_of(out: Evaluator, total: Node) -> tuple[Node, Callable[[Tile], Tile]] | None:
    """If `total` sums exp(c * (x - x.max())) along that axis: the maximum, and that function of a difference."""
    (kind, axis), (power,) = total.detail, total.inputs
    if kind != "sum" or power.op != "map" or power.detail not in ("exp", "exp2", "fast_exp", "fast_exp2"):
        return None
    difference, rate = power.operands[0], None
    if difference.op == "map" and difference.detail == "multiply" and len(difference.inputs) == 1:
        (rate,), (difference,) = (each for each in difference.operands if not isinstance(each, Node)), difference.inputs
    if difference.op != "map" or difference.detail != "subtract" or len(difference.inputs) != 2:
        return None
    x, peak = difference.inputs
    flipped = False
    while peak.op in ("reshape", "transpose"):
        peak, flipped = peak.inputs[0], flipped != (peak.op == "transpose")
    is_peak = peak.op == "reduce" and peak.detail == ("max", axis) and peak.inputs == (x,) and not flipped
    if not is_peak or x.dtype.kind != "f" or not (rate is None or 0 < rate < 1e30):
        return None
    return peak, lambda tile: shortcuts.mapped(out, power, tile if rate is None else tile * rate)
