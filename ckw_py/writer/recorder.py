"""The state of a recording: open blocks, symbols, local memory and the launch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import count
from math import prod
from types import CodeType, FrameType

from ckw_py.dtypes import DType, bool_, i64
from ckw_py.errors import AuthorError, Location, author_location
from ckw_py.ir import build, facts
from ckw_py.ir.expr import Const, Expr, Memory, Op, Param, Symbol
from ckw_py.ir.passes.divergence import Divergence
from ckw_py.ir.passes.rewrite import is_alias
from ckw_py.ir.statements import Assign, Block, Call, Let, Line, Statement
from ckw_py.opencl.interface import local_bytes
from ckw_py.signature import Launch
from ckw_py.static.layout import Axis, Layout, copy_digits, lane_digits
from ckw_py.targets.target import PORTABLE, Target
from ckw_py.writer import limits
from ckw_py.writer.checks import padding
from ckw_py.writer.widening import Untyped


@dataclass
class Chain:
    """A `when` and the branches that have followed it."""

    # The call that began it. A helper that runs between two branches may have chains of its own.
    frame: FrameType
    # Whether one of the branches was taken; None once `otherwise` has ended the chain.
    taken: Expr | None


@dataclass(eq=False)
class Scope:
    """A block of the kernel. Tiles made in it die with it."""

    parent: Scope | None = None
    location: Location | None = None
    is_loop: bool = False
    is_open: bool = True
    # A loop whose steps each have a tile of their own.
    visits_each_tile: bool = False
    holds_stage: bool = False
    # Of a loop: whether w.break_() may end it, and how many times unrolling repeats its body.
    breaks: bool = False
    copies: int = 1
    # Where a jump leaves this block.
    left_at: Location | None = None
    statements: list[Statement] = field(default_factory=list)
    chains: list[Chain] = field(default_factory=list)

    def chain(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


@dataclass(frozen=True)
class Shift:
    """How `w.grid` placed tiles under OVERLAPPING_MIN: this work-item's tile ends at `limit` or sooner."""

    extent: Expr
    tile: int
    limit: Expr


@dataclass
class Trace:
    """The calls that a function makes on its tiles: each is a name, the arguments, and the tile that it gave."""

    name: str
    calls: list[tuple[str, tuple[object, ...], object]] = field(default_factory=list)


class Recorder:
    def __init__(self, target: Target | None) -> None:
        self.target = target
        self.root = self.scope = Scope()
        self.ids = count()
        self.names: dict[int, str] = {}
        self.tiles: dict[tuple[str, tuple[int, ...]], None] = {}
        self.local_arrays: list[Memory] = []
        self.launch: Launch | None = None
        # False in the work-items that only pad the launch to whole groups.
        self.active: Expr = build.TRUE
        self.padded_writes: list[padding.Write] = []
        self.shifts: dict[Expr, Shift] = {}
        # The half that each widened symbol came from, so that moving halves converts nothing.
        self.widened: dict[Expr, Expr] = {}
        self.untyped = Untyped()
        # For each line that updates a snapshot of a variable: its error, until one of its results is used.
        self.lost_updates: dict[tuple[CodeType, int], AuthorError | None] = {}
        # Raised by whatever is recorded next.
        self.failure: AuthorError | None = None
        # Raised by finish(), unless what they complain of has happened by then.
        self.unfinished: list[AuthorError] = []
        # Set while a function that must be elementwise is traced.
        self.trace: Trace | None = None
        # Checks of the globals that device blocks have rebound. Each says whether it is still needed.
        self.spoilt: list[Callable[[bool], bool]] = []
        self._statement_count = self._repeated_count = 0
        self.accesses: Counter[Memory] = Counter()
        self.tensor_maps: dict[object, Symbol] = {}
        self._whole_writes: list[tuple[Memory, Symbol, Symbol]] = []
        self._local_names: Counter[str] = Counter()
        self._local_taken: set[str] = set()
        self._scratch: list[Memory] = []
        self._everywhere: dict[Expr, Expr] = {}

    def check_usable(self) -> None:
        if self.failure is not None:
            raise self.failure
        if not self.root.is_open:
            raise AuthorError("this writer has finished; start a new KernelWriter")
        if self.spoilt:
            self.spoilt = [check for check in self.spoilt if check(False)]

    def check_not_traced(self, what: str) -> None:
        if self.trace is not None:
            raise AuthorError(
                f"{self.trace.name!r} must be elementwise, but uses {what}, which would depend on how the arrays "
                "are cut into tiles; do that step with an operator of its own"
            )

    def emit(self, statement: Statement, location: Location | None = None) -> None:
        """Give `location` where the simulator may find fault with the statement."""
        self.check_usable()
        self.count_statement()
        if location:
            self.scope.statements.append(Line(location))
        self.scope.statements.append(statement)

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

    def let(self, value: Expr, name: str = "") -> Symbol:
        symbol = Symbol(value.dtype, value.width, value.facts, next(self.ids), name)
        self.emit(Let(symbol, value))
        return symbol

    def bind(self, value: Expr, name: str = "") -> Expr:
        """`value`, fixed as it is now. Formulas stay open, for shapes, and so does a constant term, for guards."""
        if type(value) is Const or is_alias(value):
            return value
        if value.width == 1:
            rest, term = build.split_constant(value) if value.facts else (value, 0)
            if _reads_only_arguments(value) or (term and is_alias(rest)):
                return value
        return self.let(value, name)

    def bind_everywhere(self, value: Expr, name: str) -> Expr:
        """Binds, once and outside all blocks, a value that depends only on the launch."""
        if value not in self._everywhere:
            scope, self.scope = self.scope, self.root
            self._everywhere[value] = self.bind(value, name)
            self.scope = scope
        return self._everywhere[value]

    def declare(self, dtype: DType, width: int, name: str = "", value: Expr | None = None) -> Symbol:
        """A variable: mutable if it has a first value, or else one that is assigned before it is read."""
        symbol = Symbol(dtype, width, facts.UNKNOWN.get(dtype), next(self.ids), name, mutable=value is not None)
        self.emit(Let(symbol, value))
        return symbol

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
        """Collects statements for the caller to place."""
        scope = self.open()
        try:
            yield scope.statements
        finally:
            self.close(scope)

    def allocate(self, name: str, dtype: DType, elements: int, slots: int = 1, optional: bool = False) -> Memory:
        """Memory that is `optional` serves only some targets, so its size is checked when the kernel is compiled."""
        self._local_names[name] += 1
        while (unique := name + f"_{self._local_names[name]}" * (self._local_names[name] > 1)) in self._local_taken:
            self._local_names[name] += 1
        self._local_taken.add(unique)
        memory = Memory(unique, dtype, "local", elements, slots)
        if not optional:
            target = self.target or PORTABLE
            fix = "use smaller blocks" + ("" if self.target else ", or give KernelWriter a target that has more")
            needed = local_bytes([*self.local_arrays, memory])
            limits.enforce(f"bytes of local memory for target {target.name!r}", needed, target.local_memory_bytes, fix)
            self.local_arrays.append(memory)
        return memory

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
        for memory in self._scratch:
            if memory.dtype is dtype and memory.elements >= elements:
                return memory
        self._scratch.append(self.allocate("scratch", dtype, elements))
        return self._scratch[-1]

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
        """This work-item's number in its group."""
        group = self.require_group("a lane")
        number: Expr = build.index(0)
        for axis, size in enumerate(group):
            position = build.apply("below", build.param("local_id", "", axis=axis), size)
            number = build.add(number, build.multiply(position, prod(group[:axis])))
        return self.bind_everywhere(number, "lane")

    def lane_digit(self, size: int, stride: int) -> Expr:
        return build.apply("remainder", build.apply("floor_divide", self.lane(), stride), size)

    def lane_offset(self, axis: Axis, name: str) -> Expr:
        """Where along a layout's axis this work-item's first register lies."""
        offset: Expr = build.index(0)
        for size, stride, weight in lane_digits(axis):
            offset = build.add(offset, build.multiply(self.lane_digit(size, stride), weight))
        return self.bind_everywhere(offset, name)

    def holds_first_copy(self, layout: Layout) -> Expr:
        """Of the lanes that hold copies of an element, this is true in the one that writes it."""
        return build.all_of(build.apply("equal", self.lane_digit(*digit), 0) for digit in copy_digits(layout))

    def check_lanes(self, lane_count: int) -> None:
        if lane_count > 1 and (size := prod(self.require_group("a layout with lanes"))) != lane_count:
            raise AuthorError(f"this layout spans {lane_count} lanes, but a work-group has {size}; make them equal")

    def barrier(self, *spaces: str) -> None:
        location = author_location()
        self.emit(Call("barrier", text=spaces or ("local",), collective=location), location)


def _reads_only_arguments(value: Expr) -> bool:
    nodes = [(value, 0)]
    for node, depth in nodes:
        if len(nodes) > limits.FORMULA_NODES or depth > limits.FORMULA_DEPTH:
            return False
        if type(node) is Op and node.name not in ("load", "texel"):
            nodes += [(arg, depth + 1) for arg in node.args]
        elif type(node) is not Const and not (type(node) is Param and node.kind in ("dim", "scalar")):
            return False
    return True
