"""Fixed-size scalar storage. Tiles live in these, and static indices keep them in registers."""

from collections.abc import Iterator, Sequence
from typing import Any, Literal, Self, TypeAlias, get_args

from ckw_py.errors import AuthorError, StaticIndexError
from ckw_py.static.array import NotOneValue, is_sequence, owned, spread, static_index, static_size

AddressSpace: TypeAlias = Literal["private", "local", "constant", "global"]
_SPACES = get_args(AddressSpace)


class StaticBuffer(NotOneValue, Sequence[Any]):
    """`size` scalars in an address space. `values` is a sequence, or one value for all."""

    _FIX = "index it"

    def __init__(self, size: int, values: Any = 0, *, space: AddressSpace = "private") -> None:
        if space not in _SPACES:
            raise AuthorError(f"space must be one of {_SPACES}, not {space!r}")
        self.space = space
        self._scalars = owned(spread(values, static_size("a buffer's size", size)))

    def __len__(self) -> int:
        return len(self._scalars)

    def __iter__(self) -> Iterator[Any]:
        return iter(self._scalars)

    def __getitem__(self, index: Any) -> Any:
        return self._scalars[static_index(index, len(self._scalars))]

    def __setitem__(self, index: int, value: Any) -> None:
        index = static_index(index, len(self._scalars))
        if value is not self._scalars[index]:  # `+=` puts back the variable that it has updated.
            (self._scalars[index],) = owned([value])

    def __copy__(self) -> Self:
        duplicate = object.__new__(type(self))
        vars(duplicate).update(vars(self), _scalars=owned(self))
        return duplicate

    def __repr__(self) -> str:
        return f"StaticBuffer({len(self)}, {self._scalars}, space={self.space!r})"

    def assign(self, values: Any) -> None:
        """Sets every scalar, from a sequence or from one value."""
        self._scalars = owned(spread(values, len(self)))

    def clear(self) -> None:
        """Sets every scalar to 0."""
        self.assign(0)


def registers_of(width: int, scalars: list[Any]) -> "StaticBufferTupleOfVector":
    """For the writer, which makes one for every tile and has nothing to be checked."""
    buffer = object.__new__(StaticBufferTupleOfVector)
    buffer.vector_count, buffer.vector_width = len(scalars) // width, width
    buffer.space, buffer._scalars = "private", scalars
    return buffer


class StaticBufferTupleOfVector(StaticBuffer):
    """`count` vectors of `width` scalars. Scalar i is element i % width of vector i // width."""

    def __init__(self, count: int, width: int, values: Any = 0, *, space: AddressSpace = "private") -> None:
        self.vector_count = static_size("the number of vectors", count)
        self.vector_width = static_size("a vector's width", width, 1)
        super().__init__(count * width, values, space=space)

    def __repr__(self) -> str:
        shape = f"{self.vector_count}, {self.vector_width}"
        return f"StaticBufferTupleOfVector({shape}, {self._scalars}, space={self.space!r})"

    def get(self, offset: int, width: int) -> tuple[Any, ...]:
        """The sub-vector at a scalar offset. `width` divides both the offset and a vector's width."""
        return tuple(self._scalars[self._span(offset, width)])

    def set(self, offset: int, values: Sequence[Any]) -> None:
        """Replaces a sub-vector, under the same rule as `get`."""
        if not is_sequence(values):
            raise AuthorError(f"set takes a sequence, not {values!r}; for one scalar, write buffer[offset] = value")
        self._scalars[self._span(offset, len(values))] = owned(values)

    def vector(self, index: int) -> tuple[Any, ...]:
        """The scalars of one whole vector."""
        start = static_index(index, self.vector_count) * self.vector_width
        return tuple(self._scalars[start : start + self.vector_width])

    def set_vector(self, index: int, values: Any) -> None:
        """Replaces one whole vector, from a sequence or from one value."""
        self.set(static_index(index, self.vector_count) * self.vector_width, spread(values, self.vector_width))

    def _span(self, offset: int, width: int) -> slice:
        start = static_index(offset, len(self._scalars))
        if self.vector_width % static_size("a sub-vector's width", width, 1) or start % width:
            raise StaticIndexError(
                f"a sub-vector's width ({width}) must divide its offset ({offset}) "
                f"and the vectors' width ({self.vector_width})"
            )
        return slice(start, start + width)
