"""ops.quantised_matmul: its arguments, and which kernel it takes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from math import prod
from typing import Any

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError
from ckw_py.library.fusion import Fusion
from ckw_py.library.matmul.kernels.matmul_gpu import is_long_sum
from ckw_py.library.matmul.schedules import bind_result
from ckw_py.library.planning import Array, Planner, recorded
from ckw_py.library.quantisation import kernels
from ckw_py.library.quantisation.kernels import Blocking, TensorCoreBlocking
from ckw_py.library.reduction.kernels.summation import LONGEST_PLAIN
from ckw_py.ops import _matmul, calling
from ckw_py.ops.quantised_weights import QuantisedWeights
from ckw_py.plan import Plan
from ckw_py.runtime.device import Device
from ckw_py.target import HOPPER, Target
from ckw_py.writer.tile import Tile

_FLOATS = (dtypes.f16, dtypes.bf16, dtypes.f32)
_WEIGHTS = ("words", "scales", "zero_points")


def quantised_matmul(
    a: Any,
    weights: QuantisedWeights,
    *,
    bias: Any = None,
    epilogue: Callable[..., Tile] | None = None,
    operands: Sequence[Any] = (),
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """`ops.matmul` of `a`, which is f16, bf16 or f32 of shape (..., K), and a (K, N) matrix of 4-bit weights."""
    if not isinstance(weights, QuantisedWeights):
        raise ArgumentError(f"'weights' must be an ops.QuantisedWeights, not {type(weights).__name__}")
    # Unpacked, the weights have the type of `a`, so it can stand for them.
    arrays, fusion = _matmul.product_arguments({"a": a, "b": a}, bias, epilogue, operands)
    del arrays["b"]
    arrays |= calling.as_arrays(
        {"words": weights.words, "scales": weights.scales}, {"zero_points": weights.zero_points}
    )
    return calling.call(plan_quantised_matmul, arrays, out, device, weights.rows, weights.block_size, fusion)


def plan_quantised_matmul(
    target: Target,
    arrays: dict[str, Array],
    inner: int,
    block_size: int,
    fusion: Fusion | None = None,
    blocking: Blocking | TensorCoreBlocking | None = None,
) -> Plan:
    """`arrays` has a, the arrays of a QuantisedWeights with `inner` rows, and any bias, operands and out."""
    planner = Planner("quantised_matmul", target)
    weights = {name: arrays[name] for name in _WEIGHTS if name in arrays}
    a, *extras = (array for name, array in arrays.items() if name not in ("out", *weights))
    shape = (*a.shape[:-1], _checked_columns(a, weights, inner, block_size))
    factors = {"a": a, "words": weights["words"]._replace(dtype=a.dtype)}
    others = {name: array for name, array in arrays.items() if name not in ("a", *weights)}
    # The words stand for the unpacked weights while the types are worked out, and are then declared as they are.
    c, _, _, result = _matmul.declare_product(planner, factors | others, shape, fusion)
    del planner.operands[1]
    planner.inputs(*weights.values())
    if 0 in shape:
        return planner.finish()

    rank = max(len(shape), 2)
    a, shared, c, *extras = (each.with_rank(rank) for each in (a, weights["words"], c, *extras))
    a, _, c, extras = _matmul.fold_batch_into_rows(a, shared, c, extras)
    result, bindings = bind_result(result, c, extras)
    form = kernels.Format(block_size, weights["scales"].dtype, "zero_points" in weights)
    blocking = blocking or choose(target, a.dtype, prod(c.shape[:-2]), *c.shape[-2:])
    if isinstance(blocking, TensorCoreBlocking):
        if is_long := is_long_sum(target, a.dtype, inner):  # Compensation doubles the accumulators.
            blocking = replace(blocking, rows=min(blocking.rows, 128))
        a = a if a.has_aligned_rows else planner.copy(a, a.dtype)
        kernel = recorded(kernels.on_tensor_cores, target, a.dtype, form, result, blocking, is_long)
    else:
        if target.kind == "cpu" and a.dtype is not dtypes.f32:  # Or it would be converted for each few columns.
            a = planner.copy(a, dtypes.f32)
        kernel = recorded(kernels.by_multiply_adds, a.dtype, form, result, blocking, inner > LONGEST_PLAIN)
    planner.run(kernel, a=a, one=1, **weights, **bindings)
    return planner.finish()


def choose(target: Target, dtype: DType, batch: int, rows: int, columns: int) -> Blocking | TensorCoreBlocking:
    if target.kind == "cpu":
        lanes = target.vector_bytes // 4
        return Blocking(1, 4 * lanes) if rows == 1 else Blocking(4, 2 * lanes)
    if dtype in dtypes.HALVES and target.cuda_arch >= 80 and rows > 4:
        if rows > 64 and target.cuda_arch == HOPPER:
            return TensorCoreBlocking(256 if rows > 128 else 128, 128)
        return TensorCoreBlocking(16, 64, 128) if rows <= 16 else TensorCoreBlocking(64, 64)
    if rows > 2:
        return Blocking(4, 4, 8, 16)
    # With few columns, more of the work has to come from the summed axis.
    return Blocking(rows, 4, 8, 32 if batch * columns < 64 * target.compute_units else 16, prefetch=True)


def _checked_columns(a: Array, weights: dict[str, Array], inner: int, block_size: int) -> int:
    if a.dtype not in _FLOATS or a.shape[-1:] != (inner,):
        raise ArgumentError(
            f"'a' is {a.dtype} of shape {a.shape}, but the weights need f16, bf16 or f32 of shape (..., {inner})"
        )
    columns = weights["words"].with_rank(2).shape[-1]
    for name, array in weights.items():
        types = {"words": (dtypes.u32,), "scales": _FLOATS, "zero_points": (dtypes.u8,)}[name]
        shape = -(-inner // block_size) * (block_size // kernels.PER_WORD if name == "words" else 1), columns
        if array.dtype not in types or array.shape != shape:
            raise ArgumentError(
                f"the weights' {name!r} are {array.dtype} of shape {array.shape}, but {inner} rows in blocks of "
                f"{block_size} need {' or '.join(map(repr, types))} of shape {shape}"
            )
    return columns
