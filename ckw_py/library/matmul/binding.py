"""From arrays to what a product's kernels are recorded for."""

from dataclasses import replace
from math import prod
from typing import Any

from ckw_py import dtypes
from ckw_py.dtypes import DType
from ckw_py.library.arrays import Array
from ckw_py.library.matmul.kernels.epilogue import Extra, Factor, Result
from ckw_py.sizes import capacity


def bind_result(result: Result, c: Array, extras: list[Array]) -> tuple[Result, dict[str, Any]]:
    """`result` with the axes of `c` and with these extras, and the bindings that a kernel's Output needs."""
    described = tuple(Extra(extra.dtype, extra.spans(c.shape)) for extra in extras)
    bindings: dict[str, Any] = {"c": c} | {f"extra{number}": extra for number, extra in enumerate(extras)}
    if result.epilogue:
        bindings |= result.epilogue.numbers.bindings
        result = replace(result, epilogue=result.epilogue.for_any_numbers)
    return replace(result, batch_rank=len(c.shape) - 2, extras=described), bindings


def largest_sizes(a: Array, c: Array) -> tuple[int, int, int, int]:
    """The batch, M, N and K at their largest."""
    return capacity(prod(c.shape[:-2])), capacity(c.shape[-2]), capacity(c.shape[-1]), capacity(a.shape[-1])


def accumulator_for(dtype: DType) -> DType:
    return dtypes.i32 if dtype is dtypes.i8 else dtypes.compute_type(dtype)


def as_factor(array: Array) -> tuple[Factor, Array]:
    """Drops the batch axes that the operand is broadcast along."""
    spans = tuple(n != 1 for n in array.shape[:-2])
    return Factor(spans), array.take([*(axis for axis, kept in enumerate(spans) if kept), -2, -1])
