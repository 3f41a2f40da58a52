"""The blocks for a product on a GPU."""

from typing import NamedTuple

from ckw_py.dtypes import DType
from ckw_py.kernels.matmul_gpu import TENSOR_CORE_TYPES, Blocking
from ckw_py.target import HOPPER, Target


class Choice(NamedTuple):
    blocking: Blocking
    # Of the summed axis. Each is summed by groups of its own.
    parts: int = 1


def choose(target: Target, dtype: DType, batch: int, rows: int, columns: int, inner: int) -> Choice:
    if dtype in TENSOR_CORE_TYPES and target.cuda_arch == HOPPER:
        return Choice(Blocking(128, 256, 128 // dtype.itemsize, 4, groups=target.compute_units, band=16))
    if dtype in TENSOR_CORE_TYPES and target.cuda_arch >= 80:
        return Choice(Blocking(128, 128, 64 // dtype.itemsize, 3))
    return Choice(Blocking(128, 128, 16, 2))
