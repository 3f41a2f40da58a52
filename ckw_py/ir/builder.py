"""What code that makes statements needs of a recording, so that it can live apart from the writer."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import count
from typing import NamedTuple

from ckw_py.dtypes import DType
from ckw_py.ir import build, facts
from ckw_py.ir.expr import Const, Expr, Memory, Op, Param, Symbol
from ckw_py.ir.passes.rewrite import is_alias
from ckw_py.ir.statements import Let, Statement
from ckw_py.static.layout import Axis, Layout, lane_digits

FORMULA_NODES = 200
FORMULA_DEPTH = 64  # Passes and pickle recurse into expressions.


class Builder(ABC):
    def __init__(self) -> None:
        self.ids = count()
        # What is worked out once for the whole kernel.
        self.shared: dict[object, Expr] = {}

    @abstractmethod
    def emit(self, statement: Statement) -> None: ...

    @abstractmethod
    def capture(self) -> AbstractContextManager[list[Statement]]:
        """Collects statements for the caller to place."""

    @abstractmethod
    def outside_blocks(self) -> AbstractContextManager[None]:
        """Statements go before the outermost open block."""

    @abstractmethod
    def lane(self) -> Expr:
        """This work-item's number in its group."""

    @abstractmethod
    def allocate(self, name: str, dtype: DType, elements: int, slots: int = 1, optional: bool = False) -> Memory:
        """Memory that is `optional` serves only some targets, so its size is checked when the kernel is compiled."""

    @abstractmethod
    def local_bytes_left(self) -> int: ...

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
        if value not in self.shared:
            with self.outside_blocks():
                self.shared[value] = self.bind(value, name)
        return self.shared[value]

    def declare(self, dtype: DType, width: int, name: str = "", value: Expr | None = None) -> Symbol:
        """A variable: mutable if it has a first value, or else one that is assigned before it is read."""
        symbol = Symbol(dtype, width, facts.UNKNOWN.get(dtype), next(self.ids), name, mutable=value is not None)
        self.emit(Let(symbol, value))
        return symbol

    def lane_digit(self, size: int, stride: int) -> Expr:
        return build.apply("remainder", build.apply("floor_divide", self.lane(), stride), size)

    def lane_offset(self, axis: Axis, name: str) -> Expr:
        """Where along a layout's axis this work-item's first register lies."""
        offset: Expr = build.index(0)
        for size, stride, weight in lane_digits(axis):
            offset = build.add(offset, build.multiply(self.lane_digit(size, stride), weight))
        return self.bind_everywhere(offset, name)


class StoredTile(NamedTuple):
    """A tile in registers, as memory would hold it."""

    dtype: DType
    layout: Layout
    # The vector at a row and a column of this lane's registers, of a width.
    vector: Callable[[int, int, int], Expr]
    # Whether some of it may be the same in the next step of a loop, so that a compiler works it out only once.
    outlives_step: bool = False


def _reads_only_arguments(value: Expr) -> bool:
    nodes = [(value, 0)]
    for node, depth in nodes:
        if len(nodes) > FORMULA_NODES or depth > FORMULA_DEPTH:
            return False
        if type(node) is Op and node.name not in ("load", "texel"):
            nodes += [(arg, depth + 1) for arg in node.args]
        elif type(node) is not Const and not (type(node) is Param and node.kind in ("dim", "scalar")):
            return False
    return True
