"""What a sampler does past the edge of a tensor."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, Literal

from ckw_py.dtypes import Number
from ckw_py.errors import AuthorError
from ckw_py.writer.operand import as_number


@dataclass(frozen=True, repr=False)
class Edge:
    """The rule for one axis, at both of its ends. Stores outside do nothing, under every rule but UNCHECKED."""

    rule: Literal["fill", "clamp", "wrap", "reflect", "symmetric", "skip", "unchecked", "overlapping_min"]
    value: Number = 0

    CLAMP: ClassVar[Edge]
    """Loads give the nearest element."""
    WRAP: ClassVar[Edge]
    """Loads see the axis repeated: b c | a b c | a b."""
    REFLECT: ClassVar[Edge]
    """Loads see it mirrored about its end elements: c b | a b c | b a."""
    SYMMETRIC: ClassVar[Edge]
    """Loads see it mirrored with its end elements doubled: b a | a b c | c b."""
    SKIP: ClassVar[Edge]
    """A memory helper leaves the variable's elements as they were; other loads give 0."""
    UNCHECKED: ClassVar[Edge]
    """No guard: the author vouches for every coordinate."""
    OVERLAPPING_MIN: ClassVar[Edge]
    """`w.grid` makes the first tile the short one, so that all others are whole. Spare elements load as 0."""

    @staticmethod
    def fill(value: Number = 0) -> Edge:
        """Loads give `value`."""
        number = as_number(value)
        if number is None:
            raise AuthorError("a fill value must be a number; for a device value, use ckw.where with sampler.valid")
        return Edge("fill", number)

    @property
    def _redirects(self) -> bool:
        """Whether a load outside reads an element inside."""
        return self.rule in ("clamp", "wrap", "reflect", "symmetric")

    def __repr__(self) -> str:
        return f"Edge.fill({self.value!r})" if self.rule == "fill" else f"Edge.{self.rule.upper()}"


Edge.CLAMP, Edge.SKIP = Edge("clamp"), Edge("skip")
Edge.WRAP, Edge.REFLECT, Edge.SYMMETRIC = Edge("wrap"), Edge("reflect"), Edge("symmetric")
Edge.UNCHECKED, Edge.OVERLAPPING_MIN = Edge("unchecked"), Edge("overlapping_min")
