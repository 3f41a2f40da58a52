"""ops.matmul: NumPy's rules for shapes and types, and the epilogue."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError
from ckw_py.library import limits
from ckw_py.library.fusion import Fusion, fuse
from ckw_py.library.matmul import schedules as matmul_schedules
from ckw_py.library.matmul.kernels.epilogue import Result
from ckw_py.library.planning import Array, Planner, common_shape, common_type, inputs_of
from ckw_py.ops import calling
from ckw_py.plan import Plan
from ckw_py.runtime.device import Device
from ckw_py.target import Target
from ckw_py.writer.tile import Tile


def matmul(
    a: Any,
    b: Any,
    *,
    bias: Any = None,
    epilogue: Callable[..., Tile] | None = None,
    operands: Sequence[Any] = (),
    out: Any = None,
    device: Device | None = None,
) -> Any:
    """`epilogue(a @ b + bias, *operands)`, with NumPy's meaning for `@`, except that i8 gives i32.

    `bias` and `operands` broadcast against the result. `epilogue` is an elementwise function of tiles.
    Pass a transposed operand as a view, such as `b.T`.
    """
    arrays, fusion = product_arguments({"a": a, "b": b}, bias, epilogue, operands)
    return calling.call(plan_matmul, arrays, out, device, fusion)


def product_arguments(
    factors: dict[str, Any], bias: Any, epilogue: Callable[..., Tile] | None, operands: Sequence[Any]
) -> tuple[dict[str, Any], Fusion | None]:
    """The arrays of a call that multiplies two `factors`, and its recorded epilogue."""
    arrays = calling.with_operands(calling.as_arrays(factors, {"bias": bias}), epilogue, operands)
    if epilogue is None:
        return arrays, None
    limits.check_operands(len(operands))
    types = [(name, calling.dtype_of(name, each)) for name, each in arrays.items()]
    own = len(types) - len(operands)
    return arrays, fuse("epilogue", epilogue, [_biased_type(dict(types[:own])), *(each for _, each in types[own:])])


def declare_product(
    planner: Planner, arrays: dict[str, Array], shape: tuple[int, ...], fusion: Fusion | None
) -> tuple[Array, DType, DType, Result]:
    """Returns the output, the types of the factors and of the sums, and a Result that lacks its axes and extras."""
    a, b, *extras = inputs_of(arrays)
    planner.inputs(a, b, *extras)
    types = {name: each.dtype for name, each in arrays.items()}
    (dtype, sums_type, product_type), biased = _types(types), _biased_type(types)
    c = planner.output(arrays.get("out"), fusion.dtype if fusion else biased, shape)
    for extra in extras:
        extra.spans(shape)
    result = Result(c.dtype, has_bias="bias" in arrays, counts_truths=product_type is dtypes.bool_)
    if fusion:
        result = replace(result, epilogue=fusion.function, recording=fusion.recording)
    return c, dtype, sums_type, result


def plan_matmul(target: Target, arrays: dict[str, Array], fusion: Fusion | None = None, blocking: Any = None) -> Plan:
    planner = Planner("matmul", target)
    a, b, *extras = inputs_of(arrays)
    shape = result_shape(a, b)
    c, dtype, sums_type, result = declare_product(planner, arrays, shape, fusion)

    # From here on everything is a batch of matrices. Batch axes of extent 1 are dropped.
    batch_rank = max(len(a.shape), len(b.shape), 2) - 2
    axes: list[int | None] = [axis for axis in range(batch_rank) if shape[axis] != 1]
    m_axis, n_axis = batch_rank if len(a.shape) > 1 else None, len(shape) - 1 if len(b.shape) > 1 else None
    c, *extras = (each.with_rank(len(shape)).take([*axes, m_axis, n_axis]) for each in (c, *extras))
    a, b = (
        each.with_rank(batch_rank + 2).take([*axes, -2, -1])
        for each in (a, b if n_axis is not None else b.take([0, None]))
    )
    a, b, c, extras = fold_batch_into_rows(a, b, c, extras)
    if 0 not in shape:
        result, bindings = matmul_schedules.bind_result(result, c, extras)
        schedule = matmul_schedules.on_cpu if target.kind == "cpu" else matmul_schedules.on_gpu
        schedule(planner, a, b, dtype, sums_type, result, bindings, blocking)
    return planner.finish()


def result_shape(a: Array, b: Array) -> tuple[int, ...]:
    shapes = f"'a' has shape {a.shape} and 'b' has shape {b.shape}"
    if not a.shape or not b.shape or a.shape[-1] != b.shape[-2:][0]:
        raise ArgumentError(f"{shapes}, but a product needs (..., M, K) and (..., K, N)")
    if (batch := common_shape(a.shape[:-2], b.shape[:-2])) is None:
        raise ArgumentError(f"{shapes}, whose batch axes do not broadcast")
    return (*batch, *a.shape[-2:-1], *b.shape[-1:] * (len(b.shape) > 1))


def _biased_type(types: dict[str, DType]) -> DType:
    product = _types(types)[2]
    return common_type({"product": product, "bias": types.get("bias", product)})


def _types(types: dict[str, DType]) -> tuple[DType, DType, DType]:
    """Of the factors, which come first, as the kernel reads them; of the sums; and of the product."""
    dtype = common_type(dict(list(types.items())[:2]))
    if dtype in (dtypes.i8, dtypes.bool_):
        return dtypes.i8, dtypes.i32, dtypes.i32 if dtype is dtypes.i8 else dtype
    return dtype, dtypes.compute_type(dtype), dtype


def fold_batch_into_rows(a: Array, b: Array, c: Array, extras: list[Array]) -> tuple[Array, Array, Array, list[Array]]:
    """Where a batch shares one `b`, it is one taller matrix, if the strides allow."""
    while len(c.shape) > 2 and b.shape[-3] == 1:
        folded = [_folded(each, c.shape[-3:-1]) for each in (a, c, *extras)]
        if None in folded:
            break
        a, c, *extras = (each for each in folded if each)
        b = b.take([*range(len(b.shape) - 3), -2, -1])
    return a, b, c, extras


def _folded(array: Array, extents: tuple[int, ...]) -> Array | None:
    (*outer, planes, rows, columns), (*outer_strides, plane_stride, row_stride, stride) = array.shape, array.strides
    if (planes, rows) != (1, 1) and ((planes, rows) != extents or (rows > 1 and plane_stride != rows * row_stride)):
        return None
    strides = (*outer_strides, row_stride if rows > 1 else plane_stride, stride)
    return array._replace(shape=(*outer, planes * rows, columns), strides=strides)
