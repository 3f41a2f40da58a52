"""What a CPU's vector registers hold of a product."""

from ckw_py.dtypes import DType
from ckw_py.targets.target import Target


def register_tile(target: Target, dtype: DType, rows: int, columns: int) -> tuple[int, int]:
    """The accumulators of a product's innermost loop, for a block of this shape."""
    vector = max(target.vector_bytes // max(dtype.itemsize, 4), 1)
    if rows == 1:
        return 1, min(-(-max(columns, 1) // vector), 8) * vector
    if columns <= vector // 2:
        return 8, 1 << max(columns - 1, 0).bit_length()
    # AVX-512 has 32 registers. Elsewhere twelve accumulators fill sixteen: as 6 rows of 2, LLVM 14 spills them.
    shapes = [(6, 4), (8, 3), (8, 2), (8, 1)] if target.vector_bytes >= 64 else [(4, 3), (4, 2), (8, 1)]
    height, count = min(shapes, key=lambda x: -(-columns // (x[1] * vector)) * x[1] * (1 + 0.25 / x[1] ** 2))
    return height, count * vector
