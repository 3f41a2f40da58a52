"""Statements. Each lists the expressions that it reads, the symbols that it writes and the blocks that it holds."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias, TypeGuard

from ckw_py.errors import Location
from ckw_py.ir.expr import Expr, Memory, Symbol


@dataclass(frozen=True, slots=True, eq=False)
class Statement:
    @property
    def reads(self) -> tuple[Expr, ...]:
        return ()

    @property
    def writes(self) -> tuple[Symbol, ...]:
        return ()

    @property
    def blocks(self) -> tuple[Block, ...]:
        return ()


Block: TypeAlias = tuple[Statement, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Let(Statement):
    """Declares a symbol. With no value, later statements give it one."""

    symbol: Symbol
    value: Expr | None

    @property
    def reads(self) -> tuple[Expr, ...]:
        return () if self.value is None else (self.value,)

    @property
    def writes(self) -> tuple[Symbol, ...]:
        return (self.symbol,)


@dataclass(frozen=True, slots=True, eq=False)
class Assign(Statement):
    """Writes `value` to the symbol's elements from `element` on."""

    symbol: Symbol
    value: Expr
    element: int = 0

    @property
    def reads(self) -> tuple[Expr, ...]:
        return (self.value,)

    @property
    def writes(self) -> tuple[Symbol, ...]:
        return (self.symbol,)


@dataclass(frozen=True, slots=True, eq=False)
class Store(Statement):
    """Writes the elements of `value` to memory, `stride` elements apart."""

    address: Expr
    stride: Expr
    value: Expr
    # If given, only the elements from the first of these up to the second are written.
    part: tuple[Expr, ...] = ()

    @property
    def reads(self) -> tuple[Expr, ...]:
        return self.address, self.stride, self.value, *self.part


@dataclass(frozen=True, slots=True, eq=False)
class Call(Statement):
    """A named operation with side effects, such as an atomic. It may read and write `outputs`."""

    name: str
    args: tuple[Expr, ...] = ()
    outputs: tuple[Symbol, ...] = ()
    # The words of a print or of raw code, around the arguments; or an instruction's settings.
    text: tuple[str, ...] = ()
    # Where the author asked for something that the whole group must reach together.
    collective: Location | None = None

    @property
    def reads(self) -> tuple[Expr, ...]:
        return self.args + self.outputs

    @property
    def writes(self) -> tuple[Symbol, ...]:
        return self.outputs


@dataclass(frozen=True, slots=True, eq=False)
class Barrier(Call):
    """`text` has the memory spaces that it orders."""

    name: str = "barrier"
    text: tuple[str, ...] = ("local",)


@dataclass(frozen=True, slots=True, eq=False)
class AsyncCopy(Call):
    """Starts to copy 16 aligned bytes. `args` are the address in local memory, then the one in global memory."""

    name: str = "async_copy"


@dataclass(frozen=True, slots=True, eq=False)
class Intrinsic(Call):
    """An instruction of one family of devices. `text` has its settings, each as KEY=value."""


@dataclass(frozen=True, slots=True, eq=False)
class Product(Statement):
    """A matrix product by matrix instructions. If there is a `wait`, it runs on in the background until then."""

    start: Block
    wait: Block
    # Those that lie in local memory.
    operands: tuple[Memory, ...]

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.start, self.wait


@dataclass(frozen=True, slots=True, eq=False)
class If(Statement):
    condition: Expr
    then: Block
    otherwise: Block = ()
    # A test that a tile lies inside its tensor. Loops are split so that most steps skip it.
    interior: bool = False

    @property
    def reads(self) -> tuple[Expr, ...]:
        return (self.condition,)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.then, self.otherwise


@dataclass(frozen=True, slots=True, eq=False)
class For(Statement):
    """Counts like Python's range, whose step of 0 gives no steps here."""

    counter: Symbol
    start: Expr
    stop: Expr
    step: Expr
    body: Block
    # Copies of the body that the compiler is asked for; 0 leaves it to the compiler.
    unroll: int = 0
    # If so, it takes its first step in any case.
    tests_last: bool = False

    @property
    def reads(self) -> tuple[Expr, ...]:
        return self.start, self.stop, self.step

    @property
    def writes(self) -> tuple[Symbol, ...]:
        return (self.counter,)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(frozen=True, slots=True, eq=False)
class Jump(Statement):
    kind: Literal["break", "continue", "return"]


@dataclass(frozen=True, slots=True, eq=False)
class Comment(Statement):
    text: str


@dataclass(frozen=True, slots=True, eq=False)
class Line(Statement):
    """The author's line that the following statements come from. Only code for the simulator keeps it."""

    location: Location


@dataclass(frozen=True, slots=True, eq=False)
class Check(Statement):
    """An access that the author vouches for. A checked build runs it only if `condition` holds."""

    condition: Expr
    coordinates: tuple[Expr, ...]
    tensor: str
    location: Location
    body: Block

    @property
    def reads(self) -> tuple[Expr, ...]:
        return self.condition, *self.coordinates

    @property
    def blocks(self) -> tuple[Block, ...]:
        return (self.body,)


@dataclass(frozen=True, slots=True, eq=False)
class Stage(Statement):
    """A block's copy into a slot of `ring`, which holds it to the end of the enclosing block. Lowering replaces it.

    `slot` becomes the slot's first element. The work-items can copy, with `fetch` and later `commit`; or, if
    `bulk_possible`, TMA can, with `bulk`, which reports its `bytes` to the address in `signal`.
    """

    slot: Symbol
    signal: Symbol
    ring: Memory
    bytes: int
    origin: tuple[Expr, ...]
    fetch: Block
    commit: Block
    bulk: Block
    bulk_possible: Expr
    location: Location

    @property
    def slot_elements(self) -> int:
        return self.ring.elements

    @property
    def reads(self) -> tuple[Expr, ...]:
        return self.origin

    @property
    def writes(self) -> tuple[Symbol, ...]:
        return (self.slot,)

    @property
    def blocks(self) -> tuple[Block, ...]:
        return self.fetch, self.commit


def flatten(block: Block) -> Iterator[Statement]:
    """Every statement of a block, nested ones included, in order."""
    stack = list(reversed(block))
    while stack:
        statement = stack.pop()
        yield statement
        for inner in reversed(statement.blocks):
            stack += reversed(inner)


def has_barrier(block: Block) -> bool:
    return any(type(each) is Barrier for each in flatten(block))


def is_raw(statement: Statement) -> TypeGuard[Call]:
    """Whether it is the author's own OpenCL C, which may do anything."""
    return type(statement) is Call and statement.name in ("raw", "prelude")
