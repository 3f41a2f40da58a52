"""Reshaping and joining blocks, and viewing them as wider or narrower types. Their extents may be formulas."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce
from typing import TYPE_CHECKING

from ckw_py.blocks.program import Extent, Node, block_sizes_in, is_whole
from ckw_py.dtypes import DType
from ckw_py.errors import AuthorError
from ckw_py.tiles.shapes import Shape, matrix_shape, wrong_count
from ckw_py.tiles.types import whole_elements

if TYPE_CHECKING:
    from ckw_py.blocks.recording.recorder import BlockRecorder


def reshape(rec: BlockRecorder, value: Node, wanted: Shape) -> Node:
    """`wanted` may have one -1."""
    shape = tuple(-1 if isinstance(each, int) and each == -1 else rec.shape_from([each])[0] for each in wanted)
    # Extents that stay are left out, since a block size times a dim is no extent.
    old, new = [each for each in value.shape if each != 1], [each for each in shape if each != 1]
    for each in [*old]:
        if each in new:
            old.remove(each)
            new.remove(each)
    known = _product(rec, [each for each in new if each != -1])
    if -1 in shape:
        rest = _quotient(rec, _product(rec, old), known, wrong_count(value.shape, shape))
        shape = tuple(rest if each == -1 else each for each in shape)
    else:
        _require_equal(rec, _product(rec, old), known, wrong_count(value.shape, shape))
    if matrix_shape(shape) == value.matrix or (1 in value.matrix and matrix_shape(shape) == value.matrix[::-1]):
        return rec.with_shape(value, shape)
    return rec.value(
        "regroup", value.dtype, shape, rec.reading(None, "keep", value.dtype, value.shape, value, detail=None)
    )


def concatenate(rec: BlockRecorder, parts: Sequence[Node], axis: int) -> Node:
    """Each part is shifted to its place in the whole, and the position chooses among them."""
    ends = [parts[0].matrix[axis]]
    for each in parts[1:]:
        ends.append(rec.combined("add", ends[-1], each.matrix[axis]))
    frame = tuple(ends[-1] if at == axis else each for at, each in enumerate(parts[0].matrix))
    positions, joined = rec.indices(frame)[axis], parts[0]
    for number, (part, start) in enumerate(zip(parts, [0, *ends], strict=False)):
        shift = rec.apply("negative", start) if isinstance(start, Node) else -start
        placed = rec.value("slice", part.dtype, frame, part, *((0, shift) if axis else (shift, 0)))
        joined = rec.apply("where", rec.apply("less", positions, start), joined, placed) if number else placed
    return rec.with_shape(joined, frame[2 - len(parts[0].shape) :])


def reinterpret(rec: BlockRecorder, value: Node, dtype: DType) -> Node:
    have, want, length = value.dtype.itemsize, dtype.itemsize, value.shape[-1]
    if have > want:
        length = rec.combined("multiply", length, have // want)
    else:
        length = _quotient(rec, length, want // have, whole_elements(value.dtype, dtype, length))
    return rec.value("reinterpret", dtype, (*value.shape[:-1], length), value)


def _product(rec: BlockRecorder, extents: Sequence[Extent]) -> Extent:
    return reduce(lambda a, b: rec.combined("multiply", a, b), extents or [1])


def _quotient(rec: BlockRecorder, whole: Extent, part: Extent, rule: str) -> Extent:
    if isinstance(whole, int) and isinstance(part, int) and whole % part:
        raise AuthorError(rule)
    quotient = rec.combined("floor_divide", whole, part)
    _require_equal(rec, whole, rec.combined("multiply", quotient, part), rule)
    return quotient


def _require_equal(rec: BlockRecorder, old: Extent, new: Extent, rule: str) -> None:
    """What depends on dims is left to the launch."""
    if old == new:
        return
    if block_sizes_in(old) or block_sizes_in(new):
        raise AuthorError(f"{rule}; all that is known of a block size is that it is a multiple of 32")
    if not (is_whole(old) or is_whole(new)):
        raise AuthorError(rule)
    rec.require_equal(old, new, rule)
