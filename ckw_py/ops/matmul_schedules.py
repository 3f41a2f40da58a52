"""Which kernels a product takes on each kind of device, and with what blocks."""

from dataclasses import replace
from math import prod

from ckw_py.dtypes import DType, i8
from ckw_py.kernels import matmul_cpu, matmul_gpu
from ckw_py.kernels.product import Factor, Result
from ckw_py.ops import gpu_blockings
from ckw_py.ops.planning import Array, Planner, recorded

# Bytes of packed panels that a work-item keeps in a core's L2 cache.
_PANEL_BYTES = 256 * 1024


def on_gpu(
    planner: Planner,
    a: Array,
    b: Array,
    dtype: DType,
    sums_type: DType,
    result: Result,
    bindings: dict[str, Array],
    choice: gpu_blockings.Choice | None,
) -> None:
    c, inner = bindings["c"], a.shape[-1]
    (left, a), (right, b) = _factor(a), _factor(b)
    # Tensor cores read 8-bit operands only along the summed axis.
    along_k = dtype is i8 and planner.target.cuda_arch >= 80
    left, a = _stageable(planner, left, a, dtype, transposed=False if along_k else None)
    right, b = _stageable(planner, right, b, dtype, transposed=True if along_k else None)
    blocking, parts = choice or gpu_blockings.choose(
        planner.target, dtype, prod(c.shape[:-2]), c.shape[-2], c.shape[-1], inner
    )
    settings = planner.target, dtype, sums_type
    if parts == 1:
        planner.run(recorded(matmul_gpu.matmul, *settings, left, right, result, blocking, False), a=a, b=b, **bindings)
        return
    partial = planner.temporary("parts", sums_type, (parts, *c.shape), pad_rows=True)
    left, right = (each._replace(spans=(False, *each.spans)) for each in (left, right))
    kernel = recorded(
        matmul_gpu.matmul, *settings, left, right, Result(sums_type, result.batch_rank + 1), blocking, True
    )
    planner.run(kernel, a=a, b=b, c=partial, steps=-(-inner // (parts * blocking.inner)))
    planner.run(recorded(matmul_gpu.sum_parts, sums_type, result), parts=partial, **bindings)


def on_cpu(
    planner: Planner,
    a: Array,
    b: Array,
    dtype: DType,
    sums_type: DType,
    result: Result,
    bindings: dict[str, Array],
    blocking: matmul_cpu.Blocking | None,
) -> None:
    (left, a), (right, b) = _factor(a), _factor(b)
    (rows, inner), columns = a.shape[-2:], b.shape[-1]
    blocking = blocking or _cpu_blocking(planner, sums_type, rows, columns, inner)
    if a.dtype is not sums_type or not a.has_contiguous_rows:
        a = planner.copy(a, sums_type)
    unpacked = b.dtype if rows <= blocking.rows and b.has_contiguous_rows else None
    if not unpacked:
        width, transposed = blocking.columns, not b.has_contiguous_rows and b.T.has_contiguous_rows
        panels = planner.temporary("panels", sums_type, (*b.shape[:-2], -(-columns // width), inner, width))
        pack = recorded(matmul_cpu.pack_panels, b.dtype, sums_type, len(b.shape) - 2, width, transposed)
        planner.run(pack, source=b.T if transposed else b, panels=panels)
        b = panels
    planner.run(recorded(matmul_cpu.matmul, sums_type, left, right, result, blocking, unpacked), a=a, b=b, **bindings)


def _cpu_blocking(planner: Planner, sums_type: DType, rows: int, columns: int, inner: int) -> matmul_cpu.Blocking:
    lanes = planner.target.vector_bytes // max(sums_type.itemsize, 4)
    if rows == 1:
        return matmul_cpu.Blocking(1, 8 * lanes, 1, 1)
    # Twelve vectors of sums leave room for the operands in sixteen registers.
    blocking = matmul_cpu.Blocking(6, 2 * lanes, tiles_down=32, tiles_across=1)
    panel_bytes = inner * blocking.columns * sums_type.itemsize
    return replace(blocking, tiles_across=4 if 4 * panel_bytes <= _PANEL_BYTES and columns > 256 else 1)


def _factor(array: Array) -> tuple[Factor, Array]:
    """Drops the batch axes that the operand is broadcast along."""
    spans = tuple(n != 1 for n in array.shape[:-2])
    return Factor(spans), array.take([*(axis for axis, kept in enumerate(spans) if kept), -2, -1])


def _stageable(
    planner: Planner, factor: Factor, array: Array, dtype: DType, transposed: bool | None
) -> tuple[Factor, Array]:
    """The operand as it is to be stored: as it lies already, or its transpose, or else a copy."""
    if transposed is None:
        transposed = (
            array.T.has_contiguous_rows
            and not array.has_aligned_rows
            and (array.T.has_aligned_rows or not array.has_contiguous_rows)
        )
    stored = array.T if transposed else array
    if stored.dtype is not dtype or not stored.has_aligned_rows:
        stored = planner.copy(stored, dtype)
    return factor._replace(transposed=transposed), stored
