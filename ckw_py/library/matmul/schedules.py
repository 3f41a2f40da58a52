"""Which kernels a product takes on each kind of device, and with what blocks."""

from functools import partial
from math import prod

from ckw_py.dtypes import DType, i8
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.matmul import cpu_schedules, gpu_blockings, image_weights, thin_schedules
from ckw_py.library.matmul.binding import accumulator_for, as_factor, bind_result
from ckw_py.library.matmul.kernels import matmul_direct, matmul_gpu
from ckw_py.library.matmul.kernels.epilogue import Factor, Result
from ckw_py.library.matmul.kernels.matmul_direct import RegisterTile
from ckw_py.library.planning import Planner, recorded
from ckw_py.sizes import capacity

_WORTH_PADDING = 2**21  # elements
_WORTH_ALIGNING = 128  # products of each element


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
        cpu_schedules.multiply(planner, a, b, dtype, result, bindings)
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
