"""The state of a recording: open blocks, symbols, local memory and the launch."""

from __future__ import annotations

from abc import abstractmethod
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from math import prod

from ckw_py.dtypes import DType, bool_, i64
from ckw_py.errors import AuthorError, Location, author_location
from ckw_py.ir import build, facts
from ckw_py.ir.builder import Builder
from ckw_py.ir.expr import Expr, Memory, Symbol
from ckw_py.ir.passes.coarsen import GridRows
from ckw_py.ir.passes.divergence import Divergence
from ckw_py.ir.statements import Assign, Barrier, Block, Let, Line, Statement
from ckw_py.kernel import TileAccess
from ckw_py.opencl.interface import local_bytes
from ckw_py.signature import Launch
from ckw_py.static.layout import Layout, copy_digits
from ckw_py.targets.target import PORTABLE, Target, recorded_capabilities
from ckw_py.tiles.types import TileValue
from ckw_py.tiles.writer import Scope, TileWriter
from ckw_py.writer import limits
from ckw_py.writer.checks import padding
from ckw_py.writer.widening import Untyped


@dataclass(frozen=True)
class Shift:
    """How `w.grid` placed tiles under OVERLAPPING_MIN: this work-item's tile ends at `limit` or sooner."""

    extent: Expr
    tile: int
    limit: Expr


class Recorder(Builder, TileWriter):
    def __init__(self, target: Target | None) -> None:
        Builder.__init__(self)
        TileWriter.__init__(self)
        self.target, self.capabilities = target, recorded_capabilities(target)
        self.names: dict[int, str] = {}
        self.tiles: dict[tuple[str, tuple[int, ...]], None] = {}
        self.tile_accesses: dict[TileAccess, None] = {}
        self.local_arrays: list[Memory] = []
        self.launch: Launch | None = None
        self.grid_rows: GridRows | None = None
        # False in the work-items that only pad the launch to whole groups.
        self.active: Expr = build.TRUE
        self.padded_writes: list[padding.Write] = []
        self.shifts: dict[Expr, Shift] = {}
        # The f16 or bf16 that each widened symbol came from, so that moving f16 or bf16 converts nothing.
        self.widened: dict[Expr, Expr] = {}
        self.untyped = Untyped()
        # Raised by whatever is recorded next.
        self.failure: AuthorError | None = None
        # Raised by finish(), unless what they complain of has happened by then.
        self.unfinished: list[AuthorError] = []
        # Checks of the globals that device blocks have rebound. Each says whether it is still needed.
        self.spoilt: list[Callable[[bool], bool]] = []
        self._statement_count = self._repeated_count = self._private_bytes = 0
        self.accesses: Counter[Memory] = Counter()
        self._whole_writes: list[tuple[Memory, Symbol, Symbol]] = []
        self._local_names: Counter[str] = Counter()
        self._local_taken: set[str] = set()
        # Whether this is a path that the writer's own target never takes. It has scratch of its own.
        self.is_for_other_targets = False
        self._scratch: dict[bool, list[Memory]] = {False: [], True: []}

    def check_usable(self) -> None:
        if self.failure is not None:
            raise self.failure
        if not self.root.is_open:
            raise AuthorError("this writer has finished; start a new one")
        if self.spoilt:
            self.spoilt = [check for check in self.spoilt if check(False)]

    def emit(self, statement: Statement, location: Location | None = None) -> None:
        """Give `location` where the simulator may find fault with the statement."""
        self.check_usable()
        self.count_statement()
        if location:
            self.scope.statements.append(Line(location))
        self.scope.statements.append(statement)

    @abstractmethod
    def counter(self, symbol: Symbol, loaded: bool) -> TileValue:
        """Of the loop that has just been opened."""

    def count_statement(self) -> None:
        self._statement_count += 1
        if self._statement_count > limits.STATEMENTS:
            fix = "use w.range in place of a long Python loop, or smaller tiles"
            limits.enforce("statements", self._statement_count, limits.STATEMENTS, fix)

    @property
    def unrolled_count(self) -> int:
        return self._statement_count + self._repeated_count

    def repeat_statements(self, first: int, copies: int) -> None:
        """Counts the statements since `unrolled_count` was `first` as the compiler will see them."""
        self._repeated_count += (self.unrolled_count - first) * (copies - 1)
        limits.enforce("statements after unrolling", self.unrolled_count, limits.STATEMENTS, "lower unroll=")

    def open(self, is_loop: bool = False) -> Scope:
        self.check_usable()
        limits.enforce("nested blocks", sum(1 for _ in self.scope.chain()), limits.NESTING, "join conditions with &")
        self.scope = Scope(self.scope, author_location(), is_loop)
        return self.scope

    def close(self, scope: Scope) -> None:
        assert scope.parent is not None
        if self.scope is not scope and self.failure is None:
            message = "this block is still open where the block around it ends; nest device blocks properly"
            self.failure = AuthorError(message, self.scope.location)
        if scope.holds_stage and scope.left_at and self.failure is None:
            message = "a block that stages must run to its end; put the rest of it under w.when, or shorten the loop"
            self.failure = AuthorError(message, scope.left_at)
        scope.is_open = False
        self.scope = scope.parent

    @contextmanager
    def capture(self) -> Iterator[list[Statement]]:
        scope = self.open()
        try:
            yield scope.statements
        finally:
            self.close(scope)

    @contextmanager
    def outside_blocks(self) -> Iterator[None]:
        scope, self.scope = self.scope, self.root
        yield
        self.scope = scope

    def allocate(self, name: str, dtype: DType, elements: int, slots: int = 1, optional: bool = False) -> Memory:
        memory = Memory(self.unique_name(name), dtype, "local", elements, slots)
        if not optional:
            target = self.target or PORTABLE
            fix = "use smaller blocks" + ("" if self.target else ", or give KernelWriter a target that has more")
            needed = local_bytes([*self.local_arrays, memory])
            limits.enforce(f"bytes of local memory for target {target.name!r}", needed, target.local_memory_bytes, fix)
            self.local_arrays.append(memory)
        return memory

    def allocate_private(self, name: str, dtype: DType, elements: int) -> Memory:
        self._private_bytes += elements * dtype.itemsize
        most = limits.PRIVATE_BYTES[(self.target or PORTABLE).kind]
        limits.enforce("bytes of private arrays", self._private_bytes, most, "use smaller ones, or a tensor")
        return Memory(self.unique_name(name), dtype, "private", elements)

    def unique_name(self, name: str) -> str:
        self._local_names[name] += 1
        while (unique := name + f"_{self._local_names[name]}" * (self._local_names[name] > 1)) in self._local_taken:
            self._local_names[name] += 1
        self._local_taken.add(unique)
        return unique

    def local_bytes_left(self) -> int:
        return (self.target or PORTABLE).local_memory_bytes - local_bytes(self.local_arrays)

    def written_whole(self, tensor: Memory, origin: Sequence[Expr]) -> Symbol:
        """Whether the whole group comes here with one origin, and nothing else touches the tensor.

        That is known only at the end.
        """
        flag = Symbol(bool_, 1, None, next(self.ids))
        self._whole_writes.append((tensor, flag, self.witness(origin)))
        return flag

    def witness(self, coordinates: Sequence[Expr]) -> Symbol:
        """A symbol that no code reads. It differs between work-items if the way here or a coordinate does."""
        symbol = Symbol(i64, 1, facts.UNKNOWN[i64], next(self.ids))
        self.root.statements.append(Let(symbol, None))
        for coordinate in coordinates:
            self.emit(Assign(symbol, coordinate))
        return symbol

    def statements(self) -> Block:
        body = tuple(self.root.statements)
        if not self._whole_writes:
            return body
        varies = Divergence(body).varies
        flags = [
            Let(flag, build.const(bool_, self.accesses[tensor] == 1 and not varies(witness)))
            for tensor, flag, witness in self._whole_writes
        ]
        return (*flags, *body)

    def scratch(self, dtype: DType, elements: int) -> Memory:
        """Local memory for the writer's own use, between barriers of its own."""
        kept = self._scratch[self.is_for_other_targets]
        for memory in kept:
            if memory.dtype is dtype and memory.elements >= elements:
                return memory
        kept.append(self.allocate("scratch", dtype, elements, optional=self.is_for_other_targets))
        return kept[-1]

    def require_launch(self, what: str) -> Launch:
        if self.launch is None:
            raise AuthorError(f"{what} needs the launch size; call w.grid or w.launch first")
        return self.launch

    def require_group(self, what: str) -> tuple[int, ...]:
        group = self.require_launch(what).group
        if group is None:
            raise AuthorError(f"{what} needs work-groups of a known size; pass group= to w.grid or w.launch")
        return group

    def lane(self) -> Expr:
        group = self.require_group("a lane")
        number: Expr = build.index(0)
        for axis, size in enumerate(group):
            position = build.apply("below", build.param("local_id", "", axis=axis), size)
            number = build.add(number, build.multiply(position, prod(group[:axis])))
        return self.bind_everywhere(number, "lane")

    def holds_first_copy(self, layout: Layout) -> Expr:
        """Of the lanes that hold copies of an element, this is true in the one that writes it."""
        return build.all_of(build.apply("equal", self.lane_digit(*digit), 0) for digit in copy_digits(layout))

    def check_lanes(self, lane_count: int) -> None:
        if lane_count > 1 and (size := prod(self.require_group("a layout with lanes"))) != lane_count:
            raise AuthorError(f"this layout spans {lane_count} lanes, but a work-group has {size}; make them equal")

    def barrier(self, *spaces: str) -> None:
        location = author_location()
        self.emit(Barrier(text=spaces or ("local",), collective=location), location)
