"""A block program's statements, in order. Each kind of device says how blocks are laid out and multiplied."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from math import prod
from typing import Any

from ckw_py.blocks.analysis import accumulators
from ckw_py.blocks.lowering import folds
from ckw_py.blocks.lowering.emitter import ceil_quotient, count_steps
from ckw_py.blocks.lowering.holders import Holder, InRegisters, through_memory
from ckw_py.blocks.lowering.pieces import Evaluator
from ckw_py.blocks.lowering.rearranging import InOrder
from ckw_py.blocks.lowering.reductions import Pass, softmax_of
from ckw_py.blocks.lowering.windows import Window
from ckw_py.blocks.program import ACCESSES, EXCHANGES, Frame, Node, Program, Variable, ancestors
from ckw_py.blocks.schedule import Packed, Schedule
from ckw_py.dtypes import compute_type
from ckw_py.errors import replaying
from ckw_py.ir import build
from ckw_py.ir.build import ONE, ZERO
from ckw_py.ir.expr import Expr
from ckw_py.static.layout import Layout, copy_digits, register_shape
from ckw_py.targets.target import Target
from ckw_py.tiles.tile import Tile
from ckw_py.writer import control
from ckw_py.writer.operand import as_condition


class Lowering(Evaluator):
    def __init__(self, program: Program, schedule: Schedule, target: Target, name: str, is_last: bool) -> None:
        super().__init__(program, schedule, target, name, is_last)
        self._is_last = is_last
        self._done: set[Node] = set()

    @abstractmethod
    def layout_for(self, statement: Node) -> Layout:
        """Of the windows in which it is carried out. A reduction's is that of its operand."""

    @abstractmethod
    def multiply(self, product: Node) -> None: ...

    @abstractmethod
    def pack(self, packed: Packed) -> None:
        """Works out the factor's block at the present coordinates, and stores it."""

    def packing(self, product: Node, side: int) -> Packed | None:
        key = product.operands[1 + side], 1 - side
        return next((each for each in self.schedule.packed if (each.factor, each.inner) == key), None)

    def reduced(self, node: Node, window: Window) -> Tile:
        layout, axis = self.layout_for(node), node.detail[1]
        if layout.lane_count == 1:  # A CPU's pieces have no fixed size.
            layout = Layout.registers(
                *(n if at == axis else window.layout.shape[at] for at, n in enumerate(layout.shape))
            )
        return Pass(self, [node], layout).one_window(window)

    def run(self, body: Sequence[Node]) -> None:
        for at, statement in enumerate(body):
            with replaying(statement.location):
                if statement.op == "reduce" and statement in self.holding.held and statement not in self._done:
                    self._reduce(self.one_pass(body[at:]))
                elif statement.op != "reduce":
                    getattr(self, f"_{statement.op}")(statement)

    # Reductions

    def one_pass(self, following: Sequence[Node]) -> list[Node]:
        """The first statement, and the later reductions that need no result which comes after it."""
        first, joined = following[0], [following[0]]
        if not self.cuts[first.inputs[0].matrix[first.detail[1]]].looped:
            return joined
        # A CPU keeps a row in its cache, where another pass costs less than rescaling.
        is_online = self.target.kind == "gpu" and not self.schedule.split and first not in self.schedule.long_reductions
        later = set(following)
        for each in following[1:]:
            if each.op not in ("reduce", "read", "load"):
                break
            alike = each.op == "reduce" and (each.inputs[0].matrix, each.detail[1]) == (
                first.inputs[0].matrix,
                first.detail[1],
            )
            if alike and each in self.holding.held and each not in self._done:
                needs = later.intersection(ancestors(each.inputs))
                is_softmax = is_online and needs == {first} and (softmax_of(self, each) or [None])[0] is first
                is_online &= not is_softmax
                joined += [each] * (is_softmax or not needs)
        return joined

    def _reduce(self, nodes: list[Node]) -> None:
        self._done.update(nodes)
        walk, split = Pass(self, nodes, self.layout_for(nodes[0])), self.schedule.split
        if split and nodes[0] in split.statements:
            walk.hold_from_parts(self.block_number, self.part_count)
        else:
            walk.hold()

    # Variables and other held values

    def _declare(self, statement: Node) -> None:
        variable = statement.detail
        self.holders[variable] = self.holder(variable.dtype, variable.matrix, self.layout_for(statement), variable)
        self._assign(statement)

    def _assign(self, statement: Node) -> None:
        self.fill(self.holders[statement.detail], statement.matrix, statement.operands[0], self.layout_for(statement))

    def fill(self, holder: Holder, frame: Frame, value: Any, layout: Layout, inner: int | None = None) -> None:
        for window in self.windows(frame, layout, inner):
            holder.write(window, self.piece(value, window))

    def _product(self, statement: Node) -> None:
        self.multiply(statement)

    def _read(self, statement: Node) -> None:
        source = self.holder_of(statement)
        if isinstance(source, InRegisters):
            self.holders[statement] = InRegisters(self, source.tile[...])
        else:
            self._load(statement)

    def _load(self, statement: Node) -> None:
        if statement in self.holding.held:
            layout = self.layout_for(statement)
            holder = self.holder(statement.dtype, statement.matrix, layout, statement)
            self.fill(holder, statement.matrix, statement, layout, self.holding.inner_axes.get(statement))
            self.holders[statement] = InRegisters(self, holder.tile[...]) if isinstance(holder, InRegisters) else holder

    _scan = _load

    def _keep(self, statement: Node) -> None:
        self.holders[statement] = holder = InOrder(self, statement, self.layout_for(statement))
        if holder.is_shared and self.rec.scope is not self.rec.root:  # Other lanes may still read the last step's.
            self.rec.barrier()
        self.fill(holder, statement.matrix, statement.inputs[0], holder.layout)
        if holder.is_shared:
            self.rec.barrier()

    # Memory

    def _store(self, statement: Node) -> None:
        if not self._is_last:
            return
        access, layout = statement.access, self.layout_for(statement)
        turned, split = access.sampler.tensor in self.schedule.turned, self.schedule.split
        olds = (
            self.holder(statement.dtype, statement.matrix, layout, statement)
            if statement in self.holding.held
            else None
        )
        before, after = self._barriers(statement)
        with ExitStack() as stack:
            if split and split.extent is not None and split.extent not in statement.matrix:
                stack.enter_context(self.branch(build.apply("equal", self.part, 0)))
            for window in self.windows(statement.matrix, layout, self.holding.inner_axes.get(statement)):
                stored = window.T if turned else window
                tile = self.stored_piece(statement, stored, turned)
                by_element = access.sampler.by_element
                place = self.elements(statement, window, False) if by_element else self.place(statement, stored)
                sampler, origin, options = place
                if before:
                    self.w.barrier()
                if statement.op == "store":
                    (sampler.scatter if by_element else sampler.store)(origin, tile, **options)
                    continue
                options.setdefault("mask", True)
                old = Tile(self.rec, sampler.atomic(statement.detail[1], origin, tile, **options)._value)
                if olds:
                    old = through_memory(self, old, Window.whole(old.layout)) if copy_digits(layout) else old
                    olds.write(window, old.T if turned else old)
        if after:
            self.w.barrier()
        if olds:
            self.holders[statement] = olds

    _atomic = _store

    def stored_piece(self, statement: Node, window: Window, flipped: bool) -> Any:
        return self.piece(statement.access.value, window, flipped)

    def _barriers(self, write: Node) -> tuple[bool, bool]:
        """Whether the group must meet before and after it, for one block's accesses to a tensor to stay in order."""
        if self.schedule.group <= 1:
            return False, False
        name = write.access.sampler.tensor
        others = [x for x in self.program.statements if x.op in ACCESSES and x.access.sampler.tensor == name]
        commutes = write.op == "atomic" and write.detail[1] not in EXCHANGES
        if commutes and all(
            x.op == "atomic" and x.detail[1] == write.detail[1] and x not in self.holding.held for x in others
        ):
            return False, False
        loops = self.program.loops_around[write]
        if others == [write] and all(_moves_on(write, loop) for loop in loops):
            return False, False
        is_read = any(x.op == "load" and (loops or others.index(x) > others.index(write)) for x in others)
        return bool(loops) or others[0] is not write, is_read

    # Control flow

    @contextmanager
    def nested(self) -> Iterator[None]:
        self.scopes.append(self.rec.scope)
        yield
        self.scopes.pop()

    def _loop(self, statement: Node) -> None:
        if self.schedule.split and statement in self.schedule.split.statements:
            self._combine_parts(statement)
        else:
            self.steps(statement, *map(self.index, statement.operands[:3]))

    def steps(self, loop: Node, start: Expr, stop: Expr, step: Expr) -> None:
        if not (run := dict(self.schedule.long_sums).get(loop)):
            self._plain_steps(loop, start, stop, step)
            return
        sums = [x for x, kind in accumulators(self.program, loop).items() if kind == "sum" and x.dtype.kind == "f"]
        pairs = [(x, self.holders[x], self.holder(x.dtype, x.matrix, self.holders[x].layout, "total")) for x in sums]
        for variable, _, total in pairs:
            self.fill(total, variable.matrix, 0, total.layout)
        stop = self.rec.bind(stop)
        with self.loop(start, stop, build.multiply(step, run), unroll=1) as first:
            self._plain_steps(
                loop, first, build.apply("minimum", build.add(first, build.multiply(step, run)), stop), step
            )
            for variable, own, total in pairs:
                for window in self.windows(variable.matrix, own.layout):
                    grown, remainder = folds.add_with_remainder(total.read(window), own.read(window))
                    total.write(window, grown)
                    own.write(window, remainder)
        for variable, own, total in pairs:
            for window in self.windows(variable.matrix, own.layout):
                own.write(window, total.read(window) + own.read(window))

    def _plain_steps(self, loop: Node, start: Expr, stop: Expr, step: Expr) -> None:
        with self.loop(start, stop, step, loop.detail) as counter, self.nested():
            self.coordinates[loop.operands[3]] = counter
            self.run(loop.body)

    def _branch(self, statement: Node) -> None:
        with self.branch(self.rec.bind(as_condition(self.rec, self.scalar(statement.operands[0])))), self.nested():
            self.run(statement.body)

    def _jump(self, statement: Node) -> None:
        control.jump(self.rec, statement.detail)

    def _comment(self, statement: Node) -> None:
        self.w.comment(statement.detail)

    def _print(self, statement: Node) -> None:
        tiles = iter([self.scalar(each) for each in statement.operands])
        with self.branch(self.rec.holds_first_copy(Layout((), (), max(self.schedule.group, 1)))):
            self.w.print(*(next(tiles) if each is None else each for each in statement.detail))

    # A loop that is split

    def store_parts(self, following: Sequence[Node]) -> None:
        """This group's share of the first statement, for a later launch."""
        first = following[0]
        if first.op == "reduce":
            Pass(self, self.one_pass(following), self.layout_for(first)).store_parts(self.block_number, self.part)
            return
        for variable, kind, holder in self._accumulators(first):
            self.fill(holder, variable.matrix, folds.neutral(kind, variable.dtype), holder.layout)
        start, stop, step = map(self.length, first.operands[:3])
        self.steps(first, *self.share(start, stop, step), step)
        for number, (variable, _, holder) in enumerate(self._accumulators(first)):
            for window in self.windows(variable.matrix, holder.layout):
                sampler, origin = self._partial(number, variable, window, self.part, "output")
                sampler.store(origin, holder.read(window))

    def share(self, start: Expr, stop: Expr, step: Expr) -> tuple[Expr, Expr]:
        """This group's part of a range."""
        each = self.rec.bind(build.multiply(ceil_quotient(count_steps(start, stop, step), self.part_count), step))
        first = self.rec.bind(build.add(start, build.apply("scale", self.part, each)), "part_start")
        return first, self.rec.bind(build.apply("minimum", build.add(first, each), stop), "part_stop")

    def _combine_parts(self, loop: Node) -> None:
        for number, (variable, kind, holder) in enumerate(self._accumulators(loop)):
            is_small = prod(register_shape(holder.layout)) <= 16
            with self.loop(ZERO, self.part_count, ONE, unroll=8 if is_small else 1) as part:
                for window in self.windows(variable.matrix, holder.layout):
                    sampler, origin = self._partial(number, variable, window, part, "input")
                    holder.write(window, folds.combined(kind, [holder.read(window), sampler.load(origin)]))

    def _accumulators(self, loop: Node) -> Iterable[tuple[Variable, Any, Holder]]:
        return [(variable, kind, self.holders[variable]) for variable, kind in accumulators(self.program, loop).items()]

    def _partial(
        self, number: int, variable: Variable, window: Window, part: Expr, access: Any
    ) -> tuple[Any, list[Tile]]:
        lengths = [self.room(extent) for extent in variable.matrix]
        shape = self.block_count, self.part_count, *lengths
        tensor = self.temporary(f"partial_{number}", compute_type(variable.dtype), shape, access)
        origin = self.block_number, part, window.rows.start, window.columns.start
        return tensor.sampler(window.layout.shape, layout=window.layout), [*map(self.number, origin)]


def _moves_on(write: Node, loop: Node) -> bool:
    """Whether each step of the loop writes a block of its own."""
    access, (step, counter) = write.access, loop.operands[2:]
    extents = {access.tensor_axis(axis): extent for axis, extent in enumerate(write.matrix)}
    return access.is_dense and any(
        x is counter and extents.get(at, 1) in (1, step) for at, x in enumerate(access.origin)
    )
