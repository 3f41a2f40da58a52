"""Expressions. Build them with `ir.build`, which folds constants and works out `facts`."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, TypeAlias

from ckw_py.dtypes import DType, Number

VECTOR_WIDTHS = (16, 8, 4, 2, 1)


class Facts(NamedTuple):
    """What holds for every element of an integer expression, in every launch."""

    low: int
    high: int
    multiple: int = 1  # 0 only for the value 0
    below: Expr | None = None


@dataclass(frozen=True, slots=True)
class Memory:
    """A tensor argument's storage, or an array in local or private memory."""

    name: str
    dtype: DType
    # Scratch is global memory that the host provides for each group.
    space: Literal["global", "local", "private", "image", "scratch"]
    elements: int = 0  # Only an array has a fixed size.
    # A staging ring has up to this many times `elements`.
    slots: int = 1

    @property
    def is_array(self) -> bool:
        return self.space in ("local", "private")


@dataclass(frozen=True, slots=True)
class Expr:
    dtype: DType
    width: int
    facts: Facts | None = field(compare=False, repr=False)


@dataclass(frozen=True, slots=True)
class Const(Expr):
    """The same number in every element."""

    value: Number

    def __eq__(self, other: object) -> bool:
        if type(other) is not Const or other.dtype is not self.dtype or other.width != self.width:
            return False
        return repr(other.value) == repr(self.value)  # Unlike ==, this tells the two zeros apart.


@dataclass(frozen=True, slots=True)
class Symbol(Expr):
    """A C variable. Only a `mutable` one changes after it has been read."""

    id: int
    name: str = ""
    mutable: bool = False


ParamKind: TypeAlias = (
    Literal["dim", "scalar", "offset", "stride"]  # passed at launch
    | Literal["global_id", "local_id", "group_id"]  # given by the device
    | Literal["contiguous", "joined", "aligned", "forward", "whole_chunks", "feature"]  # decided by lowering
)


@dataclass(frozen=True, slots=True)
class Param(Expr):
    """A value from outside the kernel's code. `name` is that of the dim, scalar, tensor or feature."""

    kind: ParamKind
    name: str
    axis: int = 0


@dataclass(frozen=True, slots=True)
class Op(Expr):
    """An operation with no side effect. Arithmetic carries the name of NumPy's function."""

    name: str
    args: tuple[Expr, ...]
    detail: int | Memory | None = None


def walk(roots: Iterable[Expr]) -> Iterator[Expr]:
    """Every node of the given expressions."""
    stack = list(roots)
    while stack:
        node = stack.pop()
        yield node
        if type(node) is Op:
            stack += node.args
