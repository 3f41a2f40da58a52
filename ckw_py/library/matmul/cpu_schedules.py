"""The usual product on a CPU: its register tile, its blocks, and who packs the right factor."""

import itertools
from dataclasses import replace
from functools import lru_cache
from math import prod

from ckw_py import dtypes
from ckw_py.dtypes import DType, i8
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.matmul.binding import accumulator_for, as_factor
from ckw_py.library.matmul.kernels import matmul_cpu, matmul_gpu
from ckw_py.library.matmul.kernels.epilogue import Factor, Result
from ckw_py.library.matmul.kernels.matmul_cpu import Blocking
from ckw_py.library.matmul.kernels.panels import Form, Right, pack_panels
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.reduction.kernels.summation import LONGEST_PLAIN
from ckw_py.sizes import capacity
from ckw_py.targets.register_tiles import register_tile
from ckw_py.targets.target import Target

# The rows that share a panel while it is in the cache.
_BLOCK_ROWS = 256
# Of a chunk of the reduction axis, in words of the panels.
_DEPTH = 256
# The panels of a wide block, and of a flat one. That has fewer tiles down, and shallower chunks.
_PANELS_ACROSS, _MANY_PANELS = 4, 16
_FLAT_TILES, _FLAT_DEPTH = 8, 64
# What a block costs besides its own work: in panels for reading the left factor, and in rows for the right.
_PANELS_TO_START, _ROWS_TO_FETCH, _ROWS_TO_PACK = 0.2, 6, 16


def left_factor_type(target: Target, dtype: DType) -> DType:
    """That in which the usual kernel reads a left factor of `dtype`. One of any other type is copied first."""
    if target.kind != "cpu":
        return dtype
    return dtypes.i16 if dtype is i8 and target._may_have_avx else accumulator_for(dtype)


def multiply(planner: Planner, a: Array, b: Array, dtype: DType, result: Result, bindings: Arrays) -> None:
    target, accumulator_type = planner.target, accumulator_for(dtype)
    factor_type = left_factor_type(target, dtype)
    (left, a), (right, b) = as_factor(a), as_factor(b)
    rows, columns = map(capacity, bindings["c"].shape[-2:])
    default = blocking_for(target, accumulator_type, columns, capacity(a.shape[-1]))
    if b.is_constant:  # A token's one row would otherwise be summed several times over.
        default = replace(default, rows=min(default.rows, rows))
    elif b.has_contiguous_rows:
        is_flat = rows <= _FLAT_TILES * default.rows and columns >= _MANY_PANELS * default.columns
        default = _flat(default) if is_flat else widened(default)
    blocking = planner.choose(default, lambda: other_blockings(target, dtype, rows))
    if a.shape[-1] > LONGEST_PLAIN:
        blocking = blocking.narrowed(columns)
    if a.dtype is not factor_type or not a.has_contiguous_rows:
        a = planner.copy(a, factor_type)
    form = Form(accumulator_type, blocking.columns, accumulator_type.itemsize // factor_type.itemsize)
    taken, b = in_panels(planner, right, b, form)
    product = product_of(target, taken, blocking, rows, a.shape[-1])
    # With few rows the time goes on fetching `b`, and shallower chunks stay nearer the core.
    is_streamed = taken.source_type and not taken.stored.transposed and rows <= _BLOCK_ROWS
    halved = is_streamed and capacity(a.shape[-1]) > product.depth
    scalars = {"depth": chunk_depth(product, a.shape[-1], product.depth // (2 if halved else 1))}
    scalars |= shares(target, blocking, capacity(prod(bindings["c"].shape[:-2])), rows, columns, not taken.source_type)
    planner.run(recorded(matmul_cpu.matmul, factor_type, left, product, result), a=a, b=b, **scalars, **bindings)


@lru_cache(maxsize=256)
def shares(target: Target, blocking: Blocking, batch: int, rows: int, columns: int, is_packed: bool) -> dict[str, int]:
    """The blocks down and across the result, as "bands" and "strips", that leave the busiest core least to do."""
    units, tiles, panels = (
        target.compute_units,
        max(-(-rows // blocking.rows), 1),
        max(-(-columns // blocking.columns), 1),
    )

    def counts(pieces: int, most: int) -> range:
        least = -(-pieces // most)
        return range(least, min(least + units, pieces) + 1)

    def busiest(bands: int, strips: int) -> float:
        height = -(-tiles // bands) * blocking.rows + (_ROWS_TO_FETCH if is_packed else _ROWS_TO_PACK)
        return -(-batch * bands * strips // units) * height * (panels / strips + _PANELS_TO_START)

    cuts = itertools.product(counts(tiles, blocking.tiles_down), counts(panels, blocking.tiles_across))
    bands, strips = min(cuts, key=lambda cut: busiest(*cut))
    return {"bands": bands} | ({"strips": strips} if blocking.tiles_across > 1 else {})


def in_panels(planner: Planner, factor: Factor, b: Array, form: Form) -> tuple[Right, Array]:
    return _packed(planner, factor, b, form) if b.is_constant else _as_it_lies(factor, b, form)


def _as_it_lies(factor: Factor, b: Array, form: Form) -> tuple[Right, Array]:
    """For a right factor that the kernel packs on the way."""
    transposed = not b.has_contiguous_rows and b.T.has_contiguous_rows
    return Right(form, factor._replace(transposed=transposed), b.dtype), b.T if transposed else b


def _packed(planner: Planner, factor: Factor, b: Array, form: Form) -> tuple[Right, Array]:
    """For weights, since this launch then runs only once."""
    (*batch, inner, columns), (right, source) = b.shape, _as_it_lies(factor, b, form)
    shape = *batch, -(-columns // form.width), -(-inner // form.terms), form.width
    narrow_type = b.dtype if b.dtype.kind == "f" and b.dtype.itemsize < form.dtype.itemsize else None
    panels = planner.temporary("panels", narrow_type or form.dtype, shape)
    kernel = recorded(pack_panels, b.dtype, form._replace(dtype=panels.dtype), len(batch), right.stored.transposed)
    planner.run(kernel, source=source, panels=panels)
    as_rows = Array.fresh(panels.name, panels.dtype, (*shape[:-2], prod(shape[-2:])))
    return Right(form, factor, narrow_type=narrow_type), as_rows


def product_of(target: Target, right: Right, blocking: Blocking, rows: int, inner: int) -> matmul_cpu.Product:
    is_long = right.form.dtype.kind == "f" and matmul_gpu.is_long_sum(target, right.form.dtype, inner)
    depth = (_DEPTH if blocking.tiles_across <= _PANELS_ACROSS else _FLAT_DEPTH) * right.form.terms
    return matmul_cpu.Product(target, right, blocking, depth, rows > blocking.rows, is_long)


def chunk_depth(product: matmul_cpu.Product, length: int, most: int) -> int:
    """Chunks are about equal, since a short last one would leave no time to fetch the next."""
    length, step = max(capacity(length), 1), product.blocking.unroll * product.right.form.terms
    return -(-length // (-(-length // most) * step)) * step


def blocking_for(target: Target, accumulator_type: DType, columns: int, inner: int) -> Blocking:
    """Its panels' width does not depend on the rows, so that all of a model's plans share their packed weights."""
    height, width = register_tile(target, accumulator_type, _BLOCK_ROWS, columns)
    blocking = Blocking(height, width, tiles_down=-(-_BLOCK_ROWS // height), tiles_across=1)
    if inner > _DEPTH or columns < _MANY_PANELS * width:
        return blocking
    # Stores take much of the time, and the prefetcher follows only long pieces of rows.
    return _flat(blocking) if inner <= _FLAT_DEPTH else replace(blocking, tiles_across=_PANELS_ACROSS)


def widened(blocking: Blocking) -> Blocking:
    """For a right factor that is read along its rows, long pieces of which come from memory faster."""
    return replace(blocking, tiles_across=max(blocking.tiles_across, _PANELS_ACROSS))


def _flat(blocking: Blocking) -> Blocking:
    return replace(blocking, tiles_down=_FLAT_TILES, tiles_across=_MANY_PANELS)


def other_blockings(target: Target, dtype: DType, rows: int) -> list[Blocking]:
    elements = target.vector_bytes // max(dtype.itemsize, 4)
    if rows == 1:
        return [Blocking(1, vectors * elements, 1, 1) for vectors in (4, 12)]
    shapes = (6, 2, 32, 4), (6, 2, 8, 1), (4, 2, 32, 2), (4, 3, 32, 1), (12, 2, 16, 1)
    return [Blocking(height, vectors * elements, down, across) for height, vectors, down, across in shapes]
