"""A BlockWriter's tensors and samplers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from math import prod
from typing import Any, NoReturn

from ckw_py.blocks.program import Extent, Node, Sampler
from ckw_py.blocks.recording.recorder import BlockRecorder
from ckw_py.dtypes import DType, bool_, i64
from ckw_py.errors import AuthorError
from ckw_py.ir import build
from ckw_py.ir.expr import Expr
from ckw_py.static.array import MultiIndex, NotOneValue, as_list
from ckw_py.tiles.shapes import Shape, broadcast_shape, check_broadcasts_into, matrix_shape
from ckw_py.tiles.tile import Tile, TileLike
from ckw_py.tiles.types import check_fits
from ckw_py.writer.memory.edge import Edge
from ckw_py.writer.memory.memory_helpers import TEXEL
from ckw_py.writer.memory.sampler import AtomicOperation, Tensor
from ckw_py.writer.memory.sampling import Origin
from ckw_py.writer.memory.scattered import checked_indices, with_other


class BlockTensor(NotOneValue):
    """An argument of a block kernel. It is read and written through samplers."""

    _FIX = Tensor._FIX

    def __init__(self, rec: BlockRecorder, declared: Tensor, extents: Sequence[int | Tile]) -> None:
        self._rec, self._declared = rec, declared
        self.name, self.dtype, self.shape = declared.name, declared.dtype, MultiIndex(extents)

    @property
    def size(self) -> int | Tile:
        total: int | Tile = prod(self.shape)
        return total

    @property
    def strides(self) -> MultiIndex:
        """In elements."""
        return MultiIndex(self._component("stride", axis) for axis in range(len(self._declared.strides)))

    @property
    def offset(self) -> Tile:
        """Elements between the buffer's start and the tensor's first."""
        return self._component("offset", 0)

    def __repr__(self) -> str:
        return repr(self._declared)

    def __getitem__(self, key: Any) -> NoReturn:
        self._declared.__getitem__(key)

    def __setitem__(self, key: Any, value: Any) -> NoReturn:
        self._declared.__setitem__(key, value)

    def sampler(
        self,
        tile_shape: int | str | Tile | Sequence[int | str | Tile] = (),
        *,
        x: Edge | None = None,
        y: Edge | None = None,
        z: Edge | None = None,
        batch: Edge | None = None,
        edges: Edge | None = None,
        collapse: bool = False,
    ) -> BlockSampler:
        """Blocks over the last axes. Each extent is an integer, a block size, a dim, or a formula of one kind of these.

        The edge rules and `collapse` are those of `Tensor.sampler`.
        """
        shape = self._rec.shape_from(tile_shape)
        matrix_shape(shape)
        if any(each != 1 for each in shape[: max(len(shape) - len(self.shape), 0)]):
            raise AuthorError(f"a tile of shape {shape} has more axes than {self}")
        axes = self._declared.sampler(x=x, y=y, z=z, batch=batch, edges=edges, collapse=collapse)._axes
        # Blocks are placed by us, and a rule that only makes whole tiles faster has nothing to add.
        rules = tuple(Edge.fill(0) if axis.edge == Edge.OVERLAPPING_MIN else axis.edge for axis in axes)
        sampled = Sampler(self.name, matrix_shape(shape), rules, bool(collapse))
        return BlockSampler(self, shape, sampled, [axis.extent for axis in axes])

    @property
    def _memory(self) -> NoReturn:
        """Only a memory helper asks."""
        raise AuthorError("a memory helper needs a KernelWriter; to give each row a place of its own, use rows=")

    def _component(self, op: str, axis: int) -> Tile:
        return Tile(self._rec, self._rec.value(op, i64, (), detail=(self.name, axis), depth=0), self._rec.root)


class BlockSampler(NotOneValue):
    """Loads and stores blocks of one shape at any origin. Its methods mean what a TensorSampler's do."""

    _FIX = "load a tile from it"

    def __init__(self, tensor: BlockTensor, shape: Shape, sampled: Sampler, lengths: list[Expr]) -> None:
        self.tensor, self._shape, self._sampled, self._lengths = tensor, shape, sampled, lengths
        self._rec = tensor._rec

    @property
    def dtype(self) -> DType:
        return self.tensor.dtype

    @property
    def shape(self) -> tuple[Any, ...]:
        return self._rec.shown(self._shape)

    def __repr__(self) -> str:
        return f"BlockSampler({self.tensor.name!r}, {self.dtype}, tile {self._shape})"

    def load(
        self,
        origin: Origin,
        mask: TileLike | None = None,
        other: TileLike = 0,
        *,
        step: TileLike | None = None,
        rows: Tile | None = None,
    ) -> Tile:
        """The block at `origin`. Its elements outside the tensor follow the edge rules.

        Where `mask` is false nothing is read, and the element is `other`.
        """
        rec, tensor = self._rec, self.tensor._declared
        tensor._check_access(writing=False)
        sampled, place = self._place(origin, step, rows)
        masking = () if mask is None else (None, self._fitted(mask, bool_, "a mask", sampled))
        load: Any = "load", self.dtype, sampled.matrix, *place, *masking
        if tensor._access == "input":
            node = rec.value(*load, detail=sampled, loaded=True)
        else:
            node = rec.reading(tensor.name, *load, detail=sampled, loaded=True)
        return with_other(self._result(node), mask, other)

    def gather(self, indices: Origin, mask: TileLike | None = None, other: TileLike = 0) -> Tile:
        """Like `load`, with an integer tile or number for each axis. They broadcast to the result's shape."""
        sampler, origin = self._by_element(indices)
        return sampler.load(origin, mask, other)

    def scatter(self, indices: Origin, tile: TileLike, mask: TileLike | None = None) -> None:
        """Like `store`, at the places that `gather` would read. Of several writes to one place, any may win."""
        self.tensor._declared._check_scatter()
        sampler, origin = self._by_element(indices)
        sampler.store(origin, tile, mask=mask)

    def valid(self, origin: Origin, *, step: TileLike | None = None, rows: Tile | None = None) -> Tile:
        """True for the elements of that load which lie inside the tensor, and false for the rest and for padding."""
        sampled, place = self._place(origin, step, rows)
        return self._result(self._rec.value("valid", bool_, sampled.matrix, *place, detail=sampled))

    def store(
        self,
        origin: Origin,
        tile: TileLike,
        *,
        step: TileLike | None = None,
        rows: Tile | None = None,
        mask: TileLike | None = None,
    ) -> None:
        """Writes `tile`, broadcast to the sampler's shape, but not outside the tensor or where `mask` is false."""
        sampled, operands, scatters = self._written(origin, tile, step, rows, mask)
        width, is_image = sampled.matrix[1], self.tensor._declared._memory.space == "image"
        if is_image and isinstance(width, int) and width % TEXEL and build.value_of(self._lengths[-1]) != width:
            raise AuthorError("an image is written in whole texels; make the tile's width a multiple of 4")
        if scatters or rows is not None:
            self.tensor._declared._require_defined_start("a scatter")
        self._rec.statement("store", self.dtype, sampled.matrix, *operands, detail=sampled)

    def atomic(
        self,
        operation: AtomicOperation,
        origin: Origin,
        tile: TileLike,
        *,
        step: TileLike | None = None,
        rows: Tile | None = None,
        mask: TileLike | None = None,
        expected: TileLike | None = None,
    ) -> Tile:
        """Like `store`, but combines each element with memory in one step. Returns what was there, or 0 if skipped."""
        tensor = self.tensor._declared
        tensor._check_atomic(operation, expected)
        sampled, operands, scatters = self._written(origin, tile, step, rows, mask)
        tensor._check_atomic_writes(scatters and mask is None)
        if expected is not None:
            operands.append(self._fitted(expected, self.dtype, repr(self.tensor.name), sampled))
        detail = sampled, operation
        return self._result(
            self._rec.statement("atomic", self.dtype, sampled.matrix, *operands, detail=detail, loaded=True)
        )

    def stage(self, *_: Any, **__: Any) -> NoReturn:
        raise AuthorError("a BlockWriter stages a product's operands by itself; use .load")

    def _result(self, node: Node) -> Tile:
        return Tile(self._rec, self._rec.with_shape(node, self._shape))

    def _coordinates(self, origin: Any) -> list[Any]:
        coordinates, rank = as_list(origin), len(self._sampled.edges)
        if len(coordinates) != rank:
            raise AuthorError(f"{self} needs {rank} coordinates, one for each axis, not {len(coordinates)}")
        return coordinates

    def _by_element(self, indices: Any) -> tuple[BlockSampler, list[Any]]:
        """A sampler of the indices' shape, and its origin."""
        nodes = checked_indices(self._rec, self._coordinates(indices))
        shape = broadcast_shape([each.shape for each in nodes])
        sampled = replace(self._sampled, matrix=matrix_shape(shape), by_element=True)
        return BlockSampler(self.tensor, shape, sampled, self._lengths), nodes

    def _place(self, origin: Any, step: Any, rows: Any) -> tuple[Sampler, list[Any]]:
        rec, sampled, coordinates = self._rec, self._sampled, self._coordinates(origin)
        if sampled.by_element:
            return sampled, [*coordinates, None, None]
        if step is not None and rows is not None:
            raise AuthorError("step= and rows= both place the rows; give only one")
        if len(coordinates) == 1 and (step is not None or rows is not None):
            if self.tensor._declared._memory.space == "image":
                raise AuthorError("step= and rows= need an image of at least two axes")
            sampled = replace(sampled, matrix=sampled.matrix[::-1], as_column=True)
        place = [rec.index(each, "a coordinate") for each in coordinates]
        step = None if step is None else rec.index(step, "step")
        return sampled, [*place, step, None if rows is None else self._column(rows, sampled.matrix[0])]

    def _column(self, rows: Any, height: Extent) -> Node:
        indices, shapes = self._rec.operand(rows), [(height,), (height, 1)] + [()] * (height == 1)
        if not isinstance(indices, Node) or indices.dtype.kind not in "iu" or indices.shape not in shapes:
            raise AuthorError(f"rows= takes an integer tile of shape {shapes[0]} or {shapes[1]}, not {rows!r}")
        return self._rec.with_shape(indices, (height, 1))

    def _written(self, origin: Any, tile: Any, step: Any, rows: Any, mask: Any) -> tuple[Sampler, list[Any], bool]:
        """Also says whether loaded data decides the place."""
        rec = self._rec
        self.tensor._declared._check_access(writing=True)
        rec.require_grid("a store")
        sampled, place = self._place(origin, step, rows)
        value = self._fitted(tile, self.dtype, repr(self.tensor.name), sampled)
        mask = None if mask is None else self._fitted(mask, bool_, "a mask", sampled)
        rec.note_write(self.tensor.name)
        return sampled, [*place, value, mask], any(each.loaded for each in place if isinstance(each, Node))

    def _fitted(self, given: Any, dtype: DType, role: str, sampled: Sampler) -> Any:
        check_fits(operand := self._rec.operand(given), dtype, role)
        if not isinstance(operand, Node):
            return operand
        place = "the tile of indices" if sampled.by_element else f"the sampler of {self.tensor.name!r}"
        check_broadcasts_into(operand.shape, self._shape, place)
        return self._rec.with_shape(operand, operand.matrix[::-1]) if sampled.as_column else operand
