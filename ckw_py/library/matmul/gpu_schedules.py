"""The launches of a product whose blocks a GPU stages: copies of the factors, the product, and the sum of its parts."""

from math import prod
from typing import NamedTuple

from ckw_py.dtypes import DType, i8
from ckw_py.library.arrays import Array, Arrays
from ckw_py.library.matmul import gpu_blockings
from ckw_py.library.matmul.binding import accumulator_for, as_factor, largest_sizes
from ckw_py.library.matmul.fitting import can_store_by_rows
from ckw_py.library.matmul.kernels import matmul_gpu
from ckw_py.library.matmul.kernels.epilogue import Factor, Result
from ckw_py.library.planning import Planner, recorded
from ckw_py.sizes import capacity

WORTH_PADDING = 2**21  # elements
_WORTH_ALIGNING = 128  # products of each element
_MANY_PARTS, _LONGEST_PLAIN_PART = 32, 1024


class _Stored(NamedTuple):
    factor: Factor
    array: Array


def multiply(planner: Planner, a: Array, b: Array, dtype: DType, result: Result, bindings: Arrays) -> None:
    """In blocks that keep a compute unit busy, after any copies that let them run at full speed."""
    target, c = planner.target, bindings["c"]
    sizes = _, rows, columns, _ = largest_sizes(a, c)
    on_tensor_cores = matmul_gpu.uses_tensor_cores(target, dtype)
    turn_a = turn_b = None
    if on_tensor_cores and dtype is i8:  # They read 8-bit operands only along the reduction axis.
        turn_a, turn_b = False, True
    elif dtype not in target.capabilities.matrix_instructions and target.real_local_memory:
        # Multiply-adds are a tenth faster if neither runs along it.
        turn_a = True if columns >= gpu_blockings.WORTH_TURNING else None
        turn_b = False if rows >= gpu_blockings.WORTH_TURNING else None
    # Work-items that copy for themselves can take any rows, so a factor that few blocks read is not worth aligning.
    left = _stored(planner, a, dtype, turn_a, on_tensor_cores or columns > _WORTH_ALIGNING)
    right = _stored(planner, b, dtype, turn_b, on_tensor_cores or rows > _WORTH_ALIGNING)
    work = target, dtype, *sizes
    choice = planner.choose(gpu_blockings.choose(*work), lambda: gpu_blockings.candidates(*work))
    # Tensor cores would wait longer for stores of unaligned f16 or bf16 than a copy takes.
    is_large = on_tensor_cores and choice.split_k == 1 and capacity(prod(c.shape)) >= WORTH_PADDING
    if is_large and c.dtype.itemsize == 2 and not c.has_aligned_rows:
        padded = planner.temporary("padded", c.dtype, c.shape, pad_rows=True)
        _launch(planner, left, right, result, bindings | {"c": padded}, choice)
        planner.map(c, padded)
    else:
        _launch(planner, left, right, result, bindings, choice)


def multiply_as_they_lie(planner: Planner, a: Array, b: Array, dtype: DType, result: Result, bindings: Arrays) -> None:
    """For a product that memory bounds: in small blocks, of which many at once hide each other's waits."""
    left, right = (_stored(planner, each, dtype, None, aligned=False) for each in (a, b))
    target, c = planner.target, bindings["c"]
    choice = gpu_blockings.snug(target, dtype, *largest_sizes(a, c))
    by_rows = choice.split_k == 1 and choice.blocking.columns > 32 and not c.has_aligned_rows
    by_rows = by_rows and can_store_by_rows(target, matmul_gpu.staged_type(target, dtype), choice.blocking)
    _launch(planner, left, right, result, bindings, choice, bulk=False, by_rows=by_rows)


def add_parts(planner: Planner, parts: Array, result: Result, bindings: Arrays) -> None:
    """Those of a split product, which its first axis counts."""
    if parts.shape[0] < _MANY_PARTS:
        planner.run(recorded(matmul_gpu.sum_parts, parts.dtype, result), parts=parts, **bindings)
    else:
        parts = parts.take([*range(1, len(parts.shape) - 1), 0, -1])
        planner.run(recorded(matmul_gpu.sum_many_parts, parts.dtype, result), parts=parts, **bindings)


def even_share(blocks: int, most_groups: int) -> int:
    """Groups for a persistent kernel: as few as keep the number of waves. Idle units leave power for the rest."""
    return -(-blocks // -(-blocks // most_groups))


def _stored(planner: Planner, array: Array, dtype: DType, transposed: bool | None, aligned: bool) -> _Stored:
    """As the operand lies already, or its transpose, or else a copy."""
    factor, array = as_factor(array)
    if transposed is None:
        transposed = (
            array.T.has_contiguous_rows
            and not array.has_aligned_rows
            and (array.T.has_aligned_rows or not array.has_contiguous_rows)
        )
    stored = array.T if transposed else array
    if stored.dtype is not dtype or not (stored.has_aligned_rows if aligned else stored.has_contiguous_rows):
        stored = planner.copy(stored, dtype)
    return _Stored(factor._replace(transposed=transposed), stored)


def _launch(
    planner: Planner,
    first: _Stored,
    second: _Stored,
    result: Result,
    bindings: Arrays,
    choice: gpu_blockings.Choice,
    bulk: bool = True,
    by_rows: bool = False,
) -> None:
    (left, a), (right, b), (blocking, split_k), target, c = first, second, choice, planner.target, bindings["c"]
    inner, sums_type = a.shape[-2 if left.transposed else -1], accumulator_for(a.dtype)
    blocks = split_k * blocking.count(prod(c.shape[:-2]), *c.shape[-2:])
    scalars = {"groups": even_share(blocks, target.compute_units)} if blocking.persistent else {}
    # Parts that are this short already err far less than the longest plain sum.
    in_part = matmul_gpu.count_roundings(target, a.dtype, capacity(inner) // split_k)
    is_long = matmul_gpu.is_long_sum(target, a.dtype, inner) and in_part > _LONGEST_PLAIN_PART
    types, settings = (target, a.dtype, sums_type), (blocking, split_k > 1, is_long, bulk, by_rows)
    if split_k == 1:
        planner.run(
            recorded(matmul_gpu.matmul, *types, left, right, result, *settings), a=a, b=b, **bindings, **scalars
        )
        return
    parts = planner.temporary("parts", sums_type, (split_k, *c.shape), pad_rows=True)
    left, right = (each._replace(spans=(False, *each.spans)) for each in (left, right))
    kernel = recorded(matmul_gpu.matmul, *types, left, right, Result(sums_type, result.batch_rank + 1), *settings)
    planner.run(kernel, a=a, b=b, c=parts, steps=-(-inner // (split_k * blocking.inner)), **scalars)
    add_parts(planner, parts, result, bindings)
