"""Reshaping and joining blocks, and viewing them as wider or narrower types. Their extents may be formulas."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

import numpy as np

from ckw_py.blocks.program import Extent, Node, block_sizes_in, is_whole
from ckw_py.blocks.recording.recorder import BlockRecorder
from ckw_py.dtypes import DType
from ckw_py.errors import AuthorError
from ckw_py.tiles.shapes import Shape, matrix_shape, wrong_count
from ckw_py.tiles.tile import Tile
from ckw_py.tiles.types import common_type, whole_elements


class RearrangingRecorder(BlockRecorder):
    def __init__(self) -> None:
        super().__init__()
        # The extents that a requirement makes equal to an earlier one.
        self._implied: dict[Extent, Extent] = {}

    def reshape(self, value: Node, wanted: Shape) -> Node:
        """`wanted` may have one -1."""
        shape = tuple(-1 if isinstance(each, int) and each == -1 else self.shape_from([each])[0] for each in wanted)
        # Extents that stay are left out, since a block size times a dim is no extent.
        old, new = [each for each in value.shape if each != 1], [each for each in shape if each != 1]
        for each in [*old]:
            if each in new:
                old.remove(each)
                new.remove(each)
        known = self._product([each for each in new if each != -1])
        if -1 in shape:
            rest = self._quotient(self._product(old), known, wrong_count(value.shape, shape))
            shape = tuple(rest if each == -1 else each for each in shape)
        else:
            self._require_equal(self._product(old), known, wrong_count(value.shape, shape))
        if matrix_shape(shape) == value.matrix or (1 in value.matrix and matrix_shape(shape) == value.matrix[::-1]):
            return self.with_shape(value, shape)
        return self.value(
            "regroup", value.dtype, shape, self.reading(None, "keep", value.dtype, value.shape, value, detail=None)
        )

    def concatenate(self, parts: list[Node], axis: int) -> Node:
        """Each part is shifted to its place in the whole, and the position chooses among them."""
        if len(parts) == 1:
            return parts[0]
        dtype = common_type(parts)
        parts = [self.convert(each, dtype) for each in parts]
        ends = [parts[0].matrix[axis]]
        for each in parts[1:]:
            ends.append(self._combined("add", ends[-1], each.matrix[axis]))
        frame = tuple(ends[-1] if at == axis else each for at, each in enumerate(parts[0].matrix))
        positions, joined = self.indices(frame)[axis], parts[0]
        for number, (part, start) in enumerate(zip(parts, [0, *ends], strict=False)):
            shift = self.apply("negative", start) if isinstance(start, Node) else -start
            placed = self.value("slice", part.dtype, frame, part, *((0, shift) if axis else (shift, 0)))
            joined = self.apply("where", self.apply("less", positions, start), joined, placed) if number else placed
        return self.with_shape(joined, frame[2 - len(parts[0].shape) :])

    def reinterpret(self, value: Node, dtype: DType) -> Node:
        have, want, length = value.dtype.itemsize, dtype.itemsize, value.shape[-1]
        if have > want:
            length = self._combined("multiply", length, have // want)
        else:
            length = self._quotient(length, want // have, whole_elements(value.dtype, dtype, length))
        return self.value("reinterpret", dtype, (*value.shape[:-1], length), value)

    def _product(self, extents: Sequence[Extent]) -> Extent:
        return reduce(lambda a, b: self._combined("multiply", a, b), extents or [1])

    def _quotient(self, whole: Extent, part: Extent, rule: str) -> Extent:
        if isinstance(whole, int) and isinstance(part, int) and whole % part:
            raise AuthorError(rule)
        quotient = self._combined("floor_divide", whole, part)
        self._require_equal(whole, self._combined("multiply", quotient, part), rule)
        return quotient

    def _require_equal(self, old: Extent, new: Extent, rule: str) -> None:
        """What depends on dims is left to the launch."""
        if old == new:
            return
        if block_sizes_in(old) or block_sizes_in(new):
            raise AuthorError(f"{rule}; all that is known of a block size is that it is a multiple of 32")
        if not (is_whole(old) or is_whole(new)):
            raise AuthorError(rule)
        condition = Tile(self.host, self.host.apply("equal", self.element(old), self.element(new)))
        self.requirements.append(self.declarations.requirement(condition, rule))
        if isinstance(new, Node):
            self._implied[new] = old

    def _combined(self, name: str, first: Extent, second: Extent) -> Extent:
        """The extent that an operation gives from two others."""
        if isinstance(first, int) and isinstance(second, int):
            return int(getattr(np, name)(first, second))
        found = self.extent(Tile(self, self.apply(name, first, second)))
        return self._implied.get(found, found)
