"""What a tile needs of its writer. Its operands have been checked against the type and shape rules."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from ckw_py.dtypes import DType
from ckw_py.errors import AuthorError, Location
from ckw_py.ir.expr import Expr
from ckw_py.ir.statements import Statement
from ckw_py.static.layout import Layout
from ckw_py.tiles.types import TileValue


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
    # Whether it holds a w.return_().
    returns: bool = False
    # Where a jump leaves this block.
    left_at: Location | None = None
    statements: list[Statement] = field(default_factory=list)
    chains: list[Chain] = field(default_factory=list)

    def chain(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


class TileWriter(ABC):
    """Each value is the writer's own kind of TileValue. A `place` is the value of a variable."""

    def __init__(self) -> None:
        self.root = self.scope = Scope()
        # For each line that updates a snapshot of a variable: its error, until one of its results is used.
        self.lost_updates: dict[tuple[CodeType, int], AuthorError | None] = {}
        # Its name, if all that is recorded is a function that must be elementwise.
        self.elementwise_function: str | None = None

    def check_not_traced(self, what: str) -> None:
        if self.elementwise_function is not None:
            raise AuthorError(
                f"{self.elementwise_function!r} must be elementwise, but uses {what}, which would depend on how the "
                "arrays are cut into tiles; do that step with an operator of its own"
            )

    def shape_of(self, value: Any) -> tuple[Any, ...]:
        """As the author sees it."""
        return tuple(value.shape)

    @abstractmethod
    def layout_of(self, value: Any) -> Layout: ...

    @abstractmethod
    def to_layout(self, value: Any, layout: Layout) -> TileValue: ...

    @abstractmethod
    def check_usable(self) -> None: ...

    @abstractmethod
    def operand(self, given: Any) -> Any:
        """The present value of a tile or a variable, or a Python number."""

    @abstractmethod
    def give_name(self, value: Any, name: str) -> None: ...

    @abstractmethod
    def apply(self, name: str, *operands: Any) -> TileValue:
        """The elementwise operation that NumPy calls `name`."""

    @abstractmethod
    def astype(self, value: Any, dtype: DType, saturate: bool) -> TileValue: ...

    @abstractmethod
    def convert(self, value: Any, dtype: DType) -> TileValue:
        """Like `astype`, but without rounding to f16 or bf16."""

    @abstractmethod
    def number(self, value: Any, dtype: DType) -> TileValue: ...

    @abstractmethod
    def bitcast(self, value: Any, dtype: DType) -> TileValue: ...

    @abstractmethod
    def reinterpret(self, value: Any, dtype: DType) -> TileValue:
        """Like `bitcast`, to a type of another size."""

    @abstractmethod
    def reshape(self, value: Any, shape: tuple[Any, ...]) -> TileValue:
        """The extents are as the author gave them, and at most one is -1."""

    @abstractmethod
    def concatenate(self, parts: list[Any], axis: int) -> TileValue:
        """Along an axis of the tiles as matrices."""

    @abstractmethod
    def view(self, value: Any, key: Any) -> TileValue: ...

    @abstractmethod
    def transpose(self, value: Any) -> TileValue: ...

    @abstractmethod
    def reduce(self, value: Any, kind: str, axis: int | None, keepdims: bool) -> TileValue: ...

    @abstractmethod
    def scan(self, value: Any, kind: str, axis: int) -> TileValue:
        """Along an axis of the tile as a matrix."""

    @abstractmethod
    def matmul(self, left: Any, right: Any) -> TileValue: ...

    @abstractmethod
    def variable(self, first: Any) -> TileValue: ...

    @abstractmethod
    def snapshot(self, place: Any, key: Any = ...) -> TileValue: ...

    @abstractmethod
    def assign(self, place: Any, key: Any, value: Any) -> None: ...

    @abstractmethod
    def accumulate(self, place: Any, left: Any, right: Any) -> None: ...
