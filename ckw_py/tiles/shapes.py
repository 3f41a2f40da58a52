"""The shape of each operation's result, by NumPy's rules. An extent need not be a number, if it can be compared."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from ckw_py.errors import AuthorError, StaticIndexError
from ckw_py.static.array import static_axis

Shape: TypeAlias = tuple[Any, ...]


def matrix_shape(shape: Shape) -> tuple[Any, Any]:
    if len(shape) > 2:
        raise AuthorError(f"a tile has at most two axes, and {shape} has {len(shape)}; loop over the others")
    rows, columns = (1, 1, *shape)[-2:]
    return rows, columns


def broadcast_shape(shapes: Sequence[Shape]) -> Shape:
    extents = [set(axis) - {1} for axis in zip(*map(matrix_shape, shapes), strict=True)]
    if any(len(each) > 1 for each in extents):
        raise AuthorError(f"tiles of shapes {' and '.join(map(str, shapes))} do not broadcast")
    return tuple(each.pop() if each else 1 for each in extents)[2 - max(map(len, shapes)) :]


def check_broadcasts_into(shape: Shape, room: Shape, destination: str) -> None:
    if any(length not in (1, space) for length, space in zip(matrix_shape(shape), matrix_shape(room), strict=True)):
        raise AuthorError(f"a tile of shape {shape} does not fit {destination}, of shape {room}")


def reduced_shape(shape: Shape, axis: int | None, keepdims: bool) -> tuple[Shape, tuple[int, ...]]:
    """Also gives the axes that are reduced, of the tile as a matrix."""
    rank = len(shape)
    reduced = range(rank) if axis is None else [static_axis(axis, rank)]
    kept = tuple(1 if at in reduced else n for at, n in enumerate(shape) if keepdims or at not in reduced)
    return kept, tuple(at + 2 - rank for at in reduced)


def product_shape(left: Shape, right: Shape, accumulator: Shape | None = None) -> Shape:
    if len(left) != 2 or len(right) != 2 or left[1] != right[0]:
        raise AuthorError(
            f"a product takes tiles of shapes (m, k) and (k, n), not {left} and {right}; "
            "transpose one with .T, or add an axis with [None]"
        )
    if accumulator is not None and matrix_shape(accumulator) != (left[0], right[1]):
        raise AuthorError(f"the product has shape {left[0], right[1]}, but the accumulator has {accumulator}")
    return left[0], right[1]


def full_key(key: Any, shape: Shape) -> list[Any]:
    """A key of NumPy's basic indexing, with an entry for each axis, and None for each new one."""
    keys = list(key) if isinstance(key, tuple) else [key]
    given = sum(each is not None and each is not Ellipsis for each in keys)
    gaps = [at for at, each in enumerate(keys) if each is Ellipsis]
    if given > len(shape) or len(gaps) > 1:
        raise StaticIndexError(f"too many indices for a tile of shape {shape}")
    gap = gaps[0] if gaps else len(keys)
    return [*keys[:gap], *[slice(None)] * (len(shape) - given), *keys[gap + 1 :]]


def wrong_count(old: Shape, new: Shape) -> str:
    return f"a tile of shape {old} cannot take the shape {new}, which must have as many elements"


def joining_axis(shapes: Sequence[Shape], axis: int) -> int:
    """Of the tiles as matrices."""
    rank = len(shapes[0])
    if not rank:
        raise AuthorError("tiles with no axes do not join; give each an axis with [None]")
    axis = static_axis(axis, rank)
    if len({(len(each), each[:axis], each[axis + 1 :]) for each in shapes}) > 1:
        listed = " and ".join(map(str, shapes))
        raise AuthorError(f"tiles of shapes {listed} do not join along axis {axis}; their other axes must agree")
    return axis + 2 - rank
