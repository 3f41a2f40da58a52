"""Layout inference for a GPU.

Products anchor layouts, and then reductions. Any other value takes its user's layout, or one that coalesces.
"""

from __future__ import annotations

from math import gcd
from typing import Any

from ckw_py.blocks.analysis import plain_load, sources
from ckw_py.blocks.lowering.windows import Window
from ckw_py.blocks.program import ELEMENTWISE, WRITES, Frame, Node, Program, Variable
from ckw_py.blocks.schedule import Schedule
from ckw_py.dtypes import DType, compute_type
from ckw_py.static.layout import Layout, fit
from ckw_py.targets.capabilities import MatrixInstruction
from ckw_py.targets.target import Target

_SECTOR_BYTES = 16


def instruction_for(target: Target, product: Node) -> MatrixInstruction | None:
    """The matrix instruction that takes this product's types."""
    _, left, right = product.operands
    found = target.capabilities.narrow_instructions.get(left.dtype)
    return found if found and (right.dtype, product.dtype) == (left.dtype, found.accumulator_type) else None


def stages_as(target: Target, factor: DType, wanted: DType) -> bool:
    """Whether staging alone gives a product its type. Widening on the way would rule out asynchronous copies."""
    widens = compute_type(factor) is wanted and not target.capabilities.async_copies
    # With no local memory to convert it into, a factor is converted as it is read.
    return factor is wanted or widens or not target.real_local_memory


def tensor_core_layout(instruction: MatrixInstruction, rows: int, columns: int, group: int) -> Layout | None:
    """Where it can, a sub-group holds whole rows, which are then reduced within it and can feed another product."""
    fragment = instruction.accumulator
    (height, width), sub_groups = fragment.shape, group // fragment.lane_count
    if rows % height or group % fragment.lane_count:
        return None
    across = sub_groups // (down := gcd(rows // height, sub_groups))
    if columns % (width * across):
        return None
    return fit(Layout.lanes(down, across) * Layout.registers(1, columns // width // across) * fragment, rows, columns)


def coalesces(layout: Layout, itemsize: int, sub_group: int) -> bool:
    """Whether one access of a sub-group takes enough neighbours of a row to use what memory delivers."""
    covered = 1
    for at, (size, stride) in enumerate(reversed(layout.column_digits)):
        if stride >= sub_group or (at and not stride):
            break
        covered *= min(size, sub_group // stride) if stride else size
    return 1 in layout.shape or covered >= min(_SECTOR_BYTES // itemsize, layout.shape[1] & -layout.shape[1])


class Layouts:
    def __init__(self, program: Program, schedule: Schedule, target: Target) -> None:
        self._program, self._schedule, self._target = program, schedule, target
        self.variables: dict[Variable, Layout] = {}
        # Of the values that are cheapest in one layout, because that is where their elements already are.
        self.homes: dict[Node, Layout] = {}
        for product in program.having("product"):
            self.variables.setdefault(product.detail, self._accumulator(product))
        writes = sorted(program.having("declare", "assign"), key=lambda each: 1 in each.matrix)
        while True:
            self._spread_homes()
            undecided = [each for each in writes if each.detail not in self.variables]
            if not undecided:
                break
            homed = {x.detail: home for x in undecided[::-1] if (home := self._home(x.operands[0], x.matrix))}
            values = [each.operands[0] for each in undecided if each.detail is undecided[0].detail]
            self.variables |= homed or {undecided[0].detail: self.coalescing(undecided[0].matrix, *values)}

    def of(self, statement: Node) -> Layout:
        if statement.op in (*WRITES, "read"):
            return self.variables[statement.detail]
        if statement.op in ("reduce", "scan", "keep"):
            return self.best_for(statement.inputs[0])
        if statement.op == "load":
            return self.coalescing(statement.matrix, statement)
        turned = statement.access.sampler.tensor in self._schedule.turned
        rows, columns = (self._schedule.cuts[extent].piece for extent in statement.matrix)
        if self._program.tensors[statement.access.sampler.tensor].storage == "image2d" and columns % 4 == 0:
            return self.spread_over(rows, columns // 4, 1) * Layout.registers(1, 4)
        home = self._home(statement.access.value, statement.matrix)
        if home and self.is_coalesced(home.T if turned else home, statement):
            return home
        return self.spread(statement.matrix[::-1]).T if turned else self.spread(statement.matrix)

    def best_for(self, node: Node) -> Layout:
        return self.homes.get(node) or self.coalescing(node.matrix, node)

    def coalescing(self, frame: Frame, *values: Any, run: int | None = None) -> Layout:
        """For the first load among the sources of these values."""
        loads = ((x, flipped) for value in values for x, flipped in sources(value) if x.op == "load")
        if next((flipped != (x.detail.tensor in self._schedule.turned) for x, flipped in loads), False):
            return self.spread(frame[::-1], run).T
        return self.spread(frame, run)

    def is_coalesced(self, layout: Layout, access: Node) -> bool:
        return coalesces(layout, access.dtype.itemsize, self._target.sub_group_size)

    def spread(self, frame: Frame, run: int | None = None) -> Layout:
        """Neighbouring lanes take neighbouring runs of a row."""
        rows, columns = (self._schedule.cuts[extent] for extent in frame)
        return self.spread_over(rows.piece, columns.piece, run, columns.lanes)

    def spread_over(self, rows: int, columns: int, run: int | None, most_across: int = 1024) -> Layout:
        group, run = self._schedule.group, gcd(run or self._schedule.run, columns)
        while run > 1 and rows * columns < group * run:
            run //= 2
        down = gcd(rows, group // gcd(columns // run, most_across, group))
        across = gcd(columns // run, group // down)
        layout = fit(Layout.lanes(down, across) * Layout.registers(1, run), rows, columns)
        return Layout(layout.row_digits, layout.column_digits, group)

    def _home(self, value: Any, frame: Frame) -> Layout | None:
        return self.homes.get(value) if isinstance(value, Node) and value.matrix == frame else None

    def _spread_homes(self) -> None:
        self.homes.clear()
        for node in self._program.nodes:
            home = None
            if node.op == "read":
                home = self.variables.get(node.detail)
            elif node.op == "reduce":
                home = Window.whole(self.of(node)).without(node.detail[1]).layout
            elif node.op in ("atomic", "scan") or (node.op == "load" and node in self._program.loops_around):
                home = self.of(node)
            elif node.op == "transpose" and node.inputs[0] in self.homes:
                home = self.homes[node.inputs[0]].T
            elif node.op in ELEMENTWISE:
                homes = [found for each in node.inputs if (found := self._home(each, node.matrix))]
                # A product's is the dearest to leave.
                home = max(homes, key=self._target.capabilities.suits_matrix_instructions, default=None)
            if home:
                self.homes[node] = home

    def _accumulator(self, product: Node) -> Layout:
        group, (rows, columns) = self._schedule.group, (self._schedule.cuts[extent].piece for extent in product.matrix)
        instruction = instruction_for(self._target, product)
        if layout := instruction and tensor_core_layout(instruction, rows, columns, group):
            return layout
        # A sub-group is eight lanes wide, so that most of its reads of local memory are broadcasts. If that is the
        # group's width too, rows are reduced within a sub-group, and all products agree on where their rows are.
        is_alone = not self._program.having("reduce")
        widths = [n for n in (8, 16, 32, 64, 128, 256, 4, 2, 1) if group % n == 0 == columns % n == rows % (group // n)]
        if not widths:
            return self.spread_over(rows, columns, 1)
        across = min(widths, key=lambda n: (rows * n // group + columns // n, -n)) if is_alone else widths[0]
        down, narrow = group // across, min(across, 8)
        # Each lane reads local memory four neighbours at a time, whichever way the factor runs there.
        left_runs_down, right_runs_down = (self.is_stored_transposed(product, side) for side in (0, 1))
        tall, wide = (
            gcd(rows // down, 4 if left_runs_down and is_alone else 1),
            gcd(columns // across, 1 if right_runs_down else 4),
        )
        deep = gcd(down, max(self._target.sub_group_size // narrow, 1))
        lanes = Layout.lanes(down // deep, across // narrow) * Layout.lanes(deep, narrow)
        return fit(lanes * Layout.registers(tall, wide), rows, columns)

    def is_stored_transposed(self, product: Node, side: int) -> bool:
        """In local memory."""
        factor = product.operands[1 + side]
        for packed in self._schedule.packed:
            if (packed.factor, packed.inner) == (factor, 1 - side):
                return packed.transposed
        if found := plain_load(factor):
            return found[1] != (found[0].detail.tensor in self._schedule.turned)
        return factor not in self.homes and self.coalescing(factor.matrix, factor) != self.spread(factor.matrix)
