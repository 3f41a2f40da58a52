"""Which kernels a product takes on each kind of device, and with what blocks."""

from dataclasses import replace
from functools import partial
from math import prod

from ckw_py import dtypes
from ckw_py.dtypes import DType, i8
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.matmul import gpu_blockings, image_weights, thin_schedules
from ckw_py.library.matmul.binding import accumulator_for, as_factor, bind_result
from ckw_py.library.matmul.kernels import matmul_cpu, matmul_direct, matmul_gpu
from ckw_py.library.matmul.kernels.epilogue import Factor, Result
from ckw_py.library.matmul.kernels.matmul_direct import RegisterTile
from ckw_py.library.planning import Planner, recorded
from ckw_py.library.reduction.kernels.summation import LONGEST_PLAIN
from ckw_py.sizes import capacity
from ckw_py.targets.register_tiles import unpacked_register_tile
from ckw_py.targets.target import Target

_WORTH_PADDING = 2**21  # elements
_WORTH_ALIGNING = 128  # products of each element
# On a CPU, the rows that share a panel while it is in the cache.
_BLOCK_ROWS = 192
_SHORT_SUM = 256


def multiply(planner: Planner, a: Array, b: Array, c: Array, extras: list[Array], dtype: DType, result: Result) -> None:
    """Batches of matrices, whose elements are read as `dtype`."""
    work = thin_schedules.Product(a, b, c, extras, dtype, result)
    planner.prefer(thin_schedules.way_for(planner.target, work), partial(_in_usual_blocks, work))


def in_one_form(planner: Planner, b: Array) -> Array | None:
    """Weights as a product with one row reads them best. One with many rows must then rearrange them in each run.

    None if they are no weights, or if all products read the same packed panels.
    """
    target = planner.target
    if not b.is_constant or len(b.shape) != 2 or (target.kind == "cpu" and thin_schedules.stays_packed(b)):
        return None
    if target.kind == "gpu" and target.real_local_memory and not b.T.has_aligned_rows:
        b = planner.copy(b.T, b.dtype).T
    return b._replace(is_constant=False)


def _in_usual_blocks(work: thin_schedules.Product, planner: Planner) -> None:
    a, b, c, extras, dtype, result = work
    result, bindings = bind_result(result, c, extras)
    if planner.target.kind == "cpu":
        _on_cpu(planner, a, b, dtype, result, bindings)
        return

    def direct(tile: RegisterTile, weights: Array) -> None:
        left, rows = as_factor(a)
        kernel = recorded(matmul_direct.matmul, a.dtype, dtype, left, result, tile)
        planner.run(kernel, a=rows, weights=weights, **bindings)

    # A matrix that changes along the batch is no weight.
    weights = b.take([-2, -1]) if all(n == 1 for n in b.shape[:-2]) else None
    image_weights.plan_either(
        planner, weights, dtype, c.shape[-2], direct, lambda planner: _on_gpu(planner, a, b, dtype, result, bindings)
    )


def _on_gpu(planner: Planner, a: Array, b: Array, dtype: DType, result: Result, bindings: Arrays) -> None:
    target, c, inner = planner.target, bindings["c"], a.shape[-1]
    batch, (rows, columns) = prod(c.shape[:-2]), c.shape[-2:]
    (left, a), (right, b), accumulator_type = as_factor(a), as_factor(b), accumulator_for(dtype)
    on_tensor_cores = matmul_gpu.uses_tensor_cores(target, dtype)
    turn_a = turn_b = None
    if on_tensor_cores and dtype is i8:  # They read 8-bit operands only along the reduction axis.
        turn_a, turn_b = False, True
    elif not on_tensor_cores and target.real_local_memory:  # Multiply-adds are a tenth faster if neither runs along it.
        turn_a, turn_b = (
            True if capacity(columns) >= gpu_blockings.WORTH_TURNING else None,
            False if capacity(rows) >= gpu_blockings.WORTH_TURNING else None,
        )
    # Work-items that copy for themselves can take any rows, so a factor that few blocks read is not worth aligning.
    left, a = _stageable(planner, left, a, dtype, turn_a, on_tensor_cores or capacity(columns) > _WORTH_ALIGNING)
    right, b = _stageable(planner, right, b, dtype, turn_b, on_tensor_cores or capacity(rows) > _WORTH_ALIGNING)

    work = target, dtype, capacity(batch), capacity(rows), capacity(columns), capacity(inner)
    blocking, split_k = planner.choose(gpu_blockings.choose(*work), lambda: gpu_blockings.candidates(*work))
    is_long = matmul_gpu.is_long_sum(target, dtype, inner)
    scalars = (
        {"groups": even_share(split_k * blocking.count(batch, rows, columns), target.compute_units)}
        if blocking.persistent
        else {}
    )
    if split_k > 1:
        parts = planner.temporary("parts", accumulator_type, (split_k, *c.shape), pad_rows=True)
        left, right = (each._replace(spans=(False, *each.spans)) for each in (left, right))
        each_part = Result(accumulator_type, result.batch_rank + 1)
        kernel = recorded(
            matmul_gpu.matmul, target, dtype, accumulator_type, left, right, each_part, blocking, True, is_long
        )
        planner.run(kernel, a=a, b=b, c=parts, steps=-(-inner // (split_k * blocking.inner)), **scalars)
        planner.run(recorded(matmul_gpu.sum_parts, accumulator_type, result), parts=parts, **bindings)
        return
    # Tensor cores would wait longer for stores of unaligned f16 or bf16 than a copy takes.
    padded = (
        on_tensor_cores
        and c.dtype.itemsize == 2
        and not c.has_aligned_rows
        and capacity(prod(c.shape)) >= _WORTH_PADDING
    )
    direct = planner.temporary("padded", c.dtype, c.shape, pad_rows=True) if padded else c
    kernel = recorded(matmul_gpu.matmul, target, dtype, accumulator_type, left, right, result, blocking, False, is_long)
    planner.run(kernel, a=a, b=b, **(bindings | {"c": direct}), **scalars)
    if padded:
        planner.map(c, direct)


def even_share(blocks: int, most_groups: int) -> int:
    """Groups for a persistent kernel: as few as keep the number of waves. Idle units leave power for the rest."""
    return -(-blocks // -(-blocks // most_groups))


def left_factor_type(target: Target, dtype: DType) -> DType:
    """That in which the usual kernel reads a left factor of `dtype`. One of any other type is copied first."""
    if target.kind != "cpu":
        return dtype
    return dtypes.i16 if dtype is i8 and target._may_have_avx else accumulator_for(dtype)


def _on_cpu(planner: Planner, a: Array, b: Array, dtype: DType, result: Result, bindings: Arrays) -> None:
    accumulator_type = accumulator_for(dtype)
    factor_type = left_factor_type(planner.target, dtype)
    (left, a), (right, b) = as_factor(a), as_factor(b)
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    default = _cpu_blocking(planner.target, accumulator_type, capacity(columns))
    if capacity(inner) <= _SHORT_SUM and capacity(columns) >= 16 * default.columns:
        # Stores take much of the time, and the prefetcher follows only long pieces of rows.
        default = replace(default, tiles_across=4)
    if is_packed := thin_schedules.stays_packed(b):
        default = replace(default, rows=min(default.rows, capacity(rows)))
    blocking = planner.choose(default, lambda: cpu_blockings(planner.target, dtype, rows))
    if inner > LONGEST_PLAIN:
        blocking = blocking.narrowed(capacity(columns))
    if a.dtype is not factor_type or not a.has_contiguous_rows:
        a = planner.copy(a, factor_type)
    unpacked = b.dtype if capacity(rows) <= blocking.rows and b.has_contiguous_rows and not is_packed else None
    if not unpacked:
        width, transposed = blocking.columns, not b.has_contiguous_rows and b.T.has_contiguous_rows
        terms = accumulator_type.itemsize // factor_type.itemsize
        shape = *b.shape[:-2], -(-columns // width), -(-inner // terms), width
        panels = planner.temporary("panels", accumulator_type, shape)
        pack = recorded(matmul_cpu.pack_panels, b.dtype, accumulator_type, len(b.shape) - 2, width, transposed, terms)
        planner.run(pack, source=b.T if transposed else b, panels=panels)
        b = panels
    is_long = matmul_gpu.is_long_sum(planner.target, accumulator_type, inner)
    kernel = recorded(
        matmul_cpu.matmul, factor_type, accumulator_type, left, right, result, blocking, unpacked, is_long
    )
    planner.run(kernel, a=a, b=b, **bindings)


def _cpu_blocking(target: Target, accumulator_type: DType, columns: int) -> matmul_cpu.Blocking:
    # A wider panel would not stay in the cache, since the reduction axis is not cut.
    widest = 3 * target.vector_bytes // max(accumulator_type.itemsize, 4)
    height, width = unpacked_register_tile(target, accumulator_type, widest if columns > 6 * widest else columns)
    return matmul_cpu.Blocking(height, width, tiles_down=_BLOCK_ROWS // height, tiles_across=1)


def cpu_blockings(target: Target, dtype: DType, rows: int) -> list[matmul_cpu.Blocking]:
    elements = target.vector_bytes // max(dtype.itemsize, 4)
    if rows == 1:
        return [matmul_cpu.Blocking(1, vectors * elements, 1, 1) for vectors in (4, 12)]
    shapes = (6, 2, 32, 4), (6, 2, 8, 1), (4, 2, 32, 2), (4, 3, 32, 1), (12, 2, 16, 1)
    return [matmul_cpu.Blocking(height, vectors * elements, down, across) for height, vectors, down, across in shapes]


def _stageable(
    planner: Planner, factor: Factor, array: Array, dtype: DType, transposed: bool | None, aligned: bool
) -> tuple[Factor, Array]:
    """The operand as it is to be stored: as it lies already, or its transpose, or else a copy."""
    if transposed is None:
        transposed = (
            array.T.has_contiguous_rows
            and not array.has_aligned_rows
            and (array.T.has_aligned_rows or not array.has_contiguous_rows)
        )
    stored = array.T if transposed else array
    if stored.dtype is not dtype or not (stored.has_aligned_rows if aligned else stored.has_contiguous_rows):
        stored = planner.copy(stored, dtype)
    return factor._replace(transposed=transposed), stored
