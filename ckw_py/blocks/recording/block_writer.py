"""The writer for which a kernel says only what happens to whole blocks."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, Literal, NoReturn

from numpy.typing import ArrayLike

from ckw_py import dtypes
from ckw_py.blocks.block_kernel import BlockKernel
from ckw_py.blocks.program import HIDDEN, GridAxis, Node, Program, block_sizes_in, pruned
from ckw_py.blocks.recording.rearranging import RearrangingRecorder
from ckw_py.blocks.recording.recorder import BlockRecorder
from ckw_py.blocks.recording.samplers import BlockSampler, BlockTensor
from ckw_py.dtypes import DTypeLike, Number, as_dtype, bool_, i64
from ckw_py.errors import AuthorError, author_location
from ckw_py.ir import build
from ckw_py.ir.expr import Expr
from ckw_py.signature import Storage
from ckw_py.static.array import MultiIndex, StaticallyIndexedArray, as_list, static_axis
from ckw_py.tiles.device_value import DeviceValue
from ckw_py.tiles.shapes import check_broadcasts_into
from ckw_py.tiles.tile import Tile, TileLike, TileOperators
from ckw_py.tiles.types import check_fits, number_type
from ckw_py.tiles.variable import Var
from ckw_py.writer.base import GridOrigin, Indices, Writer
from ckw_py.writer.declarations import checked_name
from ckw_py.writer.kernel_writer import Size

# What a KernelWriter has for placing data by hand.
_LOWER_LEVEL = "barrier global_id group_id group_reduce launch local local_id mma_layout prelude private raw tiles"


class _LowerLevelError(AuthorError, AttributeError):
    """`hasattr` needs an AttributeError."""


class BlockWriter(Writer):
    """Records what happens to one block. Block sizes, layouts, staging and launches are chosen for each device."""

    _rec: BlockRecorder

    def __init__(self, name: str) -> None:
        self.name, self._rec = checked_name(name, "a kernel"), RearrangingRecorder()
        self._declarations = self._rec.declarations

    def __getattr__(self, name: str) -> NoReturn:
        missing = f"a BlockWriter has no {name!r}"
        if name in _LOWER_LEVEL.split():
            raise _LowerLevelError(f"{missing}; it places data by itself, and a KernelWriter leaves that to you")
        raise AttributeError(missing)

    # Arguments

    def block_sizes(self, *names: str) -> Any:
        """Extents that are chosen for the device, as i64 tiles: one for one name, or else a tuple."""
        rec, sizes = self._rec, list[Any]()
        for name in names:
            if checked_name(name, "a block size") not in rec.block_sizes:
                self._declarations.reserve(name)
                rec.block_sizes.append(name)
            size = Tile(rec, rec.parameter("block_size", name, build.param("dim", HIDDEN + name)), rec.root)
            sizes += rec.shown(rec.shape_from(size))
        if not sizes:
            raise AuthorError('w.block_sizes takes a name for each size, as in w.block_sizes("m", "n")')
        return sizes[0] if len(sizes) == 1 else tuple(sizes)

    def input(
        self, name: str, dtype: DTypeLike, shape: Size | Sequence[Size], *, storage: Storage = "buffer"
    ) -> BlockTensor:
        """A tensor to read. Each extent is an integer, a dim's name, or a formula of dims and scalars."""
        return self._tensor(name, dtype, shape, "input", storage, None)

    def output(
        self,
        name: str,
        dtype: DTypeLike,
        shape: Size | Sequence[Size],
        *,
        init: Number | None = None,
        storage: Storage = "buffer",
    ) -> BlockTensor:
        """A tensor to write. With `init` it is filled with that number before each launch."""
        return self._tensor(name, dtype, shape, "output", storage, init)

    def inout(self, name: str, dtype: DTypeLike, shape: Size | Sequence[Size]) -> BlockTensor:
        """A tensor to read and write."""
        return self._tensor(name, dtype, shape, "inout", "buffer", None)

    def scalar(self, name: str, dtype: DTypeLike) -> Tile:
        """A number that is passed at launch."""
        rec, dtype = self._rec, as_dtype(dtype)
        return Tile(rec, rec.parameter("scalar", name, self._declarations.scalar(name, dtype), dtype), rec.root)

    def dim(self, name: str) -> Tile:
        """The run-time extent of that name. As a tile's extent, it takes that axis whole."""
        return self._rec.dim(name)

    def require(self, condition: TileLike, message: str | None = None) -> None:
        """Refuses any launch for which `condition`, a formula of dims and scalars, is false."""
        self._check_outside_blocks()
        given = self._on_host(self._rec.scalar(condition, "a condition", "biuf"), "a requirement")
        self._rec.requirements.append(self._declarations.requirement(given, message))

    def grid(self, sampler: BlockSampler, *, axes: int | Sequence[int] | None = None) -> MultiIndex:
        """Runs the rest once for each of the sampler's blocks, in any order, and returns that block's origin.

        Only `axes` are spread, and the origin is 0 on the others.
        """
        rec = self._rec
        if not isinstance(sampler, BlockSampler) or sampler._rec is not rec:
            raise AuthorError(
                f"a grid takes one of this writer's samplers, such as tensor.sampler((m, n)), not {sampler!r}"
            )
        rec.check_usable()
        if rec.grid is not None or rec.scope is not rec.root:
            raise AuthorError("w.grid is called once, outside all device blocks")
        rank = len(sampler._lengths)
        spread = {static_axis(axis, rank) for axis in (range(rank) if axes is None else as_list(axes))}
        blocks, origin, rec.grid = [*[1] * rank, *sampler._shape][len(sampler._shape) :], [], []
        for axis, (length, block) in enumerate(zip(sampler._lengths, blocks, strict=True)):
            formula: Any = block.formula if isinstance(block, Node) else build.index(block)
            is_single = length in (formula, build.apply("size", build.cast(formula, i64))) and block != 1
            name = f"{HIDDEN}{HIDDEN}origin {axis}"
            node = rec.parameter("origin", axis, build.param("dim", name)) if axis in spread and not is_single else None
            rec.grid += [GridAxis(length, block, node)] * (axis in spread)
            origin.append(Tile(rec, node or rec.constant(0, i64)) if axis in spread else 0)
        return GridOrigin(origin)

    # Values

    def constant(self, value: ArrayLike, dtype: DTypeLike | None = None) -> Tile:
        """A tile of a number, a list or an array. Without `dtype`, Python's floats become f32."""
        return Tile(self._rec, self._rec.constant(value, None if dtype is None else as_dtype(dtype)))

    def indices(self, like: BlockSampler | TileOperators) -> tuple[Tile, ...]:
        """For each axis of a tile, the positions along it: i32 tiles that broadcast against it."""
        if not isinstance(like, BlockSampler | TileOperators):
            raise AuthorError(f"w.indices takes a sampler or a tile, not {like!r}")
        return Indices(Tile(self._rec, each) for each in self._rec.indices(self._rec.shape_from(like.shape)))

    def var(
        self,
        value: TileLike = 0,
        *,
        like: BlockSampler | TileOperators | None = None,
        shape: Sequence[Size] | None = None,
        dtype: DTypeLike | None = None,
    ) -> Var:
        """A variable that starts as `value`, with the shape and type of `like` or else of `value`."""
        rec, first = self._rec, self._rec.operand(value)
        if like is not None and (shape is not None or not isinstance(like, BlockSampler | TileOperators)):
            raise AuthorError("like= takes a sampler or a tile, in place of shape=")
        model = like if like is not None else first
        natural = number_type(model) if isinstance(model, int | float) else dtypes.compute_type(model.dtype)
        check_fits(first, dtype := natural if dtype is None else as_dtype(dtype), "the variable")
        own, wanted = getattr(first, "shape", ()), shape if like is None else like.shape
        frame = own if wanted is None else rec.shape_from(wanted)
        check_broadcasts_into(own, frame, "the variable")
        return Var(rec, rec.variable(first, dtype, frame))

    # Text

    def comment(self, words: str) -> None:
        """A comment in the generated source."""
        self._rec.statement("comment", bool_, (), detail=str(words))

    def print(self, *items: object) -> None:
        """Prints a line from each block, like Python's print. Each tile must be one value."""
        self._rec.require_grid("w.print")
        parts = list(self._printed(items))
        words = tuple(None if isinstance(each, Node) else each for each in parts)
        self._rec.statement("print", bool_, (), *(each for each in parts if isinstance(each, Node)), detail=words)

    def finish(self) -> BlockKernel:
        """Ends the recording, and gives the kernel."""
        rec = self._rec
        self._check_complete()
        grid, arguments = rec.require_grid("finish()"), self._declarations.finish()
        self._close()
        body: Any = tuple(rec.root.statements)
        signature = self.name, author_location(), arguments, tuple(rec.requirements)
        sizes, equal = tuple(rec.block_sizes), tuple(rec.equal_extents)
        return BlockKernel.of(pruned(Program(*signature, (), body, tuple(grid), sizes, rec.authors_names, equal)))

    def _tensor(
        self,
        name: str,
        dtype: DTypeLike,
        shape: Any,
        access: Literal["input", "output", "inout"],
        storage: Any,
        init: Any,
    ) -> BlockTensor:
        rec, what = self._rec, f"an extent of {name!r}"
        rec.check_usable()
        extents = [rec.operand(self.dim(each) if isinstance(each, str) else each) for each in as_list(shape)]
        formulas = [self._on_host(rec.scalar(Tile(rec, n) if isinstance(n, Node) else n, what), what) for n in extents]
        declared = self._declarations.tensor(name, as_dtype(dtype), formulas, access, storage, init)
        return BlockTensor(rec, declared, [rec.shown_size(each) for each in extents])

    def _on_host(self, operand: Any, what: str) -> Any:
        if not isinstance(operand, Node):
            return operand
        if hidden := set(block_sizes_in(operand)):
            moment = "block sizes are chosen" if hidden <= set(self._rec.block_sizes) else "the launch"
            raise AuthorError(f"{what} must be known before {moment}; use only arithmetic on dims and scalar arguments")
        element: Any = self._rec.element(operand)
        return Tile(self._rec.host, element)

    def _printed(self, items: Iterable[Any]) -> Iterator[Any]:
        for item in items:
            if isinstance(item, list | tuple | StaticallyIndexedArray):
                yield from self._printed(item)
            else:
                is_tile = isinstance(item, DeviceValue)
                yield self._rec.scalar(item, "what a BlockWriter prints", "biuf") if is_tile else str(item)

    def _index(self, given: Any, what: str) -> Expr:
        return self._rec.symbol(self._rec.index(given, what), i64)

    def _condition(self, given: Any) -> Expr:
        return self._rec.symbol(self._rec.scalar(given, "a condition", "biuf"), bool_)
