"""Which products are too thin for the usual blocks, and what they take instead."""

from collections.abc import Callable
from functools import partial
from math import prod
from typing import Any, NamedTuple

from ckw_py.dtypes import DType
from ckw_py.library.arrays import Array
from ckw_py.library.matmul import gpu_blockings, gpu_schedules
from ckw_py.library.matmul.binding import accumulator_for, as_factor, bind_result, largest_sizes
from ckw_py.library.matmul.kernels import thin
from ckw_py.library.matmul.kernels.epilogue import Result
from ckw_py.library.matmul.kernels.matmul_gpu import uses_tensor_cores
from ckw_py.library.planning import Planner, recorded
from ckw_py.sizes import capacity
from ckw_py.targets import rates
from ckw_py.targets.target import Target

_MOST_VECTORS = 4
# Of the larger factor, or a GPU's result. With fewer, a launch outlasts any kernel, and one build is better than two.
_LEAST_ELEMENTS = 2**12
# On a CPU, so few rows do not pay for packing a large `b`, and four times as many not for transposing it.
_FEW_ROWS, _LARGE_FACTOR = 8, 2**17
# On a CPU: the rows that share one pass of dot products over a matrix, and the terms that pay for summing a vector.
_MOST_DOTS, _LONG_DOT = 8, 256
# A CPU's usual kernel does not share out the reduction axis, so a deep product with a small result leaves cores idle.
_DEEP, _ELEMENTS_FOR_A_CORE = 1024, 1000
# Of a small matrix's longest side, and of a batch of them.
_SMALL_SIDE, _LEAST_BATCH = 64, 32
# On a CPU, the most for which a register tile transposes a small `b` by itself.
_TURNED_ROWS, _TURNED_TERMS = 16, 24
# On a GPU: the rows, columns and terms that a work-item takes of one.
_SMALL_TILE = 4, 4, 4
# On a GPU: of a small result that is worth a group of its own, of a shallow product's sums, and of a brief product.
_ELEMENTS_FOR_A_GROUP, _FEW_TERMS, _BRIEF_MULTIPLY_ADDS = 320, 32, 2**23
# On a GPU, `matvec` takes a longer row in pieces, with few loads in flight.
_LONGEST_ROW = 8192


class Product(NamedTuple):
    """Batches of matrices, whose elements are read as `dtype`."""

    a: Array
    b: Array
    c: Array
    extras: list[Array]
    dtype: DType
    result: Result

    @property
    def T(self) -> "Product":
        return self._replace(a=self.b.T, b=self.a.T, c=self.c.T, extras=[each.T for each in self.extras])

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        return largest_sizes(self.a, self.c)


def way_for(target: Target, work: Product) -> Callable[[Planner], None] | None:
    batch, rows, columns, inner = work.sizes
    if batch * max(rows * inner, columns * inner, rows * columns * (target.kind == "gpu")) < _LEAST_ELEMENTS:
        return None
    short = work if rows <= columns else work.T
    if target.kind == "gpu":
        return _way_on_gpu(target, work, short)
    # Each register tile would transpose `b` again.
    if _is_small(work) and (work.b.has_contiguous_rows or (rows <= _TURNED_ROWS and inner <= _TURNED_TERMS)):
        return partial(_small, work)
    if stays_packed(work.b) and columns > _MOST_VECTORS:
        return None
    # Such rows would leave most of a register tile's vector empty.
    is_dotted = 1 < min(rows, columns) <= _MOST_DOTS and inner >= _LONG_DOT and max(rows, columns) > _SMALL_SIDE
    if is_dotted and short.a.has_contiguous_rows and short.b.T.has_contiguous_rows:
        return partial(_matvec, short)
    if not is_packing_dear(work.b, rows, columns * inner) and min(rows, columns) > _MOST_VECTORS:
        is_small = batch * rows * columns < _ELEMENTS_FOR_A_CORE * (target.compute_units + 2)
        is_deep = inner > _DEEP and work.dtype.kind == "f" and not work.b.is_constant
        return partial(_in_chosen_blocks, work) if is_small and is_deep else None
    # As the left factor, a matrix whose rows run along the reduction axis needs no transposing.
    return partial(_in_chosen_blocks, short if short.b.has_contiguous_rows or 1 in (rows, columns) else short.T)


def _way_on_gpu(target: Target, work: Product, short: Product) -> Callable[[Planner], None] | None:
    (batch, rows, columns, inner), on_tensor_cores = work.sizes, uses_tensor_cores(target, work.dtype)
    # A phone's own kernel has tiles of one row, and needs no local memory.
    is_direct = not target.real_local_memory or (target.prefers_images and work.b.is_constant)
    if _is_small(work):
        # Work-items that sum alone read rows well only while those are short.
        is_tiny = rows * columns < _ELEMENTS_FOR_A_GROUP // (1 + 3 * on_tensor_cores) and (
            inner <= _FEW_TERMS or work.b.has_contiguous_rows
        )
        return partial(_small if is_direct or is_tiny else _as_they_lie, work)
    if (vectors := min(rows, columns)) > _MOST_VECTORS:
        return partial(_as_they_lie, work) if not is_direct and _wants_small_blocks(target, work) else None
    # Tensor cores keep up with memory, but only for a matrix that they can stage without a copy. They start slowly.
    is_staged = on_tensor_cores and _stages_as_it_lies(short.b)
    is_brief = (vectors == 1 and inner <= _LONGEST_ROW) or (
        vectors == 2 and batch * rows * columns * inner <= _BRIEF_MULTIPLY_ADDS
    )
    is_staged = is_staged and not (is_brief and short.b.T.has_aligned_rows)
    is_served = (is_staged or (is_direct and rows < columns)) and columns > 1
    return None if is_served else partial(_matvec, short)


def _wants_small_blocks(target: Target, work: Product) -> bool:
    """Whether the usual way would spend its time on copies that align the arrays, or leave most of a GPU waiting."""
    _, rows, columns, inner = work.sizes
    if work.dtype.kind != "f":
        return False
    if uses_tensor_cores(target, work.dtype):
        return _copies_cost_more(target, work)
    is_deep = min(rows, columns) <= _SMALL_SIDE and max(rows, columns) <= 4 * _SMALL_SIDE and inner > _DEEP
    return is_deep or inner <= _FEW_TERMS * (1 if work.c.has_aligned_rows else 2)


def _copies_cost_more(target: Target, work: Product) -> bool:
    """Than small blocks on tensor cores, which stage each factor once for every block along the other."""
    batch, rows, columns, inner = work.sizes
    block, result = gpu_blockings.snug(target, work.dtype, *work.sizes).blocking, batch * rows * columns
    copies = [result] * (not work.c.has_aligned_rows and result >= gpu_schedules.WORTH_PADDING)
    as_they_lie, usual = result / rates.SMALL_BLOCKS_STORED, result / rates.MOVED_HALVES
    for factor, side, uses in (work.a, rows, -(-columns // block.columns)), (work.b, columns, -(-rows // block.rows)):
        elements, is_aligned = batch * side * inner, _stages_as_it_lies(factor)
        as_they_lie += elements * uses / rates.SMALL_BLOCKS_STAGED[is_aligned]
        usual += elements / rates.MOVED_HALVES
        copies += [] if is_aligned or factor.is_constant else [capacity(prod(factor.shape))]
    usual += sum(rates.LAUNCH_MICROSECONDS + 2.4 * each / rates.MOVED_HALVES for each in copies)
    return bool(copies) and as_they_lie < usual


def stays_packed(b: Array) -> bool:
    """On a CPU: whether these are weights whose panels are no larger, and so serve any number of rows."""
    return b.is_constant and (b.dtype.kind == "f" or b.dtype is accumulator_for(b.dtype))


def is_packing_dear(weights: Array, rows: int, elements: int) -> bool:
    """On a CPU, for a right factor with that many `elements` in each matrix."""
    few = _FEW_ROWS if weights.has_contiguous_rows else 4 * _FEW_ROWS
    return not weights.is_constant and capacity(rows) <= few and capacity(elements) > _LARGE_FACTOR


def _is_small(work: Product) -> bool:
    batch, *sides = work.sizes
    return batch >= _LEAST_BATCH and max(sides) <= _SMALL_SIDE


def _stages_as_it_lies(factor: Array) -> bool:
    return factor.has_aligned_rows or factor.T.has_aligned_rows


def operands(work: Product, a: Array, b: Array) -> tuple[thin.Operands, dict[str, Any]]:
    """With the kernel's bindings. `a` and `b` are the factors as the kernel is to get them."""
    result, bindings = bind_result(work.result, work.c, work.extras)
    (left, a), (right, b) = as_factor(a), as_factor(b)
    given = thin.Operands(a.dtype, b.dtype, work.dtype, accumulator_for(work.dtype), left, right, result)
    return given, {"a": a, "b": b} | bindings


def _matvec(work: Product, planner: Planner) -> None:
    given, bindings = operands(work, work.a, work.b.T)
    # A CPU fetches two rows at once faster than one. With more it runs out of registers.
    lines = 2 if planner.target.kind == "cpu" else None
    planner.run(recorded(thin.matvec, given, work.sizes[1], None, lines), **bindings)


def _in_chosen_blocks(work: Product, planner: Planner) -> None:
    given, bindings = operands(work, work.a, work.b)
    planner.run(recorded(thin.in_chosen_blocks, given), **bindings)


def _as_they_lie(work: Product, planner: Planner) -> None:
    gpu_schedules.multiply_as_they_lie(
        planner, work.a, work.b, work.dtype, *bind_result(work.result, work.c, work.extras)
    )


def _small(work: Product, planner: Planner) -> None:
    turn_a, turn_b = not work.a.has_contiguous_rows, not work.b.has_contiguous_rows
    given, bindings = operands(work, work.a.T if turn_a else work.a, work.b.T if turn_b else work.b)
    given = given._replace(left=given.left._replace(transposed=turn_a), right=given.right._replace(transposed=turn_b))
    target, (_, rows, columns, _), tile = planner.target, work.sizes, _SMALL_TILE
    if target.kind == "cpu":
        elements = target.vector_bytes // max(given.accumulator_type.itemsize, 4)
        width = min(1 << (columns - 1).bit_length(), elements if turn_b else 2 * elements)
        tile = 8 if rows > 4 and width <= elements else 4, width, 4 if turn_b else 1
    planner.run(recorded(thin.of_small_matrices, given, *tile), **bindings)
