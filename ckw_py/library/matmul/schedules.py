"""Which kernels a product takes on each kind of device, and with what blocks."""

from functools import partial

from ckw_py.dtypes import DType
from ckw_py.library.arrays import Array
from ckw_py.library.matmul import cpu_schedules, gpu_schedules, image_weights, thin_schedules
from ckw_py.library.matmul.binding import as_factor, bind_result
from ckw_py.library.matmul.kernels import matmul_direct
from ckw_py.library.matmul.kernels.epilogue import Result
from ckw_py.library.matmul.kernels.matmul_direct import RegisterTile
from ckw_py.library.planning import Planner, recorded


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
        planner,
        weights,
        dtype,
        c.shape[-2],
        direct,
        lambda planner: gpu_schedules.multiply(planner, a, b, dtype, result, bindings),
    )
