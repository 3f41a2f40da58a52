"""NumPy's rules for a product's shapes and types, which convolution shares."""

from dataclasses import dataclass

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.errors import ArgumentError
from ckw_py.library.arrays import Array, Arrays, common_shape, common_type
from ckw_py.library.elementwise.kernels.maps import Fusion
from ckw_py.library.matmul import schedules
from ckw_py.library.matmul.kernels.epilogue import Result
from ckw_py.library.op import Op, TensorType, single
from ckw_py.library.planning import Planner
from ckw_py.sizes import surely_equal


@dataclass(frozen=True)
class Matmul(Op):
    """epilogue(a @ b + bias, *operands)"""

    epilogue: Fusion | None = None

    def results(self, arrays: Arrays) -> dict[str, TensorType]:
        arrays = self._as_read(arrays)
        a, b = arrays["a"], arrays["b"]
        shapes = f"'a' has shape {a.shape} and 'b' has shape {b.shape}"
        if not a.shape or not b.shape or a.shape[-1] != b.shape[-2:][0]:
            raise ArgumentError(f"{shapes}, but a product needs (..., M, K) and (..., K, N)")
        if (batch := common_shape(a.shape[:-2], b.shape[:-2])) is None:
            raise ArgumentError(f"{shapes}, whose batch axes do not broadcast")
        return product_results(arrays, (*batch, *a.shape[-2:-1], *b.shape[-1:] * (len(b.shape) > 1)), self.epilogue)

    def schedule(self, planner: Planner, arrays: Arrays, out: Array) -> None:
        a, b, *extras = arrays.values()
        # From here on everything is a batch of matrices. Batch axes of extent 1 are dropped.
        rank, batch_rank = len(out.shape), max(len(a.shape), len(b.shape), 2) - 2
        axes: list[int | None] = [axis for axis in range(batch_rank) if out.shape[axis] != 1]
        m_axis, n_axis = batch_rank if len(a.shape) > 1 else None, rank - 1 if len(b.shape) > 1 else None
        c, *extras = (each.with_rank(rank).take([*axes, m_axis, n_axis]) for each in (out, *extras))
        a, b = (
            each.with_rank(batch_rank + 2).take([*axes, -2, -1])
            for each in (a, b if n_axis is not None else b.take([0, None]))
        )
        dtype, result = product_setting(self._as_read(arrays), out, self.epilogue)
        schedules.multiply(planner, *fold_batch_into_rows(a, b, c, extras), dtype, result)

    def _as_read(self, arrays: Arrays) -> Arrays:
        """With the types that decide the product's own."""
        return arrays


def biased_type(types: dict[str, DType]) -> DType:
    """What an epilogue gets. The two factors come first."""
    product = common_type(dict(list(types.items())[:2]))
    product = dtypes.i32 if product is dtypes.i8 else product
    return common_type({"product": product, "bias": types.get("bias", product)})


def product_results(arrays: Arrays, shape: tuple[int, ...], epilogue: Fusion | None) -> dict[str, TensorType]:
    biased = biased_type({name: each.dtype for name, each in arrays.items()})
    for extra in list(arrays.values())[2:]:
        extra.spans(shape)
    return single(epilogue.dtype if epilogue else biased, shape)


def product_setting(arrays: Arrays, out: Array, epilogue: Fusion | None) -> tuple[DType, Result]:
    """The type in which kernels read the factors, and a Result that lacks its axes and extras."""
    dtype = common_type({name: each.dtype for name, each in list(arrays.items())[:2]})
    result = Result(out.dtype, has_bias="bias" in arrays, epilogue=epilogue, counts_truths=dtype is dtypes.bool_)
    return dtypes.i8 if result.counts_truths else dtype, result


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
    if (planes, rows) != (1, 1) and (
        (planes, rows) != extents or (rows > 1 and not surely_equal(plane_stride, rows * row_stride))
    ):
        return None
    strides = (*outer_strides, row_stride if rows > 1 else plane_stride, stride)
    return array._replace(shape=(*outer, planes * rows, columns), strides=strides)
