"""The writer that a kernel's function records into."""

from collections.abc import Iterable, Sequence
from typing import Any, Literal, TypeAlias

from numpy.typing import ArrayLike

from ckw_py import dtypes
from ckw_py.dtypes import DTypeLike, Number, as_dtype
from ckw_py.errors import AuthorError
from ckw_py.ir import build
from ckw_py.ir.expr import Expr
from ckw_py.ir.passes.divergence import Divergence, has_collectives
from ckw_py.ir.statements import Comment
from ckw_py.ir.variant import COMPACT_LIMIT
from ckw_py.kernel import Kernel
from ckw_py.signature import Requirement, Storage
from ckw_py.static.array import MultiIndex, as_list, static_size, static_sizes
from ckw_py.static.descriptor import ConstantMatrixDescriptor
from ckw_py.static.layout import Layout
from ckw_py.targets.target import Target
from ckw_py.tiles.shapes import Shape, matrix_shape
from ckw_py.tiles.tile import Tile, TileLike, TileOperators
from ckw_py.tiles.types import number_type
from ckw_py.tiles.variable import Var
from ckw_py.writer import arithmetic, constants, control, grid, reductions, text, values
from ckw_py.writer.base import GridOrigin, Indices, Writer
from ckw_py.writer.checks import padding
from ckw_py.writer.declarations import Declarations, checked_name
from ckw_py.writer.grid import Tiling
from ckw_py.writer.memory.sampler import Tensor, TensorSampler
from ckw_py.writer.operand import as_index, as_operand, scalar_tile
from ckw_py.writer.registers import RegisterWriter
from ckw_py.writer.values import Value

Size: TypeAlias = int | str | Tile
LocalShape: TypeAlias = int | ConstantMatrixDescriptor | Sequence[int | ConstantMatrixDescriptor]


class KernelWriter(Writer):
    """Records what one work-item does. With no `target` the kernel is portable."""

    _rec: RegisterWriter

    def __init__(self, name: str, target: Target | None = None) -> None:
        if target is not None and not isinstance(target, Target):
            raise AuthorError(f"target must be a ckw.Target, such as device.target, not {target!r}")
        self.name, self.target = checked_name(name, "a kernel"), target
        self._rec = RegisterWriter(target)
        self._declarations = Declarations(self._rec)
        self._requirements: list[Requirement] = []
        self._local_ids: list[Expr] = []

    # Arguments

    def input(
        self, name: str, dtype: DTypeLike, shape: Size | Sequence[Size], *, storage: Storage = "buffer"
    ) -> Tensor:
        """A tensor to read. Each extent is an integer, a dim's name, or a formula of dims and scalars."""
        return self._declarations.tensor(name, as_dtype(dtype), shape, "input", storage, None)

    def output(
        self,
        name: str,
        dtype: DTypeLike,
        shape: Size | Sequence[Size],
        *,
        init: Number | None = None,
        storage: Storage = "buffer",
    ) -> Tensor:
        """A tensor to write. With `init` it is filled with that number before each launch."""
        return self._declarations.tensor(name, as_dtype(dtype), shape, "output", storage, init)

    def inout(self, name: str, dtype: DTypeLike, shape: Size | Sequence[Size]) -> Tensor:
        """A tensor to read and write."""
        return self._declarations.tensor(name, as_dtype(dtype), shape, "inout", "buffer", None)

    def scalar(self, name: str, dtype: DTypeLike) -> Tile:
        """A number that is passed at launch."""
        dtype = as_dtype(dtype)
        return Tile(self._rec, values.from_scalar(self._declarations.scalar(name, dtype), dtype), self._rec.root)

    def dim(self, name: str) -> Tile:
        """The run-time extent of that name."""
        return scalar_tile(self._rec, self._declarations.dim(name), self._rec.root)

    def require(self, condition: TileLike, message: str | None = None) -> None:
        """Refuses any launch for which `condition`, a formula of dims and scalars, is false.

        Call it outside all device blocks.
        """
        self._check_outside_blocks()
        self._requirements.append(self._declarations.requirement(condition, message))

    # The launch

    def grid(
        self,
        sampler: TensorSampler,
        *,
        axes: int | Sequence[int] | None = None,
        group: int | None = None,
        band: int = 1,
    ) -> MultiIndex:
        """Launches one work-item for each tile, or one group if the sampler's layout has lanes; returns its origin.

        Only `axes` are spread, and the origin is 0 on the others. `group` puts work-items in groups of that
        size. `band` walks down that many rows of tiles at a time, for the cache's sake.
        """
        group = None if group is None else static_size("group", group, 1)
        origin = grid.grid(self._rec, self._tiling(sampler, axes, band), sampler.layout.lane_count, group)
        return self._origin(origin)

    def tiles(self, sampler: TensorSampler, *, groups: int | Tile, band: int = 1) -> Iterable[MultiIndex]:
        """In place of `grid`: at most `groups` work-groups, each looping over its share of the tiles' origins.

        Staging can then fetch the next tile's first blocks while this one's result is stored.
        """
        rec, tiling, lanes = self._rec, self._tiling(sampler, None, band), sampler.layout.lane_count
        step = self._declarations.size(groups, "groups")
        # Tiles are then numbered in 32 bits, which makes finding their origins several times cheaper.
        self.require(scalar_tile(rec, tiling.total) <= COMPACT_LIMIT, f"w.tiles takes at most {COMPACT_LIMIT} tiles")
        self.require(scalar_tile(rec, step) > 0, "w.tiles needs at least one group")
        numbers = control.Range(rec, *grid.persistent(rec, tiling, lanes, step), unroll=1, loaded=False, of_tiles=True)
        return control.Mapped(lambda number: self._origin(tiling.origin(as_index(rec, number, "a tile"))), numbers)

    def mma_layout(self, shape: Sequence[int]) -> Layout:
        """The layout in which the target's matrix instructions sum a block of this shape, spread over a group."""
        rows, columns = matrix_shape(static_sizes("a tile's extent", shape))
        return self._rec.capabilities.accumulator_layout(rows, columns)

    def launch(self, items: Size | Sequence[Size], *, group: int | Sequence[int] | None = None) -> None:
        """In place of `grid`: work-items on up to three axes, and optionally a group's size on each."""
        counts = [self._declarations.size(each, "a launch size") for each in as_list(items)]
        sizes = None if group is None else static_sizes("a group's size", group)
        if not 1 <= len(counts) <= 3 or (sizes is not None and len(sizes) != len(counts)):
            raise AuthorError("a launch has one to three axes, and its group has as many")
        grid.fix_launch(self._rec, counts, sizes)

    def global_id(self, axis: int = 0) -> Tile:
        """This work-item's number along an axis of the launch, as an i64."""
        return scalar_tile(self._rec, self._rec.let(grid.global_id(self._rec, axis)))

    def group_id(self, axis: int = 0) -> Tile:
        """The number of this work-item's group."""
        return scalar_tile(self._rec, self._rec.let(grid.group_id(self._rec, axis)))

    def local_id(self, axis: int = 0) -> Tile:
        """This work-item's number within its group."""
        self._local_ids.append(self._rec.let(grid.local_id(self._rec, axis)))
        return scalar_tile(self._rec, self._local_ids[-1])

    # Values

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Tile:
        """A tile of a number, a list or an array. Without `dtype`, Python's floats become f32."""
        return Tile(self._rec, constants.from_array(self._rec, value, None if dtype is None else as_dtype(dtype)))

    def indices(self, like: TensorSampler | TileOperators) -> tuple[Tile, ...]:
        """For each axis of a tile, the positions along it: i32 tiles that broadcast against it."""
        if not isinstance(like, TensorSampler | TileOperators):
            raise AuthorError(f"w.indices takes a sampler or a tile, not {like!r}")
        return Indices(Tile(self._rec, each) for each in constants.indices(self._rec, like.shape, like.layout))

    def var(
        self,
        value: TileLike = 0,
        *,
        like: TensorSampler | TileOperators | None = None,
        shape: Sequence[int] | None = None,
        dtype: DTypeLike | None = None,
        layout: Layout | None = None,
    ) -> Var:
        """A variable that starts as `value`, with the shape, layout and type of `like` or else of `value`."""
        rec, first = self._rec, as_operand(self._rec, value)
        if like is not None and (
            shape is not None or layout is not None or not isinstance(like, TensorSampler | TileOperators)
        ):
            raise AuthorError("like= takes a sampler or a tile, in place of shape= and layout=")
        model = like if like is not None else first
        natural = number_type(model) if isinstance(model, int | float) else dtypes.compute_type(model.dtype)
        first = arithmetic.coerce(rec, first, natural if dtype is None else as_dtype(dtype), "the variable")
        frame: tuple[Shape, Layout] = (first.shape, first.layout) if like is None else (like.shape, like.layout)
        if layout is not None and not isinstance(layout, Layout):
            raise AuthorError(f"layout= takes a ckw.Layout, not {layout!r}")
        if layout is not None:
            frame = constants.frame(layout.shape if shape is None else shape, layout)
        elif shape is not None:
            frame = constants.frame(shape)
        values.check_size(frame[1])
        return Var(rec, rec.variable(values.broadcast_into(first, *frame, "the variable")))

    # Work-groups

    def local(self, name: str, dtype: DTypeLike, shape: LocalShape) -> Tensor:
        """A tensor that the group shares, undefined at first. A descriptor can stand for the last two axes."""
        return self._declarations.array(name, as_dtype(dtype), shape, "local")

    def private(self, name: str, dtype: DTypeLike, shape: LocalShape) -> Tensor:
        """A tensor of each work-item's own, undefined at first. Unlike a variable, it takes run-time indices."""
        return self._declarations.array(name, as_dtype(dtype), shape, "private")

    def barrier(self) -> None:
        """Waits for the whole group, whose earlier stores, local and global, are then visible to it."""
        self._rec.require_group("a barrier")
        self._rec.barrier("local", "global")

    def group_reduce(self, operation: Literal["sum", "prod", "max", "min"], tile: TileLike) -> Tile:
        """Combines each element of `tile` over the group's work-items, all of which get the result."""
        value = as_operand(self._rec, tile)
        if not isinstance(value, Value):
            value = values.from_number(value, number_type(value))
        if operation not in ("sum", "prod", "max", "min") or value.layout.lane_count > 1:
            raise AuthorError(
                'group_reduce takes "sum", "prod", "max" or "min" and a tile of each work-item\'s own; '
                "a tile that is spread over lanes has methods of those names"
            )
        return Tile(self._rec, reductions.reduce_over_group(self._rec, value, operation))

    # Text

    def comment(self, words: str) -> None:
        """A comment in the generated source."""
        self._rec.emit(Comment(str(words)))

    def print(self, *items: object) -> None:
        """Prints a line from each work-item, like Python's print."""
        text.record_print(self._rec, items)

    def raw(self, code: str, /, **operands: TileLike | Tensor) -> None:
        """OpenCL C, as it is. `$name` is an operand: a tile's value, a Var to assign, or a tensor's pointer."""
        text.record_raw(self._rec, code, operands)

    def prelude(self, code: str) -> None:
        """OpenCL C at file scope, such as functions for `raw` to call. The same text is included only once."""
        text.record_prelude(self._rec, code)

    def finish(self) -> Kernel:
        """Ends the recording, and gives the kernel."""
        rec = self._rec
        self._check_complete()
        launch = rec.require_launch("finish()")
        if rec.local_arrays:
            rec.require_group("local memory")
        body = rec.statements()
        if has_collectives(body) and launch.group != (1,) and (stranded := Divergence(body).stranded):
            raise AuthorError(
                "the whole group must reach this barrier, reduction or staging together, but a condition, a loop, "
                "a jump or a staged origin differs between work-items; move it out, and mask the work instead",
                stranded,
            )
        if rec.padded_writes:
            padding.check(rec.padded_writes, body, self._local_ids)
        arguments = self._declarations.finish()
        self._close()
        names, tiles = tuple(rec.names.items()), tuple(rec.tiles)
        signature = self.name, arguments, launch, tuple(self._requirements)
        return Kernel(
            *signature, self.target, body, names, tiles, _grid=rec.grid_rows, _accesses=tuple(rec.tile_accesses)
        )

    def _origin(self, coordinates: list[Expr]) -> MultiIndex:
        return GridOrigin([0 if build.value_of(each) == 0 else scalar_tile(self._rec, each) for each in coordinates])

    def _tiling(self, sampler: Any, axes: Any, band: int) -> Tiling:
        if not isinstance(sampler, TensorSampler) or sampler.tensor._rec is not self._rec:
            raise AuthorError(
                f"a grid takes one of this writer's samplers, such as tensor.sampler((1, 4)), not {sampler!r}"
            )
        tile, spread = (*sampler._box, sampler.layout.shape[1]), None if axes is None else as_list(axes)
        return Tiling(self._rec, sampler._axes, tile, spread, static_size("band", band, 1))
